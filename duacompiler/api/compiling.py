"""`duac compile`, from top to bottom. `steps` has each step."""

from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import onnx

from duacompiler.api.inputs import ModelSource, executor_for, protect, read_source
from duacompiler.api.reporting import Reporter
from duacompiler.api.steps import (
    calibrate,
    construct,
    export_and_check,
    import_request,
    schedule_checks,
    split_rows,
)
from duacompiler.boundary import guarded
from duacompiler.files import staged
from duacompiler.ir_schemas.base import prints
from duacompiler.ir_schemas.errors import ContractError, DuacError, ExportLimitError, TooLargeError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.storage import write_ir
from duacompiler.options.keywords import CompileKeywords
from duacompiler.options.networks import CompileOptions
from duacompiler.reports.counts import require_listable, write_counts
from duacompiler.reports.page import write_reports
from duacompiler.reports.report import Report
from duacompiler.reports.summary import summarize
from duacompiler.runtime.carried_ir import with_ir
from duacompiler.runtime.onnx_file import OnnxFile, model_files
from duacompiler.runtime.session import provider_name


@prints("passed", "ir")
@dataclass(frozen=True)
class Compiled:
    """A compiled network. After a dry run it has no `file`."""

    report: Report
    ir: Model
    file: OnnxFile | None

    @property
    def passed(self) -> bool | None:
        return self.report.passed

    def summary(self, verbose: bool = False) -> str:
        return summarize(self.report, verbose)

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


def compile(model: ModelSource, **keywords: Unpack[CompileKeywords]) -> Compiled:
    """Compiles a trained model with the options of `duac compile`. It may be ONNX or the IR, or a path.

    Writes the model only if `output` is given. Raises `ContractError`, which holds the report, if the
    contract is not met, and `DuacError` for bad usage or input.
    """
    options = CompileOptions(**keywords)
    provider_name(options.provider)
    source, ir = read_source(model)
    targets = [*model_files(options.output), *options.report, options.counts, options.save_ir]
    protect(targets, *source.parts, options.data, options.labels, options.groups)
    try:
        with executor_for(options) as executor:
            result = _compiled(source, ir, options, executor)
    except ExportLimitError as error:
        raise TooLargeError(f"{error.cause}; {error.options}") from error
    _write(result, options)
    if result.passed is False:
        raise ContractError(result.summary(), result.report)
    return result


def _compiled(
    source: OnnxFile, ir: Model | None, options: CompileOptions, executor: Executor | None
) -> Compiled:
    request = import_request(source, ir, options)
    if options.counts:  # Sized counts are known only later, and are refused before anything is written.
        require_listable(request.construction.build(request.plain, request.copies or 1))
    rows = split_rows(request, options, executor)
    request = calibrate(request, rows)
    schedule = schedule_checks(request, rows, options)
    sizing = construct(request, rows.calibration, schedule)
    reporter = Reporter(request, rows, schedule, sizing, options)
    if options.dry_run:
        first = next(iter(sizing.attempts))
        return Compiled(reporter.dry_run(first), first.model, None)
    outcome = export_and_check(sizing, rows, schedule)
    report, file = reporter.checked(outcome)
    if report.passed is False:
        return Compiled(report, outcome.attempt.model, None)
    file = with_ir(file, outcome.attempt.model)
    report = report.replace(output=options.output and str(options.output), file_bytes=file.nbytes)
    return Compiled(report, outcome.attempt.model, file)


def _write(result: Compiled, options: CompileOptions) -> None:
    """All files or none. A network that failed leaves only its reports."""
    with staged() as staging:
        write_reports(result.report, options.report, staging)
        if options.counts and result.passed is not False:
            with staging.open(options.counts) as stream:
                write_counts(result.ir, stream)
        if options.save_ir and result.passed is not False:
            with staging.open(options.save_ir) as stream:
                write_ir(result.ir, stream)
        if result.file and options.output:
            result.file.save(options.output, staging)
