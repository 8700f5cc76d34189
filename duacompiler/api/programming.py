"""What to program into one chip. docs/hardware.md and docs/repair.md list the arrays."""

from dataclasses import replace

import numpy as np

from duacompiler.exporting.drawn import Tapped
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import AT_ZERO, WORKS
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Edge
from duacompiler.ir_schemas.repair import Repaired, RepairedCrossbar
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.reports.counts import Arrays, copy_arrays, crossbar_arrays, crossbar_in, faultless
from duacompiler.reports.placement import as_listed
from duacompiler.runtime.manifest import manifest_of


def chip_arrays(export: Tapped, feeds: dict[str, Array], values: dict[str, Array], simulated: bool) -> Arrays:
    """A layer at a time, from the `values` that the export's own nodes gave for these feeds.

    A `simulated` chip that is repaired lists its faults too, since its cells mean nothing without them.
    """
    inputs, found = manifest_of(export.file).filter_inputs, droppable_edges(export.model)
    maps = {entry.identity: feeds[entry.name] for entry in inputs}
    quiet = {e.name: np.zeros(e.size, np.int8) for e in inputs if e.normal and feeds[e.name].any()}
    if quiet and any(edge.filter_blocks.redundancy.repairs for edge in found):
        values = export.values(feeds | quiet)
    yield from copy_arrays(export.model)
    for edge in found:
        built, states = edge.filter_blocks.redundancy, maps.get(edge.filter_blocks.identity, np.zeros(0))
        if isinstance(built, RepairedCrossbar):
            weights = Matrices.of(edge).view(export.weight(edge, values))
            yield from crossbar_arrays(
                edge, built, built.chip_with(weights, states.reshape(built.cell_shape))
            )
        elif crossbar := crossbar_in(edge):
            chip = replace(faultless(edge, crossbar), gain=export.gain(edge, values))
            yield from crossbar_arrays(edge, crossbar, chip)
        elif isinstance(built, Repaired):
            value, by_copy = _shares(edge, export.weight(edge, values), states)
            yield from ((f"{edge.name}.value", value), (f"{edge.name}.cells", as_listed(edge, by_copy)))
            states = np.where(states, np.int8(WORKS), np.int8(AT_ZERO))
        if simulated and built.repairs:
            yield f"{edge.name}.faults", as_listed(edge, states)


def _shares(edge: Edge, weight: Array, works: Array) -> tuple[Array, Array]:
    """What each working copy of a weight holds: by weight, and by copy with 0 for those that failed."""
    copies = edge.filter_blocks.copies.dense(edge.weight.shape).ravel()
    ends, sums = np.cumsum(copies), np.insert(np.cumsum(works, dtype=np.int32), 0, 0)
    value = (weight.ravel() / np.maximum(sums[ends] - sums[ends - copies], 1)).astype(weight.dtype)
    return value.reshape(edge.weight.shape), np.repeat(value, copies) * works
