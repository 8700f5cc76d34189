"""What the values of a constant say about it."""

import numpy as np

from duacompiler.ir_schemas.base import Array

# Exporters write "never" as minus infinity, as the lowest number of the type, or as -10,000.
_NEVER = 1e4


def is_float(value: Array) -> bool:
    """Whether it has a type that filters can scale. The narrow floats, such as float8, do not."""
    return value.dtype in (np.float16, np.float32, np.float64)


def varies(value: Array) -> bool:
    return value.size > 1 and bool(np.any(value != value.flat[0]))


def long_axes(value: Array) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(value.shape) if size > 1)


def is_switch(value: Array) -> bool:
    """Whether it is a mask that multiplies: zeros and ones."""
    return bool(np.all((value == 0) | (value == 1)))


def is_barrier(value: Array) -> bool:
    """Whether it is a mask that is added: zeros, and values that shut a score out."""
    if not is_float(value):
        return False
    return bool(np.all((value == 0) | (value <= -_NEVER) | np.isinf(value)) and value.any())
