"""How much each filter block adds to the variance of the outputs, to first order.

With `n` copies and a drop rate `p`, a block adds `(p/q) · s² / n`, where `s` is the gradient by its filter.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from duacompiler.checking.reference import Reference
from duacompiler.checking.workbench import Workbench, generator
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.sizes import block_sizes
from duacompiler.ir_schemas.traversal import droppable_edges, map_edges
from duacompiler.runtime.examples import Examples
from duacompiler.sizing.activations import Activations, edge_outputs
from duacompiler.sizing.backward import Backward, as_float32
from duacompiler.sizing.blocks import (
    BlockGradients,
    block_gradients,
    block_sums,
    block_units,
    is_factored,
    per_weight,
)
from duacompiler.sizing.perturbation import Perturbation

_EXACT_PROBES = 16  # Up to this many output elements get a probe each; more share random probes.
_KEPT_FLOATS = 2**26
_CHUNK_FLOATS = 2**24
_STREAMED_ROWS = 64
_ROUNDS = 5

# Gradients by edge, for consecutive examples.
Chunk = dict[str, BlockGradients]


@dataclass(frozen=True)
class Sensitivity:
    """`variance` is what each block adds with one copy, in units of ε², averaged over outputs and inputs."""

    edge: Edge
    variance: Array
    center: Array | None

    @property
    def sizes(self) -> Array:
        return block_sizes(self.edge).reshape(self.variance.shape)

    @property
    def present(self) -> Array:
        """Which blocks have a weight that is not zero."""
        return block_sums(self.edge, self.edge.weight != 0) > 0

    def ideal_copies(self) -> Array:
        """Counts in proportion to these give the least variance for their edges."""
        return np.asarray(np.sqrt(self.variance / self.sizes.astype(np.float32)))


class Sensitivities:
    """Estimates for the plain filters of `model`, from gradients wherever the graph has them.

    `epsilon` scales the outputs. Without it, as for a model that gives only labels, the last edge's output
    stands in for them. `centered` names the edges that may get a centering offset. With `by_margin`,
    all that counts is the lead of the top class over the next.
    """

    def __init__(
        self,
        model: Model,
        bench: Workbench,
        rows: Reference,
        epsilon: dict[str, float],
        centered: set[str],
        by_margin: bool,
    ) -> None:
        self.model, self.bench, self.rows, self.epsilon = model, bench, rows, epsilon
        self.edges = {edge.name: edge for edge in droppable_edges(model)}
        self.centered, self.by_margin = centered, by_margin
        # The fewer the examples, the less their details can be trusted.
        self.floor = float(np.clip(len(rows) ** -0.5, 0.03, 0.35))
        self.power = float(np.clip(np.log2(len(rows)) / 2 - 1.3, 0, 4))
        self.guessed: set[str] = set()
        self.spans: dict[str, tuple[Array, Array]] = {}
        self.rng = generator(bench.seed, "sensitivity")
        self.backward = Backward(model)
        plain = map_edges(model, lambda edge: edge.replace(filters=None))
        self.activations = Activations(plain, self.backward.needs, bench.provider)

    @np.errstate(
        all="ignore"
    )  # Whatever overflows here is cleared, and the search on real draws corrects it.
    def estimate(self, examples: Examples) -> list[Sensitivity]:
        try:
            found = self._from_gradients(examples)
        except DuacError:  # Inner values that are no tensors, or whose shapes depend on the data
            found = {}
        self.guessed |= self.edges.keys() - found.keys()
        for name in self.edges.keys() - found.keys():
            found[name] = Sensitivity(self.edges[name], _mass(self.edges[name]), None)
        if self.guessed and self.epsilon:
            found |= self._measured(found)
        return [found[name] for name in self.edges]

    def _targets(self, one: dict[str, Array]) -> dict[str, float]:
        targets = {name: limit for name, limit in self.epsilon.items() if name in one and limit > 0}
        if self.by_margin:
            targets = {name: limit for name, limit in targets.items() if name == self.rows.class_output}
        return targets or dict.fromkeys(edge_outputs(self.model)[-1:], 1.0)

    def _from_gradients(self, examples: Examples) -> dict[str, Sensitivity]:
        one = self.activations(examples[:1])
        targets = self._targets(one)
        elements = sum(one[name].size for name in targets)
        stored = [
            edge.units_in + edge.units_out
            if is_factored(edge, one[edge.inputs[0]].size)
            else 2 * edge.filters.blocks
            for edge in self.edges.values()
            if edge.filters and edge.inputs and edge.outputs[0] in one
        ]
        if not stored:
            return {}
        exact = elements <= _EXACT_PROBES and elements * sum(stored) * _STREAMED_ROWS <= _KEPT_FLOATS
        probes = elements if exact else 4 if 4 * sum(stored) * _STREAMED_ROWS <= _KEPT_FLOATS else 1
        probes = 1 if self.by_margin else probes
        kept = _KEPT_FLOATS // (probes * sum(stored))
        examples = examples[: max(kept, _STREAMED_ROWS)]
        largest = max(*stored, *(value.size for value in one.values()))
        step = max(
            1,
            min(_CHUNK_FLOATS // (probes * largest), 4 * _CHUNK_FLOATS // sum(v.size for v in one.values())),
        )
        starts = range(0, len(examples), step)
        chunks = (self._chunk(examples[start : start + step], targets, probes, exact) for start in starts)
        weights = np.ones((probes, len(examples)), np.float32)
        if kept < len(examples):
            return self._fit(zip(starts, chunks, strict=True), step, weights)
        # The error of a draw is a maximum, so weigh up the inputs and outputs that are left the noisiest.
        held = [dict(chunk) for chunk in chunks]
        found = self._fit(zip(starts, (c.items() for c in held), strict=True), step, weights)
        for _ in range(0 if self.by_margin else _ROUNDS):
            variances = np.concatenate([_variances(chunk, found) for chunk in held], axis=1)
            variances = variances if exact else np.broadcast_to(variances.mean(axis=0), variances.shape)
            if not 0 < variances.max() < np.inf:
                break
            emphasis = (variances / variances.max()) ** self.power
            weights = (0.6 * weights + 0.4 * emphasis / emphasis.mean()).astype(np.float32)
            found = self._fit(zip(starts, (c.items() for c in held), strict=True), step, weights)
        return found

    def _chunk(
        self, examples: Examples, targets: dict[str, float], probes: int, exact: bool
    ) -> Iterator[tuple[str, BlockGradients]]:
        values = {name: as_float32(value) for name, value in self.activations(examples).items()}
        seeds, first = {}, 0
        for name, limit in targets.items():
            shape, size = (probes, *values[name].shape), values[name][0].size
            if self.by_margin:
                seeds[name] = _lead(values[name]) / np.float32(limit)
            elif exact:
                unit = np.eye(probes, size, -first, np.float32)[:, None]
                seeds[name] = np.broadcast_to(unit / np.float32(limit), (*shape[:2], size)).reshape(shape)
            else:
                seeds[name] = self.rng.choice(np.array([-1, 1], np.float32), shape) / np.float32(
                    limit * size**0.5
                )
            first += size
        for found in self.backward.run(values, seeds, self.rng):
            if not found.exact or targets.keys() - self.epsilon.keys():
                self.guessed.add(found.edge.name)
            if found.edge.name in self.centered and (found.edge.is_matrix or found.edge.is_conv):
                self._widen_span(found.edge, found.x)
            yield found.edge.name, block_gradients(found)

    def _widen_span(self, edge: Edge, x: Array) -> None:
        units = np.moveaxis(x, -1 if edge.is_matrix else 2, 0).reshape(edge.units_in, -1)
        low, high = self.spans.get(edge.name, (0, 0))
        self.spans[edge.name] = np.minimum(low, units.min(axis=1)), np.maximum(high, units.max(axis=1))

    def _fit(
        self, chunks: Iterable[tuple[int, Iterable[tuple[str, BlockGradients]]]], step: int, weights: Array
    ) -> dict[str, Sensitivity]:
        sums: dict[str, list[Array]] = {}
        for start, chunk in chunks:
            for name, gradients in chunk:
                moments = gradients.moments(weights[:, start : start + step])
                for total, more in zip(sums.setdefault(name, moments), moments, strict=True):
                    if total is not more:
                        total += more
        return {
            name: self._sensitivity(self.edges[name], sums.pop(name), weights.size) for name in list(sums)
        }

    def _sensitivity(self, edge: Edge, moments: list[Array], samples: int) -> Sensitivity:
        assert edge.filters is not None
        factor = _factor(edge) / np.float32(samples)
        squares, *rest = (
            np.nan_to_num(moment, copy=False, posinf=0, neginf=0) * factor for moment in moments
        )
        center = None
        if rest and edge.name in self.centered:
            units = block_units(edge)
            cross, level = (_by_unit(edge, np.broadcast_to(moment, edge.filters.shape)) for moment in rest)
            best = np.divide(cross, level, out=np.zeros_like(cross), where=level > 0)
            # Where a shift has no effect to first order, the best one is huge, and does harm at second.
            offsets = np.clip(best, *self.spans[edge.name]).astype(np.float32)
            centered = np.maximum(
                squares - offsets[units] * (2 * rest[0] - offsets[units] * rest[1]), 1e-5 * squares
            )
            if np.sqrt(centered).sum() < 0.99 * np.sqrt(squares).sum():
                squares, center = centered, offsets
        return Sensitivity(edge, _floored(edge, np.ascontiguousarray(squares), self.floor), center)

    def _measured(self, found: dict[str, Sensitivity]) -> dict[str, Sensitivity]:
        """Scales each guess to the variance that small noise on that edge's filters really causes."""

        def only_guessed(edge: Edge) -> Edge:
            guessed = edge.name in self.guessed
            return edge.replace(center=found[edge.name].center) if guessed else edge.replace(filters=None)

        perturbation = Perturbation(map_edges(self.model, only_guessed), self.bench, self.epsilon)
        strength, rescaled = 0.02, {}
        for name, blocks in perturbation.blocks.items():
            squares = []
            for _ in range(6):
                rows = self.rows[self.rng.integers(len(self.rows), size=8 if self.bench.batching else 2)]
                noise = strength * self.rng.standard_normal(blocks.size, np.float32)
                squares.append(sum(np.mean(gap**2) for gap in perturbation.gaps(rows, {name: 1 + noise})))
            guess = found[name]
            total = np.mean(squares) / strength**2 * _odds(guess.edge)
            scale = np.float32(total / (guess.variance.sum(dtype=np.float64) or 1))
            rescaled[name] = Sensitivity(guess.edge, guess.variance * scale, guess.center)
        return rescaled


def _lead(scores: Array) -> Array:
    """The gradient of the top score less the next, stronger for the examples where the two are close."""
    flat = scores.reshape(len(scores), -1)
    ranks = flat.argsort(axis=1).argsort(axis=1) - flat.shape[1]
    direction = (ranks == -1) * 1.0 - (ranks == -2)
    leads = np.abs(np.sum(flat * direction, axis=1, keepdims=True))
    return np.asarray(direction / (1 + 4 * leads / (leads.mean() or 1)), np.float32).reshape(1, *scores.shape)


def _odds(edge: Edge) -> float:
    assert edge.filters is not None
    return 1 / float(edge.filters.law.keep) - 1


def _mass(edge: Edge) -> Array:
    return block_sums(edge, np.square(edge.weight, dtype=np.float32))


def _factor(edge: Edge) -> Array:
    """What turns a squared gradient into the variance of one copy."""
    return np.asarray(np.float32(_odds(edge)) * (_mass(edge) if per_weight(edge) else np.float32(1)))


def _by_unit(edge: Edge, per_block: Array) -> Array:
    units = block_units(edge)
    axes = tuple(axis for axis, size in enumerate(units.shape) if size == 1)
    return np.bincount(units.ravel(), per_block.sum(axis=axes).ravel(), edge.units_in)


def _floored(edge: Edge, variance: Array, share: float) -> Array:
    """Adds a share of the usual variance, since a unit that the examples never switch on may be on later."""
    mass = _mass(edge)

    def density(axes: tuple[int, ...] | None) -> Array:
        total = mass.sum(axis=axes, keepdims=True)
        return np.asarray(variance.sum(axis=axes, keepdims=True) / np.where(total > 0, total, 1))

    floor = 1.0 if edge.map == "embedding" else share  # Most tokens are in no example.
    if not per_weight(edge):
        return np.asarray(variance + floor * density(None) * mass)
    others = tuple(axis for axis in range(mass.ndim) if axis not in edge.unit_axes)
    usual = floor * density(edge.unit_axes) + share * (density(others) + floor * density(None))
    return np.asarray(variance + usual * mass)


def _variances(chunk: Chunk, found: dict[str, Sensitivity]) -> Array:
    """The variance of each probe and example, under counts in the ideal proportions."""
    total: Array = np.zeros(())
    for name, gradients in chunk.items():
        copies = found[name].ideal_copies()
        factors = np.divide(_factor(found[name].edge), copies, out=np.zeros_like(copies), where=copies > 0)
        total = total + gradients.variances(found[name].center, factors)
    return total
