"""Sound bounds on the values of a network over a box, and on their errors, through one layer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Layer
from duacompiler.ir_schemas.operators import Family, casts_to_float, data_inputs, lipschitz, operator_of
from duacompiler.runtime.session import evaluate
from duacompiler.sizing.windows import edge_windows, pool_windows

_UNDERFLOW = 750


@dataclass(frozen=True)
class Bound:
    """For every input of the box, the source's value is in [low, high], and ours within `error` of it.

    A value that a mask makes infinite has that infinity at both ends.
    """

    low: Array
    high: Array
    error: Array

    @classmethod
    def exact(cls, value: Array) -> "Bound":
        return cls(value.astype(np.float64), value.astype(np.float64), np.zeros(value.shape))

    @property
    def size(self) -> Array:
        return np.asarray(np.maximum(np.abs(self.low), np.abs(self.high)))

    @property
    def meaningful(self) -> bool:
        """False after an overflow, a division by zero, or arithmetic on infinities."""
        return bool(
            np.all(np.isfinite(self.size) | (self.low == self.high)) and np.isfinite(self.error).all()
        )

    def rounded(self, dtype: str) -> "Bound":
        """After the source's value and ours are each rounded to `dtype`."""

        def stored(values: Array) -> Array:
            return np.asarray(values).astype(dtype).astype(np.float64)

        kind = np.finfo(dtype)
        step = float(kind.eps) * (self.size + self.error) + float(kind.smallest_subnormal)
        # Rounding keeps the order of numbers, so a large mask swallows an error, and does not add one.
        span = stored(self.high + self.error) - stored(self.low - self.error)
        error = np.where(np.isfinite(span), np.minimum(self.error + step, span), np.inf)
        same = (self.error == 0) & np.isfinite(span)  # Equal numbers round alike.
        masked = np.isinf(self.low) & (self.low == self.high) & np.isfinite(self.error)
        return Bound(stored(self.low), stored(self.high), np.where(masked | same, 0, error))

    def map(self, increasing: Callable[[Array], Array]) -> "Bound":
        """Through a function that never decreases, and that bounds its own change by its value."""
        return Bound(increasing(self.low), increasing(self.high), increasing(self.error))

    def __add__(self, other: "Bound") -> "Bound":
        return Bound(self.low + other.low, self.high + other.high, self.error + other.error)

    def __neg__(self) -> "Bound":
        return Bound(-self.high, -self.low, self.error)

    def __mul__(self, other: "Bound") -> "Bound":
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        error = self.size * other.error + other.size * self.error + self.error * other.error
        return Bound(np.min(corners, axis=0), np.max(corners, axis=0), error)


def through_edge(edge: Edge, x: Bound, shape: tuple[int, ...]) -> Bound:
    """The bound after a reliable dense layer or convolution, whose output has `shape`."""
    weight = edge.weight.astype(np.float64)

    def apply(value: Array, matrix: Array) -> Array:
        if edge.is_matrix:
            return np.asarray(value @ (matrix.T if edge.transposed else matrix))
        windows = edge_windows(edge, value.shape, shape)
        return windows.gather(value, matrix) if edge.map == "conv" else windows.scatter(value, matrix)

    middle = apply((x.low + x.high) / 2, weight) + (0 if edge.bias is None else per_unit(edge, edge.bias))
    radius = apply((x.high - x.low) / 2, np.abs(weight))
    return Bound(middle - radius, middle + radius, apply(x.error, np.abs(weight)))


def per_unit(edge: Edge, values: Array) -> Array:
    """A value per unit, shaped to broadcast against the edge's input or output."""
    return values.reshape(-1, *[1] * (edge.weight.ndim - 2))


@dataclass(frozen=True)
class Site:
    """A layer with the bounds of its operands, and their values, and its outputs', for one input."""

    layer: Layer
    bounds: Sequence[Bound]
    values: Sequence[Array | None]
    varies: Sequence[bool]
    shape: tuple[int, ...]
    opsets: Mapping[str, int]

    def approximate(self, x: Array) -> Array:
        """The layer on another first operand, in float32."""
        rest = [v if v is None or v.dtype.kind != "f" else v.astype(np.float32) for v in self.values[1:]]
        return evaluate(self.layer, [x.astype(np.float32), *rest], self.opsets)[0].astype(np.float64)


def _activation(site: Site) -> list[Bound] | None:
    x, constant = site.bounds[0], lipschitz(site.layer)
    if constant is None or any(site.varies[1:]) or not np.isfinite(x.size).all():
        return None
    if operator_of(site.layer).monotone:
        low, high = site.approximate(x.low - 1e-6 * x.size), site.approximate(x.high + 1e-6 * x.size)
    else:
        middle = site.approximate((x.low + x.high) / 2)
        reach = constant * ((x.high - x.low) / 2 + 1e-6 * x.size)
        low, high = middle - reach, middle + reach
    rounding = 1e-5 * (1 + np.maximum(np.abs(low), np.abs(high)))
    return [Bound(low - rounding, high + rounding, constant * x.error)]


def _rectifier(site: Site) -> list[Bound]:
    x = site.bounds[0]
    return [Bound(np.maximum(x.low, 0), np.maximum(x.high, 0), np.clip(x.high + x.error, 0, x.error))]


def _quotient(site: Site) -> list[Bound] | None:
    x, divisor = site.bounds
    return None if site.varies[1] else [x * Bound.exact(1 / divisor.low)]


def _sloped(site: Site) -> list[Bound] | None:
    """The second operand is the slope below zero."""
    if site.varies[1]:
        return None
    x, slope = site.bounds
    below = Bound(np.minimum(x.low, 0), np.minimum(x.high, 0), x.error) * slope
    low, high = np.maximum(x.low, 0) + below.low, np.maximum(x.high, 0) + below.high
    return [Bound(low, high, np.maximum(x.error, below.error))]


def _linear(site: Site) -> list[Bound] | None:
    """Operators that copy or add elements act on each of the three arrays alike."""
    data = data_inputs(site.layer)
    operands = list(zip(site.layer.inputs, site.bounds, site.values, site.varies, strict=True))
    if any(varies and name not in data for name, _, _, varies in operands):
        return None
    results = [
        evaluate(
            site.layer, [getattr(b, key) if name in data else v for name, b, v, _ in operands], site.opsets
        )
        for key in ("low", "high", "error")
    ]
    return [Bound(*arrays) for arrays in zip(*results, strict=True)]


def _pool(site: Site, *, largest: bool) -> list[Bound] | None:
    x = site.bounds[0]
    windows, ones = pool_windows(site.layer, x.low.shape, site.shape), np.ones(x.low.shape)
    if any(site.layer.outputs[1:]):
        return None
    if largest:
        return [x.map(lambda values: windows.pool(values, np.maximum, -np.inf))]
    # The runtime's own result on ones settles how padding counts.
    share = site.approximate(ones) / np.maximum(windows.pool(ones, np.add, 0), 1)
    return [x.map(lambda values: windows.pool(values, np.add, 0) * share)]


def _batch_norm(site: Site) -> list[Bound] | None:
    if any(site.varies[1:]) or site.layer.attributes.get("training_mode"):
        return None
    scale, bias, mean, variance = (b.low.reshape(-1, *[1] * (len(site.shape) - 2)) for b in site.bounds[1:])
    gain = scale / np.sqrt(variance + site.layer.attributes.get("epsilon", 1e-5))
    return [site.bounds[0] * Bound.exact(gain) + Bound.exact(bias - mean * gain)]


def _softmax(site: Site, *, logarithm: bool) -> list[Bound]:
    x, axis = site.bounds[0], int(np.asarray(site.layer.attributes.get("axis", -1)))
    least, most = (np.logaddexp.reduce(end, axis=axis, keepdims=True) for end in (x.low, x.high))
    low, high = x.low - most, np.minimum(x.high - least, 0)
    # A score that stays this far below another has a probability of zero in every type, whatever its error.
    counts = x.high + x.error > np.max(x.low - x.error, axis=axis, keepdims=True) - _UNDERFLOW
    worst = np.broadcast_to(np.where(counts, x.error, 0).max(axis=axis, keepdims=True), site.shape)
    if not logarithm:  # |Δp| ≤ 2 p (1 − p) · the largest error
        return [Bound(np.exp(low), np.exp(high), worst / 2)]
    return [Bound(low, high, x.error + worst)]


RULES: dict[Family, Callable[[Site], list[Bound] | None] | None] = {
    "activation": _activation,
    "rectifier": _rectifier,
    "sum": lambda site: [sum(site.bounds[1:], site.bounds[0])],
    "difference": lambda site: [site.bounds[0] + -site.bounds[1]],
    "product": lambda site: [site.bounds[0] * site.bounds[1]],
    "quotient": _quotient,
    "sloped": _sloped,
    "cast": lambda site: [site.bounds[0]] if casts_to_float(site.layer) else None,
    **dict.fromkeys(("reshape", "move", "join", "total", "mean"), _linear),
    "mean-pool": partial(_pool, largest=False),
    "max-pool": partial(_pool, largest=True),
    "softmax": partial(_softmax, logarithm=False),
    "log-softmax": partial(_softmax, logarithm=True),
    "batch-norm": _batch_norm,
    # No proof covers these families. A product with a constant weight is an edge, and does not come here.
    **dict.fromkeys(("choice", "arithmetic", "reduction", "layer-norm", "rms-norm")),
    **dict.fromkeys(("matmul", "gemm", "convolution", "einsum", "attention", "recurrent", "linear-model")),
    **dict.fromkeys(("quantize", "dequantize", "encoder", "shape", "opaque", "random", "other")),
}


def through_layer(site: Site) -> list[Bound] | None:
    """A bound for each output, or None if the proof does not cover the layer."""
    rule = RULES[operator_of(site.layer).family]
    return rule(site) if rule else None
