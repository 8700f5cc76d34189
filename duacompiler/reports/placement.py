"""Where a layer's copies lie: one after another as the `inputs` export takes them, or in a rectangle."""

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import Crossbar
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Edge
from duacompiler.ir_schemas.redundancy import Grid
from duacompiler.ir_schemas.repair import Repaired


def line_counts(edge: Edge) -> tuple[Array, Array] | None:
    """The rows of each input and the columns of each output, if the layer is a rectangle."""
    built = edge.filter_blocks.redundancy
    if isinstance(built, Grid | Crossbar | Repaired) and built.rows is not None and built.columns is not None:
        return built.rows, built.columns
    return None


def owners(counts: Array) -> Array:
    """The input of each row, or the output of each column."""
    return np.repeat(np.arange(len(counts)), counts)


def listed_shape(edge: Edge) -> tuple[int, ...]:
    """The shape of a layer's cells in a file. It has an axis of groups only where there are several."""
    built = edge.filter_blocks.redundancy
    if not (lines := line_counts(edge)):
        return (built.filter_count(edge),)
    rectangle = (Matrices.of(edge).shape[0], *(sum(counts.tolist()) for counts in lines))
    shape = built.cell_shape if isinstance(built, Crossbar) else rectangle
    return shape[shape[0] == 1 :]


def _places(edge: Edge) -> Array | None:
    """The place of each cell of a grid of drops among its filters, which go by weight, row and column."""
    if isinstance(edge.filter_blocks.redundancy, Crossbar) or not (lines := line_counts(edge)):
        return None
    copies = edge.filter_blocks.copies.dense(edge.weight.shape)
    first = Matrices.of(edge).view(np.cumsum(copies).reshape(copies.shape) - copies)
    down, across = (np.arange(n.sum()) - np.repeat(np.cumsum(n) - n, n) for n in lines)
    widths = np.repeat(lines[1], lines[1])
    places = first.repeat(lines[0], axis=1).repeat(lines[1], axis=2) + down[:, None] * widths + across
    return np.asarray(places.ravel())


def as_listed(edge: Edge, by_filter: Array) -> Array:
    places = _places(edge)
    return (by_filter if places is None else by_filter[places]).reshape(listed_shape(edge))


def as_filters(edge: Edge, cells: Array) -> Array:
    if (places := _places(edge)) is None:
        return cells.ravel()
    by_filter = np.empty(cells.size, cells.dtype)
    by_filter[places] = cells.ravel()
    return by_filter
