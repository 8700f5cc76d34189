"""Counts for which the contract holds on a whole box at once, in exact arithmetic."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from duacompiler.data.stress import Domain
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError, TooLargeError
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer, Model
from duacompiler.ir_schemas.operators import data_inputs
from duacompiler.ir_schemas.sizes import block_sizes
from duacompiler.ir_schemas.traversal import droppable_edges, holds_filters, map_edges
from duacompiler.passes.centering import Centering
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.runtime.examples import Examples
from duacompiler.sizing.activations import Activations
from duacompiler.sizing.allocation import Allocation
from duacompiler.sizing.gradients.blocks import block_sums
from duacompiler.sizing.proving.deviations import deviation, exposure, middle
from duacompiler.sizing.proving.intervals import Bound, Site, per_unit, through_edge, through_layer

_ROUNDING = 1 + 1e-5  # Covers the rounding in the bounds themselves.


class Proof:
    """Bounds for the source `model`, which has plain filters, and for its replicated forms."""

    def __init__(self, model: Model, domain: Domain, provider: str = "cpu") -> None:
        self.model, self.domain = model, domain
        for node in model.network.nodes:
            if not _may_be_covered(node):
                raise _not_covered(node)
        names = [name for node in model.network.nodes for name in node.outputs if name]
        run = Activations(map_edges(model, lambda edge: edge.replace(filters=None)), names, provider)
        corner = Examples({name: low[None].astype(domain.dtypes[name]) for name, low in domain.low.items()})
        self._values = model.constants | {name: value[0, ...] for name, value in run(corner).items()}

    def _bounds(self, model: Model, added: Callable[[Edge, Bound], Array | float]) -> dict[str, Bound]:
        """Bounds on all values, when the filters of each edge add `added(edge, its input)` to each row."""
        low, high = self.domain.low, self.domain.high
        bounds = {name: Bound(low[name], high[name], np.zeros(low[name].shape)) for name in low}

        def bound(name: str) -> Bound:
            return bounds[name] if name in bounds else Bound.exact(self._values.get(name, np.zeros(())))

        for node in model.network.nodes:
            operands = data_inputs(node) if isinstance(node, Layer) else node.inputs
            if not holds_filters(node) and bounds.keys().isdisjoint(operands):
                continue
            shape = self._values[node.outputs[0]].shape
            if isinstance(node, Edge):
                x = bound(node.inputs[0])
                y = through_edge(node, x, shape)
                noise = per_unit(node, np.asarray(added(node, x))) if node.droppable else 0
                bounds[node.outputs[0]] = Bound(y.low, y.high, y.error + noise)
                continue
            assert isinstance(node, Layer)
            values = [self._values.get(name) for name in node.inputs]
            varies = [name in bounds for name in node.inputs]
            site = Site(node, list(map(bound, node.inputs)), values, varies, shape, model.opsets)
            results = through_layer(site)
            if results is None:
                raise _not_covered(node)
            bounds.update(zip(node.outputs, results, strict=False))
        return bounds

    def _errors(self, bounds: dict[str, Bound]) -> dict[str, float]:
        names = [port.name for port in self.model.network.outputs]
        return {
            name: _ROUNDING * float(bounds[name].error.max()) if name in bounds else 0.0 for name in names
        }

    def errors(self, compiled: Model, delta: float) -> dict[str, float]:
        """By output, an error that no input of the box exceeds, in all but a share `delta` of draws."""
        risk = delta / sum(edge.units_out for edge in droppable_edges(compiled))
        return self._errors(self._bounds(compiled, lambda edge, x: deviation(edge, x, risk)))

    def _ideal_counts(self, model: Model, edge: Edge, x: Bound, epsilon: Mapping[str, float]) -> Array:
        """The bound is about Σ c/√n, which for a given size is least at n ∝ (c/size)^(2/3)."""
        unit_error = self._bounds(model, lambda other, _: float(other.name == edge.name))
        gain = _level(self._errors(unit_error), epsilon) / edge.units_out
        c = block_sums(edge, exposure(edge, x)) + 1e-30 * block_sums(edge, edge.weight != 0)
        return np.asarray((max(gain, 1e-30) * c / block_sizes(edge).reshape(c.shape)) ** (2 / 3))

    def smallest(self, epsilon: Mapping[str, float], delta: float, center: bool) -> Model:
        """A replicated model, about as small as these bounds allow, whose errors are within `epsilon`."""

        source = self._bounds(self.model, lambda edge, x: 0.0)
        inputs = {
            edge.name: source.get(edge.inputs[0]) or Bound.exact(self._values[edge.inputs[0]])
            for edge in droppable_edges(self.model)
        }
        offsets = {edge.name: middle(edge, inputs[edge.name]) for edge in droppable_edges(self.model)}
        model = Centering(offsets=offsets if center else {})(self.model)
        ideal = {
            edge.name: self._ideal_counts(model, edge, inputs[edge.name], epsilon)
            for edge in droppable_edges(model)
        }
        allocation = Allocation(ideal)
        scale = sum(float(counts.sum()) for counts in ideal.values()) ** 2
        low, best = 0.0, (math.inf, model)
        try:
            for _ in range(60):
                candidate = EdgeReplication(per_block=allocation.at(scale))(model)
                found = _level(self.errors(candidate, delta), epsilon)
                low, best = (low, (scale, candidate)) if found <= 1 else (scale, best)
                if best[0] < 1.02 * low or 0.99 < found <= 1 or (found <= 1 and scale < 1e-12):
                    break
                proposal = scale * float(np.clip(np.nan_to_num(found / 0.995, nan=100), 0.01, 100)) ** 2
                scale = proposal if low < proposal < best[0] else math.sqrt(low * best[0])
        except TooLargeError as error:
            raise TooLargeError(
                f"the proof's bounds are too wide for this model: {error}, narrow --range, or drop --prove"
            ) from error
        if best[0] == math.inf:
            raise TooLargeError("the proof finds no counts for this model; narrow --range, or drop --prove")
        return best[1]


def _level(errors: Mapping[str, float], epsilon: Mapping[str, float]) -> float:
    """The largest error, as a multiple of its ε."""
    levels = (errors[name] / limit if limit else np.inf for name, limit in epsilon.items() if errors[name])
    return max(levels, default=0.0)


def _may_be_covered(node: AnyNode) -> bool:
    if isinstance(node, Edge):
        return node.is_matrix or node.is_conv
    return isinstance(node, Layer) and not (node.graphs or node.domain)


def _not_covered(node: AnyNode) -> DuacError:
    return DuacError(
        f"--prove does not cover {node.name!r} ({getattr(node, 'op', node.kind)}): it takes dense layers, "
        "convolutions, sums, pools and Lipschitz activations. Drop --prove for a measured contract"
    )
