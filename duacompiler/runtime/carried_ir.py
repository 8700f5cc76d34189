"""The IR inside a compiled file. Its arrays are the graph's own initializers, wherever the graph has them."""

import hashlib
from dataclasses import replace

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.storage import SavedModel, parse_ir, reading
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import to_array

IR_KEY = "duac.ir"


def _content(array: Array) -> object:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return array.dtype, array.shape, hashlib.sha256(data).digest()


class _Tensors:
    """Resolves the document's array references against a file."""

    def __init__(self, file: OnnxFile) -> None:
        self.carried = dict(file.carried)
        self._own = {tensor.name: to_array(tensor) for tensor in file.proto.graph.initializer} | file.arrays
        self._names: dict[object, str] = {}
        self._shapes: set[tuple[int, ...]] = set()

    def store(self, array: Array) -> dict[str, str]:
        if array.shape not in self._shapes:
            self._shapes.add(array.shape)
            self._names |= {_content(a): name for name, a in self._own.items() if a.shape == array.shape}
        if (key := _content(array)) not in self._names:
            self._names[key] = f"{IR_KEY}/{len(self.carried)}"
            self.carried[self._names[key]] = array
        return {"array": self._names[key], "dtype": array.dtype.name}

    def fetch(self, reference: dict[str, str]) -> Array:
        if (array := self.carried.get(name := reference["array"], self._own.get(name))) is None:
            raise ValueError(f"the tensor {name!r} is gone, so the file was edited")
        return array


def with_ir(file: OnnxFile, model: Model) -> OnnxFile:
    """The export `file` of `model`, carrying it. An export without filters is a source like any other."""
    if not droppable_edges(model):
        return file
    tensors = _Tensors(file)
    document = SavedModel(model=model).model_dump_json(context=tensors)
    return replace(file.with_metadata({IR_KEY: document}), carried=tensors.carried)


def carried_ir(file: OnnxFile) -> Model | None:
    if (document := file.metadata.get(IR_KEY)) is None:
        return None
    with reading(f"the {IR_KEY!r} record of {file.path or 'the model'} is damaged or from a newer release"):
        return parse_ir(document, _Tensors(file))
