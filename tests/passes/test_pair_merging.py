"""Merging pairs: that it multiplies out to the sets, and that it is used where it wins."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duacompiler.passes.pairwise.covering import cover
from duacompiler.passes.pairwise.factoring import Halves, factor
from duacompiler.passes.pairwise.pair_merging import merge_pairs
from tests.boltzmann.oracles import QUICK, random_terms


def by_size(terms):
    terms = sorted({tuple(sorted(term)) for term in terms})
    return {k: np.array([term for term in terms if len(term) == k]) for k in sorted(set(map(len, terms)))}


@QUICK
@given(st.lists(st.sets(st.integers(0, 11), min_size=2), min_size=1, max_size=30))
def test_each_pair_multiplies_out_to_its_set_and_no_gate_is_built_twice(terms):
    sets = by_size(terms)
    operands, pairs = merge_pairs(sets, 12)
    factors = [[i] for i in range(12)]
    for a, b in operands:
        factors.append(factors[a] + factors[b])
    expected = [row for rows in sets.values() for row in rows.tolist()]
    assert [sorted(factors[a] + factors[b]) for a, b in pairs] == expected
    assert len(np.unique(operands, axis=0)) == len(operands)


@pytest.mark.parametrize(("core", "own", "most"), [(3, 2, 1200), (6, 3, 1600)])
def test_terms_with_a_common_core_build_it_once(core, own, most):
    rests = enumerate(random_terms(1000, 300, own, own))
    terms = [(*rest, *range(300 + i % 10 * core, 300 + (i % 10 + 1) * core)) for i, (rest, _) in rests]
    assert len(cover(by_size(terms), 400).operands) < most


def test_long_random_terms_take_about_three_units_each():
    assert len(cover(by_size(term for term, _ in random_terms(1000, 50, 7, 12)), 50).operands) < 3050


@QUICK
@given(st.integers(3, 40), st.data())
def test_the_bound_that_rules_out_halves_is_below_their_gates_and_close_on_few_variables(n, data):
    sets = by_size(data.draw(st.lists(st.sets(st.integers(0, n - 1), min_size=2), min_size=1, max_size=30)))
    bound, gates = Halves(n).fewest_gates(sets), len(factor(sets, n, Halves(n)).operands)
    assert (gates - 1 if n < 8 else 0) <= bound <= gates
