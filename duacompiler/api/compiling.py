"""`duac compile`: import, size, export, check, and write."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from duacompiler.api.common import ModelSource, executor_for, opened, protect
from duacompiler.api.job import Job
from duacompiler.boundary import guarded
from duacompiler.checking.contract import CONTRACT_KEY, Contract
from duacompiler.checking.terms import check_for
from duacompiler.explaining.sweep import sweep
from duacompiler.explaining.tolerance import tolerated_rates
from duacompiler.exporting.explicit import filter_inputs
from duacompiler.exporting.exporter import export_model
from duacompiler.exporting.limits import check_limits
from duacompiler.files import staged
from duacompiler.importing.importer import as_source
from duacompiler.ir_schemas.errors import ContractError, DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.storage import write_ir
from duacompiler.ir_schemas.traversal import Names
from duacompiler.options.networks import CompileOptions
from duacompiler.reports.findings import check_fields, contract_fields, describe_inputs, mean_fields
from duacompiler.reports.report import SIZES_KEY, Report, Sizes
from duacompiler.reports.sizes import assumed_reliable, size_fields, write_counts
from duacompiler.reports.summary import summarize
from duacompiler.reports.writing import is_page, write_reports
from duacompiler.runtime.onnx_file import OnnxFile, model_files
from duacompiler.runtime.session import cpu_fallback, provider_name


@dataclass(frozen=True)
class Compiled:
    """A compiled network. After a dry run it has no `file`."""

    report: Report
    ir: Model
    file: OnnxFile | None

    @property
    def passed(self) -> bool | None:
        return self.report.passed

    def summary(self) -> str:
        return summarize(self.report)

    def _file(self) -> OnnxFile:
        if self.file is None:
            raise DuacError("a dry run builds no model; compile again without dry_run")
        return self.file

    @property
    def model(self) -> onnx.ModelProto:
        return self._file().to_proto()

    @guarded
    def save(self, path: str | Path) -> None:
        protect(model_files(Path(path)))
        with staged() as staging:
            self._file().save(Path(path), staging)


def compile(model: ModelSource, **keywords: Any) -> Compiled:
    """Compiles a trained model, given as a path or a ModelProto, with the options of `duac compile`.

    Writes the model only if `output` is given. Raises `ContractError`, which holds the report, if the
    contract is not met, and `DuacError` for bad usage or input.
    """
    options = CompileOptions(**keywords)
    provider_name(options.provider)
    targets = [*model_files(options.output), *options.report, options.counts, options.save_ir]
    source = as_source(opened(model))
    protect(targets, *source.parts, options.data, options.labels, options.groups)
    with executor_for(options) as executor:
        job = Job(source, options, executor)
        result = _dry_run(job) if options.dry_run else _checked(job)
    if any(map(is_page, options.report)):
        result = _reporting(result, sweep=_sweep(job, result))
    if result.file and options.output:
        result = _reporting(result, output=str(options.output))
    with staged() as staging:
        write_reports(result.report, options.report, staging)
        if options.counts and result.passed is not False:
            with staging.open(options.counts) as stream:
                write_counts(result.ir, filter_inputs(result.ir, Names.of(result.ir, nodes=False)), stream)
        if options.save_ir and result.passed is not False:
            with staging.open(options.save_ir) as stream:
                write_ir(result.ir, stream)
        if result.file and options.output:
            result.file.save(options.output, staging)
    if result.passed is False:
        raise ContractError(result.summary(), result.report)
    return result


def _reporting(result: Compiled, **fields: object) -> Compiled:
    return replace(result, report=result.report.replace(**fields))


def _sweep(job: Job, result: Compiled) -> list[dict[str, object]]:
    """Errors are in units of the report's ε, if every output has a usable one."""
    epsilon = {name: limit for name, limit in result.report.epsilon.items() if 0 < limit < math.inf}
    contract = job.contract.replace(epsilon=epsilon if len(epsilon) == len(job.held.floats) else None)
    return sweep(job.explainer(contract), job.plain, result.ir)


def _report(job: Job, model: Model, contract: Contract, *more: dict[str, object]) -> Report:
    options = job.options
    fields: dict[str, object] = {
        "inputs": describe_inputs(contract, job.held, options.data is not None, options.groups is not None),
        "provider": options.provider,
        "fixed_inputs": model.fixed_inputs,
        "filter_mode": options.filters,
        "construction": str(job.construction),
        "keeps_mean_mode": options.method == "replicate" and options.merge == "mean",
        **contract_fields(contract, job.held),
        **size_fields(job.plain, model, job.error_shares(model)),
    }
    for part in more:
        fields |= part
    return Report.model_validate(fields)


def _dry_run(job: Job) -> Compiled:
    model, contract = next(job.attempts())
    check_limits(model, job.options.filters)
    contract = contract.replace(assumed_reliable=assumed_reliable(job.plain, model))
    cost = {
        "file_bytes": export_model(model, "seeded").nbytes,
        "estimated_check_seconds": job.check_seconds(model),
    }
    return Compiled(_report(job, model, contract, job.comparisons(model, contract), dict(cost)), model, None)


def _checked(job: Job) -> Compiled:
    options, held = job.options, job.held
    for attempt, (model, contract, risk) in enumerate(job.checks(), 1):
        file = export_model(model, options.filters)
        # A mean export has no draws of its own, so its random twin stands in.
        twin = export_model(model, "random") if options.filters == "mean" else file
        check = check_for(contract, held, risk)
        job.bench.check(twin, held, job.batch, check, f"check {attempt}")
        if check.passed or not contract.binding:
            break
    fields = check_fields(check, contract, held) | {
        "attempts": attempt,
        "cpu_fallback": cpu_fallback(file, options.provider),
    }
    if options.filters == "mean":
        fields |= mean_fields(job.bench.outputs(file, held), held, check, contract)
    elif options.merge == "mean":
        fields["mean_mode_error"] = job.explainer(contract).mean_mode_errors(model)
    passed = fields["passed"] is not False
    contract = contract.replace(
        assumed_reliable=assumed_reliable(job.plain, model),
        tolerated_drop_rates=tolerated_rates(job.explainer(contract), model, check) if passed else {},
    )
    report = _report(job, model, contract, fields, job.comparisons(model, contract))
    sizes = report.model_dump_json(include=set(Sizes.model_fields))
    file = file.with_metadata({CONTRACT_KEY: contract.model_dump_json(), SIZES_KEY: sizes})
    return Compiled(report.replace(file_bytes=file.nbytes), model, file if passed else None)
