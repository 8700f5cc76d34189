"""How a redundancy under a fault model becomes ONNX nodes, for those that multiply each block by a number."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.sampling.laws import (
    Discrete,
    classes,
    count_law,
    merged_law,
    survival_law,
    table_mean_law,
)
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError, ExportLimitError
from duacompiler.ir_schemas.faults import Independent, Joint
from duacompiler.ir_schemas.filters import FilterBlocks
from duacompiler.ir_schemas.network import Edge
from duacompiler.ir_schemas.redundancy import LEAST_SHARE, ON_INPUTS, Gated
from duacompiler.ir_schemas.sizes import filters_per_pass
from duacompiler.ir_schemas.subsets import subset_bits
from duacompiler.ir_schemas.wording import amount

if TYPE_CHECKING:
    from duacompiler.exporting.explicit import ExplicitFilters
    from duacompiler.exporting.fused import FusedFilters
    from duacompiler.exporting.sources import FilterSource

MAX_TRIALS = 2**30
_STEADY_BLOCKS = 10**6
Dtype = type[np.float32] | type[np.float64]
# The distinct laws of some blocks, and which one each has unless there is only one
Laws = tuple[list[Discrete], Array | None]
Parameters = tuple[Operand, Operand | None]  # A layer's weight and bias


class Lowering:
    """Gives what each block's filters merge to, for each kind of export. This base is for a mean of drops."""

    def laws(self, filters: FilterBlocks) -> Laws | None:
        """The law of each block, if blocks are independent draws from tables. Those are drawn fastest."""
        return _by_count_and_rate(filters, merged_law)

    def samples(self, edge: Edge) -> int:
        """The numbers that a fused draw takes. Refuses what cannot be drawn."""
        return edge.filter_blocks.blocks

    def effort(self, edge: Edge) -> int:
        """What else a draw takes, as the numbers that could be drawn in that time.

        It needs no more memory.
        """
        return 0

    def shares(self, b: Builder, edge: Edge, dtype: Dtype) -> str | None:
        """Each block's share of the layer's filters, if a draw is divided by the mean of them all."""
        return None

    def steady_gain(self, edge: Edge) -> float | None:
        """What a few blocks that are drawn without the rest are multiplied by, if they can be."""
        return 1.0

    def parameters(self, source: "FilterSource", edge: Edge, dtype: Dtype) -> Parameters | None:
        """The layer's weight and bias in one draw, where they are more than the weight times a multiplier."""
        return None

    def mean(self, edge: Edge) -> Operand:
        filters = edge.filter_blocks
        if not filters.redundancy.has_mean_mode:
            raise DuacError(
                f"a network that merges by {filters.redundancy.kind} has no mean mode; choose other --filters"
            )
        return filters.redundancy.expected(filters)

    def fused(self, source: "FusedFilters", edge: Edge, dtype: Dtype) -> Operand:
        laws = self.laws(edge.filter_blocks)
        assert laws is not None
        return source.sample(*laws, edge.filter_blocks.shape, dtype)

    def explicit(self, source: "ExplicitFilters", edge: Edge, dtype: Dtype) -> Operand:
        filters, b = edge.filter_blocks, source.builder
        flat = source.read(filters.identity, filters_per_pass(edge))
        if filters.copies.rungs is None:
            return _mean_of_last_axis(source, b.reshape(flat, *filters.shape, -1), filters, dtype)
        counts = filters.copies.dense(filters.shape)
        ends = np.cumsum(counts).reshape(filters.shape)
        sums = b("Pad", b("CumSum", b.cast(flat, np.float64), np.array(0)), [1, 0])
        totals = b("Sub", b("Gather", sums, ends), b("Gather", sums, ends - counts))
        return b.cast(b("Div", totals, np.maximum(counts, 1).astype(np.float64)), dtype)


def _mean_of_last_axis(source: "ExplicitFilters", copies: str, filters: FilterBlocks, dtype: Dtype) -> str:
    b = source.builder
    exact = b.cast(
        copies, dtype if filters.copies.ladder[0] <= 256 else np.float64
    )  # Long float32 sums drift.
    return b.cast(b("ReduceMean", exact, [-1], keepdims=0), dtype)


def _by_count_and_rate(filters: FilterBlocks, law_of: Callable[[int, float], Discrete]) -> Laws:
    assert isinstance(filters.law, Independent)
    rates, which_rate = classes(np.asarray(filters.law.drop_rate))
    ladder, rungs = filters.copies.ladder, filters.copies.rungs
    if which_rate is None:
        return [law_of(count, float(rates[0])) for count in ladder], rungs
    pairs, which = classes(which_rate.astype(np.int64) * len(ladder) + (0 if rungs is None else rungs))
    return [law_of(ladder[k % len(ladder)], float(rates[k // len(ladder)])) for k in pairs], which


class WithGain(Lowering):
    """Any mean of copies, divided by the mean of all the filters in its draw."""

    def __init__(self, inner: Lowering) -> None:
        self._inner = inner

    def laws(self, filters: FilterBlocks) -> Laws | None:
        return self._inner.laws(filters)

    def shares(self, b: Builder, edge: Edge, dtype: Dtype) -> str:
        filters = edge.filter_blocks
        copies = filters.copies
        shares = (np.array(copies.ladder, np.float64) / float(max(1, filters_per_pass(edge)))).astype(dtype)
        own = shares if copies.rungs is None else b("Gather", shares, b.cast(copies.rungs, np.int32))
        return b("Expand", own, filters.shape)

    def steady_gain(self, edge: Edge) -> float | None:
        """The gain's mean, for so many blocks that the gain hardly varies or depends on any few of them."""
        filters = edge.filter_blocks
        mean, spread = filters.law.mean, float(np.max(filters.law.odds)) / max(1, filters_per_pass(edge))
        steady = mean.size == 1 and filters.blocks >= _STEADY_BLOCKS and spread <= 1 / _STEADY_BLOCKS
        return 1 / mean.item() if steady else None

    def samples(self, edge: Edge) -> int:
        return self._inner.samples(edge)

    def fused(self, source: "FusedFilters", edge: Edge, dtype: Dtype) -> Operand:
        return self._gained(source.builder, self._inner.fused(source, edge, dtype), edge, dtype)

    def explicit(self, source: "ExplicitFilters", edge: Edge, dtype: Dtype) -> Operand:
        return self._gained(source.builder, self._inner.explicit(source, edge, dtype), edge, dtype)

    def _gained(self, b: Builder, means: Operand, edge: Edge, dtype: Dtype) -> str:
        return gained(b, means, b.total(b("Mul", means, self.shares(b, edge, dtype))), dtype)


def gained(b: Builder, values: Operand, share: str, dtype: Dtype) -> str:
    """`values` over the `share` of a layer's filters that are on."""
    return b("Mul", values, b("Reciprocal", b("Max", share, dtype(LEAST_SHARE))))


class MeanOfTable(Lowering):
    def laws(self, filters: FilterBlocks) -> Laws:
        values, chances = (tuple(part.tolist()) for part in filters.law.outcomes())
        return [
            table_mean_law(count, values, chances) for count in filters.copies.ladder
        ], filters.copies.rungs


class MeanOfJoint(Lowering):
    """Each copy is one draw of a state of all blocks."""

    def laws(self, filters: FilterBlocks) -> None:
        return None

    def samples(self, edge: Edge) -> int:
        return edge.filter_blocks.blocks * edge.filter_blocks.copies.ladder[0]

    def fused(self, source: "FusedFilters", edge: Edge, dtype: Dtype) -> Operand:
        filters, b = edge.filter_blocks, source.builder
        assert isinstance(filters.law, Joint)
        law = Discrete.of(np.arange(filters.law.table.size), filters.law.table)
        states = source.sample([law], None, filters.copies.ladder, np.int32)
        return b(
            "ReduceMean", b("Gather", subset_bits(filters.blocks).astype(dtype), states), [0], keepdims=0
        )


class MaxOfDrops(Lowering):
    def laws(self, filters: FilterBlocks) -> Laws:
        return _by_count_and_rate(filters, survival_law)

    def explicit(self, source: "ExplicitFilters", edge: Edge, dtype: Dtype) -> Operand:
        return source.builder("Sign", super().explicit(source, edge, dtype))


class GatedDrops(Lowering):
    """The copies whose input arrives are counted first, and then thinned."""

    def laws(self, filters: FilterBlocks) -> None:
        return None

    def samples(self, edge: Edge) -> int:
        if (copies := edge.filter_blocks.copies.ladder[0]) > MAX_TRIALS:
            raise ExportLimitError(
                f"precomposing {edge.name!r} takes {amount(copies)} copies, past the limit of {MAX_TRIALS:,}",
                "use fewer copies, or no precomposition",
                "use --first-layer replicate, or a larger --epsilon",
            )
        return edge.filter_blocks.blocks * copies.bit_length()

    def fused(self, source: "FusedFilters", edge: Edge, dtype: Dtype) -> Operand:
        filters, b = edge.filter_blocks, source.builder
        gated, copies = filters.redundancy, filters.copies.ladder[0]
        assert isinstance(gated, Gated)
        arrived = source.sample([count_law(copies, gated.input_rate)], None, gated.gate_shape(edge), np.int32)
        passed = source.thin(arrived, copies, np.asarray(filters.law.rate), filters.shape)
        return b("Div", b.cast(passed, dtype), dtype(copies))

    def explicit(self, source: "ExplicitFilters", edge: Edge, dtype: Dtype) -> Operand:
        filters, b = edge.filter_blocks, source.builder
        assert isinstance(filters.redundancy, Gated)
        shapes = {"": filters.shape, ON_INPUTS: filters.redundancy.gate_shape(edge)}
        parts = (
            b.reshape(
                source.read(filters.identity + suffix, math.prod(shape) * filters.copies.ladder[0]),
                *shape,
                -1,
            )
            for suffix, shape in shapes.items()
        )
        return _mean_of_last_axis(source, b("Mul", *parts), filters, dtype)
