"""One run of a compiled model, beside a stock mask in onnxruntime and beside torch.binomial."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
import torch

import duacompiler as duac
from benchmarks.alternatives import with_stock_masks
from benchmarks.common import scratch, seconds, side_by_side, table
from benchmarks.models import Subject, lenet, minilm, resnet
from duacompiler.ir_schemas.faults import Uncertain

ROUNDS = 5


def without_sampling(model: onnx.ModelProto) -> onnx.ModelProto:
    """The floor for any sampler: weights that change with each run, by one random factor a layer."""
    for node in with_stock_masks(model).graph.node:
        if node.op_type == "RandomUniform":
            node.attribute[0].CopyFrom(onnx.helper.make_attribute("shape", [1]))
    return model


def runner(
    model: onnx.ModelProto, subject: Subject, threads: int = 0, batch: int = 1
) -> Callable[[], object]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return partial(ort.InferenceSession(model.SerializeToString(), options).run, None, subject.feeds(batch))


def torch_draws(ir: duac.Model) -> Callable[[], object]:
    """Draws every weight of the network with torch.binomial."""
    layers = []
    for edge in duac.edges(ir.network):
        counts = torch.tensor(edge.filters.copies.dense(edge.weight.shape).astype(np.float32))
        layers.append(
            (counts, torch.full_like(counts, 0.5), torch.tensor(edge.weight) / (counts / 2).clamp(min=0.5))
        )
    return lambda: [torch.binomial(counts, keep) * value for counts, keep, value in layers]


def as_compiled(plain: duac.Model, copies: int) -> duac.Model:
    """In the form that sizing gives: centered, and with counts in proportion to the weights' magnitudes."""
    edges = duac.edges(plain.network)
    wanted = {edge.name: 1 + copies * np.abs(edge.weight) / np.abs(edge.weight).mean() for edge in edges}
    counts = {name: duac.Copies.of(np.rint(2 ** (np.rint(2 * np.log2(n)) / 2))) for name, n in wanted.items()}
    offsets = {
        edge.name: np.full(edge.units_in, 0.1, np.float32) for edge in edges if edge.is_matrix or edge.is_conv
    }
    return duac.Centering(offsets=offsets)(duac.EdgeReplication(per_block=counts)(plain))


def networks(subject: Subject) -> Iterator[tuple[str, duac.Model]]:
    plain = duac.AttachFilters()(duac.load(subject.path))
    for copies in (1, 300):
        yield f"{copies:,}", duac.EdgeReplication(copies=copies)(plain)
    for copies in (200, 10_000):
        yield f"per weight, about {copies:,}", as_compiled(plain, copies)


def speed_up(ours: list[float], theirs: list[float], digits: int) -> str:
    """The median over the rounds, and their range."""
    low, middle, high = np.quantile(np.divide(theirs, ours), [0, 0.5, 1])
    return f"{middle:.{digits}f}× ({low:.{digits}f}–{high:.{digits}f})"


def on_one_thread(calls: list[Callable[[], object]]) -> list[list[float]]:
    return side_by_side(calls, rounds=ROUNDS, each=0.05, clock=time.thread_time)


def rows(subjects: list[Subject]) -> Iterator[list[str]]:
    torch.set_num_threads(1)
    for subject in subjects:
        forward = subject.forward(1)
        plain, masked = (change(onnx.load(subject.path)) for change in (without_sampling, with_stock_masks))
        others, threaded = [runner(plain, subject, 1), runner(masked, subject, 1)], runner(masked, subject)
        for label, ir in networks(subject):
            model = duac.export(ir)
            ours, floor, mask = on_one_thread([runner(model, subject, 1), *others])
            binomial = sum(seconds(call, time.thread_time) for call in (torch_draws(ir), forward))
            shown = [f"{float(f'{1e3 * np.median(t):.3g}'):,g}" for t in (ours, floor, mask, binomial)]
            default = speed_up(*side_by_side([runner(model, subject), threaded], ROUNDS, 0.05), 1)
            yield [subject.name, label, *shown, speed_up(ours, mask, 1), default]


def cost_rows(subjects: list[Subject]) -> Iterator[list[str]]:
    """What a measured gain costs, and how a model from `duac draw` compares with its source."""
    for subject in subjects:
        laws = duac.Independent(drop_rate=0.5), Uncertain(lowest=0.4, drop_rate=0.5)
        ir, unsure = (as_compiled(duac.AttachFilters(law=law)(duac.load(subject.path)), 200) for law in laws)
        duac.draw(ir, output=scratch("drawn.onnx"))
        models = duac.export(ir), duac.export(unsure)
        plain = onnx.load(subject.path), onnx.load(scratch("drawn.onnx"))
        calls = [runner(model, subject, 1) for model in (*models, *plain)]
        if not isinstance(ir.network.inputs[0].shape[0], int):
            calls += [runner(model, subject, 1, batch=8) for model in plain]
        times = on_one_thread(calls)
        ratios = [speed_up(*pair, 2) for pair in zip(times[::2], times[1::2], strict=True)]
        yield [subject.name, *ratios, ""][:4]


def run() -> None:
    subjects, times = [lenet(), resnet(), minilm()], ["Ours, ms", "No sampling", "Stock mask", "PyTorch"]
    ratios = ["Over the mask", "The same, on all threads"]
    table(["Model", "Copies", *times, *ratios], rows(subjects))
    costs = ["An interval over an exact rate", "`duac draw` over the source", "The same, at batch 8"]
    table(["Model", *costs], cost_rows(subjects))
