"""What makes a draw with one look-up exact.

A table with one outcome per cell is quick, but its probabilities are coarse. So each weight is *patched*
with a small probability: drawn again, from a law that gives back exactly what the table left out. The gaps
between patches are geometric, which finds them without visiting the weights between.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder
from duacompiler.exporting.sampling.laws import BULK_CELLS, Discrete, gap_law, is_coin
from duacompiler.exporting.sampling.tables import Bulk, bulk_of

Sample = Callable[[Sequence[Discrete], None, tuple[int, ...], DTypeLike], str]


def bulk_for(laws: Sequence[Discrete]) -> Bulk | None:
    """None where patching does not pay: a coin needs no table, and many tables would not stay in the cache.

    A law with many outcomes would leave too many weights to patch.
    """
    pays = len(laws) == 1 and not is_coin(laws) and laws[0].cells <= BULK_CELLS // 4
    return bulk_of(laws[0]) if pays else None


def most_patches(bulk: Bulk, size: int) -> int:
    """A number of patches that a large block exceeds with a probability below 10⁻¹¹."""
    expected = bulk.rate * size
    return 64 * math.ceil((expected + 8 * math.sqrt(expected)) / 64)


def patches(b: Builder, sample: Sample, bulk: Bulk, blocks: int, size: int, dtype: DTypeLike) -> list[str]:
    """The positions and the values of each block's patches. Those past its end repeat its first."""
    most = most_patches(bulk, size)
    gaps = sample([gap_law(bulk.rate)], None, (blocks, most), np.int32)
    values = sample([bulk.rest], None, (blocks, most), dtype)
    positions = b("Sub", b("CumSum", gaps, np.array(1)), np.int32(1))
    inside = b.cast(b("Less", positions, np.int32(size)), np.int32)
    order = b("Mul", inside, np.arange(most, dtype=np.int32))
    return [b("GatherElements", part, order, axis=1) for part in (positions, values)]
