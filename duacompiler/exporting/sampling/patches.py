"""What makes a draw with one look-up exact.

A table with one outcome per cell is quick, but its probabilities are coarse. So each weight is *patched*
with a small probability: drawn again, from a law that gives back exactly what the table left out. The gaps
between patches are geometric, which finds them without visiting the weights between.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder
from duacompiler.exporting.sampling.laws import BULK_CELLS, Discrete, gap_law, is_coin
from duacompiler.exporting.sampling.tables import Bulk, bulk_of, small_bulk_of
from duacompiler.ir_schemas.base import Array

if TYPE_CHECKING:
    from duacompiler.exporting.sampling.sweeps import Sweeps

_MOST_LAWS = 96  # A file must hold the table of each.
_CELLS_A_LINE = 16  # Of the cache


def uses_of(laws: Sequence[Discrete], which: Array | None, size: int) -> Counter[Discrete]:
    """How many of `size` elements have each law. `which` broadcasts to them."""
    uses: Counter[Discrete] = Counter()
    counts = [size] if which is None else np.bincount(which.ravel()) * (size // which.size)
    for law, count in zip(laws, counts, strict=False):
        uses[law] += int(count)
    return uses


def bulks_for(laws: Sequence[Discrete], uses: Counter[Discrete]) -> list[Bulk]:
    """A table for each law, all patched at one rate. There are none where patching does not pay.

    A coin needs no table, and a law with many outcomes would leave too many weights to patch.
    Nor does it pay to fetch from memory more than one cell for every two weights.
    """
    if is_coin(laws) or len(laws) > _MOST_LAWS or max(law.cells for law in laws) > BULK_CELLS // 4:
        return []
    bulks = [*map(bulk_of if len(laws) == 1 else small_bulk_of, laws)]
    fetched = (
        min(len(bulk.outcomes), _CELLS_A_LINE * uses[law]) for law, bulk in zip(laws, bulks, strict=True)
    )
    return bulks if 2 * sum(fetched) <= uses.total() else []


def most_patches(bulks: Sequence[Bulk], size: int) -> int:
    """A number of patches that a large block exceeds with a probability below 10⁻¹¹."""
    expected = bulks[0].rate * size
    return 64 * math.ceil((expected + 8 * math.sqrt(expected)) / 64)


def patches(
    b: Builder,
    sweeps: "Sweeps",
    bulks: Sequence[Bulk],
    which: str | None,
    shape: tuple[int, int],
    dtype: DTypeLike,
) -> list[str]:
    """The positions and the values of each block's patches. Those past its end repeat its first.

    `shape` has the number of blocks and their size, and `which` each weight's law unless there is only one.
    """
    (blocks, size), most = shape, most_patches(bulks, shape[1])
    gaps = sweeps.request([gap_law(bulks[0].rate)], None, (blocks, most), np.int32)
    positions = b("Sub", b("CumSum", gaps, np.array(1)), np.int32(1))
    inside = b.cast(b("Less", positions, np.int32(size)), np.int32)
    order = b("Mul", inside, np.arange(most, dtype=np.int32))
    positions, rests = b("GatherElements", positions, order, axis=1), [bulk.rest for bulk in bulks]
    if which is None:
        values = sweeps.request(rests, None, (blocks, most), dtype)
    else:
        draw = sweeps.sampler.exact(rests, dtype, tight=True)
        chosen = b.cast(b("GatherElements", b.reshape(which, *shape), positions, axis=1), np.int32)
        keys = [b("GatherElements", key, b.reshape(chosen, -1)) for key in draw.keys]
        values = b.reshape(draw(b, sweeps.generator.words(b, blocks * most), keys, 1), blocks, most)
    return [positions, b("GatherElements", values, order, axis=1)]
