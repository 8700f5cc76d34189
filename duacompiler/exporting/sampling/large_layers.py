"""Draws a large layer a block at a time."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.sampling.generator import nearest_divisor, outer, row_length
from duacompiler.exporting.sampling.laws import Discrete
from duacompiler.exporting.sampling.patches import bulks_for, most_patches, patches, uses_of
from duacompiler.exporting.sampling.sampler import keys_of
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

    def of(self, *results: Port) -> list[str]:
        """The `results` of every block."""
        graph, outputs = (
            self.body.graph("block", self._ports, results),
            [self._b.names("duac_Scan") for _ in results],
        )
        self._b.add("Scan", self._inputs, outputs, {"body": graph, "num_scan_inputs": len(self._inputs)})
        return outputs


def filtered_in_blocks(
    b: Builder,
    shared: Randomness,
    weight: Operand,
    shape: tuple[int, ...],
    laws: Sequence[Discrete],
    which: Array | None,
    shares: Operand | None,
    dtype: DTypeLike,
) -> tuple[str, str | None]:
    """The weight times a draw, and if there are `shares`, the sum of the draw times those.

    Weight `i` has the law `laws[which[i]]`, or all have the first.
    """
    weights = math.prod(shape)
    blocks, rows, columns = _cut(weights)
    scan, size = _Scan(b, blocks), rows * columns
    body, padding = scan.body, blocks * size - weights

    def padded(values: Operand, kind: DTypeLike) -> str:
        flat = b.reshape(values, -1)
        return b("Concat", flat, np.zeros(padding, kind), axis=0) if padding else flat

    words = outer(
        body,
        [scan.part(part, np.int32, rows, 1) for part in shared.generator.rows(b, blocks * rows)],
        [
            scan.part(b("Tile", part, [blocks]), np.int32, columns)
            for part in shared.generator.columns(columns)
        ],
    )
    bulks = bulks_for(laws, uses_of(laws, which, weights))
    chosen = None if which is None else padded(which, which.dtype)
    draw = shared.sampler.bulk(bulks, dtype) if bulks else shared.sampler.exact(laws, dtype)
    keys = [
        scan.part(x, key.dtype, size) for x, key in zip(keys_of(b, draw, chosen), draw.keys, strict=False)
    ]
    drawn = body.reshape(draw(body, words, keys, size), size)
    if bulks:
        most = most_patches(bulks, size)
        positions, values = patches(b, shared.sweeps, bulks, chosen, (blocks, size), dtype)
        parts = scan.part(positions, np.int32, most), scan.part(values, dtype, most)
        drawn = body("ScatterElements", drawn, *parts)

    def times(values: Operand) -> str:
        return body("Mul", scan.part(padded(values, dtype), dtype, size), drawn)

    results = [Port(name=times(weight), dtype=np.dtype(dtype).name, shape=(size,))]
    if shares is not None:
        by_row = body("ReduceSum", body.reshape(times(shares), rows, columns), [1], keepdims=0)
        results.append(results[0].replace(name=by_row, shape=(rows,)))
    result, *sums = scan.of(*results)
    result = b.reshape(b("Slice", b.reshape(result, -1), [0], [weights]) if padding else result, *shape)
    return result, b.total(sums[0]) if sums else None
