import numpy as np
import pytest

import duacompiler as duac
from duacompiler.sizing.proving import deviations, proof
from tests.networks import mlp, normal, parse, residual_cnn, session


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
