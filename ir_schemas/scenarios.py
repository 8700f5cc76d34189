"""A network as it was built, on hardware with other faults than it assumes."""

import math
from collections.abc import Callable
from itertools import product

from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.faults import FaultModel
from duacompiler.ir_schemas.filters import FilterBlocks
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import droppable_edges, map_filters

MAX_SCENARIOS = 64


def with_faults(model: Model, change: Callable[[FilterBlocks], FilterBlocks]) -> Model:
    """The model with `change` applied to all filters that can fail."""
    return model.replace(network=map_filters(model.network, lambda f: f if f.reliable else change(f)))


def scenarios(model: Model) -> list[Model]:
    """One network for each corner of what is uncertain, the harshest first.

    Layers with the same fault model are on the same hardware, so they go through its scenarios together.
    """
    corners: dict[str, tuple[FaultModel, ...]] = {}
    for edge in droppable_edges(model):
        law = edge.filter_blocks.law
        if len(own := law.scenarios()) > 1 or own[0] is not law:
            corners[law.describe()] = own
    if (count := math.prod(map(len, corners.values()))) > MAX_SCENARIOS:
        raise TooLargeError(
            f"the uncertain faults have {count:,} corners to check, past the limit of {MAX_SCENARIOS}; "
            "give several layers the same interval"
        )

    def under(chosen: dict[str, FaultModel]) -> Model:
        return (
            with_faults(model, lambda f: f.replace(law=chosen.get(f.law.describe(), f.law)))
            if chosen
            else model
        )

    return [under(dict(zip(corners, laws, strict=True))) for laws in product(*corners.values())]


def with_true_rates(model: Model, shift: float) -> Model:
    """The network on hardware whose drop rates are all higher by `shift`."""
    return with_faults(
        model, lambda f: f.replace(law=f.law.shifted(shift), redundancy=f.redundancy.shifted(shift))
    )
