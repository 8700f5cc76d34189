"""Trees and layers of copies, with a count per level.

The vertices above a level average its noise again. They do not remove the bias that this noise causes in
the activations on the way, which falls only with the level's own count.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from duacompiler.constructions.base import Counts
from duacompiler.constructions.first_layer import Replication
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Model
from duacompiler.passes.edge_replication import EdgeReplication, Topology
from duacompiler.sizing.gauge import Gauge
from duacompiler.sizing.search import Family

_GATED_NOISE = 3  # Filters on the inputs about triple the noise of a precomposed layer.
_TAIL = 4  # A deviation counts about this many times over in the tail of the errors, and a bias once.
_STEP = 0.04  # The share by which a count grows at a time. Less fits closer, and takes longer.
_HOPELESS_EDGES = 1e40
# More pairs, rows and rounds measure a bias better, and take longer. The search corrects what is left.
_PAIRS, _ROWS, _ROUNDS = 24, 64, 3
_FIRST_COUNT = 60.0
_BIAS_SHARE = 1 / 3  # A bias is measured at the count that brings it to this share of ε.
_UNMEASURED_BIAS = 0.1  # In units of ε, for a model without float outputs


@dataclass(frozen=True, kw_only=True)
class WiredReplication(Replication):
    topology: Topology

    def __str__(self) -> str:
        return ", ".join([f"{self.topology} replication", *self.first.notes])

    def build(self, plain: Model, copies: Counts) -> Model:
        return self.first.finish(EdgeReplication(copies=copies, topology=self.topology)(plain))

    def family(self, gauge: Gauge) -> Family:
        found, gated, tree = gauge.sensitivities(), self.first.gated(gauge.plain), self.topology == "tree"
        noisier = np.array([_GATED_NOISE if s.edge.name in gated else 1 for s in found])
        variances = noisier * [s.variance.sum(dtype=np.float64) for s in found]
        biases, sizes = noisier * _level_biases(gauge), [s.edge.weight.size for s in found]
        by_unit = not tree and all(s.edge.filter_blocks.by_unit for s in found)
        counts = partial(level_counts, variances.tolist(), biases.tolist(), sizes, tree, by_unit)
        return Family(lambda scale: self.build(gauge.plain, counts(scale)))


def _level_biases(gauge: Gauge) -> list[float]:
    """For each level, its bias in units of ε times its count, measured near the count that it will need.

    The mean over noise and its opposite has no first-order term, so a few pairs show the bias.
    """
    perturbation, rows, biases = gauge.perturbation(), gauge.fit[:_ROWS], []
    for identity, filters in perturbation.filters.items():
        odds, count = float(np.mean(filters.law.odds)), _FIRST_COUNT
        for _ in range(_ROUNDS):
            noise = gauge.calibration.rng.standard_normal((_PAIRS, filters.blocks)) * math.sqrt(odds / count)
            runs = [perturbation.gaps(rows, {identity: 1 + z}) for z in (*noise, *-noise)]
            means = (np.abs(np.mean(gaps, axis=0)).max() for gaps in zip(*runs, strict=True))
            bias = count * float(max(means, default=_UNMEASURED_BIAS))
            count = max(1, bias / _BIAS_SHARE)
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
        return float(size @ (counts * vertices)), float(deviation + np.sum(bias / counts) / _TAIL) ** 2

    counts = np.ones(len(size))
    edges, error = edges_and_error(counts)
    while error * scale > 1 and edges < _HOPELESS_EDGES:
        steps = counts + np.diag(np.ceil(_STEP * counts))
        outcomes = [edges_and_error(step) for step in steps]
        best = int(np.argmax([(error - after) / (more - edges) for more, after in outcomes]))
        counts, (edges, error) = steps[best], outcomes[best]
    return tuple(map(math.ceil, counts))
