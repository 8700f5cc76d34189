"""What the compiler says of a crossbar, against chips that are simulated cell by cell."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from scipy import stats

import duacompiler as duac
from duacompiler.ir_schemas.traversal import droppable_edges
from tests.chips import Chips, Fab, Source, layer_names, with_gain
from tests.networks import mlp, normal, parse, run, seeded_draws
from tests.oracles import same_law

FAB = Fab(at_zero=0.1, on=0.03, noise=0.1)
FAULTS = {"drop_rate": FAB.at_zero, "stuck_on": FAB.on, "noise": FAB.noise, "levels": 8}


def padded_cnn():
    return parse(
        """cnn (float[N, 2, 3, 3] x) => (float[N, 3] y) {
            [conv1] a = Conv <pads = [1, 1, 1, 1]> (x, k1, c1)
            b = Relu (a)
            [conv2] c = Conv <pads = [1, 0, 0, 0], group = 2> (b, k2)
            d = Flatten (c)
            [head] y = Gemm (d, w, bias)
        }""",
        k1=normal(4, 2, 3, 3) / 4,
        c1=normal(4) / 4,
        k2=normal(2, 2, 2, 2) / 3,
        w=normal(12, 3) / 3,
        bias=normal(3),
    )


MODELS = {"dense": (lambda: mlp(6, 8, 3), (6,)), "cnn": (padded_cnn, (2, 3, 3))}


@dataclass(frozen=True)
class Built:
    """`unseen` are rows that the compiler did not get."""

    folder: Path
    report: dict
    chips: Chips
    unseen: np.ndarray

    def verify(self, **options):
        paths = self.folder / "source.onnx", self.folder / "compiled.onnx"
        try:
            return json.loads(duac.verify(*paths, data=self.unseen, **options).to_json())
        except duac.ContractError as error:
            return json.loads(error.report.to_json())


def build(folder, kind, fab=FAB, **options):
    """The inputs are off center, so that offsets matter."""
    model, rows = MODELS[kind][0](), normal(900, *MODELS[kind][1]) + 1
    onnx.save(model, folder / "source.onnx")
    files = {"output": folder / "compiled.onnx", "counts": folder / "counts.npz"}
    usual = {"data": rows[:600], "epsilon": "15%", "delta": 0.4, "draws": 600, "filters": "seeded"}
    report = json.loads(duac.compile(model, **files, **usual | options).report.to_json())
    return Built(folder, report, Chips(Source(model), dict(np.load(files["counts"])), fab), rows[600:])


@pytest.fixture(scope="module", params=MODELS)
def built(request, tmp_path_factory):
    return build(tmp_path_factory.mktemp("chips"), request.param, **FAULTS)


def same_share(report, passed):
    """Whether the simulated chips that `passed` could come from the report's yield."""
    good = round(report["yield"] * report["draws"])
    return stats.fisher_exact([[good, report["draws"] - good], [passed.sum(), (~passed).sum()]]).pvalue > 1e-3


def test_the_simulator_computes_the_source_without_cells(built):
    wanted = run(built.folder / "source.onnx", x=built.unseen)
    np.testing.assert_allclose(built.chips.source.run(built.unseen), wanted, atol=1e-5)


def test_the_arrays_are_cells_on_their_levels_and_positive_scales(built):
    arrays, pairs = built.chips.arrays, 0
    for name in layer_names(arrays):
        cells, steps = arrays[f"{name}.cells"], arrays[f"{name}.cells"] * (FAULTS["levels"] - 1)
        assert cells.shape[-3:] == (2, len(arrays[f"{name}.rows"]), len(arrays[f"{name}.columns"]))
        assert 0 <= cells.min() <= cells.max() <= 1
        np.testing.assert_allclose(steps, steps.round(), atol=1e-5)
        assert min(arrays[f"{name}.row_scale"].min(), arrays[f"{name}.column_scale"].min()) > 0
        pairs += cells.size // 2
    assert pairs == built.report["edges"]
    assert any(key.endswith(".center") for key in arrays)


def test_chips_have_the_reported_yield(built):
    report, epsilon = built.verify(draws=1500), built.report["epsilon"]["y"]
    assert 0.5 < report["yield"] < 0.97

    def passed(chips, count):
        return chips.errors(built.unseen, report["batch"], count) <= epsilon

    found = passed(built.chips, 800)
    assert same_share(report, found)
    assert same_share(built.report, found[:300])  # The compile had other rows.
    assert not same_share(report, passed(replace(built.chips, fab=replace(FAB, on=0.045)), 400))


def test_chips_have_the_reported_yield_under_a_loss_of_accuracy(tmp_path):
    made = build(tmp_path, "dense", **FAULTS)
    labels = (made.chips.source.run(made.unseen) + normal(300, 3) / 8).argmax(-1)
    losses = made.chips.losses(made.unseen, labels, 600)
    limit = np.quantile(losses, 0.7, method="lower") + 1 / 6  # Between two whole numbers of rows
    report = made.verify(labels=labels, accuracy_loss=float(limit), draws=1000)
    assert same_share(report, losses <= limit)
    assert not same_share(report, losses <= limit - 1.5)


def test_the_yield_in_intervals_is_that_of_the_worst_corner(tmp_path):
    made = build(tmp_path, "dense", **FAULTS | {"drop_rate": "0.02..0.1", "stuck_on": "0..0.03"})
    report, epsilon = made.verify(draws=1000), made.report["epsilon"]["y"]
    corners = (replace(made.chips, fab=fab) for fab in (FAB, replace(FAB, at_zero=0.02, on=0)))
    worst, mildest = (chips.errors(made.unseen, report["batch"], 600) <= epsilon for chips in corners)
    assert same_share(report, worst)
    assert not same_share(report, mildest)


@pytest.mark.parametrize(
    ("kind", "fab", "wrong", "options"),
    [
        ("dense", FAB, replace(FAB, on=0.07), FAULTS),
        ("cnn", FAB, replace(FAB, on=0.07), FAULTS),
        ("dense", Fab(noise=0.2), Fab(noise=0.27), {"noise": 0.2}),
        # Few cells are stuck, so that the tail is all that there is.
        ("dense", Fab(on=0.002), Fab(on=0.005), {"stuck_on": 0.002, "copies": 2, "epsilon": "99%"}),
    ],
)
def test_the_export_has_the_law_of_the_chips(tmp_path, kind, fab, wrong, options):
    made = build(tmp_path, kind, fab, **options | {"draws": 100})
    x = made.unseen[:2]

    def views(outputs):
        """Single outputs, a sum that shows how they vary together, and the largest error."""
        flat = (outputs - made.chips.source.run(x)).reshape(len(outputs), -1)
        return flat[:, 0], flat[:, -1], flat.sum(axis=1), np.abs(flat).max(axis=1)

    exported = views(seeded_draws(tmp_path / "compiled.onnx", 3000, x=x))
    assert all(map(same_law, views(made.chips.outputs(x, 1500)), exported))
    assert not all(map(same_law, views(replace(made.chips, fab=wrong).outputs(x, 600)), exported))


def test_a_drawn_chip_computes_what_its_cells_do(built, duac_cli):
    """Without a seed, a tested chip is drawn without its noise."""
    quiet, rng = replace(built.chips, fab=Fab()), np.random.default_rng(1)
    fault_map, other = (FAB.fault_map(quiet.arrays, rng) for _ in range(2))
    np.savez("map.npz", **fault_map)
    files = "--fault-map", "map.npz", "--cells", "cells.npz", "-o", "chip.onnx"
    assert duac_cli("draw", built.folder / "compiled.onnx", *files)[0] == 0
    cells, found = dict(np.load("cells.npz")), run("chip.onnx", x=built.unseen)
    assert cells.keys() == quiet.arrays.keys()
    for key, wanted in with_gain(quiet.arrays, fault_map).items():
        np.testing.assert_allclose(cells[key], wanted, rtol=1e-5)
    own = replace(quiet, program=lambda *_: cells)
    np.testing.assert_allclose(found, own.run(built.unseen, rng, fault_map), atol=1e-4)
    assert np.abs(found - own.run(built.unseen, rng, other)).max() > 0.05


def test_chips_can_be_programmed_one_by_one(built, tmp_path):
    def program(_, fault_map):
        duac.draw(built.folder / "compiled.onnx", fault_map=fault_map, cells=tmp_path / "cells.npz")
        return dict(np.load(tmp_path / "cells.npz"))

    found = replace(built.chips, program=program).outputs(built.unseen, 3)
    np.testing.assert_allclose(found, built.chips.outputs(built.unseen, 3), atol=1e-5)


def test_one_tested_chip_has_the_reported_yield_over_its_noise(built):
    rng, wanted = np.random.default_rng(2), built.chips.source.run(built.unseen[:32])
    fault_map, other = (FAB.fault_map(built.chips.arrays, rng) for _ in range(2))

    def errors(faults):
        return np.array(
            [np.abs(built.chips.run(built.unseen[:32], rng, faults) - wanted).max() for _ in range(300)]
        )

    own = errors(fault_map)
    epsilon = float(np.median(own))
    same_rows = replace(built, unseen=built.unseen[:32])
    report = same_rows.verify(fault_map=fault_map, epsilon=epsilon, draws=400)
    assert same_share(report, own <= epsilon)
    assert not same_share(report, errors(other) <= epsilon)


@pytest.fixture(scope="module", params=MODELS)
def repaired(request, tmp_path_factory):
    """Its chips are programmed by the NumPy repair, which is far quicker than a `duac draw` for each."""
    folder = tmp_path_factory.mktemp("repaired")
    made = build(folder, request.param, repair=True, save_ir=folder / "saved.duac", **FAULTS)
    edges = droppable_edges(duac.load(folder / "saved.duac"))

    def cells(edge, states):
        crossbar = edge.filter_blocks.redundancy
        return crossbar.chip(edge, states.reshape(crossbar.cell_shape)).cells.reshape(states.shape)

    def program(arrays, fault_map):
        return arrays | {f"{edge.name}.cells": cells(edge, fault_map[edge.name]) for edge in edges}

    duac.draw(
        folder / "compiled.onnx", cells=folder / "cells.npz"
    )  # The lines and scales are alike in all chips.
    return replace(
        made, chips=replace(made.chips, arrays=dict(np.load(folder / "cells.npz")), program=program)
    )


def test_repaired_chips_have_the_reported_yield(repaired):
    chips, epsilon = repaired.chips, repaired.report["epsilon"]["y"]
    report = repaired.verify(draws=1000)
    assert 0.5 < report["yield"] < 0.97
    found = chips.errors(repaired.unseen, report["batch"], 400) <= epsilon
    assert same_share(report, found)
    assert same_share(repaired.report, found[:200])  # The compile had other rows.
    assert not same_share(report, chips.mixed_up().errors(repaired.unseen, report["batch"], 50) <= epsilon)


def test_repaired_chips_have_the_reported_mean_loss(repaired):
    chips, rows = repaired.chips, repaired.unseen
    labels = (chips.source.run(rows) + normal(300, 3) / 20).argmax(-1)
    report = repaired.verify(labels=labels, accuracy_loss=50, draws=1000)
    assert report["held_out_rows"] == len(rows)
    reported = 100 * (report["source_accuracy"] - report["accuracy"])

    def standard_errors(losses):
        return abs(losses.mean() - reported) / (losses.std() * np.sqrt(1 / len(losses) + 1 / report["draws"]))

    assert standard_errors(chips.losses(rows, labels, 150)) < 3.3
    assert standard_errors(chips.mixed_up().losses(rows, labels, 50)) > 3.3


def test_a_drawn_repaired_chip_has_the_cells_of_the_numpy_repair(repaired, tmp_path):
    quiet, rng = replace(repaired.chips, fab=Fab()), np.random.default_rng(1)
    fault_map = FAB.fault_map(quiet.arrays, rng)
    chip = duac.draw(repaired.folder / "compiled.onnx", fault_map=fault_map, cells=tmp_path / "cells.npz")
    cells, wanted = dict(np.load(tmp_path / "cells.npz")), quiet.program(quiet.arrays, fault_map)
    found = replace(quiet, program=lambda *_: cells).run(repaired.unseen, rng, fault_map)
    np.testing.assert_allclose(found, run(chip.model, x=repaired.unseen), atol=1e-4)
    for name in layer_names(cells):  # Many weights lie halfway between two levels.
        np.testing.assert_allclose(cells[f"{name}.cells"], wanted[f"{name}.cells"], atol=1e-5)
