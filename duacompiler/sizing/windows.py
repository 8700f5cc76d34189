"""The sliding windows of convolutions and pools, in NumPy, for gradients and proofs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Layer


@dataclass(frozen=True)
class Windows:
    """Each place of a `narrow` map has a window on a `wide` map. Arrays are [batch, channels, *places].

    A convolution gathers from wide to narrow, and a transposed one scatters from narrow to wide. Both have
    weights of shape [narrow channels, wide channels / groups, *kernel].
    """

    wide: tuple[int, ...]
    narrow: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    groups: int

    @classmethod
    def of(
        cls,
        attributes: Mapping[str, Any],
        wide: tuple[int, ...],
        narrow: tuple[int, ...],
        kernel: tuple[int, ...],
        transposed: bool = False,
    ) -> "Windows":
        rank, mode = len(kernel), attributes.get("auto_pad", "NOTSET")
        strides, dilations = (attributes.get(key, (1,) * rank) for key in ("strides", "dilations"))
        before = attributes.get("pads", (0,) * rank)[:rank]
        if mode.startswith("SAME") or "output_shape" in attributes:
            reach = (np.array(narrow) - 1) * strides + (np.array(kernel) - 1) * dilations + 1
            total = np.maximum(reach + (attributes.get("output_padding", 0) if transposed else 0) - wide, 0)
            before = tuple((total // 2 if mode == "SAME_UPPER" else total - total // 2).tolist())
        return cls(wide, narrow, kernel, strides, dilations, before, attributes.get("group", 1))

    def taps(self) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]]]:
        """Indices of each tap of the kernel, and of the wide and the narrow places that it joins."""
        for tap in np.ndindex(self.kernel):
            wide, narrow = [], []
            for axis, offset in enumerate(tap):
                stride, shift = self.strides[axis], offset * self.dilations[axis] - self.before[axis]
                first = max(0, -(shift // stride))
                count = max(0, min(self.narrow[axis], -((shift - self.wide[axis]) // stride)) - first)
                wide.append(slice(first * stride + shift, (first + count) * stride + shift, stride))
                narrow.append(slice(first, first + count))
            if all(part.start < part.stop for part in narrow):
                yield (..., *tap), (..., *wide), (..., *narrow)

    def _grouped(self, maps: Array) -> Array:
        return maps.reshape(len(maps), self.groups, maps.shape[1] // self.groups, -1)

    def _matrix(self, weight: Array) -> Array:
        return np.ascontiguousarray(weight).reshape(self.groups, -1, weight.shape[1])

    def gather(self, wide: Array, weight: Array) -> Array:
        result = np.zeros((len(wide), len(weight), *self.narrow), wide.dtype)
        for tap, source, target in self.taps():
            result[target] += (self._matrix(weight[tap]) @ self._grouped(wide[source])).reshape(
                result[target].shape
            )
        return result

    def scatter(self, narrow: Array, weight: Array) -> Array:
        result = np.zeros((len(narrow), weight.shape[1] * self.groups, *self.wide), narrow.dtype)
        for tap, target, source in self.taps():
            matrix = self._matrix(weight[tap]).swapaxes(1, 2)
            result[target] += (matrix @ self._grouped(narrow[source])).reshape(result[target].shape)
        return result

    def correlate(self, narrow: Array, wide: Array) -> Array:
        """For each member of the batch, the sum of narrow · wide over the places that each weight joins."""
        channels = narrow.shape[1], wide.shape[1] // self.groups
        result = np.zeros((len(narrow), *self.kernel, *channels), narrow.dtype)
        for tap, wide_part, narrow_part in self.taps():
            product = self._grouped(narrow[narrow_part]) @ self._grouped(wide[wide_part]).swapaxes(2, 3)
            result[(slice(None), *tap[1:])] = product.reshape(-1, *channels)
        return np.moveaxis(result, (-2, -1), (1, 2))

    def pool(self, wide: Array, combine: np.ufunc, start: float) -> Array:
        """`combine` over each window, channel by channel."""
        result = np.full((*wide.shape[:2], *self.narrow), start, wide.dtype)
        for _, source, target in self.taps():
            result[target] = combine(result[target], wide[source])
        return result


def edge_windows(edge: Edge, x_shape: tuple[int, ...], y_shape: tuple[int, ...]) -> Windows:
    rank, transposed = edge.weight.ndim - 2, edge.map == "conv-transpose"
    wide, narrow = (y_shape, x_shape) if transposed else (x_shape, y_shape)
    return Windows.of(edge.attributes, wide[-rank:], narrow[-rank:], edge.weight.shape[2:], transposed)


def pool_windows(layer: Layer, x_shape: tuple[int, ...], y_shape: tuple[int, ...]) -> Windows:
    """The windows of a pool, from shapes [batch, channels, *places]."""
    kernel: Any = layer.attributes.get("kernel_shape", x_shape[2:])
    return Windows.of(layer.attributes, x_shape[2:], y_shape[2:], kernel)
