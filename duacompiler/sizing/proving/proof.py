"""Counts for which the contract holds on a whole box at once, for the shapes of one example.

Each node is taken to compute exactly, and then to round its result to its type.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from duacompiler.data.stress import Domain
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.blocks import block_sums
from duacompiler.ir_schemas.errors import DuacError, TooLargeError
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer, Model
from duacompiler.ir_schemas.operators import data_inputs, operator_of
from duacompiler.ir_schemas.sizes import block_sizes
from duacompiler.ir_schemas.traversal import droppable_edges, holds_filters
from duacompiler.passes.centering import Centering
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.session import RunError
from duacompiler.sizing.activations import Activations, without_filters
from duacompiler.sizing.allocation import Allocation
from duacompiler.sizing.proving.deviations import deviation, exposure, middle, rows
from duacompiler.sizing.proving.intervals import Bound, Site, per_unit, through_edge, through_layer
from duacompiler.sizing.proving.probes import reproduces_edge, reproduces_layer, within

_ROUNDING = 1 + 1e-5  # Covers the rounding in the bounds themselves.
_LEAST_ERROR = 1e-300
_TINY = 1e-30  # Keeps a copy for a weight whose effect the bounds put at 0
# The search aims just inside the limit, and ends once it is this near, or between two scales this close.
_AIM, _NEAR, _NARROW = 0.995, 0.99, 1.02
_ROUNDS, _LONGEST_STEP, _ONE_COPY_SCALE = 60, 100, 1e-12
_NO_RULE = "it takes dense layers, convolutions, sums, pools and Lipschitz activations"
_NOT_FINITE = "on this --range its result may overflow or be undefined"
_DEPARTS = "onnxruntime computes it otherwise than the proof's rule does"
_FUSED = "its result changes when onnxruntime fuses it with the nodes before it"
Added = Callable[[Edge, Bound], Array | float]


class Proof:
    """Bounds for the source `model`, which has plain filters, and for its replicated forms."""

    def __init__(self, model: Model, domain: Domain, provider: str = "cpu") -> None:
        self.model, self.domain, self._provider = model, domain, provider
        for node in model.network.nodes:
            if not _may_be_covered(node):
                raise _not_covered(node, _NO_RULE)
        self._reliable = without_filters(model)
        # An input is a number of its type, so it lies between the ends as that type rounds them.
        self._box = {
            name: Bound(low, domain.high[name], np.zeros(low.shape)).rounded(domain.dtypes[name])
            for name, low in domain.low.items()
        }
        names = [name for node in model.network.nodes for name in node.outputs if name]
        points = self._points()
        inside = Activations(self._reliable, names, provider)(points)
        self._values = model.constants | {name: value[0, ...] for name, value in inside.items()}
        self._source = self._bounds(model, _nothing)
        for node in model.network.nodes:
            if node.outputs[0] in self._source:
                self._confirm(node)
        self._confirm_whole(points, inside)

    def _points(self) -> Examples:
        """The lowest and the highest corner of the box, and two points inside it."""
        rng, arrays = np.random.default_rng(0), {}
        for name, box in self._box.items():
            inside = box.low + rng.random((2, *box.low.shape)) * (box.high - box.low)
            arrays[name] = np.array([box.low, box.high, *inside]).astype(self.domain.dtypes[name])
        return Examples(arrays)

    def _confirm(self, node: AnyNode) -> None:
        """Refuses a node whose rule is not what the runtime does."""
        with np.errstate(all="ignore"):
            if isinstance(node, Edge):
                agrees = reproduces_edge(
                    node, self._input(node, self._source).low, self.model.opsets, self._provider
                )
            else:
                agrees = reproduces_layer(self._site(node, self._source), self._provider)
        if not agrees:
            raise _not_covered(node, _DEPARTS)

    def _confirm_whole(self, points: Examples, inside: dict[str, Array]) -> None:
        """A runtime rewrites a graph before it runs it, and most of all if no inner value is asked for."""
        names = [port.name for port in self.model.network.outputs]
        outputs = Activations(self._reliable, names, self._provider)(points)
        for row in range(len(points)):
            start = {name: Bound.exact(values[row, ...]) for name, values in points.arrays.items()}
            bounds = self._bounds(self.model, _nothing, start)
            for run, reason in ((inside, _DEPARTS), (outputs, _FUSED)):
                for node in self.model.network.nodes:
                    for name in bounds.keys() & run.keys() & set(node.outputs):
                        if not within(run[name][row, ...], bounds[name], self._source[name].size):
                            raise _not_covered(node, reason)

    def _bound(self, name: str, bounds: dict[str, Bound]) -> Bound:
        return bounds[name] if name in bounds else Bound.exact(self._values.get(name, np.zeros(())))

    def _input(self, edge: Edge, bounds: dict[str, Bound]) -> Bound:
        return self._bound(edge.inputs[0], bounds) if edge.inputs else Bound.exact(np.ones(()))

    def _site(self, node: AnyNode, bounds: dict[str, Bound]) -> Site:
        assert isinstance(node, Layer)
        return Site(
            node,
            [self._bound(name, bounds) for name in node.inputs],
            [self._values.get(name) for name in node.inputs],
            [name in bounds for name in node.inputs],
            self._values[node.outputs[0]].shape,
            self.model.opsets,
        )

    def _through(self, node: AnyNode, bounds: dict[str, Bound], added: Added) -> list[Bound]:
        if isinstance(node, Edge):
            x = self._input(node, bounds)
            if node.map == "operand":
                error = np.broadcast_to(added(node, x), rows(node)).reshape(node.weight.shape)
                return [replace(Bound.exact(node.weight), error=error)]
            y = through_edge(node, x, self._values[node.outputs[0]].shape)
            noise = per_unit(node, np.asarray(added(node, x))) if node.droppable else 0
            return [Bound(y.low, y.high, y.error + noise)]
        try:
            results = through_layer(self._site(node, bounds))
        except RunError as error:
            raise _not_covered(node, "onnxruntime cannot compute its bounds") from error
        if results is None:
            raise _not_covered(node, _NO_RULE)
        return results

    @np.errstate(all="ignore")
    def _bounds(
        self, model: Model, added: Added, start: dict[str, Bound] | None = None, rounding: bool = True
    ) -> dict[str, Bound]:
        """Bounds on all values, when the filters of each edge add `added(edge, its input)` to each row."""
        bounds = dict(start or self._box)
        for node in model.network.nodes:
            operands = data_inputs(node) if isinstance(node, Layer) else node.inputs
            if holds_filters(node) or not bounds.keys().isdisjoint(operands):
                exact = not rounding or (isinstance(node, Layer) and _never_rounds(node))
                for name, bound in zip(
                    filter(None, node.outputs), self._through(node, bounds, added), strict=True
                ):
                    bounds[name] = bound if exact else bound.rounded(self._values[name].dtype.name)
                    if added is _nothing and not bounds[name].meaningful:
                        raise _not_covered(node, _NOT_FINITE)
        return bounds

    def _errors(self, bounds: dict[str, Bound]) -> dict[str, float]:
        """By output. One overflow anywhere may spread to them all."""
        names = [port.name for port in self.model.network.outputs]
        if not all(bound.meaningful for bound in bounds.values()):
            return dict.fromkeys(names, math.inf)
        return {name: _ROUNDING * float(self._bound(name, bounds).error.max(initial=0)) for name in names}

    def errors(self, compiled: Model, delta: float) -> dict[str, float]:
        """By output, an error that no input of the box exceeds, in all but a share `delta` of draws."""
        risk = delta / sum(rows(edge) for edge in droppable_edges(compiled))
        return self._errors(self._bounds(compiled, lambda edge, x: deviation(edge, x, risk)))

    def _ideal_counts(self, model: Model, edge: Edge, x: Bound, epsilon: Mapping[str, float]) -> Array:
        """The bound is about Σ c/√n, which for a given size is least at n ∝ (c/size)^(2/3)."""
        unit_error = self._bounds(model, lambda other, _: float(other.name == edge.name), rounding=False)
        gain = _level(self._errors(unit_error), epsilon) / rows(edge)
        c = block_sums(edge, exposure(edge, x)) + _TINY * block_sums(edge, edge.weight != 0)
        return np.asarray((max(gain, _TINY) * c / block_sizes(edge).reshape(c.shape)) ** (2 / 3))

    def smallest(self, epsilon: Mapping[str, float], delta: float, center: bool) -> Model:
        """A replicated model, about as small as these bounds allow, whose errors are within `epsilon`."""
        floor = self._errors(self._bounds(self.model, lambda edge, x: _LEAST_ERROR))
        if _level(floor, epsilon) >= 1:
            name = max(epsilon, key=lambda name: _level(floor, {name: epsilon[name]}))
            raise DuacError(
                f"rounding alone may move the output {name!r} by {floor[name]:.3g} on this --range, so no "
                f"proof reaches ε = {epsilon[name]:.3g}; raise --epsilon, narrow --range, or drop --prove"
            )
        inputs = {edge.name: self._input(edge, self._source) for edge in droppable_edges(self.model)}
        offsets = {
            edge.name: middle(edge, inputs[edge.name]) for edge in droppable_edges(self.model) if edge.inputs
        }
        model = Centering(offsets=offsets if center else {})(self.model)
        ideal = {
            edge.name: self._ideal_counts(model, edge, inputs[edge.name], epsilon)
            for edge in droppable_edges(model)
        }
        allocation = Allocation(ideal)
        scale = sum(float(counts.sum()) for counts in ideal.values()) ** 2
        low, best = 0.0, (math.inf, model)
        try:
            for _ in range(_ROUNDS):
                candidate = EdgeReplication(per_block=allocation.at(scale))(model)
                found = _level(self.errors(candidate, delta), epsilon)
                low, best = (low, (scale, candidate)) if found <= 1 else (scale, best)
                if best[0] < _NARROW * low or _NEAR < found <= 1 or (found <= 1 and scale < _ONE_COPY_SCALE):
                    break
                step = np.nan_to_num(found / _AIM, nan=_LONGEST_STEP)
                proposal = scale * float(np.clip(step, 1 / _LONGEST_STEP, _LONGEST_STEP)) ** 2
                scale = proposal if low < proposal < best[0] else math.sqrt(low * best[0])
        except TooLargeError as error:
            raise TooLargeError(
                f"the proof's bounds are too wide for this model: {error}, narrow --range, or drop --prove"
            ) from error
        if best[0] == math.inf:
            raise TooLargeError("the proof finds no counts for this model; narrow --range, or drop --prove")
        return best[1]


def _nothing(edge: Edge, x: Bound) -> float:
    return 0.0


def _level(errors: Mapping[str, float], epsilon: Mapping[str, float]) -> float:
    """The largest error, as a multiple of its ε."""
    levels = (errors[name] / limit if limit else np.inf for name, limit in epsilon.items() if errors[name])
    return max(levels, default=0.0)


def _may_be_covered(node: AnyNode) -> bool:
    if isinstance(node, Edge):
        return node.is_matrix or node.is_conv or node.map == "operand"
    return isinstance(node, Layer) and not (node.graphs or node.domain)


def _never_rounds(layer: Layer) -> bool:
    copies = operator_of(layer).role in ("reshape", "move") and layer.op != "Cast"
    return copies or layer.op in ("Relu", "MaxPool", "GlobalMaxPool")


def _not_covered(node: AnyNode, reason: str) -> DuacError:
    return DuacError(
        f"--prove does not cover {node.name!r} ({getattr(node, 'op', node.kind)}): {reason}. "
        "Drop --prove for a measured contract"
    )
