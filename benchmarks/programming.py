"""Programming one repaired chip: LeNet beside SciPy's bounded least squares, and the memory for ResNet-18."""

import statistics
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.optimize import lsq_linear

import duacompiler as duac
from benchmarks.common import CROSSBAR, DUAC, one_point, process, real_model, scratch, seconds, table
from duacompiler.ir_schemas.crossbar import AT_ZERO, ON, WORKS
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.reports.placement import listed_shape
from duacompiler.sizing.covariances import Covariance

UNSEEN, UNITS, DAMPING = 750, 12, 0.01


def tested_chip(ir: duac.Model, path: Path) -> dict[str, np.ndarray]:
    """Writes the fault map of a chip at the high ends of its rates."""
    rng, states = np.random.default_rng(0), {}
    for edge in droppable_edges(ir):
        law = edge.filter_blocks.law
        chance = rng.random(listed_shape(edge), np.float32)
        stuck = [chance < law.at_zero[1], chance < law.rate]
        states[edge.name] = np.select(stuck, [AT_ZERO, ON], WORKS).astype(np.int8)
    np.savez(path, **states)
    return states


def least_squares(root: np.ndarray, low: np.ndarray, high: np.ndarray, method: str) -> np.ndarray:
    """The changes of one unit's weights. SciPy takes no weight that is fixed, so those move to the target."""
    free, changes = low < high, low.copy()
    target = -root[:, ~free] @ low[~free]
    changes[free] = lsq_linear(root[:, free], target, (low[free], high[free]), method).x
    return changes


def by_scipy(edge, states: np.ndarray, fitted: np.ndarray, units: np.ndarray) -> tuple[float, np.ndarray]:
    """The seconds a unit by the quicker of SciPy's methods, and cells that are right for `units`."""
    crossbar, weights = edge.filter_blocks.redundancy, Matrices.of(edge).view(edge.weight)[0].astype(float)
    on, working = crossbar.by_weight(states == ON), crossbar.by_weight(states == WORKS)
    low, high = ((on[0] - on[1] + reach) * crossbar.unit[0] - weights for reach in (-working[1], working[0]))
    covariance, times = np.cov(fitted.T), []
    root = np.linalg.cholesky(covariance + DAMPING * covariance.diagonal().mean() * np.eye(len(covariance))).T
    for method in ("trf", "bvls"):
        start = time.perf_counter()
        changes = [least_squares(root, low[:, unit], high[:, unit], method) for unit in units]
        times.append((time.perf_counter() - start) / len(units))
    weights[:, units] += np.transpose(changes)
    return min(times), crossbar.chip_with(weights[None], states[None]).cells[0]


def lenet() -> None:
    path, data = real_model("mnist_lenet_300_200_100")
    order, contract = np.random.default_rng(0).permutation(len(rows := np.load(data))), one_point()
    seen, compiled = order[UNSEEN:], scratch("lenet_repaired.onnx")
    contract |= {"data": rows[seen], "labels": contract["labels"][seen], "draws": 200}
    with patch.object(Covariance, "of", wraps=Covariance.of) as fits:  # SciPy gets the very same rows.
        ir = duac.compile(path, repair=True, output=compiled, **CROSSBAR | contract).ir
    files = {"fault_map": scratch("lenet_map.npz"), "cells": scratch("lenet_cells.npz")}
    chip = tested_chip(ir, files["fault_map"])
    ours = statistics.median(seconds(lambda: duac.draw(compiled, **files)) for _ in range(5))
    arrays, x, found, total = np.load(files["cells"]), rows[order[:UNSEEN]].reshape(UNSEEN, -1), [], 0
    for edge, fit in zip(droppable_edges(ir), fits.call_args_list, strict=True):
        crossbar, states = edge.filter_blocks.redundancy, chip[edge.name]
        weights, used = Matrices.of(edge).view(edge.weight)[0], np.flatnonzero(crossbar.columns)
        units = np.random.default_rng(0).permutation(used)[:UNITS]
        elapsed, theirs = by_scipy(edge, states, fit.args[0][0], units)
        errors = []
        for cells in (arrays[f"{edge.name}.cells"], theirs):
            plus, minus = crossbar.by_weight(np.where(states == WORKS, cells, states == ON))
            wrong = (plus - minus) * crossbar.unit[0] - weights
            errors.append(np.sqrt(np.mean(((x - crossbar.center) @ wrong[:, units]) ** 2)))
        total += (elapsed := elapsed * len(used))
        shape = " × ".join(map(str, weights.shape))
        found.append(
            [shape, f"{elapsed:.3g} s", *(f"{e:.3g}" for e in errors), f"{errors[0] / errors[1]:.2f}×"]
        )
        x = np.maximum(x @ weights + edge.bias, 0)
    table(["Layer", "SciPy's time", "Our error", "SciPy's error", "Ours over SciPy's"], found)
    table(
        ["Chip", "`duac.draw`", "SciPy", "Speed-up"],
        [["LeNet", f"{ours:.2f} s", f"{total:.0f} s", f"{total / ours:.0f}×"]],
    )


def resnet(copies: int = 2) -> None:
    """The counts are given and the check is short, since only the size matters here."""
    from benchmarks.models import small_resnet  # It loads PyTorch.

    subject, saved, faults = small_resnet(), scratch("resnet_repaired.onnx"), scratch("resnet_map.npz")
    options = {"data": subject.feeds(120), "copies": copies, "draws": 7, "delta": 0.5, "output": saved}
    chip = tested_chip(duac.compile(subject.path, repair=True, **CROSSBAR, **options).ir, faults)
    written = "--cells", scratch("resnet_cells.npz"), "-o", scratch("resnet_chip.onnx")
    elapsed, peak, _ = process(*DUAC, "draw", saved, "--fault-map", faults, *written)
    cells = sum(states.size for states in chip.values())
    table(
        ["Chip", "Cells", "`duac draw`", "Peak memory"],
        [["ResNet-18", f"{cells:,}", f"{elapsed:.0f} s", f"{peak:.1f} GB"]],
    )


def run() -> None:
    lenet()
    resnet()
