"""Writes each product of variables as a product of two units: variables, or gates that multiply two units."""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import ClassVar, NamedTuple

import numpy as np

from duacompiler.ir_schemas.base import Array

# Sets of variables by size: `sets[k]` is an array [sets, k] with ascending rows.
Sets = dict[int, Array]


class Factoring(NamedTuple):
    """Unit `variables + g` multiplies the earlier units `operands[g]`, and set `t` is the pair `pairs[t]`."""

    operands: Array
    pairs: Array


class Splitter(ABC):
    """A rule for cutting sets in two. `shares` says whether equal parts become one unit."""

    shares: ClassVar[bool] = True

    def smallest(self, largest: int) -> int:
        """Sets of this size up to `largest` are cut together. All their parts must be smaller than it."""
        return largest

    @abstractmethod
    def split(self, sets: Sets, built: Sets) -> Sets:
        """Flags the variables of each set's first part. `built` are smaller sets that are units already."""


class TermByTerm(Splitter):
    """Liu and Wang's rule: each term gets a chain of its own, `((x1·x2)·x3)·x4`."""

    shares = False

    def split(self, sets: Sets, built: Sets) -> Sets:
        return {k: np.broadcast_to(np.arange(k) < k - 1, rows.shape) for k, rows in sets.items()}


class Halves(Splitter):
    """Cuts between the two halves of the variables, and a set within one half between that one's halves."""

    def __init__(self, variables: int) -> None:
        # The bits of a variable's place spell its path through the halvings.
        self.places = ((2 * np.arange(variables) + 1) << variables.bit_length()) // (2 * variables + 1)

    def split(self, sets: Sets, built: Sets) -> Sets:
        flags = {}
        for k, rows in sets.items():
            places = self.places[rows]
            parting = np.frexp(places[:, :1] ^ places[:, -1:])[1] - 1
            flags[k] = (places >> parting) & 1 == 0
        return flags

    def fewest_gates(self, sets: Sets) -> int:
        """A quick lower bound: the different parts that the first three halvings leave of these sets."""
        if not sets:
            return 0
        members = np.concatenate(list(sets.values()), axis=None)
        orders = np.repeat(list(sets), [len(rows) for rows in sets.values()])
        bits, parts = len(self.places).bit_length(), []
        paths = np.arange(len(orders)).repeat(orders) << bits | self.places[members]
        # Parts are told apart by sums of random tags, and a collision can only lower the bound.
        tags = np.random.default_rng(0).integers(2**63, size=len(self.places))
        sums = np.append(0, tags[members].cumsum())
        for shift in range(bits)[-3:]:
            sides = paths >> shift
            cuts = np.flatnonzero(np.r_[True, sides[1:] != sides[:-1], True])
            sizes = np.diff(cuts)
            parts.append(np.diff(sums[cuts])[(sizes > 1) & (sizes < orders[paths[cuts[:-1]] >> bits])])
        return int(np.count_nonzero(np.diff(np.sort(np.concatenate(parts)))))


def ranks(keys: Array) -> tuple[Array, Array]:
    """Where each different key first occurs, in ascending order of keys, and the place of each key in that.

    Keys are not negative. Sorting them with their positions in the low bits is faster than `np.unique`.
    """
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.unique(keys, return_index=True, return_inverse=True)[1:]
    packed = np.sort(keys << bits | np.arange(len(keys)))
    positions, first = packed & (2**bits - 1), np.ones(len(keys), bool)
    packed >>= bits
    first[1:] = packed[1:] != packed[:-1]
    places = np.empty(len(keys), np.int64)
    places[positions] = np.cumsum(first) - 1
    return positions[first], places


def distinct(rows: Array) -> tuple[Array, Array]:
    """The different rows in ascending order, and the place of each row among them."""
    keys = np.zeros(len(rows), np.int64)
    base, span = int(rows.max(initial=0)) + 1, 1
    for column in rows.T:
        if span * base >= 2**63:
            keys, span = ranks(keys)[1], len(rows)
        keys, span = keys * base + column, span * base
    chosen, places = ranks(keys)
    return rows.take(chosen, axis=0), places


def factor(sets: Sets, variables: int, splitter: Splitter) -> Factoring:
    """Cuts sets of two or more variables, then their parts, from the largest down.

    Each set that is cut becomes an item. A request is a list of sets with the slots that are to hold their
    numbers: first a slot for each given set, then two for each item's parts.
    """
    requests: defaultdict[int, list[tuple[Array, Array]]] = defaultdict(list)
    given = items = 0
    for k, rows in sets.items():
        requests[k].append((rows, np.arange(given, given := given + len(rows))))
    answers: list[tuple[Array, Array]] = []
    while requests and (largest := max(requests)) > 1:
        batch, first = {}, {}
        for k in sorted((k for k in requests if k >= splitter.smallest(largest)), reverse=True):
            rows, slots = map(np.concatenate, zip(*requests.pop(k), strict=True))
            batch[k], places = distinct(rows) if splitter.shares else (rows, np.arange(len(rows)))
            answers.append((slots, variables + items + places))
            first[k], items = given + 2 * items, items + len(batch[k])
        built = {
            k: np.concatenate(parts)
            for k, waiting in requests.items()
            if k > 1 and (parts := [rows for rows, _ in waiting[k in sets :]])
        }
        for k, flags in splitter.split(batch, built).items():
            sizes = flags @ np.ones(k, np.int64)
            for size in np.flatnonzero(np.bincount(sizes)).tolist():
                chosen = np.flatnonzero(sizes == size)
                rows, left = batch[k].take(chosen, axis=0), flags.take(chosen, axis=0).ravel()
                slots = first[k] + 2 * chosen
                requests[size].append((rows.compress(left).reshape(-1, size), slots))
                requests[k - size].append((rows.compress(~left).reshape(-1, k - size), slots + 1))
    numbers = np.empty(given + 2 * items, np.int64)
    for slots, values in [*answers, *((slots, rows[:, 0]) for rows, slots in requests[1])]:
        numbers[slots] = values
    return _units(numbers[:given] - variables, numbers[given:].reshape(-1, 2), variables)


def _units(given: Array, parts: Array, variables: int) -> Factoring:
    """Only an item that is a part of another needs a gate. Taken last first, gates follow their operands."""
    gates = np.flatnonzero(np.bincount(parts.ravel())[variables:])[::-1]
    unit = np.arange(variables + len(parts))
    unit[variables + gates] = variables + np.arange(len(gates))
    return Factoring(unit[parts[gates]], unit[parts[given]])
