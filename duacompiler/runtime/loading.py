"""Three ways to load a model whose inputs choose a draw. Which is quickest depends on the rows of a draw."""

from collections.abc import Callable, Mapping
from typing import Any

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Port
from duacompiler.runtime.frugal import with_constants
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import to_value_info
from duacompiler.runtime.session import Session
from duacompiler.runtime.surgery import drawn_values, part

Opener = Callable[[OnnxFile], Session]
# From the inputs that choose a draw, a session and what it takes besides the examples.
Loaded = Callable[[Mapping[str, Array]], tuple[Session, Mapping[str, Any]]]


def whole(file: OnnxFile, open_: Opener) -> Loaded:
    """Every run samples the weights."""
    session = open_(file)
    return lambda filters: (session, filters)


def sampled_once(file: OnnxFile, open_: Opener, filters: Mapping[str, Array], fold: bool) -> Loaded:
    """One session samples the weights, and another runs the examples. `filters` are those of any draw.

    With `fold`, convolutions get a session for each draw, in which their weights are constants.
    """
    if not (weights := drawn_values(file, set(filters))):
        return whole(file, open_)
    sampler = open_(part(file, [value for value in file.inputs if value.name in filters], weights))
    inputs = [value for value in file.inputs if value.name not in filters]
    outputs = [value.name for value in file.proto.graph.output]
    if fold and any(node.op_type == "Conv" and node.input[1] in weights for node in file.proto.graph.node):
        rest = part(file, inputs, outputs, weights)
        return lambda filters: (open_(with_constants(rest, sampler.run(filters))), {})
    drawn = sampler.run(filters).items()
    inputs += [to_value_info(Port(name=name, dtype=v.dtype.name, shape=v.shape)) for name, v in drawn]
    session = open_(part(file, inputs, outputs))
    return lambda filters: (session, sampler.run_on_device(filters))
