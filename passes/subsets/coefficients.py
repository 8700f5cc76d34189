"""The coefficients `a_V` for which `E[Σ_V a_V Ψ_V] = Ψ`. A subset `V` is a row of flags, or its bits."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.faults import Joint
from duacompiler.ir_schemas.filters import Law
from duacompiler.ir_schemas.subsets import subset_bits, superset_sums


def all_on(laws: Sequence[tuple[Law, Array]]) -> Array:
    """`m(T)`, the chance that every block of `T` is on, for each subset of some blocks.

    Each entry is an independent law with the numbers of the chosen blocks in it; their bits follow in turn.
    """
    chances = np.ones(1)
    for law, blocks in laws:
        if isinstance(law, Joint):
            factors = [superset_sums(law.table)[subset_bits(len(blocks)) @ (1 << blocks)]]
        else:
            keep = law.mean.ravel()
            factors = [np.array([1, keep[block if law.mean.ndim else 0]]) for block in blocks]
        for factor in factors:
            chances = np.kron(factor, chances)
    return chances


def exact_coefficients(chances: Array) -> Array:
    """`a_V = Σ_{T ⊇ V} (−1)^|T∖V| / m(T)`, which for independent blocks is Proposition 9."""
    return superset_sums(1 / chances, -1)


def expected_mix(coefficients: Array, chances: Array) -> Array:
    """The weights `b_U` with `E[Σ_V a_V Ψ_V] = Σ_U b_U Ψ(only U on)`."""
    return superset_sums(chances * superset_sums(coefficients), -1)


def triangular_coefficients(chances: Sequence[Array]) -> Array:
    """Lemma 19: subset `V` has a law of its own, with `chances[V][T] = m(T)`. Solved from the top down."""
    subsets = np.arange(len(chances))
    coefficients, reached = np.zeros(len(chances)), np.zeros(len(chances))
    for subset in subsets[::-1]:
        coefficients[subset] = (1 - reached[subset]) / chances[subset][subset]
        reached += coefficients[subset] * chances[subset] * (subsets & subset == subsets)
    return coefficients


def term_count(blocks: int, order: int | None) -> int:
    return (
        2**blocks if order is None or order >= blocks else sum(math.comb(blocks, m) for m in range(order + 1))
    )


def truncated_terms(odds: Array, order: int) -> tuple[Array, Array]:
    """The subsets and coefficients of `Π_i (I + t_i (I − D_i))`, without products of more than `order` t's.

    A subset that lacks the blocks M gets `(−1)^|M| Π_M t · Σ_{j ≤ order − |M|} e_j(the other t's)`.
    """
    symmetric = np.eye(1, order + 1)[0]
    for t in odds:
        symmetric[1:] += t * symmetric[:-1]
    subsets, coefficients = [], []
    for size in range(order + 1):
        lacking = np.array(list(combinations(range(len(odds)), size)), np.int64)
        others = np.tile(symmetric[: order - size + 1], (len(lacking), 1))
        for t in odds[lacking].T:  # Divides the generating polynomial by 1 + t·z.
            for j in range(1, others.shape[1]):
                others[:, j] -= t * others[:, j - 1]
        kept = np.ones((len(lacking), len(odds)), bool)
        np.put_along_axis(kept, lacking, False, axis=1)
        subsets.append(kept)
        coefficients.append((-1) ** size * odds[lacking].prod(axis=1) * others.sum(axis=1))
    return np.concatenate(subsets), np.concatenate(coefficients)
