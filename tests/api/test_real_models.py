"""Models from other projects, judged by code that knows only onnxruntime."""

import numpy as np
import onnxruntime as ort
import pytest

import duacompiler as duac
from tests.networks import session, sound

SMALL = [
    *("acasxu_1_1_matlab", "iris_mlp_torch", "mnist_attention_tf", "mnist_cnn_keras_nhwc", "mnist_cntk"),
    *("mnist_dropout_node", "mnist_leaky_relu", "mnist_lenet_300_200_100", "mnist_logreg_zipmap"),
    *("mnist_relu_2x10", "mnist_sigmoid_2x5", "mnist_sigmoid_keras", "mnist_softmax_head"),
    *("rl_godot_lander_sb3", "taxinet_tf"),
]
LARGE = ["dronet_residual_bn", "gtcrn_gru_convtranspose", "squeezenet_fp16_caffe2", "vad_lstm_if"]


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
@pytest.mark.parametrize("name", SMALL + LARGE)
def test_a_real_model_passes(real_model, name, scheme):
    """Small batches keep this quick. benchmarks/real_models.py compiles the same models with the defaults."""
    path, data, _ = real_model(name)
    data = sound(200) if name == "vad_lstm_if" else data and np.load(data)[:400]
    if name in LARGE[:3]:  # A few dozen rows, where the compiler would make up hundreds
        rng, ports = np.random.default_rng(0), duac.load(path).network.inputs
        data = {p.name: rng.random((48, *(n if isinstance(n, int) else 1 for n in p.shape))) for p in ports}
    easier = {"batch": 1, "delta": 0.25, "draws": 60} if name in LARGE else {"batch": 4, "draws": 300}
    assert duac.compile(path, scheme=scheme, data=data, **easier).passed


def test_a_source_that_samples_is_refused_by_name(real_model):
    with pytest.raises(duac.DuacError, match=r"'Multinomial_55'.*'Multinomial_61'"):
        duac.compile(real_model("rl_mlagents_volleyball")[0])


def failure_rate(source, compiled, x, epsilon, draws=500):
    """Every run of a default session is a new draw, here on a new batch of 32."""
    ort.set_seed(0)
    original, random, rng = (
        session(source),
        ort.InferenceSession(compiled.SerializeToString()),
        np.random.default_rng(0),
    )
    name = original.get_inputs()[0].name
    expected = original.run(None, {name: x})[0]
    batches = (rng.choice(len(x), 32, replace=False) for _ in range(draws))
    return np.mean(
        [np.abs(random.run(None, {name: x[rows]})[0] - expected[rows]).max() > epsilon for rows in batches]
    )


@pytest.mark.parametrize("rows", [None, 150, 2000], ids=["no data", "150 rows", "2000 rows"])
@pytest.mark.parametrize("name", ["mnist_leaky_relu", "mnist_sigmoid_keras", "mnist_softmax_head"])
def test_the_contract_holds_on_digits_that_the_compiler_never_saw(real_model, name, rows):
    path, data, _ = real_model(name)
    digits = np.load(data)
    compiled = duac.compile(path, data=rows and digits[:rows])
    (epsilon,) = compiled.report.epsilon.values()
    assert failure_rate(path, compiled.model, digits[2000:], epsilon) <= 0.05
    if rows == 2000:  # The same script catches a network with a quarter of the edges.
        smaller = duac.compile(path, data=digits[:rows], max_growth=compiled.report.growth / 4)
        assert failure_rate(path, smaller.model, digits[2000:], epsilon) > 0.05


def test_lenet_is_small_under_each_kind_of_contract(real_model, tmp_path):
    path, data, entry = real_model("mnist_lenet_300_200_100")
    sized = duac.compile(path, data=data, epsilon=entry["sizing"]["epsilon"], output=tmp_path / "c.onnx")
    assert entry["sizing"]["uniform_copies"] / sized.report.growth > 15
    assert (tmp_path / "c.onnx").stat().st_size <= 3 * path.stat().st_size
    assert duac.compile(path, data=data, drop_rate=0.2, agreement=0.99).report.growth <= 2
    assert (
        duac.compile(path, data=data, scheme="node-dropout", merge="max", epsilon="0.01%").report.growth <= 16
    )


@pytest.mark.parametrize("name", ["mnist_dropout_node", "mnist_sigmoid_2x5"])
def test_a_box_that_just_holds_the_digits_covers_them(real_model, name):
    """Random fields alone leave units of these networks asleep that real digits wake."""
    path, data, _ = real_model(name)
    compiled = duac.compile(path, range=(0, 1))
    assert failure_rate(path, compiled.model, np.load(data), *compiled.report.epsilon.values()) <= 0.05
