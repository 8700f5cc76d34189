"""Each stored constant gets filters, is refused by name, or is listed as reliable."""

import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from onnxruntime import GraphOptimizationLevel

import duacompiler as duac
from duacompiler.reports.sizes import assumed_reliable
from tests.networks import normal, parse, run, seeded_draws, session

TOKENS, ROWS, MAPS = "int64[2, 3] x", "float[2, 5] x", "float[2, 5, 3] x"
FEEDS = {TOKENS: np.array([[0, 4, 2], [1, 3, 3]]), ROWS: normal(2, 5), MAPS: normal(2, 5, 3)}
W, HALF = normal(5, 3), np.float32(0.5)
SMALL = np.arange(15).reshape(5, 3) % 7 + 1
ANGLES = np.outer(np.arange(5), [1, 0.3, 0.1]).astype(np.float32)
STORED = {
    **{"w": W, "u": normal(3, 3), "v": W[:, 0], "c": W[0], "half": HALF, "flat": W.ravel()},
    **{"one": [1], "two": [2], "last": [-1], "zero": [0], "five": 5, "pair": np.float32([0, 1])},
    **{"q": SMALL.astype(np.int8), "wide": SMALL, "cos": np.cos(ANGLES), "sin": np.sin(ANGLES)},
    **{"keep": np.tri(5, 3, dtype=np.float32), "never": np.triu(np.full((5, 3), -np.inf, np.float32), 1)},
}


def network(port, body, **more):
    used = {name: value for name, value in STORED.items() if re.search(rf"[( ]{name}[,)]", body)}
    source = parse(f"g ({port}) => (float y) {{ {body} }}", 21, **used | more)
    source.graph.output[0].type.tensor_type.ClearField("shape")
    return source


def assert_filtered(source, x, weights, scheme="dropconnect"):
    few, many = (
        duac.opt(source, scheme=scheme, passes=[duac.EdgeReplication(copies=n)]) for n in (1, 10**13)
    )
    assert duac.size_of(few).edges == weights
    expected = session(source, GraphOptimizationLevel.ORT_DISABLE_ALL).run(None, {"x": x})[0]
    np.testing.assert_allclose(run(duac.export(many, "mean"), x=x), expected, atol=1e-4, rtol=1e-5)
    assert np.abs(seeded_draws(duac.export(few, "seeded"), 5, x=x) - expected).max() > 0.05


SPREAD = "s = Unsqueeze (x, two)"
FILTERED = {
    "dequantized": (TOKENS, "e = Gather (q, x)  y = DequantizeLinear (e, half)", 15),
    "dequantized by column": (TOKENS, "e = Gather (q, x)  y = DequantizeLinear <axis = 2> (e, c)", 15),
    "scaled by row": (
        TOKENS,
        "e = Gather (q, x) f = Cast <to = 1> (e) s = Gather (v, x) t = Unsqueeze (s, two) y = Mul (f, t)",
        15,
    ),
    "a value per token": (TOKENS, "y = Gather (v, x)", 5),
    "elements": (TOKENS, "y = GatherElements (w, x)", 15),
    "nd": (TOKENS, f"{SPREAD} e = GatherND (q, s)  y = Cast <to = 1> (e)", 15),
    "sliced by the input": (
        TOKENS,
        "m = ReduceMin <keepdims = 0> (x) a = Add (m, one) b = Add (a, two) y = Slice (w, a, b)",
        15,
    ),
    "one-hot": (TOKENS, "h = OneHot (x, five, pair)  y = MatMul (h, w)", 15),
    "sum of products": (ROWS, f"{SPREAD} p = Mul (s, w)  y = ReduceSum (p, one)", 15),
    "mean of quotients": (ROWS, f"{SPREAD} p = Div (s, w)  y = ReduceMean (p, one)", 15),
    "maximum of products": (ROWS, f"{SPREAD} p = Mul (w, s)  y = ReduceMax (p, one)", 15),
    "dot product": (ROWS, "p = Mul (x, v)  h = Mul (p, half)  y = ReduceSum (h, last)", 5),
    "outer product": (ROWS, f"{SPREAD} y = Mul (s, c)", 3),
    "outer einsum": (ROWS, 'y = Einsum <equation = "ni,io->nio"> (x, w)', 15),
    "elementwise matrix": (MAPS, "y = Mul (x, w)", 15),
    "chosen and summed": (
        ROWS,
        f"{SPREAD} b = Greater (s, half) p = Where (b, w, half) y = ReduceSum (p, one)",
        15,
    ),
    "shifted by the input": (ROWS, "m = ReduceMean (x)  k = Add (w, m)  y = MatMul (x, k)", 15),
    "cast like the input": (ROWS, "k = CastLike (q, x)  y = MatMul (x, k)", 15),
    "the input as kernel": (MAPS, "m = Unsqueeze (w, zero)  y = Conv (m, x)", 15),
}
REFUSED = {
    "moved before its cast": (TOKENS, "[it] e = Gather (q, x)  t = Transpose (e)  y = Cast <to = 1> (t)"),
    "squared before its cast": (TOKENS, "[it] e = Gather (wide, x)  t = Mul (e, e)  y = Cast <to = 1> (t)"),
    "integer layer": (
        TOKENS,
        "s = Unsqueeze (x, one) [it] p = Mul (s, wide) t = ReduceSum (p, two) y = Cast <to = 1> (t)",
    ),
    "chosen by the input": (
        ROWS,
        "m = ReduceMax (x) b = Greater (m, half) k = Where (b, w, cos) [it] y = MatMul (x, k)",
    ),
    "shaped by a run": (
        ROWS,
        "n = Shape <start = 1> (x) s = Concat <axis = 0> (n, last) k = Reshape (flat, s) [it] y = MatMul (x, k)",
    ),
    "expanded by a run": (MAPS, "s = Shape (x) k = Expand (w, s) [it] p = Mul (x, k) y = ReduceSum (p, one)"),
    "table cut by a run": (
        TOKENS,
        "n = Shape <start = 1> (x) k = Slice (w, zero, n, one) [it] y = Gather (k, x)",
    ),
    "packed": (
        ROWS,
        "[it] y = com.microsoft.MatMulBnb4 <K = 5, N = 3, block_size = 16, quant_type = 1> (x, flat, c)",
    ),
}
RELIABLE = {
    "gains (3 values)": "p = Mul (h, c)  y = ReduceMean (p, one)",
    "gains (15 values)": "n = MeanVarianceNormalization <axes = [1, 2]> (h)  y = Mul (n, w)",
    "gains (30 values)": "a = Mul (h, cos)  n = Neg (h)  b = Mul (n, sin)  y = Add (a, b)",
    "masks (15 values)": "p = Mul (h, keep)  y = ReduceSum (p, last)",
    "added tables, such as positions (15 values)": "k = Add (h, w)  t = Transpose <perm = [0, 2, 1]> (k)  y = MatMul (x, t)",
    "normalization (3 values)": "y = LayerNormalization (h, c)",
}


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
@pytest.mark.parametrize("case", FILTERED)
def test_a_weight_gets_filters_however_it_is_spelled(case, scheme):
    port, body, weights = FILTERED[case]
    assert_filtered(network(port, body), FEEDS[port], weights, scheme)


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int16", "int64", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
)
def test_a_table_of_any_type_gets_filters(dtype):
    source = network(TOKENS, "e = Gather (t, x)  y = Cast <to = 1> (e)", t=SMALL.astype(dtype))
    plain = duac.AttachFilters()(duac.load(source))
    assert duac.size_of(plain).edges == 15
    mean = run(duac.export(duac.load(source), "mean"), x=FEEDS[TOKENS])
    np.testing.assert_array_equal(mean, SMALL[FEEDS[TOKENS]])


@pytest.mark.parametrize(
    "dtype",
    [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16],
)
def test_narrow_types_may_stand_between_constant_operators(dtype):
    steps = "n = QuantizeLinear (w, half, z)  k = DequantizeLinear (n, half, z)"
    if dtype is ml_dtypes.bfloat16:
        steps = "n = CastLike (w, z)  k = Cast <to = 1> (n)"
    assert_filtered(network(ROWS, steps + " y = MatMul (x, k)", z=np.zeros((), dtype)), FEEDS[ROWS], 15)


def test_a_proof_reads_a_gain_that_passed_through_int4():
    body = "h = MatMul (x, w)  n = QuantizeLinear (c, half, z)  k = DequantizeLinear (n, half, z)  y = Mul (h, k)"
    source = network(ROWS, body, z=np.zeros((), ml_dtypes.int4))
    mean = run(duac.export(duac.load(source), "mean"), x=FEEDS[ROWS])
    np.testing.assert_allclose(mean, FEEDS[ROWS] @ W * np.round(W[0] * 2) / 2, atol=1e-5)
    assert duac.compile(source, epsilon=1.0, range=(0, 1), prove=True).report.passed


def test_a_narrow_table_may_be_computed():
    body = "t = Cast <to = 16> (w)  e = Gather (t, x)  y = Cast <to = 1> (e)"
    assert_filtered(network(TOKENS, body), FEEDS[TOKENS], 15)


def test_a_long_chain_of_constant_operators_is_followed():
    steps = " ".join(f"k{k + 1} = Neg (k{k})" for k in range(1200))
    model = duac.load(network(ROWS, steps + " y = MatMul (x, k1200)", k0=W))
    np.testing.assert_array_equal(model.network.nodes[0].weight, W)


@pytest.mark.parametrize("case", REFUSED)
def test_other_weights_are_refused_by_name(case):
    with pytest.raises(duac.DuacError, match=r"weights of 'it' \(\w+\) cannot be filtered"):
        duac.AttachFilters()(duac.load(network(*REFUSED[case])))


@pytest.mark.parametrize("entry", RELIABLE)
def test_gains_masks_and_positions_stay_reliable_and_are_listed(entry):
    plain = duac.AttachFilters()(duac.load(network(MAPS, "h = MatMul (x, u) " + RELIABLE[entry])))
    assert duac.size_of(plain).edges == 9
    assert entry in assumed_reliable(plain, plain)


def test_tables_of_indices_and_masks_are_no_weights():
    body = "i = Gather (wide, x)  e = Gather (t, i)  m = Gather (never, x)  y = Add (e, m)"
    plain = duac.AttachFilters()(duac.load(network(TOKENS, body, t=normal(8))))
    assert duac.size_of(plain).edges == 8
    assert {"masks (15 values)", "shapes and indices (15 values)"} <= set(assumed_reliable(plain, plain))


def test_a_mask_that_is_cut_to_length_is_no_weight():
    body = """h = MatMul (x, u)  n = Shape <start = 1, end = 2> (x)  m = Slice (keep, zero, n)
        p = Mul (h, m)  y = ReduceSum (p, last)"""
    plain = duac.AttachFilters()(duac.load(network(MAPS, body)))
    assert "masks (15 values)" in assumed_reliable(plain, plain)


def test_peepholes_are_listed():
    tensors = {"i": normal(1, 8, 3), "r": normal(1, 8, 2), "b": normal(1, 16), "p": normal(1, 6)}
    source = network(MAPS, 'y = LSTM <hidden_size = 2> (x, i, r, b, "", "", "", p)', **tensors)
    plain = duac.AttachFilters()(duac.load(source))
    assert assumed_reliable(plain, plain)[-3:] == (
        "biases (16 values)",
        "LSTM peepholes (6 values)",
        "a total of 22 of the 62 stored values",
    )


STEPS = {
    "MatMul ({}, {})": [(3, 3)],
    "Add ({}, {})": [(), (3,), (5, 3)],
    "Mul ({}, {})": [(), (3,), (5, 1), (5, 3)],
    "Div ({}, {})": [(3,), (5, 3)],
    "PRelu ({}, {})": [(3,)],
    "Max ({}, {})": [(), (5, 3)],
    "LayerNormalization ({}, {})": [(3,)],
}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([(s, shape) for s in STEPS for shape in STEPS[s]]), max_size=6), st.booleans()
)
def test_the_list_accounts_for_every_stored_value(steps, mark):
    tensors = {f"k{k}": normal(*shape, seed=k) for k, (_, shape) in enumerate(steps)}
    lines = [f"h{k + 1} = " + step.format(f"h{k}", f"k{k}") for k, (step, _) in enumerate(steps)]
    body = f"[first] h0 = MatMul (x, a) {' '.join(lines)} y = MatMul (h{len(steps)}, b)"
    tensors |= {"a": normal(3, 3), "b": normal(3, 2)}
    plain = duac.AttachFilters(rates={"first": 0} if mark else {})(duac.load(network(MAPS, body, **tensors)))
    *entries, total = assumed_reliable(plain, plain)
    listed = sum(map(int, re.findall(r"\((\d+) values?\)", " ".join(entries))))
    stored = sum(value.size for value in tensors.values())
    assert listed + duac.size_of(plain).edges == stored
    assert total == f"a total of {listed} of the {stored} stored values"
    assert ("the layer 'first' (9 values)" in entries) == mark


@pytest.mark.parametrize(
    ("port", "body"),
    [
        (ROWS, "y = Gemm (x, w, m)"),
        (ROWS, "h = MatMul (x, w)  s = Add (m, h)  y = Softmax (s)"),
        (MAPS, "y = Conv (x, k, m)"),
    ],
)
def test_an_infinite_mask_stays_as_it_is(port, body):
    source = network(port, body, m=np.float32([0.5, -np.inf, 0]), k=normal(3, 5, 1))
    x = FEEDS[port]
    np.testing.assert_allclose(run(duac.export(duac.load(source), "mean"), x=x), run(source, x=x), atol=1e-6)


@pytest.mark.parametrize("body", ["y = MatMul (x, k)", f"{SPREAD} p = Mul (s, k)  y = ReduceSum (p, one)"])
def test_an_infinite_weight_is_refused(body):
    with pytest.raises(duac.DuacError, match="NaN or infinity"):
        duac.load(network(ROWS, body, k=np.where(SMALL == 2, np.inf, W)))


def test_a_foreign_operator_with_a_tensor_attribute_is_refused():
    source = network(ROWS, "[it] y = com.microsoft.Dense (x)")
    source.graph.node[0].attribute.append(
        helper.make_attribute("kernel", helper.make_tensor("kernel", 1, W.shape, W.ravel()))
    )
    with pytest.raises(duac.DuacError, match="weights of 'it'"):
        duac.AttachFilters()(duac.load(source))
