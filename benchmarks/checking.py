"""Draws a second of `duac verify`, beside a PyTorch loop over the same network and batches."""

import time
from functools import partial

import numpy as np
import torch

import duacompiler as duac
from benchmarks.common import CROSSBAR, DUAC, one_point, process, scratch, seconds, table
from benchmarks.models import lenet
from benchmarks.sampling import torch_draws
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.scenarios import scenarios

DRAWS, DRAWS_A_CORNER, HELD_OUT = 5000, 100, 1500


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


class TorchCrossbar:
    """A dense layer whose every cell is drawn for each chip, at the harshest corner."""

    def __init__(self, edge: duac.Edge) -> None:
        crossbar, self.law = edge.filters.redundancy, edge.filters.law
        (self.rows, self.columns), weight = (
            map(torch.tensor, crossbar.lines()),
            Matrices.of(edge).view(edge.weight)[0],
        )
        center = np.zeros(len(weight)) if crossbar.center is None else crossbar.center[0]
        cells = crossbar.chip(edge, np.zeros(crossbar.cell_shape, np.int8)).cells[0]
        self.cells, self.unit, self.center, self.bias = (
            torch.tensor(x, dtype=torch.float32)
            for x in (cells, crossbar.unit[0], center, center @ weight + edge.bias)
        )

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        chance = torch.rand_like(self.cells)
        works = chance >= self.law.rate
        held = torch.empty_like(chance).normal_(1, self.law.noise).mul_(self.cells).mul_(works)
        plus, minus = held.add_(chance < self.law.on[1])
        by_input = torch.zeros(len(self.unit), len(self.columns)).index_add_(0, self.rows, plus.sub_(minus))
        weight = torch.zeros_like(self.unit).index_add_(1, self.columns, by_input) * self.unit
        return (x - self.center) @ weight * (works.numel() / works.count_nonzero()) + self.bias


@torch.inference_mode()
def torch_chips(layers: list[TorchCrossbar], x: torch.Tensor, classes: torch.Tensor, chips: int) -> float:
    """The share of rows that keep their class, over all chips."""
    kept = []
    for _ in range(chips):
        y = x.flatten(1)
        for depth, layer in enumerate(layers):
            y = layer(y.relu() if depth else y)
        kept.append(float((y.argmax(1) == classes).float().mean()))
    return float(np.mean(kept))


def crossbar() -> None:
    subject, output, labels = lenet(), scratch("lenet.crossbar.onnx"), scratch("digit_labels.npy")
    np.save(labels, one_point()["labels"])
    options = CROSSBAR | one_point() | {"draws": DRAWS_A_CORNER, "delta": 0.15}
    compiled = duac.compile(subject.path, data=subject.data, output=output, **options)
    (x,) = map(torch.from_numpy, subject.feeds(HELD_OUT).values())
    layers = [*map(TorchCrossbar, duac.edges(compiled.ir.network))]
    loop = partial(torch_chips, layers, x, subject.module(x).argmax(1))
    if loop(2) < 0.95:
        raise SystemExit("The PyTorch loop does not compute the network.")
    theirs = 10 / seconds(partial(loop, 10), time.thread_time)
    verify = (*DUAC, "verify", subject.path, output, "--data", subject.data, "--labels", labels)
    ours = DRAWS_A_CORNER * len(scenarios(compiled.ir)) / process(*verify, "--draws", DRAWS_A_CORNER).seconds
    row = [f"{compiled.report.growth:.1f}", f"{ours:.0f}", f"{theirs:.1f}", f"{ours / theirs:.1f}×"]
    table(["Pairs a weight", "`duac verify`, chips a second", "PyTorch", "Over PyTorch"], [row])


def dropconnect() -> None:
    subject, output = lenet(), scratch("lenet.dropconnect.onnx")
    compiled = duac.compile(subject.path, data=subject.data, output=output)
    (data,) = map(torch.from_numpy, subject.feeds(1000).values())
    theirs = 500 / seconds(partial(torch_loop, compiled.ir, subject.module, data, 500), time.process_time)
    api = DRAWS / seconds(
        partial(duac.verify, subject.path, output, data=subject.data, draws=DRAWS), time.process_time
    )
    verify = (*DUAC, "verify", subject.path, output, "--data", subject.data, "--draws")
    (short, small, _), (long, large, _) = (process(*verify, draws) for draws in (DRAWS, 10 * DRAWS))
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


def run() -> None:
    torch.set_num_threads(1)
    dropconnect()
    crossbar()
