import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from duacompiler.boltzmann import command
from duacompiler.boltzmann.command import compile_boltzmann
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.errors import DuacError, TooLargeError
from duacompiler.ir_schemas.storage import read_ir
from duacompiler.passes.pairwise_reduction import PairwiseReduction
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.session import Session
from tests.boltzmann.oracles import random_terms, states, values

WEIGHTS = np.array([2, 7, 3, 8, 2, 5, 5, 6])
WIDE = {"vartype": "BINARY", "energy": [*random_terms(200, 60, 1, 7), (tuple(range(60)), 1.0)]}


def run(file, x):
    return Session(file).run({"x": x})["log_weight"]


def test_every_output_holds_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("p.npy", WEIGHTS)
    result = compile_boltzmann(
        "p.npy", output="p.onnx", theta="theta.npy", ordering="size", save_ir="p.ir", report="report.json"
    )
    assert result.passed
    assert "all 8 states" in result.summary()
    assert np.allclose(np.exp(run(OnnxFile.load(tmp_path / "p.onnx"), states(3))), WEIGHTS)
    assert np.allclose(
        np.load("theta.npy"), [0.6931, 1.2528, 0.4055, 0, -0.2719, -0.3365, 0.5108, -0.462], 0, 1e-4
    )
    reduced = PairwiseReduction()(read_ir(tmp_path / "p.ir"))
    assert np.allclose(np.exp(run(export_model(reduced), states(3))), WEIGHTS)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["passed"], report["added_units"], report["variables"]) == (True, 1, ["x1", "x2", "x3"])


def test_a_random_table_of_20_variables_comes_back():
    random = np.random.default_rng(0)
    weights = random.random(2**20)
    result = compile_boltzmann(weights, samples=256)
    chosen = np.append(random.integers(2**20, size=500), 2**20 - 1)
    x = (chosen[:, None] >> np.arange(20)) & 1
    assert result.layered.added_units == 2026
    assert np.abs(result.log_weight(x) - np.log(weights[chosen])).max() < 1e-8


def test_a_spin_model_takes_either_coding_and_its_theta_is_in_bits(tmp_path):
    terms = [(("a", "b", "c"), 1.0)]
    result = compile_boltzmann({"vartype": "SPIN", "log_weight": terms}, theta=tmp_path / "theta.npy")
    expected = values(terms, "abc", states(3, "SPIN"))
    assert np.array_equal(result.log_weight(states(3, "SPIN")), expected)
    assert np.array_equal(result.log_weight(states(3)), expected)
    assert np.load(tmp_path / "theta.npy").tolist() == [-1, 2, 2, -4, 2, -4, -4, 8]


def test_the_summary_states_the_floor():
    assert "2 states of weight 0 were given the weight 1.5e-09" in compile_boltzmann([0, 3, 0, 4]).summary()


@pytest.mark.parametrize(("source", "exhaustive"), [(WEIGHTS, True), (WIDE, False)], ids=["table", "wide"])
def test_a_wrong_network_fails_the_check_and_only_the_report_is_written(
    source, exhaustive, tmp_path, monkeypatch
):
    assert compile_boltzmann(source).passed
    right = command.pairwise_form

    def wrong(*arguments):
        form = right(*arguments)
        couplings = form.couplings.copy()
        couplings.flat[-1] += 1e-4  # The longest term's.
        return replace(form, couplings=couplings)

    monkeypatch.setattr(command, "pairwise_form", wrong)
    result = compile_boltzmann(
        source, output=tmp_path / "m.onnx", qubo=tmp_path / "q.json", report=tmp_path / "r.json"
    )
    assert (result.passed, result.check.exhaustive) == (False, exhaustive)
    assert "--tolerance 0.00011 would pass" in result.summary()
    assert os.listdir(tmp_path) == ["r.json"]
    assert json.loads((tmp_path / "r.json").read_text())["passed"] is False


def test_users_text_is_escaped(tmp_path):
    source = {"vartype": "BINARY", "energy": [[["<script>", "\x1b[2J", "\ud800"], 1]]}
    result = compile_boltzmann(source, report=tmp_path / "r.html", output=tmp_path / "m.onnx")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script", "http", "\x1b"))
    assert "\x1b" not in result.summary()


def test_the_source_is_never_overwritten(tmp_path):
    np.save(path := tmp_path / "p.npy", WEIGHTS)
    with pytest.raises(DuacError, match="never overwritten"):
        compile_boltzmann(path, theta=path)
    assert np.array_equal(np.load(path), WEIGHTS)


def test_an_interrupt_leaves_nothing_half_written(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "m.onnx").write_text("earlier")
    monkeypatch.setattr(command, "write_ir", interrupt)
    with pytest.raises(KeyboardInterrupt):
        compile_boltzmann(WEIGHTS, output=tmp_path / "m.onnx", save_ir=tmp_path / "m.ir")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"m.onnx": "earlier"}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (WEIGHTS, {"ordering": "size"}, "add --theta"),
        (WEIGHTS, {"report": "r.txt"}, ".json or .html"),
        (WEIGHTS, {"provider": "abacus"}, "absent"),
        (WIDE, {"floor": 1}, "a polynomial has none"),
        (WIDE, {"theta": "theta.npy"}, "60 variables, past the limit"),
    ],
)
def test_options_that_cannot_take_effect_are_refused(source, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DuacError, match=message):
        compile_boltzmann(source, **options)


def test_a_qubo_too_large_for_json_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "MAX_QUBO_COUPLINGS", 100)
    with pytest.raises(TooLargeError, match="leave out --qubo"):
        compile_boltzmann(WIDE, qubo=tmp_path / "q.json")


def test_bytes_do_not_depend_on_the_hash_seed(tmp_path):
    terms = [([f"v{i}" for i in product], value) for product, value in random_terms(150, 25, 1, 9)]
    code = (
        "import json; from duacompiler.boltzmann.command import compile_boltzmann;"
        "terms = {frozenset(labels): value for labels, value in json.load(open('../terms.json'))};"
        "compile_boltzmann({'vartype': 'SPIN', 'energy': {tuple(t): v for t, v in terms.items()}},"
        " output='m.onnx', qubo='q.json', save_ir='m.ir', report=['r.json', 'r.html'])"
    )
    (tmp_path / "terms.json").write_text(json.dumps(terms))
    written = []
    for seed in "12":
        (folder := tmp_path / seed).mkdir()
        subprocess.run(
            [sys.executable, "-c", code], cwd=folder, env=os.environ | {"PYTHONHASHSEED": seed}, check=True
        )
        written.append({path.name: path.read_bytes() for path in folder.iterdir()})
    assert len(written[0]) == 5
    assert written[0] == written[1]
