"""Solves a clause file with the simulated annealer of dwave-samplers (`pip install '.[samplers]'`).

`python examples/boltzmann_clauses.py [FILE]` takes any .cnf or .wcnf file. By default it seats six guests.
"""

import sys
from pathlib import Path

from dwave.samplers import SimulatedAnnealingSampler

from duacompiler import compile_boltzmann


def main(path: Path) -> None:
    result = compile_boltzmann(path)
    print(result.summary())

    reads = SimulatedAnnealingSampler().sample(result.qubo.to_dimod(), num_reads=100, seed=0)
    best = result.qubo.decode(reads).first
    print("True:", *(variable for variable in result.variables if best.sample[variable]))
    print(f"Weight of the unsatisfied clauses: {best.energy:.0f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("seating.wcnf"))
