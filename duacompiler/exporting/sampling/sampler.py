"""Graph nodes that turn words into outcomes, at a cost per element that no law changes."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.sampling.laws import Discrete, is_coin
from duacompiler.exporting.sampling.tables import Bulk, alias_table, threshold
from duacompiler.ir_schemas.base import Array

# onnxruntime gives each row of a look-up to one thread, and each row needs its own copy of the table.
_LANES = 2


class _Shelf:
    """The tables of one kind, end to end. Places count from the middle of the first, and may be negative."""

    def __init__(self) -> None:
        self._tables: list[Sequence[Array]] = []
        self._middles: dict[Hashable, int] = {}
        self._length = 0
        self._names: list[str] = []
        self._tiled: dict[tuple[Builder, int], list[str]] = {}

    def middle(self, key: Hashable, table: Sequence[Array]) -> int:
        """The place of the table's cell for the word 0."""
        if key not in self._middles:
            self._tables.append(table)
            self._middles[key] = self._length + len(table[0]) // 2 - len(self._tables[0][0]) // 2
            self._length += len(table[0])
        return self._middles[key]

    def in_lanes(self, b: Builder, lanes: int) -> list[str]:
        """Each array, once for each lane. Each graph tiles its own: OpenVINO's Scan cannot capture them."""
        self._names = self._names or [b.names("duac_table") for _ in self._tables[0]]
        if (b, lanes) not in self._tiled:
            self._tiled[b, lanes] = [b("Tile", name, [lanes, 1]) for name in self._names]
        return self._tiled[b, lanes]

    def constants(self) -> dict[str, Array]:
        arrays = (np.concatenate(parts)[None] for parts in zip(*self._tables, strict=True))
        shift = len(self._tables[0][0]) // 2
        return {name: np.roll(array, -shift) for name, array in zip(self._names, arrays, strict=True)}


class Draw(Protocol):
    """Draws from some laws."""

    @property
    def keys(self) -> Sequence[Array]:
        """What tells the laws apart, such as where each one's table is. Each array has an entry per law."""

    def __call__(self, b: Builder, words: str, keys: Sequence[str], size: int) -> str:
        """An outcome per word, in no particular shape. `size` divides the number of words.

        `keys` holds those of each word's law, and is empty if all follow the first.
        """


def keys_of(b: Builder, draw: Draw, which: Operand | None) -> list[str]:
    """`key[which]`, which a runtime folds if `which` is constant. A file stores a byte, not four."""
    return [] if which is None else [b("Gather", key, b.cast(which, np.int32)) for key in draw.keys]


@dataclass(frozen=True)
class _Coin:
    law: Discrete
    dtype: DTypeLike
    keys: Sequence[Array] = ()

    def __call__(self, b: Builder, words: str, keys: Sequence[str], size: int) -> str:
        return b.cast(b("Less", words, np.int32(threshold(self.law.masses[1]))), self.dtype)


@dataclass(frozen=True)
class _Lookup:
    shelf: _Shelf
    middles: Sequence[int]
    cells: Sequence[int]

    @property
    def keys(self) -> list[Array]:
        """The middle of each table and, if their sizes differ, the cells that one word takes."""
        scales = [(np.array(self.cells) / 2**32).astype(np.float32)] if len(set(self.cells)) > 1 else []
        return [np.array(self.middles, np.int32), *scales]

    def __call__(self, b: Builder, words: str, keys: Sequence[str], size: int) -> str:
        lanes = _LANES if size % _LANES == 0 else 1
        *thresholds, outcomes = self.shelf.in_lanes(b, lanes)
        words, *keys = (b.reshape(value, lanes, -1) for value in (words, *keys))
        scale = keys[1] if keys[1:] else np.float32(self.cells[0] / 2**32)
        cell = b.cast(b("Mul", b.cast(words, np.float32), scale), np.int32)
        if keys or self.middles[0]:
            cell = b("Add", cell, keys[0] if keys else np.int32(self.middles[0]))
        if thresholds:
            side = b("Sign", b("Sub", words, b("GatherElements", *thresholds, cell, axis=1)))
            cell = b("Add", cell, side)
        return b("GatherElements", outcomes, cell, axis=1)


class Sampler:
    """Keeps the tables that a graph turns out to need, each once."""

    def __init__(self) -> None:
        self._shelves: dict[Hashable, _Shelf] = defaultdict(_Shelf)

    def exact(self, laws: Sequence[Discrete], dtype: DTypeLike, *, tight: bool = False) -> Draw:
        """By a comparison for a coin, and otherwise by alias tables, which take two look-ups.

        If `tight`, no table is larger than its own law needs, at the price of a second key.
        """
        if is_coin(laws):
            return _Coin(laws[0], dtype)
        shelf, most = self._shelves["alias", np.dtype(dtype)], max(law.cells for law in laws)
        middles, sizes = [], [law.cells if tight else most for law in laws]
        for law, cells in zip(laws, sizes, strict=True):
            thresholds, outcomes = alias_table(law, cells)
            middles.append(shelf.middle((law, cells), [thresholds, outcomes.astype(dtype)]))
        return _Lookup(shelf, middles, sizes)

    def bulk(self, bulks: Sequence[Bulk], dtype: DTypeLike) -> Draw:
        """By one look-up, which leaves the patches to the caller."""
        shelf = self._shelves[bulks[0] if len(bulks) == 1 else "bulks", np.dtype(dtype)]
        middles = [shelf.middle(bulk, [bulk.outcomes.astype(dtype)]) for bulk in bulks]
        return _Lookup(shelf, middles, [len(bulk.outcomes) - 1 for bulk in bulks])

    def constants(self) -> dict[str, Array]:
        return {name: array for shelf in self._shelves.values() for name, array in shelf.constants().items()}
