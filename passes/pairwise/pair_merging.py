"""Builds units from the bottom up, by merging the pairs of factors that most terms have in common."""

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.passes.pairwise.factoring import Factoring, Sets

_NEARLY_BEST = 0.85


def merge_pairs(sets: Sets, variables: int) -> Factoring:
    """Each round, every set names its most frequent pair, and the pairs named most often become units."""
    random = np.random.default_rng(0)
    width, count = max(sets), sum(map(len, sets.values()))
    # Each row lists its factors in descending order, then -1.
    rows = np.concatenate(
        [np.pad(s[:, ::-1], ((0, 0), (0, width - k)), constant_values=-1) for k, s in sets.items()]
    )
    gates: dict[int, int] = {}
    base = variables + count * width
    while width > 2 and (active := np.flatnonzero(rows[:, 2] >= 0)).size:
        first, second = np.triu_indices(int((rows[active] >= 0).sum(axis=1).max()), 1)
        larger, smaller = rows[active][:, first], rows[active][:, second]
        keys, real = larger * base + smaller, smaller >= 0
        pairs, places, counts = np.unique(keys[real], return_inverse=True, return_counts=True)
        free = np.isin(pairs, list(gates))
        # The same noise in every set, so that those with equally good pairs choose the same one.
        scores, numbers = np.zeros(keys.shape), np.zeros(keys.shape, np.int64)
        scores[real], numbers[real] = (
            np.where(free, np.inf, counts + random.random(len(pairs)))[places],
            places,
        )
        best = scores.argmax(axis=1)
        wanted = numbers[np.arange(len(active)), best]
        merging = np.flatnonzero(free[wanted] | (np.bincount(wanted)[wanted] >= _NEARLY_BEST * counts.max()))
        best, chosen = best[merging], active[merging]
        merged = keys[merging, best].tolist()
        rows[chosen, first[best]] = [gates.setdefault(key, variables + len(gates)) for key in merged]
        rows[chosen, second[best]] = -1
        rows[chosen] = -np.sort(-rows[chosen], axis=1)
    operands: Array = np.column_stack(np.divmod(np.array(list(gates), np.int64), base))
    return Factoring(operands[:, ::-1], rows[:, 1::-1])
