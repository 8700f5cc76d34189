"""Time and memory as models grow, and at the largest sizes that we promise."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.common import DUAC, process, scratch, table


def residual_mlp(width: int, layers: int, residual: bool = True) -> Path:
    """Weights are stored beside the graph, so the model may be of any size."""
    rng, path, value = np.random.default_rng(0), scratch(f"mlp{width}x{layers}.onnx"), "x"
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", width])] for name in "xy"]
    model = helper.make_model(
        helper.make_graph([], "mlp", *ports), opset_imports=[helper.make_opsetid("", 18)], ir_version=8
    )
    for k in range(layers):
        fan_in = width * (layers if residual else 1)
        weight = rng.standard_normal((width, width), np.float32) / np.float32(fan_in**0.5)
        model.graph.initializer.add().CopyFrom(numpy_helper.from_array(weight, f"w{k}"))
        output = "y" if k == layers - 1 else f"h{k}"
        steps = [
            ("MatMul", [value, f"w{k}"], [f"z{k}"]),
            ("Tanh", [f"z{k}"], [f"t{k}" if residual else output]),
        ]
        model.graph.node.extend(
            helper.make_node(*step) for step in steps + [("Add", [value, f"t{k}"], [output])] * residual
        )
        value = output
    path.with_suffix(".weights").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=path.with_suffix(".weights").name)
    return path


def rows() -> Iterator[list[str]]:
    output = scratch("scaled.onnx")
    cases = {
        "4 layers of 500 × 500": (500, 4),
        "10 times the weights": (1581, 4),
        "10 times the layers": (500, 40),
    }
    costs = [
        process(*DUAC, "compile", residual_mlp(*size), "--draws", 300, "-o", output)
        for size in cases.values()
    ]
    for label, (time, peak) in zip(cases, costs, strict=True):
        yield [
            f"`compile --draws 300`, {label}",
            f"{time:.1f} s ({time / costs[0][0]:.1f}×)",
            f"{peak:.2f} GB ({peak / costs[0][1]:.1f}×)",
        ]
    few = ("--delta", 0.3, "--batch", 4, "--draws", 30)
    for label, arguments in {
        "A tree of 1.0·10⁷ edges": (residual_mlp(8, 3, residual=False), "--topology", "tree", "--copies", 54),
        "A source of 2.3 GB, 30 draws": (
            residual_mlp(4000, 36),
            "--scheme",
            "node-dropout",
            "--copies",
            1000,
            *few,
        ),
    }.items():
        time, peak = process(*DUAC, "compile", *arguments, "-o", output)
        yield [label, f"{time:.1f} s", f"{peak:.2f} GB"]


def run() -> None:
    table(["Job", "Time", "Peak memory"], rows())
