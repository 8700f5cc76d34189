"""Estimates the sensitivity of every edge: from gradients, and by perturbation where there are none."""

from collections.abc import Iterable, Iterator

import numpy as np

from duacompiler.checking.reference import Reference
from duacompiler.checking.workbench import Workbench
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.traversal import droppable_edges, map_edges
from duacompiler.runtime.examples import Examples
from duacompiler.seeds import generator
from duacompiler.sizing.activations import Activations, edge_outputs
from duacompiler.sizing.gradients.backward import Backward, as_float32
from duacompiler.sizing.gradients.blocks import (
    BlockGradients,
    block_gradients,
    is_factored,
)
from duacompiler.sizing.gradients.probes import Probes
from duacompiler.sizing.perturbation import Perturbation
from duacompiler.sizing.sensitivity import Sensitivity, block_mass

_KEPT_FLOATS = 2**26
_CHUNK_FLOATS = 2**24
_STREAMED_ROWS = 64
_ROUNDS = 5

# Gradients by edge, for consecutive examples.
Chunk = dict[str, BlockGradients]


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

    # Whatever overflows here is cleared, and the search on real draws corrects it.
    @np.errstate(all="ignore")
    def estimate(self, examples: Examples) -> list[Sensitivity]:
        try:
            found = self._from_gradients(examples)
        except DuacError:  # Inner values that are no tensors, or whose shapes depend on the data
            found = {}
        self.guessed |= self.edges.keys() - found.keys()
        for name in self.edges.keys() - found.keys():
            found[name] = Sensitivity(self.edges[name], block_mass(self.edges[name]), None)
        if self.guessed and self.epsilon:
            found |= self._measured(found)
        return [found[name] for name in self.edges]

    def _targets(self, one: dict[str, Array]) -> dict[str, float]:
        targets = {name: limit for name, limit in self.epsilon.items() if name in one and limit > 0}
        if self.by_margin:
            targets = {name: limit for name, limit in targets.items() if name in self.rows.watched}
        return targets or dict.fromkeys(edge_outputs(self.model)[-1:], 1.0)

    def _from_gradients(self, examples: Examples) -> dict[str, Sensitivity]:
        one = self.activations(examples[:1])
        targets = self._targets(one)
        stored = [
            edge.units_in + edge.units_out
            if is_factored(edge, one[edge.inputs[0]].size)
            else 2 * edge.filter_blocks.blocks
            for edge in self.edges.values()
            if edge.inputs and edge.outputs[0] in one
        ]
        if not stored:
            return {}
        probes = Probes.of(targets, one, _KEPT_FLOATS // (_STREAMED_ROWS * sum(stored)), self.by_margin)
        kept = _KEPT_FLOATS // (probes.count * sum(stored))
        examples, sizes = examples[: max(kept, _STREAMED_ROWS)], [value.size for value in one.values()]
        step = max(1, _CHUNK_FLOATS // max(probes.count * max(*stored, *sizes), sum(sizes) // 4))
        starts = range(0, len(examples), step)
        chunks = (self._chunk(examples[start : start + step], probes) for start in starts)
        weights = np.ones((probes.count, len(examples)), np.float32)
        if kept < len(examples):
            return self._fit(zip(starts, chunks, strict=True), step, weights)
        # The error of a draw is a maximum, so weigh up the inputs and outputs that are left the noisiest.
        held = [dict(chunk) for chunk in chunks]
        found = self._fit(zip(starts, (c.items() for c in held), strict=True), step, weights)
        for _ in range(0 if self.by_margin else _ROUNDS):
            variances = np.concatenate([_variances(chunk, found) for chunk in held], axis=1)
            variances = (
                variances if probes.exact else np.broadcast_to(variances.mean(axis=0), variances.shape)
            )
            if not 0 < variances.max() < np.inf:
                break
            emphasis = (variances / variances.max()) ** self.power
            weights = (0.6 * weights + 0.4 * emphasis / emphasis.mean()).astype(np.float32)
            found = self._fit(zip(starts, (c.items() for c in held), strict=True), step, weights)
        return found

    def _chunk(self, examples: Examples, probes: Probes) -> Iterator[tuple[str, BlockGradients]]:
        values = {name: as_float32(value) for name, value in self.activations(examples).items()}
        for found in self.backward.run(values, probes.seeds(values, self.rng), self.rng):
            if not found.exact or probes.targets.keys() - self.epsilon.keys():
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
            name: Sensitivity.of(
                self.edges[name], sums.pop(name), weights.size, self.spans.get(name), self.floor
            )
            for name in list(sums)
        }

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
            total = np.mean(squares) / strength**2 * guess.edge.filter_blocks.law.odds.mean()
            scale = np.float32(total / (guess.variance.sum(dtype=np.float64) or 1))
            rescaled[name] = Sensitivity(guess.edge, guess.variance * scale, guess.center)
        return rescaled


def _variances(chunk: Chunk, found: dict[str, Sensitivity]) -> Array:
    """The variance of each probe and example, under counts in the ideal proportions."""
    parts = (g.variances(found[name].center, found[name].ideal_factors()) for name, g in chunk.items())
    return np.asarray(sum(parts))
