"""The one table that lowers each pair of a redundancy and a fault model."""

from duacompiler.exporting.crossbars import CrossbarOfCells
from duacompiler.exporting.lowering import (
    GatedDrops,
    Lowering,
    MaxOfDrops,
    MeanOfJoint,
    MeanOfTable,
    WithGain,
)
from duacompiler.exporting.repairs import RepairedCells, RepairedDrops
from duacompiler.ir_schemas.crossbar import Cells, Crossbar
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.faults import Independent, Joint, Multipliers
from duacompiler.ir_schemas.filters import FilterBlocks
from duacompiler.ir_schemas.redundancy import Gated, Grid, Max, Mean
from duacompiler.ir_schemas.repair import Repaired, RepairedCrossbar

_LOWERINGS: dict[tuple[type, type], Lowering] = {
    (Mean, Independent): Lowering(),
    (Mean, Joint): MeanOfJoint(),
    (Mean, Multipliers): MeanOfTable(),
    (Grid, Independent): Lowering(),
    (Grid, Multipliers): MeanOfTable(),
    (Crossbar, Cells): CrossbarOfCells(),
    (Repaired, Independent): RepairedDrops(),
    (RepairedCrossbar, Cells): RepairedCells(),
    (Max, Independent): MaxOfDrops(),
    (Gated, Independent): GatedDrops(),
}


def lowering_for(filters: FilterBlocks) -> Lowering:
    """A fault model is lowered as the kind that it refines. A redundancy must have a row of its own."""
    for kind in type(filters.law).__mro__:
        if found := _LOWERINGS.get((type(filters.redundancy), kind)):
            return (
                WithGain(found) if isinstance(filters.redundancy, Mean) and filters.redundancy.gain else found
            )
    raise DuacError(
        f"the filters {filters.identity!r} cannot be exported: a {filters.redundancy.kind} redundancy does "
        f"not take the fault model {filters.law.describe()}"
    )
