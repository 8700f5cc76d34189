"""Pairwise reduction beside dimod's `make_quadratic`, and the cost of compiling large tables."""

import itertools
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import dimod
import numpy as np

from duacompiler.boltzmann.command import compile_boltzmann
from duacompiler.boltzmann.qubo import quadratize

Energy = dict[tuple[int, ...], float]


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


def ours(energy: Energy, vartype: str) -> Any:
    return quadratize(energy, vartype).to_dimod()


def fastest(work: Callable[[], Any], repeats: int) -> tuple[Any, float]:
    """The result, and the least CPU time of the runs."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def beside_dimod() -> None:
    print(
        f"| Polynomial | Added units: dimod {dimod.__version__} | duac | CPU time: dimod | duac | Speed-up |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for title, energy, vartype in (
        ("Full, 16 variables", full(16), "BINARY"),
        ("20,000 terms of order 3 to 4 on 1,000 variables", sparse(20_000, 1000, 3, 4), "BINARY"),
        ("5,000 terms of order 3 to 6 on 50 variables", sparse(5000, 50, 3, 6), "BINARY"),
        ("5,000 terms of order 3 to 6 on 50 spins", sparse(5000, 50, 3, 6), "SPIN"),
        ("1,000 terms of order 7 to 12 on 50 variables", sparse(1000, 50, 7, 12), "BINARY"),
    ):
        theirs, slow = fastest(partial(dimod.make_quadratic, energy, 100.0, vartype), 2)
        mine, quick = fastest(partial(ours, energy, vartype), 5)
        n = len(set().union(*energy))
        print(
            f"| {title} | {theirs.num_variables - n:,} | {mine.num_variables - n:,} | {slow:.2f} s | "
            f"{quick:.3f} s | {slow / quick:.0f}× |"
        )


def compile_table(variables: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "table.npy")
        np.save(table, np.random.default_rng(0).random(2**variables))
        start = time.perf_counter()
        result = compile_boltzmann(table, output=Path(folder, "table.onnx"))
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (
        f"| {variables} | {result.layered.added_units:,} | {result.check.states:,} | "
        f"{result.check.error:.1e} | {seconds:.1f} s | {peak / 1e9:.2f} GB |"
    )


def large_tables() -> None:
    print("| Variables | Added units | States checked | Largest error | Time | Peak memory |")
    print("|--:|--:|--:|--:|--:|--:|")
    # A process for each table, so that each has its own peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        print(*pool.map(compile_table, (16, 20, 24)), sep="\n")


def run() -> None:
    beside_dimod()
    print()
    large_tables()


if __name__ == "__main__":
    run()
