"""Loads a `--layout grid` network into PyTorch as an ordinary wider one, and applies plain dropconnect there.

It needs PyTorch. The `mean` export holds each layer as four plain steps: subtract the offsets, repeat the
inputs, apply the wide matrix, and add up each output's columns. Only the wide matrix can fail.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn

import duacompiler as duac

HERE = Path(__file__).parent
DROP_RATE, DRAWS = 0.2, 2000


class Plain(nn.Module):
    """An ONNX chain of plain layers. In training mode, `matrices` lose weights as in any dropconnect."""

    def __init__(self, graph: onnx.GraphProto, matrices: list[str]) -> None:
        super().__init__()
        self.nodes, self.matrices = graph.node, matrices
        self.stored = {t.name: torch.tensor(numpy_helper.to_array(t)) for t in graph.initializer}

    def tensor(self, name: str) -> torch.Tensor:
        return nn.functional.dropout(self.stored[name], DROP_RATE, self.training and name in self.matrices)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        steps = {
            "Sub": torch.sub,
            "Gather": lambda x, rows: x[:, rows],
            "Gemm": lambda x, weight, bias=0: x @ weight + bias,
            "Relu": torch.relu,
        }
        for node in self.nodes:
            x = steps[node.op_type](x, *map(self.tensor, node.input[1:]))
        return x


def wide_matrices(graph: onnx.GraphProto) -> list[str]:
    """Those that read repeated inputs."""
    repeated = {node.output[0] for node in graph.node if node.op_type == "Gather"}
    return [node.input[1] for node in graph.node if node.input[0] in repeated]


def main() -> None:
    torch.manual_seed(0)
    seen, unseen = np.split(np.load(HERE / "digits.npz")["pixels"], [450])
    options = {"layout": "grid", "drop_rate": DROP_RATE, "epsilon": "5%", "filters": "mean"}
    compiled = duac.compile(HERE / "base.onnx", data=seen, **options)
    report, graph, source = compiled.report, compiled.model.graph, onnx.load(HERE / "base.onnx").graph
    wide = Plain(graph, wide_matrices(graph))
    bare = Plain(source, [node.input[1] for node in source.node if node.op_type == "Gemm"])
    x, epsilon = torch.tensor(unseen), report.epsilon["logits"]
    wanted = bare.eval()(x)

    def failed(network: Plain) -> float:
        batches = (torch.randperm(len(x))[: report.batch] for _ in range(DRAWS))
        return float(np.mean([(network.train()(x[b]) - wanted[b]).abs().max() > epsilon for b in batches]))

    print("Wide layers:", ", ".join("{} by {}".format(*wide.stored[name].shape) for name in wide.matrices))
    print(
        f"Without dropconnect the error is {(wide.eval()(x) - wanted).abs().max():.1e}; ε is {epsilon:.3g}."
    )
    share = failed(wide)
    print(f"Under dropconnect, {share:.1%} of {DRAWS:,} draws err by more than ε; {report.delta:.0%} may.")
    print(f"For the source under the same dropconnect, {failed(bare):.1%} do.")
    if share > report.delta:
        raise SystemExit("The wider network broke its contract.")


if __name__ == "__main__":
    main()
