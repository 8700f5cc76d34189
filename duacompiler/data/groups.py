"""Reads which rows belong together, such as the scans of one patient."""

from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np

from duacompiler.data.spreadsheet import is_missing, read_column
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError


def groups_in_text(path: Path, size: int) -> Array:
    """Names look like a header, so the first line is judged by the others, and then by their number."""
    rows = read_column(path)
    if len(rows) > size + 1 and " " in rows[0][1]:  # A title, and perhaps empty lines, above the header
        below = list(dropwhile(lambda row: not row[1], rows[1:]))
        rows = below if len(below) == size + 1 else rows
    cells = [cell for _, cell in rows]
    if len(cells) > 1 and cells[0] not in cells[1:]:
        first, others = _spelling(cells[0]), {_spelling(cell) for cell in cells[1:] if not is_missing(cell)}
        unlike = first[0] and first not in others and len(others) == 1
        # A word may be one more name, and pandas calls an unnamed column 0.
        if unlike or (
            len(cells) == size + 1
            and (first == (True, False) or (first[0] and first not in others) or cells[0] == "0")
        ):
            rows = rows[1:]
    return _numbers([cell for _, cell in rows], size, f"{path}, line", [line for line, _ in rows])


def groups_in_array(values: Array | dict[str, Array], size: int) -> Array:
    if isinstance(values, dict) or values.ndim == 0 or values.size != len(values):
        found = "an archive" if isinstance(values, dict) else f"the shape {list(values.shape)}"
        raise DuacError(f"--groups expects one column of numbers or names, not {found}")
    return _numbers(values.ravel().tolist(), size, "--groups, row", range(1, len(values) + 1))


def _spelling(cell: str) -> tuple[bool, bool]:
    return any(map(str.isalpha, cell)), any(map(str.isdigit, cell))


def _numbers(names: list[Any], size: int, source: str, places: Sequence[int]) -> Array:
    """The groups, numbered from 0 as they first occur."""
    for name, place in zip(names, places, strict=True):
        if name is None or is_missing(str(name)):
            raise DuacError(f"{source} {place}: the group is missing; give every example a number or a name")
    if len(names) != size:
        raise DuacError(f"--groups expects a group for each of the {size} examples, not for {len(names)}")
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)
