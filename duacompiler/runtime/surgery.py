"""Edits to a graph's interface that let a check steer it. None of them changes what a node computes."""

from collections.abc import Collection, Iterable

import onnx

from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Port
from duacompiler.runtime.onnx_file import OnnxFile, node_reads
from duacompiler.runtime.protos import to_value_info


def with_noise_input(file: OnnxFile, noise: str) -> tuple[OnnxFile, Port]:
    """The file with an input in place of the random node that seeds it."""
    result = file.copy()
    graph = result.proto.graph
    for position, node in enumerate(graph.node):
        if noise in node.output:
            uniform = node.op_type == "RandomUniform"
            port = Port(name=noise, dtype="float32" if uniform else "bool", shape=(2, 2 if uniform else 32))
            del graph.node[position]
            graph.input.append(to_value_info(port))
            return result, port
    raise DuacError(f"{file.path} has lost the node that seeds it; compile it again")


def with_open_batch(file: OnnxFile, axes: dict[str, int]) -> OnnxFile:
    """The file without its claims that a batch has one example."""
    result = file.copy()
    graph = result.proto.graph
    fixed = [
        dim
        for value in graph.input
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if axes.get(value.name) == axis and dim.dim_value == 1
    ]
    if not fixed:
        return file
    for dim in fixed:
        dim.dim_param = "duac_batch"
    del graph.value_info[:]
    for value in graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    return result


def with_outputs(file: OnnxFile, names: list[str]) -> OnnxFile:
    """The file with the values `names` as its outputs."""
    result = file.copy()
    del result.proto.graph.output[:]
    result.proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return result


def with_fed_arrays(file: OnnxFile, names: Collection[str]) -> OnnxFile:
    """The file with inputs in place of the arrays `names`."""
    proto = file.copy().proto
    listed = {value.name for value in proto.graph.input}
    proto.graph.input.extend(
        to_value_info(Port(name=name, dtype=array.dtype.name, shape=array.shape))
        for name, array in file.arrays.items()
        if name in names and name not in listed
    )
    return OnnxFile(proto, {name: array for name, array in file.arrays.items() if name not in names})


def part(
    file: OnnxFile, inputs: list[onnx.ValueInfoProto], outputs: list[str], known: Iterable[str] = ()
) -> OnnxFile:
    """The nodes that lead from `inputs`, and from values that are `known`, to `outputs`."""
    result = with_outputs(file, outputs)
    graph, given, needed = result.proto.graph, {*known, *(value.name for value in inputs)}, set(outputs)
    for position in reversed(range(len(graph.node))):
        if any(name in needed and name not in given for name in graph.node[position].output):
            needed |= node_reads(graph.node[position])
        else:
            del graph.node[position]
    del graph.input[:]
    graph.input.extend(inputs)
    return OnnxFile(result.proto, {name: array for name, array in file.arrays.items() if name in needed})


def drawn_values(file: OnnxFile, filter_inputs: set[str]) -> list[str]:
    """The last values that depend on the filters but on no example: in effect, the weights of a draw."""
    from_rows = {value.name for value in file.inputs} - filter_inputs
    from_draw, crossing = set(filter_inputs), set()
    for node in file.proto.graph.node:
        names = node_reads(node)
        if names & from_rows:
            from_rows.update(node.output)
            crossing |= names & from_draw
        elif names & from_draw:
            from_draw.update(node.output)
    return sorted(crossing | (from_draw & {value.name for value in file.proto.graph.output}))
