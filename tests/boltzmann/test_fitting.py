import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_expit, softmax

from duacompiler import DuacError, TooLargeError, compile_boltzmann, invariant_law
from duacompiler.boltzmann import growing
from duacompiler.boltzmann.observations import as_observations
from duacompiler.cli.main import main

BLOCK = {(0, 1): 1.2, (2, 3): -1.0, (4, 5): 0.9, (6, 9): -1.3, (1, 7): 1.0}
BLOCK |= {(0, 2, 4): -1.4, (3, 5, 7): 1.3, (6, 7, 8): -1.2, (1, 8, 9): 1.1}


def states_of(n):
    return (np.arange(2**n)[:, None] >> np.arange(n)) & 1


def log_weight(terms, x):
    return sum(value * x[:, list(term)].prod(axis=1) for term, value in terms.items())


def draw(terms, n, rows, seed):
    """Exact and independent, from the table of all states."""
    states = states_of(n)
    return np.random.default_rng(seed).choice(states, rows, p=softmax(log_weight(terms, states)))


def terms_of(result):
    groups = result.polynomial.terms().values()
    return {
        tuple(row): value for rows, theta in groups for row, value in zip(rows.tolist(), theta, strict=True)
    }


def pseudo(result, x):
    own = result.log_weight(x)
    return sum(log_expit(own - result.log_weight(x ^ flip)) for flip in np.eye(x.shape[1], dtype=int))


def saved(path, rows, header):
    np.savetxt(path, rows, "%.12g", ",", header=header, comments="")
    return path


def test_it_finds_the_terms_of_a_known_machine_and_beats_pairs_on_new_samples():
    places = np.random.default_rng(0).permutation(30)
    blocks = places.reshape(3, 10).tolist()
    truth = {tuple(sorted(b[i] for i in term)): value for b in blocks for term, value in BLOCK.items()}
    x = np.hstack([draw(BLOCK, 10, 23_000, seed) for seed in range(3)])[:, np.argsort(places)]
    third, second = (compile_boltzmann(x[:20_000], fit=order) for order in (3, 2))
    found = terms_of(third)
    assert truth.keys() <= found.keys() and second.polynomial.order == 2
    assert max(abs(value - truth.get(term, 0)) for term, value in found.items()) < 0.3
    assert len([term for term in found if len(term) > 1 and term not in truth]) <= 3
    gain = pseudo(third, x[20_000:]) - pseudo(second, x[20_000:])
    assert gain.mean() > 5 * gain.std() / np.sqrt(len(gain))


def test_a_parity_is_found_though_no_pair_shows_it():
    x = np.random.default_rng(0).integers(0, 2, (2000, 8))
    x[:, 6] = x[:, 1] ^ x[:, 3] ^ (np.random.default_rng(1).random(2000) < 0.1)
    assert terms_of(compile_boltzmann(x, fit=3))[1, 3, 6] == pytest.approx(-4 * np.log(9), rel=0.15)


def test_terms_grow_from_their_parts_where_sets_are_too_many_to_list(monkeypatch):
    monkeypatch.setattr(growing, "_SEARCH_WORK", 0)
    found = terms_of(compile_boltzmann(draw({(0, 2, 3, 5): 2.0}, 7, 20_000, 0), fit=4))
    assert found[0, 2, 3, 5] == pytest.approx(2, abs=0.3)


def test_the_scores_are_the_written_machines_on_rows_that_chose_nothing():
    x = draw(BLOCK, 10, 1500, 0)
    split = as_observations(x).split()
    rows, counts = split.scoring.bits.T.astype(int), split.scoring.weights
    both = np.vstack(
        [part.bits.T.repeat(part.weights.astype(int), 0) for part in (split.known, split.scoring)]
    )
    assert sorted(both.tolist()) == sorted(x.tolist())
    results = {
        name: compile_boltzmann(x, fit=k) for k, name in enumerate(("independent", "pairwise", "fitted"), 1)
    }
    fit = results["fitted"].report["fit"]
    assert (fit["fitted_observations"], fit["scored_observations"]) == (1275, 225)
    for name, result in results.items():
        exact = np.log(invariant_law(result.polynomial)[rows @ 2 ** np.arange(10)])
        assert fit["log_likelihood"][name] == pytest.approx(exact @ counts / 225)
        assert fit["log_pseudo_likelihood"][name] == pytest.approx(pseudo(result, rows) @ counts / 225)


def test_noise_gets_no_better_score_than_independent_bits():
    fit = compile_boltzmann(np.random.default_rng(0).random((300, 25)) < 0.5, fit=3).report["fit"]
    assert -25 * np.log(2) - 0.3 < fit["log_pseudo_likelihood"]["fitted"] < -25 * np.log(2) + 0.1


def test_counted_rows_give_the_machine_of_listed_rows(tmp_path):
    x = draw({(0, 1, 2): 2.0, (3,): -1.0}, 4, 800, 0)
    counted = saved(
        tmp_path / "a.csv", np.column_stack(np.unique(x, axis=0, return_counts=True)), "a,b,c,d,count"
    )
    assert terms_of(compile_boltzmann(counted, fit=3)) == terms_of(compile_boltzmann(x, fit=3))


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200 / 3])
def test_weights_of_rows_and_probabilities_of_states_are_honoured(tmp_path, scale):
    terms, uniform = {(0, 1, 2): 1.5, (1, 3): -1.0}, np.random.default_rng(0).integers(0, 2, (6000, 4))
    law = softmax(log_weight(terms, states_of(4)))
    for x, column, within in ((uniform, "weight", 0.04), (states_of(4), "probability", 0.005)):
        rows = np.column_stack([x, scale * np.exp(log_weight(terms, x))])
        result = compile_boltzmann(saved(tmp_path / "a.csv", rows, f"a,b,c,d,{column}"), fit=3)
        assert np.abs(invariant_law(result.polynomial) - law).sum() / 2 < within
    assert "draws from the table" in result.summary()


def test_constant_copied_and_exclusive_columns_keep_how_often_they_are_on():
    random = np.random.default_rng(0)
    a, kind = random.random(3000) < 0.2, random.choice(3, 3000, p=[0.6, 0.3, 0.1])
    x = np.column_stack([a, a, ~a, a & ~a, a | ~a, np.eye(3, dtype=bool)[kind]])
    law, states = invariant_law(compile_boltzmann(x, fit=3).polynomial), states_of(8)
    assert law @ states == pytest.approx(x.mean(axis=0), abs=0.05)
    assert law[np.unique(x @ 2 ** np.arange(8))].sum() > 0.99


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(10, 30), st.integers(1, 6), st.sampled_from([0, 0.1, 0.5, 1]), st.integers(1, 4))
def test_few_rows_give_a_machine_that_rules_nothing_out(rows, columns, share, order):
    result = compile_boltzmann(np.random.default_rng(rows).random((rows, columns)) < share, fit=order)
    assert result.passed and result.polynomial.order <= order
    assert invariant_law(result.polynomial).min() > 1e-5**columns
    json.dumps(result.report, allow_nan=False)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.eye(9), {}, "at least 10 observations"),
        (np.full((20, 3), 2), {}, r"has 2 at \[0, 0\]"),
        (np.zeros((20, 3, 2)), {}, "a row for each observation"),
        ({"vartype": "BINARY", "energy": [[["a"], 1]]}, {}, "needs observations"),
        (np.eye(20), {"floor": 1}, "--floor"),
    ],
)
def test_what_cannot_be_fitted_is_refused(source, options, message):
    with pytest.raises(DuacError, match=message):
        compile_boltzmann(source, fit=3, **options)


def test_too_many_variables_are_refused():
    with pytest.raises(TooLargeError, match="limit of 500"):
        compile_boltzmann(np.eye(501), fit=2)


def test_the_command_points_to_fit_and_reports_its_scores(tmp_path, capsys):
    x = np.random.default_rng(0).integers(0, 2, (60, 25))
    paths = {
        n: saved(tmp_path / f"{n}.csv", x[:, :n], ",".join(f"p{i}" for i in range(n))) for n in (3, 8, 25)
    }
    assert "--fit" in compile_boltzmann(paths[8]).summary()
    assert "--fit" not in compile_boltzmann(paths[3]).summary()
    with pytest.raises(TooLargeError, match="--fit"):
        compile_boltzmann(paths[25])
    report = tmp_path / "report.json"
    assert main(["boltzmann", str(paths[25]), "--fit", "3", "--report", str(report)]) == 0
    scores, printed = json.loads(report.read_text())["fit"]["log_pseudo_likelihood"], capsys.readouterr().out
    assert f"log pseudo-likelihood {scores['fitted']:.3f}" in printed and "independent bits" in printed


def test_the_example_samples_the_law_of_a_fitted_machine(capsys):
    pytest.importorskip("dwave.samplers")
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "boltzmann_fitted.py"), run_name="__main__")
    assert 0 < float(capsys.readouterr().out.split()[-1]) < 0.06
