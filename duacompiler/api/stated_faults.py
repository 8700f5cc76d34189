"""The faults that the options state, as fault models."""

from duacompiler.ir_schemas.crossbar import Cells, Crossbar
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.faults import FaultModel, Independent, Uncertain
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.redundancy import Gated
from duacompiler.ir_schemas.traversal import droppable_edges, map_edges
from duacompiler.options.networks import CheckOptions, CompileOptions, OptOptions
from duacompiler.options.values import Interval
from duacompiler.passes.attach_filters import AttachFilters

OTHER_FAULTS = "drop_rate", "stuck_on", "noise", "levels"


def drops(rate: Interval) -> FaultModel:
    low, high = rate
    return Independent(drop_rate=high) if low == high else Uncertain(lowest=low, drop_rate=high)


def drop_filters(options: OptOptions) -> AttachFilters:
    rates = options.drop_rate
    by_layer = {layer: drops(rate) for layer, rate in rates.by_layer.items()}
    return AttachFilters(scheme=options.scheme, law=drops(rates.default), rates=dict(by_layer))


def stated_filters(options: CompileOptions) -> AttachFilters:
    """On a crossbar a drop rate is the share of cells stuck at zero.

    `LAYER=0` still marks a layer reliable.
    """
    filters, rates = drop_filters(options), options.drop_rate
    if not options.crossbar:
        return filters.replace(law=options.faults or filters.law)

    def cells(at_zero: Interval) -> Cells:
        return Cells(at_zero=at_zero, on=options.stuck_on, noise=options.noise)

    by_layer = {layer: cells(rate) if rate[1] else drops(rate) for layer, rate in rates.by_layer.items()}
    return filters.replace(law=cells(rates.default if rates.stated else (0, 0)), rates=by_layer)


def under_stated_faults(model: Model, options: CheckOptions) -> Model:
    """The network as it was built, with the faults that the options state. All others stay as they are."""
    found, rates, given = droppable_edges(model), options.drop_rate, options.given
    crossbar = any(isinstance(edge.filter_blocks.redundancy, Crossbar) for edge in found)
    for name in OTHER_FAULTS[1:]:
        options.require(name, crossbar, "a crossbar, and this network was not compiled as one")
    unchanged = Independent(drop_rate=0.0)
    laws = AttachFilters(
        law=drops(rates.default) if rates.stated else unchanged,
        rates={layer: drops(rate) for layer, rate in rates.by_layer.items()},
    ).laws([edge.name for edge in found])

    def change(edge: Edge) -> Edge:
        if not edge.droppable:
            return edge
        filters, stated = edge.filter_blocks, laws[edge.name]
        law, redundancy = filters.law, filters.redundancy
        if isinstance(law, Cells) and isinstance(redundancy, Crossbar):
            rate = (stated.scenarios()[-1].rate, stated.rate) if stated is not unchanged else law.at_zero
            cells = Cells(at_zero=rate, on=given.get("stuck_on", law.on), noise=given.get("noise", law.noise))
            redundancy = redundancy.replace(levels=given.get("levels", redundancy.levels))
            return edge.replace(filters=filters.replace(law=cells, redundancy=redundancy))
        if stated is unchanged:
            return edge
        if not isinstance(law, Independent):
            raise DuacError(f"--drop-rate cannot take effect on {edge.name!r}, which has a {law.describe()}")
        if stated.reliable and not redundancy.has_mean_mode:
            how = "is repaired" if redundancy.repairs else f"merges by {redundancy.kind}"
            raise DuacError(f"{edge.name!r} {how}, so it needs a --drop-rate above 0")
        if isinstance(redundancy, Gated):
            if isinstance(stated, Uncertain) or stated.reliable:
                raise DuacError(f"the precomposed layer {edge.name!r} needs an exact --drop-rate above 0")
            redundancy = redundancy.shifted(stated.rate - law.rate)
        return edge.replace(filters=filters.replace(law=stated, redundancy=redundancy))

    return map_edges(model, change)
