"""What the commands take: a model in any of its forms, passes, targets, and where a check runs."""

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import onnx

from duacompiler.checking.cluster import DaskExecutor
from duacompiler.exporting.exporter import export_model
from duacompiler.files import check_targets
from duacompiler.importing.importer import as_source
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.storage import is_saved_ir, read_ir
from duacompiler.ir_schemas.traversal import droppable_edges, edges, has_ensembles
from duacompiler.options.networks import CheckOptions
from duacompiler.passes.attach_filters import AttachFilters
from duacompiler.passes.base import Pass
from duacompiler.passes.registry import parse_pass
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.sizing.activations import without_filters

# The path of an ONNX file or of a saved IR file, or either kind in memory.
ModelSource = str | os.PathLike[str] | onnx.ModelProto | Model
NO_IR = "this file was written without its IR; give the file of --save-ir, or compile the source again"


def read(source: ModelSource) -> tuple[Model | OnnxFile, tuple[Path, ...]]:
    """A model in the form in which it was given, and the files that it came from."""
    if isinstance(source, Model):
        return source, ()
    if not isinstance(source, onnx.ModelProto) and is_saved_ir(path := Path(source)):
        return read_ir(path), (path,)
    file = OnnxFile.load(source if isinstance(source, onnx.ModelProto) else Path(source))
    return file, file.parts


def is_built(model: Model) -> bool:
    """Whether a construction has been applied."""
    return has_ensembles(model) or any(e.wiring or not e.filter_blocks.single for e in droppable_edges(model))


def read_source(source: ModelSource) -> tuple[OnnxFile, Model | None]:
    """The file whose outputs are the reference, and the IR if that was given. Its filters count as on."""
    model, files = read(source)
    if isinstance(model, OnnxFile):
        return as_source(model), None
    if is_built(model):
        name = files[0] if files else "the model"
        raise DuacError(f"{name} is already compiled; give the source it was made from")
    return replace(export_model(without_filters(model), "mean"), parts=files), model


def read_network(compiled: ModelSource) -> tuple[Model | OnnxFile, tuple[Path, ...]]:
    """As `read`, but an IR must have filters."""
    model, files = read(compiled)
    if isinstance(model, Model) and not droppable_edges(model):
        raise DuacError(f"{files[0] if files else 'the model'} has no filters; give a compiled network")
    return model, files


def read_compiled(compiled: ModelSource) -> tuple[OnnxFile, Model | None]:
    """A file that draws its own filters, and the IR if that was given."""
    model, files = read_network(compiled)
    if isinstance(model, OnnxFile):
        return model, None
    return replace(export_model(model, "random"), parts=files), model


def parsed(passes: Iterable[object]) -> list[Pass]:
    return [step if isinstance(step, Pass) else parse_pass(str(step)) for step in passes]


def run_passes(model: Model, passes: Iterable[Pass], filters: AttachFilters) -> tuple[Model, bool]:
    """A model without filters gets `filters` before the first pass that needs some. Says whether it did."""
    attached = False
    for step in passes:
        if step.needs_filters and not any(edge.filters for edge in edges(model.network)):
            model, attached = filters(model), True
        model = step(model)
    return model, attached


def protect(targets: Iterable[Path | None], *inputs: object) -> None:
    """Refuses targets that cannot be written, or that are among the `inputs` which are files."""
    check_targets(targets, [item for item in inputs if isinstance(item, Path)])


def executor_for(options: CheckOptions) -> AbstractContextManager[Executor | None]:
    if options.executor is not None and not callable(getattr(options.executor, "submit", None)):
        raise DuacError(f"executor: expected a concurrent.futures.Executor, not {options.executor!r:.60}")
    return DaskExecutor(options.scheduler) if options.scheduler else nullcontext(options.executor)
