"""The files beside a model that hold its tensors."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import external_data_helper

from duacompiler.ir_schemas.errors import DuacError


def external_tensors(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Every tensor whose values are in another file, wherever in the model it stands."""
    graphs = [
        proto.graph,
        *(g for info in proto.training_info for g in (info.initialization, info.algorithm)),
    ]
    tensors = [tensor for graph in graphs for tensor in _in_graph(graph)]
    for function in proto.functions:
        for attribute in (*function.attribute_proto, *(a for node in function.node for a in node.attribute)):
            tensors += _in_attribute(attribute)
    return [tensor for tensor in tensors if external_data_helper.uses_external_data(tensor)]


def _in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        for attribute in node.attribute:
            yield from _in_attribute(attribute)


def _in_attribute(attribute: onnx.AttributeProto) -> Iterator[onnx.TensorProto]:
    yield from (attribute.t, *attribute.tensors)
    for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors):
        yield from (sparse.values, sparse.indices)
    for graph in (attribute.g, *attribute.graphs):
        yield from _in_graph(graph)


class DataFiles:
    """Finds a model's data. They must resolve into its folder, as given or as its links resolve."""

    def __init__(self, model: Path | None) -> None:
        self._folders = [model.parent.resolve(), model.resolve().parent] if model else [Path.cwd()]
        self._found: dict[str, Path] = {}

    @property
    def paths(self) -> list[Path]:
        return sorted(set(self._found.values()))

    @property
    def linked(self) -> bool:
        """Whether any file was reached through a link."""
        return any(path != self._folders[0] / location for location, path in self._found.items())

    def locate(self, tensor: onnx.TensorProto) -> str:
        """Points a tensor at its real file, and returns the folder of that file."""
        for entry in tensor.external_data:
            if entry.key == "location" and external_data_helper.uses_external_data(tensor):
                if entry.value not in self._found:
                    self._found[entry.value] = self._resolved(entry.value)
                path = self._found[entry.value]
                entry.value = path.name
                return str(path.parent)
        return ""

    def _resolved(self, location: str) -> Path:
        for path in (folder / location for folder in self._folders):
            if path.is_file():
                if not any(map(path.resolve().is_relative_to, self._folders)):
                    raise DuacError(f"{location!r} leads out of that folder; copy the file into it")
                return path.resolve()
        raise DuacError(f"there is no file {location!r}")
