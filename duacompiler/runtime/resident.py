"""Examples that stay on a device, so that a draw sends it only the numbers of its rows."""

from typing import Any

from onnx import helper

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Port
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import make_model, make_node, to_value_info
from duacompiler.runtime.session import Session


class ResidentRows:
    """A session whose weights are the examples, and which gathers them along each input's batch axis."""

    def __init__(self, examples: Examples, axes: dict[str, int], provider: str) -> None:
        self._names = list(axes)
        stored = {
            f"all{k}": examples.batch(name, axis, slice(None)) for k, (name, axis) in enumerate(axes.items())
        }
        nodes = [
            make_node("Gather", [f"all{k}", "rows"], [f"some{k}"], {"axis": axis})
            for k, axis in enumerate(axes.values())
        ]
        rows = to_value_info(Port(name="rows", dtype="int64", shape=(None,)))
        graph = helper.make_graph(
            nodes, "rows", [rows], [to_value_info(Port(name=node.output[0])) for node in nodes]
        )
        self._session = Session(OnnxFile(make_model(graph, {"": 18}), stored), provider)

    def take(self, rows: Array) -> dict[str, Any]:
        return dict(zip(self._names, self._session.run_on_device({"rows": rows}).values(), strict=True))
