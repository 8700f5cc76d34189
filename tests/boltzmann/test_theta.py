import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duacompiler.boltzmann.theta import from_theta, state_order, to_theta
from duacompiler.ir_schemas.errors import DuacError
from tests.boltzmann.oracles import QUICK

# Liu and Wang, section 5.3, where θ is cut to three decimals.
PAPER = [
    ([2, 7, 3, 8, 2, 5, 5, 6], [0.693, 1.252, 0.405, -0.271, 0, -0.336, 0.510, -0.462]),
    ([1, 1, 1, 1, 1, 1, 1, 10], [0, 0, 0, 0, 0, 0, 0, 2.302]),
    ([10, 8, 2, 10, 6, 2, 7, 3], [2.302, -0.223, -1.609, 1.832, -0.510, -0.875, 1.763, -1.581]),
]
FUNCTIONS = [(np.log, np.exp), (np.sqrt, np.square), (np.arcsinh, np.sinh), (np.reciprocal, np.reciprocal)]
TABLES = st.integers(1, 5).flatmap(lambda n: st.lists(st.floats(0.01, 100), min_size=2**n, max_size=2**n))


@pytest.mark.parametrize(("p", "theta"), PAPER)
def test_the_papers_examples_both_ways(p, theta):
    assert np.array_equal(np.trunc(to_theta(p) * 1000) / 1000, theta)
    assert np.allclose(from_theta(theta), p, rtol=0.003)


@QUICK
@given(TABLES, st.sampled_from(FUNCTIONS), st.sampled_from(["binary", "size"]))
def test_theta_is_the_alternating_sum_and_comes_back(p, functions, ordering):
    generating, inverse = functions
    subsets = state_order(len(p).bit_length() - 1, ordering).tolist()
    expected = [
        sum(
            (-1) ** (s ^ t).bit_count() * generating(w) for t, w in zip(subsets, p, strict=True) if t & s == t
        )
        for s in subsets
    ]
    theta = to_theta(p, generating, ordering=ordering)
    assert np.allclose(theta, expected)
    assert np.allclose(from_theta(theta, inverse, ordering=ordering), p)


@pytest.mark.parametrize("n", [1, 3, 6])
def test_the_size_ordering_is_lexicographic_within_a_size(n):
    subsets = (s for k in range(n + 1) for s in itertools.combinations(range(n), k))
    assert state_order(n, "size").tolist() == [sum(2**i for i in s) for s in subsets]


def test_zeros_get_a_floor_only_where_the_function_needs_one():
    assert np.allclose(from_theta(to_theta([0, 4, 0, 8])), [2e-9, 4, 2e-9, 8], atol=0)
    assert np.allclose(from_theta(to_theta([0, 4], floor=0.01)), [0.01, 4])
    assert to_theta([0, 4], np.sqrt).tolist() == [0, 2]


def test_refusals():
    with pytest.raises(DuacError, match="generating function is not finite"):
        to_theta([0.5, 2], np.arctanh)
    with pytest.raises(DuacError, match="ordering"):
        to_theta([1, 2], ordering="gray")
