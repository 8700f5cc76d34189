"""Sensitivities against finite differences of the explicit export in onnxruntime."""

import numpy as np
import pytest

import duacompiler as duac
from duacompiler.ir_schemas.blocks import per_weight
from duacompiler.runtime.examples import Examples
from duacompiler.sizing.activations import Activations
from duacompiler.sizing.gradients.backward import Backward
from duacompiler.sizing.gradients.blocks import block_gradients
from tests.networks import normal, parse, session

TENSORS = {
    "w": normal(6, 6) / 2,
    "k": normal(4, 2, 3, 2) / 2,
    "stack": normal(4, 6, 2),
    "v": 1 + normal(6) ** 2,
    "c": 1 + normal(4) ** 2,
    "table": normal(2, 6),
    "ints": [1, 3, 1],
    "axis": [2],
    "pads": [0, 0, 1, 0, 0, 0, 0, 2],
    "two": np.float32(2),
}
DENSE = "[e] h = MatMul (x, w)"
GRAPHS = {
    "flat": "f = ReduceMean <keepdims = 0> (x, both)  [e] h = Gemm <transB = 1> (f, w)  y = Tanh (h)",
    "left": "t = Transpose <perm = [0, 1, 3, 2]> (x)  [e] y = MatMul (w, t)",
    "stacked": "[e] y = MatMul (x, stack)",
    "vector": "[e] y = MatMul (x, v)",
    "embedding": "p = Greater (x, zero)  i = Cast <to = 7> (p)  [e] y = Gather (table, i)",
    "conv": "[e] y = Conv <group = 2, pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]> (x, k)",
    "same conv": '[e] y = Conv <group = 2, auto_pad = "SAME_LOWER", strides = [2, 2]> (x, k)',
    "transposed conv": "[e] y = ConvTranspose <group = 2, strides = [2, 1], pads = [1, 0, 0, 1]> (x, k)",
    "through conv": DENSE + "y = Conv <group = 2, pads = [1, 1, 1, 0], strides = [2, 2]> (h, k)",
    "through transposed conv": DENSE + "y = ConvTranspose <strides = [2, 2]> (h, k)",
    "activations": DENSE
    + "a = Erf (h)  b = LeakyRelu (a)  s = Sigmoid (h)  p = Pow (s, two)  y = Mul (b, p)",
    "arithmetic": DENSE
    + "m = ReduceMean (h, axis)  d = Sub (h, m)  x2 = Exp (m)  q = Div (d, x2)  y = PRelu (q, v)",
    "moves": DENSE
    + "g = Gather <axis = 2> (h, ints)  j = Concat <axis = 2> (g, h)  p = Pad (j, pads)  z, y = Split <axis = 1, num_outputs = 2> (p)",
    "pools": DENSE
    + "m = MaxPool <kernel_shape = [2, 2], pads = [1, 1, 0, 0]> (h)  a = AveragePool <kernel_shape = [2, 3]> (m)  y = GlobalAveragePool (a)",
    "attention": DENSE
    + "t = Transpose <perm = [0, 1, 3, 2]> (h)  s = MatMul (h, t)  p = Softmax (s)  y = MatMul (p, h)",
    "normalization": DENSE
    + "n = LayerNormalization (h, v)  b = BatchNormalization (n, c, c, c, c)  y = LogSoftmax <axis = 1> (b)",
}


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
@pytest.mark.parametrize("graph", GRAPHS)
def test_block_gradients_match_finite_differences(graph, scheme):
    source = parse(
        f"g (float[1, 4, 5, 6] x) => (float[] y) {{ {GRAPHS[graph]} }}",
        **TENSORS,
        both=[1, 2],
        zero=np.float32(0),
    )
    plain, rows = duac.load(source), Examples({"x": normal(2, 1, 4, 5, 6)})
    ir = duac.AttachFilters(scheme=scheme, drop_rate=0, rates={"e": 0.5})(plain)
    backward = Backward(ir)
    values = Activations(plain, backward.needs, "cpu")(rows)
    probes = normal(3, *values["y"].shape)
    (found,) = backward.run(values, {"y": probes}, np.random.default_rng(0))
    edge = found.edge
    center = normal(edge.units_in) / 2 if edge.is_matrix or edge.is_conv else None
    factors = edge.weight**2 if per_weight(edge) else np.ones(edge.filters.shape, np.float32)
    weights = np.random.default_rng(0).random(edge.filters.shape, np.float32)
    predicted = block_gradients(found).variances(center, factors * weights)

    loaded = session(
        duac.export(duac.map_edges(ir, lambda e: e.replace(center=center) if e.name == "e" else e), "inputs")
    )
    steps = 2e-3 * np.eye(edge.filters.blocks, dtype=np.float32)
    for row in range(2):
        ends = [
            [loaded.run(None, rows.feeds(row) | {"duac_filter_0": 1 + s * step})[0].ravel() for step in steps]
            for s in (1, -1)
        ]
        slopes = np.subtract(*ends) / 4e-3 @ probes[:, row].reshape(3, -1).T
        np.testing.assert_allclose(predicted[:, row], weights.ravel() @ slopes**2, rtol=0.04)
    assert found.exact
