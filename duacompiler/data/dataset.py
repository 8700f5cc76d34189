"""A user's examples and labels, read from files or taken from memory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from duacompiler.data.columns import positions
from duacompiler.data.groups import groups_in_array, groups_in_text
from duacompiler.data.shapes import as_rows, as_type, example_shapes
from duacompiler.data.spreadsheet import read_table
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Port
from duacompiler.runtime.examples import Examples

_CHUNK_BYTES = 2**25


def read_arrays(source: Any) -> Array | dict[str, Array]:
    """The contents of a file, or of what the API was given. Nothing is ever unpickled."""
    if _is_text(source):
        return read_table(source).values
    if isinstance(source, Path):
        try:
            loaded = np.load(source, mmap_mode="r", allow_pickle=False)
            return (
                loaded if isinstance(loaded, np.ndarray) else {key: np.asarray(loaded[key]) for key in loaded}
            )
        except (FileNotFoundError, PermissionError, IsADirectoryError):
            raise
        except Exception as error:  # Damaged archives and headers raise a dozen unrelated types.
            cause = "it holds Python objects, or is no NumPy file" if "pickle" in str(error) else error
            raise DuacError(f"cannot read {source}: {cause}; save plain arrays with numpy.save") from error
    if isinstance(source, Mapping):
        return {str(key): _as_array(value) for key, value in source.items()}
    return _as_array(source)


def _is_text(source: Any) -> bool:
    return isinstance(source, Path) and source.suffix.lower() not in (".npy", ".npz")


def _as_array(source: Any) -> Array:
    try:
        array = np.asarray(source)
        # pandas hands over text, and columns of mixed types, as Python objects.
        if array.dtype == object and len({isinstance(value, str) for value in array.flat}) == 1:
            return np.asarray(array.tolist())
    except ValueError as error:
        raise DuacError(f"expected an array, or rows of equal length: {error}") from error
    return array


def _named(source: Any, wanted: Sequence[str]) -> tuple[Array | dict[str, Array], tuple[str, ...]]:
    """The data with the wanted columns, and the names of the columns that are left."""
    if _is_text(source):
        table = read_table(source, wanted)
        return table.values, tuple(table.header or ())
    if not hasattr(source, "iloc") or source.ndim != 2:
        return read_arrays(source), ()
    names = [str(name).strip() for name in source.columns]
    chosen = positions(names, wanted)
    return _as_array(source.iloc[:, chosen]), tuple(names[index] for index in chosen)


class Dataset:
    """All examples, in the user's own type and possibly still on disk. `take` converts some of them.

    `columns` are the names of the data's columns, if they have any. Data with names are matched to the
    `columns` given. `groups` holds a number per row, which rows that belong together share.
    """

    def __init__(
        self,
        data: Any,
        labels: Any,
        ports: Sequence[Port],
        shapes: Mapping[str, tuple[int, ...]],
        *,
        groups: Any = None,
        columns: Sequence[str] = (),
    ) -> None:
        self._ports = ports
        wanted = example_shapes(ports, shapes)
        found, self.columns = _named(data, columns)
        arrays = _by_input(found, [port.name for port in ports])
        rows = {port.name: as_rows(arrays[port.name], port, wanted[port.name]) for port in ports}
        self.size = max(map(len, rows.values()))
        if not all(map(len, rows.values())) or not any(array.size for array in rows.values()):
            raise DuacError("the data hold no values")
        for name, array in rows.items():
            if len(array) not in (1, self.size):
                raise DuacError(f"the input {name!r} has {len(array)} examples, and another has {self.size}")
        # One value, such as a sampling rate, serves all examples.
        self._rows = {name: np.broadcast_to(a, (self.size, *a.shape[1:])) for name, a in rows.items()}
        self._labels = None if labels is None else _labels(read_arrays(labels), self.size)
        self.groups: Array | None = None if groups is None else _groups(groups, self.size)

    def take(self, rows: Array) -> Examples:
        arrays = {port.name: as_type(self._rows[port.name], port, rows) for port in self._ports}
        return Examples(arrays, None if self._labels is None else self._labels[rows])

    def chunks(self) -> Iterator[Examples]:
        step = max(1, _CHUNK_BYTES // self.take(np.arange(1)).row_bytes)
        return (
            self.take(np.arange(start, min(start + step, self.size))) for start in range(0, self.size, step)
        )

    def fingerprints(self) -> list[bytes]:
        """A hash of each row, in order. This also checks every value."""
        return [mark for chunk in self.chunks() for mark in chunk.fingerprints()]


def _by_input(arrays: Array | dict[str, Array], names: list[str]) -> dict[str, Array]:
    if not isinstance(arrays, dict):
        if len(names) > 1:
            raise DuacError(
                f"the model has the inputs {names}; give an .npz file with an array for each name"
            )
        return {names[0]: arrays}
    if len(names) == len(arrays) == 1:
        return {names[0]: next(iter(arrays.values()))}
    if missing := [name for name in names if name not in arrays]:
        raise DuacError(f"the data have the arrays {list(arrays)}, but none for the inputs {missing}")
    return arrays


def _groups(source: Any, size: int) -> Array:
    return groups_in_text(source, size) if _is_text(source) else groups_in_array(read_arrays(source), size)


def _labels(labels: Array | dict[str, Array], size: int) -> Array:
    if isinstance(labels, dict) or labels.ndim not in (1, 2) or len(labels) != size:
        found = "an archive" if isinstance(labels, dict) else f"the shape {list(labels.shape)}"
        raise DuacError(f"--labels expects one class for each of the {size} examples, not {found}")
    if labels.ndim == 2 and labels.shape[1] > 1:
        numeric = labels.dtype.kind in "biuf"
        if not (numeric and np.all(((labels == 1).sum(axis=1) == 1) & (labels.sum(axis=1) == 1))):
            raise DuacError("--labels expects one column of classes, or one-hot rows")
        return np.asarray(labels.argmax(axis=1))
    classes = np.array(labels).ravel()
    if classes.dtype.kind == "U":
        return classes
    if classes.dtype.kind not in "biuf" or not np.all(np.isfinite(classes) & (classes == np.floor(classes))):
        raise DuacError("--labels expects whole numbers or names")
    return classes.astype(np.int64)
