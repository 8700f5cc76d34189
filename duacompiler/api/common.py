"""What the commands share: their inputs, their targets, and where a check runs."""

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import onnx

from duacompiler.checking.cluster import DaskExecutor
from duacompiler.files import check_targets
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.options.networks import VerifyOptions
from duacompiler.runtime.onnx_file import OnnxFile

ModelSource = str | os.PathLike[str] | onnx.ModelProto


def opened(model: ModelSource) -> OnnxFile:
    return OnnxFile.load(model if isinstance(model, onnx.ModelProto) else Path(model))


def protect(targets: Iterable[Path | None], *inputs: object) -> None:
    """Refuses targets that cannot be written, or that are among the `inputs` which are files."""
    check_targets(targets, [item for item in inputs if isinstance(item, Path)])


def executor_for(options: VerifyOptions) -> AbstractContextManager[Executor | None]:
    if options.executor is not None and not callable(getattr(options.executor, "submit", None)):
        raise DuacError(f"executor: expected a concurrent.futures.Executor, not {options.executor!r:.60}")
    return DaskExecutor(options.scheduler) if options.scheduler else nullcontext(options.executor)
