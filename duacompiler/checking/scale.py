"""What the weights move each output by, which is what a percentage ε is a share of."""

from collections.abc import Collection

import numpy as np

from duacompiler.checking.comparator import Comparator
from duacompiler.checking.reference import Reference
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.traversal import edges, map_edges

_USUAL = 0.98  # The share of distinct rows that count as usual
_STRAY = 3  # A row that moves this many times more than the usual ones is a stray.
_ROUNDING = 4  # Steps of the type that two runs of one computation may differ by


def output_scales(
    model: Model, comparator: Comparator, rows: Reference, failing: Collection[str] = ()
) -> dict[str, float]:
    """The largest `|y − y₀|`, where `y₀` lacks the weights of the layers in `failing`, or else of all."""
    failing = {edge.name for edge in edges(model.network)}.intersection(failing)

    def off(edge: Edge) -> Edge:
        lost = not failing or edge.name in failing
        # Unlike `zeros_like`, `zeros` takes no memory until it is written to.
        zeros = np.zeros(edge.weight.shape, edge.weight.dtype)
        return edge.replace(weight=zeros, filters=None) if lost else edge

    bare = comparator.outputs(export_model(map_edges(model, off), "mean"), rows)
    return {name: scale_of(rows.outputs[name], bare[name]) for name in rows.floats}


@np.errstate(all="ignore")
def scale_of(y: Array, bare: Array) -> float:
    """Never more than the largest output: `bare` is far off where a bias cancels the inputs' mean."""
    step, y = float(np.finfo(y.dtype).eps), y.astype(np.float64)
    # Without weights an output may be undefined, as after a division by its norm.
    defined = np.isfinite(bare)
    moves = np.abs(y - (bare if defined.all() else np.where(defined, bare, np.median(y, axis=0))))
    size, moved = _largest(np.abs(y)), _largest(np.where(moves > _ROUNDING * step * np.abs(y), moves, 0))
    # An output that no weight moves may still round differently.
    return min(size, moved) or step**0.5 * size


def _largest(values: Array) -> float:
    """The largest finite value in any row that is no stray."""
    by_row = values.max(axis=tuple(range(1, values.ndim)), initial=0, where=np.isfinite(values))
    if not len(distinct := np.unique(by_row[by_row > 0])):
        return 0.0
    usual = np.quantile(distinct, _USUAL, method="lower" if len(distinct) > 10 else "higher")
    return float(distinct[distinct <= _STRAY * usual].max())
