"""A counter-based generator from int32 operators, which gives the same bits on every runtime.

ONNX's own random operators correlate masks across nodes, so one of them supplies a seed at most.
A seed is hashed into a small pool, and `word[i, j] = (a[i] + b[j]) · (c[i] + d[j])` stretches four
disjoint pieces of the pool over a matrix in three passes. `a` and `c` are odd and `b` and `d` even, so a
word is uniform on the odd int32 values. Its top bits are its best.
"""

import math

import numpy as np

from duacompiler.exporting.builder import Builder
from duacompiler.ir_schemas.network import Port

_ONE_ROW = 256
_SHORTEST_ROW = 64


class Generator:
    """Hands out pieces of the pool. `finish` puts the pool's nodes first in the graph."""

    def __init__(self, root: Builder) -> None:
        self._root = root
        self._rows: dict[str, int] = {}
        self._columns: dict[str, int] = {}

    @property
    def used(self) -> bool:
        return bool(self._rows)

    def _pair(self, pieces: dict[str, int], size: int) -> list[str]:
        pair = [self._root.names("duac_pool") for _ in range(2)]
        pieces |= dict.fromkeys(pair, size)
        return pair

    def rows(self, b: Builder, *shape: int) -> list[str]:
        """`a` and `c` for new rows, of `shape` and one more axis of size 1."""
        return [b.reshape(piece, *shape, 1) for piece in self._pair(self._rows, math.prod(shape))]

    def columns(self, size: int) -> list[str]:
        """`b` and `d` for new columns."""
        return self._pair(self._columns, size)

    def words(self, b: Builder, size: int) -> str:
        """`size` independent words."""
        columns = size if size <= _ONE_ROW else row_length(size)
        words = outer(b, self.rows(b, -(-size // columns)), self.columns(columns))
        # Runtimes drop a slice that has no end, so the graph has one form at every size for free.
        return b("Slice", b.reshape(words, -1), [0], [size if size % columns else 2**63 - 1])

    def finish(self, b: Builder, seed: str) -> None:
        salted = b("Add", seed, np.array([0x243F6A88, 0x13198A2E], np.int32))
        key = _mix(b, b("BitwiseXor", _mix(b, salted), b("Gather", seed, [1, 0])))
        sizes = [sum(pieces.values()) for pieces in (self._rows, self._columns)]
        counter = b("Range", *np.array([0, sum(sizes), 1], np.int32))
        first = _mix(b, b("Add", counter, b("Gather", key, [0])))
        pool = b("Mul", _mix(b, b("BitwiseXor", first, b("Gather", key, [1]))), np.int32(2))
        rows, columns = b.names("duac_rows"), b.names("duac_columns")
        b.add("Split", [pool, sizes], [rows, columns], {})
        for values, pieces in ((b("Add", rows, np.int32(1)), self._rows), (columns, self._columns)):
            b.add("Split", [values, list(pieces.values())], list(pieces), {})


def outer(b: Builder, rows: list[str], columns: list[str]) -> str:
    """The word at each row and column."""
    return b("Mul", *(b("Add", *pair) for pair in zip(rows, columns, strict=True)))


def nearest_divisor(size: int, ideal: int, least: int = 1) -> int | None:
    """The divisor of `size` that is nearest to `ideal`, if one is within a factor of 4."""
    divisors = [n for n in range(max(least, ideal // 4), 4 * ideal) if size % n == 0]
    return min(divisors, key=lambda n: abs(math.log(n / ideal)), default=None)


def row_length(size: int) -> int:
    """A length that balances the pool's cost against the cost per row, and divides `size` if one does."""
    ideal = max(_SHORTEST_ROW, 2 * math.isqrt(size))
    return nearest_divisor(size, ideal, _SHORTEST_ROW) or ideal


def _fold(b: Builder, x: str, bits: int) -> str:
    # BitShift and inexact Div are wrong on some runtimes, so shift by an exact division.
    shifted = b("Div", b("BitwiseAnd", x, np.int32(-(2**bits))), np.int32(2**bits))
    return b("BitwiseXor", x, b("BitwiseAnd", shifted, np.int32(2 ** (32 - bits) - 1)))


def _mix(b: Builder, x: str) -> str:
    x = b("Mul", _fold(b, x, 16), np.int32(0x21F0AAAD))
    return _fold(b, b("Mul", _fold(b, x, 15), np.int32(0x735A2D97)), 15)


def random_seed(b: Builder, opset: int) -> tuple[str, str]:
    """The output of the graph's one random node, and the int32[2] seed made from it."""
    if opset < 22:
        noise = b("RandomUniform", shape=[2, 2])
        digits, weights = b("Mul", noise, np.float32(2**16)), np.array([1, 2**16], np.uint32)
    else:
        # onnxruntime has no RandomUniform from opset 22 on, but keeps a Dropout whose mask is read.
        digits = noise = b.names("duac_noise")
        operands = [np.ones((2, 32), np.float32), np.array(0.5, np.float32), np.array(True)]
        b.add("Dropout", operands, [b.names("duac_unused"), noise], {})
        weights = (2 ** np.arange(32)).astype(np.uint32)
    terms = b("Mul", b.cast(digits, np.int32), weights.view(np.int32))
    return noise, b("Gather", b("CumSum", terms, np.array(1)), -1, axis=1)


def seed_port(name: str) -> Port:
    return Port(name=name, dtype="int32", shape=(2,))
