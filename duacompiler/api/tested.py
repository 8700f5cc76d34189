"""What `duac verify` runs: a network under its own faults, under others, or on one tested chip."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from duacompiler.api.fault_maps import read_fault_map
from duacompiler.api.inputs import NO_IR
from duacompiler.api.stated_faults import OTHER_FAULTS, under_stated_faults
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.crossbar import WORKS
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.scenarios import scenarios
from duacompiler.ir_schemas.traversal import droppable_edges, edges
from duacompiler.options.declaring import flag
from duacompiler.options.networks import VerifyOptions
from duacompiler.reports.counts import crossbar_in
from duacompiler.reports.report import LayerReport
from duacompiler.reports.sizes import describe_faults, size_fields
from duacompiler.runtime.carried_ir import carried_ir
from duacompiler.runtime.freezing import frozen
from duacompiler.runtime.manifest import MANIFEST_KEY, manifest_of
from duacompiler.runtime.onnx_file import OnnxFile


@dataclass(frozen=True)
class Tested:
    """`file` runs first, and then the `corners`. `fields` of the report say which faults those have.

    `fixed` says that `file` is one chip without noise. `model` is the IR of `file`, where known.
    """

    file: OnnxFile | None
    corners: list[Model] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    as_built: bool = True
    fixed: bool = False
    model: Model | None = None

    def files(self) -> Iterator[OnnxFile]:
        yield from filter(None, [self.file])
        yield from (export_model(corner, "random") for corner in self.corners)


def to_test(file: OnnxFile, given: Model | None, options: VerifyOptions) -> Tested:
    """`given` is the IR that `file` was just exported from, if any."""
    built = given or carried_ir(file)
    stated = [name for name in (*OTHER_FAULTS, "fault_map") if name in options.given]
    if built is None:
        if stated == ["fault_map"] and manifest_of(file).filters == "inputs":
            return _on_chip(file, None, options)
        if stated:
            raise DuacError(f"{flag(stated[0])} needs the network's IR, but {NO_IR}")
        return Tested(file)
    if not stated:
        # The file itself runs in place of the corner that it draws from.
        mean = manifest_of(file).filters == "mean"
        others = [corner for corner in scenarios(built) if not mean and _laws(corner) != _laws(built)]
        return Tested(file, others, {"faults": describe_faults(built)}, model=built)
    model = under_stated_faults(built, options)
    if options.fault_map is not None:
        return _on_chip(export_model(model, "inputs"), model, options)
    rates = {edge.name: edge.filters.law.rate for edge in edges(model.network) if edge.filters}
    faults = describe_faults(model) if droppable_edges(model) else "no copy drops"
    return Tested(None, scenarios(model), {"faults": faults, "layers": _layers(built, rates)}, False)


def _laws(model: Model) -> list[list[bytes]]:
    return [[part.tobytes() for part in edge.filter_blocks.law.outcomes()] for edge in droppable_edges(model)]


def _layers(model: Model, rates: dict[str, float]) -> tuple[LayerReport, ...]:
    layers = size_fields(model, model, {})["layers"]
    return tuple(layer.replace(drop_rate=rates.get(layer.name, layer.drop_rate)) for layer in layers)


def _on_chip(export: OnnxFile, model: Model | None, options: VerifyOptions) -> Tested:
    manifest = manifest_of(export)
    feeds = read_fault_map(options.fault_map, manifest.filter_inputs, model)
    noises = tuple(entry for entry in manifest.filter_inputs if entry.name not in feeds)
    if not noises and options.draws:
        raise DuacError("--draws takes no effect with --fault-map, since a chip without noise has one draw")
    left = manifest.replace(filter_inputs=noises).model_dump_json()
    file = frozen(export, feeds).with_metadata({MANIFEST_KEY: left})
    fields: dict[str, Any] = {"faults": "one chip, with the faults of its fault map"}
    if model:
        maps = {entry.identity: feeds.get(entry.name) for entry in manifest.filter_inputs}
        found = droppable_edges(model)
        rates = {
            edge.name: float(np.mean(states != (WORKS if crossbar_in(edge) else 1)))
            for edge in found
            if (states := maps.get(edge.filter_blocks.identity)) is not None
        }
        fields["layers"] = _layers(model, rates)
        crossbars = [(edge, crossbar) for edge in found if (crossbar := crossbar_in(edge))]
        for noise in sorted({crossbar.noise(edge) for edge, crossbar in crossbars} - {0}):
            fields["faults"] += f", a noise of {noise:g} in each draw"
        for levels in sorted({crossbar.levels for _, crossbar in crossbars if crossbar.levels}):
            fields["faults"] += f", {levels} levels"
    return Tested(file, [], fields, False, not noises, model)
