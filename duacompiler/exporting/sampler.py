"""Graph nodes that draw from discrete laws, at a cost per element that no law changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.tables import WORDS, Discrete, lookup_table, merged_law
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

    def middle(self, law: Discrete, cells: int) -> int:
        """Where the law's cell for the word 0 stands."""
        if (law, cells) not in self.middles:
            self.middles[law, cells] = self.length + cells // 2
            self.parts.append(lookup_table(law, cells))
            self.length += cells + 2
        return self.middles[law, cells]


class Sampler:
    """Turns words into outcomes. `finish` adds the tables that the graph turned out to need."""

    def __init__(self, root: Builder) -> None:
        self._names = root.names
        self._tables: dict[np.dtype[np.generic], _Table] = {}

    def draw(
        self,
        b: Builder,
        words: str,
        laws: Sequence[Discrete],
        which: Operand | None,
        dtype: DTypeLike,
        size: int,
    ) -> str:
        """An outcome per word, in no particular shape: of `laws[which[i]]`, or of the only law.

        `size` is a number that divides the number of words.
        """
        if which is None and np.array_equal(laws[0].values, [0, 1]):
            return b.cast(b("Less", words, np.int32(laws[0].masses[1] - WORDS // 2)), dtype)
        lanes = _LANES if size % _LANES == 0 else 1
        if np.dtype(dtype) not in self._tables:
            self._tables[np.dtype(dtype)] = _Table(
                self._names("duac_thresholds"), self._names("duac_outcomes")
            )
        table = self._tables[np.dtype(dtype)]
        cells = max(law.cells for law in laws)
        middles = np.array([table.middle(law, cells) for law in laws], np.int32)
        middle: Operand = middles[0]
        if which is not None:
            middle = b.reshape(b("Gather", middles, b.cast(which, np.int32)), lanes, -1)
        words = b.reshape(words, lanes, -1)
        scaled = b("Mul", b.cast(words, np.float32), np.float32(cells / WORDS))
        cell = b("Add", b.cast(scaled, np.int32), middle)
        excess = b("Sub", words, b("GatherElements", table.thresholds, cell, axis=1))
        beyond = b("Clip", excess, np.int32(0), np.int32(1))
        return b("GatherElements", table.outcomes, b("Add", cell, beyond), axis=1)

    def finish(self, b: Builder) -> None:
        for dtype, table in self._tables.items():
            thresholds, outcomes = (np.concatenate(column)[None] for column in zip(*table.parts, strict=True))
            b.add("Tile", [thresholds, [_LANES, 1]], [table.thresholds], {})
            b.add("Tile", [outcomes.astype(dtype), [_LANES, 1]], [table.outcomes], {})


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
