"""What one would write without duac, for a ReLU network of Gemm layers.

Draws use NumPy, whose Binomial is quicker than PyTorch's, and which starts far sooner.
"""

from itertools import compress

import numpy as np
import onnx
from onnx import helper, numpy_helper

Layers = list[tuple[np.ndarray, np.ndarray]]
BATCH, FEWEST_DRAWS = 32, 90  # No failure in 90 draws shows δ = 0.05 at a confidence of 0.99.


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


def inspect(model: str) -> None:
    print(*(onnx.printer.to_text(node) for node in onnx.load(model).graph.node), sep="\n")


def opt(model: str, output: str) -> None:
    onnx.save(with_stock_masks(onnx.load(model)), output)


def _read(model: str, data: str) -> tuple[Layers, np.ndarray]:
    graph, stored = onnx.load(model).graph, np.load(data)
    tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    layers = []
    for node in graph.node:
        if node.op_type == "Gemm":
            transposed = any(a.name == "transB" and a.i for a in node.attribute)
            weight, bias = (tensors[name] for name in node.input[1:])
            layers.append((weight.T if transposed else weight, bias))
    x = stored if isinstance(stored, np.ndarray) else next(iter(stored.values()))
    return layers, x.reshape(len(x), -1).astype(np.float32)


def _forward(layers: Layers, x: np.ndarray) -> np.ndarray:
    for depth, (weight, bias) in enumerate(layers):
        x = (np.maximum(x, 0) if depth else x) @ weight + bias
    return x


def _drawn(layers: Layers, copies: int, rng: np.random.Generator) -> Layers:
    return [(w * rng.binomial(copies, 0.5, w.shape).astype(np.float32) * (2 / copies), b) for w, b in layers]


def _errors(layers: Layers, x: np.ndarray, copies: int, draws: int) -> np.ndarray:
    """Each draw's error on a batch, as a share of the largest output."""
    rng, expected, errors = np.random.default_rng(copies), _forward(layers, x), []
    for _ in range(draws):
        rows = rng.integers(len(x), size=BATCH)
        errors.append(np.abs(_forward(_drawn(layers, copies, rng), x[rows]) - expected[rows]).max())
    return np.array(errors) / np.abs(expected).max()


def compile(model: str, data: str) -> None:
    """Finds one count for all weights, and checks it on the fewest draws possible. It exports nothing."""
    layers, x = _read(model, data)
    copies = 1000
    while (worst := _errors(layers, x, copies, FEWEST_DRAWS).max()) > 0.01:
        copies = int(copies * 1.2 * (worst / 0.01) ** 2)
    print(copies, "copies")


def verify(model: str, data: str, copies: str, draws: str) -> None:
    print(np.count_nonzero(_errors(*_read(model, data), int(copies), int(draws)) > 0.01), "failures")


def run(model: str, data: str, copies: str, draws: str, output: str) -> None:
    (layers, x), rng = _read(model, data), np.random.default_rng(0)
    np.savez(output, y=[_forward(_drawn(layers, int(copies), rng), x) for _ in range(int(draws))])


def boltzmann(table: str) -> None:
    """θ in NumPy, and its reduction by dimod. It builds no network, and checks nothing."""
    import dimod

    theta = np.log(np.load(table))
    variables = range(len(theta).bit_length() - 1)
    for bit in variables:
        halves = theta.reshape(-1, 2, 1 << bit)
        halves[:, 1] -= halves[:, 0]
    subsets = (tuple(compress(variables, (s >> i & 1 for i in variables))) for s in range(len(theta)))
    dimod.make_quadratic(dict(zip(subsets, (-theta).tolist(), strict=True)), 100.0, "BINARY")
