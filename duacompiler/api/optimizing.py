"""`duac opt` and `duac inspect`: the IR in the open."""

import os
from pathlib import Path
from typing import Unpack

import onnx

from duacompiler.api.inputs import ModelSource, parsed, protect, read, run_passes
from duacompiler.api.stated_faults import drop_filters
from duacompiler.checking.faithful import require_faithful
from duacompiler.exporting.exporter import export_model
from duacompiler.files import Staging, staged
from duacompiler.importing.importer import as_source, import_model
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.printer import to_text
from duacompiler.ir_schemas.storage import write_ir
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.ir_schemas.wording import printable
from duacompiler.options.declaring import flag
from duacompiler.options.keywords import OptKeywords
from duacompiler.options.networks import FilterOptions, OptOptions
from duacompiler.reports.counts import write_counts
from duacompiler.runtime.carried_ir import carried_ir, with_ir
from duacompiler.runtime.manifest import FilterMode, compiled_manifest
from duacompiler.runtime.onnx_file import OnnxFile, model_files


def _imported(model: Model | OnnxFile) -> Model:
    """The IR, once a run has shown that it computes what the file does."""
    if isinstance(model, Model):
        return model
    source = as_source(model)
    imported = import_model(source)
    require_faithful(source, imported, None, "cpu")
    return imported


def load(model: ModelSource) -> Model:
    """The IR of an ONNX model, of a compiled file, or of a saved IR file."""
    given = read(model)[0]
    return (isinstance(given, OnnxFile) and carried_ir(given)) or _imported(given)


def export(model: Model, filters: FilterMode = "random") -> onnx.ModelProto:
    """The IR as an ONNX model. It has no contract, since nothing has checked it."""
    return with_ir(export_model(model, FilterOptions(filters=filters).filters), model).to_proto()


def save(model: Model, path: str | os.PathLike[str], filters: FilterMode = "random") -> None:
    """Writes ONNX if the name ends in .onnx, and a saved IR file if not."""
    protect([Path(path)])
    with staged() as staging:
        _stage(model, Path(path), FilterOptions(filters=filters).filters, staging)


def _stage(model: Model, target: Path, filters: FilterMode, staging: Staging) -> None:
    if _is_onnx(target):
        with_ir(export_model(model, filters), model).save(target, staging)
    else:
        with staging.open(target) as stream:
            write_ir(model, stream)


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def opt(source: ModelSource, **keywords: Unpack[OptKeywords]) -> Model:
    """Runs `passes`, each a `Pass` or its spelling, and writes the result if `output` is given.

    A model without filters gets them, by `scheme` and `drop_rate`, before the first pass that needs some.
    """
    options = OptOptions(**keywords)
    passes = parsed(options.passes)
    if "filters" in options.given and not (options.output and _is_onnx(options.output)):
        raise DuacError("--filters takes effect only with an output whose name ends in .onnx")
    given, files = read(source)
    protect([*model_files(options.output), options.counts], *files)
    filters = drop_filters(options)
    model, attached = run_passes(_imported(given), passes, filters)
    if not attached and (unused := [name for name in ("scheme", "drop_rate") if name in options.given]):
        raise DuacError(
            f"{flag(unused[0])} takes effect only where a pass needs filters that the model lacks; "
            "attach-filters and input-copy take scheme= and drop_rate= themselves"
        )
    if options.counts and not droppable_edges(model):
        raise DuacError("--counts needs a model with filters; add a pass such as edge-replication")
    with staged() as staging:
        if options.output:
            _stage(model, options.output, options.filters, staging)
        if options.counts:
            with staging.open(options.counts) as stream:
                write_counts(model, stream)
    return model


def inspect(source: ModelSource) -> str:
    """The IR as text. A compiled file shows the layers that it was compiled to."""
    model = read(source)[0]
    if isinstance(model, OnnxFile) and (manifest := compiled_manifest(model)):
        return "\n".join(map(printable, manifest.listing))
    return to_text(model if isinstance(model, Model) else import_model(as_source(model)))
