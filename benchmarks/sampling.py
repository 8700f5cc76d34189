"""One run of a compiled model, beside a stock mask in onnxruntime and beside torch.binomial."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
import torch

import duacompiler as duac
from benchmarks.alternatives import with_stock_masks
from benchmarks.common import scratch, side_by_side, table
from benchmarks.models import Subject, lenet, minilm, resnet
from duacompiler.ir_schemas.faults import Uncertain

ROUNDS = 7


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


def rows(subjects: list[Subject]) -> Iterator[list[str]]:
    for subject in subjects:
        irs, forward = dict(networks(subject)), subject.forward(1)
        plain, masked = (change(onnx.load(subject.path)) for change in (without_sampling, with_stock_masks))
        calls = [runner(plain, subject), runner(masked, subject), runner(masked, subject, 1)]
        for ir in irs.values():
            model, draw = duac.export(ir), torch_draws(ir)
            calls += [runner(model, subject), runner(model, subject, 1), lambda d=draw, f=forward: (d(), f())]
        floor, mask, mask_alone, *times = side_by_side(calls, rounds=ROUNDS, each=0.1)
        for label, ours, alone, binomial in zip(irs, times[::3], times[1::3], times[2::3], strict=True):
            shown = [f"{float(f'{1e3 * np.median(t):.3g}'):,g}" for t in (ours, floor, mask, binomial)]
            ratios = speed_up(ours, mask, 1), speed_up(ours, binomial, 0), speed_up(alone, mask_alone, 1)
            yield [subject.name, label, *shown, *ratios]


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
        times = side_by_side(calls, rounds=ROUNDS, each=0.2)
        ratios = [speed_up(*pair, 2) for pair in zip(times[::2], times[1::2], strict=True)]
        yield [subject.name, *ratios, ""][:4]


def run() -> None:
    subjects, times = [lenet(), resnet(), minilm()], ["Ours, ms", "No sampling", "Stock mask", "PyTorch"]
    ratios = ["Over the mask", "Over PyTorch", "Over the mask, one thread each"]
    table(["Model", "Copies", *times, *ratios], rows(subjects))
    costs = ["An interval over an exact rate", "`duac draw` over the source", "The same, at batch 8"]
    table(["Model", *costs], cost_rows(subjects))
