"""An edge as ONNX nodes."""

from functools import partial
from typing import NamedTuple

import numpy as np

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.lowering import Dtype, Parameters
from duacompiler.exporting.lowerings import lowering_for
from duacompiler.exporting.sources import FilterSource
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Edge
from duacompiler.ir_schemas.redundancy import wide_grid


class Tap(NamedTuple):
    """The values that hold an edge's weight in a draw, its bias if not its own, and a crossbar's gain."""

    weight: Operand
    bias: Operand | None
    gain: str | None


Taps = dict[str, Tap]  # By an edge's output


def emit_edge(b: Builder, edge: Edge, source: FilterSource, alone: bool, taps: Taps | None = None) -> None:
    """`alone` says that no other edge reads this one's filters. `taps` gets the edge's parameters."""
    # float16 would round away the small differences between the draws of a block with many copies.
    dtype: Dtype = np.float64 if edge.weight.dtype == np.float64 else np.float32
    widened = edge.weight.dtype != dtype
    weight: Operand = source.builder.cast(edge.weight, dtype) if widened else edge.weight
    x = "".join(edge.inputs)
    if widened and edge.map not in ("embedding", "operand"):
        x = b.cast(x, dtype)
    drawn: Parameters | None = None
    sparse = edge.map == "embedding" and alone and edge.droppable
    if edge.filters and (drawn := lowering_for(edge.filters).parameters(source, edge, dtype)):
        y = _linear(b, edge, x, *drawn)
    elif type(source) is FilterSource and (wide := _widened(b, edge, x, dtype)):
        y = wide
    elif sparse and taps is not None and (table := _whole_table(edge, weight, source, dtype)):
        y, drawn = b("Gather", table, x), (table, None)
    elif sparse and (rows := source.rows(b, edge, x, dtype)):
        y = b("Mul", b("Gather", _scaled(b, edge, weight, np.ones(()), dtype), x), rows)
    elif edge.wiring:
        y = _wired(b, edge, x, weight, source, dtype)
    else:
        scaled = partial(_scaled, source.builder, edge, weight, np.ones(()), dtype)
        filtered = (alone and source.in_blocks(edge, scaled, dtype)) or _filtered(edge, weight, source, dtype)
        y = _affine(b, edge, x, filtered, dtype)
        drawn = filtered, None
    if taps is not None and drawn:
        taps[edge.outputs[0]] = Tap(*drawn, b.gains.get(edge.outputs[0]))
    if widened:
        b.cast(y, edge.weight.dtype)
    elif edge.map == "operand":
        b("Identity", y)
    b.nodes[-1].output[0] = edge.outputs[0]
    b.nodes[-1].name = edge.name


def _whole_table(edge: Edge, weight: Operand, source: FilterSource, dtype: Dtype) -> str | None:
    """An embedding that is drawn row by row, with all its rows drawn."""
    b = source.builder
    rows = source.rows(b, edge, b.name(np.arange(len(edge.weight))), dtype)
    return rows and b("Mul", _scaled(b, edge, weight, np.ones(()), dtype), rows)


def _scaled(b: Builder, edge: Edge, weight: Operand, factor: Array, dtype: Dtype) -> Operand:
    """The weight times all that is constant, which a runtime folds when it loads the model."""
    filters = edge.filter_blocks
    factor = np.asarray(factor * filters.scale)
    if np.all(np.abs(factor - 1) < 1e-15):
        return weight
    return b("Mul", weight, (filters.spread(factor) if factor.ndim else factor).astype(dtype))


def _filtered(edge: Edge, weight: Operand, source: FilterSource, dtype: Dtype) -> Operand:
    if edge.filters is None:
        return weight
    b, merged = source.builder, source.merged(edge, dtype)
    if not isinstance(merged, str):
        return _scaled(b, edge, weight, np.asarray(merged), dtype)
    if edge.filters.index is not None:
        merged = b("Gather", merged, edge.filters.index.astype(np.int32))
    return b("Mul", _scaled(b, edge, weight, np.ones(()), dtype), merged)


def _linear(b: Builder, edge: Edge, x: Operand, weight: Operand, bias: Operand | None = None) -> str:
    biases = [] if bias is None else [bias]
    if edge.is_conv:
        return b("Conv" if edge.map == "conv" else "ConvTranspose", x, weight, *biases, **edge.attributes)
    if edge.map in ("embedding", "operand"):
        return b("Gather", weight, x) if edge.map == "embedding" else b.name(weight)
    if edge.op == "Gemm":
        if edge.map == "left":
            return b("Gemm", weight, x, transA=int(edge.transposed))
        return b("Gemm", x, weight, *biases, transB=int(edge.transposed))
    matrix = b("Transpose", weight) if edge.transposed else weight
    y = b("MatMul", x, matrix) if edge.map == "dense" else b("MatMul", matrix, x)
    return y if bias is None else b("Add", y, bias)


def _affine(b: Builder, edge: Edge, x: str, filtered: Operand, dtype: Dtype) -> str:
    bias = None if edge.bias is None else edge.bias.astype(dtype)
    if edge.center is None:
        return _linear(b, edge, x, filtered, bias)
    center = edge.center.astype(dtype).reshape(-1, *[1] * (edge.weight.ndim - 2))
    centered = b("Sub", x, center)
    if not edge.has_border:
        return _linear(b, edge, centered, filtered, edge.centered_bias().astype(dtype))
    # At a border fewer taps meet the offset, so it is a whole map, for the size that the input has.
    ones = b("Expand", np.ones((), dtype), b("Concat", [1, edge.groups], b("Shape", x, start=2), axis=0))
    kernel = offset_kernel(edge, edge.weight).astype(dtype)
    return b("Add", _linear(b, edge, centered, filtered), _linear(b, edge, ones, kernel, bias))


def offset_kernel(edge: Edge, weight: Array) -> Array:
    """On one channel of ones for each group, this gives what `weight` gives on the centering offsets."""
    assert edge.center is not None
    taken = weight * edge.center.astype(np.float64)[edge.input_units()]
    if edge.map == "conv":
        return np.asarray(taken.sum(axis=1, keepdims=True))
    return np.asarray(taken.reshape(edge.groups, -1, *taken.shape[1:]).sum(axis=1))


def _widened(b: Builder, edge: Edge, x: str, dtype: Dtype) -> str | None:
    """A grid in mean mode as plain layers: one repeats the inputs, one is wide, and one sums its columns."""
    if not (grid := wide_grid(edge)):
        return None
    taps = edge.weight.size // (edge.units_in * edge.units_out)
    rows, columns = (np.repeat(np.arange(len(n)), n) for n in (grid.rows[::taps], grid.columns))
    shares = Matrices.of(edge).view(edge.weight)[0] / np.outer(np.maximum(grid.rows, 1), grid.columns)
    wide = shares.astype(dtype).reshape(edge.units_in, taps, -1)[rows][..., columns]
    sums = (columns[:, None] == np.arange(edge.units_out)).astype(dtype)
    center = (
        None if edge.center is None else edge.center.astype(dtype).reshape(-1, *[1] * (edge.weight.ndim - 2))
    )
    bias = None if edge.bias is None else edge.bias.astype(dtype)
    if center is not None and not edge.has_border:  # The offsets cancel, so a border may do without them.
        x, bias = b("Sub", x, center), edge.centered_bias().astype(dtype)
    repeated = b("Gather", x, rows, axis=1 if edge.is_conv else -1)
    if edge.is_matrix:
        dense = edge.replace(unit_axes=(0,), weight=wide[:, 0], bias=None, center=None, filters=None)
        return _linear(b, dense, _linear(b, dense, repeated, dense.weight), sums, bias)
    kernels = np.ascontiguousarray(wide.transpose(2, 0, 1)).reshape(
        len(columns), len(rows), *edge.weight.shape[2:]
    )
    points = np.ascontiguousarray(sums.T).reshape(edge.units_out, -1, *[1] * (edge.weight.ndim - 2))
    return b("Conv", _linear(b, edge, repeated, kernels), points, *([] if bias is None else [bias]))


def _wired(b: Builder, edge: Edge, x: str, weight: Operand, source: FilterSource, dtype: Dtype) -> str:
    wiring, filters = edge.wiring, edge.filters
    assert wiring is not None
    vertices, sources, width = wiring.vertices, wiring.sources, wiring.sources * edge.units_in
    merged = np.ones(()) if filters is None else source.merged(edge, dtype)
    if not wiring.tree and not isinstance(merged, str) and np.ndim(merged) == 0:
        # With nothing random, layers of copies are one wider matrix.
        matrix = edge.weight.T if edge.transposed else edge.weight
        factor = np.asarray(merged) * (filters.scale if filters else 1) / sources
        wide = np.tile((matrix * factor).astype(dtype), (sources, vertices))
        bias = None if edge.bias is None else np.tile(edge.bias.astype(dtype), vertices)
        return _linear(b, edge.replace(unit_axes=(0,), weight=wide, bias=None, filters=None), x, wide, bias)
    distinct = filters.shape[0] if filters and filters.index is None else vertices
    share = source.builder("Div", weight, dtype(sources))
    stack = b("Expand", _filtered(edge, share, source, dtype), [distinct, sources, 1, 1])
    if edge.transposed:
        stack = b("Transpose", stack, perm=[0, 1, 3, 2])
    rows = b.reshape(x, -1, vertices if wiring.tree else 1, width)
    y = b("MatMul", b("Transpose", rows, perm=[1, 0, 2]), b.reshape(stack, distinct, width, -1))
    if edge.bias is not None:
        y = b("Add", y, edge.bias.astype(dtype))
    side_by_side = b("Expand", b("Transpose", y, perm=[1, 0, 2]), [1, vertices, 1])
    return b("Reshape", side_by_side, b("Concat", b("Shape", x, end=-1), [vertices * edge.units_out], axis=0))
