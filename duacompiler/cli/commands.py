"""The commands. Each calls the API, prints its result, and returns an exit code."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duacompiler
from duacompiler.ir_schemas.errors import ContractError, DuacError
from duacompiler.options.boltzmann import BoltzmannOptions
from duacompiler.options.declaring import Options, switch
from duacompiler.options.networks import (
    CompileOptions,
    DrawOptions,
    OptOptions,
    RunOptions,
    VerifyOptions,
)

if TYPE_CHECKING:
    from duacompiler.reports.report import Report


@dataclass(frozen=True)
class Command:
    help: str
    files: tuple[str, ...]
    options: type[Options]
    run: Callable[..., int]


class _Summarized(Options):
    verbose = switch("print every finding, in place of the short summary")


class _CompileCommandOptions(CompileOptions, _Summarized): ...


class _VerifyCommandOptions(VerifyOptions, _Summarized): ...


def _summarize(report: "Report", verbose: bool) -> int:
    from duacompiler.reports.summary import summarize

    print(summarize(report, verbose))
    return int(report.passed is False)


def _compile(model: str, verbose: bool, **options: Any) -> int:
    default = f"{Path(model).stem}.{options['scheme'] or CompileOptions.scheme.default}.onnx"
    options["output"] = options["output"] or default
    try:
        report = duacompiler.compile(model, **options).report
    except ContractError as error:
        report = error.report
    return _summarize(report, verbose)


def _verify(source: str, compiled: str, verbose: bool, **options: Any) -> int:
    return _summarize(duacompiler.verify(source, compiled, **options), verbose)


def _run(compiled: str, **options: Any) -> int:
    _require_output(options)
    shapes = ", ".join(
        f"{name!r} {list(y.shape)}" for name, y in duacompiler.run(compiled, **options).items()
    )
    print(f"Wrote {options['output']}: {shapes}")
    return 0


def _draw(compiled: str, **options: Any) -> int:
    _require_output(options)
    drawn = duacompiler.draw(compiled, **options)
    if options["fault_map"]:
        from duacompiler.reports.chip_faults import describe_counts

        print(describe_counts(drawn.faults))
    print("Wrote", " and ".join(filter(None, [options["output"], options["cells"]])))
    return 0


def _inspect(file: str) -> int:
    print(duacompiler.inspect(file))
    return 0


class _OptCommandOptions(OptOptions):
    list = switch("show the passes and their options")


def _opt(file: str | None, **options: Any) -> int:
    if options.pop("list"):
        if file or any(options.values()):
            raise DuacError("--list takes no file and no other option")
        from duacompiler.passes.registry import describe_passes

        print(describe_passes())
        return 0
    if file is None:
        raise DuacError("give the file to run the passes on, or --list")
    _require_output(options)
    totals = duacompiler.inspect(duacompiler.opt(file, **options)).splitlines()[-1]
    print(f"Wrote {options['output']}: {totals}")
    return 0


def _boltzmann(file: str, **options: Any) -> int:
    result = duacompiler.compile_boltzmann(file, **options)
    print(result.summary())
    return int(not result.passed)


def _require_output(options: dict[str, Any]) -> None:
    if not options["output"]:
        raise DuacError("-o is missing: name the file to write")


COMMANDS = {
    "compile": Command(
        "build a dropout network that stays close to a model", ("MODEL",), _CompileCommandOptions, _compile
    ),
    "verify": Command("check a compiled model again", ("SOURCE", "COMPILED"), _VerifyCommandOptions, _verify),
    "run": Command("store the outputs of several draws", ("COMPILED",), RunOptions, _run),
    "draw": Command("fix one draw, and write it as a plain model", ("COMPILED",), DrawOptions, _draw),
    "inspect": Command("print the IR of a model or of a saved IR file", ("FILE",), Options, _inspect),
    "opt": Command(
        "run single passes, and write ONNX (.onnx) or a saved IR file", ("[FILE]",), _OptCommandOptions, _opt
    ),
    "boltzmann": Command(
        "compile a distribution, polynomial or clause file to a pairwise network",
        ("FILE",),
        BoltzmannOptions,
        _boltzmann,
    ),
}
