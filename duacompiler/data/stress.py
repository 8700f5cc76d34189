"""Inputs that stress a box, for models that come without data.

Uniform noise is no stand-in for data: it cancels in a layer's sums, where real inputs add up. So each
example is a random field of its own smoothness, contrast and sparsity, between two ends of the box.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from duacompiler.data.shapes import example_shapes
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError, TooLargeError
from duacompiler.ir_schemas.network import Port
from duacompiler.ir_schemas.wording import spelled
from duacompiler.options.values import Box
from duacompiler.runtime.examples import Examples

MAX_STRESS_BYTES = 2**32
_CHUNK = 2**21


@dataclass(frozen=True)
class Domain:
    """The low and the high end of every element of every input, for one example."""

    low: dict[str, Array]
    high: dict[str, Array]
    dtypes: dict[str, str]

    @classmethod
    def of(cls, ports: Sequence[Port], box: Box, given: Mapping[str, tuple[int, ...]]) -> "Domain":
        shapes: dict[str, tuple[int, ...]] = {}
        for port, shape in zip(ports, example_shapes(ports, given).values(), strict=True):
            if not port.is_float:
                raise DuacError(
                    f"the input {port.name!r} takes {port.dtype} values, which cannot be made up; "
                    "give real examples with --data"
                )
            if shape is None or None in shape:
                raise DuacError(
                    f"the input {port.name!r} has the open shape {spelled(port.shape or ('...',))}; "
                    f"give --data, or its sizes with --shape {port.name}=1,..."
                )
            shapes[port.name] = tuple(size or 0 for size in shape)
            if math.prod(shapes[port.name]) > MAX_STRESS_BYTES // 2**10:
                raise TooLargeError(f"the input {port.name!r} of shape {spelled(shape)} needs --data")
            if np.abs(box).max() > np.finfo(str(port.dtype)).max:
                raise DuacError(f"--range passes the largest {port.dtype} value")
        if not any(map(math.prod, shapes.values())):
            raise DuacError(
                "every input has an axis of length zero, so there is nothing to vary; check --shape"
            )
        low, high = (_spread(np.array(end), shapes) for end in box)
        return cls(low, high, {port.name: str(port.dtype) for port in ports})

    @property
    def row_bytes(self) -> int:
        return sum(low.size * np.dtype(self.dtypes[name]).itemsize for name, low in self.low.items())

    def contains(self, examples: Examples) -> bool:
        return all(
            np.all((self.low[name].astype(x.dtype) <= x) & (x <= self.high[name].astype(x.dtype)))
            for name, x in examples.arrays.items()
        )

    def sample(self, count: int, rng: np.random.Generator) -> Examples:
        if count * self.row_bytes > MAX_STRESS_BYTES:
            raise TooLargeError(
                f"this contract takes {count:,} distinct inputs, past the limit of "
                f"{MAX_STRESS_BYTES >> 30} GB; raise --delta, or lower --batch or --confidence"
            )
        arrays = {}
        for name, low in self.low.items():
            arrays[name] = np.empty((count, *low.shape), self.dtypes[name])
            ends = [end.astype(np.result_type(arrays[name], np.float32)) for end in (low, self.high[name])]
            for rows in np.array_split(arrays[name], -(-count * low.size // _CHUNK)) if low.size else ():
                rows[:] = _mixture(len(rows), ends[0], ends[1], rng)
        return Examples(arrays)


def _spread(end: Array, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    """One value for all, a value per element of all inputs in turn, or one per place along one axis."""
    sizes = [math.prod(shape) for shape in shapes.values()]
    if end.size == sum(sizes):
        parts = np.split(end, np.cumsum(sizes)[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}
    if end.size > 1 and any(shape.count(end.size) != 1 for shape in shapes.values() if all(shape)):
        raise DuacError(f"--range has {end.size} values at an end, but an example has {sum(sizes)} features")
    return {
        name: np.broadcast_to(end.reshape([end.size if n == end.size else 1 for n in shape]), shape)
        if all(shape)
        else np.empty(shape)
        for name, shape in shapes.items()
    }


def _mixture(count: int, low: Array, high: Array, rng: np.random.Generator) -> Array:
    shape = (count, *low.shape)

    def per_row(a: float, b: float) -> Array:
        return rng.uniform(a, b, (count, *[1] * low.ndim)).astype(np.float32)

    field = _smooth(
        rng.standard_normal(shape, np.float32), (per_row(0, 1) > 0.25) * np.exp(per_row(-4, -1.5))
    )
    level = np.clip(np.exp(per_row(-1.5, 3)) * (field - per_row(-0.7, 1.7)) + 0.5, 0, 1)
    level = np.where(per_row(0, 1) < 0.15, rng.random(shape, np.float32), level)
    # The background is an end of the box or, for one-signed inputs, its point nearest to zero.
    upward = per_row(0, 1) < 0.7
    background = np.where(per_row(0, 1) < 0.35, np.clip(0, low, high), np.where(upward, low, high))
    level *= np.minimum(1, per_row(0.2, 3))
    return np.asarray(np.clip(background * (1 - level) + np.where(upward, high, low) * level, low, high))


def _smooth(noise: Array, width: Array) -> Array:
    """Each row blurred over a share `width` of every long axis, and brought back to unit variance."""
    for axis, size in enumerate(noise.shape):
        if axis and size >= 8:
            waves = np.arange(size // 2 + 1, dtype=np.float32).reshape(-1, *[1] * (noise.ndim - axis - 1))
            gain = np.exp(-2 * (np.pi * width * waves) ** 2)
            noise = np.fft.irfft(np.fft.rfft(noise, axis=axis) * gain, size, axis=axis)
    if noise[:1].size < 8:
        return noise
    return np.asarray(noise / np.sqrt(np.mean(noise**2, axis=tuple(range(1, noise.ndim)), keepdims=True)))
