"""Which values are known without inputs, and which hold nothing but weights though they are not."""

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Layer, Model, Network, Port
from duacompiler.ir_schemas.operators import inputs_at, operator_of
from duacompiler.ir_schemas.traversal import Names, reads, walk
from duacompiler.ir_schemas.uses import Uses
from duacompiler.ir_schemas.values import is_barrier, is_float, varies
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import (
    make_node,
    model_and_feeds,
    to_port,
)
from duacompiler.runtime.session import RunError, Session


class Constants:
    """Computes a constant only when it is asked for, so a weight may stand behind any operators.

    `ports` are the types that inference found. An input with a default counts as a constant, and joins
    `fixed` once its value has gone into an edge.
    """

    def __init__(self, model: Model, ports: dict[str, Port]) -> None:
        self.stored = dict(model.constants)
        self.names, self.uses, self.ports = Names.of(model), Uses(model.network), ports
        self.fixed: set[str] = set()
        self._values = ChainMap({}, self.stored)
        self._opsets = model.opsets
        self._optional = {port.name for port in model.network.inputs} & self.stored.keys()
        self._fed = {port.name for port in model.fed_inputs}
        self._producers: dict[str, tuple[int, Layer]] = {}
        self._weights = {name for name, value in self.stored.items() if _looks_like_weights(value)}
        for layer in walk(model.network):
            assert isinstance(layer, Layer)
            self.follow(layer)

    def follow(self, layer: Layer) -> None:
        """Takes note of a layer, after those that it reads."""
        operator = operator_of(layer)
        fixed = not layer.graphs and operator.family != "random"
        if fixed and all(name in self for name in layer.inputs if name):
            for name in filter(None, layer.outputs):
                self._producers.setdefault(name, (len(self._producers), layer))
        if operator.family != "shape" and not self._fed.isdisjoint(reads(layer)):
            self._fed.update(layer.outputs, (p.name for g in layer.graphs.values() for p in g.inputs))
        if body := layer.graphs.get("body"):
            pairs = zip(layer.inputs, body.inputs, strict=False)
            self._weights |= {port.name for name, port in pairs if name in self._weights}
        elif layer.op == "If":
            for position, name in enumerate(layer.outputs):
                if any(self._only_weights(branch, position) for branch in layer.graphs.values()):
                    self._weights.add(name)
        elif layer.op != "Gather" or layer.outputs[0] in self or layer.inputs[0] not in self:
            # The look-ups in a constant, which this leaves out, become edges.
            sources = inputs_at(layer, operator.picks or operator.data)
            fixed = all(name in self or name in self._weights for name in sources)
            if fixed and (not self._weights.isdisjoint(sources) or self._unflattens(layer)):
                self._weights.update(layer.outputs)

    def _unflattens(self, layer: Layer) -> bool:
        if layer.op != "Reshape" or layer.outputs[0] in self or layer.inputs[0] not in self:
            return False
        return is_float(flat := self[layer.inputs[0]]) and varies(flat)

    def _only_weights(self, branch: Network, position: int) -> bool:
        for layer in branch.nodes:
            assert isinstance(layer, Layer)
            self.follow(layer)
        return branch.outputs[position].name in self._weights

    def __contains__(self, name: str) -> bool:
        return name in self._values or name in self._producers

    def __getitem__(self, name: str) -> Array:
        if name not in self._values:
            layers, leaves = self._recipe(name, self._values)
            self._values[name] = _fold(name, layers, {k: self._values[k] for k in leaves}, self._opsets)
        return self._values[name]

    def _recipe(self, name: str, known: Collection[str]) -> tuple[list[Layer], set[str]]:
        """The layers that make a constant, in order, and the known values that they start from."""
        steps: dict[str, tuple[int, Layer]] = {}
        waiting, leaves = [name], set()
        while waiting:
            if (value := waiting.pop()) in known:
                leaves.add(value)
            elif (step := self._producers[value])[1].name not in steps:
                steps[step[1].name] = step
                waiting += filter(None, step[1].inputs)
        layers = [layer for _, layer in sorted(steps.values(), key=lambda step: step[0])]
        return layers, leaves.difference(*(layer.outputs for layer in layers))

    def defaults_in(self, name: str) -> set[str]:
        """The inputs with defaults that a constant is made from."""
        return self._recipe(name, self.stored)[1] & self._optional if self._optional else set()

    def take(self, name: str) -> Array:
        """A constant's value, to be kept in an edge."""
        self.fixed |= self.defaults_in(name)
        return self[name]

    def is_bias(self, name: str, weight_is_fixed: bool) -> bool:
        """Whether an edge may keep this constant as its bias.

        An infinite mask stays a layer. So does an input with a default, unless the weight was one too,
        as in a file that lists all of its parameters as inputs.
        """
        if name not in self or np.isinf(self[name]).any():
            return False
        return weight_is_fixed or not self.defaults_in(name)

    def is_narrow(self, name: str) -> bool:
        """Whether a constant is computed in a type, such as int4, that onnxruntime cannot hand out."""
        port = self.ports.get(name)
        return name in self._producers and port is not None and np.dtype(port.dtype).isbuiltin == 2

    def hides_weights(self, name: str) -> bool:
        """Whether a value is made of stored weights alone, in a way that only a run decides."""
        return name in self._weights and name not in self

    def is_fed(self, name: str) -> bool:
        """Whether a value depends on what the inputs hold, and not only on their shapes."""
        return name in self._fed

    def shape(self, name: str) -> tuple[int | str | None, ...] | None:
        return self.ports[name].shape if name in self.ports else None

    def add(self, stem: str, value: Array) -> str:
        self.stored[name := self.names(stem)] = value
        return name


def _looks_like_weights(value: Array) -> bool:
    """Booleans are masks, and wide integers are indices."""
    numeric = value.dtype.kind not in "bU" and value.dtype not in (np.int32, np.int64)
    return value.ndim >= 2 and numeric and varies(value) and not is_barrier(value)


def _fold(name: str, layers: Sequence[Layer], given: Mapping[str, Array], opsets: Mapping[str, int]) -> Array:
    """The value `name`, which the last of `layers` makes from `given`.

    They are computed in one run, so that none of the steps must suit NumPy.
    """
    proto, feeds = model_and_feeds(layers, given, [name], opsets)
    dtype = np.dtype(to_port(onnx.shape_inference.infer_shapes(proto).graph.output[0]).dtype)
    if narrow := dtype.isbuiltin == 2:  # Nor can it take them back. float32 holds each exactly.
        proto.graph.node.append(make_node("Cast", [name], ["duac_wide"], {"to": onnx.TensorProto.FLOAT}))
        proto.graph.output[0].name = "duac_wide"
    try:
        (value,) = Session(OnnxFile(proto), once=True).run(feeds).values()
    except RunError as error:
        raise DuacError(
            f"onnxruntime cannot compute the constant at {layers[-1].name!r} ({layers[-1].op}); "
            "export the model with its constants folded, as floats"
        ) from error
    if isinstance(value, list):  # A sequence stands for all of its values.
        return np.concatenate([np.zeros(0, np.float32), *(item.ravel() for item in value)])
    return np.asarray(value, dtype if narrow else None)
