"""Fixes the filters of an export, by running the nodes that depend on nothing else."""

from collections.abc import Iterable

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.runtime.onnx_file import OnnxFile, all_nodes, is_large
from duacompiler.runtime.protos import to_port, to_tensor
from duacompiler.runtime.session import Session, require_wrapping
from duacompiler.runtime.surgery import drawn_values, part


def computed(file: OnnxFile, feeds: dict[str, Array], names: Iterable[str]) -> dict[str, Array]:
    """The values `names`, which must depend on no input but those of `feeds`."""
    if not (wanted := sorted(set(names) - feeds.keys())):
        return {}
    require_wrapping("cpu")
    graph = part(file, [v for v in file.inputs if v.name in feeds], wanted)
    return Session(graph, once=True).run(_typed(file, feeds))


def _typed(file: OnnxFile, feeds: dict[str, Array]) -> dict[str, Array]:
    """Fault maps are kept in bytes until they are fed."""
    return {v.name: np.asarray(feeds[v.name], to_port(v).dtype) for v in file.inputs if v.name in feeds}


def frozen(file: OnnxFile, feeds: dict[str, Array]) -> OnnxFile:
    """The file without the inputs of `feeds`, and with constants for all that follows from them."""
    feeds = _typed(file, feeds)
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
