"""Inputs for a model of which only the signature is known. They serve to compare two forms of it."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Port
from duacompiler.runtime.examples import Examples, batch_axis

# An odd size shows the most, but strides and windows may need others.
_OPEN_SIZES = (7, 32, 224, 256, 512, 1)
_OPEN_RANKS = (2, 4, 3, 1)
_INTEGERS = ((0, 8), (0, 2), (1, 2))  # Tokens, flags, and lengths
_ROWS = 4
_MOST_ELEMENTS = 2**25


def guessed_examples(ports: Sequence[Port], rng: np.random.Generator) -> Iterator[Examples]:
    """Sets of examples to try in turn, until the model accepts one."""
    if any(port.dtype is None for port in ports):
        return
    dtypes = [np.dtype(str(port.dtype)) for port in ports]
    guesses = product(_OPEN_SIZES, _OPEN_RANKS, (False, True))
    choices = (tuple(_shape(port, *guess) for port in ports) for guess in guesses)
    for shapes in dict.fromkeys(choices):
        if sum(map(math.prod, shapes)) > _MOST_ELEMENTS:
            continue
        for integers in _INTEGERS if any(dtype.kind in "iu" for dtype in dtypes) else _INTEGERS[:1]:
            arrays = (
                _values(shape, dtype, integers, rng) for shape, dtype in zip(shapes, dtypes, strict=True)
            )
            yield Examples({port.name: array for port, array in zip(ports, arrays, strict=True)})


def _shape(port: Port, size: int, rank: int, inner_batch: bool) -> tuple[int, ...]:
    """`inner_batch` lets an axis other than the first count examples, as in a recurrent state."""
    declared, batch = (None,) * rank if port.shape is None else port.shape, batch_axis(port)
    return tuple(
        n if isinstance(n, int) else 1 if axis == batch and (inner_batch or not axis) else size
        for axis, n in enumerate(declared)
    )


def _values(
    shape: tuple[int, ...], dtype: "np.dtype[np.generic]", integers: tuple[int, int], rng: np.random.Generator
) -> Array:
    size = (_ROWS, *shape)
    if dtype.kind == "b":
        return rng.random(size) < 0.5
    if dtype.kind in "iuO":
        return rng.integers(*integers, size).astype(str if dtype.kind == "O" else dtype)
    values = rng.standard_normal(size, np.float32)
    values[::2] = np.abs(values[::2])  # For models that take roots or logarithms
    return values.astype(dtype)
