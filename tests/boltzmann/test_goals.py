import itertools
import json
import math
from dataclasses import replace

import dimod
import numpy as np
import pytest
from dwave.samplers import SimulatedAnnealingSampler
from hypothesis import assume, given
from hypothesis import strategies as st

from benchmarks.annealing import planted
from duacompiler import DuacError, compile_boltzmann, quadratize
from duacompiler.boltzmann.composite import QuadratizeComposite
from duacompiler.boltzmann.goals import minimum, small, term_forms
from duacompiler.boltzmann.goals.choice import GOALS
from duacompiler.boltzmann.qubo import Qubo
from duacompiler.boltzmann.terms import machine
from tests.boltzmann.oracles import QUICK, VARTYPES, full_terms, law, random_terms, states, term_lists, values

EXACT = st.sampled_from(["minimum", "small"])
CLAUSES = st.lists(
    st.tuples(
        st.dictionaries(st.integers(0, 5), st.booleans(), min_size=1), st.sampled_from([-2, -0.3, 1, 2.5])
    ),
    min_size=1,
    max_size=4,
)


def joint(qubo):
    """The energy of every state [added units, variables], by dimod."""
    x = states(len(qubo.labels), qubo.vartype).astype(np.int8)
    return qubo.to_dimod().energies((x, qubo.labels)).reshape(-1, 2 ** len(qubo.variables))


def error(qubo, terms):
    energies = values(terms, qubo.variables, states(len(qubo.variables), qubo.vartype))
    return np.abs(joint(qubo).min(axis=0) - energies).max()


def completed(qubo, x):
    return qubo.to_dimod().energies([qubo.complete(dict(zip(qubo.variables, row, strict=True))) for row in x])


def expanded(clauses):
    terms = []
    for factors, weight in clauses:
        parts = [((), weight)]
        for i, negated in factors.items():
            parts = [((*p, i), -w if negated else w) for p, w in parts] + (parts if negated else [])
        terms += parts
    return terms


def unexpanded(clauses, n, goal):
    factors = np.array([factor for clause, _ in clauses for factor in sorted(clause.items())])
    weights, orders = -np.array([w for _, w in clauses], float), np.array([len(c) for c, _ in clauses])
    source = machine(
        range(n), weights, orders=orders, members=factors[:, 0].copy(), negated=factors[:, 1] > 0
    )
    return Qubo(source, range(n), goal)


@QUICK
@given(term_lists(7, 10, 6), VARTYPES, EXACT)
def test_every_energy_is_the_least_over_the_added_units(terms, vartype, goal):
    qubo = quadratize(terms, vartype, goal=goal)
    assume(0 < len(qubo.labels) <= 16)
    assert error(qubo, terms) < 1e-9
    x = states(len(qubo.variables), vartype)
    assert np.allclose(completed(qubo, x), values(terms, qubo.variables, x), 0, 1e-9)


@QUICK
@given(CLAUSES, EXACT, st.sampled_from([3, 12]))
def test_negated_factors_keep_every_energy_whether_expanded_or_not(clauses, goal, longest):
    terms = expanded(clauses)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(minimum, "MAX_ORDER", longest)  # With 3, gates and free units stand side by side.
        qubos = quadratize(terms, goal=goal), unexpanded(clauses, 6, GOALS[goal]())
    for qubo in qubos:
        x = states(len(qubo.variables))
        assert np.allclose(completed(qubo, x), values(terms, qubo.variables, x), 0, 1e-9)
        assert len(qubo.labels) > 16 or error(qubo, terms) < 1e-9
        sample = qubo.complete(dict(zip(qubo.variables, x[len(x) // 3], strict=True)))
        for y, (kind, a, b) in qubo.gates.items():
            assert sample[y] == (
                (sample[a], sample[b]) == {"and": (1, 1), "and not": (1, 0), "nor": (0, 0)}[kind]
            )


@QUICK
@given(CLAUSES, st.sampled_from([0.3, 1e-3]))
def test_small_keeps_the_law_of_negated_factors_with_a_tolerance(clauses, tolerance):
    qubo = unexpanded(clauses, 6, small.Small(tolerance))
    assume(len(qubo.labels) <= 16)
    assert (
        np.abs(law(joint(qubo)).sum(axis=0) - law(values(expanded(clauses), range(6), states(6)))).sum()
        <= 2 * tolerance
    )


def test_rounding_in_expanded_clauses_leaves_no_tiny_couplings():
    clauses = [(dict.fromkeys((0, 1, 2, last), True), w) for last, w in ((3, 0.1), (4, 0.2), (5, 0.7))]
    qubo = quadratize(expanded(clauses))
    assert len(qubo.added) == 6 and np.abs(qubo.couplings).min() > 0.01
    terms = [*expanded([({0: True, 1: False, 2: False, 3: False}, 0.3)]), ((1, 2, 3), 0.1 + 0.2 - 0.3)]
    assert len(quadratize(terms).added) == 2


def test_negations_that_would_add_terms_are_left_out():
    terms = [(tuple(range(8)), 1.0), *((rest, -1.0) for rest in itertools.combinations(range(8), 7))]
    assert len(quadratize(terms).added) == 3 + 8


@pytest.mark.parametrize("k", range(3, 10))
@pytest.mark.parametrize("weight", [1.7, -0.6])
def test_the_form_of_each_order(k, weight):
    product, clause = [(tuple(range(k)), weight)], expanded([({i: i % 2 == 0 for i in range(k)}, weight)])
    for terms, vartype in ((product, "BINARY"), (product, "SPIN"), (clause, "BINARY")):
        qubo = quadratize(terms, vartype)
        assert error(qubo, terms) < 1e-9
        assert len(qubo.added) <= k - 2 and not qubo.gates and not qubo.products and not qubo.penalties.any()


@pytest.mark.parametrize(
    ("name", "terms", "vartype"),
    [
        ("negative_product", [((0, 1, 2, 3), -1)], "BINARY"),
        ("positive_product", [((0, 1, 2, 3), 1)], "BINARY"),
        ("clause", [((0, 1, 2, 3), -1), ((0, 1, 2), 1)], "BINARY"),
        ("spin_product", [((0, 1, 2, 3), 1)], "SPIN"),
    ],
)
def test_enumeration_catches_a_wrong_form(name, terms, vartype, monkeypatch):
    form = getattr(term_forms, name)(4)
    monkeypatch.setattr(term_forms, name, lambda k: replace(form, couplings=form.couplings * 0.99))
    assert error(quadratize(terms, vartype), terms) > 1e-3


@pytest.mark.parametrize(
    ("terms", "vartype"),
    [
        ([((0, 1, 2), 3), ((0, 1, 3), -2), ((0, 1, 4), -2)], "BINARY"),
        ([(tuple(range(6)), -2.5)], "BINARY"),
        ([(tuple(range(5)), 2)], "SPIN"),
    ],
)
def test_the_penalties_of_small_suffice_and_lower_ones_do_not(terms, vartype, monkeypatch):
    assert error(quadratize(terms, vartype, reduction="cover"), terms) < 1e-9
    enough = small._penalties
    monkeypatch.setattr(small, "_penalties", lambda *arguments: enough(*arguments) * 0.99)
    assert error(quadratize(terms, vartype, reduction="cover"), terms) > 1e-3


@pytest.mark.parametrize("vartype", ["BINARY", "SPIN"])
def test_long_terms_and_full_tables_fall_back_to_gates(vartype):
    terms = [*random_terms(60, 30, 1, 20), (tuple(range(30)), 2.0)]
    qubo = quadratize(terms, vartype)
    x = np.where(np.random.default_rng(0).random((20, 30)) < 0.9, 1, -1 if vartype == "SPIN" else 0)
    assert 0 < len(qubo.gates) < len(qubo.added) == len(qubo.penalties)
    assert np.allclose(completed(qubo, x), values(terms, range(30), x), 0, 1e-8)
    table = quadratize(full_terms(6), vartype)
    assert len(table.gates) == len(table.added) == 8
    assert error(table, full_terms(6)) < 1e-9


@pytest.mark.parametrize(
    ("source", "options", "goal", "keeps_law"),
    [
        ("energy", {}, "minimum", False),
        ("log_weight", {}, "law", True),
        (None, {}, "law", True),
        ("energy", {"reduction": "auto"}, "small", False),
        (None, {"reduction": "cover"}, "small", True),
        (None, {"goal": "small"}, "small", False),
        ("energy", {"goal": "small", "tolerance": 1e-3}, "small", True),
        (None, {"goal": "minimum"}, "minimum", False),
    ],
)
def test_the_summary_and_the_file_name_the_goal(source, options, goal, keeps_law, tmp_path):
    machine = {"vartype": "BINARY", source: [[["a", "b", "c"], 1.5]]} if source else [1, 2, 3, 4, 5, 6, 7, 9]
    summary = compile_boltzmann(machine, qubo=tmp_path / "q.json", **options).summary()
    assert f"Goal     {goal}: keeps" in summary
    assert ("the law within" in summary) == keeps_law
    assert json.loads((tmp_path / "q.json").read_text())["info"]["goal"] == goal


def test_the_default_goals_of_quadratize():
    options = [{}, {"tolerance": 0.1}, {"reduction": "terms"}, {"goal": "law", "tolerance": 0.1}]
    assert [quadratize({(1, 2, 3): 1}, **given).goal for given in options] == [
        "minimum",
        "small",
        "small",
        "law",
    ]
    with pytest.raises(DuacError, match="one of minimum, law, small"):
        quadratize({}, goal="best")


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("vartype", ["BINARY", "SPIN"])
def test_decode_and_the_composite_give_true_energies(goal, vartype):
    terms = {("a", 1, (2, 3)): -2.0, ("a", 1, "b", (2, 3)): 1.5, ("b",): 0.5, (): 1.0}
    qubo = quadratize(terms, vartype, goal=goal)
    raw = dimod.ExactSolver().sample(qubo.to_dimod())
    raw = dimod.append_data_vectors(raw, read=np.arange(len(raw)))
    composed = QuadratizeComposite(dimod.ExactSolver(), goal=goal).sample_poly(
        dimod.BinaryPolynomial(terms, vartype)
    )
    for samples in (qubo.decode(raw), composed):
        assert set(samples.variables) == {"a", "b", 1, (2, 3)} and samples.vartype.name == vartype
        for row in samples.data():
            assert row.energy == sum(
                w * math.prod(int(row.sample[i]) for i in term) for term, w in terms.items()
            )
    assert qubo.decode(raw).record.read.tolist() == list(range(len(raw)))
    assert len(qubo.decode(raw.truncate(0))) == 0
    # Whatever the goal, no state of the added units costs less than the completed one.
    assert np.allclose(completed(qubo, states(4, vartype)), joint(qubo).min(axis=0))
    with pytest.raises(DuacError, match="no value for 'b'"):
        qubo.decode(dimod.drop_variables(raw, ["b"]))
    with pytest.raises(DuacError, match="SampleSet, not dict"):
        qubo.decode({})


@pytest.mark.parametrize(
    ("terms", "vartype"), [(planted(50, 210, 3), "BINARY"), (dict(random_terms(90, 30, 3, 3)), "SPIN")]
)
def test_minimum_anneals_better_than_small(terms, vartype):
    def annealed(goal):
        sampler = QuadratizeComposite(SimulatedAnnealingSampler(), goal=goal)
        return sampler.sample_poly(
            dimod.BinaryPolynomial(terms, vartype), num_reads=10, seed=0
        ).record.energy.mean()

    assert annealed("minimum") < annealed("small") - 1
