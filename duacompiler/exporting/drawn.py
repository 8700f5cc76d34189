"""One draw as a plain model. Its weights come from running the export's own nodes."""

from dataclasses import dataclass

import numpy as np
import onnx

from duacompiler.exporting.builder import Operand
from duacompiler.exporting.edges import Taps, offset_kernel
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer, Model
from duacompiler.ir_schemas.traversal import Names, edges, has_ensembles, map_edges
from duacompiler.runtime.freezing import computed, frozen
from duacompiler.runtime.manifest import FilterMode, manifest_of
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import to_port
from duacompiler.runtime.session import evaluate

_FILTERS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Tapped:
    """An export, and unless its copies are wired or run in a loop, where each edge's parameters are in it."""

    model: Model
    file: OnnxFile
    taps: Taps | None

    @classmethod
    def of(cls, model: Model, filters: FilterMode) -> "Tapped":
        shared = not has_ensembles(model) and not any(edge.wiring for edge in edges(model.network))
        taps: Taps | None = {} if shared else None
        return cls(model, export_model(model, filters, taps), taps)

    def values(self, feeds: dict[str, Array]) -> dict[str, Array]:
        """The tapped values. Layers run a few at a time, so that only their filters are held as floats."""
        taps, manifest = self.taps or {}, manifest_of(self.file)
        found: dict[str, Array] = {}
        inputs = {entry.identity: entry.name for entry in manifest.filter_inputs}
        fed = {name: feed for name, feed in feeds.items() if name == manifest.seed}
        wanted: list[str] = []
        for edge in edges(self.model.network):
            if filters := edge.filters:
                streams = (filters.identity + suffix for suffix in ("", *filters.redundancy.streams(edge)))
                fed |= {inputs[key]: feeds[inputs[key]] for key in streams if key in inputs}
            wanted += [x for x in taps.get(edge.outputs[0], ()) if isinstance(x, str)]
            if sum(feed.size for feed in fed.values()) > _FILTERS_AT_ONCE:
                found |= computed(self.file, fed, wanted)
                fed, wanted = {}, []
        return found | computed(self.file, fed, wanted)

    def weight(self, edge: Edge, values: dict[str, Array]) -> Array:
        assert self.taps is not None
        return _value(self.taps[edge.outputs[0]].weight, values)

    def gain(self, edge: Edge, values: dict[str, Array]) -> float:
        assert self.taps is not None
        name = self.taps[edge.outputs[0]].gain
        return float(values[name]) if name else 1.0

    def drawn(self, feeds: dict[str, Array], values: dict[str, Array]) -> OnnxFile:
        """The deterministic model that these feeds choose. `values` are those that they give."""
        if (taps := self.taps) is None:
            return frozen(self.file, feeds)
        borders: dict[str, Array] = {}

        def plain(edge: Edge) -> Edge:
            drawn, own_bias = self.weight(edge, values), taps[edge.outputs[0]].bias
            bias = edge.bias if own_bias is None else _value(own_bias, values)
            if edge.center is not None:
                lost = edge.weight.astype(np.float64) - drawn
                if edge.has_border:
                    borders[edge.outputs[0]] = offset_kernel(edge, lost)
                else:
                    bias = edge.replace(weight=lost).centered_bias()
            dtype = edge.weight.dtype
            bias = None if bias is None else bias.astype(dtype)
            return edge.replace(weight=drawn.astype(dtype), bias=bias, center=None, filters=None)

        model = map_edges(self.model, plain)
        return export_model(_with_offsets(model, borders) if borders else model, "mean")


def _value(operand: Operand, values: dict[str, Array]) -> Array:
    return values[operand] if isinstance(operand, str) else np.asarray(operand)


def _with_offsets(model: Model, borders: dict[str, Array]) -> Model:
    """Fewer taps meet the centering offsets at a border, so what they give back is a map and not a bias.

    It is a constant where the model fixes the size of the layer's input.
    """
    graph = onnx.shape_inference.infer_shapes(export_model(model, "mean").with_references("memory")).graph
    shapes = {value.name: to_port(value).shape for value in (*graph.input, *graph.value_info, *graph.output)}
    names, constants = Names.of(model), dict(model.constants)

    def constant(array: Array) -> str:
        constants[name := names("duac_offset")] = array
        return name

    def offset(edge: Edge) -> list[AnyNode]:
        if edge.outputs[0] not in borders:
            return [edge]
        kernel, attributes = (
            borders[edge.outputs[0]].astype(edge.weight.dtype),
            edge.attributes,
        )
        nodes: list[Layer] = []

        def add(op: str, *inputs: str, attributes: object = None) -> str:
            name = names(f"duac_{op}")
            nodes.append(Layer(name=name, op=op, inputs=inputs, outputs=(name,), attributes=attributes or {}))
            return name

        op, size = "Conv" if edge.map == "conv" else "ConvTranspose", (shapes.get(edge.inputs[0]) or ())[2:]
        if size and all(isinstance(n, int) for n in size):
            add(op, "x", "w", attributes=attributes)
            image = np.ones((1, edge.groups, *map(int, filter(None, size))), kernel.dtype)
            given_back = constant(evaluate(nodes.pop(), [image, kernel], model.opsets)[0])
        else:
            shape = add("Shape", edge.inputs[0], attributes={"start": 2})
            one = add("Concat", constant(np.array([1, edge.groups], np.int64)), shape, attributes={"axis": 0})
            ones = add("Expand", constant(np.ones((), kernel.dtype)), one)
            given_back = add(op, ones, constant(kernel), attributes=attributes)
        product = edge.replace(outputs=(names("duac_product"),))
        add("Add", product.outputs[0], given_back)
        return [product, *nodes[:-1], nodes[-1].replace(outputs=edge.outputs)]

    return map_edges(model, offset).replace(constants=constants)
