"""Builds units from the bottom up, by merging the pairs of factors that most terms have in common."""

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.passes.pairwise.factoring import Factoring, Sets

_NEARLY_BEST = 0.6
_MAX_WORK = 2**24


def can_merge(sets: Sets, variables: int) -> bool:
    """Whether the work is bearable, and two units and a set's number fit in one integer."""
    return sum(map(len, sets.values())) * max(max(sets), 5) ** 3 <= _MAX_WORK and variables <= 2**22


def has_common_pair(sets: Sets, variables: int) -> bool:
    """Whether some pair of variables is in far more sets than the others are."""
    keys = [
        rows[:, a] * variables + rows[:, b] for k, rows in sets.items() for a, b in [np.triu_indices(k, 1)]
    ]
    counts = np.unique(np.concatenate(keys, axis=None), return_counts=True)[1]
    return bool(counts.max() > 2 * counts.mean() + 12)


def merge_pairs(sets: Sets, variables: int) -> Factoring:
    """Each round, every set names its most frequent pair, and the pairs named most often become units."""
    width, count = max(sets), sum(map(len, sets.values()))
    # Each row lists its factors in descending order, then -1.
    rows = np.concatenate(
        [np.pad(s[:, ::-1], ((0, 0), (0, width - k)), constant_values=-1) for k, s in sets.items()]
    )
    sizes = np.repeat(list(sets), [len(s) for s in sets.values()])
    bits, gates = (variables + count * width).bit_length(), np.zeros(0, np.int64)
    while sizes.max() > 2:
        pairs, counts, holders = _pairs(rows, sizes, bits)
        # A pair that is a unit already comes first. Ties go the same way in every set.
        at = np.searchsorted(pairs, gates).clip(max=len(pairs) - 1)
        built, units = np.flatnonzero(pairs[at] == gates), np.full(len(pairs), -1)
        units[at[built]] = variables + built
        scores = np.where(units >= 0, count + 1, counts) << 32 | np.arange(len(pairs))
        best = np.zeros(count, np.int64)
        np.maximum.at(best, holders, scores.repeat(counts))
        active = np.flatnonzero(best)
        wanted = best[active] & (2**32 - 1)
        new = (np.bincount(wanted, minlength=len(pairs)) >= _NEARLY_BEST * counts.max()) & (units < 0)
        units[new] = variables + len(gates) + np.arange(np.count_nonzero(new))
        gates = np.concatenate([gates, pairs[new]])
        merging = units[wanted] >= 0
        chosen, wanted = active[merging], wanted[merging, None]
        changed = np.where(rows[chosen] == pairs[wanted] >> bits, units[wanted], rows[chosen])
        changed[changed == pairs[wanted] & (2**bits - 1)] = -1
        rows[chosen] = -np.sort(-changed, axis=1)
        sizes[chosen] -= 1
    return Factoring(np.column_stack([gates & (2**bits - 1), gates >> bits]), rows[:, 1::-1])


def _pairs(rows: Array, sizes: Array, bits: int) -> tuple[Array, Array, Array]:
    """The different pairs in sets of three or more, how many sets hold each, and those sets, pair by pair."""
    shift, longest_first = len(rows).bit_length(), np.argsort(-sizes)[: np.count_nonzero(sizes > 2)]
    # In this order, the sets that have a factor at a given place are the first ones.
    lengths = np.searchsorted(-sizes[longest_first], -np.arange(1, sizes.max())).tolist()
    lower = np.ascontiguousarray(rows[longest_first].T) << shift
    upper = lower << bits | longest_first
    held = np.concatenate([upper[:k, :n] | lower[k, :n] for k, n in enumerate(lengths, 1)], axis=None)
    held.sort()
    pairs = held >> shift
    ends = np.flatnonzero(np.append(pairs[1:] != pairs[:-1], True))
    return pairs[ends], np.diff(ends, prepend=-1), held & (2**shift - 1)
