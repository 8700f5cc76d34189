import numpy as np
import pytest

import duacompiler as duac
from duacompiler.checking.faithful import require_faithful
from duacompiler.importing.importer import import_model
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.onnx_file import OnnxFile
from tests.networks import mlp, normal, parse

W = normal(6, 5)


def compare(source, other, examples=None):
    require_faithful(OnnxFile.load(source), import_model(OnnxFile.load(other)), examples, "cpu")


def masked(w, value):
    text = "g (float[N, T, 6] x) => (float[N, T, 5] y) { z = MatMul (x, w)  t = Tanh (z)  y = Add (t, m) }"
    return parse(text, w=w, m=np.float32([0, 0, 0, 0, value]))


@pytest.mark.parametrize("mask", [0, -1e9, -np.inf])
@pytest.mark.parametrize("examples", [None, Examples({"x": normal(3, 1, 2, 6)})])
def test_a_change_of_a_fifth_of_a_percent_is_noticed_beside_any_mask(mask, examples):
    compare(masked(W, mask), masked(W, mask), examples)
    with pytest.raises(duac.DuacError, match="output 'y' changes by"):
        compare(masked(W, mask), masked(W * np.float32(1.002), mask), examples)


def test_infinities_must_be_equal():
    with pytest.raises(duac.DuacError, match="output 'y' changes by inf"):
        compare(masked(W, -np.inf), masked(W, np.inf))


def test_labels_are_compared_on_made_up_tokens():
    def labeler(op):
        return parse(f"g (int64[N, T] x) => (int64[N, T] k) {{ e = Gather (w, x)  k = {op} <axis = 2, keepdims = 0> (e) }}", w=W)  # fmt: skip

    compare(labeler("ArgMax"), labeler("ArgMax"))
    with pytest.raises(duac.DuacError, match="output 'k' changes in 28 of 28 values"):
        compare(labeler("ArgMax"), labeler("ArgMin"))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_rounding_is_no_change(dtype):
    assert duac.load(mlp(*[24] * 12, dtype=dtype)).network.outputs[0].dtype == np.dtype(dtype).name


def test_opt_refuses_an_old_scan_that_has_no_equal_in_later_opsets():
    # Before opset 9, Scan has an axis of examples.
    scan = """g (float[2, 3, 6] x, float[2, 5] s) => (float[2, 5] y) {
        h = MatMul (x, w)
        y = Scan <num_scan_inputs = 1, body = b (float[5] a, float[5] v) => (float[5] c) { c = Add (a, v) }> ("", s, h)
    }"""
    with pytest.raises(duac.DuacError, match="again at opset 18"):
        duac.opt(parse(scan, 8, w=W), passes=["edge-replication:copies=2"])


def test_an_output_whose_shape_depends_on_the_data_is_compared_but_not_compiled():
    text = "g (float[N, 6] x) => (int64[2, K] found) { z = MatMul (x, w)  r = Relu (z)  found = NonZero (r) }"
    duac.load(parse(text, w=W))
    with pytest.raises(duac.DuacError, match=r"output 'found' depends on.*without that output"):
        duac.compile(parse(text, w=W), data=normal(400, 6))
