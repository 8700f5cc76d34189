"""The passes that each set of options calls for, given the numbers to apply."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.redundancy import Copies
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.options.networks import CompileOptions
from duacompiler.passes.attach_filters import AttachFilters
from duacompiler.passes.copy_averaging import CopyAveraging
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.passes.first_layer_precomposition import FirstLayerPrecomposition, zeroth_activation
from duacompiler.passes.keep_first_layer import KeepFirstLayer
from duacompiler.passes.subset_expansion import SubsetExpansion


def filtered(source: Model, options: CompileOptions) -> Model:
    """Plain dropout on the layers that can fail."""
    rates = options.drop_rate
    model = AttachFilters(scheme=options.scheme, drop_rate=rates.default, rates=rates.by_layer)(source)
    return KeepFirstLayer()(model) if options.first_layer == "keep" else model


@dataclass(frozen=True)
class Construction:
    plain: Model
    options: CompileOptions
    alpha: float | None = None

    @property
    def needs_alpha(self) -> bool:
        options = self.options
        precomposed = options.first_layer == "precompose"
        return precomposed and zeroth_activation(options.zeroth_activation).curved and options.alpha is None

    def __str__(self) -> str:
        options = self.options
        how = "subset expansion" if options.method == "subsets" else f"{options.topology} replication"
        extras = {
            f"order {options.order}": options.order is not None,
            "max merge": options.merge == "max",
            "first layer kept": options.first_layer == "keep",
            "first layer precomposed": options.first_layer == "precompose",
        }
        return ", ".join([options.scheme, how, *(text for text, applies in extras.items() if applies)])

    @cached_property
    def expanded(self) -> Model:
        return SubsetExpansion(order=self.options.order, literal=self.options.literal)(self.plain)

    def build(
        self, copies: int | tuple[int, ...] = 1, per_block: Mapping[str, Copies] | None = None
    ) -> Model:
        """`copies` is one count, or one per layer or term."""
        options = self.options
        if options.method == "subsets":
            return CopyAveraging(copies=copies)(self.expanded)
        replication = EdgeReplication(
            copies=copies, topology=options.topology, merge=options.merge, per_block=dict(per_block or {})
        )
        if options.first_layer != "precompose":
            return replication(self.plain)
        alpha = options.alpha or self.alpha
        precomposition = FirstLayerPrecomposition(activation=options.zeroth_activation, alpha=alpha)
        return precomposition(replication(self.plain))


def max_merge_copies(plain: Model, delta: float) -> tuple[int, ...]:
    """`⌈ln(units/δ) / ln(1/p)⌉` for each layer: some copy of every unit then survives, but for δ."""
    blocks = [edge.filter_blocks for edge in droppable_edges(plain)]
    units = sum(filters.blocks for filters in blocks)
    return tuple(math.ceil(math.log(units / delta) / -math.log(f.law.rate)) for f in blocks)


def max_merge_bound(model: Model, shift: float = 0.0) -> float:
    """The union bound on the chance that all copies of some unit drop, with rates higher by `shift`."""
    blocks = [edge.filter_blocks for edge in droppable_edges(model)]
    return sum(f.blocks * min(1, f.law.rate + shift) ** f.copies.ladder[0] for f in blocks)
