"""Runs a model with chosen multipliers on its blocks, to measure what gradients cannot tell."""

from collections.abc import Mapping

import numpy as np

from duacompiler.checking.comparator import Comparator
from duacompiler.checking.reference import Reference
from duacompiler.exporting.explicit import filter_inputs
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import Names, droppable_edges
from duacompiler.runtime.runner import Runner


class Perturbation:
    """The explicit export of a model with plain filters takes any numbers as its filters."""

    def __init__(self, plain: Model, comparator: Comparator, epsilon: Mapping[str, float]) -> None:
        file = export_model(plain, "inputs")
        self.filters = {edge.filter_blocks.identity: edge.filter_blocks for edge in droppable_edges(plain)}
        self._names = {
            entry.identity: entry.name for entry in filter_inputs(plain, Names.of(plain, nodes=False))
        }
        self._ones = {self._names[key]: np.ones(f.blocks, np.float32) for key, f in self.filters.items()}
        self._runner = Runner(file, comparator.batching, comparator.provider)
        self._epsilon = {name: limit for name, limit in epsilon.items() if limit}

    def gaps(self, rows: Reference, multipliers: Mapping[str, Array]) -> list[Array]:
        """For each output, its change in units of ε. Identities that are not named keep their weights."""
        feeds = self._ones | {
            self._names[key]: m.astype(np.float32).ravel() for key, m in multipliers.items()
        }
        outputs = self._runner.run(rows.examples, feeds)
        gaps = (
            np.subtract(outputs[k], rows.outputs[k], dtype=np.float64) / e for k, e in self._epsilon.items()
        )
        return [np.nan_to_num(gap, posinf=0, neginf=0) for gap in gaps]
