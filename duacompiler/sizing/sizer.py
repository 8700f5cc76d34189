"""Sizes a construction from a contract, on rows that the check will never see."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from duacompiler.checking.bounds import passing_rate
from duacompiler.checking.check import Criterion
from duacompiler.checking.contract import Contract
from duacompiler.checking.reference import Reference
from duacompiler.checking.terms import batch_of, criterion_for
from duacompiler.checking.workbench import Workbench, generator
from duacompiler.data.blends import blends
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.passes.centering import Centering
from duacompiler.passes.chains import first_edges
from duacompiler.passes.copy_averaging import random_ensembles
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.sizing.activations import Cost, affordable
from duacompiler.sizing.allocation import Allocation
from duacompiler.sizing.constructions import Construction
from duacompiler.sizing.levels import level_biases, level_counts
from duacompiler.sizing.perturbation import Perturbation
from duacompiler.sizing.search import Family, find_scale, scale_for_edges, tail_level
from duacompiler.sizing.sensitivity import Sensitivities, Sensitivity
from duacompiler.sizing.term_counts import DRAWS_PER_TERM, ideal_term_counts, term_deviations

# What the attempts multiply the edges by, the safest last. Being fixed, no held-out row shapes a count.
# Agreement hangs on a few rows near a tie, so it is hard to foresee, and takes many small steps.
_GROWTH = {False: (1, 1.4, 3, 15, 300), True: (1, 1.1, 1.2, 1.32, 1.47, 1.7, 2.1, 3, 6, 25)}
_BOX_MARGIN = 1.3  # Real inputs in a box can be somewhat noisier than all that we make up.
_LEAST_SHARE = 0.03
_LEAST_SCALE = 1e-30
_FIRST_SCALE = 16.0  # Errors of 4 standard deviations


def most_attempts(contract: Contract) -> int:
    return len(_GROWTH[contract.agreement is not None])


@dataclass(frozen=True)
class CheckPlan:
    """The first check that a network will face: its draws, its held-out rows, and its share of the risk."""

    draws: Callable[[Model], int]
    rows: int
    risk: float


class Sizer:
    """Half of `rows` fit the proportions of the counts, and the other half find their scale."""

    def __init__(
        self,
        construction: Construction,
        contract: Contract,
        bench: Workbench,
        rows: Reference,
        cost: Cost,
        plan: CheckPlan,
    ) -> None:
        self.construction, self.contract, self.bench, self.cost = construction, contract, bench, cost
        self.options = construction.options
        self.fit, self.tune = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        self.rng = generator(bench.seed, "blends")
        # New inputs hold some that are noisier than any of a few rows. Blends and a margin stand in for them.
        self.margin = (1.02 + 8 / len(self.tune)) * (_BOX_MARGIN if self.options.data is None else 1)
        if contract.agreement is not None:
            # Changed classes hang on the few rows near a tie, so all rows count, and the attempts do the rest.
            self.tune, self.margin = rows, 0.95
        else:
            repeated = self.tune.examples[np.arange(max(len(self.tune), 128)) % len(self.tune)]
            with suppress(DuacError):  # The source may be undefined between its examples.
                self.tune = bench.reference(
                    repeated + blends(self.tune.examples, 128**2 // len(repeated), 0.5, self.rng)
                )
        self.epsilon = dict(zip(rows.floats, criterion_for(contract, rows).epsilon.tolist(), strict=True))
        self.plan = plan

    def _rates(self, model: Model) -> tuple[float, float]:
        """The failure rates, of batches and of single rows, at which a network will pass its check."""
        delta, draws = self.contract.delta, self.plan.draws(model)
        batches, rows = (
            0.8 * passing_rate(n, delta, self.plan.risk) for n in (draws, min(draws, self.plan.rows))
        )
        return min(0.4 * delta, batches), rows

    def level(self, model: Model, precise: bool) -> float:
        """The error that the aimed-at share of draws exceeds, as a multiple of the contract's limit."""
        batch, (rate, row_rate) = batch_of(self.contract, self.tune), self._rates(model)
        criterion = Criterion(np.array(list(self.epsilon.values())), self.contract.agreement, len(self.tune))
        each = self.cost.draw(model, "seeded", batch)
        count = affordable(1.5, each, 48, 1500) if precise else affordable(0.15, each, 10, 150)
        draws = self.bench.draws(export_model(model, "seeded"), self.tune, batch, count, "sizing")
        scores = criterion.scores(draws.errors, draws.shares)
        if self.contract.agreement is None:
            # Among the worst fifth of the draws, how often a given row is that bad as well.
            share = 5 * np.mean(criterion.scores(draws.row_errors) > np.quantile(scores, 0.8, method="lower"))
            rate = min(rate, row_rate / float(np.clip(share, 1 / batch, 1)))
        return self.margin * tail_level(scores, rate)

    @cached_property
    def sensitivities(self) -> list[Sensitivity]:
        plain, options = self.construction.plain, self.options
        centered = {edge.name for edge in droppable_edges(plain)} - self._precomposed
        if options.no_center or options.topology != "shared":
            centered = set()
        by_margin = self.contract.agreement is not None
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
        return Family(build, size_of(build(_LEAST_SCALE)).edges)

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
        sizes, by_unit = (
            [s.edge.weight.size for s in found],
            not tree and self.options.scheme == "node-dropout",
        )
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

    def attempts(self, count: int) -> Iterator[tuple[Model, Contract]]:
        """Networks to check in turn, each safer than the last, with the contract that each should meet."""
        steps = _GROWTH[self.contract.agreement is not None]
        factors = [*steps[: count - 1], steps[count - 1] * (3 if 1 < count < len(steps) else 1)]
        if (growth := self.options.max_growth) is not None:
            weights = sum(edge.weight.size for edge in droppable_edges(self.construction.plain))
            model = self.family.build(scale_for_edges(self.family, growth * weights))
            level = max(self.level(model, precise=True), 1e-4)
            for factor in factors:
                epsilon = {name: limit * level * math.sqrt(factor) for name, limit in self.epsilon.items()}
                yield model, self.contract.replace(epsilon=epsilon)
            return
        # If most draws drop nothing at all, one copy will do, and a few more would only drop more often.
        plain = self.construction.plain
        drops = sum(
            layer.filters * (1 - float(layer.edge.filters.law.keep))
            for layer in size_of(plain).layers
            if layer.edge.filters
        )
        enough = drops < min(self._rates(plain)) and self.level(self.family.build(_LEAST_SCALE), True) <= 1
        scale = _LEAST_SCALE if enough else find_scale(self.family, self.level, _FIRST_SCALE)
        first = size_of(self.family.build(scale)).edges
        for factor in factors:
            larger = scale if factor == 1 else scale_for_edges(self.family, first * factor)
            yield self.family.build(larger), self.contract

    def _variances(self, model: Model) -> dict[str, float]:
        """Each layer's first-order variance, for a network with a count per block and nothing else."""
        options = self.options
        if options.method == "subsets" or options.topology != "shared" or self._precomposed:
            return {}
        filters = {edge.name: edge.filters for edge in droppable_edges(model) if edge.filters}
        return {
            s.edge.name: float(
                np.sum(s.variance / np.maximum(filters[s.edge.name].copies.dense(s.variance.shape), 1))
            )
            for s in self.sensitivities
        }

    def error_shares(self, model: Model) -> dict[str, float]:
        variances = self._variances(model)
        return {name: variance / (sum(variances.values()) or 1) for name, variance in variances.items()}

    def rivals(self, model: Model, contract: Contract) -> dict[str, object]:
        """The least edges for the model's variance, and the one count for all that meets its contract."""
        if not (variance := sum(self._variances(model).values())):
            return {}
        reach = sum(float(np.sum(s.ideal_copies() * s.sizes, dtype=np.float64)) for s in self.sensitivities)
        copies = 2 * sum(float(s.variance.sum(dtype=np.float64)) for s in self.sensitivities) / variance
        loosened = max(
            (limit / self.epsilon[k] for k, limit in (contract.epsilon or {}).items() if limit), default=1
        )
        for _ in range(3):
            copies = min(max(copies, 1), 1e18)
            level = (
                self.level(EdgeReplication(copies=round(copies))(self.construction.plain), False)
                / loosened
                / self.margin
            )
            copies *= min(level, 1e3) ** 2
            if 0.5 < level < 2:
                break
        return {
            "first_order_minimum_edges": reach**2 / variance,
            "uniform_copies": math.ceil(float(f"{max(copies, 1):.2g}")),
        }
