"""The θ-transformation (Liu and Wang, sections 5 to 7): `F(p(x)) = Σ_S θ_S Π_{i∈S} x_i`."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.subsets import subset_sums
from duacompiler.passes.pairwise.algebra import require_table_size

Ordering = Literal["binary", "size"]
Function = Callable[[Array], Array]
_FLOOR_SHARE = 1e-9


def as_table(values: object, what: str = "the table") -> Array:
    """One finite float64 for each state. The size is checked before any value is read."""
    try:
        table = np.asarray(values)
    except ValueError as error:
        raise DuacError(f"{what} is not an array of numbers: {error}") from error
    if table.dtype.kind not in "fiub":
        raise DuacError(f"{what} holds {table.dtype.name} values; give real numbers")
    if table.size != max(table.shape, default=0) and table.size:
        raise DuacError(
            f"{what} has the shape {table.shape}; give one row of 2^n values, with x1 as the lowest bit of "
            "the index, or take its rows as observations with --fit"
        )
    if table.size < 2 or table.size.bit_count() != 1:
        raise DuacError(
            f"{what} has {table.size:,} values, which is no power of two from 2 on; give one for each of "
            "the 2^n states"
        )
    require_table_size(table.size.bit_length() - 1, what, "give the terms of a polynomial instead")
    table = np.array(table, np.float64).ravel()
    _require(np.isfinite(table), table, what, "every value must be finite")
    return table


def as_weights(values: object, what: str = "the table") -> Array:
    weights = as_table(values, what)
    _require(weights >= 0, weights, what, "a weight cannot be negative")
    if not weights.any():
        raise DuacError(f"every weight in {what} is zero; at least one state must be possible")
    return weights


def _require(holds: Array, table: Array, what: str, rule: str) -> None:
    if not holds.all():
        value = table[index := int(holds.argmin())]
        raise DuacError(f"{what} has {'NaN' if np.isnan(value) else f'{value:g}'} at index {index}; {rule}")


def default_floor(weights: Array) -> float:
    """The weight for zeros at which they together have a billionth of the smallest other weight."""
    smallest = weights.min(where=weights > 0, initial=np.inf)
    zeros = max(weights.size - np.count_nonzero(weights), 1)
    return float(max(smallest * _FLOOR_SHARE / zeros, np.finfo(np.float64).smallest_subnormal))


def state_order(variables: int, ordering: Ordering) -> Array:
    """The state, or subset, at each place: by binary number, or by size and then lexicographically."""
    states = np.arange(1 << variables)
    if ordering == "binary":
        return states
    if ordering != "size":
        raise DuacError(f"the ordering must be 'binary' or 'size', not {ordering!r}")
    # With x1 as the highest bit, sets of one size are in lexicographic order when their numbers descend.
    descending = states.reshape((2,) * variables).T.ravel()[::-1]
    return np.asarray(descending[np.argsort(np.bitwise_count(descending), kind="stable")])


def _transformed(values: Array, sign: int, ordering: Ordering) -> Array:
    if ordering == "binary":
        return subset_sums(values, sign)
    order = state_order(values.size.bit_length() - 1, ordering)
    by_number = np.empty_like(values)
    by_number[order] = values
    return np.asarray(subset_sums(by_number, sign)[order])


def to_theta(
    weights: ArrayLike,
    generating: Function = np.log,
    *,
    ordering: Ordering = "binary",
    floor: float | None = None,
) -> Array:
    """`θ_S = Σ_{T⊆S} (−1)^|S∖T| F(p_T)`, for weights and θ both in `ordering`.

    Where `F(0)` is not finite, `floor` stands in for each weight of zero; see `default_floor`.
    """
    table = as_weights(weights)
    with np.errstate(all="ignore"):
        values = np.asarray(generating(table), np.float64)
        if (singular := (table == 0) & ~np.isfinite(values)).any():
            values[singular] = generating(np.array([default_floor(table) if floor is None else floor]))
    _require(np.isfinite(values), table, "the table", "the generating function is not finite there")
    return _transformed(values, -1, ordering)


def from_theta(theta: ArrayLike, inverse: Function = np.exp, *, ordering: Ordering = "binary") -> Array:
    """`p_S = G(Σ_{T⊆S} θ_T)`, where `G` inverts the generating function."""
    return inverse(_transformed(as_table(theta, "θ"), 1, ordering))
