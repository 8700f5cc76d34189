"""Graph nodes that turn words into outcomes, at a cost per element that no law changes."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.sampling.laws import BULK_CELLS, Discrete, is_coin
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
        self._tiled: dict[Builder, list[str]] = {}

    def middle(self, key: Hashable, table: Sequence[Array]) -> int:
        """The place of the table's cell for the word 0."""
        if key not in self._middles:
            self._tables.append(table)
            self._middles[key] = self._length + len(table[0]) // 2 - len(self._tables[0][0]) // 2
            self._length += len(table[0])
        return self._middles[key]

    def in_lanes(self, b: Builder) -> list[str]:
        """Each array, once for each lane. Each graph tiles its own: OpenVINO's Scan cannot capture them."""
        self._names = self._names or [b.names("duac_table") for _ in self._tables[0]]
        if b not in self._tiled:
            self._tiled[b] = [b("Tile", name, [_LANES, 1]) for name in self._names]
        return self._tiled[b]

    def constants(self) -> dict[str, Array]:
        arrays = (np.concatenate(parts)[None] for parts in zip(*self._tables, strict=True))
        shift = len(self._tables[0][0]) // 2
        return {name: np.roll(array, -shift) for name, array in zip(self._names, arrays, strict=True)}


class Draw(Protocol):
    """Draws from some laws. `middles` says where the table of each one is."""

    @property
    def middles(self) -> Array: ...

    def __call__(self, b: Builder, words: str, places: str | None, size: int) -> str:
        """An outcome per word, in no particular shape. `size` divides the number of words.

        `places` holds the middle of each word's law, unless all follow the first.
        """


def places_of(b: Builder, middles: Array, which: Operand | None) -> str | None:
    """`middles[which]`, which a runtime folds if `which` is constant. A file stores a byte, not four."""
    return None if which is None else b("Gather", middles, b.cast(which, np.int32))


@dataclass(frozen=True)
class _Coin:
    law: Discrete
    dtype: DTypeLike
    middles: Array = field(default_factory=lambda: np.zeros(1, np.int32))

    def __call__(self, b: Builder, words: str, places: str | None, size: int) -> str:
        return b.cast(b("Less", words, np.int32(threshold(int(self.law.masses[1])))), self.dtype)


@dataclass(frozen=True)
class _Lookup:
    shelf: _Shelf
    cells: int
    middles: Array

    def __call__(self, b: Builder, words: str, places: str | None, size: int) -> str:
        lanes = _LANES if size % _LANES == 0 else 1
        *thresholds, outcomes = self.shelf.in_lanes(b)
        words = b.reshape(words, lanes, -1)
        cell = b.cast(b("Mul", b.cast(words, np.float32), np.float32(self.cells / 2**32)), np.int32)
        if places or self.middles[0]:
            cell = b("Add", cell, b.reshape(places, lanes, -1) if places else self.middles[0])
        if thresholds:
            side = b("Sign", b("Sub", words, b("GatherElements", *thresholds, cell, axis=1)))
            cell = b("Add", cell, side)
        return b("GatherElements", outcomes, cell, axis=1)


class Sampler:
    """Keeps the tables that a graph turns out to need, each once."""

    def __init__(self) -> None:
        self._shelves: dict[Hashable, _Shelf] = defaultdict(_Shelf)

    def exact(self, laws: Sequence[Discrete], dtype: DTypeLike) -> Draw:
        """By a comparison for a coin, and otherwise by alias tables, which take two look-ups."""
        if is_coin(laws):
            return _Coin(laws[0], dtype)
        shelf, cells = self._shelves["alias", np.dtype(dtype)], max(law.cells for law in laws)
        middles = []
        for law in laws:
            thresholds, outcomes = alias_table(law, cells)
            middles.append(shelf.middle((law, cells), [thresholds, outcomes.astype(dtype)]))
        return _Lookup(shelf, cells, np.array(middles, np.int32))

    def bulk(self, bulk: Bulk, dtype: DTypeLike) -> Draw:
        """By one look-up, which leaves the patches to the caller."""
        shelf = self._shelves[bulk, np.dtype(dtype)]
        return _Lookup(shelf, BULK_CELLS, np.array([shelf.middle(bulk, [bulk.outcomes.astype(dtype)])]))

    def constants(self) -> dict[str, Array]:
        return {name: array for shelf in self._shelves.values() for name, array in shelf.constants().items()}
