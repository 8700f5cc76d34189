"""Estimates the sensitivity of every edge: from gradients, and by perturbation where there are none."""

from collections.abc import Iterable, Iterator

import numpy as np

from duacompiler.checking.comparator import Comparator
from duacompiler.checking.reference import Reference
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.blocks import is_custom
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.traversal import droppable_edges, map_edges
from duacompiler.runtime.examples import Examples
from duacompiler.seeds import generator
from duacompiler.sizing.activations import Activations, edge_outputs, without_filters
from duacompiler.sizing.gradients.backward import Backward, as_float32
from duacompiler.sizing.gradients.blocks import BlockGradients, block_gradients, is_factored
from duacompiler.sizing.gradients.probes import Probes
from duacompiler.sizing.perturbation import Perturbation
from duacompiler.sizing.sensitivity import Sensitivity, block_mass

_KEPT_FLOATS = 2**26
_CHUNK_FLOATS = 2**24
_PASSED_FLOATS = 2**25  # Gradients of activations, for all examples together
_STREAMED_ROWS = 64
_PASSING_VALUES = 4  # A chunk may hold this many times as many activations as gradients.
# Rounds that weigh up the noisiest inputs, and the share of the weights that each replaces. More fit the
# tail of these rows better, and new rows no better.
_ROUNDS, _RENEWED = 5, 0.4
_FLOORS = 0.03, 0.35  # Of n rows, 1/√n of the usual variance is a block's floor, within these limits.
_TRUSTED_ROWS, _MOST_POWER = 2**2.6, 4  # The emphasis starts here, and gains a power as the rows quadruple.
# Where gradients are missing: noise that is small enough to act linearly, and how often and widely it runs.
_NOISE, _NOISY_RUNS, _NOISY_ROWS, _UNBATCHED_ROWS = 0.02, 6, 8, 2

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
        comparator: Comparator,
        rows: Reference,
        epsilon: dict[str, float],
        centered: set[str],
        by_margin: bool,
        by_weight: bool = False,
    ) -> None:
        self.model, self.comparator, self.rows, self.epsilon = model, comparator, rows, epsilon
        self.edges = {edge.name: edge for edge in droppable_edges(model)}
        self.centered, self.by_margin, self.by_weight = centered, by_margin, by_weight
        # The fewer the examples, the less their details can be trusted.
        self.floor = float(np.clip(len(rows) ** -0.5, *_FLOORS))
        self.power = float(np.clip(np.log2(len(rows) / _TRUSTED_ROWS) / 2, 0, _MOST_POWER))
        self.guessed: set[str] = set()
        self.spans: dict[str, tuple[Array, Array]] = {}
        self.rng = generator(comparator.seed, "sensitivity")
        self.backward = Backward(model)
        self.activations = Activations(without_filters(model), self.backward.needs, comparator.provider)

    # Whatever overflows here is cleared, and the search on real draws corrects it.
    @np.errstate(all="ignore")
    def estimate(self, examples: Examples) -> list[Sensitivity]:
        try:
            found = self._from_gradients(examples)
        except DuacError:  # Inner values that are no tensors, or whose shapes depend on the data
            found = {}
        self.guessed |= self.edges.keys() - found.keys()
        for name in self.edges.keys() - found.keys():
            edge = self.edges[name]
            by_weight = (
                np.ones(edge.weight.shape, np.float32) / edge.filter_blocks.law.odds
                if self.by_weight
                else None
            )
            found[name] = Sensitivity(edge, block_mass(edge), None, by_weight)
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
            else 2 * (edge.weight.size if is_custom(edge) else edge.filter_blocks.blocks)
            for edge in self.edges.values()
            if edge.inputs and edge.outputs[0] in one
        ]
        if not stored:
            return {}
        probes = Probes.of(targets, one, _KEPT_FLOATS // (_STREAMED_ROWS * sum(stored)), self.by_margin)
        kept = _KEPT_FLOATS // (probes.count * sum(stored))
        sizes = [value.size for value in one.values()]
        examples = examples[: max(min(kept, _PASSED_FLOATS // (probes.count * sum(sizes))), _STREAMED_ROWS)]
        step = max(
            1, _CHUNK_FLOATS // max(probes.count * max(*stored, *sizes), sum(sizes) // _PASSING_VALUES)
        )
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
            weights = ((1 - _RENEWED) * weights + _RENEWED * emphasis / emphasis.mean()).astype(np.float32)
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
                self.edges[name],
                sums.pop(name),
                weights.size,
                self.spans.get(name),
                self.floor,
                self.by_weight,
            )
            for name in list(sums)
        }

    def _measured(self, found: dict[str, Sensitivity]) -> dict[str, Sensitivity]:
        """Scales each guess to the variance that small noise on that edge's filters really causes."""

        def only_guessed(edge: Edge) -> Edge:
            guessed = edge.name in self.guessed
            return edge.replace(center=found[edge.name].center) if guessed else edge.replace(filters=None)

        perturbation = Perturbation(map_edges(self.model, only_guessed), self.comparator, self.epsilon)
        size = _NOISY_ROWS if self.comparator.batching else _UNBATCHED_ROWS
        rescaled: dict[str, Sensitivity] = {}
        for identity, filters in perturbation.filters.items():
            squares = []
            for _ in range(_NOISY_RUNS):
                rows = self.rows[self.rng.integers(len(self.rows), size=size)]
                noise = _NOISE * self.rng.standard_normal(filters.blocks, np.float32)
                squares.append(sum(np.mean(gap**2) for gap in perturbation.gaps(rows, {identity: 1 + noise})))
            guesses = [found[k] for k in self.guessed if self.edges[k].filter_blocks.identity == identity]
            total = np.mean(squares) / _NOISE**2 * np.mean(filters.law.odds)
            factor = float(total / (sum(guess.variance.sum(dtype=np.float64) for guess in guesses) or 1))
            rescaled |= {guess.edge.name: guess.scaled(factor) for guess in guesses}
        return rescaled


def _variances(chunk: Chunk, found: dict[str, Sensitivity]) -> Array:
    """The variance of each probe and example, under counts in the ideal proportions."""
    parts = (g.variances(found[name].center, found[name].ideal_factors()) for name, g in chunk.items())
    return np.asarray(sum(parts))
