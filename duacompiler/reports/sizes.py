"""A compiled network's size, layer by layer, and the file of its counts."""

from typing import IO, TypedDict

import numpy as np

from duacompiler.exporting.explicit import filter_inputs
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.storage import write_arrays
from duacompiler.ir_schemas.traversal import Names, droppable_edges, has_ensembles
from duacompiler.passes.copy_averaging import random_ensembles
from duacompiler.reports.inventory import unfiltered_values
from duacompiler.reports.report import LayerReport


class SizeFields(TypedDict):
    source_edges: int
    edges: int
    filters: int
    growth: float
    terms: int | None
    layers: tuple[LayerReport, ...]


def size_fields(plain: Model, model: Model, shares: dict[str, float]) -> SizeFields:
    """`plain` is the source with its filters, and `shares` each layer's share of the variance, if known."""
    size, source_edges = size_of(model), sum(edge.weight.size for edge in droppable_edges(plain))
    layers = [
        LayerReport(
            name=layer.edge.name,
            operator=layer.edge.op,
            drop_rate=layer.edge.filter_blocks.law.rate,
            weights=layer.edge.weight.size,
            edges=layer.edges,
            min_copies=layer.least,
            mean_copies=layer.mean,
            max_copies=layer.most,
            centered=layer.edge.center is not None,
            error_share=shares.get(layer.edge.name),
        )
        for layer in size.layers
    ]
    return {
        "source_edges": source_edges,
        "edges": size.edges,
        "filters": size.filters,
        "growth": size.edges / source_edges,
        "terms": sum(len(ensemble.counts) for ensemble in random_ensembles(model)) or None,
        "layers": tuple(layers),
    }


def assumed_reliable(plain: Model, model: Model) -> tuple[str, ...]:
    """What must not fail for the contract to hold, with every stored value that has no filter."""
    found, counts = droppable_edges(model), unfiltered_values(plain)
    parts = ["activations", "other operators without weights"]
    parts += ["centering offsets"] * any(edge.center is not None for edge in found)
    parts += dict.fromkeys(part for edge in found for part in edge.filter_blocks.redundancy.reliable_parts)
    parts += ["the weighted sum of the copies"] * has_ensembles(model)
    parts += [f"{kind} ({n:,} value{'s' * (n > 1)})" for kind, n in counts.most_common() if n]
    filtered = sum(edge.weight.size for edge in droppable_edges(plain))
    return (*parts, f"a total of {counts.total():,} of the {counts.total() + filtered:,} stored values")


def write_counts(model: Model, stream: IO[bytes]) -> None:
    """See docs/reports.md for the arrays."""
    arrays: dict[str, Array] = {}
    input_of = {entry.identity: entry.name for entry in filter_inputs(model, Names.of(model, nodes=False))}
    ensemble = next(iter(random_ensembles(model)), None)
    if ensemble:
        arrays |= {"terms.coefficients": ensemble.coefficients, "terms.counts": ensemble.counts}
    for edge in droppable_edges(model):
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
    write_arrays(arrays, stream)
