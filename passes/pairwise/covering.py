"""Chooses where to cut each term so that few different parts are left.

Every set spreads a share of 1 over its possible cuts, and a part's load is the share that rests on it. A part
costs a set less the more load others put on it. Each round moves the shares toward the cheaper cuts, more
decisively than the round before, for all sets at once.
"""

from functools import cache
from itertools import combinations

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.passes.pairwise.factoring import Factoring, Sets, Splitter, factor, ranks
from duacompiler.passes.pairwise.pair_merging import can_merge, has_common_pair, merge_pairs

_SHARPNESS = np.geomspace(6, 30, 8)
_STEP = 0.8
_ALL_CUTS_UP_TO = 8
_MAX_CUTS = 2**21  # For all sets of one size together.
_BUILT_LOAD = 1e3
_LONG_ORDER = 6  # From this mean order on, merging wins on random terms too.
_FEW_SETS = 500


@cache
def _cuts(size: int) -> Array:
    """Flags [cuts, size] for the smaller part of each even cut. Long sets are cut as a ring is."""
    smaller, equal = size // 2, size % 2 == 0
    if size > _ALL_CUTS_UP_TO:
        starts = np.arange(smaller if equal else size)[:32]
        return (np.arange(size) - starts[:, None]) % size < smaller
    parts = [part for part in combinations(range(size), smaller) if 0 in part or not equal]
    return np.array([[i in part for i in range(size)] for part in parts])


def cover(sets: Sets, variables: int) -> Factoring:
    """The covering heuristic, or the merging of pairs. Both are tried only where either may win."""
    count, longest = sum(map(len, sets.values())), max(sets, default=0)
    if longest <= 4 or not can_merge(sets, variables):
        return factor(sets, variables, _SharedCuts(variables))
    long = sum(rows.size for rows in sets.values()) >= _LONG_ORDER * count
    merged = merge_pairs(sets, variables) if long else None
    if merged and count > _FEW_SETS and len(merged.operands) > 2.5 * count:
        return merged  # Such terms have hardly any large part in common.
    best = factor(sets, variables, _SharedCuts(variables))
    if (
        not long
        and len(best.operands) > 0.75 * count
        and (count <= _FEW_SETS or has_common_pair(sets, variables))
    ):
        merged = merge_pairs(sets, variables)
    return merged if merged and len(merged.operands) < len(best.operands) else best


class _SharedCuts(Splitter):
    def __init__(self, variables: int) -> None:
        self.random = np.random.default_rng(0)
        # Parts are told apart by sums of these. A collision could cost a unit, but not change the result.
        self.tags = self.random.integers(2**63, size=variables)

    def smallest(self, largest: int) -> int:
        return (largest + 1) // 2 + 1

    def split(self, sets: Sets, built: Sets) -> Sets:
        cuts = {k: _cuts(k)[: max(3, _MAX_CUTS // len(rows))] for k, rows in sets.items()}
        if 2 in sets:
            return {2: np.broadcast_to(cuts[2], sets[2].shape)}
        tags = [self._part_tags(sets[k], cuts[k]) for k in sets]
        ready = [self.tags[rows].sum(axis=1) for rows in built.values()]
        keys = np.concatenate([*tags, *ready], axis=None)
        unique, numbers = ranks(keys & (2 ** (63 - len(keys).bit_length()) - 1))
        *pieces, free = np.split(numbers, np.cumsum([tag.size for tag in tags]))
        parts = [piece.reshape(tag.shape) for piece, tag in zip(pieces, tags, strict=True)]
        shares = self._settle(parts, _BUILT_LOAD * np.bincount(free, minlength=len(unique)))
        return {k: cuts[k][share.argmax(axis=0)] for k, share in zip(sets, shares, strict=True)}

    def _part_tags(self, rows: Array, cuts: Array) -> Array:
        """[parts, cuts, sets]. A single variable is no part, as it costs nothing."""
        tags = self.tags[rows].T
        smaller = cuts.astype(np.int64) @ tags
        larger = tags.sum(axis=0) - smaller
        return np.stack([larger] if len(tags) == 3 else [larger, smaller])

    def _settle(self, parts: list[Array], base: Array) -> list[Array]:
        # The noise breaks ties, so that sets with equal choices come to agree.
        shares = [self.random.uniform(0.97, 1.03, part.shape[1:]) / part.shape[1] for part in parts]
        places = np.concatenate(parts, axis=None)
        for sharpness in _SHARPNESS:
            resting = [share for share, part in zip(shares, parts, strict=True) for _ in part]
            load = base + np.bincount(places, np.concatenate(resting, axis=None), len(base)) + 0.5
            for share, part in zip(shares, parts, strict=True):
                others = load.take(part)
                others -= share
                wish = np.exp(-sharpness * np.divide(0.5, others, out=others).sum(axis=0))
                share += _STEP * (wish / wish.sum(axis=0) - share)
        return shares
