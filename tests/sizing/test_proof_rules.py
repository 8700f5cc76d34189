"""Each rule of the proof against onnxruntime, over the attributes of its operator.

A case is one node, whose input lies in a box and has an error. It may be refused only where its test says so.
"""

import numpy as np
import onnxruntime as ort
import pytest
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import duacompiler as duac
from duacompiler.sizing.proving import intervals, proof
from duacompiler.sizing.proving.intervals import Bound
from tests.networks import normal, session

EXAMPLES = settings(max_examples=60)


def single(op, shape, constants=(), outputs=1, dtype=np.float32, **attributes):
    """`op(x, *constants)`. The constant "x" is the input again, and None is an operand left out."""
    names = [c if isinstance(c, str) else "" if c is None else f"c{k}" for k, c in enumerate(constants)]
    tensors = [
        numpy_helper.from_array(np.asarray(c), n)
        for n, c in zip(names, constants, strict=True)
        if n[:1] == "c"
    ]
    results, kind = [f"y{k}" for k in range(outputs)], helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], results, "subject", **attributes)],
        "g",
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_tensor_value_info(name, attributes.get("to", kind), None) for name in results],
        tensors,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def assert_sound(model, may_refuse=False, scale=3.0):
    """Corners and samples of a random box stay in the intervals, and their neighbors within the error."""
    port, rng = model.graph.input[0].type.tensor_type, np.random.default_rng(0)
    shape, dtype = [d.dim_value for d in port.shape.dim], helper.tensor_dtype_to_np_dtype(port.elem_type)
    middle, radius = scale * rng.normal(size=shape), rng.choice([0, 0.01, 2], shape)
    low, high = ((middle + sign * radius).astype(dtype).astype(float) for sign in (-1, 1))
    error = rng.choice([0, 0.01, 0.5], shape)
    try:
        loaded = session(model)
        runs = all(y.size for y in loaded.run(None, {"x": low.astype(dtype)}))
    except (
        ort.capi.onnxruntime_pybind11_state.Fail,
        ort.capi.onnxruntime_pybind11_state.InvalidArgument,
        ort.capi.onnxruntime_pybind11_state.RuntimeException,
    ):
        runs = False
    if not runs:
        reject()
    try:
        prover = proof.Proof(duac.load(model), proof.Domain({"x": low}, {"x": high}, {"x": dtype.name}))
    except duac.DuacError as refusal:
        assert may_refuse and "'subject'" in str(refusal), refusal
        return
    bounds = prover._bounds(prover.model, lambda edge, x: 0.0, {"x": Bound(low, high, error)})
    for trial in range(24):
        share = trial if trial < 2 else rng.random(shape).round() if trial % 2 else rng.random(shape)
        x = (low + share * (high - low)).astype(dtype)
        moved = (x + error * (rng.choice([-1, 1], shape) if trial > 5 else (-1) ** (trial // 2))).astype(
            dtype
        )
        moved = np.where(np.abs(moved.astype(float) - x) > error, np.nextafter(moved, x), moved)
        for out, y, other in zip(
            loaded.get_outputs(), *(loaded.run(None, {"x": v}) for v in (x, moved)), strict=True
        ):
            bound, slack = bounds[out.name], 1e-5 * (1 + np.abs(y.astype(float)).max())
            assert bound.low.shape == bound.error.shape == y.shape
            assert np.all((bound.low - slack <= y) & (y <= bound.high + slack))
            assert np.all(np.abs(other.astype(float) - y) <= bound.error + slack)


@st.composite
def windows(draw, dilated=True):
    """The places of an input, and the attributes of a window on it."""
    rank = draw(st.integers(1, 3))

    def each(least, most, count=rank):
        return [draw(st.integers(least, most)) for _ in range(count)]

    attributes = {"kernel_shape": each(1, 3), "strides": each(1, 4)}
    if dilated and draw(st.booleans()):
        attributes["dilations"] = each(1, 2)
    mode = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    pads = [
        min(pad, size - 1)
        for pad, size in zip(each(0, 2, 2 * rank), attributes["kernel_shape"] * 2, strict=True)
    ]
    return each(5, 8), attributes | ({"pads": pads} if mode == "NOTSET" else {"auto_pad": mode})


def is_corner(places, attributes, transposed=False):
    """SAME padding that is negative or dilated, where runtimes go their own ways."""
    if not attributes.get("auto_pad", "").startswith("SAME"):
        return False
    sizes = zip(places, attributes["kernel_shape"], attributes["strides"], strict=True)
    negative = any(k < (s if transposed else (n - 1) % s + 1) for n, k, s in sizes)
    return negative or max(attributes.get("dilations", [1])) > 1


@EXAMPLES
@given(windows(), st.sampled_from([1, 2]), st.booleans())
def test_convolutions(window, groups, biased):
    places, attributes = window
    operands = [normal(4, 2 // groups, *attributes["kernel_shape"]), *[normal(4)] * biased]
    model = single("Conv", [1, 2, *places], operands, group=groups, **attributes)
    assert_sound(model, is_corner(places, attributes))


@EXAMPLES
@given(windows(), st.sampled_from([1, 2]), st.integers(0, 1), st.none() | st.integers(-3, 1))
def test_transposed_convolutions(window, groups, extra, change):
    places, attributes = [size - 3 for size in window[0]], window[1]
    attributes = attributes | {"output_padding": [min(extra, s - 1) for s in attributes["strides"]]}
    if change is not None:
        sizes = zip(places, attributes["kernel_shape"], attributes["strides"], strict=True)
        attributes["output_shape"] = [max(1, (n - 1) * s + k + change) for n, k, s in sizes]
    operands = [normal(2, 3, *attributes["kernel_shape"]), normal(3 * groups)]
    model = single("ConvTranspose", [1, 2, *places], operands, group=groups, **attributes)
    assert_sound(model, is_corner(places, attributes, transposed=True))


@EXAMPLES
@given(windows(), st.integers(0, 1), st.integers(0, 1))
def test_average_pools(window, ceil_mode, with_padding):
    places, attributes = window
    model = single(
        "AveragePool", [1, 2, *places], ceil_mode=ceil_mode, count_include_pad=with_padding, **attributes
    )
    assert_sound(model, is_corner(places, attributes))


@EXAMPLES
@given(windows(), st.integers(0, 1), st.sampled_from([np.float16, np.float32, np.float64]))
def test_max_pools(window, ceil_mode, dtype):
    places, attributes = window
    model = single("MaxPool", [1, 2, *places], dtype=dtype, ceil_mode=ceil_mode, **attributes)
    assert_sound(model, is_corner(places, attributes))


PLAIN = "Relu Tanh Softplus Softsign Atan Sigmoid Erf Abs Sin Cos Neg Gelu Mish HardSwish Identity"


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("op", [*PLAIN.split(), "GlobalAveragePool", "GlobalMaxPool"])
def test_operators_without_attributes(op, dtype):
    assert_sound(single(op, [1, 40, 9], dtype=dtype), scale=1.5)


@given(st.sampled_from(["LeakyRelu", "Elu", "HardSigmoid"]), st.floats(-2, 3, width=16), st.floats(-1, 1))
def test_activations_with_a_slope(op, alpha, beta):
    more = {"beta": beta} if op == "HardSigmoid" else {}
    assert_sound(single(op, [1, 200], alpha=alpha, **more), may_refuse=alpha < 0)


def test_gelu_by_tanh():
    assert_sound(single("Gelu", [1, 400], approximate="tanh"), scale=1.5)


@given(st.lists(st.none() | st.floats(-4, 4, width=32).map(np.float32), max_size=2))
def test_clip(ends):
    assert_sound(single("Clip", [1, 60], ends))


@EXAMPLES
@given(
    st.sampled_from(["Add", "Sub", "Mul", "Div", "Sum", "PRelu"]),
    st.sampled_from([(), (1,), (4,), (3, 1), (1, 3, 4), (2, 1, 1, 4), "x"]),
    st.sampled_from([np.float16, np.float32, np.float64]),
    st.booleans(),
)
def test_arithmetic_with_broadcasting(op, other, dtype, swapped):
    assume(op != "PRelu" or (other != (2, 1, 1, 4) and dtype != np.float64))
    model = single(
        op, [1, 3, 4], [other if other == "x" else np.asarray(2 * normal(*other), dtype)], dtype=dtype
    )
    if swapped:
        model.graph.node[0].input.reverse()
    assert_sound(model, may_refuse=op in ("Div", "PRelu") and (swapped or other == "x"))


AXIS = st.integers(-3, 2)
MOVES = st.one_of(
    st.builds(lambda perm: ("Transpose", [], {"perm": perm}), st.permutations([0, 1, 2])),
    st.builds(lambda axis: ("Flatten", [], {"axis": axis}), AXIS),
    st.builds(lambda axis: ("Unsqueeze", [[axis]], {}), AXIS),
    st.builds(lambda axis: ("Concat", ["x", normal(1, 4, 6)], {"axis": axis}), AXIS),
    st.builds(
        lambda axis: ("Split", [], {"axis": axis, "num_outputs": 2, "outputs": 2}), st.sampled_from([1, -1])
    ),
    st.builds(
        lambda *ends: ("Slice", [[n] for n in ends], {}),
        st.integers(-7, 2),
        st.integers(-2, 9),
        AXIS,
        st.sampled_from([1, 2]),
    ),
    st.builds(lambda step: ("Slice", [[5], [-9], [2], [step]], {}), st.integers(-3, -1)),
    st.builds(
        lambda at, axis: ("Gather", [at], {"axis": axis}), st.sampled_from([-1, [0, 0], [[-1], [0]]]), AXIS
    ),
    st.sampled_from(
        [
            ("Reshape", [[0, -1, 2]], {}),
            ("Squeeze", [], {}),
            ("Expand", [[3, 1, 1]], {}),
            ("Tile", [[2, 1, 2]], {}),
        ]
    ),
    st.builds(lambda to: ("Cast", [], {"to": to}), st.sampled_from([1, 10, 11])),
)


@EXAMPLES
@given(MOVES)
def test_moves_and_casts(move):
    op, operands, attributes = move
    assert_sound(single(op, [1, 4, 6], operands, **attributes))


@pytest.mark.parametrize(
    ("op", "mode"), [("DepthToSpace", "DCR"), ("DepthToSpace", "CRD"), ("SpaceToDepth", None)]
)
def test_moves_between_depth_and_space(op, mode):
    assert_sound(single(op, [1, 8, 2, 4], blocksize=2, mode=mode))


@given(
    st.sampled_from(["constant", "reflect", "edge", "wrap"]),
    st.lists(st.integers(-1, 2), min_size=4, max_size=4),
    st.none() | st.floats(-9, 9, width=32).map(np.float32),
)
def test_pads(mode, pads, value):
    assert_sound(single("Pad", [1, 5, 6], [pads, value, [1, -1]], mode=mode))


@given(
    st.sampled_from(["ReduceSum", "ReduceMean"]),
    st.sets(st.integers(0, 2)),
    st.integers(0, 1),
    st.integers(0, 1),
)
def test_reductions(op, axes, keepdims, noop):
    axes = np.array(sorted(axes), np.int64)
    assert_sound(single(op, [2, 3, 4], [axes], keepdims=keepdims, noop_with_empty_axes=noop))


@given(st.lists(st.integers(1, 3), max_size=3), st.sampled_from([None, 1e-9, 0.5]))
def test_batch_normalization(places, epsilon):
    operands = [normal(3), normal(3, seed=1), normal(3, seed=2), normal(3, seed=3) ** 2]
    assert_sound(single("BatchNormalization", [1, 3, *places], operands, epsilon=epsilon))


@given(st.sampled_from(["Softmax", "LogSoftmax"]), st.none() | AXIS, st.sampled_from([0.1, 3, 900]))
def test_softmax(op, axis, scale):
    assert_sound(single(op, [2, 3, 4], axis=axis), scale=scale)


@given(
    st.sampled_from(["MatMul", "Gemm"]), st.integers(0, 1), st.integers(0, 1), st.sampled_from([1.0, -0.5])
)
def test_dense_layers(op, first, second, factor):
    attributes = (
        {"transA": first, "transB": second, "alpha": factor, "beta": 2 * factor} if op == "Gemm" else {}
    )
    assert_sound(single(op, [4, 4], [normal(4, 4), *[normal(4)] * (op == "Gemm")], **attributes))


def test_the_oracle_exposes_a_rule_that_is_too_tight(monkeypatch):
    monkeypatch.setattr(intervals, "lipschitz", lambda layer: 0.2)
    with pytest.raises(AssertionError):
        assert_sound(single("Sigmoid", [1, 400]))
