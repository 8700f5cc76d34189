"""A count per term of a subset expansion: `M_V ∝ |a_V| · sd(Ψ_V) / √cost_V` needs the fewest edges."""

import numpy as np

from duacompiler.checking.reference import Reference
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Ensemble
from duacompiler.ir_schemas.sizes import block_sizes
from duacompiler.ir_schemas.traversal import edges
from duacompiler.sizing.perturbation import Perturbation

DRAWS_PER_TERM = 24


def ideal_term_counts(ensemble: Ensemble, deviations: Array) -> Array:
    """Counts that give a variance of about ε², for terms with these standard deviations."""
    cost = np.ones(len(ensemble.counts))
    for edge in edges(ensemble.body):
        cost += ensemble.masks[edge.filters.identity] @ block_sizes(edge) if edge.filters else 0
    spread = np.abs(ensemble.coefficients) * (deviations + (0.1 * deviations.mean() or 1))
    return np.asarray(spread / np.sqrt(cost) * (spread @ np.sqrt(cost)))


def term_deviations(
    ensemble: Ensemble, perturbation: Perturbation, rows: Reference, rng: np.random.Generator
) -> Array:
    """Runs each term as the plain network, with its mask in the multipliers."""
    scales = {edge.filters.identity: edge.filters.scale for edge in edges(ensemble.body) if edge.filters}
    rates = {identity: blocks.drop_rate or 0 for identity, blocks in perturbation.blocks.items()}
    deviations = []
    for term in range(len(ensemble.counts)):
        kept = {identity: ensemble.masks[identity][term] for identity in rates}
        # Rare drops would not show in a few draws, so they are made commoner, and the variance scaled back.
        boost = max(1, min(0.5, 1 / sum(mask.sum() for mask in kept.values())) / max(rates.values()))
        draws = (
            {
                key: scales[key] * (mask & (rng.random(mask.size) >= boost * rates[key]))
                for key, mask in kept.items()
            }
            for _ in range(DRAWS_PER_TERM)
        )
        runs = [perturbation.gaps(rows, multipliers) for multipliers in draws]
        deviations.append(
            np.sqrt(sum(np.var(gaps, axis=0).mean() for gaps in zip(*runs, strict=True)) / boost)
        )
    return np.array(deviations)
