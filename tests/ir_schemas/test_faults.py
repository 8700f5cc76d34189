"""Fault models and redundancies, against their own NumPy meaning and against their exports."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import duacompiler as duac
from duacompiler.exporting.sampling.laws import table_mean_law
from duacompiler.ir_schemas.redundancy import Gated, Max, Mean
from duacompiler.ir_schemas.scenarios import scenarios
from tests.networks import mlp, normal
from tests.oracles import assert_export_matches_oracle, assert_fused_matches_explicit


class Flips(duac.FaultModel):
    rate_of_flips: float
    worst: float | None = None

    def outcomes(self):
        return np.array([1, 0.3, -1]), np.array([0.8 - self.rate_of_flips, 0.2, self.rate_of_flips])

    def scenarios(self):
        return (Flips(rate_of_flips=self.worst), Flips(rate_of_flips=0)) if self.worst else (self,)


def replicated(law, copies=5):
    return duac.opt(mlp(3, 4, 2), passes=[duac.AttachFilters(law=law), duac.EdgeReplication(copies=copies)])


@pytest.mark.parametrize("redundancy", [Mean, Max, lambda **given: Gated(input_rate=0.3, **given)])
def test_a_redundancy_states_the_mean_and_variance_of_its_own_meaning(redundancy):
    (edge,) = duac.edges(duac.opt(mlp(1, 1), passes=[duac.AttachFilters(drop_rate=0.6)]).network)
    edge = edge.replace(filters=edge.filters.replace(redundancy=redundancy(copies=duac.Copies.of(3))))
    filters, rng = edge.filters, np.random.default_rng(0)
    merged = [
        filters.redundancy.merge(edge, np.array([3]), lambda _, n, mean: 1.0 * (rng.random(n) < mean))
        for _ in range(4000)
    ]
    assert np.mean(merged) == pytest.approx(filters.redundancy.expected(filters).item(), rel=0.04)
    assert np.var(merged) / np.mean(merged) ** 2 == pytest.approx(
        filters.redundancy.variance(filters).item(), rel=0.1
    )


@given(st.lists(st.floats(-2, 2), min_size=2, max_size=5), st.sampled_from([1, 2, 7, 45, 1024, 10**9]))
def test_the_mean_of_any_table_has_the_right_moments(values, copies):
    values = np.round(values, 2) + np.arange(len(values))
    chances = np.arange(1, len(values) + 1) / sum(range(len(values) + 1))
    law = table_mean_law(copies, tuple(values), tuple(chances))
    mean, variance = chances @ values, chances @ (values - chances @ values) ** 2 / copies
    assert np.average(law.values, weights=law.masses) == pytest.approx(mean, abs=1e-6)
    assert np.average((law.values - mean) ** 2, weights=law.masses) == pytest.approx(
        variance, rel=1e-4, abs=1e-18
    )


def test_a_table_of_two_values_is_a_binomial_law_to_its_tails():
    law = table_mean_law(300, (0.0, 1.0), (0.1, 0.9))
    np.testing.assert_allclose(300 * law.values, np.rint(300 * law.values), atol=1e-6)
    found = np.bincount(np.rint(300 * law.values).astype(int), law.masses, 301) / 2**31
    np.testing.assert_allclose(found, stats.binom.pmf(range(301), 300, 0.9), atol=2e-8)


def test_a_fault_model_of_ones_own_is_exported_and_saved_as_its_table(tmp_path):
    ir, x = replicated(Flips(rate_of_flips=0.05)), normal(2, 3)
    duac.save(ir, tmp_path / "a.ir")
    assert duac.inspect(tmp_path / "a.ir") == duac.inspect(ir) and "Flips with mean 0.76" in duac.inspect(ir)
    assert_export_matches_oracle(ir, x=x)
    assert_fused_matches_explicit(ir, replicated(Flips(rate_of_flips=0.15)), x=x)


def test_layers_on_the_same_hardware_share_its_scenarios():
    found = scenarios(replicated(Flips(rate_of_flips=0.05, worst=0.1)))
    rates = [[edge.filters.law.rate for edge in duac.edges(ir.network)] for ir in found]
    np.testing.assert_allclose(rates, [[0.3, 0.3], [0.2, 0.2]])


def test_a_pair_without_a_lowering_is_an_error_and_not_a_mean():
    def gated(edge):
        return edge.replace(filters=edge.filters.replace(redundancy=Gated(input_rate=0.1)))

    with pytest.raises(duac.DuacError, match="gated redundancy does not take the fault model Flips"):
        duac.export(duac.map_edges(replicated(Flips(rate_of_flips=0.05)), gated))


@pytest.mark.parametrize("shift", [-0.05, 0.1])
@pytest.mark.parametrize(
    "law",
    [duac.Independent(drop_rate=0.2), duac.Joint(table=np.array([0.1, 0.1, 0.1, 0.7]))],
    ids=["own", "joint"],
)
def test_a_shift_moves_every_drop_rate_by_that_much(law, shift):
    np.testing.assert_allclose(law.shifted(shift).mean, law.mean - shift)
