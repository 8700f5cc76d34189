"""How far apart two runs are that should differ only by rounding."""

import numpy as np

from duacompiler.ir_schemas.base import Array


def gaps(found: Array, expected: Array) -> Array:
    """The distance of each value from its counterpart. Equal infinities match, and so do two NaNs."""
    with np.errstate(invalid="ignore", over="ignore"):
        distances = np.abs(np.subtract(found, expected, dtype=np.float64))
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(same, 0, np.where(np.isnan(distances), np.inf, distances))


def rounding_scale(runs: Array) -> Array:
    """For each value, the size that its rounding is a share of. The first axis lists the runs.

    That is the value's own size, or that of the largest value which differs between runs. A mask's huge
    value does not differ, so it hides nothing in the others.
    """
    sizes = np.where(np.isfinite(runs), np.abs(runs.astype(np.float64)), 0)
    moving = sizes[:, np.any(sizes != sizes[0], axis=0)]
    return np.maximum(sizes, moving.max() if moving.size else np.median(sizes) if sizes.size else 0)
