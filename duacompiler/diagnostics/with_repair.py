"""What a network that is blind to its faults would need if each chip were tested."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal

import numpy as np

from duacompiler.ir_schemas.blocks import per_weight
from duacompiler.ir_schemas.crossbar import Cells
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.sizing.sensitivity import Sensitivity

# The first-order variance, in units of ε², that the lost weights may have before others make up for them.
# It is fitted to the growth of repaired networks at a drop rate of 0.5; see docs/repair.md.
_VARIANCE = 0.1
_SAMPLE = 20_000  # Weights of each layer
_LOG_PRICES = np.linspace(10, -90, 2**10)


def remedy(plain: Model, model: Model) -> Literal["--repair", "--merge max"] | None:
    """The option that makes the size grow as a logarithm, if one suits these faults and is not yet given."""
    found = droppable_edges(plain)
    laws = [edge.filter_blocks.law for edge in found]
    if not all(law.independent and (law.only_drops or isinstance(law, Cells)) for law in laws):
        return None
    if not all(edge.filter_blocks.redundancy.has_mean_mode for edge in droppable_edges(model)):
        return None
    if all(edge.filter_blocks.by_unit for edge in found):
        return "--merge max"
    return "--repair" if all(map(per_weight, found)) else None


def repair_growth(sensitivities: Sequence[Sensitivity]) -> float | None:
    """With `n` copies a weight is lost with the chance `pⁿ`, so it needs log(its harm) and a constant."""
    if not sensitivities or not all(s.edge.filter_blocks.law.only_drops for s in sensitivities):
        return None
    rng, parts = np.random.default_rng(0), []
    for s in sensitivities:
        size, rate = s.variance.size, s.edge.filter_blocks.law.rate
        some = s.variance.flat[rng.integers(size, size=_SAMPLE)] if size > _SAMPLE else s.variance.ravel()
        parts.append(np.broadcast_arrays(some * np.float64((1 - rate) / rate), rate, size / len(some)))
    harm, rates, stands_for = np.concatenate(parts, axis=1)
    worth, step = np.log(np.maximum(harm * (1 - rates), 1e-300)), -np.log(rates)

    def copies(log_price: float) -> np.ndarray:
        return np.asarray(np.maximum(np.ceil((worth - log_price) / step), 0))

    def enough(log_price: float) -> bool:
        return bool(np.sum(stands_for * harm * rates ** copies(log_price)) <= _VARIANCE)

    place = bisect_left(_LOG_PRICES[:-1].tolist(), True, key=enough)
    return float(f"{np.average(copies(_LOG_PRICES[place]), weights=stands_for):.2g}")
