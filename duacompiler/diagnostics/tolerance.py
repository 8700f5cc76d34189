"""The true drop rates under which a network still meets its contract."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy

from duacompiler.checking.check import Check
from duacompiler.checking.requirement import Proved
from duacompiler.constructions.max_merge import loss_bound
from duacompiler.diagnostics.measuring import Meter, nominal_rates
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.scenarios import with_true_rates
from duacompiler.ir_schemas.traversal import droppable_edges

_STEPS = 2**40
_MEASURED_SHIFTS = np.geomspace(1e-3, 1, 31)  # Shares of the way to a rate of 0 or 1; five trials settle one.
_MEASURED_DRAWS = 40
_MOST_SECONDS = 8.0


def tolerated_rates(
    meter: Meter, model: Model, check: Check, proved: Proved | None
) -> dict[str, tuple[float, float]]:
    """By assumed rate, the lowest and the highest true one. Empty where we found no range to state."""
    requirement, rates, level = meter.requirement, nominal_rates(model), check.passing_level()
    if not rates:
        return {}
    if proved and proved.exact:
        low = -max(rates)
        high = _farthest(
            1 - max(rates), lambda shift: loss_bound(with_true_rates(model, shift)) <= requirement.delta
        )
    elif all(edge.filter_blocks.redundancy.repairs for edge in droppable_edges(model)):
        low, high = -max(rates), 0.0  # A repair assumes no rate, so fewer faults do no harm.
    elif not all(edge.filter_blocks.redundancy.has_mean_mode for edge in droppable_edges(model)):
        return {}
    elif requirement.by_class:
        low, high = _measured_shifts(meter, model, check)
    elif requirement.binding:
        low, high = _estimated_shifts(meter, model, level, check.verdict(check.batches)[1])
    else:  # The ε reached leaves no margin, so this is for one a tenth larger.
        looser = replace(check.criterion, epsilon=check.criterion.epsilon * 1.1 * level)
        low, high = _estimated_shifts(replace(meter, criterion=looser), model, 1 / 1.1, requirement.delta / 2)
    return {f"{rate:g}": (max(0.0, rate + low), rate + high) for rate in rates if low < high}


def _measured_shifts(meter: Meter, model: Model, check: Check) -> tuple[float, float]:
    """Classes change in steps, which no slope foresees, so this runs draws at other rates."""
    rows, rates, criterion = meter.rows, nominal_rates(model), check.criterion
    if 10 * _MEASURED_DRAWS * meter.run_time.draw(model, "seeded", len(rows)) > _MOST_SECONDS:
        return 0.0, 0.0

    def fails(shift: float) -> bool:
        file = export_model(with_true_rates(model, shift), "seeded")
        draws = meter.comparator.draws(file, rows, None, _MEASURED_DRAWS, "other drop rates")
        scores, bounds = criterion.scores(draws), criterion.on_new_inputs(rows, check.plan)
        for bound in bounds:
            bound.add(draws)
        usual = scores.mean() + scipy.special.ndtri(1 - check.plan.delta) * scores.std()
        return bool(usual > 1) or not all(bound.passed for bound in bounds)

    def farthest(end: float) -> float:
        held = bisect_left(_MEASURED_SHIFTS.tolist(), True, key=lambda share: fails(end * share))
        return float(end * _MEASURED_SHIFTS[held - 1]) if held else 0.0

    return farthest(-rates[0]), farthest(1 - rates[-1])


def _estimated_shifts(meter: Meter, model: Model, level: float, bound: float) -> tuple[float, float]:
    """How far the true drop rates may fall below, and rise above, the nominal ones.

    The check left a margin of 1 − `level`. A wrong rate uses it up by its bias, which is measured, and
    by more noise. Where drops are rare, failures also grow with the rate, from their `bound`.
    """
    if not level < 1:
        return 0.0, 0.0
    rates = np.array(nominal_rates(model))
    lowest, step = float(rates.min()), 0.02 * float(1 - rates.max())
    slope = meter.bias(with_true_rates(model, step)) / step

    def holds(shift: float) -> bool:
        noise = np.sqrt(np.max((rates + shift) * (1 - rates - shift) / (rates * (1 - rates))))
        return bool(level * noise + slope * abs(shift) <= 1)

    rise = lowest * max(0, meter.requirement.delta / bound - 1)
    return _farthest(-min(step, lowest), holds), _farthest(min(step, rise), holds)


def _farthest(end: float, holds: Callable[[float], bool]) -> float:
    """The last shift on the way from 0 to `end` at which `holds`, or 0."""
    return end * bisect_left(range(1, _STEPS + 1), True, key=lambda k: not holds(end * k / _STEPS)) / _STEPS
