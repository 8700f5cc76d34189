"""Repaired networks whose copies drop, run by a loop of our own on rows that the compiler never saw."""

from unittest.mock import patch

import numpy as np
import pytest
from scipy import stats

import duacompiler as duac
from duacompiler.checking.comparator import Comparator
from duacompiler.sizing.covariances import Covariance
from tests.networks import mlp, normal, residual_cnn, run, session

RATE, DELTA, DRAWS = 0.3, 0.1, 300
USUAL = {"drop_rate": RATE, "delta": DELTA, "draws": 200}


def related_rows(count, *shape):
    """Inputs that vary together and are off center, as real ones are."""
    mixed = normal(count, 4) @ normal(4, np.prod(shape)) / 2
    return mixed.reshape(count, *shape) + normal(count, *shape) / 4 + 0.5


def draws(compiled, rows, rate=RATE, count=DRAWS):
    """The outputs of the `inputs` export under masks that NumPy draws."""
    loaded, rng = session(compiled.model), np.random.default_rng(0)
    sizes = {port.name: port.shape[0] for port in loaded.get_inputs() if port.name != "x"}
    masks = ({k: (rng.random(n) >= rate).astype(np.float32) for k, n in sizes.items()} for _ in range(count))
    return np.array([loaded.run(None, {"x": rows, **mask})[0] for mask in masks])


def too_many(failed, allowed=DELTA):
    return stats.binomtest(int(failed.sum()), len(failed), allowed, "greater").pvalue < 0.01


@pytest.mark.parametrize(
    ("source", "shape", "options"),
    [
        (mlp(16, 12, 3), (16,), {"epsilon": "3%"}),
        (mlp(16, 12, 3), (16,), {"epsilon": "3%", "layout": "grid"}),
        (mlp(16, 12, 3), (16,), {"max_growth": 4}),
        (residual_cnn(), (2, 6, 6), {"epsilon": "3%"}),
    ],
    ids=["free", "grid", "budget", "cnn"],
)
def test_a_repaired_network_keeps_its_error_and_is_far_smaller(source, shape, options):
    unseen, seen = np.split(related_rows(664, *shape), [64])
    compiled = duac.compile(source, data=seen, repair=True, filters="inputs", **USUAL | options)
    epsilon = compiled.report.epsilon["y"]

    def failed(**loop):
        """Each draw counts on 32 rows, as in the contract."""
        errors = np.abs(draws(compiled, unseen, **loop) - run(source, x=unseen))
        return np.array([own[k % 2 :: 2].max() for k, own in enumerate(errors)]) > epsilon

    assert not too_many(failed())
    assert too_many(failed(rate=0.6, count=60))
    blind = duac.compile(
        source, data=seen, epsilon=epsilon, layout=options.get("layout"), dry_run=True, **USUAL
    )
    assert compiled.report.growth <= min(options.get("max_growth", np.inf), blind.report.growth / 10)


def test_a_repaired_network_keeps_its_agreement():
    source, (unseen, seen) = mlp(16, 12, 3), np.split(related_rows(2400, 16), [900])
    compiled = duac.compile(source, data=seen, agreement=0.97, repair=True, filters="inputs", **USUAL)

    def agreement(**loop):
        return np.mean(draws(compiled, unseen, **loop).argmax(-1) == run(source, x=unseen).argmax(-1), axis=1)

    assert not too_many(agreement() < 0.97)
    assert too_many(agreement(rate=0.7, count=60) < 0.97)
    blind = duac.compile(source, data=seen, agreement=0.97, dry_run=True, **USUAL)
    assert compiled.report.growth < blind.report.growth / 5


def test_a_proved_repair_is_the_source_in_all_but_delta_of_draws():
    source, rows = mlp(6, 8, 3), 10 * normal(8, 6)
    compiled = duac.compile(source, data=rows, prove=True, repair=True, filters="inputs", **USUAL)
    report = compiled.report
    assert report.guarantee == "proved"
    # Each weight has the same count, and it is the least that the union bound allows.
    assert (
        report.source_edges * RATE**report.growth <= DELTA < report.source_edges * RATE ** (report.growth - 1)
    )

    def changed(**loop):
        return np.abs(draws(compiled, rows, **loop) - run(source, x=rows)).max(axis=(1, 2)) > 1e-4

    assert not too_many(changed(count=1000), report.source_edges * RATE**report.growth)
    assert too_many(changed(rate=0.45))


@pytest.mark.parametrize(
    "options", [{}, {"copies": 6}, {"stuck_on": 0.02}], ids=["sized", "given", "crossbar"]
)
def test_no_row_that_the_repair_was_fitted_to_is_checked(options):
    source, rows = mlp(6, 8, 3), related_rows(500, 6)
    with (
        patch.object(Covariance, "of", wraps=Covariance.of) as fits,
        patch.object(Comparator, "check", autospec=True, side_effect=Comparator.check) as checks,
    ):
        compiled = duac.compile(source, data=rows, epsilon="30%", repair=True, **USUAL | options)
        before = checks.call_count
        duac.verify(source, compiled.model, data=rows[::-1], seed=5, draws=200)
    assert 0 < before < checks.call_count

    def numbers(found):
        return {np.flatnonzero((rows == row).all(axis=1)).item() for row in found.reshape(-1, 6)}

    fitted = numbers(fits.call_args_list[0].args[0])
    assert len(fitted) > 50
    for check in checks.call_args_list:
        checked = numbers(check.args[2].examples.arrays["x"])
        assert len(checked) > 50 and not checked & fitted


def test_node_dropout_is_sent_to_max_merge():
    with pytest.raises(duac.DuacError, match="--merge max"):
        duac.compile(mlp(6, 8, 3), scheme="node-dropout", repair=True)


def test_later_attempts_add_tiles_when_the_first_fills_the_fewest():
    faults = {"drop_rate": "0.06..0.12", "stuck_on": "0.012..0.0233", "noise": 0.05, "levels": 32}
    data = {"data": "examples/digits.npz", "labels": "examples/labels.npy", "draws": 200}
    compiled = duac.compile(
        "examples/base.onnx", repair=True, accuracy_loss=3, tile="64x64", **faults, **data
    )
    assert compiled.report.attempts > 1 and compiled.report.tiles == 4
