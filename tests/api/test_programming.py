"""Repaired chips: their cells, their faults against those sized for, and what reports say of them."""

import json
from pathlib import Path

import numpy as np
import pytest

import duacompiler as duac
from duacompiler.cli.main import main
from tests.api.test_drawing import CHIP, CONV, DENSE, build, run, uniform

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = uniform(600, 6) @ uniform(6, 6)
KINDS = {"crossbar": CHIP | {"noise": 0.05}, "grid": {"layout": "grid"}, "free": {}}


@pytest.fixture(scope="module", params=KINDS)
def repaired(request):
    return duac.compile(DENSE, data=ROWS, repair=True, copies=2, draws=100, **KINDS[request.param])


def arrays(path):
    return {key[2:]: value for key, value in np.load(path).items()}


def computed_by(a, faults, x):
    held = np.where(faults == 0, a["cells"], faults == 1)
    weight = np.zeros((6, 4))
    if "row_scale" in a:
        held = np.outer(a["row_scale"], a["column_scale"]) * (held[0] - held[1])
    if "rows" in a:
        np.add.at(weight, np.ix_(a["rows"], a["columns"]), held)
    else:
        np.add.at(weight.ravel(), np.repeat(np.arange(24), a["copies"].ravel()), held)
    return (x - a["center"]) @ weight + run(DENSE, a["center"][None].astype("f"))


def test_the_cells_give_the_drawn_model_on_their_own_chip_alone(repaired, tmp_path):
    x, file = ROWS[:9], repaired.model
    simulated = duac.draw(file, seed=3, cells=tmp_path / "s.npz").model
    assert simulated == duac.draw(file, seed=3).model
    s = arrays(tmp_path / "s.npz")
    drawn = duac.draw(file, fault_map={"y": s["faults"]}, cells=tmp_path / "c.npz")
    a, y = arrays(tmp_path / "c.npz"), run(drawn.model, x)
    assert drawn.within and np.array_equal(a["cells"], s["cells"]) and not a["cells"][s["faults"] != 0].any()
    assert np.allclose(computed_by(a, s["faults"], x), y, atol=1e-4)
    assert not np.allclose(computed_by(a, np.roll(s["faults"], 1), x), y, atol=1e-2)
    noise = {"seed": 3} if "row_scale" in a else {}
    assert duac.draw(file, fault_map={"y": s["faults"]}, **noise).model == simulated


def test_a_grouped_grid_takes_its_map_as_rectangles(tmp_path):
    source, x = build(CONV.format(5), w=(4, 1, 3, 3)), uniform(400, 2, 5, 5)
    file = duac.compile(source, data=x, repair=True, layout="grid", copies=2, draws=100).model
    faults = np.zeros((2, 18, 2), np.int8)
    faults[1, 6:8, 0] = -1
    weight = duac.edges(duac.load(duac.draw(file, fault_map={"y": faults}).model).network)[0].weight
    assert np.argwhere(weight == 0).tolist() == [[2, 0, 1, 0]]
    with pytest.raises(duac.DuacError, match="unknown state 1"):
        duac.draw(file, fault_map={"y": faults + 1})


@pytest.mark.parametrize("repair", [False, True])
def test_faults_are_compared_by_kind_with_those_sized_for(repair):
    file = duac.compile(DENSE, data=ROWS, repair=repair, copies=50, draws=100, **CHIP).model
    rng = np.random.default_rng(0)

    def outside(zero, on):
        faults = {"y": rng.choice([-1, 0, 1], (2, 300, 4), p=[zero, 1 - zero - on, on])}
        return [count.kind for count in duac.draw(file, fault_map=faults).faults if not count.within]

    assert [outside(0.1, 0.02), outside(0.1, 0.05), outside(0.15, 0.02)] == [
        [],
        ["stuck on"],
        ["stuck at zero"],
    ]
    assert outside(0.03, 0.02) == ([] if repair else ["stuck at zero"])


def test_verify_accepts_or_rejects_a_repaired_chip(tmp_path):
    file = duac.compile(
        DENSE, data=ROWS, repair=True, layout="grid", epsilon="5%", draws=200, counts=tmp_path / "c.npz"
    ).model
    a, rng = arrays(tmp_path / "c.npz"), np.random.default_rng(0)
    assert {"rows", "columns", "center", "copies"} <= a.keys() and not {"value", "cells"} & a.keys()

    def passes(**options):
        return duac.verify(DENSE, file, data=ROWS, **options).passed

    luck = rng.random((len(a["rows"]), len(a["columns"])))
    assert [passes(fault_map={"y": -(luck < rate).astype(np.int8)}) for rate in (0.3, 0.97)] == [True, False]
    assert [passes(drop_rate=rate) for rate in (0.1, 0.9)] == [True, False]


def test_a_proved_repair_speaks_of_no_max(tmp_path, capsys):
    source, out = str(EXAMPLES / "base.onnx"), str(tmp_path / "p.onnx")
    assert main(["compile", source, "--repair", "--prove", "--draws", "100", "--verbose", "-o", out]) == 0
    assert main(["verify", source, out]) == 0
    text = capsys.readouterr().out
    assert text.count("holds (proved)") == text.count("the source's own, up to rounding") == 2
    assert "max" not in text and main(["verify", source, out, "--drop-rate", "0.4"]) == 0
    assert "(measured)" in capsys.readouterr().out


@pytest.mark.parametrize("options", [{"max_growth": 4, "layout": "grid"}, {"copies": 2} | CHIP])
def test_the_report_of_a_repair_names_its_parts(options, tmp_path):
    paths = [tmp_path / "r.json", tmp_path / "r.html"]
    duac.compile(DENSE, data=ROWS, repair=True, draws=100, report=paths, **options)
    report = json.loads(paths[0].read_text())
    (layer,), reliable = report["layers"], " ".join(report["assumed_reliable"])
    assert report["repaired"] and layer["centered"] and layer["rows"] * layer["columns"] == report["edges"]
    assert "test" in reliable and "gain" not in reliable and report["remedy"] is None
    assert "other two are not" in paths[1].read_text("utf-8")


def test_a_large_blind_network_estimates_its_repair():
    def planned(**options):
        return duac.compile(EXAMPLES / "base.onnx", data=EXAMPLES / "digits.npz", dry_run=True, **options)

    blind, nodes = planned(), planned(scheme="node-dropout")
    assert 1 / 1.5 < blind.report.estimated_repair_growth / planned(repair=True).report.growth < 1.5
    assert "--repair if chips are tested (estimated growth" in blind.summary()
    assert "--merge max" in nodes.summary() and "--repair" not in nodes.summary()
