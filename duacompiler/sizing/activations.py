"""The values inside a source model."""

import numpy as np

from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.traversal import map_edges
from duacompiler.runtime.batching import find_batching
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.runner import Runner, require_one_shape
from duacompiler.runtime.surgery import with_outputs

_RUN_BYTES = 2**24  # Of the values of one run
_MANY_ROWS, _LEAST_BATCH = 64, 8  # Fewer do not repay the trial of a batch.


class Activations:
    """Runs a model without filters, and returns the named values of its outermost network by example."""

    def __init__(self, plain: Model, names: list[str], provider: str) -> None:
        self._file, self._provider = with_outputs(export_model(plain, "mean"), names), provider
        self._runner, self._step, self._tried = Runner(self._file, None, provider), 1, False

    def __call__(self, examples: Examples) -> dict[str, Array]:
        """Each run is copied out at once, since onnxruntime spends a kilobyte on the least of its results."""
        first = self._runner.run(examples[:1])
        if not self._tried and len(examples) >= _MANY_ROWS:
            self._try_batches(examples, _RUN_BYTES // max(1, sum(value.nbytes for value in first.values())))
        found = {name: _room(first.pop(name), len(examples)) for name in list(first)}
        for start in range(1, len(examples), self._step):
            rows = slice(start, start + self._step)
            for name, values in self._runner.run(examples[rows]).items():
                require_one_shape(name, [found[name], values])
                found[name][rows] = values
        return examples.arrays | found

    def _try_batches(self, examples: Examples, size: int) -> None:
        self._tried = True
        if size >= _LEAST_BATCH and (batching := find_batching(self._file, examples, self._provider)):
            self._runner, self._step = Runner(self._file, batching, self._provider), size


def _room(first: Array, rows: int) -> Array:
    """Room for the values of so many rows, with the first in place. Later strings may be longer."""
    room = np.empty((rows, *first.shape[1:]), object if first.dtype.kind == "U" else first.dtype)
    room[:1] = first
    return room


def without_filters(plain: Model) -> Model:
    return map_edges(plain, lambda edge: edge.replace(filters=None))


def edge_outputs(plain: Model) -> list[str]:
    return [node.outputs[0] for node in plain.network.nodes if isinstance(node, Edge) and node.inputs]
