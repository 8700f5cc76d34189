from dataclasses import replace

import numpy as np
import pytest

import duacompiler as duac
from duacompiler.sizing.proving import deviations, proof
from duacompiler.sizing.windows import Windows
from tests.networks import mlp, normal, parse, residual_cnn, run, seeded_draws, session


def hard_search_failures(source, compiled, draws=60, steps=25):
    """The share of draws for which a search over corners of the box [-1, 1] finds an error above ε."""
    original, random = session(source), session(compiled.model)
    shape, rng = original.get_inputs()[0].shape[1:], np.random.default_rng(0)
    failures = 0
    for draw in range(draws):
        best, seed = np.ones((1, *shape), np.float32), np.array([draw, 0], np.int32)
        for step in range(steps):
            x = np.where(rng.random((64, *shape)) < 0.5 / (1 + step), -best, best)
            x[0], x[1:5] = best, rng.uniform(-1, 1, (4, *shape))
            gaps = np.abs(random.run(None, {"x": x, "duac_seed": seed})[0] - original.run(None, {"x": x})[0])
            errors = gaps.reshape(64, -1).max(axis=1)
            best = x[[errors.argmax()]]
        failures += errors.max() > compiled.report.epsilon["y"]
    return failures / draws


SOURCES = {
    "linear": mlp(24, 1),
    "deep": mlp(4, 5, 5, 2, activation="LeakyRelu", last="Softmax"),
    "residual": residual_cnn(),
    "transposed": parse(
        """g (float[N, 2, 5] x) => (float[N, 4, L] y) { a = ConvTranspose <strides = [2], group = 2> (x, k)
           s = Sigmoid (a)  m = Mul (a, s)  y = AveragePool <kernel_shape = [3], pads = [1, 1]> (m) }""",
        k=normal(2, 2, 3),
    ),
}


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
@pytest.mark.parametrize("name", SOURCES)
def test_a_hard_search_finds_no_more_failures_than_delta(name, scheme):
    compiled = duac.compile(
        SOURCES[name], prove=True, scheme=scheme, epsilon=0.1, filters="seeded", draws=100
    )
    assert (
        compiled.report.guarantee == "proved" and compiled.report.edges > compiled.report.measured_edges / 2
    )
    assert hard_search_failures(SOURCES[name], compiled) <= 0.05


def test_the_search_exposes_a_bound_that_is_too_small(monkeypatch):
    sound = proof.deviation
    monkeypatch.setattr(proof, "deviation", lambda *arguments: 0.5 * sound(*arguments))
    # Inputs near the middle of the box let the measured check pass, so only the search can object.
    options = {"prove": True, "epsilon": 0.1, "filters": "seeded", "data": normal(200, 24) / 10}
    assert hard_search_failures(SOURCES["linear"], duac.compile(SOURCES["linear"], **options)) > 0.2


@pytest.mark.parametrize("name", SOURCES)
def test_bounds_on_values_and_errors_hold_for_the_worst_multipliers(name):
    """Every multiplier is off by exactly a tenth, so each row's added error is known without chance."""
    plain, rng = duac.AttachFilters()(duac.load(SOURCES[name])), np.random.default_rng(0)
    prover = proof.Proof(plain, proof.Domain.of(plain.network.inputs, ((-1.0,), (1.0,)), {}))
    bounds = prover._bounds(
        plain, lambda edge, x: deviations._by_row(edge, deviations.exposure(edge, x)).sum(axis=(1, 2)) / 10
    )["y"]
    loaded, x = session(duac.export(plain, "inputs")), np.sign(normal(300, *prover.domain.low["x"].shape[1:]))
    expected = session(SOURCES[name]).run(None, {"x": x})[0]
    assert np.all((bounds.low - 1e-5 <= expected) & (expected <= bounds.high + 1e-5))
    for share in (0, 0.5, 1):
        filters = {
            i.name: np.where(rng.random(i.shape) < share, 1.1, 0.9).astype(np.float32)
            for i in loaded.get_inputs()[1:]
        }
        assert np.all(np.abs(loaded.run(None, {"x": x} | filters)[0] - expected) <= bounds.error + 1e-5)


def test_an_operator_without_a_bound_is_refused_by_name():
    source = parse(
        "g (float[N, 3] x) => (float[N, 3] y) { h = MatMul (x, w)  [steep] y = Exp (h) }", w=normal(3, 3)
    )
    with pytest.raises(duac.DuacError, match=r"'steep' \(Exp\)"):
        duac.compile(source, prove=True)


def test_data_outside_the_box_are_refused():
    with pytest.raises(duac.DuacError, match="outside --range"):
        duac.compile(mlp(3, 2), prove=True, data=5 * normal(200, 3))


def after_a_layer(rest, dtype=np.float32, outputs="", **tensors):
    kind = {np.float16: "float16", np.float32: "float"}[dtype]
    text = f"g ({kind}[N, 3] x) => ({kind}[N, 3] y{outputs}) {{ z = MatMul (x, w)  h = Neg (z)  {rest} }}"
    return parse(text, w=normal(3, 3, dtype=dtype), **{k: np.asarray(v, dtype) for k, v in tensors.items()})


def prove(source, box=1.0):
    plain = duac.AttachFilters()(duac.load(source))
    return proof.Proof(plain, proof.Domain.of(plain.network.inputs, ((-box,), (box,)), {}))


def test_windows_that_the_runtime_shifts_are_refused_by_name():
    source = parse(
        """g (float[N, 1, 10] x) => (float[N, 1, 2] y) {
           [sparse] p = AveragePool <auto_pad = "SAME_UPPER", strides = [5], kernel_shape = [1]> (x)
           y = MatMul (p, w) }""",
        19,
        w=normal(2, 2),
    )
    # On a box that is one point, only made-up operands can tell one window from another.
    with pytest.raises(duac.DuacError, match=r"'sparse' \(AveragePool\): onnxruntime computes it otherwise"):
        prove(source, box=0.0)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_a_rule_that_misplaces_its_windows_is_caught(op, monkeypatch):
    call = f"{op} <kernel_shape = [3], pads = [2, 0]> (x{', k' * op.startswith('Conv')})"
    text = f"g (float[N, 1, 6] x) => (float[N, 1, 2] y) {{ [slid] p = {call}  y = MatMul (p, w) }}"
    source = parse(text, k=normal(1, 1, 3), w=normal(6, 2))
    prove(source)
    right = Windows.of
    monkeypatch.setattr(Windows, "of", lambda *arguments: replace(right(*arguments), before=(1,)))
    with pytest.raises(duac.DuacError, match=r"'slid'.*computes it otherwise"):
        prove(source, box=0.0)


def test_a_runtime_that_fuses_nodes_wrongly_is_caught(monkeypatch):
    """This one drops an activation, unless the value before it is asked for."""
    source, honest = after_a_layer("[last] y = Relu (h)"), proof.Activations
    fused = duac.load(after_a_layer("y = Identity (h)"))
    prove(source)
    monkeypatch.setattr(
        proof, "Activations", lambda model, names, on: honest(model if "h" in names else fused, names, on)
    )
    with pytest.raises(duac.DuacError, match=r"'last'.*when onnxruntime fuses"):
        prove(source)


@pytest.mark.parametrize(
    "source",
    [
        after_a_layer("[bad] d = Div (h, c)  y = Tanh (d)", c=[1, 0, 1]),
        after_a_layer("[bad] y = Mul (h, c)", c=[1, np.inf, 1]),
        after_a_layer("[bad] y = Mul (h, c)", np.float16, c=60000),
        after_a_layer("m = Add (h, c)  [bad] y = MatMul (m, w)", c=[0, 0, -np.inf]),
        after_a_layer("m = Add (h, c)  [bad] y = Tanh (m)", c=[0, 0, -np.inf]),
        after_a_layer("m = Add (h, c)  [bad] y = Softmax (m)", c=-np.inf),
        after_a_layer("[bad] y = BatchNormalization (h, c, c, c, c)", c=[1, -1, 1]),
        after_a_layer("y = Relu (h)  [bad] k = ArgMax <axis = 1> (h)", outputs=", int64[N, 1] k"),
        after_a_layer("[bad] k = Cast <to = 7> (h)  y = Gather (c, k)", c=[1, 1, 1, 1, 1, 1, 1, 1]),
        after_a_layer("[bad] y = Div (c, h)", c=1),
    ],
)
def test_values_without_a_finite_bound_are_refused_by_name(source):
    with pytest.raises(duac.DuacError, match="does not cover 'bad'"):
        prove(source, box=2.0)


@pytest.mark.parametrize("mask", [-np.inf, -1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("last", ["Softmax", "Identity", "Relu"])
@pytest.mark.parametrize("scores", ["z", "h"], ids=["as a bias", "as a layer"])
def test_a_mask_leaves_the_proof_of_the_other_scores(mask, last, scores):
    source = after_a_layer(f"m = Add ({scores}, c)  y = {last} (m)", c=[0, 0, mask])
    compiled = prove(source).smallest({"y": 0.1}, 0.05, True)
    x = np.sign(normal(64, 3))
    found, expected = seeded_draws(duac.export(compiled, "seeded"), 100, x=x), run(source, x=x)
    assert np.isclose(found, expected, rtol=0, atol=0.1).all(axis=(1, 2)).mean() >= 0.95
    assert duac.size_of(compiled).edges < 10**6


@pytest.mark.parametrize(
    "source",
    [
        after_a_layer("a = Add (h, c)  y = Sub (a, c)", c=3e6),
        after_a_layer("a = Add (h, c)  b = Cast <to = 10> (a)  y = Cast <to = 1> (b)", c=300),
        after_a_layer("y = Add (h, c)", np.float16, c=300),
    ],
)
def test_no_epsilon_below_a_step_of_rounding_is_proved(source):
    """Each output moves in steps of 0.25, so the least error can become one such step."""
    assert prove(source).smallest({"y": 1.0}, 0.05, True)
    with pytest.raises(duac.DuacError, match="rounding alone may move the output 'y'"):
        prove(source).smallest({"y": 0.1}, 0.05, True)


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
def test_weights_that_an_edge_hands_to_a_product_are_proved(scheme):
    source = parse(
        """g (float[N, 6] x) => (float[N, 2] y) { u = Unsqueeze (x, last)  p = Mul (u, w)
           y = ReduceSum <keepdims = 0> (p, one) }""",
        w=normal(6, 2),
        last=np.array([2]),
        one=np.array([1]),
    )
    plain = duac.AttachFilters(scheme=scheme)(duac.load(source))
    compiled = proof.Proof(plain, proof.Domain.of(plain.network.inputs, ((-1.0,), (1.0,)), {})).smallest(
        {"y": 0.1}, 0.05, True
    )
    corners = np.array(list(np.ndindex((2,) * 6)), np.float32) * 2 - 1
    found = seeded_draws(duac.export(compiled, "seeded"), 200, x=corners)
    worst = np.abs(found - run(source, x=corners)).max(axis=(1, 2))
    assert np.mean(worst > 0.1) <= 0.05 and np.median(worst) > 0.01
