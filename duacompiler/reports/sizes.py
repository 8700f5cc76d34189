"""A compiled network's size, layer by layer."""

from typing import TypedDict

from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import droppable_edges, has_ensembles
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
