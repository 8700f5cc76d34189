"""A count per level, for trees and layers of copies."""

import math
from collections.abc import Sequence

import numpy as np

from duacompiler.ir_schemas.base import Array


def level_counts(
    variances: Sequence[float],
    sizes: Sequence[int],
    tree: bool,
    by_unit: bool,
    curvature: float,
    scale: float,
) -> tuple[int, ...]:
    """Grows the level that buys the most per edge, until the predicted squared error is 1/`scale`.

    A level's noise is averaged again by the vertices above it, unless they share its filters (`by_unit`).
    What no averaging removes is the bias that noise causes in an activation: about `curvature · variance`.
    """
    variance, size = np.array(variances), np.array(sizes, np.float64)

    def edges_and_error(counts: Array) -> tuple[float, float]:
        above = np.append(counts[1:], 1)
        vertices = np.cumprod(above[::-1])[::-1] if tree else above
        noise = variance / counts
        bias = curvature * noise[:-1].sum()
        return float(size @ (counts * vertices)), float(
            np.sum(noise / (1 if by_unit else vertices)) + bias**2
        )

    counts = np.ones(len(size))
    edges, error = edges_and_error(counts)
    while error * scale > 1 and edges < 1e40:
        steps = counts + np.diag(np.ceil(0.04 * counts))
        outcomes = [edges_and_error(step) for step in steps]
        best = int(np.argmax([(error - after) / (more - edges) for more, after in outcomes]))
        counts, (edges, error) = steps[best], outcomes[best]
    return tuple(map(math.ceil, counts))
