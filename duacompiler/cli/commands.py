"""The commands. Each calls the API, prints its result, and returns an exit code."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duacompiler
from duacompiler.ir_schemas.errors import ContractError, DuacError
from duacompiler.options.boltzmann import BoltzmannOptions
from duacompiler.options.declaring import Options, switch
from duacompiler.options.networks import CompileOptions, DrawOptions, OptOptions, VerifyOptions


@dataclass(frozen=True)
class Command:
    help: str
    files: tuple[str, ...]
    options: type[Options]
    run: Callable[..., int]


def _compile(model: str, **options: Any) -> int:
    default = f"{Path(model).stem}.{options['scheme'] or CompileOptions.scheme.default}.onnx"
    try:
        print(duacompiler.compile(model, **options | {"output": options["output"] or default}).summary())
    except ContractError as error:
        print(error)
        return 1
    return 0


def _verify(source: str, compiled: str, **options: Any) -> int:
    report = duacompiler.verify(source, compiled, **options)
    from duacompiler.reports.summary import summarize

    print(summarize(report))
    return int(report.passed is False)


def _run(compiled: str, **options: Any) -> int:
    _require_output(options)
    shapes = ", ".join(
        f"{name!r} {list(y.shape)}" for name, y in duacompiler.run(compiled, **options).items()
    )
    print(f"Wrote {options['output']}: {shapes}")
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
        "build a dropout network that stays close to a model", ("MODEL.onnx",), CompileOptions, _compile
    ),
    "verify": Command("check a compiled model again", ("SOURCE", "COMPILED"), VerifyOptions, _verify),
    "run": Command("store the outputs of several draws", ("COMPILED",), DrawOptions, _run),
    "inspect": Command("print the IR of a model or of a saved IR file", ("FILE",), Options, _inspect),
    "opt": Command(
        "run single passes, and write ONNX (.onnx) or a saved IR file", ("[FILE]",), _OptCommandOptions, _opt
    ),
    "boltzmann": Command(
        "compile a distribution or polynomial to a pairwise network", ("FILE",), BoltzmannOptions, _boltzmann
    ),
}
