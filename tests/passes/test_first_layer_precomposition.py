import numpy as np
import pytest

import duacompiler as duac
from tests.networks import mlp, normal, residual_cnn, run
from tests.oracles import assert_fused_matches_explicit

ZEROTH = {
    "identity": (lambda x: x, 2),
    "relu": (lambda x: np.maximum(x, 0), 1),
    "leaky-relu": (lambda x: np.maximum(x, x / 8), 1.125),
    "tanh": (np.tanh, 2),
}


@pytest.mark.parametrize("activation", ZEROTH)
def test_the_export_is_equation_38(activation):
    source, x, rng, n = mlp(3, 2), normal(4, 3), np.random.default_rng(0), 5
    step = duac.FirstLayerPrecomposition(activation=activation, alpha=0.7, copies=n, input_rate=0.4)
    model = duac.export(duac.opt(source, drop_rate=0.2, passes=[step]), "inputs")
    f, g = (rng.integers(0, 2, (2, *shape, n)).astype(np.float32) for shape in ((3, 2), (3,)))
    (edge,), (sigma, slopes) = duac.edges(duac.load(source).network), ZEROTH[activation]
    v = edge.weight / (0.7 * slopes * 0.8 * 0.6)
    terms = [
        sign * sigma(sign * 0.7 * g[k, :, i] * x) @ (v * f[k, ..., i])
        for k, sign in enumerate((1, -1))
        for i in range(n)
    ]
    feeds = {f"duac_filter_{k}": values.ravel() for k, values in enumerate([f[0], g[0], f[1], g[1]])}
    np.testing.assert_allclose(run(model, x=x, **feeds), sum(terms) / n + edge.bias, atol=1e-5)


@pytest.mark.parametrize("activation", ZEROTH)
def test_mean_mode_is_the_source_with_alpha_from_the_error_and_the_range(activation):
    source, x = residual_cnn(), 30 * normal(2, 2, 6, 6)
    step = duac.FirstLayerPrecomposition(activation=activation, epsilon=1e-5, radius=float(np.abs(x).max()))
    np.testing.assert_allclose(
        run(duac.export(duac.opt(source, drop_rate={"[hc]*[d2]": 0}, passes=[step]), "mean"), x=x),
        run(source, x=x),
        atol=1e-3,
    )


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
def test_two_binomial_stages_have_the_law_of_the_explicit_network(scheme):
    """Two units that read one input share its filters, so their difference is quieter than their sum."""
    source = mlp(2, 6, 1, activation="Identity")
    steps = [duac.FirstLayerPrecomposition(copies=11, input_rate=rate) for rate in (0.5, 0.1)]
    right, wrong = (
        duac.opt(source, scheme=scheme, drop_rate=[0.2, {"dense2": 0}], passes=[step]) for step in steps
    )
    assert_fused_matches_explicit(right, wrong, x=normal(1, 2))


@pytest.mark.parametrize(
    ("activation", "reason"), [("sigmoid", "not 0 at 0"), ("abs", "sum to 0"), ("gelu", "unknown")]
)
def test_an_activation_that_does_not_qualify_is_refused_with_the_reason(activation, reason):
    with pytest.raises(duac.DuacError, match=reason):
        duac.opt(mlp(2, 2), passes=[f"first-layer-precomposition:activation={activation}"])
