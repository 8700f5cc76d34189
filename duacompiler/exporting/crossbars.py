"""A crossbar as ONNX nodes. Only how many of a weight's cells are stuck matters, so those are counted."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.lowering import Dtype, Lowering, Parameters
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import NOISE, ON, WORKS, Cells, Crossbar
from duacompiler.ir_schemas.filters import FilterBlocks
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Edge

if TYPE_CHECKING:
    from duacompiler.exporting.explicit import ExplicitFilters
    from duacompiler.exporting.fused import FusedFilters
    from duacompiler.exporting.sources import FilterSource

F = np.float32


@dataclass(frozen=True)
class Tally:
    """Of some cells of each weight, how many are stuck on and how many work."""

    on: Operand
    working: Operand


def crossbar_of(edge: Edge) -> tuple[Crossbar, Cells]:
    filters = edge.filter_blocks
    assert isinstance(filters.redundancy, Crossbar) and isinstance(filters.law, Cells)
    return filters.redundancy, filters.law


def _outer(b: Builder, by_input: Array, by_output: Array) -> str:
    """[groups, inputs, outputs], which a runtime folds, so that the file holds only the two factors."""
    return b("Mul", by_input.astype(F)[..., None], by_output.astype(F)[..., None, :])


def pairs_of(b: Builder, crossbar: Crossbar) -> str:
    return _outer(b, crossbar.rows[None], crossbar.columns[None])


def unit_of(b: Builder, crossbar: Crossbar) -> str:
    return _outer(
        b, crossbar.row_range / np.maximum(crossbar.rows, 1), crossbar.column_range / crossbar.columns
    )


def as_matrices(b: Builder, edge: Edge, values: Operand) -> str:
    """`Matrices.view`, in float32."""
    view = Matrices.of(edge)
    return b.reshape(b("Transpose", b.reshape(b.cast(values, F), *view.split), perm=view.order), *view.shape)


def as_weight(b: Builder, edge: Edge, matrices: Operand, dtype: Dtype) -> str:
    view = Matrices.of(edge)
    turned = b("Transpose", b.reshape(matrices, *view.turned), perm=view.inverse)
    return b.cast(b.reshape(turned, *view.weight), dtype)


def drawn_tally(
    source: "FusedFilters", cells: Operand, most: int, law: Cells, shape: tuple[int, ...]
) -> Tally:
    """The cells that are stuck on are drawn first, and those that work among the others."""
    on = source.binomial(cells, most, law.on[1], shape)
    others = source.builder("Sub", cells, on)
    return Tally(on, source.binomial(others, most, (1 - law.rate) / (1 - law.on[1]), shape))


def sums_by_weight(b: Builder, cells: str, crossbar: Crossbar) -> str:
    """[groups, 2, R, C] summed over the cells of each weight."""
    for axis, counts in ((2, crossbar.rows), (3, crossbar.columns)):
        if np.any(counts != 1):
            sums = b("Pad", b("CumSum", b.cast(cells, np.float64), np.array(axis)), [1, 0], "", [axis])
            ends = np.cumsum(counts)
            cells = b.cast(b("Sub", *(b("Gather", sums, at, axis=axis) for at in (ends, ends - counts))), F)
    return cells


def state_flags(source: "ExplicitFilters", edge: Edge) -> tuple[str, str]:
    """Which cells are stuck on and which work, as 0 and 1."""
    b, crossbar = source.builder, crossbar_of(edge)[0]
    states = b.reshape(
        source.read(edge.filter_blocks.identity, crossbar.filter_count(edge)), *crossbar.cell_shape
    )
    return b.cast(b("Equal", states, F(ON)), F), b.cast(b("Equal", states, F(WORKS)), F)


def with_noise(source: "FilterSource", edge: Edge, held: str, squares: str) -> str:
    """What the cells of each weight hold, with the noise of working cells whose squares sum to `squares`."""
    b, law = source.builder, crossbar_of(edge)[1]
    if not law.noise:
        return held
    z = source.normal(edge.filter_blocks.identity + NOISE, Matrices.of(edge).shape)
    return b("Add", held, b("Mul", b("Mul", b("Sqrt", b("Relu", squares)), z), F(law.noise)))


def parameters_of(
    b: Builder, edge: Edge, matrices: Operand, center: Array | None, dtype: Dtype
) -> Parameters:
    """The weight and the bias of a layer whose float32 matrices read their inputs less `center`."""
    view = Matrices.of(edge)
    weight, bias = as_weight(b, edge, matrices, dtype), edge.bias
    if center is None:
        return weight, None if bias is None else bias.astype(dtype)
    whole = (center[:, None] @ view.view(edge.weight).astype(np.float64)).ravel() + (
        0 if bias is None else bias
    )
    taken = b.reshape(b("MatMul", center.astype(F)[:, None], matrices), -1)
    return weight, b("Sub", whole.astype(dtype), b.cast(taken, dtype))


class CrossbarOfCells(Lowering):
    """Each kind of export gives the layer's matrices, in units of what one cell adds."""

    def laws(self, filters: FilterBlocks) -> None:
        return None

    def effort(self, edge: Edge) -> int:
        return 9 * edge.weight.size  # Six more draws, and the arithmetic on them

    def parameters(self, source: "FilterSource", edge: Edge, dtype: Dtype) -> Parameters:
        b, crossbar = source.builder, crossbar_of(edge)[0]
        matrices = b("Mul", source.draw(edge, dtype), unit_of(b, crossbar))
        return parameters_of(b, edge, matrices, crossbar.center, dtype)

    def mean(self, edge: Edge) -> Operand:
        totals = crossbar_of(edge)[0].totals(edge)
        return np.asarray(totals[:, 0] - totals[:, 1], F)

    def fused(self, source: "FusedFilters", edge: Edge, dtype: Dtype) -> Operand:
        """A weight's cells are in lots of one value: its lesser side, and up to two levels on the other."""
        b, (crossbar, law) = source.builder, crossbar_of(edge)
        totals = crossbar.totals(edge)
        steps, pairs = F((crossbar.levels or 2) - 1), pairs_of(b, crossbar)
        signed = np.asarray(steps * (totals[:, 0] - totals[:, 1]), F)
        lesser = np.asarray(steps * totals.min(axis=1) / np.maximum(crossbar.pairs, 1), F)
        sign = b("Sub", b("Mul", b.cast(b("GreaterOrEqual", signed, F(0)), F), F(2)), F(1))
        size = b("Abs", signed)
        above = b("Div", size, b("Max", pairs, F(1)))
        if crossbar.levels is None:
            lots = [(pairs, above, sign)]
        else:
            above = b("Floor", above)
            odd = b("Min", b("Relu", b("Round", b("Sub", size, b("Mul", above, pairs)))), pairs)
            lots = [(b("Sub", pairs, odd), above, sign), (odd, b("Add", above, F(1)), sign)]
        shape, most = Matrices.of(edge).shape, crossbar.most_pairs
        held, squares, working = [], [], []
        for cells, level, side in [*lots, (pairs, b.name(F(0)), b("Neg", sign))]:
            value = b("Div", b("Add", lesser, level), steps)
            tally = drawn_tally(source, b("Expand", cells, shape), most, law, shape)
            held.append(b("Mul", b("Add", tally.on, b("Mul", tally.working, value)), side))
            squares.append(b("Mul", tally.working, b("Mul", value, value)))
            working.append(b.name(tally.working))
        return self._chip(source, edge, *(b("Sum", *parts) for parts in (held, squares, working)))

    def explicit(self, source: "ExplicitFilters", edge: Edge, dtype: Dtype) -> Operand:
        b, crossbar = source.builder, crossbar_of(edge)[0]
        cells = crossbar.spread(crossbar.totals(edge), np.ones(crossbar.cell_shape, bool)).astype(F)
        on, works = state_flags(source, edge)
        values = b("Mul", works, cells)
        sides = b(
            "Mul", sums_by_weight(b, b("Add", values, on), crossbar), np.array([1, -1], F)[:, None, None]
        )
        squares = b("ReduceSum", sums_by_weight(b, b("Mul", values, cells), crossbar), [1], keepdims=0)
        return self._chip(source, edge, b("ReduceSum", sides, [1], keepdims=0), squares, works)

    def _chip(self, source: "FilterSource", edge: Edge, held: str, squares: str, working: str) -> str:
        """With the noise, and with the gain that the chip's share of working cells calls for."""
        b, cells = source.builder, math.prod(crossbar_of(edge)[0].cell_shape)
        gain = b("Div", F(cells), b("Max", b.total(working), F(1)))
        b.gains[edge.outputs[0]] = gain
        return b("Mul", with_noise(source, edge, held, squares), gain)
