"""Runs a model on many examples under one draw, in batches wherever that gives the same results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.wording import spelled
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.frugal import lent_arrays
from duacompiler.runtime.loading import Loaded, sampled_once, whole
from duacompiler.runtime.manifest import MANIFEST_KEY, Manifest, read_metadata
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.resident import ResidentRows
from duacompiler.runtime.session import Session, is_remote
from duacompiler.runtime.surgery import with_open_batch

# By output, with a leading axis of examples before the shape that one example's run gives.
Outputs = dict[str, Array]
_BATCH_BYTES = 2**25
_CACHED_BYTES = 2**22  # On a CPU, larger values wait for memory. Only far larger weights repay that.
_FOLDING_BYTES = 2**24  # From so many inner bytes a draw on, quicker convolutions repay a session for each.


@dataclass(frozen=True)
class Batching:
    """The axis of examples in each input and output. Those not listed are the same for all examples.

    `inner_bytes` is what one example takes in the largest value inside the model, as far as that is known.
    """

    inputs: dict[str, int]
    outputs: dict[str, int]
    inner_bytes: int = field(default=0, compare=False)


def _as_array(name: str, value: Any) -> Array:
    if isinstance(value, list) and value and isinstance(value[0], dict):  # ZipMap's class probabilities
        return np.array([*map(itemgetter(*sorted(value[0])), value)], np.float32).reshape(len(value), -1)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise DuacError(
            f"the output {name!r} is a sequence of unequal tensors, which cannot be compared"
        ) from error
    return array.astype(str) if array.dtype == object else array


def joined(parts: Sequence[Outputs]) -> Outputs:
    return {name: _stacked(name, [outputs[name] for outputs in parts]) for name in parts[0]}


def _stacked(name: str, values: list[Array]) -> Array:
    if len(values) == 1:
        return values[0]
    require_one_shape(name, values)
    return np.concatenate(values)


def require_one_shape(name: str, values: list[Array]) -> None:
    """The values of an output for several sets of examples may differ in the number of examples alone."""
    if len(shapes := sorted({value.shape[1:] for value in values})) > 1:
        raise DuacError(
            f"the shape of the output {name!r} depends on the values that the model computes, such as "
            f"{spelled(shapes[0])} and {spelled(shapes[-1])}, so its errors cannot be measured; export the "
            "model without that output, or cut it before the step that selects values, for example with "
            "onnx.utils.extract_model"
        )


class Runner:
    """Without `batching`, examples run one by one. Where they take several runs, a draw is sampled once."""

    def __init__(
        self, file: OnnxFile, batching: Batching | None, provider: str = "cpu", threads: int = 0
    ) -> None:
        self._batching, self._provider = batching, provider
        self._open = partial(Session, provider=provider, threads=threads)
        manifest = read_metadata(file, MANIFEST_KEY, Manifest)
        self._row_bytes = manifest.row_bytes if manifest else 0
        self._file = with_open_batch(file, batching.inputs) if batching else file
        self._loaded: Loaded | None = None
        self._examples: Examples | None = None
        self._resident: ResidentRows | None = None
        self._step = 1

    def run(
        self, examples: Examples, filters: Mapping[str, Array] | None = None, rows: Array | None = None
    ) -> Outputs:
        """The outputs for `rows` of the examples, or all. `filters` feeds the inputs that choose the draw."""
        filters, size = filters or {}, len(examples if rows is None else rows)
        if examples is not self._examples:
            self._adopt(examples)
        self._loaded = self._loaded or self._load(filters, size)
        session, shared = self._loaded(filters)
        if not (batching := self._batching):
            chosen = range(size) if rows is None else rows.tolist()
            runs = [session.run({**examples.feeds(row), **shared}) for row in chosen]
            return {k: _stacked(k, [_as_array(k, run[k])[None] for run in runs]) for k in session.outputs}
        # Slices spare a copy of the examples.
        spans = (slice(start, start + self._step) for start in range(0, size, self._step))
        batches = spans if rows is None else (rows[span] for span in spans)
        return joined([self._batch(session, batching, examples, batch, shared) for batch in batches])

    def _load(self, filters: Mapping[str, Array], rows: int) -> Loaded:
        file, batching = self._file, self._batching
        inner_bytes = rows * batching.inner_bytes if batching else 0
        fold = inner_bytes >= _FOLDING_BYTES and not is_remote(self._provider)
        # A model that is too large to copy must not hold all the weights of a draw at once either.
        if not filters or (batching and ((rows <= self._step and not fold) or lent_arrays(file))):
            return whole(file, self._open)
        return sampled_once(file, self._open, filters, fold)

    def _adopt(self, examples: Examples) -> None:
        """Prepares for examples that many draws may run on."""
        self._examples = examples
        if not self._batching:
            return
        axes, remote = self._batching.inputs, is_remote(self._provider)
        step = _BATCH_BYTES // max(examples.row_bytes, self._row_bytes)
        if not remote:
            step = min(step, max(_CACHED_BYTES, self._file.nbytes // 4) // max(1, self._batching.inner_bytes))
        self._step = max(1, step) if examples.differ_only_in(axes) else 1
        numeric = all(examples.arrays[name].dtype.kind != "U" for name in axes)
        self._resident = ResidentRows(examples, axes, self._provider) if numeric and remote else None

    def _batch(
        self,
        session: Session,
        batching: Batching,
        examples: Examples,
        chosen: Array | slice,
        shared: Mapping[str, Any],
    ) -> Outputs:
        rows = np.arange(*chosen.indices(len(examples))) if isinstance(chosen, slice) else chosen
        feeds: dict[str, Any] = {**examples.feeds(rows[0]), **shared}
        if self._resident:
            feeds |= self._resident.take(rows)
        else:
            feeds |= {name: examples.batch(name, axis, chosen) for name, axis in batching.inputs.items()}
        results = {name: _as_array(name, value)[None] for name, value in session.run(feeds).items()}
        axes = batching.outputs
        return {
            name: value.swapaxes(0, axes[name] + 1) if name in axes else value.repeat(len(rows), axis=0)
            for name, value in results.items()
        }
