import json
import runpy
from pathlib import Path

import dimod
import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duacompiler as duac
from duacompiler.boltzmann import clauses as reader
from duacompiler.boltzmann.check import check_network
from duacompiler.boltzmann.clauses import read_clauses
from duacompiler.boltzmann.sources import read_source
from duacompiler.ir_schemas.errors import DuacError, TooLargeError
from duacompiler.ir_schemas.storage import read_ir
from duacompiler.passes.pairwise.algebra import log_weights
from duacompiler.passes.pairwise.unit_sharing import pairwise_form
from duacompiler.runtime.session import Session
from tests.boltzmann.oracles import QUICK, law, states

N = 7
LITERALS = st.lists(st.integers(-N, N).filter(bool), max_size=9)
# The weight None marks a hard clause.
PROBLEMS = st.lists(st.tuples(st.none() | st.integers(0, 9), LITERALS), max_size=10)
SMALL = [(3, [1, -2, 3, 4]), (None, [-1, 2, -4]), (2, [2]), (1, [-2, -3]), (4, [1, 3]), (1, [])]


def unsatisfied(clauses, x):
    hard = 1 + sum(weight or 0 for weight, _ in clauses)
    return np.array(
        [
            sum(
                hard if weight is None else weight
                for weight, literals in clauses
                if not any((row[abs(k) - 1] == 1) == (k > 0) for k in literals)
            )
            for row in x.tolist()
        ]
    )


def wcnf(clauses, hard="h"):
    return "".join(f"{hard if w is None else w} {' '.join(map(str, c))} 0\n" for w, c in clauses)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clauses")

    def save(text, suffix=".wcnf"):
        (path := folder / f"problem{suffix}").write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@QUICK
@given(PROBLEMS, st.sampled_from(["auto", "halves", "cover", "terms"]), st.sampled_from([100, 2**64 + 1]))
def test_every_form_gives_the_weight_of_the_unsatisfied_clauses(saved, clauses, method, top):
    path, x = saved(f"p wcnf {N} {len(clauses)} {top}\n" + wcnf(clauses, top)), states(N)
    result, expected = duac.compile_boltzmann(path, reduction=method), -unsatisfied(clauses, x)
    assert result.passed
    assert result.variables == [f"x{k + 1}" for k in range(N)]
    assert np.array_equal(result.polynomial.evaluate(x), expected)
    assert np.array_equal(log_weights(result.polynomial), expected)
    assert np.array_equal(result.layered.evaluate(x), expected)
    assert np.array_equal(result.log_weight(x), expected)


@QUICK
@given(st.lists(LITERALS, max_size=8), st.data())
def test_layout_does_not_matter(saved, clauses, data):
    gaps = st.sampled_from([" ", "\t", "  ", "\n", "\r\n", "\n\n ", "\nc 1 2 0\n", " c é % p\n"])
    body = "".join(f"{k}{data.draw(gaps)}" for literals in clauses for k in (*literals, 0))
    ending = data.draw(st.sampled_from(["", "\n%\n0\n\n", "\n%", "\ncomment"]))
    encoding = data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    text = f"c\np  cnf {N}\t{len(clauses)} \n{body}{ending}".encode(encoding)
    energies = -read_clauses(saved(text, ".cnf")).polynomial.evaluate(states(N))
    assert np.array_equal(energies, unsatisfied([(1, c) for c in clauses], states(N)))


@pytest.mark.parametrize(
    ("text", "suffix", "energies"),
    [
        ("h 1 2 0\n3 -1 0\n5 -2 0\n", ".wcnf", [9, 3, 5, 8]),
        ("p wcnf 2 3 6\n7 1 2 0\n3 -1 0\n5 -2 0\n", ".wcnf", [9, 3, 5, 8]),
        ("p wcnf 2 2\n7 1 2 0\n3 -1 0\n", ".cnf", [7, 3, 0, 3]),
        ("p cnf 2 2\n1 2 0\n-1", ".WCNF", [1, 1, 0, 1]),
        ("+1 2 0 -1 0", ".cnf", [1, 1, 0, 1]),
        ("p cnf 1 0\n", ".cnf", [0, 0]),
        (f"h 1 0\n{2**51 - 1} -1 0\n", ".wcnf", [2**51, 2**51 - 1]),
    ],
)
def test_the_forms_of_the_files(saved, text, suffix, energies):
    result = duac.compile_boltzmann(saved(text, suffix))
    assert (-result.log_weight(states(len(result.variables)))).tolist() == energies


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c\np cnf 2 1\n1 x2 0\n", "line 3: 'x2' is not a literal"),
        ("p cnf 20 1\n1_0 0\n", "line 2: '1_0' is not a literal"),
        ("p cnf 2 1\n1 -0 2 0\n", "line 2: '-0' is not a literal"),
        ("p cnf 2 1\n1\n-3 0\n", "line 3: -3 is past the 2 variables"),
        ("c\np cnf 2 3\n1 0\n2 0\n", "line 2: the header counts 3 clauses, but the file has 2"),
        ("p cnf 2 1\n1 0\n0\n", "line 3: clause 2 starts here"),
        ("p cnf 2 1 9\n1 0\n", "line 1: the header 'p cnf 2 1 9'"),
        ("1 1 0\np cnf 2 1\n", "line 2: a file has one header"),
        ("p cnf 2 1\n1 0\n%\n2 0\n", "line 4: text follows the %"),
        ("h 1 0\n2 1\n-2", "line 2: the clause has no closing 0"),
        ("p wcnf 2 1\n5", "line 2: the clause has no closing 0"),
        ("h 1\nh 2 0\n", "line 2: 'h' is not a literal"),
        ("-1 2 0\n", "line 1: '-1' is not a weight"),
        ("h 1 0\n0.5 2 0\n", "line 2: '0.5' is not a weight"),
        (f"{'9' * 5000} 1 0\n", "line 1: '999.* is not a weight"),
        ("c nothing\n", "has no variables"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named(saved, text, message):
    with pytest.raises(DuacError, match=message):
        duac.compile_boltzmann(saved(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"p cnf {10**12} 1\n1 0\n", "line 1: 1,000,000,000,000 variables"),
        (f"h 1 0\n1 -{10**30} 0\n", "line 2: .* variables are past"),
        ("c\n" + wcnf([(1, range(1, 4098))]), "line 2: .* 4,096 literals"),
        (f"h 1 0\n{2**51} -1 0\n", "for exact energies"),
        # As floats, this weight and the top would be equal, and the clause hard.
        (f"p wcnf 1 1 {2**63}\n{2**63 - 1} 1 0\n", "for exact energies"),
        (" " * 30_001, "30,001 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(saved, monkeypatch, text, message):
    monkeypatch.setattr(reader, "MAX_BYTES", 30_000)
    with pytest.raises(TooLargeError, match=message):
        read_clauses(saved(text))


def test_a_long_clause_stays_one_term_and_the_check_sees_it(saved):
    literals = np.arange(1, 1001) * np.random.default_rng(0).choice([-1, 1], 1000)
    result = duac.compile_boltzmann(saved(wcnf([(7, literals)])))
    assert (result.polynomial.term_count, result.layered.added_units) == (1, 998)
    broken = literals < 0
    assert result.log_weight([broken]) == -7
    assert not result.log_weight(broken ^ np.eye(1000, dtype=bool)).any()
    other = read_source(saved(wcnf([(5, literals)])))
    assert check_network(Session(result.file, "cpu"), other, result.layered, None).error == 2


def test_theta_the_saved_ir_and_the_summary(saved, tmp_path):
    theta, ir, x = tmp_path / "theta.npy", tmp_path / "clauses.duac", states(4)
    result = duac.compile_boltzmann(saved(wcnf(SMALL)), theta=theta, save_ir=ir)
    expected = -unsatisfied(SMALL, x)
    assert "5 soft and 1 hard" in result.summary()
    assert "a hard one weighs 12" in result.summary()
    assert [sum(np.load(theta)[t] for t in range(16) if t & s == t) for s in range(16)] == expected.tolist()
    assert np.array_equal(duac.interpret(read_ir(ir), {"x": x})["log_weight"], expected)
    duac.opt(ir, passes=["pairwise-reduction"], output=tmp_path / "pairwise.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "pairwise.onnx")
    assert np.array_equal(session.run(["log_weight"], {"x": x})[0], expected)


@pytest.mark.parametrize("goal", ["minimum", "small"])
def test_the_qubo_keeps_every_energy(saved, tmp_path, goal):
    duac.compile_boltzmann(saved(wcnf(SMALL)), qubo=tmp_path / "qubo.json", goal=goal)
    bqm = dimod.BQM.from_serializable(json.loads((tmp_path / "qubo.json").read_text()))
    labels = sorted(bqm.variables, key=lambda label: (label[0] != "x", label))
    least = bqm.energies((states(len(labels)), labels)).reshape(-1, 16).min(axis=0)
    assert np.allclose(least, unsatisfied(SMALL, states(4)))


def test_gibbs_draws_the_law_of_the_clauses(saved):
    polynomial = read_clauses(saved(wcnf(SMALL))).polynomial
    right = law(unsatisfied(SMALL, states(4)))
    for machine in (polynomial, pairwise_form(polynomial)):
        drawn = np.bincount(duac.gibbs(machine, 20_000, thin=3) @ [1, 2, 4, 8], minlength=16) / 20_000
        assert np.abs(drawn - right).sum() / 2 < 0.02 < np.abs(drawn - right[::-1]).sum() / 2


def test_negations_are_validated_and_never_dropped(saved):
    polynomial = read_clauses(saved(wcnf(SMALL))).polynomial
    with pytest.raises(DuacError, match="use literals"):
        polynomial.terms()
    with pytest.raises(DuacError, match="only bits"):
        polynomial.replace(vartype="SPIN")
    with pytest.raises(DuacError, match="a bool for each member"):
        polynomial.replace(negated=polynomial.negated[1:])


def test_the_example_finds_the_best_seating(capsys):
    examples = Path(__file__).parents[2] / "examples"
    runpy.run_path(str(examples / "boltzmann_clauses.py"))["main"](examples / "seating.wcnf")
    lines = [line.split() for line in (examples / "seating.wcnf").read_text().splitlines() if line[0] != "c"]
    energies = unsatisfied([(None if w == "h" else int(w), [*map(int, c)]) for w, *c, _ in lines], states(6))
    *_, true, weight = capsys.readouterr().out.splitlines()
    state = sum(1 << int(name[1:]) - 1 for name in true.split()[1:])
    assert energies[state] == energies.min() == int(weight.split()[-1]) == 3


def test_a_floor_is_refused(saved):
    with pytest.raises(DuacError, match="--floor"):
        duac.compile_boltzmann(saved("h 1 0"), floor=0.1)
