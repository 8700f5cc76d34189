"""Draws a large layer a block at a time."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.sampling.generator import nearest_divisor, outer, row_length
from duacompiler.exporting.sampling.laws import Discrete
from duacompiler.exporting.sampling.patches import bulk_for, most_patches, patches
from duacompiler.exporting.sampling.sampler import places_of
from duacompiler.exporting.sampling.sweeps import Randomness
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Port

_BLOCK = 2**18  # Weights sampled at a time, so that the passes over them stay in the cache
_PADDED_ROW = 1024


def is_large(weights: int) -> bool:
    return weights >= 2 * _BLOCK


def _cut(weights: int) -> tuple[int, int, int]:
    """Blocks, rows and columns that hold the weights: exactly if their number allows, which spares a copy."""
    blocks = nearest_divisor(weights, weights // _BLOCK)
    if blocks and (size := weights // blocks) % 2 == 0 and size % (columns := row_length(size)) == 0:
        return blocks, size // columns, columns
    blocks = weights // _BLOCK
    return blocks, -(-weights // (blocks * _PADDED_ROW)), _PADDED_ROW


class _Scan:
    """A Scan over the blocks of a layer, being built."""

    def __init__(self, b: Builder, blocks: int) -> None:
        self._b, self._blocks, self.body = b, blocks, b.child()
        self._inputs: list[str] = []
        self._ports: list[Port] = []

    def part(self, values: Operand, dtype: DTypeLike, *shape: int) -> str:
        """Each block's share of `values`, as a value of the body."""
        self._inputs.append(self._b.reshape(values, self._blocks, *shape))
        self._ports.append(Port(name=self._b.names("duac_block"), dtype=np.dtype(dtype).name, shape=shape))
        return self._ports[-1].name

    def of(self, result: str) -> str:
        """The `result` of every block, which has the type and shape of the last part."""
        graph = self.body.graph("block", self._ports, [self._ports[-1].replace(name=result)])
        return self._b("Scan", *self._inputs, body=graph, num_scan_inputs=len(self._inputs))


def filtered_in_blocks(
    b: Builder,
    shared: Randomness,
    weight: Operand,
    shape: tuple[int, ...],
    laws: Sequence[Discrete],
    which: Array | None,
    dtype: DTypeLike,
) -> str:
    """The weight times a draw. Weight `i` has the law `laws[which[i]]`, or all have the first."""
    weights = math.prod(shape)
    blocks, rows, columns = _cut(weights)
    scan, size = _Scan(b, blocks), rows * columns
    body, padding = scan.body, blocks * size - weights

    def by_block(values: Operand, kind: DTypeLike) -> str:
        padded = b("Concat", b.reshape(values, -1), np.zeros(padding, kind), axis=0) if padding else values
        return scan.part(padded, kind, size)

    words = outer(
        body,
        [scan.part(part, np.int32, rows, 1) for part in shared.generator.rows(b, blocks * rows)],
        [
            scan.part(b("Tile", part, [blocks]), np.int32, columns)
            for part in shared.generator.columns(columns)
        ],
    )
    bulk = bulk_for(laws) if which is None else None
    draw = shared.sampler.bulk(bulk, dtype) if bulk else shared.sampler.exact(laws, dtype)
    places = places_of(b, draw.middles, which)
    drawn = body.reshape(draw(body, words, places and by_block(places, np.int32), size), size)
    if bulk:
        most = most_patches(bulk, size)
        positions, values = patches(b, shared.sweeps.request, bulk, blocks, size, dtype)
        parts = scan.part(positions, np.int32, most), scan.part(values, dtype, most)
        drawn = body("ScatterElements", drawn, *parts)
    result = scan.of(body("Mul", by_block(weight, dtype), drawn))
    return b.reshape(b("Slice", b.reshape(result, -1), [0], [weights]) if padding else result, *shape)
