"""Examples, in the form in which a model takes them one at a time."""

import hashlib
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Port


@dataclass(frozen=True)
class Examples:
    """`arrays[name][i]` is the whole tensor that input `name` takes to run example `i` alone."""

    arrays: dict[str, Array]
    labels: Array | None = None

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, rows: Array | slice) -> "Examples":
        labels = None if self.labels is None else self.labels[rows]
        return Examples({name: array[rows] for name, array in self.arrays.items()}, labels)

    def __add__(self, other: "Examples") -> "Examples":
        return Examples({name: np.concatenate([a, other.arrays[name]]) for name, a in self.arrays.items()})

    @property
    def row_bytes(self) -> int:
        return max(1, sum(array[:1].nbytes for array in self.arrays.values()))

    def differ_only_in(self, names: Container[str]) -> bool:
        """Whether the other inputs, such as a sampling rate, are the same for all examples."""
        return all(np.all(values == values[:1]) for name, values in self.arrays.items() if name not in names)

    def feeds(self, row: int) -> dict[str, Array]:
        return {name: array[row, ...] for name, array in self.arrays.items()}

    def batch(self, name: str, axis: int, rows: Array | slice) -> Array:
        """Some examples of one input as a single tensor, side by side along `axis`."""
        return np.ascontiguousarray(self.arrays[name][rows].swapaxes(0, axis + 1)[0])

    def fingerprints(self) -> list[bytes]:
        """A hash of each row's values."""
        return [
            hashlib.sha256(b"".join(array[row].tobytes() for array in self.arrays.values())).digest()[:12]
            for row in range(len(self))
        ]


def batch_axis(port: Port) -> int | None:
    """The axis along which an input seems to take several examples. A fixed size of 1 counts."""
    if port.shape is None:
        return 0
    open_axes = [axis for axis, size in enumerate(port.shape) if not isinstance(size, int)]
    for axis in open_axes:
        if "batch" in (name := str(port.shape[axis]).lower()) or name in ("n", "b"):
            return axis
    return 0 if port.shape[:1] == (1,) else next(iter(open_axes), None)
