"""The check of a chip whose faults are known and that has no noise, so that all its draws are one."""

from dataclasses import replace

import numpy as np

from duacompiler.checking.check import Check
from duacompiler.checking.criteria import Plan, Tail
from duacompiler.checking.reference import Reference
from duacompiler.checking.requirement import Requirement
from duacompiler.checking.trial import Draws
from duacompiler.runtime.runner import Outputs


def check_chip(outputs: Outputs, rows: Reference, requirement: Requirement) -> Check:
    """The one draw must pass, and the rows must bound new inputs. It bounds no share of draws.

    Under ε, it passes if all but a share δ of the batches of held-out rows do, which is counted exactly.
    """
    criterion, plan = requirement.criterion(rows), Plan(len(rows), requirement.delta, requirement.risk)
    check, whole = Check(criterion, plan, rows, requirement.binding), Draws.scored(rows, outputs)
    check.batches.planned, check.batches.allowed = 1, 0
    errors = rows.errors(outputs, slice(None))
    for bound, sample in zip(check.new_inputs, rows.samples, strict=False):
        if isinstance(bound, Tail):
            own = errors[sample.leads]
            bound.add(replace(whole, errors=own, row_errors=np.stack([own] * len(rows.samples), axis=1)))
    if (batch := criterion.batch(requirement.batch)) and np.isfinite(errors).all():
        # The chances that a batch misses the worst row, the worst two, and so on
        missed = np.cumprod(np.maximum(1 - batch / np.arange(rows.occurring, 0, -1), 0))
        worst_first = np.argsort(-criterion.in_units(errors[: rows.occurring]))
        kept = worst_first[np.count_nonzero(missed >= 1 - requirement.delta) :]
        whole = replace(whole, errors=errors[kept].max(axis=0, keepdims=True))
    check.add(whole)
    return check
