"""One run of a compiled model, beside a stock mask in onnxruntime and beside torch.binomial."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
import torch
from onnx import helper, numpy_helper

import duacompiler as duac
from benchmarks.common import side_by_side, table
from benchmarks.models import Subject, lenet, minilm, resnet


def with_stock_masks(model: onnx.ModelProto) -> onnx.ModelProto:
    """Dropconnect at 0.5 as one would write it: RandomUniform, Less, Cast and Mul for each weight."""
    weights = {t.name: t for t in model.graph.initializer if len(t.dims) > 1 and t.data_type == t.FLOAT}
    model.graph.initializer.append(numpy_helper.from_array(np.float32(0.5), "keep"))
    masks = []
    for node in model.graph.node:
        for slot, name in enumerate(node.input[:2]):
            if name in weights and node.op_type in ("Gemm", "MatMul", "Conv", "Gather"):
                u, on, mask, scaled, node.input[slot] = (f"mask{len(masks)}/{k}" for k in range(5))
                masks += [
                    helper.make_node("RandomUniform", [], [u], shape=weights[name].dims),
                    helper.make_node("Less", [u, "keep"], [on]),
                    helper.make_node("Cast", [on], [mask], to=onnx.TensorProto.FLOAT),
                    helper.make_node("Div", [name, "keep"], [scaled]),
                    helper.make_node("Mul", [scaled, mask], [node.input[slot]]),
                ]
    nodes = [*masks, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def runner(model: onnx.ModelProto, subject: Subject) -> Callable[[], object]:
    return partial(ort.InferenceSession(model.SerializeToString()).run, None, subject.feeds(1))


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


def rows() -> Iterator[list[str]]:
    for subject in (make() for make in (lenet, resnet, minilm)):
        stock, forward = runner(with_stock_masks(onnx.load(subject.path)), subject), subject.forward(1)
        for label, ir in networks(subject):
            draw = torch_draws(ir)
            calls = [
                runner(duac.export(ir), subject),
                stock,
                lambda draw=draw, forward=forward: (draw(), forward()),
            ]
            ours, mask, binomial = side_by_side(calls, rounds=3)
            times = [f"{1e3 * t:.3g}" for t in (ours, mask, binomial)]
            yield [subject.name, label, *times, f"{mask / ours:.1f}×", f"{binomial / ours:.1f}×"]


def run() -> None:
    table(
        ["Model", "Copies", "Ours, ms", "Stock mask, ms", "PyTorch, ms", "Over the mask", "Over PyTorch"],
        rows(),
    )
