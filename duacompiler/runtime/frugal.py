"""Forms of a large model that onnxruntime can run without copying its weights.

A session copies every constant, and while it folds them, it holds all the steps in between.
"""

import math

from duacompiler.ir_schemas.base import Array
from duacompiler.runtime.onnx_file import OnnxFile, is_large, node_reads
from duacompiler.runtime.protos import to_tensor
from duacompiler.runtime.surgery import part

# Up to these sizes, copies are worth their memory, since packed weights and fused operators are quicker.
MOST_COPIED_BYTES, MOST_FOLDED_VALUES = 2**29, 2**28
_FOLDED = {
    "Abs",
    "Add",
    "Div",
    "Floor",
    "Log",
    "Max",
    "Min",
    "Mul",
    "Neg",
    "Relu",
    "Round",
    "Sqrt",
    "Sub",
} | {"Cast", "Concat", "Expand", "Gather", "GatherElements", "GreaterOrEqual", "Reshape", "Transpose"}
_FEW_VALUES = 1024


def lent_arrays(file: OnnxFile) -> dict[str, Array]:
    """The arrays to feed as inputs, which are read in place. Quantized operators need theirs constant."""
    floats = {name: array for name, array in file.arrays.items() if array.dtype.kind == "f"}
    return floats if sum(array.nbytes for array in floats.values()) > MOST_COPIED_BYTES else {}


def constant_part(file: OnnxFile) -> OnnxFile | None:
    """The arithmetic on large constants, if there is too much of it to leave to a session."""
    graph = file.proto.graph
    if not file.arrays or lent_arrays(file):
        return None
    # A result is taken to be as large as its largest operand.
    sizes = {t.name: math.prod(t.dims) for t in graph.initializer} | {
        name: array.size for name, array in file.arrays.items()
    }
    outputs, read, made = {value.name for value in graph.output}, set(), {}
    for node in graph.node:
        pure = node.op_type in _FOLDED and not node.domain and node.output[0] not in outputs
        if pure and all(name in sizes for name in node.input):
            sizes[node.output[0]] = made[node.output[0]] = max(sizes[name] for name in node.input)
        else:
            read |= node_reads(node)
    if sum(made.values()) <= MOST_FOLDED_VALUES:
        return None
    return part(file, [], [name for name, size in made.items() if name in read and size > _FEW_VALUES])


def with_constants(file: OnnxFile, values: dict[str, Array]) -> OnnxFile:
    """The file with `values` in place of the nodes that compute them."""
    rest = part(file, file.inputs, [value.name for value in file.proto.graph.output], values)
    large = {name: array for name, array in values.items() if is_large(array.dtype, array.size)}
    rest.proto.graph.initializer.extend(to_tensor(a, name) for name, a in values.items() if name not in large)
    return OnnxFile(rest.proto, rest.arrays | large)
