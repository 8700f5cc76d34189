"""The goal `law`: its marginal by enumeration, and what a stock Gibbs sampler makes of it."""

import itertools

import numpy as np
import pytest
from dwave.samplers import SimulatedAnnealingSampler
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from duacompiler import compile_boltzmann, quadratize
from duacompiler.boltzmann.goals.law import Law
from duacompiler.boltzmann.qubo import Qubo
from duacompiler.boltzmann.terms import machine
from tests.boltzmann.oracles import QUICK, VARTYPES, full_terms, law, random_terms, states, term_lists, values


def marginal_energies(qubo):
    """−ln Σ exp(−E) over the added units: state by state for gates, and one by one for uncoupled units."""
    n, gates = len(qubo.variables), len(qubo.gates)
    v, known = states(n + gates, qubo.vartype), n + gates
    matrix = np.zeros((len(qubo.labels),) * 2)
    matrix[qubo.rows, qubo.columns] = matrix[qubo.columns, qubo.rows] = qubo.couplings
    assert not matrix[known:, known:].any()
    energies = qubo.offset + v @ qubo.linear[:known] + (v @ matrix[:known, :known] * v).sum(axis=1) / 2
    fields = qubo.linear[known:] + v @ matrix[:known, known:]
    energies -= np.logaddexp(-fields, fields if qubo.vartype == "SPIN" else 0).sum(axis=1)
    return -logsumexp(-energies.reshape(-1, 2**n), axis=0)


def true_energies(terms, qubo):
    return values(terms, qubo.variables, states(len(qubo.variables), qubo.vartype))


def distance(p, q):
    return np.abs(p - q).sum() / 2


@QUICK
@given(term_lists(7, 9, 8), VARTYPES, st.sampled_from([1e-2, 1e-6, 1e-10]))
def test_the_marginal_is_the_law(terms, vartype, tolerance):
    qubo = quadratize(terms, vartype, goal="law", tolerance=tolerance)
    assert np.abs(marginal_energies(qubo) - true_energies(terms, qubo)).max() <= tolerance


@pytest.mark.parametrize(
    ("vartype", "order"), [("BINARY", 3), ("BINARY", 4), *(("SPIN", k) for k in (3, 4, 5, 6))]
)
def test_short_terms_are_exact_at_every_size_with_couplings_of_that_size(vartype, order):
    for size, sign in itertools.product([*np.geomspace(1e-11, 1e3, 29), 1e12, 1e100], (1, -1)):
        terms = [(tuple(range(order)), sign * size)]
        qubo = quadratize(terms, vartype, goal="law", tolerance=1e-11)
        assert 1 <= len(qubo.added) <= 2 and not qubo.gates
        assert np.abs(marginal_energies(qubo) - true_energies(terms, qubo)).max() < 1e-12 * max(size, 1)
        assert np.abs(qubo.couplings).max() < 4 * size + 4


@QUICK
@given(st.lists(st.tuples(st.dictionaries(st.integers(0, 6), st.booleans()), st.floats(-9, 9)), min_size=1))
def test_negated_factors(terms):
    factors = [sorted(term.items()) for term, _ in terms]
    polynomial = machine(
        range(7),
        np.array([theta for _, theta in terms]),
        orders=np.array([len(term) for term in factors]),
        members=np.array([i for term in factors for i, _ in term], np.int64),
        negated=np.array([flag for term in factors for _, flag in term], bool),
    )
    expected = [
        -sum(theta for term, theta in terms if all(x[i] != flag for i, flag in term.items()))
        for x in states(7)
    ]
    assert np.abs(marginal_energies(Qubo(polynomial, range(7), Law(1e-8))) - expected).max() <= 1e-8


def test_only_the_terms_without_a_form_get_gates():
    terms = [(tuple(range(7)), 0.7), ((0, 1, 2), -1.2), ((1, 3, 4, 6), 0.4)]
    qubo = quadratize(terms, "SPIN", goal="law")
    assert len(qubo.added) == len(qubo.gates) + 2 > 2
    assert distance(law(marginal_energies(qubo)), law(true_energies(terms, qubo))) <= 1e-6
    assert "gates" in qubo.warning and "gibbs" in qubo.warning


@pytest.mark.parametrize(("variables", "scale", "gates"), [(10, 1e-3, 52), (6, 10, 8)])
def test_a_full_table_gets_shared_gates_if_it_is_large_or_steep(variables, scale, gates):
    qubo = quadratize([(term, scale * theta) for term, theta in full_terms(variables)], goal="law")
    assert len(qubo.added) == len(qubo.gates) == gates
    assert "will not mix" in qubo.warning


def test_rounding_in_the_table_of_a_sparse_machine_costs_no_units():
    terms = [((0, 4, 11), 0.9), ((2, 3, 7), -0.3), ((5,), 0.1)]
    p = law(values(terms, range(12), states(12)))
    qubo = compile_boltzmann(p, goal="law").qubo
    assert len(qubo.added) == 2 and qubo.warning is None
    assert distance(law(marginal_energies(qubo)), p) <= 1e-6


def sampled_distance(qubo, p, reads=1000):
    """Each read is the end of its own chain of 1,000 Gibbs sweeps."""
    found = SimulatedAnnealingSampler().sample(
        qubo.to_dimod(),
        num_reads=reads,
        beta_schedule_type="custom",
        beta_schedule=np.ones(1000),
        proposal_acceptance_criteria="Gibbs",
        seed=1,
    )
    x = found.record.sample[:, [found.variables.index(label) for label in qubo.variables]] > 0
    return distance(np.bincount(x @ (1 << np.arange(x.shape[1])), minlength=len(p)) / reads, p)


def exact_distance(p, reads=1000):
    return np.mean(
        [distance(counts / reads, p) for counts in np.random.default_rng(0).multinomial(reads, p, 50)]
    )


@pytest.mark.parametrize(
    ("vartype", "lowest", "highest"), [("SPIN", 3, 4), ("BINARY", 3, 4), ("BINARY", 4, 7)]
)
def test_a_gibbs_sampler_reaches_the_law_but_not_through_gates(vartype, lowest, highest):
    terms = random_terms(12, 8, lowest, highest)
    qubo = quadratize(terms, vartype, goal="law")
    p = law(true_energies(terms, qubo))
    assert qubo.warning is None
    assert sampled_distance(qubo, p) < 1.5 * exact_distance(p)
    gated = quadratize(terms, vartype, goal="small", tolerance=1e-6)
    assert sampled_distance(gated, p) > 1.5 * exact_distance(p)


def test_the_summary_says_when_couplings_are_too_strong():
    terms = [(list(term), 4 * theta) for term, theta in random_terms(12, 8, 3, 4)]
    qubo = quadratize(terms, "SPIN", goal="law")
    p = law(true_energies(terms, qubo))
    assert sampled_distance(qubo, p, 200) > 2 * exact_distance(p, 200)
    assert "too strong" in qubo.warning and "gibbs" in qubo.warning
