"""How a gradient passes backward through one layer.

Values have a leading axis of examples, of size 1 for constants. Gradients have two: probes, and examples.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Layer
from duacompiler.ir_schemas.operators import Family, data_inputs, operator_of
from duacompiler.runtime.session import evaluate
from duacompiler.sizing.windows import pool_windows


@dataclass(frozen=True)
class Step:
    """A layer with its operands, and one of its outputs with the gradient there."""

    layer: Layer
    operands: Sequence[Array | None]
    position: int
    y: Array
    g: Array
    opsets: Mapping[str, int]

    def operand(self, slot: int) -> Array:
        value = self.operands[slot]
        assert value is not None
        return value

    def aligned(self, slot: int) -> Array:
        return align(self.operand(slot), self.y.ndim)

    def setting(self, name: str, default: Any) -> Any:
        return self.layer.attributes.get(name, default)

    def axis(self, default: int) -> int:
        """The layer's axis, counted from the end, where leading axes do not move it."""
        rank = self.operand(0).ndim - 1
        return int(self.setting("axis", default)) % rank - rank


# Gives the gradient at the operand in a slot, or None if it cannot.
Rule = Callable[[Step, int], Array | None]


def align(value: Array, rank: int) -> Array:
    """The value with axes of size 1 after its first, up to `rank`, as broadcasting would put them."""
    return value.reshape(len(value), *[1] * (rank - value.ndim), *value.shape[1:])


def unbroadcast(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Sums a gradient over the axes along which a value of `shape`, for one example, was stretched."""
    padded = (1,) * (gradient.ndim - 2 - len(shape)) + shape
    axes = tuple(axis + 2 for axis, size in enumerate(padded) if size != gradient.shape[axis + 2])
    return (gradient.sum(axis=axes) if axes else gradient).reshape(*gradient.shape[:2], *shape)


def product_gradient(g: Array, left: Array, right: Array, slot: int) -> Array:
    """The gradient of `left @ right` by one operand, for each example."""
    shape = (left, right)[slot].shape[1:]
    if right.ndim == 2:
        right, g = right[..., None], g[..., None]
    if left.ndim == 2:
        left, g = left[:, None], g[..., None, :]
    if slot == 0 and right.shape[0] == 1 and right.ndim == 3:
        gradient = (g.reshape(-1, g.shape[-1]) @ right[0].T).reshape(*g.shape[:-1], -1)
    elif slot == 0:
        gradient = g @ align(right, g.ndim - 1).swapaxes(-1, -2)
    elif right.ndim == 3:  # One matrix serves all leading axes, so they are all summed by one product.
        rows = left.reshape(len(left), -1, left.shape[-1])
        gradient = rows.swapaxes(-1, -2) @ g.reshape(*g.shape[:2], -1, g.shape[-1])
    else:
        gradient = align(left, g.ndim - 1).swapaxes(-1, -2) @ g
    return unbroadcast(gradient, (left, right)[slot].shape[1:]).reshape(*g.shape[:2], *shape)


def _difference_quotient(step: Step, slot: int) -> Array:
    """The slope of any elementwise operator, from two more evaluations."""
    x = np.broadcast_to(step.aligned(slot), step.y.shape)
    width = 1e-2 * np.abs(x) + 1e-4 * np.abs(x).mean() + np.float32(1e-30)
    operands = [v if v is None else v[0] if len(v) == 1 else align(v, x.ndim) for v in step.operands]
    ends = []
    for moved in (x + width, x - width):
        operands[slot] = moved
        ends.append(evaluate(step.layer, operands, step.opsets)[0])
    return np.asarray(np.nan_to_num((ends[0] - ends[1]) / (2 * width), nan=0, posinf=0, neginf=0))


def _elementwise(slope_of: Callable[[Step, int], Any]) -> Rule:
    """The rule of an operator with this slope by each operand. A slope of None stands for 1."""

    def rule(step: Step, slot: int) -> Array | None:
        if slot and operator_of(step.layer).role == "activation":
            return None
        slope = slope_of(step, slot)
        return unbroadcast(step.g if slope is None else step.g * slope, step.operand(slot).shape[1:])

    return rule


def _reshape(step: Step, slot: int) -> Array:
    return step.g.reshape(*step.g.shape[:2], *step.operand(0).shape[1:])


def _move(step: Step, slot: int) -> Array | None:
    """Runs the operator on the numbers of the elements, to learn where each one goes."""
    data, shape = data_inputs(step.layer), step.operand(slot).shape[1:]
    operands: list[Array | None] = []
    for position, (name, value) in enumerate(zip(step.layer.inputs, step.operands, strict=True)):
        if position == slot:
            operands.append(np.arange(1.0, math.prod(shape) + 1).reshape(shape))
        elif value is not None and name not in data and np.any(value != value[:1]):
            return None
        else:
            operands.append(
                None if value is None else np.zeros(value.shape[1:]) if name in data else value[0]
            )
    origin = evaluate(step.layer, operands, step.opsets)[step.position].ravel().astype(np.int64)
    g = step.g.reshape(*step.g.shape[:2], -1)
    reached = np.flatnonzero(origin)
    kept_in_order = len(reached) == math.prod(shape) and np.all(np.diff(origin[reached]) == 1)
    if kept_in_order:  # As by Concat
        return g.take(reached, axis=2).reshape(*g.shape[:2], *shape)
    gradient = np.zeros((math.prod(shape), *g.shape[:2]), np.float32)
    if np.bincount(origin)[1:].max(initial=0) <= 1:
        gradient[origin[reached] - 1] = np.moveaxis(g, -1, 0)[reached]
    else:
        np.add.at(gradient, origin[reached] - 1, np.moveaxis(g, -1, 0)[reached])
    return np.moveaxis(gradient, 0, -1).reshape(*g.shape[:2], *shape)


def _pool(step: Step, slot: int, *, largest: bool) -> Array:
    x = step.operand(0)
    gradient = np.zeros((len(step.g), *x.shape), np.float32)
    windows = pool_windows(step.layer, x.shape[1:], step.y.shape[1:])
    if not largest and "kernel_shape" not in step.layer.attributes:  # One window holds all.
        return np.asarray(gradient + step.g / math.prod(windows.kernel))
    unclaimed = np.ones(step.y.shape, bool)
    for _, wide, narrow in windows.taps():
        if largest:
            share = (x[wide] == step.y[narrow]) & unclaimed[narrow]
            unclaimed[narrow] &= ~share
        else:
            share = np.float32(1 / math.prod(windows.kernel))
        gradient[wide] += step.g[narrow] * share
    return gradient


def _reduce(step: Step, slot: int, *, mean: bool) -> Array:
    x, g = step.operand(0), step.g
    listed = step.operands[1][0] if len(step.operands) > 1 and step.operands[1] is not None else ()
    axes = {int(axis) % (x.ndim - 1) for axis in listed} or range(x.ndim - 1 if step.y.size < x.size else 0)
    g = g.reshape(*g.shape[:2], *(1 if axis in axes else size for axis, size in enumerate(x.shape[1:])))
    share = step.y.size / x.size if mean else 1
    return np.broadcast_to(g * np.float32(share), (len(g), *x.shape))


def _softmax(step: Step, slot: int) -> Array:
    return np.asarray(step.y * (step.g - (step.g * step.y).sum(axis=step.axis(-1), keepdims=True)))


def _log_softmax(step: Step, slot: int) -> Array:
    return np.asarray(step.g - np.exp(step.y) * step.g.sum(axis=step.axis(-1), keepdims=True))


def _layer_norm(step: Step, slot: int, *, centered: bool) -> Array | None:
    if slot or step.position:
        return None
    x, axes = step.operand(0), tuple(range(step.axis(-1), 0))
    x = x - x.mean(axis=axes, keepdims=True) if centered else x
    deviation = np.sqrt(np.mean(x**2, axis=axes, keepdims=True) + np.float32(step.setting("epsilon", 1e-5)))
    unit, g = x / deviation, step.g * step.aligned(1)
    g = g - g.mean(axis=axes, keepdims=True) if centered else g
    return np.asarray((g - unit * (g * unit).mean(axis=axes, keepdims=True)) / deviation)


def _batch_norm(step: Step, slot: int) -> Array | None:
    if slot or step.position or step.setting("training_mode", 0):
        return None
    gain = step.operand(1)[0] / np.sqrt(step.operand(4)[0] + np.float32(step.setting("epsilon", 1e-5)))
    return np.asarray(step.g * gain.reshape(-1, *[1] * (step.y.ndim - 3)))


RULES: dict[Family, Rule | None] = {
    **dict.fromkeys(("activation", "sloped", "choice", "arithmetic"), _elementwise(_difference_quotient)),
    "rectifier": _elementwise(lambda step, slot: step.y > 0),
    "sum": _elementwise(lambda step, slot: None),
    "difference": _elementwise(lambda step, slot: np.float32(-1) if slot else None),
    "product": _elementwise(lambda step, slot: step.aligned(1 - slot)),
    "quotient": _elementwise(lambda step, slot: (-step.y if slot else 1) / step.aligned(1)),
    **dict.fromkeys(("reshape", "cast"), _reshape),
    **dict.fromkeys(("move", "join"), _move),
    "mean-pool": partial(_pool, largest=False),
    "max-pool": partial(_pool, largest=True),
    "total": partial(_reduce, mean=False),
    "mean": partial(_reduce, mean=True),
    "softmax": _softmax,
    "log-softmax": _log_softmax,
    "batch-norm": _batch_norm,
    "layer-norm": partial(_layer_norm, centered=True),
    "rms-norm": partial(_layer_norm, centered=False),
    "matmul": lambda step, slot: product_gradient(step.g, step.operand(0), step.operand(1), slot),
    # Rounding has no slope, but on average it passes a small change on.
    **dict.fromkeys(("quantize", "dequantize"), lambda step, slot: None if slot else step.g),
    # These families have no rule.
    **dict.fromkeys(("gemm", "convolution", "einsum", "attention", "recurrent", "linear-model", "encoder")),
    **dict.fromkeys(("reduction", "shape", "opaque", "random", "other")),
}


def layer_gradient(step: Step, slot: int) -> Array | None:
    """The gradient at one operand, or None where no rule is known."""
    layer = step.layer
    rule = RULES[operator_of(layer).family]
    complete = all(value is not None for name, value in zip(layer.inputs, step.operands, strict=True) if name)
    with np.errstate(all="ignore"):
        return rule(step, slot) if rule and complete and not layer.domain else None
