"""Rewrites a polynomial in bits with negated factors, so that an expanded clause is one term again."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from duacompiler.boltzmann.goals.energy import sums
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.polynomial import Literals, Terms
from duacompiler.ir_schemas.subsets import subset_bits
from duacompiler.passes.pairwise.factoring import distinct

_MAX_ORDER = 12  # A term with m negations changes 2^m lower terms.
_MAX_CHANGES = 64  # For each given term, by all terms of one order.


def with_negations(plain: Literals, variables: int) -> Literals:
    """The same polynomial, with negations unless they leave more factors in terms above order 2."""
    absorbed = _absorbed({k: (rows, theta) for k, (rows, _, theta) in plain.items()}, variables)
    return min(absorbed, plain, key=lambda terms: sum(terms[k][0].size for k in terms if k > 2))


def _absorbed(terms: Terms, variables: int) -> Literals:
    """From the highest order down, terms absorb the lower terms that they can."""
    budget = _MAX_CHANGES * sum(len(theta) for _, theta in terms.values())
    # Terms are looked up by sums of these. A collision could cost a unit, but not change the energy.
    tags = np.random.default_rng(0).integers(2**63, size=variables)
    waiting, literals = defaultdict(list, {k: [term] for k, term in terms.items()}), {}

    def settled(k: int) -> tuple[Array, Array] | None:
        if len(waiting[k]) > 1:
            rows, theta = map(np.concatenate, zip(*waiting[k], strict=True))
            rows, places = distinct(rows)
            theta = sums(places, theta)
            waiting[k] = [(rows[theta != 0], theta[theta != 0])] if theta.any() else []
        return waiting[k][0] if waiting[k] else None

    for k in range(max(terms, default=0), -1, -1):
        if term := settled(k):
            rows, theta = term
            negated = np.zeros(rows.shape, bool)
            if 2 < k <= _MAX_ORDER and (lower := settled(k - 1)):
                negated = _negations(tags[rows], theta, tags[lower[0]].sum(axis=1), lower[1])
                negated &= (1 << negated.sum(axis=1)).sum() <= budget
                for part in _remainders(rows, negated, theta):
                    waiting[part[0].shape[1]].append(part)
            literals[k] = rows, negated, np.where(negated.sum(axis=1) % 2, -theta, theta)
    return literals


def _negations(tags: Array, theta: Array, lower_tags: Array, lower_theta: Array) -> Array:
    """Negating a factor adds θ to the term without it. That is done wherever it shrinks that term."""
    order = np.argsort(lower_tags)
    wanted, known = (tags.sum(axis=1, keepdims=True) - tags).ravel(), lower_tags[order]
    # Most have no such term, and a table of the tags' last bits rules them out faster than a search.
    mask = (16 << len(known).bit_length()) - 1
    present = np.zeros(mask + 1, bool)
    present[known & mask] = True
    places = np.flatnonzero(present[wanted & mask])
    found = np.minimum(np.searchsorted(known, wanted[places]), len(known) - 1)
    lower, own = lower_theta[order[found]], theta[places // tags.shape[1]]
    negated = np.zeros(tags.shape, bool)
    negated.flat[places] = (known[found] == wanted[places]) & (np.abs(lower + own) < np.abs(lower))
    return negated


def _remainders(rows: Array, negated: Array, theta: Array) -> Iterator[tuple[Array, Array]]:
    """What the negated terms leave of the plain ones: a lower term for each set of negated factors."""
    counts, k = negated.sum(axis=1), rows.shape[1]
    for m in np.unique(counts[counts > 0]).tolist():
        chosen, subsets = counts == m, subset_bits(m)
        members, places = rows[chosen], negated[chosen].nonzero()[1].reshape(-1, m)
        for size in range(1, m + 1):
            dropped = subsets[subsets.sum(axis=1) == size].nonzero()[1].reshape(-1, size)
            kept = np.ones((len(members), len(dropped), k), bool)
            np.put_along_axis(kept, places[:, dropped], False, axis=2)
            parts = np.broadcast_to(members[:, None], kept.shape)[kept]
            weights = (-1.0) ** (size + 1) * theta[chosen].repeat(len(dropped))
            yield parts.reshape(len(weights), k - size), weights
