"""A count per level, for trees and layers of copies.

The vertices above a level average its noise again. They do not remove the bias that this noise causes in
the activations on the way, which falls only with the level's own count.
"""

import math
from collections.abc import Sequence

import numpy as np

from duacompiler.checking.reference import Reference
from duacompiler.ir_schemas.base import Array
from duacompiler.sizing.perturbation import Perturbation

_PAIRS = 24


def level_biases(perturbation: Perturbation, rows: Reference, rng: np.random.Generator) -> list[float]:
    """For each level, its bias in units of ε times its count, measured near the count that it will need.

    The mean over noise and its opposite has no first-order term, so a few pairs show the bias.
    """
    biases = []
    for identity, blocks in perturbation.blocks.items():
        odds, bias = 1 / (1 - (blocks.drop_rate or 0)) - 1, 20.0
        for _ in range(3):
            count = max(1, 3 * bias)
            noise = rng.standard_normal((_PAIRS, blocks.size)) * math.sqrt(odds / count)
            runs = [perturbation.gaps(rows, {identity: 1 + z}) for z in (*noise, *-noise)]
            means = (np.abs(np.mean(gaps, axis=0)).max() for gaps in zip(*runs, strict=True))
            bias = count * float(max(means, default=0.1))
        biases.append(bias)
    return biases


def level_counts(
    variances: Sequence[float],
    biases: Sequence[float],
    sizes: Sequence[int],
    tree: bool,
    by_unit: bool,
    scale: float,
) -> tuple[int, ...]:
    """Grows the level that buys the most per edge, until the predicted squared error is 1/`scale`.

    With `by_unit`, the vertices of a level share its filters, so they average nothing.
    """
    variance, bias, size = np.array(variances), np.array(biases), np.array(sizes, np.float64)

    def edges_and_error(counts: Array) -> tuple[float, float]:
        above = np.append(counts[1:], 1)
        vertices = np.cumprod(above[::-1])[::-1] if tree else above
        deviation = math.sqrt(np.sum(variance / counts / (1 if by_unit else vertices)))
        # A deviation counts about four times over in the tail of the errors, and a bias once.
        return float(size @ (counts * vertices)), float(deviation + np.sum(bias / counts) / 4) ** 2

    counts = np.ones(len(size))
    edges, error = edges_and_error(counts)
    while error * scale > 1 and edges < 1e40:
        steps = counts + np.diag(np.ceil(0.04 * counts))
        outcomes = [edges_and_error(step) for step in steps]
        best = int(np.argmax([(error - after) / (more - edges) for more, after in outcomes]))
        counts, (edges, error) = steps[best], outcomes[best]
    return tuple(map(math.ceil, counts))
