"""Sizes a construction from a contract, on rows that the check will never see."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from duacompiler.checking.bounds import fewest_draws, mean_bound, passing_rate
from duacompiler.checking.contract import Contract
from duacompiler.checking.criteria import Agreement
from duacompiler.checking.reference import Reference
from duacompiler.checking.terms import criterion_for
from duacompiler.checking.workbench import Workbench
from duacompiler.data.blends import blends
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.seeds import generator
from duacompiler.sizing.activations import Cost, affordable
from duacompiler.sizing.constructions import Construction
from duacompiler.sizing.proportions import LEAST_SCALE, Proportions
from duacompiler.sizing.search import find_scale, scale_for_edges, tail_level

# What the attempts multiply the edges by, the safest last. Being fixed, no held-out row shapes a count.
# Agreement hangs on a few rows near a tie, so it is hard to foresee, and takes many small steps.
_GROWTH = {False: (1, 1.4, 3, 15, 300), True: (1, 1.1, 1.2, 1.32, 1.47, 1.7, 2.1, 3, 6, 25)}
_BOX_MARGIN = 1.3  # Real inputs in a box can be somewhat noisier than all that we make up.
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
        fit, self.tune = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        rng = generator(bench.seed, "blends")
        # New inputs hold some that are noisier than any of a few rows. Blends and a margin stand in for them.
        self.margin = (1.02 + 8 / len(self.tune)) * (_BOX_MARGIN if self.options.data is None else 1)
        if contract.agreement is not None:
            # Changed classes hang on the few rows near a tie, so all rows count. The attempts do the rest.
            self.tune, self.margin = rows, 0.95
        else:
            repeated = self.tune.examples[np.arange(max(len(self.tune), 128)) % len(self.tune)]
            with suppress(DuacError):  # The source may be undefined between its examples.
                self.tune = bench.reference(
                    repeated + blends(self.tune.examples, 128**2 // len(repeated), 0.5, rng)
                )
        self.criterion = criterion_for(contract, self.tune)
        self.epsilon = rows.by_output(self.criterion.epsilon)
        self.plan, self.proportions = plan, Proportions(construction, bench, fit, self.epsilon, cost, rng)

    def _rates(self, model: Model) -> tuple[float, float]:
        """The failure rates, of batches and of single rows, at which a network will pass its check."""
        delta, draws = self.contract.delta, self.plan.draws(model)
        rows = min(draws, max(self.plan.rows, fewest_draws(delta, self.plan.risk)))
        batches, single = (0.8 * passing_rate(n, delta, self.plan.risk) for n in (draws, rows))
        return min(0.4 * delta, batches), single

    def level(self, model: Model, precise: bool) -> float:
        """The error that the aimed-at share of draws exceeds, as a multiple of the contract's limit."""
        criterion, (rate, row_rate) = self.criterion, self._rates(model)
        batch = criterion.batch(self.contract.batch)
        each = self.cost.draw(model, "seeded", batch or len(self.tune))
        count = affordable(1.5, each, 48, 1500) if precise else affordable(0.15, each, 10, 150)
        draws = self.bench.draws(export_model(model, "seeded"), self.tune, batch, count, "sizing")
        scores = criterion.scores(draws)
        if isinstance(criterion, Agreement):
            # What the bound on new inputs would exceed its least value by, over what it may.
            least, bound = (
                mean_bound(losses, self.plan.risk, criterion.allowed, self.plan.rows)
                for losses in (np.zeros(1), criterion.row_losses(draws) / count)
            )
            on_average = (bound - least) / max(criterion.allowed - least, 0.01 * criterion.allowed)
            return self.margin * max(tail_level(scores, rate), on_average)
        # Among the worst fifth of the draws, how often a given row is that bad as well.
        share = 5 * np.mean(criterion.in_units(draws.row_errors) > np.quantile(scores, 0.8, method="lower"))
        rate = min(rate, row_rate / float(np.clip(share, 1 / self.contract.batch, 1)))
        return self.margin * tail_level(scores, rate)

    def _one_copy_will_do(self) -> bool:
        """Whether nearly all draws drop nothing and pass. A few more copies would only drop more often."""
        plain = self.construction.plain
        blocks = [edge.filter_blocks for edge in droppable_edges(plain)]
        rate, row_rate = self._rates(plain)
        if sum(f.blocks * f.law.rate for f in blocks) > min(rate, 2 * row_rate):
            return False
        file = export_model(self.proportions.family.build(LEAST_SCALE), "seeded")
        errors = self.bench.draws(file, self.tune, None, 5, "one copy").errors
        return bool(np.median(self.criterion.in_units(errors)) < 0.5)

    def attempts(self, count: int) -> Iterator[tuple[Model, Contract]]:
        """Networks to check in turn, each safer than the last, with the contract that each should meet."""
        family, steps = self.proportions.family, _GROWTH[self.contract.agreement is not None]
        factors = [*steps[: count - 1], steps[count - 1] * (3 if 1 < count < len(steps) else 1)]
        if (growth := self.options.max_growth) is not None:
            weights = sum(edge.weight.size for edge in droppable_edges(self.construction.plain))
            model = family.build(scale_for_edges(family, growth * weights))
            level = max(self.level(model, precise=True), 1e-4)
            for factor in factors:
                epsilon = {name: limit * level * math.sqrt(factor) for name, limit in self.epsilon.items()}
                yield model, self.contract.replace(epsilon=epsilon)
            return
        enough = self._one_copy_will_do()
        scale = LEAST_SCALE if enough else find_scale(family, self.level, _FIRST_SCALE)
        first = size_of(family.build(scale)).edges
        for factor in factors:
            larger = scale if factor == 1 else scale_for_edges(family, first * factor)
            yield family.build(larger), self.contract

    def error_shares(self, model: Model) -> dict[str, float]:
        variances = self.proportions.variances(model)
        return {name: variance / (sum(variances.values()) or 1) for name, variance in variances.items()}

    def rivals(self, model: Model, contract: Contract) -> dict[str, object]:
        """The least edges for the model's variance, and the one count for all that meets its contract."""
        if not (variance := sum(self.proportions.variances(model).values())):
            return {}
        found = self.proportions.sensitivities
        reach = sum(float(np.sum(s.ideal_copies() * s.sizes, dtype=np.float64)) for s in found)
        copies = 2 * sum(float(s.variance.sum(dtype=np.float64)) for s in found) / variance
        loosened = max(
            (limit / self.epsilon[k] for k, limit in (contract.epsilon or {}).items() if limit), default=1
        )
        for _ in range(3):
            copies = min(max(copies, 1), 1e18)
            uniform = EdgeReplication(copies=round(copies))(self.construction.plain)
            level = self.level(uniform, False) / loosened / self.margin
            copies *= min(level, 1e3) ** 2
            if 0.5 < level < 2:
                break
        return {
            "first_order_minimum_edges": reach**2 / variance,
            "uniform_copies": math.ceil(float(f"{max(copies, 1):.2g}")),
        }
