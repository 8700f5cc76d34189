import json
import subprocess
import sys

import dimod
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from duacompiler.boltzmann.command import compile_boltzmann
from duacompiler.boltzmann.goals import small
from duacompiler.boltzmann.qubo import quadratize
from duacompiler.ir_schemas.errors import DuacError
from tests.boltzmann.oracles import QUICK, VARTYPES, full_terms, law, random_terms, states, term_lists, values


def brute_force(bqm, variables, energies):
    """Over all units' states: the marginal's distance from the source's law, and whether minima agree."""
    labels = [*variables, *(label for label in bqm.variables if label not in variables)]
    x = states(len(labels), bqm.vartype.name).astype(np.int8)
    joint = bqm.energies((x, labels)).reshape(-1, len(energies))
    distance = np.abs(law(joint).sum(axis=0) - law(energies)).sum() / 2
    minima = np.nonzero(joint <= joint.min() + 1e-9)[1]
    same = sorted(minima) == np.flatnonzero(energies <= energies.min() + 1e-9).tolist()
    return distance, same and np.allclose(joint.min(axis=0), energies, 0, 1e-9)


def judged(terms, vartype, **options):
    qubo = quadratize(terms, vartype, **options)
    energies = values(terms, qubo.variables, states(len(qubo.variables), vartype))
    return brute_force(qubo.to_dimod(), qubo.variables, energies)


@QUICK
@given(
    term_lists(6, 9, 6),
    VARTYPES,
    st.sampled_from(["auto", "halves", "cover", "terms"]),
    st.sampled_from([0.3, 1e-2, 1e-6]),
)
def test_minima_and_law_are_the_sources(terms, vartype, reduction, tolerance):
    assume(0 < len(quadratize(terms, vartype, reduction=reduction).labels) <= 16)
    distance, same_minima = judged(terms, vartype, reduction=reduction, tolerance=tolerance)
    assert distance <= tolerance
    assert same_minima


@pytest.mark.parametrize(
    ("terms", "vartype", "reduction"),
    [
        (full_terms(6), "BINARY", "auto"),
        (full_terms(6), "SPIN", "auto"),
        ([(tuple(range(8)), -30.0), ((0, 1), 7.0)], "BINARY", "terms"),
        ([(tuple(range(6)), 9.0), ((0, 1, 2), -4.0), ((5,), 3.0)], "SPIN", "cover"),
        ([(tuple(range(6)), 9.0), ((0, 1), 20.0)], "SPIN", "terms"),
    ],
)
def test_strong_nested_and_parity_gates_hold_and_weaker_penalties_do_not(
    terms, vartype, reduction, monkeypatch
):
    distance, same_minima = judged(terms, vartype, reduction=reduction, tolerance=1e-6)
    assert distance <= 1e-6
    assert same_minima
    enough = small._penalties
    monkeypatch.setattr(small, "_penalties", lambda *arguments: enough(*arguments) / 50)
    distance, same_minima = judged(terms, vartype, reduction=reduction, tolerance=1e-6)
    assert distance > 1e-3
    assert not same_minima


def test_the_file_of_a_table_loads_in_dimod_and_keeps_the_table(tmp_path):
    weights = np.random.default_rng(0).random(64) * (np.arange(64) % 5 > 0)
    compile_boltzmann(weights, qubo=tmp_path / "qubo.json")
    document = json.loads((tmp_path / "qubo.json").read_text())
    energies = -np.log(np.where(weights > 0, weights, 1e-9 * weights[weights > 0].min() / 13))
    distance, same_minima = brute_force(
        dimod.BQM.from_serializable(document), [f"x{i}" for i in range(1, 7)], energies
    )
    assert distance <= 1e-6
    assert same_minima
    assert sorted(map(len, document["info"]["products"].values())) == [2] * 6 + [3] * 2


@pytest.mark.parametrize("vartype", ["BINARY", "SPIN"])
def test_completed_states_of_a_large_problem_have_the_sources_energy(vartype):
    terms = random_terms(300, 40, 1, 12)
    qubo, random = quadratize(terms, vartype, goal="small"), np.random.default_rng(1)
    x = np.where(random.random((8, 40)) < 0.8, 1, -1 if vartype == "SPIN" else 0)
    samples = [qubo.complete(dict(enumerate(row))) for row in x]
    assert np.allclose(qubo.to_dimod().energies(samples), values(terms, range(40), x), 0, 1e-7)
    for y, (kind, a, b) in qubo.gates.items():
        on = {label: samples[0][label] == 1 for label in (y, a, b, *qubo.products[y])}
        assert on[y] == (on[a] and on[b] if kind == "and" else on[a] == on[b])
        assert vartype == "SPIN" or on[y] == all(on[label] for label in qubo.products[y])


def test_labels_of_any_kind_never_clash_with_added_ones():
    labels = ["aux0", "_aux0", ("grid", 1), 3, frozenset("ab"), "aux"]
    terms = [(tuple(labels), -2.0), (tuple(labels[:3]), 1.0), ((), 4.0)]
    qubo = quadratize(terms)
    assert len(set(qubo.labels)) == 6 + len(qubo.added) > 6
    assert judged(terms, "BINARY", tolerance=1e-6)[1]


def test_takes_dimods_own_types_and_needs_fewer_units():
    polynomial = dimod.BinaryPolynomial(dict(random_terms(1500, 30, 3, 6)), "BINARY")
    ours = quadratize(polynomial, dimod.BINARY, goal="small").to_dimod()
    assert ours.num_variables < 0.85 * dimod.make_quadratic(polynomial, 10, dimod.BINARY).num_variables


def test_terms_that_cancel_need_no_unit():
    assert quadratize({("a", "b", "c"): 1, ("c", "b", "a", "a"): -1, (): 2}).to_dimod() == dimod.BQM(
        dict.fromkeys("abc", 0), {}, 2, "BINARY"
    )
    assert quadratize({}).to_dimod() == dimod.BQM("BINARY")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (({("a",): np.nan},), {}, "must be finite"),
        (({("a",): 1j},), {}, "real number"),
        (({1: 1.0},), {}, "tuple of labels"),
        (({("a",): 1}, "INTEGER"), {}, "vartype"),
        (({("a",): 1},), {"tolerance": 0}, "tolerance"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(DuacError, match=message):
        quadratize(*arguments, **options)


def test_without_dimod_only_to_dimod_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "dimod", None)
    qubo = quadratize({("a", "b", "c"): 1})
    assert qubo.to_serializable()["num_variables"] == 4
    with pytest.raises(DuacError, match="pip install"):
        qubo.to_dimod()


def test_quadratize_loads_no_heavy_library():
    code = (
        "import sys; from duacompiler.boltzmann.qubo import quadratize; quadratize({(1, 2, 3): 1});"
        "print(*{'onnx', 'onnxruntime', 'scipy', 'dimod'} & set(sys.modules), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b""
