"""`duac draw`: one draw of a compiled network, as a deterministic model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import onnx

from duacompiler.api.fault_maps import read_fault_map
from duacompiler.api.inputs import NO_IR, ModelSource, protect, read_network
from duacompiler.checking.contract import CONTRACT_KEY
from duacompiler.exporting.drawn import Tapped
from duacompiler.files import staged
from duacompiler.ir_schemas.base import Array, prints
from duacompiler.ir_schemas.crossbar import Chip, Crossbar
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.storage import write_arrays
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.options.keywords import DrawKeywords
from duacompiler.options.networks import OneDrawOptions
from duacompiler.reports.counts import crossbar_arrays, crossbar_in, faultless, require_listable
from duacompiler.reports.report import SIZES_KEY
from duacompiler.runtime.carried_ir import carried_ir
from duacompiler.runtime.draws import Steerable
from duacompiler.runtime.freezing import frozen
from duacompiler.runtime.manifest import MANIFEST_KEY, Manifest, manifest_of
from duacompiler.runtime.onnx_file import OnnxFile, model_files
from duacompiler.seeds import generator


@prints()
@dataclass(frozen=True)
class Drawn:
    """One draw of a compiled network."""

    file: OnnxFile

    @property
    def model(self) -> onnx.ModelProto:
        return self.file.to_proto()


def draw(compiled: ModelSource, **keywords: Unpack[DrawKeywords]) -> Drawn:
    """Fixes the draw that `seed` or `fault_map` chooses, and writes it if `output` is given.

    In the shared topology the result is the source's graph with other weights and biases.
    """
    options = OneDrawOptions(**keywords)
    given, files = read_network(compiled)
    protect([*model_files(options.output), options.cells], *files, options.fault_map)
    model = given if isinstance(given, Model) else carried_ir(given)
    if options.cells:
        if not model or not any(map(crossbar_in, droppable_edges(model))):
            raise DuacError("--cells takes effect only with a crossbar; compile with --stuck-on or --levels")
        require_listable(model)
    if model:
        export = Tapped.of(model, "seeded" if options.fault_map is None else "inputs")
        feeds = _feeds(manifest_of(export.file), model, options)
        file = export.drawn(feeds)
    else:
        assert isinstance(given, OnnxFile)
        file = _from_graph(given, options)
    file = file.without_metadata(MANIFEST_KEY, CONTRACT_KEY, SIZES_KEY)
    with staged() as staging:
        if options.output:
            file.save(options.output, staging)
        if options.cells:
            with staging.open(options.cells) as stream:
                write_arrays(_cells(export, feeds), stream)
    return Drawn(file)


def _feeds(manifest: Manifest, model: Model | None, options: OneDrawOptions) -> dict[str, Array]:
    """For a `seeded` export, or with a fault map for an `inputs` export."""
    if manifest.seed:
        return {manifest.seed: np.array([options.seed, 0], np.int32)}
    feeds = read_fault_map(options.fault_map, manifest.filter_inputs, model)
    noises, rng = [entry for entry in manifest.filter_inputs if entry.normal], generator(options.seed, "draw")
    if "seed" not in options.given:
        return feeds | {entry.name: np.zeros(entry.size, np.float32) for entry in noises}
    if not noises:
        raise DuacError("--seed takes no effect with --fault-map, since this network has no noise to draw")
    return feeds | {entry.name: entry.draw(rng) for entry in noises}


def _from_graph(file: OnnxFile, options: OneDrawOptions) -> OnnxFile:
    """A file without its IR gives the draws that its own graph can make."""
    manifest, mapped = manifest_of(file), options.fault_map is not None
    if manifest.filters == "mean" or (mapped and manifest.filters != "inputs"):
        what = "take a fault map" if mapped else "be drawn"
        raise DuacError(f"a {manifest.filters} export cannot {what} by itself, and {NO_IR}")
    if mapped or manifest.filters == "seeded":
        return frozen(file, _feeds(manifest, None, options))
    network = Steerable.of(file)
    return frozen(network.file, network.draw(generator(options.seed, "draw")))


def _cells(export: Tapped, feeds: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    maps = {entry.identity: feeds[entry.name] for entry in manifest_of(export.file).filter_inputs}

    def chip(edge: Edge, crossbar: Crossbar) -> Chip:
        if maps:
            return crossbar.chip(edge, maps[edge.filter_blocks.identity].reshape(crossbar.cell_shape))
        # A seed counts each weight's stuck cells without placing them, which settles the gain alone.
        return replace(faultless(edge, crossbar), gain=export.gain(edge, feeds))

    return crossbar_arrays(export.model, chip)
