"""Graph nodes that draw from discrete laws, at a cost per element that no law changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.tables import Discrete, lookup_table, merged_law, threshold
from duacompiler.ir_schemas.base import Array

# onnxruntime gives each row of a look-up to one thread, and each row needs its own copy of the table.
_LANES = 2


@dataclass
class _Table:
    """The laws of a graph that yield one type, end to end."""

    thresholds: str
    outcomes: str
    parts: list[tuple[Array, Array]] = field(default_factory=list)
    middles: dict[tuple[Discrete, int], int] = field(default_factory=dict)
    length: int = 0
    tiled: dict[Builder, list[str]] = field(default_factory=dict)

    def in_lanes(self, b: Builder) -> list[str]:
        """Both arrays, once for each lane. Each graph tiles its own: OpenVINO's Scan cannot capture them."""
        if b not in self.tiled:
            self.tiled[b] = [b("Tile", name, [_LANES, 1]) for name in (self.thresholds, self.outcomes)]
        return self.tiled[b]

    def middle(self, law: Discrete, cells: int) -> int:
        """Where the law's cell for the word 0 stands."""
        if (law, cells) not in self.middles:
            self.middles[law, cells] = self.length + 1 + cells // 2
            self.parts.append(lookup_table(law, cells))
            self.length += cells + 3
        return self.middles[law, cells]


class Sampler:
    """Turns words into outcomes. `finish` adds the tables that the graph turned out to need."""

    def __init__(self, root: Builder) -> None:
        self._names = root.names
        self._tables: dict[np.dtype[np.generic], _Table] = {}

    def _table(self, dtype: DTypeLike) -> _Table:
        if np.dtype(dtype) not in self._tables:
            self._tables[np.dtype(dtype)] = _Table(
                self._names("duac_thresholds"), self._names("duac_outcomes")
            )
        return self._tables[np.dtype(dtype)]

    def places(
        self, b: Builder, laws: Sequence[Discrete], which: Operand | None, dtype: DTypeLike
    ) -> str | None:
        """Where the law `laws[which[i]]` of each element stands, unless all follow the first."""
        if which is None:
            return None
        middles = np.array([self._table(dtype).middle(law, _cells(laws)) for law in laws], np.int32)
        return b("Gather", middles, b.cast(which, np.int32))

    def draw(
        self,
        b: Builder,
        words: str,
        laws: Sequence[Discrete],
        places: str | None,
        dtype: DTypeLike,
        size: int,
    ) -> str:
        """An outcome per word, in no particular shape. `size` divides the number of words."""
        if places is None and np.array_equal(laws[0].values, [0, 1]):
            return b.cast(b("Less", words, np.int32(threshold(int(laws[0].masses[1])))), dtype)
        table, cells, lanes = self._table(dtype), _cells(laws), _LANES if size % _LANES == 0 else 1
        middle: Operand = b.reshape(places, lanes, -1) if places else np.int32(table.middle(laws[0], cells))
        thresholds, outcomes = table.in_lanes(b)
        words = b.reshape(words, lanes, -1)
        scaled = b("Mul", b.cast(words, np.float32), np.float32(cells / 2**32))
        cell = b("Add", b.cast(scaled, np.int32), middle)
        side = b("Sign", b("Sub", words, b("GatherElements", thresholds, cell, axis=1)))
        return b("GatherElements", outcomes, b("Add", cell, side), axis=1)

    def finish(self, b: Builder) -> None:
        for dtype, table in self._tables.items():
            thresholds, outcomes = (np.concatenate(column)[None] for column in zip(*table.parts, strict=True))
            b.constants |= {table.thresholds: thresholds, table.outcomes: outcomes.astype(dtype)}


def _cells(laws: Sequence[Discrete]) -> int:
    return max(law.cells for law in laws)


def classes(keys: Array) -> tuple[Array, Array | None]:
    """The distinct keys, and which of them each element has unless there is only one."""
    distinct, which = np.unique(keys, return_inverse=True)
    narrow = which.reshape(keys.shape).astype(np.min_scalar_type(len(distinct)))
    return distinct, narrow if len(distinct) > 1 else None


@lru_cache(maxsize=1024)
def count_law(trials: int, drop_rate: float) -> Discrete:
    """The law of the number of filters that are on, among `trials`."""
    law = merged_law(trials, drop_rate)
    return Discrete(np.rint(law.values * trials).clip(0, trials), law.masses)
