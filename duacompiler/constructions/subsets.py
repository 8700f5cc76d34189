"""Subset expansion, with a count per term: `M_V ∝ |a_V| · sd(Ψ_V) / √cost_V` needs the fewest edges."""

import math
from dataclasses import dataclass

import numpy as np

from duacompiler.constructions.base import Construction, Counts
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.faults import FaultModel
from duacompiler.ir_schemas.network import Ensemble, Model
from duacompiler.ir_schemas.sizes import block_sizes
from duacompiler.ir_schemas.traversal import droppable_edges, edges
from duacompiler.passes.copy_averaging import CopyAveraging, random_ensembles
from duacompiler.passes.subset_expansion import SubsetExpansion
from duacompiler.sizing.gauge import Gauge
from duacompiler.sizing.search import Family

# More draws and rows measure a term better. If all would take longer than the seconds, terms count as alike.
_DRAWS, _ROWS, _SECONDS = 24, 32, 3
_FLOOR = 0.1  # The share of the mean deviation that each term gets, since a few draws can miss its own
_COMMON = 0.5  # No drop rate is raised above this, where its variance is largest.


@dataclass(frozen=True)
class Subsets(Construction):
    order: int | None = None
    literal: bool = False

    def __str__(self) -> str:
        return "subset expansion" + f", order {self.order}" * (self.order is not None)

    def _expanded(self, plain: Model) -> Model:
        return SubsetExpansion(order=self.order, literal=self.literal)(plain)

    def build(self, plain: Model, copies: Counts) -> Model:
        return CopyAveraging(copies=copies)(self._expanded(plain))

    def family(self, gauge: Gauge) -> Family:
        expanded = self._expanded(gauge.plain)
        (ensemble,) = random_ensembles(expanded)
        deviations = np.ones(len(ensemble.counts))
        seconds = len(deviations) * _DRAWS * gauge.calibration.run_time.draw(gauge.plain, "inputs", _ROWS)
        if seconds < _SECONDS and all(e.filter_blocks.law.uniform for e in droppable_edges(gauge.plain)):
            deviations = _term_deviations(ensemble, gauge)
        ideal = _ideal_counts(ensemble, deviations)
        return Family(
            lambda scale: CopyAveraging(copies=tuple(max(1, math.ceil(n * scale)) for n in ideal))(expanded)
        )


def _ideal_counts(ensemble: Ensemble, deviations: Array) -> Array:
    """Counts that give a variance of about ε², for terms with these standard deviations."""
    cost = np.ones(len(ensemble.counts))
    for edge in edges(ensemble.body):
        cost += ensemble.masks[edge.filters.identity] @ block_sizes(edge) if edge.filters else 0
    spread = np.abs(ensemble.coefficients) * (deviations + (_FLOOR * deviations.mean() or 1))
    return np.asarray(spread / np.sqrt(cost) * (spread @ np.sqrt(cost)))


def _term_deviations(ensemble: Ensemble, gauge: Gauge) -> Array:
    """Runs each term as the plain network, with its mask in the multipliers."""
    perturbation, rows, rng = gauge.perturbation(), gauge.fit[:_ROWS], gauge.calibration.rng
    filters = {edge.filters.identity: edge.filters for edge in edges(ensemble.body) if edge.filters}
    laws = {identity: plain.law for identity, plain in perturbation.filters.items()}
    only_drops = all(law.only_drops for law in laws.values())
    deviations = []
    for term in range(len(ensemble.counts)):
        kept = {key: ensemble.masks[key][term] for key in laws}
        # Rare drops would not show in a few draws, so they are made commoner, and the variance scaled back.
        common = min(_COMMON, 1 / max(1, sum(mask.sum() for mask in kept.values())))
        boost = max(1, common / max(law.rate for law in laws.values())) if only_drops else 1
        drawn: dict[str, FaultModel] = {
            key: law.shifted((boost - 1) * law.rate) if boost > 1 else law for key, law in laws.items()
        }
        draws = (
            {
                key: np.ravel(filters[key].scale) * mask * drawn[key].draw(rng, mask.size)
                for key, mask in kept.items()
            }
            for _ in range(_DRAWS)
        )
        runs = [perturbation.gaps(rows, multipliers) for multipliers in draws]
        variance = sum(np.var(gaps, axis=0).mean() for gaps in zip(*runs, strict=True))
        deviations.append(np.sqrt(variance / boost))
    return np.array(deviations)
