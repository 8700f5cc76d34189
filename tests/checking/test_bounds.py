import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from duacompiler.checking.bounds import (
    allowed_failures,
    attempt_risks,
    failure_bound,
    fewest_draws,
    mean_bound,
    passing_rate,
    plausible_failures,
)

deltas, risks = st.floats(1e-3, 0.5), st.floats(1e-4, 0.3)


def test_the_default_contract_takes_ninety_clean_draws():
    assert fewest_draws(0.05, 0.01) == 90
    assert failure_bound(0, 90, 0.01) <= 0.05 < failure_bound(0, 89, 0.01)
    assert failure_bound(7, 7, 0.01) == 1


@given(st.integers(1, 5000), deltas, risks)
def test_a_network_that_fails_at_delta_passes_at_most_as_often_as_the_risk(draws, delta, risk):
    allowed = allowed_failures(draws, delta, risk)
    assert stats.binom.cdf(allowed, draws, delta) <= risk * (1 + 1e-9)
    assert stats.binom.cdf(allowed + 1, draws, delta) > risk * (1 - 1e-9)


@given(st.integers(200, 5000))
def test_the_passing_rate_passes_nineteen_times_in_twenty(draws):
    chance = stats.binom.cdf(allowed_failures(draws, 0.05, 0.005), draws, passing_rate(draws, 0.05, 0.005))
    assert chance == pytest.approx(0.95)


@given(st.integers(50, 5000), deltas)
def test_a_true_proof_is_rarely_refuted(draws, rate):
    most = plausible_failures(draws, rate, 1e-6)
    assert stats.binom.sf(most, draws, rate) <= 1e-6 < stats.binom.sf(most - 1, draws, rate)


@given(st.integers(0, 500), deltas, risks)
def test_attempts_share_the_risk_and_each_can_pass(spare, delta, risk):
    rows = fewest_draws(delta, risk) + spare
    shares = attempt_risks((1 - delta) ** rows, risk, 5)
    assert sum(shares) == pytest.approx(risk)
    assert all(allowed_failures(rows, delta, share) >= 0 for share in shares)


@given(st.floats(0.001, 0.2), risks)
def test_flawless_rows_show_a_mean_exactly_from_the_fewest_on(aim, risk):
    rows = fewest_draws(aim, risk)
    assert mean_bound(np.zeros(rows), risk, aim) <= aim < mean_bound(np.zeros(rows - 1), risk, aim)


@pytest.mark.parametrize(
    "losses",
    [
        lambda rng: 1.0 * (rng.random(400) < 0.03),
        lambda rng: 0.3 * (rng.random(400) < 0.1),
        lambda rng: rng.choice([-1, 0, 1], 400, p=[0.02, 0.93, 0.05]),
    ],
    ids=["rare and whole", "common and small", "gains too"],
)
def test_the_bound_on_a_mean_is_wrong_no_more_often_than_its_risk(losses):
    rng = np.random.default_rng(0)
    samples = [losses(rng) for _ in range(200)]  # The mean is 0.03 each time.
    bounds = np.array([mean_bound(sample, 0.1, 0.03) for sample in samples])
    assert np.mean(bounds <= 0.03) <= 0.1 < np.mean([sample.mean() <= 0.03 for sample in samples])
    assert np.median(bounds) < 0.075
