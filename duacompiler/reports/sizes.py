"""A compiled network's size, layer by layer."""

from typing import TypedDict

from duacompiler.ir_schemas.crossbar import Cells, Crossbar
from duacompiler.ir_schemas.faults import Independent, Multipliers, Uncertain
from duacompiler.ir_schemas.filters import FilterBlocks
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.repair import Repaired
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import droppable_edges, has_ensembles
from duacompiler.ir_schemas.wording import listed
from duacompiler.passes.copy_averaging import random_ensembles
from duacompiler.reports.inventory import unfiltered_values
from duacompiler.reports.phrases import KINDS_SHOWN, drop_rates, percent
from duacompiler.reports.placement import line_counts
from duacompiler.reports.report import LayerReport


class SizeFields(TypedDict):
    source_edges: int
    edges: int
    filters: int
    growth: float
    terms: int | None
    layers: tuple[LayerReport, ...]
    faults: str
    repaired: bool
    tiles: int | None
    reliable_numbers: int | None
    scale_range: tuple[float, float] | None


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
            centered=_centered(layer.edge),
            weights_without_copies=layer.edge.filter_blocks.redundancy.histogram(layer.edge).get(0, 0),
            error_share=shares.get(layer.edge.name),
        )
        for layer in size.layers
    ]
    layers = [_with_lines(entry, layer.edge) for entry, layer in zip(layers, size.layers, strict=True)]
    scales = [end for x in layers for end in (*(x.row_scale_range or ()), *(x.column_scale_range or ()))]
    return {
        "source_edges": source_edges,
        "edges": size.edges,
        "filters": size.filters,
        "growth": size.edges / source_edges,
        "terms": sum(len(ensemble.counts) for ensemble in random_ensembles(model)) or None,
        "layers": tuple(layers),
        "faults": describe_faults(model),
        "repaired": any(layer.edge.filter_blocks.redundancy.repairs for layer in size.layers),
        "tiles": size.tiles,
        "reliable_numbers": sum(layer.reliable_numbers or 0 for layer in layers) or None,
        "scale_range": (min(scales), max(scales)) if scales else None,
    }


def _centered(edge: Edge) -> bool:
    built = edge.filter_blocks.redundancy
    return (built.center if isinstance(built, Crossbar | Repaired) else edge.center) is not None


def _with_lines(layer: LayerReport, edge: Edge) -> LayerReport:
    """With the rectangle of a grid or a crossbar. The scales are those before a chip's gain."""
    built = edge.filter_blocks.redundancy
    if not (lines := line_counts(edge)):
        return layer
    groups = Matrices.of(edge).shape[0]
    rows, columns = (sum(counts.tolist()) for counts in lines)
    layer = layer.replace(groups=groups, rows=rows, columns=columns, tiles=built.tiles)
    if not isinstance(built, Crossbar):
        return layer
    used = built.rows > 0
    by_row, by_column = built.row_range[:, used] / built.rows[used], built.column_range / built.columns
    offsets = 0 if built.center is None else built.center.size
    return layer.replace(
        reliable_numbers=groups * (rows + columns) + offsets + (not built.repairs),
        row_scale_range=(float(by_row.min()), float(by_row.max())),
        column_scale_range=(float(by_column.min()), float(by_column.max())),
    )


def describe_faults(model: Model) -> str:
    """The faults that the model's layers are under, in words that can follow "assumes"."""
    found = [edge.filter_blocks for edge in droppable_edges(model)]
    if all(type(filters.law) is Independent and filters.law.uniform for filters in found):
        return drop_rates(filters.law.rate for filters in found)
    kinds = list(dict.fromkeys(map(_faults_of, found)))
    return kinds[0] if len(kinds) == 1 else "by layer, " + listed([f"({k})" for k in kinds], KINDS_SHOWN)


def _faults_of(filters: FilterBlocks) -> str:
    law, built = filters.law, filters.redundancy
    if isinstance(law, Cells):
        shares = (law.at_zero, "stuck at zero"), (law.on, "stuck on")
        parts = [
            f"{' to '.join(percent(end, 6) for end in sorted({*ends}))} of cells {how}"
            for ends, how in shares
            if ends[1]
        ] or ["no stuck cells"]
        parts += [f"{percent(law.noise, 6)} noise"] * (law.noise > 0)
        return ", ".join(
            parts + ([f"{built.levels} levels"] if isinstance(built, Crossbar) and built.levels else [])
        )
    if isinstance(law, Uncertain):
        return f"a drop rate anywhere from {law.lowest:g} to {law.drop_rate:g}"
    if isinstance(law, Independent):
        return drop_rates([law.rate]) if law.uniform else f"a {law.describe()} by block"
    if law.independent:
        return f"the fault model {law.name if isinstance(law, Multipliers) else type(law).__name__}"
    return f"blocks that drop together, at a mean rate of {law.rate:g}"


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
