"""Sums over the subsets, or the supersets, of every subset of n things, in O(n·2^n)."""

import numpy as np

from duacompiler.ir_schemas.base import Array


def subset_sums(values: Array, sign: int = 1) -> Array:
    """`out[S] = Σ_{T ⊆ S} sign^|S∖T| · values[T]` along the last axis. A sign of -1 undoes a sign of 1."""
    result = np.array(values, np.float64, order="C")
    for bit in range(result.shape[-1].bit_length() - 1):
        halves = result.reshape(-1, 2, 1 << bit)
        (np.add if sign > 0 else np.subtract)(halves[:, 1], halves[:, 0], out=halves[:, 1])
    return result


def superset_sums(values: Array, sign: int = 1) -> Array:
    """`out[S] = Σ_{T ⊇ S} sign^|T∖S| · values[T]` along the last axis."""
    return subset_sums(values[..., ::-1], sign)[..., ::-1]
