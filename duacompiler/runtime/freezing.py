"""Fixes the filters of an export, by running the nodes that depend on nothing else."""

from collections.abc import Iterable

from duacompiler.ir_schemas.base import Array
from duacompiler.runtime.onnx_file import OnnxFile, all_nodes, is_large
from duacompiler.runtime.protos import to_tensor
from duacompiler.runtime.session import Session, require_wrapping
from duacompiler.runtime.surgery import drawn_values, part


def computed(file: OnnxFile, feeds: dict[str, Array], names: Iterable[str]) -> dict[str, Array]:
    """The values `names`, which must depend on no input but those of `feeds`."""
    if not (wanted := sorted(set(names) - feeds.keys())):
        return {}
    require_wrapping("cpu")
    return Session(part(file, [v for v in file.inputs if v.name in feeds], wanted), once=True).run(feeds)


def frozen(file: OnnxFile, feeds: dict[str, Array]) -> OnnxFile:
    """The file without the inputs of `feeds`, and with constants for all that follows from them."""
    values = feeds | computed(file, feeds, drawn_values(file, set(feeds)))
    inputs, outputs = [v for v in file.proto.graph.input if v.name not in feeds], file.proto.graph.output
    result = part(file, inputs, [value.name for value in outputs], values)
    graph = result.proto.graph
    del graph.output[:]
    graph.output.extend(outputs)
    read = {name for node in all_nodes(graph.node) for name in node.input}
    read.update(value.name for value in (*inputs, *outputs))
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in read:
            del graph.initializer[position]
    arrays = {name: array for name, array in file.arrays.items() if name in read}
    for name, array in values.items():
        if name in read and is_large(array.dtype, array.size):
            arrays[name] = array
        elif name in read:
            graph.initializer.append(to_tensor(array, name))
    return OnnxFile(result.proto, arrays)
