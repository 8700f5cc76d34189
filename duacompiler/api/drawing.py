"""`duac draw`: one draw of a compiled network, as a deterministic model."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
import onnx

from duacompiler.api.fault_maps import read_fault_map
from duacompiler.api.inputs import NO_IR, ModelSource, protect, read_network
from duacompiler.api.programming import chip_arrays
from duacompiler.checking.contract import CONTRACT_KEY
from duacompiler.exporting.drawn import Tapped
from duacompiler.files import staged
from duacompiler.ir_schemas.base import Array, prints
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.storage import write_arrays
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.options.keywords import DrawKeywords
from duacompiler.options.networks import DrawOptions
from duacompiler.reports.chip_faults import FaultCount, count_faults
from duacompiler.reports.counts import crossbar_in, require_listable
from duacompiler.reports.report import SIZES_KEY
from duacompiler.runtime.carried_ir import carried_ir
from duacompiler.runtime.draws import Steerable
from duacompiler.runtime.freezing import frozen
from duacompiler.runtime.manifest import MANIFEST_KEY, FilterInput, Manifest, manifest_of
from duacompiler.runtime.onnx_file import OnnxFile, model_files
from duacompiler.seeds import generator


@prints()
@dataclass(frozen=True)
class Drawn:
    """One draw of a compiled network. `faults` compares a fault map with the rates that were sized for."""

    file: OnnxFile
    faults: tuple[FaultCount, ...] = ()

    @property
    def within(self) -> bool | None:
        """Whether the chip's faults are within those sized for, or None if nothing was compared."""
        return all(count.within for count in self.faults) if self.faults else None

    @property
    def model(self) -> onnx.ModelProto:
        return self.file.to_proto()


def draw(compiled: ModelSource, **keywords: Unpack[DrawKeywords]) -> Drawn:
    """Fixes the draw that `seed` or `fault_map` chooses, and writes it if `output` is given.

    In the shared topology the result is the source's graph with other weights and biases.
    """
    options = DrawOptions(**keywords)
    given, files = read_network(compiled)
    protect([*model_files(options.output), options.cells], *files, options.fault_map)
    model = given if isinstance(given, Model) else carried_ir(given)
    found = droppable_edges(model) if model else []
    repaired = any(edge.filter_blocks.redundancy.repairs for edge in found)
    if options.cells:
        if not model or not (repaired or any(map(crossbar_in, found))):
            raise DuacError("--cells takes effect only with a crossbar, or a network compiled with --repair")
        require_listable(model)
    faults: tuple[FaultCount, ...] = ()
    if model:
        # The seeded export counts a weight's faults without placing them, and a repair needs their places.
        export = Tapped.of(model, "inputs" if repaired or options.fault_map is not None else "seeded")
        manifest = manifest_of(export.file)
        feeds = _feeds(manifest, model, options)
        if options.fault_map is not None:
            faults = count_faults(manifest.filter_inputs, feeds, model)
        values = export.values(feeds)
        file = export.drawn(feeds, values)
    else:
        assert isinstance(given, OnnxFile)
        file = _from_graph(given, options)
    file = file.without_metadata(MANIFEST_KEY, CONTRACT_KEY, SIZES_KEY)
    with staged() as staging:
        if options.output:
            file.save(options.output, staging)
        if options.cells:
            with staging.open(options.cells) as stream:
                write_arrays(chip_arrays(export, feeds, values, options.fault_map is None), stream)
    return Drawn(file, faults)


def _feeds(manifest: Manifest, model: Model | None, options: DrawOptions) -> dict[str, Array]:
    """For a `seeded` export, or for an `inputs` export."""
    if manifest.seed:
        return {manifest.seed: np.array([options.seed, 0], np.int32)}
    if options.fault_map is None:
        return _simulated(manifest.filter_inputs, options.seed)
    feeds = read_fault_map(options.fault_map, manifest.filter_inputs, model)
    noises, rng = [entry for entry in manifest.filter_inputs if entry.normal], generator(options.seed, "draw")
    if "seed" not in options.given:
        return feeds | {entry.name: np.zeros(entry.size, np.float32) for entry in noises}
    if not noises:
        raise DuacError("--seed takes no effect with --fault-map, since this network has no noise to draw")
    return feeds | {entry.name: entry.draw(rng) for entry in noises}


def _simulated(inputs: tuple[FilterInput, ...], seed: int) -> dict[str, Array]:
    """The noise is the one that the same seed gives with a fault map."""
    if not all(entry.drawable for entry in inputs):
        raise DuacError("a repaired layer has a drop rate for each weight; give its chip with --fault-map")
    noise, faults = generator(seed, "draw"), generator(seed, "faults")
    return {e.name: e.draw(noise) if e.normal else e.draw(faults).astype(np.int8) for e in inputs}


def _from_graph(file: OnnxFile, options: DrawOptions) -> OnnxFile:
    """A file without its IR gives the draws that its own graph can make."""
    manifest, mapped = manifest_of(file), options.fault_map is not None
    if manifest.filters == "mean" or (mapped and manifest.filters != "inputs"):
        what = "take a fault map" if mapped else "be drawn"
        raise DuacError(f"a {manifest.filters} export cannot {what} by itself, and {NO_IR}")
    if mapped or manifest.filters == "seeded":
        return frozen(file, _feeds(manifest, None, options))
    network = Steerable.of(file)
    return frozen(network.file, network.draw(generator(options.seed, "draw")))
