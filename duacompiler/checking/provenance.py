"""Whether a compiled file was made from a given source. A proof speaks of that source alone."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from duacompiler.checking.likeness import holds_network
from duacompiler.importing.spellings import spellings
from duacompiler.ir_schemas.base import Array
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import to_array

_REMARKS = {"doc_string", "metadata_props", "value_info", "denotation"}
_LABELLED = {"NodeProto", "GraphProto"}


def source_digest(source: OnnxFile) -> str:
    """A hash of what the source computes, whatever its metadata, and however its tensors are stored.

    Compiled files store it, so it must stay the same from release to release.
    """
    proto, digest = source.proto, hashlib.sha256()
    opsets = sorted((entry.domain, entry.version) for entry in proto.opset_import)
    for part in (_graph(proto.graph, source.arrays), *map(_message, proto.functions), [_text(opsets)]):
        for piece in part:
            digest.update(piece)
    return digest.hexdigest()


def built_from(source: OnnxFile, compiled: OnnxFile, digest: str | None) -> bool:
    """`digest` is the one that `compiled` stores. Without one, its weights and operators are compared."""
    if digest is not None:
        return source_digest(source) == digest
    return holds_network(compiled, spellings(source))


def _text(value: object) -> bytes:
    return ascii(value).encode() + b";"


def _array(array: Array) -> Iterator[bytes]:
    if array.dtype.kind == "U":
        yield _text(array.tolist())
    else:
        yield _text((array.dtype.name, array.shape))
        yield hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()


def _graph(graph: Any, arrays: dict[str, Array]) -> Iterator[bytes]:
    tensors = {tensor.name: to_array(tensor) for tensor in graph.initializer} | arrays
    for name in sorted(tensors):
        yield _text(name)
        yield from _array(tensors[name])
    yield from _fields(graph)


def _message(message: Any) -> Iterator[bytes]:
    if message.DESCRIPTOR.name == "TensorProto":
        return _array(to_array(message))
    return _graph(message, {}) if message.DESCRIPTOR.name == "GraphProto" else _fields(message)


def _fields(message: Any) -> Iterator[bytes]:
    skipped = _REMARKS | ({"name", "initializer"} if message.DESCRIPTOR.name in _LABELLED else set())
    for field, value in message.ListFields():
        if field.name in skipped or value == "":
            continue
        yield _text(field.number)
        items = list(value) if isinstance(value, Sequence) and not isinstance(value, str | bytes) else [value]
        if field.message_type is None:
            yield _text(items)
            continue
        for item in sorted(items, key=lambda a: a.name) if field.name == "attribute" else items:
            yield from (b"{", *_message(item), b"}")
