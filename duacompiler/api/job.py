"""One compile: the networks to try for its contract, and the draws that each one gets."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from duacompiler.api.preparation import prepare
from duacompiler.checking.bounds import attempt_risks, fewest_draws
from duacompiler.checking.contract import Contract
from duacompiler.checking.reference import Reference
from duacompiler.checking.terms import criterion_for
from duacompiler.explaining.explainer import Explainer
from duacompiler.exporting.limits import check_limits
from duacompiler.importing.importer import import_model
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.options.networks import CompileOptions
from duacompiler.passes.first_layer_precomposition import tanh_alpha
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.sizing.activations import affordable
from duacompiler.sizing.constructions import Construction, filtered, max_merge_bound, max_merge_copies
from duacompiler.sizing.sizer import CheckPlan, Sizer, most_attempts

_CHECK_SECONDS = 3.0
_AGREEMENT_SECONDS = 12.0  # Such a draw runs every held-out row.
_MOST_BODY_RUNS = 2**26


class Job:
    def __init__(self, source: OnnxFile, options: CompileOptions, executor: Executor | None) -> None:
        self.options, imported = options, import_model(source)
        self.plain = filtered(imported, options)
        self.construction = Construction(self.plain, options)
        # Whatever is too large or cannot be built is refused here, before any data are read.
        check_limits(self._given(), options.filters)
        sized = options.copies is None and options.merge == "mean"
        fitted = (sized and not options.prove) or self.construction.needs_alpha
        binding = options.copies is None or options.epsilon or options.agreement
        bound = max_merge_bound(self._given()) if options.merge == "max" and binding else 1.0
        exact_bound = bound if bound <= options.delta else None
        ready = prepare(source, imported, self.plain, options, executor, fitted, exact_bound)
        self.bench, self.held, self.contract = ready.bench, ready.held, ready.contract
        self.cost, self.proof = ready.cost, ready.proof
        if self.construction.needs_alpha:
            self.construction = replace(self.construction, alpha=self._alpha(ready.sizing))

        # No attempt can pass at less risk than flawless draws and rows leave.
        by_draws = (1 - self.contract.draw_rate) ** (options.draws or math.inf)
        by_rows = (1 - (self.contract.row_rate or 1)) ** self.held.independent
        attempts = most_attempts(self.contract) if sized and not self.proof else 1
        self.risks = attempt_risks(max(by_draws, by_rows), 1 - options.confidence, attempts)
        self.sizer = None
        if sized:
            plan = CheckPlan(self.draws, self.held.independent, self.risks[0])
            measured = self.contract.replace(delta=self.contract.draw_rate)
            self.sizer = Sizer(self.construction, measured, self.bench, ready.sizing, self.cost, plan)

    def _given(self) -> Model:
        """The network with the counts that need no sizing; one copy of everything if there are none."""
        copies = self.options.copies
        if copies is None and self.options.merge == "max":
            copies = max_merge_copies(self.plain, self.options.delta)
        return self.construction.build(copies[0] if copies and len(copies) == 1 else copies or 1)

    def _alpha(self, rows: Reference) -> float:
        """An α at which the curvature of the zeroth activation takes a twentieth of ε."""
        inputs = [x for x in rows.examples.arrays.values() if x.dtype.kind in "fiu"]
        alpha = tanh_alpha(1e-3, max(float(np.abs(x).max()) for x in inputs) or 1.0)
        explainer = replace(self.explainer(self.contract), rows=rows)
        for _ in range(3):
            errors = explainer.mean_mode_errors(replace(self.construction, alpha=alpha).build())
            level = float(explainer.criterion.in_units(np.array(list(errors.values()))))
            if level <= 0.05:
                break
            alpha *= math.sqrt(0.025 / min(level, 1e6))
        return alpha

    def attempts(self) -> Iterator[tuple[Model, Contract]]:
        """The networks to check in turn, each with the contract that it should meet."""
        contract = self.contract
        if self.proof:
            model = self.proof.smallest(contract.epsilon or {}, contract.delta, not self.options.no_center)
            yield model, contract
        elif self.sizer:
            yield from self.sizer.attempts(len(self.risks))
        else:
            yield self._given(), contract

    def checks(self) -> Iterator[tuple[Model, Contract, float]]:
        """The attempts, with their draws and risks. One that is too large leaves the verdict to the last."""
        for earlier, (risk, (model, contract)) in enumerate(zip(self.risks, self.attempts(), strict=False)):
            try:
                check_limits(model, self.options.filters)
                draws = self.draws(model)
            except TooLargeError:
                if earlier:
                    return
                raise
            yield model, contract.replace(draws=draws), risk

    @property
    def batch(self) -> int | None:
        return criterion_for(self.contract, self.held).batch(self.contract.batch)

    def _draw_seconds(self, model: Model) -> float:
        filters = "random" if self.options.filters == "mean" else self.options.filters
        return self.cost.draw(model, filters, self.batch or len(self.held))

    def draws(self, model: Model) -> int:
        """More draws buy a smaller network, so a check takes as many as a few seconds allow."""
        least = fewest_draws(self.contract.draw_rate, min(self.risks))
        seconds = _CHECK_SECONDS if self.contract.agreement is None else _AGREEMENT_SECONDS
        count = self.options.draws or affordable(seconds, self._draw_seconds(model), round(1.5 * least), 2500)
        if (bodies := check_limits(model, "seeded").bodies) * count > _MOST_BODY_RUNS and bodies > 2**10:
            raise TooLargeError(
                f"checking {count:,} draws of {bodies:,} copies, which run one by one, is past the limit of "
                f"{_MOST_BODY_RUNS:,} in all; use --method replicate, or a larger --epsilon"
            )
        return count

    def check_seconds(self, model: Model) -> float:
        return self.draws(model) * self._draw_seconds(model)

    def explainer(self, contract: Contract) -> Explainer:
        return Explainer(self.bench, self.held, contract, criterion_for(contract, self.held), self.cost)

    def error_shares(self, model: Model) -> dict[str, float]:
        return self.sizer.error_shares(model) if self.sizer and not self.proof else {}

    def comparisons(self, model: Model, contract: Contract) -> dict[str, object]:
        """What simpler choices would give."""
        fields = self.explainer(contract).unprotected(self.plain)
        if self.proof and self.sizer:
            if min(len(self.held), self.draws(model)) < fewest_draws(contract.delta, self.risks[0]):
                return fields  # These rows could not show a measured contract.
            return fields | {"measured_edges": size_of(next(self.sizer.attempts(1))[0]).edges}
        return fields | (self.sizer.rivals(model, contract) if self.sizer else {})
