"""Draws a second of `duac verify`, beside a PyTorch loop over the same network and batches."""

from functools import partial

import torch

import duacompiler as duac
from benchmarks.common import DUAC, process, scratch, seconds, table
from benchmarks.models import lenet
from benchmarks.sampling import torch_draws

DRAWS = 5000


@torch.inference_mode()
def torch_loop(ir: duac.Model, module: torch.nn.Module, data: torch.Tensor, draws: int) -> list[float]:
    expected, draw, errors = module(data), torch_draws(ir), []
    # With centering, the bias is what the offset itself gives.
    edges = duac.edges(ir.network)
    centers = [torch.zeros(e.units_in) if e.center is None else torch.tensor(e.center) for e in edges]
    biases = [torch.tensor(e.weight) @ c + torch.tensor(e.bias) for e, c in zip(edges, centers, strict=True)]
    for _ in range(draws):
        rows = torch.randint(len(data), (32,))
        x = data[rows].flatten(1)
        for depth, (weight, center, bias) in enumerate(zip(draw(), centers, biases, strict=True)):
            x = torch.nn.functional.linear((x.relu() if depth else x) - center, weight, bias)
        errors.append(float((x - expected[rows]).abs().max()))
    return errors


def run() -> None:
    subject, output = lenet(), scratch("lenet.dropconnect.onnx")
    compiled = duac.compile(subject.path, data=subject.data, output=output)
    (data,) = map(torch.from_numpy, subject.feeds(1000).values())
    theirs = 500 / seconds(partial(torch_loop, compiled.ir, subject.module, data, 500))
    api = DRAWS / seconds(partial(duac.verify, subject.path, output, data=subject.data, draws=DRAWS))
    verify = (*DUAC, "verify", subject.path, output, "--data", subject.data, "--draws")
    (short, small), (long, large) = (process(*verify, draws) for draws in (DRAWS, 10 * DRAWS))
    rows = [
        ["PyTorch loop", f"{theirs:.0f}", "", ""],
        [f"`verify` in the API, {DRAWS:,} draws", f"{api:.0f}", f"{api / theirs:.1f}×", ""],
        [
            f"`duac verify`, {DRAWS:,} draws",
            f"{DRAWS / short:.0f}",
            f"{DRAWS / short / theirs:.1f}×",
            f"{small:.2f} GB",
        ],
        [
            f"`duac verify`, {10 * DRAWS:,} draws",
            f"{10 * DRAWS / long:.0f}",
            f"{10 * DRAWS / long / theirs:.1f}×",
            f"{large:.2f} GB",
        ],
    ]
    table([subject.name, "Draws a second", "Over PyTorch", "Peak memory"], rows)
