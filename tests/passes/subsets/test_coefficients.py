import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from duacompiler.ir_schemas.faults import Independent
from duacompiler.ir_schemas.subsets import subset_bits, subset_sums
from duacompiler.passes.subsets.coefficients import all_on, exact_coefficients, truncated_terms


@given(st.integers(0, 5), st.integers(0, 99))
def test_subset_sums_match_their_definition_and_invert(size, seed):
    values = np.random.default_rng(seed).normal(size=2**size)
    expected = [sum(values[t] for t in range(2**size) if t & s == t) for s in range(2**size)]
    np.testing.assert_allclose(subset_sums(values), expected, atol=1e-12)
    np.testing.assert_allclose(subset_sums(subset_sums(values), -1), values, atol=1e-12)


@given(st.lists(st.floats(0.01, 0.8), min_size=1, max_size=6))
def test_the_full_order_is_the_exact_expansion(rates):
    rates = np.array(rates)
    exact = exact_coefficients(all_on([(Independent(drop_rate=rates), np.arange(len(rates)))]))
    np.testing.assert_allclose(
        exact, np.where(subset_bits(len(rates)), 1, -rates).prod(axis=1) / (1 - rates).prod(), atol=1e-9
    )
    subsets, coefficients = truncated_terms(rates / (1 - rates), len(rates))
    np.testing.assert_allclose(coefficients, exact[subsets @ 2 ** np.arange(len(rates))], atol=1e-9)


@given(st.integers(3, 9), st.integers(0, 3), st.floats(0.001, 0.3))
def test_equal_odds_give_the_closed_form(blocks, order, t):
    subsets, coefficients = truncated_terms(np.full(blocks, t), order)
    expected = [
        (-1) ** m * sum(t**j * math.comb(blocks - m, j - m) for j in range(m, order + 1))
        for m in (~subsets).sum(axis=1)
    ]
    np.testing.assert_allclose(coefficients, expected, rtol=1e-9)
