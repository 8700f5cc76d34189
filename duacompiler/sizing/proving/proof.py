"""Counts for which the contract holds on a whole box at once, in exact arithmetic.

Row `i` of an edge adds an error of at most `Σ_β c_iβ |m_β − 1|`, where `m_β` is block β's multiplier and
`c_iβ = Σ_{j∈β} |w_ij| u_j`, with `u_j` a bound on input `j`. That sum depends on the filters alone, and by
McDiarmid's inequality it is, with probability `1 − δ_i`, at most

    D_i = Σ_β c_iβ √(p/(q n_β)) + √(½ ln(1/δ_i) Σ_β c_iβ² / (q² n_β))
"""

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
from duacompiler.sizing.gradients.blocks import block_sums, per_weight
from duacompiler.sizing.proving.intervals import Bound, Site, per_unit, through_edge, through_layer

_ROUNDING = 1 + 1e-5  # Covers the rounding in the bounds themselves.


def _by_row(edge: Edge, values: Array) -> Array:
    """Values in the weight's shape, as [output unit, input unit of its group, tap]."""
    if edge.is_matrix:
        return (values if edge.transposed else values.T)[..., None]
    if edge.map == "conv":
        return values.reshape(*values.shape[:2], -1)
    grouped = values.reshape(edge.groups, -1, values.shape[1], values[0, 0].size)
    return grouped.swapaxes(1, 2).reshape(edge.units_out, -1, grouped.shape[-1])


def _over_places(edge: Edge, values: Array, combine: np.ufunc) -> Array:
    """One value for each input unit, over all the places where it is read."""
    units = np.moveaxis(values, -1 if edge.is_matrix else 1, 0)
    return np.asarray(combine.reduce(units.reshape(len(units), -1), axis=1))


def _exposure(edge: Edge, x: Bound) -> Array:
    """`|w| · u` for every weight."""
    center = 0 if edge.center is None else per_unit(edge, edge.center.astype(np.float64))
    reach = _over_places(edge, np.maximum(x.high - center, center - x.low) + x.error, np.maximum)
    return np.asarray(np.abs(edge.weight) * reach[edge.input_units()])


def deviation(edge: Edge, x: Bound, risk: float) -> Array:
    """`D_i` for each output unit, each wrong with probability at most `risk`."""
    filters = edge.filter_blocks
    copies = filters.spread(filters.copies.dense(filters.shape)).astype(np.float64)
    c, n = _by_row(edge, _exposure(edge, x)), _by_row(edge, np.broadcast_to(copies, edge.weight.shape))
    if not per_weight(edge):  # The taps of a kernel share their filter.
        c, n = c.sum(axis=2, keepdims=True), n[..., :1]
    with np.errstate(divide="ignore", invalid="ignore"):
        spread, keep = np.where(c > 0, c / np.sqrt(n), 0), 1 - filters.drop_rate
    mean = spread.sum(axis=(1, 2)) * math.sqrt(filters.odds)
    return np.asarray(mean + np.sqrt(math.log(1 / risk) / 2 * np.sum(spread**2, axis=(1, 2))) / keep)


class Proof:
    """Bounds for the source `model`, which has plain filters, and for its replicated forms."""

    def __init__(self, model: Model, domain: Domain, provider: str = "cpu") -> None:
        self.model, self.domain = model, domain
        for node in model.network.nodes:
            if not isinstance(node, Edge | Layer) or (
                not (node.is_matrix or node.is_conv) if isinstance(node, Edge) else node.graphs or node.domain
            ):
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
            if not holds_filters(node) and bounds.keys().isdisjoint(
                data_inputs(node) if isinstance(node, Layer) else node.inputs
            ):
                continue
            shape = self._values[node.outputs[0]].shape
            if isinstance(node, Edge):
                x = bound(node.inputs[0])
                y = through_edge(node, x, shape)
                noise = per_unit(node, np.asarray(added(node, x))) if node.droppable else 0
                bounds[node.outputs[0]] = Bound(y.low, y.high, y.error + noise)
                continue
            assert isinstance(node, Layer)
            values, varies = (
                [self._values.get(name) for name in node.inputs],
                [n in bounds for n in node.inputs],
            )
            results = through_layer(
                Site(node, list(map(bound, node.inputs)), values, varies, shape, model.opsets)
            )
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

    def smallest(self, epsilon: Mapping[str, float], delta: float, center: bool) -> Model:
        """A replicated model, about as small as these bounds allow, whose errors are within `epsilon`."""

        def level(errors: dict[str, float]) -> float:
            return max(
                errors[name] / limit if limit else np.inf if errors[name] else 0
                for name, limit in epsilon.items()
            )

        source = self._bounds(self.model, lambda edge, x: 0.0)
        inputs = {
            edge.name: source.get(edge.inputs[0]) or Bound.exact(self._values[edge.inputs[0]])
            for edge in droppable_edges(self.model)
        }
        offsets = {
            edge.name: (
                _over_places(edge, inputs[edge.name].low, np.minimum)
                + _over_places(edge, inputs[edge.name].high, np.maximum)
            )
            / 2
            for edge in droppable_edges(self.model)
        }
        model = Centering(offsets=offsets if center else {})(self.model)
        ideal = {}
        for edge in droppable_edges(model):
            # The bound is about Σ c/√n, which for a given size is least at n ∝ (c/size)^(2/3).
            def unit_error(other: Edge, _: Bound, name: str = edge.name) -> float:
                return float(other.name == name)

            gain = level(self._errors(self._bounds(model, unit_error))) / edge.units_out
            c = block_sums(edge, _exposure(edge, inputs[edge.name])) + 1e-30 * block_sums(
                edge, edge.weight != 0
            )
            ideal[edge.name] = (max(gain, 1e-30) * c / block_sizes(edge).reshape(c.shape)) ** (2 / 3)
        allocation = Allocation(ideal)
        scale = sum(float(counts.sum()) for counts in ideal.values()) ** 2
        low, best = 0.0, (math.inf, model)
        try:
            for _ in range(60):
                candidate = EdgeReplication(per_block=allocation.at(scale))(model)
                found = level(self.errors(candidate, delta))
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


def _not_covered(node: AnyNode) -> DuacError:
    return DuacError(
        f"--prove does not cover {node.name!r} ({getattr(node, 'op', node.kind)}): it takes dense layers, "
        "convolutions, sums, pools and Lipschitz activations. Drop --prove for a measured contract"
    )
