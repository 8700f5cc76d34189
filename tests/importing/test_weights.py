"""Every kind of weight becomes an edge that computes what the source did, or is refused by name."""

import numpy as np
import pytest
from onnx import defs
from onnxruntime import GraphOptimizationLevel

import duacompiler as duac
from tests.networks import mlp, normal, parse, residual_cnn, run, seeded_draws, session
from tests.oracles import assert_export_matches_oracle

W, K = normal(4, 4), normal(4, 2, 3)
SQUARE = "g (float[4, 4] x) => (float[4, 4] y)"
MAPS = "g (float[2, 4, 9] x) => (float[2, C, L] y)"
STEPS = "g (float[5, 2, 4] x) => (float[5, D, 2, 3] y)"
INT8 = (W * 30).astype(np.int8)


def recurrent(op, gates, directions=1):
    direction = "bidirectional" if directions == 2 else "forward"
    text = f'{STEPS} {{ y = {op} <hidden_size = 3, direction = "{direction}"> (x, w, r) }}'
    return parse(text, 14, w=normal(directions, 3 * gates, 4), r=normal(directions, 3 * gates, 3))


# Each case is a source and the number of weights that must get filters.
CASES = {
    "gemm": (
        parse(
            SQUARE + "{ y = Gemm <alpha = 0.5, beta = 2.0, transA = 1, transB = 1> (x, w, b) }", w=W, b=W[0]
        ),
        16,
    ),
    "gemm, weight first": (parse(SQUARE + "{ y = Gemm <transA = 1, transB = 1> (w, x, x) }", w=W), 16),
    "matmul, weight first": (parse(SQUARE + "{ y = MatMul (w, x) }", w=W), 16),
    "batched matmul": (
        parse("g (float[4, 4] x) => (float[4, 4, 2] y) { y = MatMul (x, w) }", w=normal(4, 4, 2)),
        32,
    ),
    "vector": (parse("g (float[4, 4] x) => (float[4] y) { y = MatMul (x, w) }", w=W[0]), 4),
    "tied": (parse(SQUARE + "{ h = MatMul (x, w)  t = Transpose (w)  y = MatMul (h, t) }", w=W), 32),
    "reshaped and cast": (
        parse(
            SQUARE + "{ c = Cast <to = 1> (w)  r = Reshape (c, s)  y = MatMul (x, r) }",
            w=W.ravel().astype(np.float16),
            s=[4, 4],
        ),
        16,
    ),
    "quantized": (
        parse(SQUARE + "{ w = DequantizeLinear (q, s)  y = MatMul (x, w) }", q=INT8, s=np.float32(0.03)),
        16,
    ),
    "grouped conv": (
        parse(MAPS + "{ y = Conv <group = 2, dilations = [2], pads = [1, 2]> (x, k, b) }", k=K, b=W[0]),
        24,
    ),
    "transposed conv": (parse(MAPS + "{ y = ConvTranspose <strides = [2], pads = [1, 0]> (x, k) }", k=K), 24),
    "einsum": (parse(SQUARE + '{ y = Einsum <equation = "...i,oi->...o"> (x, w) }', w=W), 16),
    "embedding": (parse("g (int64[2, 3] x) => (float[2, 3, 4] y) { y = Gather (w, x) }", w=W), 16),
    "lstm": (recurrent("LSTM", 4, 2), 168),
    "gru": (recurrent("GRU", 3), 63),
    "rnn": (recurrent("RNN", 1), 21),
    "if": (
        parse(
            SQUARE
            + """{ top = ReduceMax <keepdims = 0> (x)  c = Greater (top, zero)
                y = If (c) <then_branch = t () => (float[4, 4] z) { z = MatMul (x, w) },
                            else_branch = e () => (float[4, 4] z) { z = MatMul (w, x) }> }""",
            w=W,
            zero=np.float32(0),
        ),
        32,
    ),
    "loop": (
        parse(
            SQUARE
            + """{ y = Loop (n, go, x) <body = b (int64 i, bool c, float[4, 4] h) => (bool d, float[4, 4] o) {
                d = Identity (c)  z = MatMul (h, w)  o = Tanh (z) }> }""",
            w=W,
            n=3,
            go=True,
        ),
        16,
    ),
    "scan": (
        parse(
            SQUARE
            + "{ y = Scan (x) <num_scan_inputs = 1, body = b (float[4] r) => (float[4] o) { o = MatMul (r, w) }> }",
            w=W,
        ),
        16,
    ),
    "function": (
        parse(
            SQUARE + "{ h = local.Dense (x, w)  y = local.Dense (h, w) }",
            functions='<domain: "local", opset_import: ["": 18]> Dense (a, m) => (o) { o = MatMul (a, m) }',
            w=W,
        ),
        32,
    ),
    "linear regressor": (
        parse(
            "g (float[4, 4] x) => (float[4, 1] y) { y = ai.onnx.ml.LinearRegressor <coefficients = [1.0, 2.0, -3.0, 0.5], intercepts = [0.25]> (x) }"
        ),
        4,
    ),
}


def input_for(source):
    tensor = source.graph.input[0].type.tensor_type
    shape = [dim.dim_value for dim in tensor.shape.dim]
    return normal(*shape) if tensor.elem_type == 1 else np.arange(6).reshape(shape) % 4


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
@pytest.mark.parametrize("case", CASES)
def test_all_weights_are_filtered_and_many_copies_give_the_source(case, scheme):
    source, weights = CASES[case]
    x = input_for(source)
    few, many = (
        duac.opt(source, scheme=scheme, passes=[duac.EdgeReplication(copies=n)]) for n in (2, 10**13)
    )
    assert duac.size_of(few).edges == 2 * weights
    # onnxruntime's optimizer would run the quantized source with int8 activations.
    expected = session(source, GraphOptimizationLevel.ORT_DISABLE_ALL).run(None, {"x": x})[0]
    np.testing.assert_allclose(seeded_draws(duac.export(many, "seeded"), 1, x=x)[0], expected, atol=1e-4)
    assert np.abs(seeded_draws(duac.export(few, "seeded"), 5, x=x) - expected).max() > 0.05
    if case not in ("loop", "scan", "linear regressor"):
        assert_export_matches_oracle(few, x=x)


def test_each_use_of_a_tied_weight_has_its_own_filters():
    source = parse(SQUARE + "{ a = MatMul (x, w)  b = MatMul (x, w)  y = Sub (a, b) }", w=W)
    assert seeded_draws(duac.export(duac.opt(source, passes=["edge-replication"]), "seeded"), 1, x=W).any()


def test_a_draw_is_one_network_across_time_steps():
    ir = duac.opt(CASES["scan"][0], passes=["edge-replication"])
    steps = seeded_draws(duac.export(ir, "seeded"), 10, x=np.ones((4, 4), np.float32))
    assert np.all(steps == steps[:, :1]) and len(np.unique(steps[:, 0], axis=0)) > 5


@pytest.mark.parametrize("opset", range(7, defs.onnx_opset_version()))
def test_every_opset_that_onnxruntime_loads(opset):
    source, x = residual_cnn(opset), normal(2, 2, 6, 6)
    ir = duac.opt(source, passes=["edge-replication:copies=10000000000000"])
    np.testing.assert_allclose(run(duac.export(ir), x=x), run(source, x=x), atol=1e-4)


@pytest.mark.parametrize(
    ("opset", "step"),
    [
        (7, "y = Softmax <axis = 1> (h)"),
        (11, "y = Hardmax <axis = 1> (h)"),
        (7, 'y = Upsample <mode = "linear", scales = [1.0, 1.0, 2.0, 3.0]> (h)'),
        (9, 'y = Upsample <mode = "nearest"> (h, scales)'),
        (10, 'y = Resize <mode = "linear"> (h, scales)'),
        (10, 'y = Resize <mode = "nearest"> (h, shrink)'),
        (7, "y = Clip <min = -0.5> (h)"),
        (7, "y, mask = Dropout <ratio = 0.9> (h)"),
    ],
)
def test_old_operators_keep_their_meaning(opset, step):
    scales, shrink = np.array([1, 1, 2.5, 3], np.float32), np.array([1, 1, 0.7, 0.8], np.float32)
    source = parse(
        f"g (float[1, 2, 5, 4] x) => (float[A, B, C, D] y) {{ h = MatMul (x, w)  {step} }}",
        opset,
        w=W,
        scales=scales,
        shrink=shrink,
    )
    x = normal(1, 2, 5, 4)
    np.testing.assert_allclose(run(duac.export(duac.load(source), "mean"), x=x), run(source, x=x), atol=1e-6)


def test_dropout_in_training_mode_is_inert():
    source = parse(
        SQUARE + "{ h = MatMul (x, w)  y, m = Dropout (h, rate, on) }", w=W, rate=np.float32(0.5), on=True
    )
    np.testing.assert_allclose(run(duac.export(duac.load(source), "mean"), x=W), W @ W, atol=1e-5)


def test_every_node_that_cannot_be_filtered_is_named_at_once_unless_marked_reliable():
    source = parse(
        SQUARE
        + """{ [fine] h = MatMul (x, w)
            u = Cast <to = 2> (h)  [integer] i = MatMulInteger (u, q)  f = Cast <to = 1> (i)
            [fused] g = com.microsoft.TransposeMatMul (f, w)
            s = Shape (g)  r = Reshape (w, s)  [hidden] y = MatMul (g, r) }""",
        w=W,
        q=INT8,
    )
    with pytest.raises(duac.DuacError, match=r"'integer'.*'fused'.*'hidden'.*--drop-rate NAME=0"):
        duac.AttachFilters()(duac.load(source))
    marked = duac.AttachFilters(rates={"integer": 0, "fused": 0, "hid*": 0})(duac.load(source))
    assert duac.size_of(marked).edges == 16


def test_a_random_source_is_refused_with_all_its_random_nodes():
    source = parse(
        SQUARE
        + "{ [one] a = RandomNormalLike (x)  [two] b = RandomUniformLike (w)  h = MatMul (a, w)  y = Add (h, b) }",
        w=W,
    )
    with pytest.raises(duac.DuacError, match=r"itself random at 'one'.*'two'"):
        duac.AttachFilters()(duac.load(source))


def test_nodes_may_be_listed_in_any_order():
    source, x = mlp(3, 4, 2), normal(2, 3)
    expected, nodes = run(source, x=x), list(source.graph.node)[::-1]
    del source.graph.node[:]
    source.graph.node.extend(nodes)
    np.testing.assert_allclose(run(duac.export(duac.load(source), "mean"), x=x), expected, atol=1e-6)


def test_weights_that_are_not_finite_are_refused():
    with pytest.raises(duac.DuacError, match="'bad' hold NaN"):
        duac.load(parse(SQUARE + "{ [bad] y = MatMul (x, w) }", w=W * np.nan))
