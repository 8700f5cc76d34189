"""Pairwise reduction beside dimod's `make_quadratic`, how its forms mix, and the cost of large tables."""

import itertools
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dimod
import numpy as np
from dwave.samplers import SimulatedAnnealingSampler

from benchmarks.common import DUAC, process, scratch, table
from duacompiler.boltzmann.law import invariant_law, state_numbers
from duacompiler.boltzmann.qubo import Qubo, quadratize
from duacompiler.boltzmann.terms import polynomial_of
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.polynomial import Vartype
from duacompiler.options.boltzmann import GoalName

Energy = dict[tuple[int, ...], float]
GOALS: tuple[GoalName, ...] = ("minimum", "law", "small")
CHAINS, SWEEPS, MACHINES = 500, 1000, 20


def full(variables: int) -> Energy:
    random = np.random.default_rng(0)
    subsets = (s for k in range(variables + 1) for s in itertools.combinations(range(variables), k))
    return {subset: random.normal() for subset in subsets}


def sparse(terms: int, variables: int, lowest: int, highest: int, seed: int = 0) -> Energy:
    random = np.random.default_rng(seed)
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


def distance_ratio(qubo: Qubo, law: Array) -> float:
    """How far the ends of Gibbs chains are from the law, over how far as many exact samples are."""
    found = SimulatedAnnealingSampler().sample(
        qubo.to_dimod(),
        num_reads=CHAINS,
        beta_schedule_type="custom",
        beta_schedule=np.ones(SWEEPS),
        proposal_acceptance_criteria="Gibbs",
        seed=1,
    )
    x = found.record.sample[:, [found.variables.index(label) for label in qubo.variables]]
    counts, exact = (
        np.bincount(state_numbers(x), minlength=len(law)),
        np.random.default_rng(0).multinomial(CHAINS, law, 100),
    )
    return float(np.abs(counts - CHAINS * law).sum() / np.abs(exact - CHAINS * law).sum(axis=1).mean())


def mixing() -> Iterator[list[object]]:
    families: list[tuple[str, Vartype, int, int, float]] = [
        ("Bits, order 3 to 4", "BINARY", 3, 4, 1),
        ("Bits, order 5 to 7", "BINARY", 5, 7, 1),
        ("Spins, order 3 to 4", "SPIN", 3, 4, 0.5),
        ("Spins, order 3 to 4", "SPIN", 3, 4, 1),
        ("Spins, order 5 to 6", "SPIN", 5, 6, 0.3),
    ]
    for title, vartype, lowest, highest, scale in families:
        found = []
        for seed in range(MACHINES):
            energy = {term: scale * c for term, c in sparse(12, 8, lowest, highest, seed).items()}
            law = invariant_law(polynomial_of(energy, vartype, -1)[0])
            summed, gated = (
                quadratize(energy, vartype, goal="law"),
                quadratize(energy, vartype, tolerance=1e-6),
            )
            found.append(
                (distance_ratio(summed, law), distance_ratio(gated, law), summed.warning is not None)
            )
        ratios, gates, warned = map(np.array, zip(*found, strict=True))
        medians = [f"{np.median(r):.2f}" for r in (gates, ratios)]
        yield [title, scale, *medians, (ratios > 1.5).sum(), warned.sum(), ((ratios > 1.5) & ~warned).sum()]


def large_tables() -> Iterator[list[object]]:
    weights, report = scratch("table.npy"), scratch("table.json")
    for variables in (16, 20, 24):
        np.save(weights, np.random.default_rng(0).random(2**variables))
        elapsed, peak, _ = process(
            *DUAC, "boltzmann", weights, "-o", scratch("table.onnx"), "--report", report
        )
        found = json.loads(report.read_text())
        checked = [f"{found['added_units']:,}", f"{found['states_checked']:,}", f"{found['max_error']:.1e}"]
        yield [variables, *checked, f"{elapsed:.1f} s", f"{peak:.2f} GB"]


def run() -> None:
    table(["Polynomial", "dimod", *GOALS], beside_dimod())
    table(["Terms", "Deviation", "Ratio: gates", "law", "Above 1.5", "Warned", "Above, not warned"], mixing())
    table(
        ["Variables", "Added units", "States checked", "Largest error", "Time", "Peak memory"], large_tables()
    )
