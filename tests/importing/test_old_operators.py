"""An old file keeps its meaning. The oracle is onnxruntime on that file."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duacompiler as duac
from duacompiler.importing.importer import import_model
from duacompiler.runtime.onnx_file import OnnxFile
from tests.networks import normal, parse, run


def assert_kept(step, opset, dtype=np.float32, shape="[1, 2, 5, 4]", **tensors):
    kind = {np.float16: "float16", np.float32: "float"}[dtype]
    text = f"g ({kind}{shape} x) => ({kind}[A, B, C, D] y) {{ h = MatMul (x, w)  {step} }}"
    source, x = parse(text, opset, w=normal(4, 4, dtype=dtype), **tensors), normal(1, 2, 5, 4, dtype=dtype)
    found = run(duac.export(import_model(OnnxFile.load(source)), "mean"), x=x)
    np.testing.assert_allclose(found, run(source, x=x), atol=1e-5 if dtype == np.float32 else 2e-2)


@given(
    scales=st.lists(st.sampled_from([0.4, 0.5, 0.7, 1, 1.3, 2, 2.5]), min_size=2, max_size=2),
    mode=st.sampled_from(["nearest", "linear"]),
    computed=st.booleans(),
)
def test_resize_rounds_each_axis_its_own_way(scales, mode, computed):
    step = f'r = Abs (s)  y = Resize <mode = "{mode}"> (h, {"r" if computed else "s"})'
    assert_kept(step, 10, s=np.float32([1, 1, *scales]))


@given(sizes=st.lists(st.integers(1, 12), min_size=2, max_size=2))
def test_tensorflows_nearest_points(sizes):
    step = 'y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor"> (h, e, e, s)'
    assert_kept(step, 11, e=np.float32([]), s=np.array([1, 2, *sizes]))


def test_a_node_that_cannot_be_upgraded_is_named():
    with pytest.raises(duac.DuacError, match=r"7: at the node 'y' \(BatchNormalization\): Attribute spatial"):
        assert_kept("y = BatchNormalization <spatial = 0> (h, c, c, c, c)", 7, c=normal(2, 5, 4))


@pytest.mark.parametrize("state", [False, True])
def test_a_scan_with_an_axis_of_examples_is_named(state):
    body = "b (a, r) => (n) { n = Add (a, r) }" if state else "b (r) => (n) { n = Tanh (r) }"
    step = f'[steps] y = Scan <num_scan_inputs = 1, body = {body}> ("", {"s, " * state}h)'
    with pytest.raises(duac.DuacError, match=r"8: the node 'steps' \(Scan\) has an axis of examples"):
        assert_kept(step, 8, s=normal(1, 5, 4))


DROPOUT = "[drop] d, m = Dropout (h)"
MASKED = f"{DROPOUT}  c = Cast <to = 1> (m)  y = Mul (d, c)"


@pytest.mark.parametrize(
    ("opset", "step"),
    [
        (7, f"{DROPOUT}  y = Mul (d, m)"),
        (9, "[drop] d, y = Dropout (h)"),
        (10, MASKED),
        (11, f"y = If <then_branch = a () => (y) {{ {MASKED} }}, else_branch = b () => (q) {{ q = Neg (h) }}> (yes)"),
    ],
)  # fmt: skip
def test_an_old_dropout_whose_mask_is_read_is_named(opset, step):
    with pytest.raises(duac.DuacError, match=r"the mask of the node 'drop' \(Dropout\) is read"):
        assert_kept(step, opset, yes=True)


@pytest.mark.parametrize(
    ("opset", "step"), [(12, MASKED), (10, f"{DROPOUT}  s = Shape (m)  y = Reshape (d, s)")]
)
def test_a_mask_may_be_read_where_it_keeps_its_meaning(opset, step):
    assert_kept(step, opset)


@given(
    op=st.sampled_from(["Softmax", "LogSoftmax", "Hardmax"]),
    axis=st.integers(-4, 3),
    opset=st.sampled_from([7, 11, 12]),
    shape=st.sampled_from(["[1, 2, 5, 4]", "[]"]),
)
def test_the_softmax_family_flattens(op, axis, opset, shape):
    assert_kept(f"y = {op} <axis = {axis if opset > 10 else axis % 4}> (h)", opset, shape=shape)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("opset", "step"),
    [
        (7, "y = Clip <min = -0.5, max = 0.75> (h)"),
        (10, "y = Clip <max = 1e30> (h)"),
        (9, "y = Pad <pads = [0, 0, 1, 0, 0, 0, 2, 1], value = 1.5> (h)"),
        (10, 'y = Pad <pads = [0, 0, 1, 0, 0, 0, 2, 1], mode = "reflect"> (h)'),
        (7, 'y = Upsample <scales = [1.0, 1.0, 1.5, 3.0]> (h)'),
        (7, "y = Dropout <ratio = 0.3> (h)"),
        (7, "y = ImageScaler <scale = 0.5, bias = [1.0, -2.0]> (h)"),
        (8, "y = Affine <alpha = 0.5, beta = 1.0> (h)"),
        (9, "y = Slice <starts = [1], ends = [3], axes = [2]> (h)"),
        (9, "y, i = TopK <k = 2> (h)"),
        (11, "y, z = Split <axis = 3> (h)"),
        (11, "y = ReduceSum <axes = [1]> (h)"),
        (7, "y = BatchNormalization (h, c, c, c, c)"),
        (7, "y = AveragePool <kernel_shape = [2, 2], pads = [1, 1, 0, 0]> (h)"),
        (9, "y = ThresholdedRelu <alpha = 0.5> (h)"),
        (12, "y = LayerNormalization <axis = -1> (h, g)"),
        (12, "y = SimplifiedLayerNormalization <axis = -1> (h, g)"),
        (11, "u = com.microsoft.Gelu (h)  y = Softmax <axis = 2> (u)"),
        (9, "u = com.microsoft.Gelu (h)  y = Clip <min = 0.25> (u)"),
        (10, "y = If <then_branch = a () => (p) { p = Softmax <axis = 1> (h) }, else_branch = b () => (q) { q = Clip <min = 0.0> (h) }> (yes)"),
    ],
)  # fmt: skip
def test_old_operators_in_each_float_type(opset, step, dtype):
    assert_kept(step, opset, dtype, c=np.array([0.5, 2], dtype), g=normal(4, dtype=dtype), yes=True)


@given(left=st.booleans(), right=st.booleans(), shape=st.sampled_from(["[1, 2, 5, 4]", "[]"]))
def test_a_fused_product_is_taken_apart(left, right, shape):
    step = f"y = com.microsoft.FusedMatMul <transA = {left:d}, transB = {right:d}, alpha = 0.5> (h, v)"
    v = normal(5 if left else 4, 3)
    assert_kept(step, 17, shape=shape, v=v.T if right else v)
