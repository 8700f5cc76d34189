"""Runs a model with chosen multipliers on its blocks, to measure what gradients cannot tell."""

from collections.abc import Mapping

import numpy as np

from duacompiler.checking.reference import Reference
from duacompiler.checking.workbench import Workbench
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Model
from duacompiler.runtime.manifest import manifest_of
from duacompiler.runtime.runner import Runner


class Perturbation:
    """The explicit export of a model with plain filters takes any numbers as its filters."""

    def __init__(self, plain: Model, bench: Workbench, epsilon: Mapping[str, float]) -> None:
        file = export_model(plain, "inputs")
        self.blocks = {entry.identity: entry for entry in manifest_of(file).filter_inputs}
        self._ones = {entry.name: np.ones(entry.size, np.float32) for entry in self.blocks.values()}
        self._runner = Runner(file, bench.batching, bench.provider)
        self._epsilon = {name: limit for name, limit in epsilon.items() if limit}

    def gaps(self, rows: Reference, multipliers: Mapping[str, Array]) -> list[Array]:
        """For each output, its change in units of ε. Identities that are not named keep their weights."""
        feeds = self._ones | {self.blocks[key].name: m.astype(np.float32) for key, m in multipliers.items()}
        outputs = self._runner.run(rows.examples, feeds)
        gaps = (
            np.subtract(outputs[k], rows.outputs[k], dtype=np.float64) / e for k, e in self._epsilon.items()
        )
        return [np.nan_to_num(gap, posinf=0, neginf=0) for gap in gaps]
