"""The ranges of a crossbar's pairs.

A cell that sticks on adds its whole range, whatever its weight. So a narrow range means less noise, at the
price of the weights that it clips. Each pair's range is a factor of its row times a factor of its column.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import Cells

# Clipping shrinks the largest weights all the same way, so its errors add up where those of noise cancel.
_COHERENCE = 4.0
_MOST_STEPS, _SETTLED = 16, 1e-3  # A range that moves by less than this share takes no further step.
_MOST_SHRINK = 0.6  # In one step


@dataclass(frozen=True)
class Ranges:
    """`size` holds the weights' magnitudes, and `harm` what an error of 1 in each adds to the variance.

    Both are by group, input and output, `by_row` by group and input, and `by_column` by group and output.
    """

    size: Array
    harm: Array
    faults: Cells
    levels: int | None
    by_row: Array
    by_column: Array

    @classmethod
    def covering(cls, weights: Array, harm: Array, faults: Cells, levels: int | None) -> "Ranges":
        """Ranges that clip nothing, and that some weight of each row and column fills."""
        size = np.abs(weights).astype(np.float32)
        by_column = _positive(np.sqrt(np.mean(size**2, axis=1)))
        by_row = _positive((size / by_column[:, None]).max(axis=2))
        return cls(size, harm, faults, levels, by_row, _positive((size / by_row[..., None]).max(axis=1)))

    @cached_property
    def _pair_variances(self) -> tuple[float, float]:
        """Of one pair with a weight of 0, and of one that fills its range, over the squared range."""
        faults, calm = self.faults, np.array(self.faults.calmest)
        return float(2 * faults.cell_variance(calm) / faults.mean**2), float(faults.odds)

    def _idle(self, copies: float) -> float:
        """With the rounding to levels, which falls faster with the copies than the faults' noise does."""
        return self._pair_variances[0] + (1 / (12 * (self.levels - 1) ** 2 * copies) if self.levels else 0)

    def variance(self, copies: float) -> Array:
        """What each weight adds over its number of copies, when it has about `copies`, summed over groups."""
        idle, full = self._pair_variances
        reach = self.by_row[..., None] * self.by_column[:, None]
        own = (
            np.float32(self._idle(copies)) * reach**2
            + np.float32(full - idle) * np.minimum(self.size, reach) ** 2
        )
        return np.asarray((self.harm * own).sum(axis=0))

    def narrowed(self, rows: Array, columns: Array) -> "Ranges":
        """Ranges nearer to the best ones for these counts."""
        per_row, per_column = ((1 / np.maximum(counts, 1)).astype(np.float32) for counts in (rows, columns))
        idle, a, b = self._idle(float(rows.mean() * columns.mean())) / _COHERENCE, self.by_row, self.by_column
        size, harm = self.size, self.harm
        a = _fitted(size, harm, a, b, idle * per_row, per_column)
        b = _fitted(size.swapaxes(1, 2), harm.swapaxes(1, 2), b, a, idle * per_column, per_row)
        return Ranges(size, harm, self.faults, self.levels, a, b)


def _positive(values: Array) -> Array:
    """A row or column without weights gets a range so small that its stuck cells do no harm."""
    return np.asarray(np.maximum(values, 1e-6 * (values.max() or 1e-12)), np.float32)


def _fitted(size: Array, harm: Array, a: Array, b: Array, own: Array, other: Array) -> Array:
    """The least `Σ harm · (own·other·(a·b)² + (size − a·b)₊²)`, by Newton's steps for each `a` on its own.

    A step that sees few clipped weights overshoots, and later ones climb back. If they were cut short,
    weights would stay clipped however many pairs they had.
    """
    a, b, lines = a.copy(), b[..., None], np.arange(a.shape[1])
    noise = own * (harm @ (other[:, None] * b**2))[..., 0]
    for _ in range(_MOST_STEPS):
        old = a[:, lines]
        clipped = harm * (size >= 0.999 * old[..., None] * b.swapaxes(1, 2))
        pull, stiffness = ((clipped * size) @ b)[..., 0], (clipped @ b**2)[..., 0] + noise[:, lines]
        best = np.divide(pull, stiffness, out=old.copy(), where=stiffness > 0)
        a[:, lines] = new = np.maximum(best, _MOST_SHRINK * old)
        moving = np.any(np.abs(new - old) > _SETTLED * old, axis=0)
        if not moving.any():
            break
        lines, size, harm = lines[moving], size[:, moving], harm[:, moving]
    return _positive(a)
