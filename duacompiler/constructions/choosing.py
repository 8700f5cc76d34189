"""The one place that turns options into a construction."""

from duacompiler.constructions.base import Construction
from duacompiler.constructions.crossbar import BlindCrossbar
from duacompiler.constructions.crossbar_repair import CrossbarRepair
from duacompiler.constructions.first_layer import FirstLayer, Kept, Precomposed
from duacompiler.constructions.grid import GridReplication
from duacompiler.constructions.levels import WiredReplication
from duacompiler.constructions.max_merge import MaxMerge
from duacompiler.constructions.proved import ProvedReplication
from duacompiler.constructions.repair import DropRepair, ProvedRepair
from duacompiler.constructions.shared import SharedReplication
from duacompiler.constructions.subsets import Subsets
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.options.networks import CompileOptions


def choose_construction(options: CompileOptions) -> Construction:
    """The options have already refused every mix that could not take effect."""
    if (own := options.construction) is not None:
        if not isinstance(own, Construction):
            raise DuacError(f"construction: expected an instance of duac.Construction, not {own!r:.60}")
        return own
    if options.method == "subsets":
        return Subsets(options.order, options.literal)
    if options.merge == "max":
        return MaxMerge()
    first = {
        "replicate": FirstLayer(),
        "keep": Kept(),
        "precompose": Precomposed(options.zeroth_activation, options.alpha),
    }[options.first_layer]
    center = not options.no_center
    if options.crossbar and options.repair:
        return CrossbarRepair(first=first, center=center, levels=options.levels, tile=options.tile)
    if options.repair:
        return (ProvedRepair if options.prove else DropRepair)(
            first=first, center=center, grid=options.layout == "grid"
        )
    if options.crossbar:
        return BlindCrossbar(first=first, center=center, levels=options.levels, tile=options.tile)
    if options.layout == "grid":
        return GridReplication(first=first, center=center)
    if options.topology != "shared":
        return WiredReplication(first=first, topology=options.topology)
    return (ProvedReplication if options.prove else SharedReplication)(first=first, center=center)
