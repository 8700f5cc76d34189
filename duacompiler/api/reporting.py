"""The last step of a compile: its report, and the contract that its file stores."""

import math
from dataclasses import replace

from duacompiler.api.steps import Outcome, Request, Rows
from duacompiler.checking.bounds import fewest_draws
from duacompiler.checking.contract import CONTRACT_KEY, Contract, Evidence
from duacompiler.checking.provenance import source_digest
from duacompiler.checking.requirement import Requirement
from duacompiler.checking.schedule import Schedule
from duacompiler.constructions.base import Attempt, Sizing
from duacompiler.diagnostics.baselines import error_shares, rivals, unprotected
from duacompiler.diagnostics.measuring import Meter
from duacompiler.diagnostics.other_rates import covered_rates, sweep
from duacompiler.diagnostics.tolerance import tolerated_rates
from duacompiler.diagnostics.with_repair import remedy, repair_growth
from duacompiler.exporting.exporter import export_model
from duacompiler.exporting.limits import check_limits
from duacompiler.ir_schemas.blocks import per_weight
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import droppable_edges, has_ensembles
from duacompiler.options.networks import CompileOptions
from duacompiler.reports.findings import check_fields, mean_fields, stated
from duacompiler.reports.page import is_page
from duacompiler.reports.report import SIZES_KEY, Report, Sizes
from duacompiler.reports.sizes import assumed_reliable, size_fields
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.session import cpu_fallback
from duacompiler.sizing.calibration import Calibration


class Reporter:
    """Nothing that it measures is part of the contract."""

    def __init__(
        self, request: Request, rows: Rows, schedule: Schedule, sizing: Sizing, options: CompileOptions
    ) -> None:
        self.request, self.rows, self.schedule, self.sizing = request, rows, schedule, sizing
        self.options, self.comparator = options, rows.calibration.comparator

    def dry_run(self, attempt: Attempt) -> Report:
        model = attempt.model
        check_limits(model, self.options.filters)
        report = self._unchecked(attempt, self._evidence(model)).replace(
            file_bytes=export_model(model, "seeded").nbytes,
            estimated_check_seconds=self.schedule.draws(model) * self.schedule.draw_seconds(model),
        )
        return self._with_sweep(report, model)

    def checked(self, outcome: Outcome) -> tuple[Report, OnnxFile]:
        """The report, and the file with its contract."""
        model, requirement = outcome.attempt.model, outcome.attempt.requirement
        file, check = outcome.file, outcome.check
        held, meter = self.rows.held, self._meter(requirement)
        found = check_fields(check, requirement, held)
        if self.options.filters == "mean":
            found |= mean_fields(self.comparator.outputs(file, held), held, check, requirement)
        elif _has_mean_mode(model):
            found["mean_mode_error"] = meter.mean_mode_errors(model)
        evidence = replace(self._evidence(model), draws=check.plan.draws)
        if found["passed"] is not False:
            tolerated = tolerated_rates(meter, model, check, evidence.proved)
            evidence = replace(evidence, tolerated_drop_rates=tolerated)
        report = self._unchecked(outcome.attempt, evidence).replace(
            **found, attempts=outcome.number, cpu_fallback=cpu_fallback(file, self.options.provider)
        )
        sizes = report.model_dump_json(include=set(Sizes.model_fields))
        contract = Contract.of(requirement, evidence).model_dump_json()
        file = file.with_metadata({CONTRACT_KEY: contract, SIZES_KEY: sizes})
        return self._with_sweep(report.replace(file_bytes=file.nbytes), model), file

    def _meter(self, requirement: Requirement) -> Meter:
        held, run_time = self.rows.held, self.schedule.run_time
        return Meter(self.comparator, held, requirement, requirement.criterion(held), run_time)

    def _evidence(self, model: Model) -> Evidence:
        return Evidence(
            proved=self.rows.proved,
            source=source_digest(self.request.source),
            columns=self.rows.origin.columns,
            sizing_rows=self.rows.calibration.marks,
            assumed_reliable=assumed_reliable(self.request.plain, model),
        )

    def _unchecked(self, attempt: Attempt, evidence: Evidence) -> Report:
        model, plain, sizing, rows = attempt.model, self.request.plain, self.sizing, self.rows
        report = stated(
            attempt.requirement, evidence, rows.held, rows.origin, self.options.provider, self.options.filters
        )
        sizes = size_fields(plain, model, error_shares(sizing.sensitivities, model))
        rounds_weights = sizes["scale_range"] is not None
        option, asked = remedy(plain, model), self.request.requirement
        estimable = option == "--repair" and not asked.by_class and asked.max_growth is None
        return report.replace(
            fixed_inputs=model.fixed_inputs,
            construction=f"{_scheme(plain)}, {self.request.construction}",
            keeps_mean_mode=_has_mean_mode(model) and not (has_ensembles(model) or rounds_weights),
            measured_edges=self._measured_edges(model),
            remedy=option,
            estimated_repair_growth=repair_growth(sizing.sensitivities) if estimable else None,
            **sizes,
            **unprotected(self._meter(attempt.requirement), self.request.construction.uniform(plain, 1)),
            **rivals(sizing, attempt),
        )

    def _measured_edges(self, model: Model) -> int | None:
        """What sizing would give without the proof, if the held-out rows could show a measured contract."""
        construction, held, schedule = (
            self.request.construction.without_proof(),
            self.rows.held,
            self.schedule,
        )
        requirement = self.request.requirement
        enough = min(len(held), schedule.draws(model)) >= fewest_draws(requirement.delta, schedule.risks[0])
        if construction is None or not enough:
            return None
        origin = self.rows.origin
        scratch = Calibration(held, self.comparator, schedule.run_time, origin.domain, not origin.has_data)
        requirement = replace(requirement, delta=requirement.draw_rate(self.rows.proved))
        sizing = construction.size(self.request.plain, requirement, scratch, schedule)
        return size_of(next(iter(sizing.attempts)).model).edges

    def _with_sweep(self, report: Report, model: Model) -> Report:
        """Only a page shows it. Errors are in units of the report's ε, if every output has a usable one."""
        if not any(map(is_page, self.options.report)):
            return report
        epsilon = {name: limit for name, limit in report.epsilon.items() if 0 < limit < math.inf}
        usable = len(epsilon) == len(self.rows.held.floats)
        meter = self._meter(replace(self.request.requirement, epsilon=epsilon if usable else None))
        points = sweep(meter, self.request.construction, self.request.plain, model)
        return report.replace(sweep=points, sweep_interval=covered_rates(model))


def _has_mean_mode(model: Model) -> bool:
    return all(edge.filter_blocks.redundancy.has_mean_mode for edge in droppable_edges(model))


def _scheme(plain: Model) -> str:
    edges = droppable_edges(plain)
    if all(edge.filter_blocks.by_unit for edge in edges):
        return "node-dropout"
    return "dropconnect" if all(map(per_weight, edges)) else "custom filters"
