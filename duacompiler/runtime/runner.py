"""Runs a model on many examples under one draw, in batches wherever that gives the same results."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Port
from duacompiler.runtime.examples import Examples, batch_axis
from duacompiler.runtime.manifest import MANIFEST_KEY, Manifest, read_metadata
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import to_port, to_value_info
from duacompiler.runtime.resident import ResidentRows
from duacompiler.runtime.session import RunError, Session
from duacompiler.runtime.surgery import drawn_values, part, with_open_batch

# By output, with a leading axis of examples before the shape that one example's run gives.
Outputs = dict[str, Array]
_BATCH_BYTES = 2**25


@dataclass(frozen=True)
class Batching:
    """The axis of examples in each input and output. Those not listed are the same for all examples."""

    inputs: dict[str, int]
    outputs: dict[str, int]


def _as_array(name: str, value: Any) -> Array:
    if isinstance(value, list) and value and isinstance(value[0], dict):  # ZipMap's class probabilities
        return np.array([[row[key] for key in sorted(row)] for row in value], np.float32)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise DuacError(
            f"the output {name!r} is a sequence of unequal tensors, which cannot be compared"
        ) from error
    return array.astype(str) if array.dtype == object else array


class Runner:
    """Without `batching`, examples run one by one; the weights of a draw are then sampled only once."""

    def __init__(self, file: OnnxFile, batching: Batching | None, provider: str = "cpu") -> None:
        self._batching, self._provider = batching, provider
        self._file = with_open_batch(file, batching.inputs) if batching else file
        self._session: Session | None = None
        self._sampler: Session | None = None
        self._examples: Examples | None = None
        self._resident: ResidentRows | None = None
        self._step = 1

    def run(
        self, examples: Examples, filters: Mapping[str, Array] | None = None, rows: Array | None = None
    ) -> Outputs:
        """The outputs for `rows` of the examples, or all. `filters` feeds the inputs that choose the draw."""
        shared = dict(filters or {})
        session = self._session = self._session or self._load(shared)
        if self._sampler:
            shared = self._sampler.run_on_device(shared)
        if examples is not self._examples:
            self._adopt(examples, session)
        rows = np.arange(len(examples)) if rows is None else rows
        batches = (rows[start : start + self._step] for start in range(0, len(rows), self._step))
        parts = [self._batch(session, examples, batch, shared) for batch in batches]
        try:
            return (
                parts[0] if len(parts) == 1 else {k: np.concatenate([p[k] for p in parts]) for k in parts[0]}
            )
        except ValueError as error:
            raise DuacError("the model's outputs change shape from example to example") from error

    def _load(self, filters: Mapping[str, Array]) -> Session:
        file = self._file
        if self._batching or not filters or not (weights := drawn_values(file, set(filters))):
            return Session(file, self._provider)
        self._sampler = Session(
            part(file, [v for v in file.inputs if v.name in filters], weights), self._provider
        )
        drawn = [
            Port(name=k, dtype=v.dtype.name, shape=v.shape) for k, v in self._sampler.run(filters).items()
        ]
        inputs = [value for value in file.inputs if value.name not in filters] + list(
            map(to_value_info, drawn)
        )
        return Session(part(file, inputs, [value.name for value in file.proto.graph.output]), self._provider)

    def _adopt(self, examples: Examples, session: Session) -> None:
        """Prepares for examples that many draws may run on."""
        axes = self._batching.inputs if self._batching else {}
        together = axes and _same_otherwise(examples, axes)
        manifest = read_metadata(self._file, MANIFEST_KEY, Manifest)
        row_bytes = max(examples.row_bytes, manifest.row_bytes if manifest else 0)
        self._examples, self._step = examples, max(1, _BATCH_BYTES // row_bytes) if together else 1
        numeric = all(examples.arrays[name].dtype.kind != "U" for name in axes)
        self._resident = (
            ResidentRows(examples, axes, self._provider) if axes and numeric and session.remote else None
        )

    def _batch(self, session: Session, examples: Examples, rows: Array, shared: Mapping[str, Any]) -> Outputs:
        feeds: dict[str, Any] = {**examples.feeds(rows[0]), **shared}
        if self._resident:
            feeds |= self._resident.take(rows)
        elif self._batching:
            feeds |= {name: examples.batch(name, axis, rows) for name, axis in self._batching.inputs.items()}
        results = {name: _as_array(name, value)[None] for name, value in session.run(feeds).items()}
        if not self._batching:
            return results
        axes = self._batching.outputs
        return {
            name: value.swapaxes(0, axes[name] + 1) if name in axes else value.repeat(len(rows), axis=0)
            for name, value in results.items()
        }


def _same_otherwise(examples: Examples, batched: dict[str, int]) -> bool:
    """Whether the inputs without an axis of examples, such as a sampling rate, are the same for all."""
    return all(
        np.all(values == values[:1]) for name, values in examples.arrays.items() if name not in batched
    )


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
    if not inputs or not _same_otherwise(trial, inputs):
        return None
    try:
        together = Runner(file, Batching(inputs, {}), provider).run(trial, filters)
    except RunError:
        return None
    outputs = {}
    for name, expected in alone.items():
        found = together[name][:1]
        if (
            found.ndim == expected.ndim
            and len(axes := np.flatnonzero(np.not_equal(found.shape, expected.shape))) == 2
        ):
            outputs[name] = int(axes[1]) - 1
            found = found.swapaxes(0, axes[1])
        else:
            found = together[name]
        if found.shape != expected.shape or not _close(found, expected):
            return None
    return Batching(inputs, outputs)


def _close(found: Array, expected: Array) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    tolerance = max(1e-5, 2 * float(np.finfo(expected.dtype).eps)) * float(np.abs(expected).max(initial=0))
    return bool(np.all(np.abs(found - expected) <= tolerance))
