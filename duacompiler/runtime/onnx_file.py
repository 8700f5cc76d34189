"""An ONNX model in memory: a light graph, with its large tensors beside it as arrays."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from duacompiler.files import Staging
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.runtime.external_data import DataFiles, external_tensors
from duacompiler.runtime.messages import readable
from duacompiler.runtime.protos import to_array, to_tensor
from duacompiler.runtime.wire import serialized

# Shape inference reads small tensors, such as shapes and axes, so those stay in the graph.
_SMALL = 1024
_SMALL_INT64 = 2**20  # It also reads the sizes of a Split, which may have one for every layer.
_ALIGNMENT = 4096
_CARRIED = "duac.carried"
MAX_INLINE_BYTES = 2**31 - 2**26


def is_large(dtype: "np.dtype[np.generic]", size: int) -> bool:
    return (
        size > (_SMALL_INT64 if dtype == np.int64 else _SMALL)
        and dtype.kind in "fiub"
        and dtype.isbuiltin == 1
    )


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def node_reads(node: onnx.NodeProto) -> set[str]:
    """The values that a node reads, also from inside its subgraphs."""
    return {name for inner in all_nodes([node]) for name in inner.input if name}


@dataclass(frozen=True)
class OnnxFile:
    """`arrays` are initializers that `proto` lacks. `path` names a file with exactly this content.

    `parts` are the files that it was read from, external data included. `linked` says that some were
    reached through links, which onnxruntime may not follow. `carried` are arrays that no node reads. A file
    holds them in its `training_info`, which runtimes skip without a warning.
    """

    proto: onnx.ModelProto
    arrays: dict[str, Array] = field(default_factory=dict)
    path: Path | None = None
    parts: tuple[Path, ...] = ()
    linked: bool = False
    carried: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def load(cls, model: Path | onnx.ModelProto) -> "OnnxFile":
        path = model if isinstance(model, Path) else None
        try:
            proto = onnx.load(model, "protobuf", False) if isinstance(model, Path) else _copy(model)
        except OSError:
            raise
        except Exception as error:
            raise DuacError(f"{path} is not an ONNX model, or is truncated") from error
        if not proto.graph.output or not proto.opset_import:
            raise DuacError(
                f"{path or 'this'} is not an ONNX model, or is truncated: it has no graph or opset"
            )
        arrays: dict[str, Array] = {}
        carried: dict[str, Array] = {}
        data = DataFiles(path)
        try:
            tensors = proto.graph.initializer
            for position in reversed(range(len(tensors))):
                tensor = tensors[position]
                if is_large(helper.tensor_dtype_to_np_dtype(tensor.data_type), int(np.prod(tensor.dims))):
                    # Reading a copy keeps external bytes out of the graph's memory.
                    single = onnx.TensorProto()
                    single.CopyFrom(tensor)
                    arrays[tensor.name] = numpy_helper.to_array(single, data.locate(single))
                    del tensors[position]
            if proto.training_info and proto.training_info[-1].initialization.name == _CARRIED:
                for tensor in proto.training_info.pop().initialization.initializer:
                    carried[tensor.name] = to_array(tensor, data.locate(tensor))
            for tensor in external_tensors(proto):
                external_data_helper.load_external_data_for_tensor(tensor, data.locate(tensor))
        except Exception as error:
            raise DuacError(
                f"cannot read the weights of {path or 'the model'}; external data must be whole, and in "
                f"the model's folder: {readable(error)}"
            ) from error
        parts = (path, *data.paths) if path else (*data.paths,)
        return cls(_copy(proto), arrays, path, parts, data.linked, carried)

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.proto.metadata_props}

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        """The inputs that must be fed."""
        stored = {*self.arrays, *(tensor.name for tensor in self.proto.graph.initializer)}
        return [value for value in self.proto.graph.input if value.name not in stored]

    @property
    def nbytes(self) -> int:
        return self.proto.ByteSize() + sum(array.nbytes for array in (self.arrays | self.carried).values())

    def copy(self) -> "OnnxFile":
        """A file whose graph may be edited."""
        return OnnxFile(_copy(self.proto), dict(self.arrays), carried=self.carried)

    def with_metadata(self, entries: dict[str, str]) -> "OnnxFile":
        result = self.copy()
        helper.set_model_props(result.proto, {**self.metadata, **entries})
        return result

    def without_metadata(self, *keys: str) -> "OnnxFile":
        result = self.copy()
        helper.set_model_props(result.proto, {k: v for k, v in self.metadata.items() if k not in keys})
        return result

    def to_proto(self) -> onnx.ModelProto:
        proto = _copy(self.proto)
        proto.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in self.arrays.items())
        if self.carried:
            _carrier(proto).initializer.extend(to_tensor(a, name) for name, a in self.carried.items())
        return proto

    def with_references(self, location: str, carrying: bool = False) -> onnx.ModelProto:
        """The graph, with each array as a reference to its place in the file `location`."""
        proto, offset = _copy(self.proto), 0
        carried = self.carried if carrying else {}
        carrier = _carrier(proto) if carried else proto.graph
        for name, array in (self.arrays | carried).items():
            if name in carried and not is_large(array.dtype, array.size):
                carrier.initializer.append(to_tensor(array, name))
                continue
            graph = carrier if name in carried else proto.graph
            data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = graph.initializer.add(name=name, data_type=data_type, dims=array.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", location), ("offset", offset), ("length", array.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            offset += array.nbytes + -array.nbytes % _ALIGNMENT
        return proto

    def save(self, path: Path, staging: Staging) -> None:
        """Writes one file, or beyond protobuf's limit a graph and `data_path(path)`."""
        if self.nbytes <= MAX_INLINE_BYTES:
            with staging.open(path) as stream:
                stream.writelines(serialized(replace(self, arrays={}).to_proto(), self.arrays))
            return
        with staging.open(data_path(path)) as stream:
            large = [array for array in self.carried.values() if is_large(array.dtype, array.size)]
            for array in (*self.arrays.values(), *large):
                stream.write(np.ascontiguousarray(array).data)
                stream.write(bytes(-array.nbytes % _ALIGNMENT))
        proto = self.with_references(data_path(path).name, carrying=True)
        staging.write(path, proto.SerializeToString(deterministic=True))


def _carrier(proto: onnx.ModelProto) -> onnx.GraphProto:
    graph: onnx.GraphProto = proto.training_info.add().initialization
    graph.name = _CARRIED
    return graph


def data_path(path: Path) -> Path:
    return Path(f"{path}.data")


def model_files(path: Path | None) -> list[Path]:
    """The files that saving a model as `path` may write."""
    return [path, data_path(path)] if path else []


def _copy(proto: onnx.ModelProto) -> onnx.ModelProto:
    result = onnx.ModelProto()
    result.CopyFrom(proto)
    return result
