import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duacompiler.boltzmann.terms import machine, polynomial_of
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.errors import DuacError, TooLargeError
from duacompiler.ir_schemas.network import Model, Network, Port
from duacompiler.ir_schemas.traversal import edges
from duacompiler.passes.pairwise.factoring import distinct
from duacompiler.passes.pairwise.pair_merging import merge_pairs
from duacompiler.passes.pairwise.unit_sharing import pairwise_form
from duacompiler.passes.pairwise_reduction import PairwiseReduction
from duacompiler.runtime.session import Session
from tests.boltzmann.oracles import QUICK, VARTYPES, full_terms, random_terms, states, term_lists, values

METHODS = ["auto", "halves", "cover", "terms"]


def polynomial(terms, n, vartype="BINARY"):
    return polynomial_of(terms, vartype, 1, range(n))[0]


def model_of(node):
    x = Port(name="x", dtype="float64", shape=("batch", len(node.variables)))
    y = Port(name="log_weight", dtype="float64", shape=("batch",))
    return Model(network=Network(inputs=(x,), outputs=(y,), nodes=(node,)))


def run(model, x):
    file = export_model(model, "mean")
    onnx.checker.check_model(file.to_proto(), full_check=True)
    return Session(file, once=True).run({"x": x})["log_weight"]


def test_the_papers_third_order_machine_gets_one_unit():
    reduced = PairwiseReduction(method="terms")(model_of(polynomial([((0, 1, 2), 2.5)], 3)))
    gate, _, couplings = edges(reduced.network)
    assert (gate.weight.tolist(), gate.bias.tolist()) == ([[1], [1]], [-1])
    assert couplings.weight.tolist() == [[2.5]]
    assert run(reduced, states(3)).tolist() == [0, 0, 0, 0, 0, 0, 0, 2.5]


@QUICK
@given(term_lists(9, 14, 25), VARTYPES, st.sampled_from(METHODS))
def test_any_polynomial_keeps_its_values(terms, vartype, method):
    node, x = polynomial(terms, 9, vartype), states(9, vartype)
    expected = values(terms, range(9), x)
    assert np.array_equal(run(PairwiseReduction(method=method)(model_of(node)), x), expected)
    assert np.array_equal(pairwise_form(node, method).evaluate(x), expected)


@pytest.mark.parametrize("vartype", ["BINARY", "SPIN"])
@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 8, 11])
def test_a_full_polynomial_needs_only_the_products_within_each_half(n, vartype):
    terms, x = full_terms(n), states(n, vartype)
    node = polynomial(terms, n, vartype)
    assert pairwise_form(node).added_units == 2 ** (n // 2) + 2 ** ((n + 1) // 2) - n - 2
    assert np.allclose(run(PairwiseReduction()(model_of(node)), x), values(terms, range(n), x), 0, 1e-9)


def test_unit_counts_of_a_table_of_16_variables():
    table = machine(range(16), np.ones(2**16))
    assert pairwise_form(table).added_units == 494
    assert pairwise_form(table, "terms").added_units == 393_234


def test_auto_takes_the_method_with_fewer_units():
    for terms, n, winner in (
        (random_terms(2000, 17, 3, 8), 17, "halves"),
        (random_terms(900, 40, 3, 4), 40, "cover"),
    ):
        forms = {method: pairwise_form(polynomial(terms, n), method) for method in METHODS}
        assert forms["auto"].method == winner
        assert forms["auto"].added_units == min(form.added_units for form in forms.values())


def test_the_cover_shares_most_units_of_crowded_terms():
    assert pairwise_form(polynomial(random_terms(5000, 50, 3, 6), 50)).added_units < 2700


def test_merging_finds_the_pair_that_all_terms_hold():
    operands, pairs = merge_pairs({3: np.array([[0, 1, 4], [1, 2, 4], [1, 3, 4]])}, 5)
    assert (operands.tolist(), pairs.tolist()) == ([[1, 4]], [[0, 5], [2, 5], [3, 5]])


@pytest.mark.parametrize("vartype", ["BINARY", "SPIN"])
def test_a_large_sparse_polynomial_stays_sparse(vartype):
    terms = [*random_terms(3000, 1000, 3, 6), (tuple(range(0, 1000, 3)), 1.0)]
    reduced = PairwiseReduction()(model_of(polynomial(terms, 1000, vartype)))
    assert export_model(reduced, "mean").nbytes < 2_000_000
    x = np.where(np.random.default_rng(0).random((9, 1000)) < np.linspace(0, 1, 9)[:, None], 1.0, 0.0)
    x = 2 * x - 1 if vartype == "SPIN" else x
    assert np.allclose(run(reduced, x), values(terms, range(1000), x), 0, 1e-9)


def test_a_long_product_of_spins_takes_two_units_a_factor():
    assert pairwise_form(polynomial([(tuple(range(60)), 1.0)], 60, "SPIN")).added_units == 2 * 58


def test_distinct_tells_apart_rows_too_long_for_one_integer():
    rows = np.full((3, 80), 255)
    rows[1, 0] = 7
    found, places = distinct(rows)
    assert np.array_equal(found, rows[[1, 0]])
    assert places.tolist() == [1, 0, 1]


def test_refusals():
    reduced = PairwiseReduction()(model_of(polynomial(full_terms(3), 3)))
    with pytest.raises(DuacError, match="no higher-order edges"):
        PairwiseReduction()(reduced)
    with pytest.raises(TooLargeError, match="use the auto or halves"):
        pairwise_form(machine(range(21), np.ones(2**21)), "terms")
    with pytest.raises(TooLargeError, match="5,000 variables"):
        pairwise_form(polynomial([(range(5000), 1)], 5000))
