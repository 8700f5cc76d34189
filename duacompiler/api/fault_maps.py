"""A tested chip's fault map, as the feeds of the `inputs` export."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import AT_ZERO, ON, WORKS
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.ir_schemas.wording import listed
from duacompiler.reports.counts import crossbar_in
from duacompiler.reports.placement import as_filters, line_counts, listed_shape
from duacompiler.runtime.manifest import FilterInput


def _arrays(given: Any) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    if not isinstance(given, str | os.PathLike):
        raise DuacError("fault_map: expected an .npz file, or a mapping from layers to arrays")
    with Path(given).open("rb") as stream:
        try:
            with np.lib.npyio.NpzFile(stream) as archive:
                return dict(archive)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise DuacError(f"{given} is not an .npz file of arrays: {error}") from error


def _has_cells(edge: Edge) -> bool:
    """Whether a layer of drops may have its map under its own name, with the states of a crossbar."""
    filters = edge.filter_blocks
    return filters.law.only_drops and bool(filters.redundancy.repairs or line_counts(edge))


def read_fault_map(given: Any, inputs: tuple[FilterInput, ...], model: Model | None) -> dict[str, Array]:
    """The feeds of all `inputs` but those of noise."""
    arrays, feeds, keys = _arrays(given), {}, []
    layers = {edge.filter_blocks.identity: edge for edge in droppable_edges(model)} if model else {}
    for entry in (entry for entry in inputs if not entry.normal):
        edge = layers.get(entry.identity)
        layer, crossbar = edge.name if edge else entry.identity, bool(edge and crossbar_in(edge))
        by_layer = edge if edge and (crossbar or (_has_cells(edge) and entry.name not in arrays)) else None
        key, shape = (layer, listed_shape(by_layer)) if by_layer else (entry.name, (entry.size,))
        what = f"layer {layer!r}" + f" (the array {key!r})" * (key != layer)
        if key not in arrays:
            raise DuacError(
                f"the fault map lacks {what}; it has {listed([*map(repr, arrays)], 8) or 'nothing'}"
            )
        if (array := np.asarray(arrays[key])).shape != shape:
            raise DuacError(f"the fault map of {what} has the shape {list(array.shape)}, not {list(shape)}")
        states = (AT_ZERO, WORKS, ON) if crossbar else entry.outcomes[0] if entry.outcomes else (0, 1)
        states = (AT_ZERO, WORKS) if by_layer and not crossbar else states
        allowed = ", ".join(f"{state:g}" for state in states)
        if array.dtype.kind not in "iuf" + "b" * (not by_layer):  # A flag does not say how a cell is stuck.
            raise DuacError(f"the fault map of {what} holds {array.dtype}; its states are {allowed}")
        flat = array.astype(np.float32).ravel()
        if (unknown := flat[~np.isin(flat, np.array(states, np.float32))]).size:
            raise DuacError(
                f"the fault map of {what} has the unknown state {unknown[0]:g}, not one of {allowed}"
            )
        if by_layer and not crossbar:
            flat = as_filters(by_layer, flat == WORKS)
        feeds[entry.name] = flat if entry.outcomes and not crossbar else flat.astype(np.int8)
        keys.append(key)
    if others := [name for name in arrays if name not in keys]:
        raise DuacError(
            f"the fault map has {others[0]!r}, which is no layer that can fail; it takes "
            f"{listed([*map(repr, keys)], 8)}"
        )
    return feeds
