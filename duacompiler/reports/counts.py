"""What to build: the copies of each weight, and the cells of a crossbar. docs/reports.md lists the arrays."""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO

import numpy as np

from duacompiler.exporting.explicit import filter_inputs
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import WORKS, Chip, Crossbar
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.redundancy import Grid
from duacompiler.ir_schemas.storage import write_arrays
from duacompiler.ir_schemas.traversal import Names, droppable_edges
from duacompiler.passes.copy_averaging import random_ensembles

MAX_LAYER_CELLS = 2**27  # Or the rows and columns of a grid
MAX_CELLS = 2**30


def crossbar_in(edge: Edge) -> Crossbar | None:
    redundancy = edge.filter_blocks.redundancy
    return redundancy if isinstance(redundancy, Crossbar) else None


def listed_shape(crossbar: Crossbar) -> tuple[int, ...]:
    """The shape of a layer's cells in a file. It has an axis of groups only where there are several."""
    return crossbar.cell_shape[crossbar.cell_shape[0] == 1 :]


def require_listable(model: Model) -> None:
    """Refuses crossbars with too many cells, and grids with too many lines, to write one by one."""
    total = 0
    for edge in droppable_edges(model):
        size, own = 0, edge.filter_blocks.redundancy
        if isinstance(own, Crossbar):
            size = math.prod(own.cell_shape)
        elif isinstance(own, Grid):
            size = sum(own.rows.tolist()) + sum(own.columns.tolist())
        total += size
        if size > MAX_LAYER_CELLS or total > MAX_CELLS:
            raise TooLargeError(
                f"layer {edge.name!r} has {size:,} cells or lines to list, which passes the limit of "
                f"{MAX_LAYER_CELLS:,} in a layer or {MAX_CELLS:,} in all; compile with fewer copies"
            )


def write_counts(model: Model, stream: IO[bytes]) -> None:
    """A crossbar's arrays are those of a chip without faults."""
    require_listable(model)
    write_arrays(chain(_counts(model).items(), crossbar_arrays(model)), stream)


def faultless(edge: Edge, crossbar: Crossbar) -> Chip:
    return crossbar.chip(edge, np.full(crossbar.cell_shape, WORKS, np.int8))


def crossbar_arrays(
    model: Model, chip_of: Callable[[Edge, Crossbar], Chip] = faultless
) -> Iterator[tuple[str, Array]]:
    """The arrays of one chip, a layer at a time."""
    for edge in droppable_edges(model):
        if not (crossbar := crossbar_in(edge)):
            continue
        chip = chip_of(edge, crossbar)
        rows, columns = crossbar.lines()
        by_group: dict[str, Array | None] = {
            "cells": chip.cells.astype(np.float32),
            "row_scale": crossbar.row_range[:, rows] / crossbar.rows[rows],
            "column_scale": crossbar.column_range[:, columns] / crossbar.columns[columns] * chip.gain,
            "center": crossbar.center,
        }
        yield from ((f"{edge.name}.rows", rows), (f"{edge.name}.columns", columns))
        for name, array in by_group.items():
            if array is not None:
                yield f"{edge.name}.{name}", array if len(array) > 1 else array[0]


def _lines(counts: Array) -> Array:
    return np.repeat(np.arange(len(counts)), counts)


def _counts(model: Model) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    input_of = {entry.identity: entry.name for entry in filter_inputs(model, Names.of(model, nodes=False))}
    ensemble = next(iter(random_ensembles(model)), None)
    if ensemble:
        arrays |= {"terms.coefficients": ensemble.coefficients, "terms.counts": ensemble.counts}
    for edge in droppable_edges(model):
        if crossbar_in(edge):
            continue
        filters, key = edge.filter_blocks, f"{edge.name}."
        blocks, value = filters.copies.dense(filters.shape), edge.weight.astype(np.float64) * filters.scale
        if ensemble:
            arrays[key + "masks"] = ensemble.masks[filters.identity].reshape(-1, *filters.shape)
            copies = np.broadcast_to(
                filters.spread(np.tensordot(ensemble.counts, arrays[key + "masks"], 1)), edge.grid
            )
        else:
            copies = np.broadcast_to(filters.spread(blocks), edge.grid)
            first = (np.cumsum(blocks).reshape(filters.shape) - blocks).astype(blocks.dtype)
            arrays[key + "first_filter"] = np.broadcast_to(
                filters.spread(first), edge.grid if not edge.wiring else first.shape
            )
            if edge.wiring:
                value = value / (edge.wiring.sources * filters.copies.ladder[0])
                copies = copies[0, 0] * (edge.wiring.vertices * edge.wiring.sources)
            else:
                value = filters.redundancy.copy_value(value, copies)
        arrays |= {key + "copies": copies, key + "value": value}
        if filters.identity in input_of:
            arrays[key + "filter_input"] = np.array(input_of[filters.identity])
        if edge.center is not None:
            arrays[key + "center"] = edge.center
        if isinstance(grid := filters.redundancy, Grid):
            arrays |= {key + "rows": _lines(grid.rows), key + "columns": _lines(grid.columns)}
    return arrays
