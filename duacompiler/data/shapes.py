"""Fits arrays as people store them to the inputs of a model."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Port
from duacompiler.ir_schemas.wording import spelled
from duacompiler.runtime.examples import batch_axis

Shape = tuple[int | None, ...]


def example_shapes(ports: Sequence[Port], given: Mapping[str, tuple[int, ...]]) -> dict[str, Shape | None]:
    """The shape of each input for one example, with None for a size, or a rank, that is still open."""
    if not ports:
        raise DuacError("the model has no inputs")
    if unknown := given.keys() - {port.name for port in ports}:
        raise DuacError(
            f"--shape {min(unknown)!r} is no input; the inputs are {[port.name for port in ports]}"
        )
    shapes: dict[str, Shape | None] = {}
    for port in ports:
        if port.dtype is None:
            raise DuacError(f"the input {port.name!r} is not a tensor; export the model with tensor inputs")
        shape = None if port.shape is None else tuple(n if isinstance(n, int) else None for n in port.shape)
        if port.name in given:
            if shape is not None and not _matches(given[port.name], shape):
                raise DuacError(
                    f"--shape {spelled(given[port.name])} does not fit {port.name!r}, "
                    f"{spelled(port.shape or ())}"
                )
            shape = given[port.name]
        axis = batch_axis(port)
        shapes[port.name] = shape and tuple(1 if i == axis and n != 0 else n for i, n in enumerate(shape))
    return shapes


def _matches(shape: Sequence[int], wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(w in (None, n) for n, w in zip(shape, wanted, strict=True))


def _filled(row: tuple[int, ...], wanted: Shape) -> tuple[int, ...] | None:
    """`wanted` with its open sizes taken from a row that is the same but for axes of size 1, or is flat."""
    long_axes = tuple(size for size in wanted if size != 1)
    for candidate in (row, tuple(size for size in row if size != 1)):
        for pattern in (wanted, long_axes):
            if _matches(candidate, pattern):
                found = (n for n, w in zip(candidate, pattern, strict=True) if w is None)
                return tuple(next(found) if size is None else size for size in wanted)
    known = math.prod(size for size in wanted if size is not None)
    if len(row) == 1 and wanted.count(None) == 1 and known and row[0] % known == 0:
        return tuple(row[0] // known if size is None else size for size in wanted)
    return tuple(size or 0 for size in wanted) if row == (known,) and None not in wanted else None


def as_rows(array: Array, port: Port, wanted: Shape | None) -> Array:
    """The array as [examples, *wanted]. Axes are never reordered by a guess, so NHWC is no NCHW."""
    if array.ndim == 0:
        array = array[None]
    if wanted is None:
        return array[:, None]
    if (shape := _filled(array.shape[1:], wanted)) is not None:
        return array.reshape(len(array), *shape)
    if 0 in array.shape[1:] and port.shape is not None:
        # An axis of length zero holds no examples, even if it is the only open one.
        declared = tuple(size if isinstance(size, int) else None for size in port.shape)
        if _matches(array.shape[1:], declared):
            return array
    if wanted and wanted[0] and (shape := _filled(array.shape[1:], wanted[1:])) is not None:
        # A model whose batch size is fixed above 1 runs each example as a whole batch.
        return np.broadcast_to(array.reshape(len(array), 1, *shape), (len(array), wanted[0], *shape))
    for axis, size in enumerate(wanted):
        if size == 1 and _matches(array.shape, (*wanted[:axis], None, *wanted[axis + 1 :])):
            return array[None].swapaxes(0, axis + 1)  # Examples along the model's own batch axis.
    axis_of_examples = batch_axis(port)
    row = [size for axis, size in enumerate(wanted) if axis != axis_of_examples]
    raise DuacError(
        f"the input {port.name!r} expects data of shape {spelled(['examples', *row])}, or flat rows of as "
        f"many values, not {spelled(array.shape)}" + "; if rows are flat, give --shape" * (None in wanted)
    )


def as_type(array: Array, port: Port, rows: Array) -> Array:
    """The given rows in the input's type, unscaled. Refuses a value that the type cannot hold."""
    dtype = np.dtype(str if port.dtype == "object" else str(port.dtype))
    if (array.dtype.kind == "U") != (dtype.kind == "U") or array.dtype.kind not in "Ubiuf":
        raise DuacError(f"the input {port.name!r} expects {port.dtype} values, not {array.dtype}")
    chosen = np.asarray(array[rows])
    with np.errstate(all="ignore"):
        result = np.ascontiguousarray(chosen, dtype)
    good = np.isfinite(result) if dtype.kind == "f" else result == chosen
    if not good.all():
        raise DuacError(
            f"example {rows[np.argwhere(~good)[0][0]] + 1} holds {chosen[~good][0]}, but the input "
            f"{port.name!r} expects {'finite' if dtype.kind == 'f' else 'whole'} {dtype} values"
        )
    return result
