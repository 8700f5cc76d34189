"""Finds out, by trying, whether a model takes several examples at once."""

import math
from collections.abc import Mapping

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype
from onnx.shape_inference import infer_shapes

from duacompiler.ir_schemas.base import Array
from duacompiler.runtime.closeness import gaps, rounding_scale
from duacompiler.runtime.examples import Examples, batch_axis
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import to_port, to_value_info
from duacompiler.runtime.runner import Batching, Runner
from duacompiler.runtime.session import RunError

_ROWS = "duac_rows"


def find_batching(
    file: OnnxFile, examples: Examples, provider: str = "cpu", filters: Mapping[str, Array] | None = None
) -> Batching | None:
    """How the model takes a batch, if a trial batch gives what its examples give one by one."""
    trial, inputs = examples[np.arange(7) % len(examples)], {}
    for port in map(to_port, file.inputs):
        values, axis = trial.arrays.get(port.name), batch_axis(port)
        if values is not None and axis is not None and values.shape[axis + 1 : axis + 2] == (1,):
            inputs[port.name] = axis
    alone = Runner(file, None, provider).run(trial, filters)
    if not inputs or not trial.differ_only_in(inputs):
        return None
    try:
        together = Runner(file, Batching(inputs, {}), provider).run(trial, filters)
    except RunError:
        return None
    outputs = {}
    for name, expected in alone.items():
        found = together[name][:1]
        # A batched output differs from its examples' in two axes: the leading one, and its own batch axis.
        sizes = zip(found.shape, expected.shape, strict=False)
        axes = [axis for axis, (size, other) in enumerate(sizes) if size != other]
        if found.ndim == expected.ndim and len(axes) == 2:
            outputs[name] = axes[1] - 1
            found = found.swapaxes(0, axes[1])
        else:
            found = together[name]
        if found.shape != expected.shape or not _close(found, expected):
            return None
    return Batching(inputs, outputs, _inner_bytes(file, trial, inputs))


def _inner_bytes(file: OnnxFile, examples: Examples, axes: dict[str, int]) -> int:
    """Of the values whose inferred shape has the axis of examples, the largest, for one example."""
    proto = file.with_references("memory")
    del proto.graph.value_info[:]
    for value in proto.graph.input:
        if value.name in axes:
            shape: list[int | str] = [*examples.arrays[value.name].shape[1:]]
            shape[axes[value.name]] = _ROWS
            value.CopyFrom(to_value_info(to_port(value).replace(shape=tuple(shape))))
    tensors = (value.type.tensor_type for value in infer_shapes(proto).graph.value_info)
    return max(
        (
            math.prod(dim.dim_value or 1 for dim in t.shape.dim)
            * tensor_dtype_to_np_dtype(t.elem_type).itemsize
            for t in tensors
            if t.elem_type and any(dim.dim_param == _ROWS for dim in t.shape.dim)
        ),
        default=0,
    )


def _close(found: Array, expected: Array) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    tolerance = max(1e-5, 2 * float(np.finfo(expected.dtype).eps))
    return bool(np.all(gaps(found, expected) <= tolerance * rounding_scale(expected)))
