"""Deals a user's rows out to sizing and to the check, so that each counts as often as it occurs.

Rows are split by position, or by group, so equal rows may fall on both sides. A repeated row is no evidence
about other inputs, so the check also gets distinct rows that sizing never sees.
"""

import base64
import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from duacompiler.ir_schemas.base import Array

_MARK = 5  # Bytes kept of a row's hash: enough to set it aside, and no way to read it back.


def row_marks(fingerprints: list[bytes]) -> str:
    return base64.b32encode(b"".join(sorted(mark[:_MARK] for mark in fingerprints))).decode()


@dataclass(frozen=True)
class Deal:
    """Row numbers. `occurring` and `distinct` are for the check, and may overlap."""

    occurring: Array
    distinct: Array
    sizing: Array


class Rows:
    """The rows of some data in random order, without those that `marks` say sized the network.

    `group` numbers each row's group in that order. Without `groups`, each row is a group of its own.
    """

    def __init__(
        self, fingerprints: list[bytes], groups: Array | None, marks: str, rng: np.random.Generator
    ) -> None:
        size = len(fingerprints)
        self._kind = np.unique(np.array(fingerprints), return_inverse=True)[1]
        given = np.arange(size) if groups is None else np.unique(groups, return_inverse=True)[1]
        self.group = rng.permutation(given.max() + 1)[given]
        stored = base64.b32decode(marks)
        used = Counter(stored[start : start + _MARK] for start in range(0, len(stored), _MARK))
        uses = np.array([used[fingerprint[:_MARK]] for fingerprint in fingerprints])
        self._seen = uses > 0
        order = rng.permutation(size)
        if used:
            # These data may be the ones that sized the network, new ones, or a mix. The share of the marks
            # that they hold tells which, and so how many occurrences of a frequent row are the old ones.
            overlap = len(np.unique(self._kind[self._seen])) / len(used)
            order = order[_turns(self._kind[order]) >= np.ceil(overlap * uses[order] - 1e-9)]
            pairs = np.unique(np.stack([self._kind, self.group]), axis=1)
            telling = self._seen & (np.bincount(pairs[0])[self._kind] == 1)
            order = order[~np.isin(self.group[order], self.group[telling])]
        # Groups take turns, so that the first rows come from as many groups as they can.
        self._order = order[np.lexsort((self.group[order], _turns(self.group[order])))]

    def _firsts(self, rows: Array) -> Array:
        """The first of each set of equal rows that no earlier sizing saw."""
        return np.asarray(rows[(_turns(self._kind[rows]) == 0) & ~self._seen[rows]])

    def _groups_in(self, rows: Array) -> int:
        return len(np.unique(self.group[rows]))

    @property
    def groups(self) -> int:
        return self._groups_in(self._order)

    @property
    def distinct(self) -> int:
        """The groups that have a row of their own, which is what the data are worth as evidence."""
        return self._groups_in(self._firsts(self._order))

    def deal(self, groups: int, distinct: int, most_held: int, most_sizing: int) -> Deal:
        """The check gets `groups` groups as they occur, and at least `distinct` with rows of their own."""
        order, kind = self._order, self._kind
        held = np.isin(self.group[order], np.unique(self.group[order])[:groups])
        occurring, others = order[held][:most_held], order[~held]
        fresh = self._firsts(occurring)
        fresh = fresh[~np.isin(kind[fresh], kind[others[:most_sizing]])]
        if (short := distinct - self._groups_in(fresh)) > 0:
            # Sizing can best spare the rarest rows.
            spare = self._firsts(np.concatenate([order[held], others]))
            spare = spare[~np.isin(self.group[spare], self.group[fresh]) & ~np.isin(kind[spare], kind[fresh])]
            spare = spare[np.argsort(np.bincount(kind)[kind[spare]], kind="stable")]
            fresh = np.concatenate([fresh, spare[_turns(self.group[spare]) == 0][:short]])
        others = others[~np.isin(kind[others], kind[fresh]) & ~np.isin(self.group[others], self.group[fresh])]
        # Where a few rows fill the data, sizing must still see the variety that the check will.
        variety = self._firsts(others)[: math.ceil(most_sizing / 2)]
        sizing = np.union1d(others[:most_sizing], variety)
        return Deal(occurring, fresh, sizing[np.argsort(self.group[sizing], kind="stable")])


def _turns(keys: Array) -> Array:
    """How many earlier places have the same key."""
    order = np.argsort(keys, kind="stable")
    turns = np.empty(len(keys), np.int64)
    turns[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return turns
