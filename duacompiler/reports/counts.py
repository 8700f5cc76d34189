"""What to build: the copies of each weight, and the cells of a crossbar. docs/reports.md lists the arrays."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import IO

import numpy as np

from duacompiler.exporting.explicit import filter_inputs
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import WORKS, Chip, Crossbar
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.repair import Repaired
from duacompiler.ir_schemas.storage import write_arrays
from duacompiler.ir_schemas.traversal import Names, droppable_edges
from duacompiler.passes.copy_averaging import random_ensembles
from duacompiler.reports.placement import line_counts, owners

MAX_LAYER_CELLS = 2**27  # Or the rows and columns of a grid
MAX_CELLS = 2**30
Arrays = Iterator[tuple[str, Array]]


def crossbar_in(edge: Edge) -> Crossbar | None:
    redundancy = edge.filter_blocks.redundancy
    return redundancy if isinstance(redundancy, Crossbar) else None


def require_listable(model: Model) -> None:
    """Refuses crossbars with too many cells, and grids with too many lines, to write one by one."""
    total = 0
    for edge in droppable_edges(model):
        size, own = 0, edge.filter_blocks.redundancy
        if isinstance(own, Crossbar):
            size = math.prod(own.cell_shape)
        elif lines := line_counts(edge):
            size = sum(sum(counts.tolist()) for counts in lines)
        total += size
        if size > MAX_LAYER_CELLS or total > MAX_CELLS:
            raise TooLargeError(
                f"layer {edge.name!r} has {size:,} cells or lines to list, which passes the limit of "
                f"{MAX_LAYER_CELLS:,} in a layer or {MAX_CELLS:,} in all; compile with fewer copies"
            )


def write_counts(model: Model, stream: IO[bytes]) -> None:
    """What all chips share. Without a repair, that includes the values to program."""
    require_listable(model)
    write_arrays(chain(copy_arrays(model), *map(_fixed_crossbar, droppable_edges(model))), stream)


def _fixed_crossbar(edge: Edge) -> Arrays:
    if crossbar := crossbar_in(edge):
        yield from crossbar_arrays(edge, crossbar, None if crossbar.repairs else faultless(edge, crossbar))


def faultless(edge: Edge, crossbar: Crossbar) -> Chip:
    return crossbar.chip(edge, np.full(crossbar.cell_shape, WORKS, np.int8))


def crossbar_arrays(edge: Edge, crossbar: Crossbar, chip: Chip | None) -> Arrays:
    (rows, columns), gain = crossbar.lines(), chip.gain if chip else 1
    by_group: dict[str, Array | None] = {
        "cells": chip.cells.astype(np.float32) if chip else None,
        "row_scale": crossbar.row_range[:, rows] / crossbar.rows[rows],
        "column_scale": crossbar.column_range[:, columns] / crossbar.columns[columns] * gain,
        "center": crossbar.center,
    }
    yield from ((f"{edge.name}.rows", rows), (f"{edge.name}.columns", columns))
    for name, array in by_group.items():
        if array is not None:
            yield f"{edge.name}.{name}", _grouped(array)


def _grouped(array: Array) -> Array:
    return array if len(array) > 1 else array[0]


def copy_arrays(model: Model) -> Arrays:
    """The arrays of all layers but crossbars, a layer at a time."""
    input_of = {entry.identity: entry.name for entry in filter_inputs(model, Names.of(model, nodes=False))}
    ensemble = next(iter(random_ensembles(model)), None)
    if ensemble:
        yield from {"terms.coefficients": ensemble.coefficients, "terms.counts": ensemble.counts}.items()
    for edge in droppable_edges(model):
        if crossbar_in(edge):
            continue
        arrays: dict[str, Array] = {}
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
        arrays[key + "copies"] = copies
        if not filters.redundancy.repairs:
            arrays[key + "value"] = value
        if filters.identity in input_of:
            arrays[key + "filter_input"] = np.array(input_of[filters.identity])
        if edge.center is not None:
            arrays[key + "center"] = edge.center
        if isinstance(built := filters.redundancy, Repaired) and built.center is not None:
            arrays[key + "center"] = _grouped(built.center)
        if lines := line_counts(edge):
            arrays |= {key + "rows": owners(lines[0]), key + "columns": owners(lines[1])}
        yield from arrays.items()
