"""Models from other projects, judged by code that knows only onnxruntime."""

import numpy as np
import onnxruntime as ort
import pytest

import duacompiler as duac
from tests.networks import seeded_draws, session, sound

SMALL = [
    *("acasxu_1_1_matlab", "iris_mlp_torch", "mnist_attention_tf", "mnist_cnn_keras_nhwc", "mnist_cntk"),
    *("mnist_dropout_node", "mnist_leaky_relu", "mnist_lenet_300_200_100", "mnist_logreg_zipmap"),
    *("mnist_relu_2x10", "mnist_sigmoid_2x5", "mnist_sigmoid_keras", "mnist_softmax_head"),
    *("rl_godot_lander_sb3", "taxinet_tf"),
]
LARGE = ["dronet_residual_bn", "gtcrn_gru_convtranspose", "squeezenet_fp16_caffe2", "vad_lstm_if"]


def examples_for(name, path, data):
    """Rows to compile with, and more that the compiler never sees, each as the model takes one example."""
    ports, rng = session(path).get_inputs(), np.random.default_rng(0)
    shapes = {p.name: [n if isinstance(n, int) else 1 for n in p.shape] for p in ports}
    size = 48 if name in LARGE[:3] else 400  # A few dozen rows, where a run is slow
    if name == "vad_lstm_if":
        given = sound(2 * size)
        rows = {"input": given["input"][:, None], "state": given["state"].swapaxes(0, 1)[:, :, None]}
    elif data:
        rows = {ports[0].name: np.load(data)[: 2 * size].reshape(-1, *shapes[ports[0].name])}
    else:
        rows = {key: rng.random((2 * size, *shape)) for key, shape in shapes.items()}
    rows = {
        key: x.astype(np.float16 if "float16" in ports[0].type else np.float32) for key, x in rows.items()
    }
    rows |= {"sr": np.full(2 * size, 16000)} if name == "vad_lstm_if" else {}
    unseen = [{key: x[row, ...] for key, x in rows.items()} for row in range(size, 2 * size)]
    return {key: x[:size] for key, x in rows.items()}, unseen[:200]


def worst_errors(source, compiled, unseen, epsilon):
    """Each example under a draw of its own, in units of ε."""
    ort.set_seed(0)
    original, random = session(source), session(compiled)

    def numbers(y):
        return np.array([list(row.values()) for row in y] if isinstance(y, list) else y, np.float64)

    def worst(feeds):
        pairs = zip(
            original.run([*epsilon], feeds), random.run([*epsilon], feeds), epsilon.values(), strict=True
        )
        return max(np.abs(numbers(a) - numbers(b)).max() / limit for a, b, limit in pairs)

    return np.array(list(map(worst, unseen)))


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
@pytest.mark.parametrize("name", SMALL + LARGE)
def test_a_real_model_keeps_its_contract_on_unseen_rows(real_model, name, scheme):
    """Small batches keep this quick. benchmarks/real_models.py compiles the same models with the defaults."""
    path, data, _ = real_model(name)
    rows, unseen = examples_for(name, path, data)
    easier = {"batch": 1, "delta": 0.25, "draws": 60} if name in LARGE else {"batch": 4, "draws": 300}
    compiled = duac.compile(path, scheme=scheme, data=rows, **easier)
    errors = worst_errors(path, compiled.model, unseen, compiled.report.epsilon)
    # The same draws break a contract that is a hundred times tighter.
    assert np.mean(errors > 1) <= compiled.report.delta < np.mean(errors > 0.01)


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
    digits = np.load(data)
    exact = duac.compile(path, data=digits[:200], scheme="node-dropout", merge="max", epsilon="0.001%")
    unseen = [{session(path).get_inputs()[0].name: x[None]} for x in digits[2000:2400]]
    assert exact.report.growth <= 16
    assert np.mean(worst_errors(path, exact.model, unseen, exact.report.epsilon) > 1) <= 0.05


def test_agreement_holds_on_digits_that_the_compiler_never_saw(real_model):
    path, data, _ = real_model("mnist_sigmoid_keras")
    digits, name = np.load(data), session(path).get_inputs()[0].name
    expected = session(path).run(None, {name: digits[2000:]})[0].argmax(axis=1)

    def agreement(**contract):
        compiled = duac.compile(
            path, data=digits[:2000], drop_rate=0.2, filters="seeded", draws=300, **contract
        )
        return np.mean(seeded_draws(compiled.model, 50, **{name: digits[2000:]}).argmax(axis=2) == expected)

    assert agreement(copies=1) < 0.98 <= agreement(agreement=0.98)


@pytest.mark.parametrize("name", ["mnist_dropout_node", "mnist_sigmoid_2x5"])
def test_a_box_that_just_holds_the_digits_covers_them(real_model, name):
    """Random fields alone leave units of these networks asleep that real digits wake."""
    path, data, _ = real_model(name)
    compiled = duac.compile(path, range=(0, 1))
    assert failure_rate(path, compiled.model, np.load(data), *compiled.report.epsilon.values()) <= 0.05
