"""The true drop rates under which a network still meets its contract."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from duacompiler.checking.check import Check
from duacompiler.explaining.explainer import Explainer, nominal_rates
from duacompiler.ir_schemas.filters import SMALLEST_RATE, FilterBlocks, Independent
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import droppable_edges, map_filters
from duacompiler.sizing.constructions import max_merge_bound

_STEPS = 2**40


def tolerated_rates(explainer: Explainer, model: Model, check: Check) -> dict[str, tuple[float, float]]:
    """By assumed rate, the lowest and the highest true one."""
    contract, rates, level = explainer.contract, nominal_rates(model), check.passing_level()
    if contract.exact:
        low = -max(rates)
        high = _farthest(1 - max(rates), lambda shift: max_merge_bound(model, shift) <= contract.delta)
    elif any(edge.filter_blocks.merge == "max" for edge in droppable_edges(model)):
        return {}
    elif contract.binding:
        low, high = _estimated_shifts(explainer, model, level, check.verdict(check.batches)[1])
    else:  # The ε reached leaves no margin, so this is for one a tenth larger.
        looser = replace(check.criterion, epsilon=check.criterion.epsilon * 1.1 * level)
        low, high = _estimated_shifts(
            replace(explainer, criterion=looser), model, 1 / 1.1, contract.delta / 2
        )
    return {f"{rate:g}": (max(0.0, rate + low), rate + high) for rate in rates}


def _estimated_shifts(explainer: Explainer, model: Model, level: float, bound: float) -> tuple[float, float]:
    """How far the true drop rates may fall below, and rise above, the nominal ones.

    The check left a margin of 1 − `level`. A wrong rate uses it up by its bias, which is measured, and
    by more noise. Where drops are rare, failures also grow with the rate, from their `bound`.
    """
    if not level < 1:
        return 0.0, 0.0
    rates = np.array(nominal_rates(model))
    lowest, step = float(rates.min()), 0.02 * float(1 - rates.max())
    slope = explainer.bias(with_true_rates(model, step)) / step

    def holds(shift: float) -> bool:
        noise = np.sqrt(np.max((rates + shift) * (1 - rates - shift) / (rates * (1 - rates))))
        return bool(level * noise + slope * abs(shift) <= 1)

    rise = lowest * max(0, explainer.contract.delta / bound - 1)
    return _farthest(-min(step, lowest), holds), _farthest(min(step, rise), holds)


def _farthest(end: float, holds: Callable[[float], bool]) -> float:
    """The last shift on the way from 0 to `end` at which `holds`, or 0."""
    return end * bisect_left(range(1, _STEPS + 1), True, key=lambda k: not holds(end * k / _STEPS)) / _STEPS


def with_true_rates(model: Model, shift: float) -> Model:
    """The network as it was built, on hardware whose drop rates are all higher by `shift`."""

    def moved(rate: float) -> float:
        return float(np.clip(rate + shift, SMALLEST_RATE, 1 - SMALLEST_RATE))

    def change(filters: FilterBlocks) -> FilterBlocks:
        if filters.reliable:
            return filters
        law = Independent(drop_rate=moved(filters.drop_rate))
        return filters.replace(law=law, input_rate=filters.input_rate and moved(filters.input_rate))

    return model.replace(network=map_filters(model.network, change))
