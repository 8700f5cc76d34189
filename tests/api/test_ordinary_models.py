"""Models as people have them."""

import re

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import duacompiler as duac
from duacompiler.ir_schemas.traversal import edges
from tests.networks import normal, parse, run

BLOCK = """g (float[N, 2, 4, 4] x) => (float[N, 3] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, k, c)  b = Clip (a, zero, two)
    d = Conv (b, k1)  e = HardSigmoid <alpha = 0.3, beta = 0.4> (d)
    f = Flatten (e)  h = Gemm (f, w, bias)  i = LeakyRelu <alpha = 0.2> (h)
    mean = ReduceMean <axes = [-1]> (i)  centered = Sub (i, mean)  square = Pow (centered, two)
    variance = ReduceMean <axes = [-1]> (square)  padded = Add (variance, small)  spread = Sqrt (padded)
    unit = Div (centered, spread)  scaled = Mul (unit, bias)  n = Add (scaled, bias)
    o = Div (n, root)  p = Erf (o)  q = Add (p, one)  r = Mul (n, q)  s = Mul (r, half)
    t = MatMul (s, v)  y = Mul (t, half)
}"""


@pytest.mark.parametrize("level", ["BASIC", "EXTENDED"])
def test_files_saved_by_onnxruntimes_optimizer(level, tmp_path):
    weights = {"k": normal(2, 2, 3, 3), "k1": normal(2, 2, 1, 1), "w": normal(32, 8), "v": normal(8, 3)}
    numbers = {"zero": 0, "one": 1, "two": 2, "half": 0.5, "small": 1e-5, "root": 2**0.5}
    source = parse(
        BLOCK, 14, c=normal(2), bias=normal(8), **weights, **{k: np.float32(v) for k, v in numbers.items()}
    )
    options, saved = ort.SessionOptions(), tmp_path / "optimized.onnx"
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(saved)
    ort.InferenceSession(source.SerializeToString(), options)
    fused = (
        {"FusedConv", "FusedGemm", "FusedMatMul", "Gelu", "LayerNormalization"}
        if level == "EXTENDED"
        else set()
    )
    assert fused <= {node.op_type for node in onnx.load(saved).graph.node}

    x, model = normal(300, 2, 4, 4), duac.load(saved)
    assert sum(edge.weight.size for edge in edges(model.network)) == sum(w.size for w in weights.values())
    np.testing.assert_allclose(run(duac.export(model, "mean"), x=x), run(source, x=x), atol=1e-4)
    assert duac.compile(saved, data=x, dry_run=True).report.epsilon["y"] > 0


DECODER = """g (float[N, 1, 4] x, float[N, P, 4] past) => (float[N, 1, 3] y, float[N, Q, 4] present) {
    k = MatMul (x, wk)  present = Concat <axis = 1> (past, k)
    keys = Transpose <perm = [0, 2, 1]> (present)  scores = MatMul (x, keys)  shares = Softmax (scores)
    mixed = MatMul (shares, present)  y = MatMul (mixed, wo)
}"""


@pytest.mark.parametrize(
    "given",
    [
        {"data": {"x": normal(400, 1, 4), "past": np.zeros((400, 0, 4), np.float32)}},
        {"shape": {"past": (1, 0, 4)}},
    ],
    ids=["data", "shape"],
)
def test_a_decoder_with_an_empty_cache(given):
    source = parse(DECODER, wk=normal(4, 4), wo=normal(4, 3))
    compiled = duac.compile(source, epsilon=0.3, draws=150, filters="seeded", **given)
    feeds = {"x": np.float32([[[0.5, 0.1, 0.3, 0.9]]]), "past": np.zeros((1, 0, 4), np.float32)}
    found = run(compiled.model, duac_seed=np.int32([1, 2]), **feeds)
    assert 0 < np.abs(found - run(source, **feeds)).max() < 0.3


def test_more_layers_than_a_small_tensor_has_elements():
    steps = " ".join(f"t{k + 1} = MatMul (t{k}, w{k})" for k in range(1030))
    weights = {f"w{k}": np.float32([[0, 1], [1, 0]]) for k in range(1030)}
    source = parse(f"g (float[N, 2] t0) => (float[N, 2] t1030) {{ {steps} }}", **weights)
    model = duac.opt(source, passes=["edge-replication:copies=1000000"])
    x = normal(1, 2)
    found = duac.run(duac.export(model, "seeded"), data=x)["t1030"][0]
    np.testing.assert_allclose(found, x, rtol=0.2)


@pytest.mark.parametrize(
    ("step", "named"),
    [
        ("[odd] y = Reshape (h, five)", "odd"),
        ("[odd] y = Gather (h, five)", "odd"),
        ("[odd] y = Add (h, ramp)", "odd"),
        ("[odd] y = Add (h, five)", "odd"),
        ("[odd] y = Unheard (h)", "odd"),
        ("[odd] y = com.microsoft.Unheard (h)", "odd"),
        ("odd = Reshape (h, five)  y = Relu (odd)", "odd"),
        ('[odd] y = Pad <mode = "sideways"> (h, five)', "odd"),
        ("[odd] y = Conv (h, h)", "odd"),
    ],
)
def test_refusals_hold_no_cpp(step, named):
    text = f"g (float[N, 4] x) => (float[A, B] y) {{ h = MatMul (x, w)  {step} }}"
    source = parse(text, 14, w=normal(4, 4), five=np.array([5, 5]), ramp=normal(3))
    with pytest.raises(duac.DuacError, match=named) as caught:
        duac.compile(source, data=normal(300, 4))
    assert not re.search(r"::|\.(cc|h)\b|ONNXRuntimeError|Assertion|\[with|[Ss]tatus", str(caught.value))
