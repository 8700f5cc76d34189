"""Both papers in one chain: a table, its θ, a pairwise network, and a dropconnect network that keeps it."""

import numpy as np

import duacompiler
from duacompiler import compile_boltzmann

VARIABLES = 9
EPSILON = 0.05


def main() -> None:
    states = ((np.arange(2**VARIABLES)[:, None] >> np.arange(VARIABLES)) & 1).astype(float)
    # A state weighs more for each run of three ones in it.
    table = 1 + (states[:, :-2] * states[:, 1:-1] * states[:, 2:]).sum(axis=1)

    pairwise = compile_boltzmann(table)
    print(pairwise.summary(), end="\n\n")
    dropconnect = duacompiler.compile(pairwise.model, data=states, epsilon=EPSILON)
    print(dropconnect.summary(), end="\n\n")

    weights = np.exp(duacompiler.run(dropconnect.model, data=states, draws=20)["log_weight"])
    laws = weights / weights.sum(axis=1, keepdims=True)
    distances = np.abs(laws - table / table.sum()).sum(axis=1) / 2
    print(f"Total variation from the table, in the worst of {len(laws)} draws: {distances.max():.4f}")


if __name__ == "__main__":
    main()
