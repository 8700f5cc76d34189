"""Subsets of n things as the bits of numbers, and sums over them in O(n·2^n)."""

import numpy as np

from duacompiler.ir_schemas.base import Array


def bits_of(numbers: Array, width: int) -> Array:
    """Flags [numbers, width], the lowest bit first: the states, or the subsets, that numbers stand for."""
    octets = np.asarray(numbers, "<u8").reshape(-1, 1).view(np.uint8)
    return np.unpackbits(octets, axis=1, count=width, bitorder="little").view(bool)


def subset_bits(size: int) -> Array:
    """All subsets of `size` things as rows of flags: entry `[s, i]` is bit `i` of `s`."""
    return bits_of(np.arange(2**size), size)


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
