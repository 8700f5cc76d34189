"""How a layer's inputs vary together on the calibration rows, which tells what can make up for a weight."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import can_center
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.repair import Compensation
from duacompiler.sizing.activations import Activations, without_filters
from duacompiler.sizing.calibration import Calibration
from duacompiler.sizing.windows import edge_windows

_KEPT_FLOATS, _CHUNK_FLOATS = 2**26, 2**24
_MOST_SAMPLES = 8192
# A repair takes time in proportion to the weights times the directions, so a large model gets few.
_DIRECTION_BUDGET, _DIRECTIONS = 2**28, (16, 192)
_POWER_STEPS = 3
# The share of the usual variance that each input gets, since one at rest may wake later
_LEAST_VARIANCE = 0.03
_DAMPING = 0.01  # The least share of an input's variance that no other input is trusted to explain
_FEW_SAMPLES = 0.05  # It grows by this if there are no more samples than directions.
# More steps shrink the error by about 1%, at any penalty from 0.05 to 0.4.
_PENALTY, _STEPS = 0.15, 6


@dataclass(frozen=True)
class Covariance:
    """Of the inputs of a layer's matrices, by group and input, about `center`.

    Divided by `spread`, the inputs have the covariance `diag(own) + factors · factorsᵀ`.
    """

    center: Array | None
    spread: Array
    factors: Array

    @classmethod
    def of(cls, samples: Array, centered: bool, rank: int, rng: np.random.Generator) -> "Covariance":
        """From inputs by group, sample and input."""
        count, inputs = samples.shape[1:]
        center = samples.mean(axis=1, dtype=np.float64).astype(np.float32) if centered else None
        x = samples if center is None else samples - center[:, None]
        variance = np.mean(x**2, axis=1)
        spread = np.sqrt(variance + np.float32(_LEAST_VARIANCE * variance.mean() or 1))
        x = x / (spread[:, None] * np.float32(math.sqrt(count)))
        basis = rng.standard_normal((len(x), inputs, min(rank, inputs, max(1, count // 2))), np.float32)
        for _ in range(_POWER_STEPS):
            basis = np.linalg.qr(x.swapaxes(1, 2) @ (x @ basis)).Q
        along = x @ basis
        values, turns = np.linalg.eigh((along.swapaxes(1, 2) @ along).astype(np.float64))
        # Few samples make inputs look more alike than they are.
        trusted = 1 - _DAMPING - _FEW_SAMPLES * min(1, basis.shape[-1] / count)
        factors = basis @ (turns * np.sqrt(trusted * np.maximum(values, 0))[:, None]).astype(np.float32)
        return cls(center, spread, factors)

    @property
    def own(self) -> Array:
        return np.asarray(np.maximum(1 - np.sum(self.factors.astype(np.float64) ** 2, axis=2), _DAMPING))

    def _inverse(self, shift: float) -> tuple[Array, Array]:
        """`(H + shift)⁻¹ = diag(first) − second · secondᵀ`, by Woodbury's identity."""
        diagonal = 1 / (self.own + shift)
        scaled = self.factors * diagonal[..., None]
        values, turns = np.linalg.eigh(self.factors.swapaxes(1, 2) @ scaled)
        return diagonal, scaled @ (turns / np.sqrt(1 + values)[:, None])

    @property
    def compensation(self) -> Compensation:
        diagonal, directions = self._inverse(_PENALTY)
        return Compensation(
            spread=self.spread,
            keep=(_PENALTY * diagonal).astype(np.float32),
            directions=(math.sqrt(_PENALTY) * directions).astype(np.float32),
            steps=_STEPS,
        )

    @property
    def unexplained(self) -> Array:
        """The share of a lost weight's harm that is left when the other weights make up for it."""
        diagonal, directions = self._inverse(0)
        return np.asarray(
            np.clip(1 / (diagonal - np.sum(directions**2, axis=2)), 0, 1),
            np.float32,
        )


def covariances(plain: Model, calibration: Calibration, centered: bool) -> dict[str, Covariance]:
    """For the dense layers and convolutions outside any subgraph. They see the rows that sizing fits to."""
    edges = [n for n in plain.network.nodes if isinstance(n, Edge) and n.droppable and can_center(n)]
    if not edges:
        return {}
    examples, rng = calibration.rows(0, len(calibration) // 2).examples, calibration.rng
    names = sorted({name for edge in edges for name in (*edge.inputs, *edge.outputs)})
    run = Activations(without_filters(plain), names, calibration.comparator.provider)
    step = max(1, _CHUNK_FLOATS // sum(value.size for value in run(examples[:1]).values()))
    wanted = min(_MOST_SAMPLES, _KEPT_FLOATS // sum(math.prod(Matrices.of(edge).shape[:2]) for edge in edges))
    examples, samples = examples[: max(wanted, 2)], defaultdict(list)
    for start in range(0, len(examples), step):
        values = run(examples[start : start + step])
        for edge in edges:
            x, y = values[edge.inputs[0]], values[edge.outputs[0]]
            samples[edge.name].append(patches(edge, x, y.shape, -(-wanted // len(examples)), rng))
    rank = int(np.clip(_DIRECTION_BUDGET // sum(edge.weight.size for edge in edges), *_DIRECTIONS))
    found = ((edge.name, np.concatenate(samples.pop(edge.name), axis=1)) for edge in edges)
    return {
        name: Covariance.of(x, centered, rank, rng) for name, x in found if x.size and np.isfinite(x).all()
    }


def patches(edge: Edge, x: Array, y_shape: tuple[int, ...], each: int, rng: np.random.Generator) -> Array:
    """What the edge's matrices read at up to `each` places of every example, by group, sample and input."""
    groups, inputs, _ = Matrices.of(edge).shape
    if edge.is_matrix:
        maps, taps = x.reshape(len(x), -1, inputs).swapaxes(1, 2), None
    else:
        windows = edge_windows(edge, x.shape, y_shape)
        maps = x.reshape(-1, edge.units_in, math.prod(windows.wide))
        places, taps = (
            np.arange(maps.shape[2]).reshape(windows.wide),
            np.full((*windows.narrow, *windows.kernel), -1),
        )
        for tap, wide, narrow in windows.taps():
            taps[tap][narrow] = places[wide]
        taps = taps.reshape(math.prod(windows.narrow), -1)
    taps = np.arange(maps.shape[2])[:, None] if taps is None else taps
    if len(taps) > each:
        read = taps[rng.integers(len(taps), size=(len(maps), each))]
    else:
        read = np.broadcast_to(taps, (len(maps), *taps.shape))
    # Padding reads a zero.
    found = maps[np.arange(len(maps))[:, None, None], :, read] * (read >= 0)[..., None]
    return np.asarray(found.swapaxes(2, 3).reshape(-1, groups, inputs).swapaxes(0, 1), np.float32)
