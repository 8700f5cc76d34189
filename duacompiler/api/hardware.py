"""The faults that the options state, as fault models."""

from duacompiler.ir_schemas.crossbar import Cells
from duacompiler.ir_schemas.faults import FaultModel, Independent, Uncertain
from duacompiler.options.networks import CompileOptions, OptOptions
from duacompiler.options.values import Interval
from duacompiler.passes.attach_filters import AttachFilters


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
