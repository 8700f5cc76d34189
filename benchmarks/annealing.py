"""How well simulated annealing solves our QUBOs, beside those of dimod's `make_quadratic`."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import dimod
import numpy as np
from dwave.samplers import SimulatedAnnealingSampler

from benchmarks.boltzmann import Energy, sparse
from benchmarks.common import table
from duacompiler.boltzmann.qubo import Qubo, quadratize

STRENGTHS = (0.25, 0.5, 1, 2, 5)
READS = 100


def planted(variables: int, clauses: int, width: int, seed: int = 0) -> Energy:
    """The expanded count of unsatisfied random clauses, all of which one hidden state satisfies."""
    random, energy = np.random.default_rng(seed), defaultdict(float)
    hidden = random.random(variables) < 0.5
    while clauses:
        members, wanted = np.sort(random.choice(variables, width, replace=False)), random.random(width) < 0.5
        if (hidden[members] == wanted).any():
            clauses -= 1
            factors = [
                [((i,), -1), ((), 1)] if on else [((i,), 1)]
                for i, on in zip(members.tolist(), wanted, strict=True)
            ]
            for parts in itertools.product(*factors):
                energy[sum((part for part, _ in parts), ())] += np.prod([sign for _, sign in parts])
    return {term: value for term, value in energy.items() if value}


def autocorrelations(length: int) -> Energy:
    """The sum of the squared autocorrelations of a sequence of spins."""
    energy: Energy = defaultdict(float)
    for lag in range(1, length):
        for i, j in itertools.product(range(length - lag), repeat=2):
            energy[tuple(sorted({i, i + lag} ^ {j, j + lag}))] += 1
    return dict(energy)


def problems() -> list[tuple[str, Energy, str, float]]:
    """With the least energy, where it is known."""
    return [
        ("3-SAT, 100 variables, 420 clauses", planted(100, 420, 3), "BINARY", 0),
        ("4-SAT, 40 variables, 380 clauses", planted(40, 380, 4), "BINARY", 0),
        ("5-SAT, 30 variables, 600 clauses", planted(30, 600, 5), "BINARY", 0),
        ("300 terms of order 3 to 5, 60 bits", sparse(300, 60, 3, 5), "BINARY", np.inf),
        ("120 terms of order 3, 40 spins", sparse(120, 40, 3, 3), "SPIN", np.inf),
        ("Autocorrelations, 20 spins", autocorrelations(20), "SPIN", 26),
    ]


class Annealed(NamedTuple):
    """The source's energy of each read, and the CPU time of a read."""

    model: Any
    energies: Any
    seconds: float

    def size(self) -> str:
        return f"{self.model.num_variables:,} / {self.model.num_interactions:,} / {1e3 * self.seconds:.0f} ms"


def annealed(model: Any, source: Qubo, reads: int = READS, sweeps: int = 1000) -> Annealed:
    start = time.process_time()
    samples = SimulatedAnnealingSampler().sample(model, num_reads=reads, num_sweeps=sweeps, seed=0)
    seconds = (time.process_time() - start) / reads
    return Annealed(model, source.decode(samples).record.energy, seconds)


def beside_dimod() -> Iterator[list[str]]:
    ratios = []
    for title, energy, vartype, known in problems():
        qubo, largest = quadratize(energy, vartype), max(abs(value) for term, value in energy.items() if term)
        ours = annealed(qubo.to_dimod(), qubo)
        tried = [annealed(dimod.make_quadratic(energy, s * largest, vartype), qubo) for s in STRENGTHS]
        theirs = min(tried, key=lambda run: run.energies.mean())
        if np.isinf(known):
            longer = annealed(ours.model, qubo, 10, 50_000)
            known = min(run.energies.min() for run in (ours, longer, *tried))
        excess = [run.energies.mean() - known for run in (theirs, ours)]
        ratios.append(excess[1] / excess[0])
        yield [title, *(f"{value:.2f}" for value in excess), f"{ratios[-1]:.2f}", theirs.size(), ours.size()]
    yield ["Geometric mean of the first five", "", "", f"{np.exp(np.log(ratios[:5]).mean()):.2f}", "", ""]


def run() -> None:
    table(
        ["Problem", "Excess: dimod", "Ours", "Ratio", "Units / couplings / time: dimod", "Ours"],
        beside_dimod(),
    )
