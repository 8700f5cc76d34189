import errno
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.networks import mlp, normal, run

QUICK = ("--draws", "200", "--epsilon", "10%")


@pytest.fixture
def cli(duac_cli):
    """The command, in a folder with a model m.onnx and its data x.npy."""
    onnx.save(mlp(4, 5, 3), "m.onnx")
    np.save("x.npy", normal(300, 4))
    return duac_cli


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_compile_verify_run_and_inspect(cli):
    code, text = cli(
        "compile",
        "m.onnx",
        "--data",
        "x.npy",
        "--report",
        "r.json",
        "--save-ir",
        "m.ir",
        "--filters",
        "seeded",
    )
    assert code == 0
    assert all(
        word in text for word in ("measured", "held-out rows", "Promise", "Evidence", "tolerates", "Wrote")
    )
    report = json.loads(Path("r.json").read_text())
    assert (report["passed"], report["source_edges"], report["output"]) == (True, 35, "m.dropconnect.onnx")
    assert cli("verify", "m.onnx", "m.dropconnect.onnx", "--data", "x.npy", "--report", "v.json")[0] == 0
    again = json.loads(Path("v.json").read_text())
    assert all(again[key] == report[key] for key in ("epsilon", "edges", "filters", "source_edges", "layers"))
    assert cli("run", "m.dropconnect.onnx", "--data", "x.npy", "--draws", 4, "-o", "y.npz")[0] == 0
    y = np.load("y.npz")["y"]
    assert y.shape == (4, 300, 3) and not np.array_equal(y[0], y[1])
    assert np.abs(y - run("m.onnx", x=np.load("x.npy"))).max() < 2 * report["epsilon"]["y"]
    assert cli("inspect", "m.ir") == cli("inspect", "m.dropconnect.onnx")
    assert f"{report['edges']:,} droppable edges" in cli("inspect", "m.ir")[1]


def test_the_same_command_gives_the_same_bytes(cli):
    arguments = ["compile", "m.onnx", *QUICK, "--counts", "n.npz", "--report", "r.html", "--save-ir", "m.ir"]
    results = []
    for hash_seed in "12":
        subprocess.run(
            [sys.executable, "-m", "duacompiler", *arguments],
            check=True,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
        )
        results.append(files())
    assert results[0] == results[1]
    cli(*arguments, "--seed", 1)
    assert files()["m.dropconnect.onnx"] != results[0]["m.dropconnect.onnx"]


def test_plain_dropout_has_no_contract_and_fails_one(cli):
    assert cli("compile", "m.onnx", "--copies", 1, "-o", "plain.onnx", "--report", "r.json")[0] == 0
    report = json.loads(Path("r.json").read_text())
    assert (report["passed"], report["edges"]) == (None, 35)
    code, text = cli("verify", "m.onnx", "plain.onnx", "--epsilon", "1%")
    assert code == 1
    assert (
        cli("verify", "m.onnx", "plain.onnx", *re.search(r"Would pass +(\S+) (\S+)", text).groups())[0] == 0
    )


def test_a_failed_contract_writes_its_report_and_nothing_else(cli):
    Path("out.onnx").write_bytes(b"precious")
    before, arguments = files(), ["compile", "m.onnx", "--copies", 9, "-o", "out.onnx", "--counts", "n.npz"]
    assert cli(*arguments, "--epsilon", "1%", "--report", "r.json")[0] == 1
    after = files()
    report = json.loads(after.pop("r.json"))
    assert after == before and report["passed"] is False
    assert cli(*arguments, "--epsilon", report["passing_epsilon"]["y"])[0] == 0


@pytest.mark.parametrize(
    ("trouble", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space left on device"), 2)]
)
def test_an_interrupt_or_a_full_disk_loses_nothing(cli, monkeypatch, trouble, code):
    for name in ("out.onnx", "r.json"):
        Path(name).write_bytes(b"precious")
    before, calls = files(), []

    def fail_on_the_second_file(descriptor):
        calls.append(descriptor)
        if len(calls) == 2:
            raise trouble

    monkeypatch.setattr(os, "fsync", fail_on_the_second_file)
    assert cli("compile", "m.onnx", *QUICK, "-o", "out.onnx", "--report", "r.json")[0] == code
    assert files() == before


def test_a_dry_run_gives_the_size_and_writes_no_model(cli):
    code, text = cli("compile", "m.onnx", "--dry-run", "--report", "dry.json")
    assert code == 0 and "a check of roughly" in text and not Path("m.dropconnect.onnx").exists()
    cli("compile", "m.onnx", "--report", "real.json")
    dry, real = (json.loads(Path(name).read_text()) for name in ("dry.json", "real.json"))
    assert dry["passed"] is None and (dry["edges"] == real["edges"] or real["attempts"] > 1)


def test_a_range_may_list_negative_ends_per_feature(cli):
    code, text = cli("compile", "m.onnx", *QUICK, "--range", "-1e-1,-2,-3,-4", "1")
    assert code == 0 and "from -0.1, -2, -3, -4 to 1, 1, 1, 1" in text


def test_a_spreadsheet_gives_the_model_that_its_array_gives(cli):
    rows = [";".join(repr(float(value)).replace(".", ",") for value in row) for row in np.load("x.npy")]
    Path("x.CSV").write_text(
        "\r\n".join(["Measurements;;;", "", "A;B;C;D", *rows, ";;;"]), "utf-8-sig", newline=""
    )
    for data in ("x.npy", "x.CSV"):
        assert cli("compile", "m.onnx", *QUICK, "--data", data, "-o", f"{data}.onnx")[0] == 0
    assert onnx.load("x.npy.onnx").graph == onnx.load("x.CSV.onnx").graph
    np.savetxt("mixed.csv", np.load("x.npy")[:, ::-1], delimiter=",", header="D,C,B,A", comments="")
    assert cli("verify", "m.onnx", "x.CSV.onnx", "--data", "mixed.csv", "--report", "r.json")[0] == 0
    assert json.loads(Path("r.json").read_text())["held_out_rows"] == 118  # It knows the sizing rows again.
    for data in ("x.npy", "mixed.csv"):
        cli("run", "x.CSV.onnx", "--data", data, "-o", f"{data}.npz")
    assert files()["x.npy.npz"] == files()["mixed.csv.npz"]


def test_opt_runs_passes_in_turn_through_a_saved_ir(cli):
    assert all(
        name in cli("opt", "--list")[1] for name in ("subset-expansion", "input-copy", "pairwise-reduction")
    )
    assert (
        cli("opt", "m.onnx", "--scheme", "node-dropout", "--pass", "subset-expansion", "-o", "m.ir")[0] == 0
    )
    assert cli("opt", "m.ir", "--pass", "copy-averaging:copies=100000000", "-o", "big.onnx")[0] == 0
    assert cli("verify", "m.onnx", "big.onnx", "--epsilon", "2%")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compile m.onnx -o m.onnx", "never overwritten"),
        ("compile m.onnx --data x.npy --save-ir link.npy", "never overwritten"),
        ("compile m.onnx -o a.json --report a.json", "two different results"),
        ("compile m.onnx -o nowhere/c.onnx", "does not exist"),
        ("compile missing.onnx", "No such file"),
        ("compile x.npy", "not an ONNX model"),
        ("compile cut.onnx", "truncated"),
        ("compile empty.onnx", "not an ONNX model"),
        ("compile done.onnx", "already compiled"),
        ("compile m.onnx --drop-rate 1", "--drop-rate: expected"),
        ("compile m.onnx --drop-rate dense7=0.1", "matches no layer"),
        ("compile m.onnx --epsilon nan", "--epsilon: expected a positive number"),
        ("compile m.onnx --delta 0", "between 0 and 1"),
        ("compile m.onnx --copies 0", "whole number"),
        ("compile m.onnx --copies 2,3,4", "3 counts were given for 2"),
        ("compile m.onnx --range 1 -1", "low end must be below"),
        ("compile m.onnx --report r.txt", ".json or .html"),
        ("compile m.onnx --provider tpu", "'tpu' is absent"),
        ("compile m.onnx --draws 50", "takes 90"),
        ("compile m.onnx --data x.npy --delta 0.001", "takes 4,619"),
        ("compile m.onnx --shape z=1,4", "is no input"),
        ("compile m.onnx --epsilon 1 --agreement 0.9", "--agreement cannot take effect with --epsilon"),
        ("compile m.onnx --data x.npy --range 0 1", "--range cannot take effect with --data"),
        ("compile m.onnx --copies 3 --prove", "cannot take effect"),
        ("compile m.onnx --topology tree --no-center", "cannot take effect with --topology tree"),
        ("compile m.onnx --method subsets --topology tree", "cannot take effect"),
        ("compile m.onnx --order 2", "only with --method subsets"),
        ("compile m.onnx --alpha 2", "only with --first-layer precompose"),
        ("compile m.onnx --labels x.npy", "only with --data"),
        ("compile m.onnx --merge max", "needs --scheme node-dropout"),
        ("compile m.onnx --merge max --scheme node-dropout --filters mean", "no mean mode"),
        ("compile m.onnx --first-layer precompose --zeroth-activation sigmoid", "not 0 at 0"),
        ("compile deep.onnx --topology tree --copies 1000", "9.01e+21 edges"),
        ("compile deep.onnx --method subsets", "--method replicate"),
        ("verify m.onnx m.onnx", "not compiled by duac"),
        ("run done.onnx --data x.npy", "-o is missing"),
        ("opt m.onnx --pass nothing -o a.ir", "no pass 'nothing'"),
        ("opt m.onnx --pass edge-replication:size=2 -o a.ir", "no option 'size'"),
        ("opt m.onnx --pass edge-replication:copies=-2 -o a.ir", "greater than 0"),
        ("opt m.onnx --pass attach-filters:drop_rate=2 -o a.ir", "a drop rate must be"),
        (
            "opt m.onnx --pass edge-replication --pass edge-replication:copies=2 --pass subset-expansion -o a.ir",
            "already replicated",
        ),
        ("opt m.onnx --pass input-copy --drop-rate 0.1 -o a.ir", "takes effect only"),
    ],
)
def test_bad_usage_and_input_exit_2_with_the_cause(cli, arguments, message):
    Path("cut.onnx").write_bytes(Path("m.onnx").read_bytes()[:200])
    Path("empty.onnx").touch()
    Path("link.npy").symlink_to("x.npy")
    onnx.save(mlp(*[3] * 8), "deep.onnx")
    cli("opt", "m.onnx", "--pass", "edge-replication", "-o", "done.onnx")
    before = files()
    code, text = cli(*arguments.split())
    assert code == 2 and message in text and len(text.splitlines()) == 1
    assert files() == before


def test_help_loads_no_heavy_library():
    code = "import sys, duacompiler.cli.main; print({'numpy', 'pydantic', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
