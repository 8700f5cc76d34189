"""What the commands share: their inputs, and what they say about where a check ran."""

import os
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import onnx

from duacompiler.checking.bounds import fewest_draws
from duacompiler.checking.cluster import DaskExecutor
from duacompiler.checking.contract import Contract
from duacompiler.files import check_targets
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.options import VerifyOptions

ModelSource = str | os.PathLike[str] | onnx.ModelProto


def located(model: ModelSource) -> Path | onnx.ModelProto:
    return model if isinstance(model, onnx.ModelProto) else Path(model)


def protect(targets: list[Path | None], *inputs: object) -> None:
    """Refuses targets that cannot be written, or that are among the `inputs` which are files."""
    check_targets(targets, [item for item in inputs if isinstance(item, Path)])


def executor_for(options: VerifyOptions) -> AbstractContextManager[Executor | None]:
    return DaskExecutor(options.scheduler) if options.scheduler else nullcontext(options.executor)


def require_enough_draws(draws: int, contract: Contract) -> None:
    if draws < (needed := fewest_draws(contract.delta, 1 - contract.confidence)):
        raise DuacError(
            f"--draws {draws} cannot show delta = {contract.delta:g} at confidence {contract.confidence:g}; "
            f"that takes {needed:,}"
        )


def describe_inputs(contract: Contract, rows: int, has_data: bool) -> str:
    checked = f"{rows:,} held-out rows of the data" if has_data else f"{rows:,} inputs made to stress"
    if contract.box is None:
        return f"any at all; checked on {checked}" if contract.exact else checked
    low, high = (", ".join(f"{x:g}" for x in end[:6]) + ", …" * (len(end) > 6) for end in contract.box)
    box = f"the box from {low} to {high}"
    if contract.proved_bound is None:
        return checked if has_data else f"{checked} {box}"
    return f"{'any at all' if contract.exact else f'all of {box}'}; checked on {checked}" + f" {box}" * (
        not has_data
    )
