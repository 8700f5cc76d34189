"""One compile: its source, rows and contract, and the networks to try for it."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from duacompiler.checking.bounds import attempt_risks, fewest_draws
from duacompiler.checking.contract import Contract, row_marks
from duacompiler.checking.pool import Pool
from duacompiler.checking.reference import Reference
from duacompiler.checking.terms import (
    DEFAULT_EPSILON,
    absolute,
    batch_of,
    criterion_for,
    require_enough_draws,
    require_measurable,
)
from duacompiler.checking.workbench import Workbench
from duacompiler.explaining.explainer import Explainer
from duacompiler.exporting.limits import check_limits
from duacompiler.importing.importer import import_model
from duacompiler.ir_schemas.errors import DuacError, TooLargeError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.options.networks import CompileOptions
from duacompiler.passes.first_layer_precomposition import tanh_alpha
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.seeds import generator
from duacompiler.sizing.activations import Activations, Cost, affordable, edge_outputs
from duacompiler.sizing.constructions import Construction, filtered, max_merge_bound, max_merge_copies
from duacompiler.sizing.proving.proof import Proof
from duacompiler.sizing.provocation import provoke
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
        contract = Contract(
            agreement=options.agreement,
            delta=options.delta,
            confidence=options.confidence,
            batch=options.batch,
            box=options.range if options.data is None or options.prove else None,
            shapes=options.shape,
        )
        if options.draws:
            require_enough_draws(options.draws, contract)
        self.pool = Pool(
            imported.network.inputs, contract, options.data, options.labels, generator(options.seed, "rows")
        )
        self.bench = Workbench(source, self.pool.probe, options.provider, options.seed, executor)
        probe = self.bench.reference(self.pool.probe)
        require_measurable(contract, probe)
        self.cost = self._same_as_source(imported, probe)
        self.proof = None
        if options.prove and self.pool.domain:
            self.proof = Proof(self.plain, self.pool.domain, options.provider)

        sized = options.copies is None and options.merge == "mean"
        refine = partial(provoke, imported, options.provider, generator(options.seed, "provocation"))
        most = affordable(0.3, self.cost.row, 128, 1500)
        split = self.pool.split(most, sized or self.construction.needs_alpha, refine)
        self.held = self.bench.reference(split.held)
        self.sizing = self.bench.reference(split.sizing) if split.sizing else self.held
        self.contract = self._completed(contract)
        if self.construction.needs_alpha:
            self.construction = replace(self.construction, alpha=self._alpha())

        # An attempt needs enough clean draws, and unless it is for agreement, as many distinct rows.
        rows = min(len(self.held) if options.agreement is None else 10**10, options.draws or 10**10)
        attempts = most_attempts(contract) if sized and not self.proof else 1
        self.risks = attempt_risks(rows, options.delta, 1 - options.confidence, attempts)
        self.sizer = None
        if sized:
            plan = CheckPlan(self.draws, len(self.held), self.risks[0])
            self.sizer = Sizer(self.construction, self.contract, self.bench, self.sizing, self.cost, plan)

    def _completed(self, contract: Contract) -> Contract:
        """The contract with what the rows settle: ε, and which of them are spent."""
        options = self.options
        require_measurable(contract, self.held)
        for rows in (self.held, self.sizing):
            if self.proof and not self.proof.domain.contains(rows.examples):
                raise DuacError("some of the data lie outside --range, which the proof covers; widen it")
        contract = contract.replace(magnitudes=self.sizing.magnitudes())
        if options.agreement is None and (options.epsilon or options.copies is None):
            epsilon = absolute(options.epsilon or DEFAULT_EPSILON, contract.magnitudes)
            contract = contract.replace(epsilon=epsilon)
        if self.sizing is not self.held and self.pool.has_data:
            contract = contract.replace(sizing_rows=row_marks(self.sizing.examples.fingerprints()))
        return contract

    def _given(self) -> Model:
        """The network with the counts that need no sizing; one copy of everything if there are none."""
        copies = self.options.copies
        if copies is None and self.options.merge == "max":
            copies = max_merge_copies(self.plain, self.options.delta)
        return self.construction.build(copies[0] if copies and len(copies) == 1 else copies or 1)

    def _same_as_source(self, imported: Model, probe: Reference) -> Cost:
        """Makes sure that import changed nothing, and notes the cost of a run on the way."""
        names = list(dict.fromkeys([*probe.outputs, *edge_outputs(imported)]))
        values = Activations(imported, names, self.options.provider)(probe.examples)
        sizes = probe.magnitudes()
        for name, error in probe.worst_errors(values).items():
            if error > 0.05 * sizes[name] + 1e-5:
                raise DuacError(
                    f"the output {name!r} changes by {error:.3g} when the model is brought to opset "
                    f"{imported.opsets['']}; export it again at that opset"
                )
        return Cost.of(
            imported, {name: value[0] for name, value in values.items()}, self.bench.batching is not None
        )

    def _alpha(self) -> float:
        """An α at which the curvature of the zeroth activation takes a twentieth of ε."""
        inputs = [x for x in self.sizing.examples.arrays.values() if x.dtype.kind in "fiu"]
        alpha = tanh_alpha(1e-3, max(float(np.abs(x).max()) for x in inputs) or 1.0)
        explainer = replace(self.explainer(self.contract), rows=self.sizing)
        for _ in range(3):
            errors = explainer.mean_mode_errors(replace(self.construction, alpha=alpha).build())
            level = float(explainer.criterion.scores(np.array([list(errors.values())]))[0])
            if level <= 0.05:
                break
            alpha *= math.sqrt(0.025 / min(level, 1e6))
        return alpha

    def attempts(self) -> Iterator[tuple[Model, Contract]]:
        """The networks to check in turn, each with the contract that it should meet."""
        contract = self.contract
        if self.proof:
            model = self.proof.smallest(contract.epsilon or {}, contract.delta, not self.options.no_center)
            yield model, contract.replace(proved_bound=contract.delta)
        elif self.sizer:
            yield from self.sizer.attempts(len(self.risks))
        else:
            model = self._given()
            bound = max_merge_bound(model) if self.options.merge == "max" and contract.binding else 1.0
            yield (
                model,
                contract.replace(proved_bound=bound, exact=True) if bound <= contract.delta else contract,
            )

    def _draw_seconds(self, model: Model) -> float:
        filters = "random" if self.options.filters == "mean" else self.options.filters
        return self.cost.draw(model, filters, batch_of(self.contract, self.held))

    def draws(self, model: Model) -> int:
        """More draws buy a smaller network, so a check takes as many as a few seconds allow."""
        least = fewest_draws(self.contract.delta, min(self.risks))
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
            return fields | {"measured_edges": size_of(next(self.sizer.attempts(1))[0]).edges}
        return fields | (self.sizer.rivals(model, contract) if self.sizer else {})
