"""A count per term of a subset expansion: `M_V ∝ |a_V| · sd(Ψ_V) / √cost_V` needs the fewest edges."""

import numpy as np

from duacompiler.checking.reference import Reference
from duacompiler.checking.workbench import Workbench, generator
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Ensemble, Model
from duacompiler.ir_schemas.sizes import block_sizes
from duacompiler.ir_schemas.traversal import edges
from duacompiler.runtime.manifest import manifest_of
from duacompiler.runtime.runner import Runner

_DRAWS = 24


def ideal_term_counts(
    plain: Model, ensemble: Ensemble, bench: Workbench, rows: Reference, epsilon: dict[str, float], runs: int
) -> Array:
    """Counts that give a variance of about ε². Deviations are measured if `runs` of `plain` suffice."""
    cost = np.ones(len(ensemble.counts))
    for edge in edges(ensemble.body):
        cost += ensemble.masks[edge.filters.identity] @ block_sizes(edge) if edge.filters else 0
    deviations = np.ones(len(cost))
    if epsilon and len(cost) * _DRAWS <= runs:
        deviations = _deviations(plain, ensemble, bench, rows[:32], epsilon)
        deviations += 0.1 * deviations.mean() or 1
    spread = np.abs(ensemble.coefficients) * deviations
    return np.asarray(spread / np.sqrt(cost) * (spread @ np.sqrt(cost)))


def _deviations(
    plain: Model, ensemble: Ensemble, bench: Workbench, rows: Reference, epsilon: dict[str, float]
) -> Array:
    """Runs each term as the plain network, with its mask in the filters that are fed."""
    file = export_model(plain, "inputs")
    inputs, rng = manifest_of(file).filter_inputs, generator(bench.seed, "terms")
    runner = Runner(file, bench.batching, bench.provider)
    scales = {edge.filters.identity: edge.filters.scale for edge in edges(ensemble.body) if edge.filters}
    highest = max(entry.drop_rate or 0 for entry in inputs)
    deviations = []
    for term in range(len(ensemble.counts)):
        kept = {entry.name: ensemble.masks[entry.identity][term] for entry in inputs}
        # Rare drops would not show in a few draws, so they are made commoner, and the variance scaled back.
        boost = max(1, min(0.5, 1 / sum(mask.sum() for mask in kept.values())) / highest)
        outputs = []
        for _ in range(_DRAWS):
            on = {e.name: kept[e.name] & (rng.random(e.size) >= boost * (e.drop_rate or 0)) for e in inputs}
            feeds = {e.name: (on[e.name] * scales[e.identity]).astype(np.float32) for e in inputs}
            outputs.append(runner.run(rows.examples, feeds))
        variances = [
            np.var([y[name] for y in outputs], axis=0, dtype=np.float64).mean() / limit**2
            for name, limit in epsilon.items()
            if limit
        ]
        deviations.append(np.sqrt(sum(variances) / boost))
    return np.nan_to_num(deviations, posinf=0)
