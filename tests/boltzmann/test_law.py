from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from scipy.stats import chisquare

from duacompiler.boltzmann.command import compile_boltzmann
from duacompiler.boltzmann.law import gibbs, invariant_law
from duacompiler.boltzmann.terms import polynomial_of
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.passes.pairwise.unit_sharing import pairwise_form
from tests.boltzmann.oracles import QUICK, VARTYPES, law, states, term_lists, values

WEIGHTS = np.random.default_rng(0).uniform(1, 10, 32)


def fit(machine, probabilities):
    """The p-value of the last states of independent chains."""
    x = gibbs(machine, 20_000, chains=20_000, burn_in=25, seed=1)
    counts = np.bincount((x == 1) @ 2 ** np.arange(x.shape[1]), minlength=len(probabilities))
    return chisquare(counts, probabilities / probabilities.sum() * len(x)).pvalue


@QUICK
@given(term_lists(6, 7, 10), VARTYPES)
def test_the_exact_law_is_the_normalized_exponential(terms, vartype):
    polynomial, _ = polynomial_of(terms, vartype, -1, range(6))
    assert np.allclose(invariant_law(polynomial), law(values(terms, range(6), states(6, vartype))), atol=0)


def test_chains_of_both_forms_fit_the_table_and_a_miswired_one_does_not():
    result = compile_boltzmann(WEIGHTS)
    assert fit(result.polynomial, WEIGHTS) > 0.01
    assert fit(result.layered, WEIGHTS) > 0.01
    operands = result.layered.operands.copy()
    operands[0, 0] = operands[0, 1]
    assert fit(replace(result.layered, operands=operands), WEIGHTS) < 1e-9


def test_chains_over_spins_fit_their_law_through_parity_gates():
    terms = [((0, 1, 2, 3, 4), 0.5), ((0, 1), -0.3), ((4,), 0.2)]
    polynomial, _ = polynomial_of(terms, "SPIN", -1)
    expected = law(values(terms, range(5), states(5, "SPIN")))
    assert fit(polynomial, expected) > 0.01
    assert fit(pairwise_form(polynomial, "terms"), expected) > 0.01
    assert fit(polynomial_of(terms, "SPIN", 1)[0], expected) < 1e-9


def test_a_seed_gives_the_same_samples_in_the_machines_values():
    polynomial, _ = polynomial_of({(0, 1, 2): 1}, "SPIN", 1)
    first, second, other = (gibbs(polynomial, 50, chains=8, burn_in=2, thin=3, seed=s) for s in (0, 0, 1))
    assert first.shape == (50, 3)
    assert set(first.flat) == {-1, 1}
    assert np.array_equal(first, second)
    assert not np.array_equal(first, other)
    with pytest.raises(DuacError, match="at least 1"):
        gibbs(polynomial, 0)
