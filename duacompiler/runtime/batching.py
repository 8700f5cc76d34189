"""Finds out, by trying, whether a model takes several examples at once."""

from collections.abc import Mapping

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.runtime.closeness import gaps, rounding_scale
from duacompiler.runtime.examples import Examples, batch_axis
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import to_port
from duacompiler.runtime.runner import Batching, Runner
from duacompiler.runtime.session import RunError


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
    return Batching(inputs, outputs)


def _close(found: Array, expected: Array) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    tolerance = max(1e-5, 2 * float(np.finfo(expected.dtype).eps))
    return bool(np.all(gaps(found, expected) <= tolerance * rounding_scale(expected)))
