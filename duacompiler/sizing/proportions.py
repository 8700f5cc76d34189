"""The proportions of the counts in each construction: by block, by level, or by term."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from duacompiler.checking.reference import Reference
from duacompiler.checking.workbench import Workbench
from duacompiler.data.blends import blends
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.options.networks import CompileOptions
from duacompiler.passes.centering import Centering
from duacompiler.passes.chains import first_edges
from duacompiler.passes.copy_averaging import random_ensembles
from duacompiler.sizing.activations import Cost, affordable
from duacompiler.sizing.allocation import Allocation
from duacompiler.sizing.constructions import Construction
from duacompiler.sizing.estimation import Sensitivities
from duacompiler.sizing.levels import level_biases, level_counts
from duacompiler.sizing.perturbation import Perturbation
from duacompiler.sizing.search import Family
from duacompiler.sizing.sensitivity import Sensitivity
from duacompiler.sizing.term_counts import DRAWS_PER_TERM, ideal_term_counts, term_deviations

LEAST_SCALE = 1e-30  # Low enough for one copy of everything
_LEAST_SHARE = 0.03


@dataclass
class Proportions:
    """Fits a family of networks to the rows `fit`. `epsilon` gives the outputs their weights."""

    construction: Construction
    bench: Workbench
    fit: Reference
    epsilon: dict[str, float]
    cost: Cost
    rng: np.random.Generator

    @property
    def options(self) -> CompileOptions:
        return self.construction.options

    @cached_property
    def sensitivities(self) -> list[Sensitivity]:
        plain, options = self.construction.plain, self.options
        centered = {edge.name for edge in droppable_edges(plain)} - self._precomposed
        if options.no_center or options.topology != "shared":
            centered = set()
        by_margin = options.agreement is not None
        estimator = Sensitivities(plain, self.bench, self.fit, self.epsilon, centered, by_margin)
        more = blends(self.fit.examples, affordable(0.3, self.cost.row, 64, 1000), 0.5, self.rng)
        return estimator.estimate(self.fit.examples + more)

    @cached_property
    def _precomposed(self) -> set[str]:
        precompose = self.options.first_layer == "precompose"
        return {edge.name for edge in first_edges(self.construction.plain) if precompose}

    @cached_property
    def family(self) -> Family:
        if self.options.method == "subsets":
            build = self._by_term()
        else:
            build = self._by_block() if self.options.topology == "shared" else self._by_level()
        return Family(build, size_of(build(LEAST_SCALE)).edges)

    def _by_block(self) -> Callable[[float], Model]:
        found = self.sensitivities
        ideal = {s.edge.name: s.ideal_copies() for s in found}
        total = sum(float(np.sum(ideal[s.edge.name] * s.sizes, dtype=np.float64)) for s in found) or 1.0
        usual = total / sum(s.edge.weight.size for s in found)
        for s in found:
            name, present = s.edge.name, s.present
            # A gradient can vanish where larger noise still does harm: behind a saturated softmax, or in a
            # branch that no example took. So no layer falls far below the usual count.
            least = usual * (_LEAST_SHARE if ideal[name].any() else 1)
            ideal[name] += present * np.float32(max(0, least - ideal[name].mean()))
            if name in self._precomposed:  # Its copies share their input filters, so all have one count.
                ideal[name] = np.sqrt(np.mean(ideal[name] ** 2, keepdims=True))
            else:
                ideal[name] = np.maximum(ideal[name], present * np.finfo(np.float32).tiny)
        allocation = Allocation(ideal)
        offsets = {s.edge.name: s.center for s in found if s.center is not None}
        centered = replace(self.construction, plain=Centering(offsets=offsets)(self.construction.plain))
        return lambda scale: centered.build(per_block=allocation.at(scale * total))

    def _by_level(self) -> Callable[[float], Model]:
        found, tree = self.sensitivities, self.options.topology == "tree"
        # Filters on the inputs about triple the noise of a precomposed layer.
        noisier = np.array([3 if s.edge.name in self._precomposed else 1 for s in found])
        variances = noisier * [s.variance.sum(dtype=np.float64) for s in found]
        biases = noisier * level_biases(self._perturbation(), self.fit[:64], self.rng)
        sizes = [s.edge.weight.size for s in found]
        by_unit = not tree and self.options.scheme == "node-dropout"
        counts = partial(level_counts, variances.tolist(), biases.tolist(), sizes, tree, by_unit)
        return lambda scale: self.construction.build(counts(scale))

    def _perturbation(self) -> Perturbation:
        return Perturbation(self.construction.plain, self.bench, self.epsilon)

    def _by_term(self) -> Callable[[float], Model]:
        (ensemble,) = random_ensembles(self.construction.expanded)
        deviations = np.ones(len(ensemble.counts))
        if len(deviations) * DRAWS_PER_TERM * self.cost.draw(self.construction.plain, "inputs", 32) < 3:
            deviations = term_deviations(ensemble, self._perturbation(), self.fit[:32], self.rng)
        ideal = ideal_term_counts(ensemble, deviations)
        return lambda scale: self.construction.build(tuple(max(1, math.ceil(n * scale)) for n in ideal))

    def variances(self, model: Model) -> dict[str, float]:
        """Each layer's first-order variance, for a network with a count per block and nothing else."""
        options = self.options
        if options.method == "subsets" or options.topology != "shared" or self._precomposed:
            return {}
        filters = {edge.name: edge.filter_blocks for edge in droppable_edges(model)}
        return {
            s.edge.name: float(
                np.sum(s.variance / np.maximum(filters[s.edge.name].copies.dense(s.variance.shape), 1))
            )
            for s in self.sensitivities
        }
