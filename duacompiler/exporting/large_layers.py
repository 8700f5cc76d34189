"""Draws a large layer a block at a time, and where all its weights have one law, with one look-up each.

A table with one outcome per cell is quick, but its probabilities are coarse. So each weight is *patched*
with a small probability: drawn again, from a law that gives back exactly what the table left out. The gaps
between patches are geometric, which finds them without visiting the weights between.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.generator import nearest_divisor, outer, row_length
from duacompiler.exporting.laws import Discrete, gap_law, is_coin
from duacompiler.exporting.randomness import Randomness
from duacompiler.exporting.sampler import places_of
from duacompiler.exporting.tables import Bulk, bulk_of
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Port

_BLOCK = 2**18  # Weights sampled at a time, so that the passes over them stay in the cache


def block_count(weights: int) -> int | None:
    """Into how many equal blocks of whole rows a layer is cut, if it is large and can be."""
    blocks = nearest_divisor(weights, weights // _BLOCK) if weights >= 2 * _BLOCK else None
    return None if blocks is None or weights // blocks % row_length(weights // blocks) else blocks


@dataclass(frozen=True)
class LargeLayer:
    """`blocks` times `size` weights. Weight `i` has the law `laws[which[i]]`, or all have the first."""

    b: Builder
    shared: Randomness
    laws: Sequence[Discrete]
    which: Array | None
    blocks: int
    size: int
    dtype: DTypeLike

    def filtered(self, weight: Operand) -> str:
        """The weight times a draw, as [blocks, size]."""
        b, body, blocks, size = self.b, self.b.child(), self.blocks, self.size
        scanned: list[str] = []
        ports: list[Port] = []

        def scan(values: Operand, dtype: DTypeLike, *shape: int) -> str:
            scanned.append(b.reshape(values, blocks, *shape))
            ports.append(Port(name=b.names("duac_block"), dtype=np.dtype(dtype).name, shape=shape))
            return ports[-1].name

        generator, sampler, columns = self.shared.generator, self.shared.sampler, row_length(size)
        rows = size // columns
        words = outer(
            body,
            [scan(part, np.int32, rows, 1) for part in generator.rows(b, blocks * rows)],
            [scan(b("Tile", part, [blocks]), np.int32, columns) for part in generator.columns(columns)],
        )
        # The tables of many laws would not stay in the cache, and a coin needs none.
        bulk = None if self.which is not None or is_coin(self.laws) else bulk_of(self.laws[0])
        draw = sampler.bulk(bulk, self.dtype) if bulk else sampler.exact(self.laws, self.dtype)
        places = places_of(b, draw.middles, self.which)
        drawn = body.reshape(draw(body, words, places and scan(places, np.int32, size), size), size)
        if bulk:
            positions, values, most = self._patches(bulk)
            patches = scan(positions, np.int32, most), scan(values, self.dtype, most)
            drawn = body("ScatterElements", drawn, *patches)
        product = body("Mul", scan(weight, self.dtype, size), drawn)
        graph = body.graph("block", ports, [ports[-1].replace(name=product)])
        return b("Scan", *scanned, body=graph, num_scan_inputs=len(scanned))

    def _patches(self, bulk: Bulk) -> tuple[str, str, int]:
        """The positions and values of each block's patches, and their number."""
        b, expected = self.b, bulk.rate * self.size
        # The chance that a block has more is below 10⁻¹¹. Those past its end repeat the first.
        most = 64 * math.ceil((expected + 8 * math.sqrt(expected)) / 64)
        gaps = self.shared.sweeps.request([gap_law(bulk.rate)], None, (self.blocks, most), np.int32)
        values = self.shared.sweeps.request([bulk.rest], None, (self.blocks, most), self.dtype)
        positions = b("Sub", b("CumSum", gaps, np.array(1)), np.int32(1))
        inside = b.cast(b("Less", positions, np.int32(self.size)), np.int32)
        order = b("Mul", inside, np.arange(most, dtype=np.int32))
        return b("GatherElements", positions, order, axis=1), b("GatherElements", values, order, axis=1), most
