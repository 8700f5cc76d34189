"""The repair as ONNX nodes. Checks, exports and `duac draw` all run these."""

from typing import TYPE_CHECKING

import numpy as np

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.crossbars import (
    CrossbarOfCells,
    F,
    Tally,
    as_matrices,
    as_weight,
    crossbar_of,
    drawn_tally,
    pairs_of,
    state_flags,
    sums_by_weight,
    unit_of,
    with_noise,
)
from duacompiler.exporting.lowering import Dtype, Lowering, MaxOfDrops, Parameters
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Edge
from duacompiler.ir_schemas.repair import RELAXATION, TIE_BREAK, Compensation, Repaired, RepairedCrossbar

if TYPE_CHECKING:
    from duacompiler.exporting.explicit import ExplicitFilters
    from duacompiler.exporting.fused import FusedFilters
    from duacompiler.exporting.sources import FilterSource

_FREE = F(1e30)  # The limit of a weight that may take any value
_SAMPLES_A_STEP = 1.2  # A step's passes over a layer take as long as drawing this many numbers a weight,
_DIRECTIONS_A_SAMPLE = 30  # and its products with this many directions as long as one more.


def changes(b: Builder, compensation: Compensation | None, low: str, high: str) -> str:
    """`Compensation.solve`. Each limit is by group, input and output."""

    def allowed(state: Operand) -> str:
        return b("Min", b("Max", state, low), high)

    if compensation is None:
        return allowed(F(0))
    spread = b("Unsqueeze", compensation.spread, [-1])
    low, high = b("Mul", low, spread), b("Mul", high, spread)
    keep = b("Mul", b("Unsqueeze", compensation.keep, [-1]), F(RELAXATION))
    along = b("Mul", compensation.directions, F(RELAXATION))
    across = b("Transpose", compensation.directions, perm=[0, 2, 1])
    state: Operand = F(0)
    for _ in range(compensation.steps):
        nearest = allowed(state)
        mirrored = b("Sub", b("Add", nearest, nearest), state)
        calm = b("Sub", b("Mul", mirrored, keep), b("MatMul", along, b("MatMul", across, mirrored)))
        state = b("Add", state, b("Sub", calm, b("Mul", nearest, F(RELAXATION))))
    return b("Div", allowed(state), spread)


def _solving(edge: Edge, compensation: Compensation | None) -> int:
    """What the solver costs, in numbers drawn."""
    if compensation is None:
        return 0
    step = _SAMPLES_A_STEP + compensation.directions.shape[-1] / _DIRECTIONS_A_SAMPLE
    return int(edge.weight.size * compensation.steps * step)


class RepairedDrops(MaxOfDrops):
    def effort(self, edge: Edge) -> int:
        repaired = edge.filter_blocks.redundancy
        assert isinstance(repaired, Repaired)
        return _solving(edge, repaired.compensation)

    def parameters(self, source: "FilterSource", edge: Edge, dtype: Dtype) -> Parameters | None:
        b, repaired = source.builder, edge.filter_blocks.redundancy
        assert isinstance(repaired, Repaired)
        if repaired.compensation is None and repaired.center is None:
            return None
        alive = b("Expand", b.cast(source.merged(edge, dtype), dtype), edge.weight.shape)
        flags, weights = as_matrices(b, edge, alive), as_matrices(b, edge, edge.weight)
        lost, free = b("Mul", b("Sub", flags, F(1)), weights), b("Mul", flags, _FREE)
        moved = changes(b, repaired.compensation, b("Sub", lost, free), b("Add", lost, free))
        weight = b("Mul", b("Add", b.cast(edge.weight, dtype), as_weight(b, edge, moved, dtype)), alive)
        bias = None if edge.bias is None else edge.bias.astype(dtype)
        if repaired.center is None:
            return weight, bias
        taken = b.cast(b.reshape(b("MatMul", b("Unsqueeze", repaired.center, [1]), moved), -1), dtype)
        return weight, b("Neg", taken) if bias is None else b("Sub", bias, taken)


class RepairedCells(CrossbarOfCells):
    def effort(self, edge: Edge) -> int:
        crossbar = crossbar_of(edge)[0]
        assert isinstance(crossbar, RepairedCrossbar)
        return super().effort(edge) + _solving(edge, crossbar.compensation)

    def mean(self, edge: Edge) -> Operand:
        return Lowering.mean(self, edge)

    def fused(self, source: "FusedFilters", edge: Edge, dtype: Dtype) -> Operand:
        (crossbar, law), shape = crossbar_of(edge), Matrices.of(edge).shape
        pairs = source.builder("Expand", pairs_of(source.builder, crossbar), shape)
        plus, minus = (drawn_tally(source, pairs, crossbar.most_pairs, law, shape) for _ in range(2))
        return self._repaired(source, edge, plus, minus)

    def explicit(self, source: "ExplicitFilters", edge: Edge, dtype: Dtype) -> Operand:
        b = source.builder
        sums = [sums_by_weight(b, flags, crossbar_of(edge)[0]) for flags in state_flags(source, edge)]
        plus, minus = (
            Tally(*(b("Gather", part, np.array(side), axis=1) for part in sums)) for side in (0, 1)
        )
        return self._repaired(source, edge, plus, minus)

    def _repaired(self, source: "FilterSource", edge: Edge, plus: Tally, minus: Tally) -> str:
        b, crossbar = source.builder, crossbar_of(edge)[0]
        assert isinstance(crossbar, RepairedCrossbar)
        unit, stuck = unit_of(b, crossbar), b("Sub", plus.on, minus.on)
        # What the working cells would have to add for the source's weight, in cells at their largest value
        wanted = b("Sub", b("Div", as_matrices(b, edge, edge.weight), unit), stuck)
        low = b("Mul", b("Sub", b("Neg", minus.working), wanted), unit)
        high = b("Mul", b("Sub", plus.working, wanted), unit)
        needed = b("Add", wanted, b("Div", changes(b, crossbar.compensation, low, high), unit))
        upward = b.cast(b("Greater", needed, F(0)), F)
        cells = b(
            "Max", b("Add", minus.working, b("Mul", upward, b("Sub", plus.working, minus.working))), F(1)
        )
        squares = b("Mul", needed, needed)
        if crossbar.levels:
            steps = b("Round", b("Add", b("Mul", needed, F(crossbar.levels - 1)), F(TIE_BREAK)))
            needed, size = b("Div", steps, F(crossbar.levels - 1)), b("Abs", steps)
            # The cells that get an odd level make the squares a little larger than equal shares would.
            odd = b("Sub", size, b("Mul", b("Floor", b("Div", size, cells)), cells))
            uneven = b("Mul", odd, b("Sub", cells, odd))
            squares = b("Div", b("Add", b("Mul", size, size), uneven), F((crossbar.levels - 1) ** 2))
        return with_noise(source, edge, b("Add", stuck, needed), b("Div", squares, cells))
