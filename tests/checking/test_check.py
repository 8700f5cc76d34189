import numpy as np
import pytest

from duacompiler.checking.bounds import allowed_failures
from duacompiler.checking.check import Check
from duacompiler.checking.criteria import Agreement, Closeness, Plan
from duacompiler.checking.reference import Reference
from duacompiler.checking.trial import Draws
from duacompiler.runtime.examples import Examples


def checked(errors, row_errors=None, rows=1000, binding=True, proved=None):
    errors = np.asarray(errors, float)[:, None]
    row_errors = (0 * np.isnan(errors) if row_errors is None else np.asarray(row_errors)).reshape(-1, 1, 1)
    held = Reference(Examples({"x": np.zeros(rows)}), {"y": np.zeros(rows)})
    check = Check(Closeness(np.ones(1)), Plan(len(errors), 0.05, 0.01, proved), held, binding)
    for start in range(0, len(errors), 50):
        part = slice(start, start + 50)
        if not check.add(
            Draws(errors[part], row_errors[part], np.full((50, 3), np.nan), np.zeros((0, 2, rows)))
        ):
            break
    return check


def test_the_bound_on_single_rows_counts_each_row_once():
    errors = np.zeros(2000)
    errors[:3] = 2
    assert checked(errors, errors, rows=1000).passed
    assert not checked(errors, errors, rows=100).passed


def test_a_clear_failure_stops_early_and_the_level_it_reports_passes():
    errors = np.random.default_rng(0).normal(3, 0.3, 2000)
    check = checked(errors)
    assert not check.passed and check.batches.seen <= 100
    assert checked(errors / check.passing_level()).passed


def test_without_a_contract_the_level_is_the_least_that_passes():
    errors = np.random.default_rng(0).exponential(3, 2000)
    check = checked(errors, binding=False)
    level = check.passing_level()
    assert checked(errors / level).passed and not checked(errors / level * 1.0001).passed
    assert check.verdict(check.batches)[1] <= 0.05
    assert check.norms()[:, 0] == pytest.approx([np.mean(errors**q) ** (1 / q) for q in (1, 2, 4)])


def test_one_infinite_error_fails_the_check():
    assert not checked([np.inf] + [0] * 1999).passed


def test_draws_can_refute_a_proof():
    errors = 2 * (np.random.default_rng(0).random(2000) < 0.045)
    assert checked(errors, proved=0.045).passed and not checked(errors, proved=0.01).passed


def test_agreement_allows_exactly_its_share_of_changed_classes():
    draws = Draws(np.zeros((2, 0)), np.zeros((2, 1, 0)), np.array([[0.99], [0.989]]), np.zeros((0, 2, 1000)))
    assert (Agreement(np.zeros(0), 1 - 0.99, 1000).scores(draws) > 1).tolist() == [False, True]


def stopping(failed, rows=2000):
    """A check that may stop, on draws and rows that fail together."""
    held = Reference(Examples({"x": np.zeros(rows)}), {"y": np.zeros(rows)})
    check = Check(Closeness(np.ones(1)), Plan(len(failed), 0.05, 0.2, may_stop=True), held)
    for part in np.split(2.0 * failed, len(failed) // 50):
        nothing = np.full((50, 3), np.nan), np.zeros((0, 2, rows))
        if not check.add(Draws(part[:, None], part[:, None, None], *nothing)):
            break
    return check


def test_a_check_that_is_plainly_passing_stops_early():
    check = stopping(np.arange(1000) % 200 == 199)
    assert check.passed and check.batches.seen <= 100 and check.verdict(check.batches)[1] <= 0.05


def checks_at(rate):
    return [stopping(failed) for failed in np.random.default_rng(0).random((300, 1000)) < rate]


def test_the_bound_keeps_its_confidence_wherever_a_check_stops():
    assert np.mean([check.verdict(check.batches)[1] < 0.03 for check in checks_at(0.03)]) <= 0.2


def test_a_network_just_past_delta_passes_within_the_risk_but_not_if_each_look_took_it_all(monkeypatch):
    assert np.mean([check.passed for check in checks_at(0.0501)]) <= 0.2
    monkeypatch.setattr(Plan, "looks", lambda plan, n: (list(range(50, n, 50)), 0))
    monkeypatch.setattr(Plan, "allowed", lambda plan, n: allowed_failures(n, 0.05, 0.2))
    assert np.mean([check.passed for check in checks_at(0.0501)]) > 0.3
