"""The values inside a source model."""

from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.traversal import map_edges
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.runner import Runner
from duacompiler.runtime.surgery import with_outputs


class Activations:
    """Runs a model without filters, and returns the named values of its outermost network by example."""

    def __init__(self, plain: Model, names: list[str], provider: str) -> None:
        self._runner = Runner(with_outputs(export_model(plain, "mean"), names), None, provider)

    def __call__(self, examples: Examples) -> dict[str, Array]:
        return examples.arrays | self._runner.run(examples)


def without_filters(plain: Model) -> Model:
    return map_edges(plain, lambda edge: edge.replace(filters=None))


def edge_outputs(plain: Model) -> list[str]:
    return [node.outputs[0] for node in plain.network.nodes if isinstance(node, Edge) and node.inputs]
