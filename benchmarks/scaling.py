"""Time and memory as models grow, and at the largest sizes that we promise."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.common import CROSSBAR, DUAC, process, scratch, table


def _model(width: int) -> onnx.ModelProto:
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", width])] for name in "xy"]
    return helper.make_model(
        helper.make_graph([], "mlp", *ports), opset_imports=[helper.make_opsetid("", 18)], ir_version=8
    )


def residual_mlp(width: int, layers: int, residual: bool = True) -> Path:
    """Weights are stored beside the graph, so the model may be of any size."""
    rng, path, value = np.random.default_rng(0), scratch(f"mlp{width}x{layers}.onnx"), "x"
    model = _model(width)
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


def chain(nodes: int) -> Path:
    """Two layers of 4 × 4 weights, with a long way between them."""
    rng, path = np.random.default_rng(0), scratch(f"chain{nodes}.onnx")
    steps = [
        ("MatMul", ["x", "a"], ["v0"]),
        *(("Neg" if k % 3 else "Relu", [f"v{k}"], [f"v{k + 1}"]) for k in range(nodes - 2)),
        ("MatMul", [f"v{nodes - 2}", "b"], ["y"]),
    ]
    model = _model(4)
    model.graph.node.extend(helper.make_node(*step) for step in steps)
    model.graph.initializer.extend(
        numpy_helper.from_array(rng.standard_normal((4, 4), np.float32), name) for name in "ab"
    )
    onnx.save(model, path)
    return path


def _cost(model: Path, *arguments: object) -> tuple[float, float]:
    """CPU seconds, and peak gigabytes."""
    return process(*DUAC, "compile", model, *arguments, "-o", scratch("scaled.onnx"))[:2]


def growth() -> Iterator[list[str]]:
    """Each job at the usual size, and then how many times its time and memory each larger size takes."""
    sizes = [(160, 4, 1000), (506, 4, 1000), (160, 40, 1000), (160, 4, 10_000)]  # Width, layers and rows
    crossbar = [part for key, value in CROSSBAR.items() for part in ("--" + key.replace("_", "-"), value)]
    for label, options in {
        "Dropconnect": [],
        "Dropconnect, `--repair`": ["--repair"],
        "Crossbar": crossbar,
        "Crossbar, `--repair`": [*crossbar, "--repair"],
    }.items():
        costs = []
        for width, layers, rows in sizes:
            np.save(
                data := scratch("scaled.npy"), np.random.default_rng(0).standard_normal((rows, width), "f")
            )
            contract = ("--data", data, "--epsilon", "5%", "--draws", 300)
            costs.append(_cost(residual_mlp(width, layers), *contract, *options))
        (time, peak), *larger = costs
        yield [
            label,
            f"{time:.1f} s, {peak:.2f} GB",
            *(f"{t / time:.1f}×, {p / peak:.1f}×" for t, p in larger),
        ]


def extremes() -> Iterator[list[str]]:
    few = ("--scheme", "node-dropout", "--copies", 1000, "--delta", 0.3, "--batch", 4, "--draws", 30)
    for label, arguments in {
        "A chain of 5,000 nodes with 32 weights": (chain(5000),),
        "A tree of 1.0·10⁷ edges": (residual_mlp(8, 3, residual=False), "--topology", "tree", "--copies", 54),
        "A source of 2.3 GB, 30 draws": (residual_mlp(4000, 36), *few),
    }.items():
        time, peak = _cost(*arguments)
        yield [label, f"{time:.1f} s", f"{peak:.2f} GB"]


def run() -> None:
    table(["Compile", "Usual size", "10× the weights", "10× the layers", "10× the rows"], growth())
    table(["Job", "CPU time", "Peak memory"], extremes())
