"""One run of a compiled model, beside a stock mask in onnxruntime and beside torch.binomial."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
import torch

import duacompiler as duac
from benchmarks.alternatives import with_stock_masks
from benchmarks.common import side_by_side, table
from benchmarks.models import Subject, lenet, minilm, resnet


def without_sampling(model: onnx.ModelProto) -> onnx.ModelProto:
    """The floor for any sampler: weights that change with each run, by one random factor a layer."""
    for node in with_stock_masks(model).graph.node:
        if node.op_type == "RandomUniform":
            node.attribute[0].CopyFrom(onnx.helper.make_attribute("shape", [1]))
    return model


def runner(model: onnx.ModelProto, subject: Subject, threads: int = 0) -> Callable[[], object]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return partial(ort.InferenceSession(model.SerializeToString(), options).run, None, subject.feeds(1))


def torch_draws(ir: duac.Model) -> Callable[[], object]:
    """Draws every weight of the network with torch.binomial."""
    layers = []
    for edge in duac.edges(ir.network):
        counts = torch.tensor(edge.filters.copies.dense(edge.weight.shape).astype(np.float32))
        layers.append(
            (counts, torch.full_like(counts, 0.5), torch.tensor(edge.weight) / (counts / 2).clamp(min=0.5))
        )
    return lambda: [torch.binomial(counts, keep) * value for counts, keep, value in layers]


def networks(subject: Subject) -> Iterator[tuple[str, duac.Model]]:
    plain = duac.AttachFilters()(duac.load(subject.path))
    for copies in (1, 300, 10**9):
        yield f"{copies:,}", duac.EdgeReplication(copies=copies)(plain)
    # Sizing gives each weight a count in proportion to its magnitude, at the least.
    counts = {
        edge.name: duac.Copies.of(
            np.rint(2 ** (np.rint(2 * np.log2(1 + 300 * np.abs(edge.weight) / edge.weight.std())) / 2))
        )
        for edge in duac.edges(plain.network)
    }
    yield "per weight, about 240", duac.EdgeReplication(per_block=counts)(plain)


def speed_up(ours: list[float], theirs: list[float], digits: int) -> str:
    """The median over the rounds, and their range."""
    low, middle, high = np.quantile(np.divide(theirs, ours), [0, 0.5, 1])
    return f"{middle:.{digits}f}× ({low:.{digits}f}–{high:.{digits}f})"


def rows() -> Iterator[list[str]]:
    for subject in (make() for make in (lenet, resnet, minilm)):
        irs, forward = dict(networks(subject)), subject.forward(1)
        plain, masked = (change(onnx.load(subject.path)) for change in (without_sampling, with_stock_masks))
        calls = [runner(plain, subject), runner(masked, subject), runner(masked, subject, 1)]
        for ir in irs.values():
            model, draw = duac.export(ir), torch_draws(ir)
            calls += [runner(model, subject), runner(model, subject, 1), lambda d=draw, f=forward: (d(), f())]
        floor, mask, mask_alone, *times = side_by_side(calls, rounds=15, each=0.25)
        for label, ours, alone, binomial in zip(irs, times[::3], times[1::3], times[2::3], strict=True):
            shown = [f"{float(f'{1e3 * np.median(t):.3g}'):,g}" for t in (ours, floor, mask, binomial)]
            ratios = speed_up(ours, mask, 1), speed_up(ours, binomial, 0), speed_up(alone, mask_alone, 1)
            yield [subject.name, label, *shown, *ratios]


def run() -> None:
    times = ["Ours, ms", "No sampling", "Stock mask", "PyTorch"]
    table(
        ["Model", "Copies", *times, "Over the mask", "Over PyTorch", "Over the mask, one thread each"], rows()
    )
