import json

import numpy as np
import pytest
from scipy.stats import beta

import duacompiler as duac
from duacompiler.reports.report import Report
from duacompiler.reports.sizes import describe_faults
from duacompiler.reports.summary import summarize
from tests.networks import mlp

DATA = {"data": "examples/digits.npz", "labels": "examples/labels.npy"}
FAB = {"drop_rate": "0.06..0.12", "stuck_on": 0.02, "noise": 0.05, "levels": 32}


@pytest.fixture(scope="module")
def chip(tmp_path_factory, pytestconfig):
    folder, root = tmp_path_factory.mktemp("chip"), pytestconfig.rootpath
    files = {"report": [folder / "r.html", folder / "r.json"], "counts": folder / "c.npz"}
    data = {name: root / path for name, path in DATA.items()}
    source = root / "examples/base.onnx"
    compiled = duac.compile(source, accuracy_loss=4, tile="32x32", draws=200, **FAB, **data, **files)
    return compiled, folder, duac.verify(source, compiled.model, **data)


def test_an_accuracy_contract_speaks_of_accuracy_and_of_chips(chip):
    compiled, folder, _ = chip
    report, lines = compiled.report, compiled.summary().splitlines()
    assert report.required_accuracy_loss == 4 and report.agreement_bound is None
    assert 100 * (report.source_accuracy - report.accuracy) < report.accuracy_loss_bound <= 4
    assert (
        len(lines) <= 8
        and "4 points" in lines[1]
        and "2 corners" in lines[3]
        and "pairs of cells" in lines[4]
    )
    for text in (compiled.summary(), compiled.summary(True), (folder / "r.html").read_text("utf-8")):
        assert "ε" not in text and "--agreement" not in text and "dropout" not in text
    assert report.keeps_mean_mode is False and report.rows_per_draw == report.held_out_rows


def test_the_json_has_the_yield_and_its_bound(chip):
    compiled, folder, _ = chip
    text = (folder / "r.json").read_text("utf-8")
    stored = json.loads(text)
    works = stored["draws"] - stored["failures"]
    assert stored["yield"] == pytest.approx(works / stored["draws"]) and "yield" in stored["sweep"][0]
    lower = beta.ppf(1 - stored["check_confidence"], works, stored["failures"] + 1)
    assert stored["yield_bound"] == pytest.approx(lower) and lower >= 0.95
    assert Report.model_validate_json(text).yield_ == compiled.report.yield_


def test_the_sizes_are_those_of_the_arrays_and_verify_repeats_them(chip):
    compiled, folder, again = chip
    report, arrays = compiled.report, np.load(folder / "c.npz")
    for layer in report.layers:
        _, rows, columns = arrays[f"{layer.name}.cells"].shape
        assert (layer.rows, layer.columns) == (rows, columns)
        assert layer.tiles == np.ceil(rows / 32) * np.ceil(2 * columns / 32)
    scales = np.concatenate([arrays[name] for name in arrays if name.endswith("_scale")])
    offsets = sum(arrays[name].size for name in arrays if name.endswith(".center"))
    assert report.reliable_numbers == len(scales) + offsets + len(report.layers)
    assert report.scale_range == pytest.approx((scales.min(), scales.max()))
    assert report.tiles == again.tiles == sum(layer.tiles for layer in report.layers)
    words = "6% to 12% of cells stuck at zero, 2% of cells stuck on, 5% noise, 32 levels"
    assert report.faults == again.faults == words and words in summarize(again)


def test_the_page_plots_a_crossbar_beside_its_rivals(chip):
    compiled, folder, _ = chip
    report = compiled.report
    assert report.sweep_interval == pytest.approx((0.08, 0.14))
    ours, uniform, bare = (p.yield_ for p in report.sweep if p.drop_rate == report.sweep_interval[1])
    assert ours > 0.9 and ours >= uniform >= bare and bare < 0.1
    assert (folder / "r.html").read_text("utf-8").count('class="band"') == 2


def test_a_measured_gain_keeps_the_yield_over_its_interval(tmp_path):
    options = {"epsilon": "10%", "draws": 200, "report": tmp_path / "r.html"}
    report = duac.compile(mlp(6, 8, 2), drop_rate="0.3..0.5", **options).report
    assert (report.corners, report.rows_per_draw, report.sweep_interval) == (2, 32, (0.3, 0.5))
    assert "200 draws of 32 rows failed" in summarize(report) and "from 0.3 to 0.5" in summarize(report)
    built = {p.drop_rate: p.yield_ for p in report.sweep if p.network == "compiled"}
    assert min(built[0.3], built[0.4], built[0.5]) > 0.9 > 0.5 > built[max(built)]


def test_without_a_contract_a_crossbar_shows_its_damage_and_no_yield():
    compiled = duac.compile(mlp(6, 8, 3), copies=1, draws=200, **FAB)
    assert compiled.report.yield_ is None and compiled.report.agreement < 1
    assert f"1 pair a weight; {compiled.report.agreement:.2%} of rows keep their class" in compiled.summary()


def test_a_fault_model_is_named():
    class Halves(duac.FaultModel):
        def outcomes(self):
            return np.array([0.5, 1]), np.array([0.1, 0.9])

    compiled = duac.compile(mlp(3, 2), faults=Halves(), copies=2, draws=200)
    assert describe_faults(compiled.ir) == "the fault model Halves" and "Halves" in compiled.summary()


def test_the_yield_is_that_of_the_weakest_corner_wherever_it_comes():
    class Mild(duac.FaultModel):
        """Its middle corner has the most drops, and any drop breaks the contract."""

        chance: float = 0.01

        def outcomes(self):
            return np.array([0, 1]), np.array([self.chance, 1 - self.chance])

        def scenarios(self):
            return Mild(chance=0.002), Mild(chance=0.02), Mild(chance=0.005)

    options = {"copies": 1, "epsilon": "5%", "delta": 0.2, "draws": 1500}
    report = duac.compile(mlp(2, 2), faults=Mild(), **options).report
    assert report.corners == 3 and report.yield_ == pytest.approx(0.98**4, abs=0.03)
