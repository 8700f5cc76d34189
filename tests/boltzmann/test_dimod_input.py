import itertools
import json
from fractions import Fraction

import numpy as np
import pytest

import duacompiler as duac

dimod = pytest.importorskip("dimod")
LABELS = [np.int64(3), (np.int8(1), "a"), frozenset({2, 1}), "3", Fraction(1, 2)]
STORED = [3, (1, "a"), (1, 2), "3", 0.5]


def polynomial(vartype):
    terms = [term for order in (1, 3, 4) for term in itertools.combinations(LABELS, order)]
    values = np.random.default_rng(0).normal(size=len(terms))
    return dimod.BinaryPolynomial(dict(zip(terms[:9], values, strict=False)) | {terms[-1]: 2.0}, vartype)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_a_polynomial_keeps_its_vartype_and_its_labels(vartype, tmp_path):
    source = polynomial(vartype)
    states = [
        dict(zip(LABELS, values, strict=True))
        for values in itertools.product(source.vartype.value, repeat=len(LABELS))
    ]
    energies = [sum(w * np.prod([state[v] for v in term]) for term, w in source.items()) for state in states]
    qubo = duac.quadratize(source)
    assert dimod.ExactSolver().sample(qubo.to_dimod()).first.energy == pytest.approx(min(energies))

    files = {"qubo": tmp_path / "q.json", "report": [tmp_path / "r.json", tmp_path / "r.html"]}
    result = duac.compile_boltzmann(source, output=tmp_path / "m.onnx", **files)
    x = [[state[label] for label in result.variables] for state in states]
    assert result.log_weight(x) == pytest.approx(-np.array(energies))
    stored = dimod.BQM.from_serializable(json.loads(files["qubo"].read_text()))
    renamed = dict(zip(LABELS, STORED, strict=True))
    for state, energy in zip(states, energies, strict=True):
        sample = {renamed.get(label, label): value for label, value in result.qubo.complete(state).items()}
        assert stored.energy(sample) == pytest.approx(energy)


def test_a_conflicting_vartype_is_refused():
    source = polynomial("SPIN")
    assert duac.quadratize(source, dimod.SPIN).vartype == "SPIN"
    with pytest.raises(duac.DuacError, match="is SPIN, but the vartype given is BINARY"):
        duac.quadratize(source, "BINARY")
    with pytest.raises(duac.DuacError, match="is SPIN, but the vartype given is BINARY"):
        duac.compile_boltzmann({"vartype": "BINARY", "energy": source})


def test_lists_in_json_are_tuples():
    result = duac.compile_boltzmann({"vartype": "SPIN", "energy": [[[[0, 1], np.int64(4)], 1.5]]})
    assert result.variables == [4, (0, 1)]


def test_labels_that_json_would_merge_are_refused():
    with pytest.raises(duac.DuacError, match="the same in JSON"):
        duac.quadratize({((1, 2), frozenset({1, 2})): 1}).to_serializable()
