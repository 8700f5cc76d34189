"""Fresh exports from both of PyTorch's exporters: each must compile, and run at several batch sizes."""

from collections.abc import Iterator

import numpy as np
import onnxruntime as ort
import torch
from torch import nn

import duacompiler as duac
from benchmarks.common import scratch, table


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase]) -> None:
        super().__init__()
        self.cell, self.head = kind(16, 12, batch_first=True, bidirectional=True), nn.Linear(24, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.cell(x)[0][:, -1])


def modules() -> dict[str, tuple[nn.Module, np.ndarray]]:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    images, tokens = rng.random((400, 3, 12, 12), np.float32), rng.integers(200, size=(400, 10))
    convolutions = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU(), nn.ConvTranspose2d(8, 4, 2, 2)
    attention = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    return {
        "MLP": (
            nn.Sequential(nn.Flatten(), nn.Linear(432, 32), nn.ReLU(), nn.Dropout(), nn.Linear(32, 5)),
            images,
        ),
        "CNN": (
            nn.Sequential(*convolutions, nn.GroupNorm(2, 4), nn.MaxPool2d(6), nn.Flatten(), nn.Linear(64, 5)),
            images,
        ),
        "Transformer": (nn.Sequential(nn.Embedding(200, 16), attention, nn.Linear(16, 4)), tokens),
        "LSTM": (nn.Sequential(nn.Embedding(200, 16), Recurrent(nn.LSTM)), tokens),
        "GRU": (nn.Sequential(nn.Embedding(200, 16), Recurrent(nn.GRU)), tokens),
    }


def rows() -> Iterator[list[str]]:
    path = scratch("fresh.onnx")
    for name, (module, data) in modules().items():
        for dynamo in (False, True):
            batch = (
                {"dynamic_shapes": ({0: "batch"},), "verbose": False}
                if dynamo
                else {"dynamic_axes": {"x": {0: "batch"}}}
            )
            torch.onnx.export(
                module.eval(), (torch.from_numpy(data[:2]),), path, input_names=["x"], dynamo=dynamo, **batch
            )
            compiled = duac.compile(path, data=data[:336])
            session, (epsilon,) = (
                ort.InferenceSession(compiled.model.SerializeToString()),
                compiled.report.epsilon.values(),
            )
            batches = (data[-size:] for size in (1, 7, 64))
            errors = [
                np.abs(session.run(None, {"x": x})[0] - module(torch.from_numpy(x)).detach().numpy()).max()
                for x in batches
            ]
            weights = sum(p.numel() for p in module.parameters() if p.ndim > 1)
            assert compiled.report.source_edges == weights and max(errors) < 2 * epsilon
            yield [
                name,
                "dynamo" if dynamo else "TorchScript",
                f"{weights:,}",
                *(f"{e / epsilon:.2f}" for e in errors),
            ]


def run() -> None:
    table(["Model", "Exporter", "Weights, all filtered", "Error ÷ ε at batch 1", "7", "64"], rows())
