"""Pairwise reduction beside dimod's `make_quadratic`, and the cost of compiling large tables."""

import itertools
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dimod
import numpy as np

from benchmarks.common import DUAC, process, scratch, table
from duacompiler.boltzmann.qubo import quadratize
from duacompiler.options.boltzmann import GoalName

Energy = dict[tuple[int, ...], float]
GOALS: tuple[GoalName, ...] = ("minimum", "law", "small")


def full(variables: int) -> Energy:
    random = np.random.default_rng(0)
    subsets = (s for k in range(variables + 1) for s in itertools.combinations(range(variables), k))
    return {subset: random.normal() for subset in subsets}


def sparse(terms: int, variables: int, lowest: int, highest: int) -> Energy:
    random = np.random.default_rng(0)
    energy: Energy = {}
    while len(energy) < terms:
        members = random.choice(variables, random.integers(lowest, highest + 1), replace=False)
        energy[tuple(sorted(members.tolist()))] = random.normal()
    return energy


def ours(energy: Energy, vartype: str, goal: GoalName) -> Any:
    return quadratize(energy, vartype, goal=goal).to_dimod()


def fastest(work: Callable[[], Any], repeats: int) -> tuple[Any, float]:
    """The result, and the least CPU time of the runs."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def beside_dimod() -> Iterator[list[str]]:
    for title, energy, vartype in (
        ("Full, 16 variables", full(16), "BINARY"),
        ("20,000 terms of order 3 to 4 on 1,000 variables", sparse(20_000, 1000, 3, 4), "BINARY"),
        ("8,000 terms of order 3 to 5 on 200 variables", sparse(8000, 200, 3, 5), "BINARY"),
        ("5,000 terms of order 3 to 6 on 50 variables", sparse(5000, 50, 3, 6), "BINARY"),
        ("5,000 terms of order 3 to 6 on 50 spins", sparse(5000, 50, 3, 6), "SPIN"),
        ("1,000 terms of order 7 to 12 on 50 variables", sparse(1000, 50, 7, 12), "BINARY"),
    ):
        theirs, slow = fastest(partial(dimod.make_quadratic, energy, 100.0, vartype), 2)
        n = len(set().union(*energy))
        row = [title, f"{theirs.num_variables - n:,} in {slow:.2f} s"]
        for goal in GOALS:
            mine, quick = fastest(partial(ours, energy, vartype, goal), 5)
            row.append(f"{mine.num_variables - n:,}, {slow / quick:.0f}×")
        yield row


def large_tables() -> Iterator[list[object]]:
    weights, report = scratch("table.npy"), scratch("table.json")
    for variables in (16, 20, 24):
        np.save(weights, np.random.default_rng(0).random(2**variables))
        elapsed, peak = process(*DUAC, "boltzmann", weights, "-o", scratch("table.onnx"), "--report", report)
        found = json.loads(report.read_text())
        checked = [f"{found['added_units']:,}", f"{found['states_checked']:,}", f"{found['max_error']:.1e}"]
        yield [variables, *checked, f"{elapsed:.1f} s", f"{peak:.2f} GB"]


def run() -> None:
    table(["Polynomial", "dimod", *GOALS], beside_dimod())
    table(
        ["Variables", "Added units", "States checked", "Largest error", "Time", "Peak memory"], large_tables()
    )
