"""The values inside a source model, and what they say about the cost of running it."""

from dataclasses import dataclass

import numpy as np

from duacompiler.exporting.exporter import export_model
from duacompiler.exporting.limits import work_of
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import edges, walk
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.manifest import FilterMode
from duacompiler.runtime.runner import Runner
from duacompiler.runtime.surgery import with_outputs


class Activations:
    """Runs a model without filters, and returns the named values of its outermost network by example."""

    def __init__(self, plain: Model, names: list[str], provider: str) -> None:
        self._runner = Runner(with_outputs(export_model(plain, "mean"), names), None, provider)

    def __call__(self, examples: Examples) -> dict[str, Array]:
        return examples.arrays | self._runner.run(examples)


@dataclass(frozen=True)
class Cost:
    """Rough seconds on a small CPU. They come from sizes, never from a clock, so that results repeat."""

    row: float
    weights: int

    @classmethod
    def of(cls, plain: Model, values: dict[str, Array], batched: bool) -> "Cost":
        """`values` are the outputs of the outermost edges, where known, for one example."""
        products = elements = 0.0
        for edge in edges(plain.network):
            size = values[edge.outputs[0]].size if edge.outputs[0] in values else 0
            places = size / edge.units_out if edge.is_matrix or edge.is_conv else edge.map != "embedding"
            products += edge.weight.size * max(places, edge.map != "embedding")
            elements += size
        calls = 0 if batched else 3e-5 + 1e-6 * sum(1 for _ in walk(plain.network))
        return cls(
            1e-6 + 1.5e-11 * products + 2e-9 * elements + calls,
            sum(e.weight.size for e in edges(plain.network)),
        )

    def draw(self, model: Model, filters: FilterMode, batch: int) -> float:
        work = work_of(model, filters)
        sampling = 8e-9 * size_of(model).filters if filters == "inputs" else 2.5e-9 * work.samples
        return 2e-4 + sampling + 3e-5 * work.bodies + batch * self.row * max(1, work.weights / self.weights)


def edge_outputs(plain: Model) -> list[str]:
    return [node.outputs[0] for node in plain.network.nodes if isinstance(node, Edge) and node.inputs]


def affordable(seconds: float, each: float, least: int, most: int) -> int:
    """How many things of a cost of `each` fit in `seconds`, within limits."""
    return int(np.clip(seconds / each, least, max(least, most)))
