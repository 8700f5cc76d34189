"""Tells a header of numbers, such as 2001, 2002, 2003, from a first row of data."""

from typing import Literal

import numpy as np

from duacompiler.ir_schemas.base import Array

_EARLIEST_YEAR = 1800
_SOME_ROWS = 4
_LONG_RUN = 8


def counts_up(rows: Array) -> Array:
    """Whether each row holds consecutive whole numbers."""
    return np.asarray(np.all(np.diff(rows) == 1, axis=-1) & (rows[..., 0] == np.round(rows[..., 0])))


def role_of(first: Array, others: Array) -> Literal["header", "data", "either"]:
    """What a first row is, judged by its steps and by how unlike the other rows it looks."""
    steps, width = np.diff(first), len(first)
    even = width > 1 and steps[0] != 0 and np.all(steps == steps[0]) and np.all(first == np.round(first))
    finite = others[np.isfinite(others)]
    if not (even and finite.size) or counts_up(others).mean() > 0.5:
        return "data"
    low, high, some = finite.min(), finite.max(), len(others) >= _SOME_ROWS
    # A few rows say little about the range of the data.
    far = max(first.max() - high, low - first.min()) > max(high - low, 1) * (1 + 100 / len(others))
    only_whole_row = not np.all(others == np.round(others), axis=1).any()
    only_row_past_bits = first.max() > 1 and np.isin(others, (0, 1)).all()
    unlike = far or (some and (only_whole_row or only_row_past_bits))
    if steps[0] != 1:  # Decades, say, or years that count down
        return "either" if unlike and width > 2 else "data"
    if unlike or (width >= _LONG_RUN and not counts_up(others).any()):
        return "header"
    return "either" if width > 2 or first[0] in (0, 1) or first[0] >= _EARLIEST_YEAR else "data"
