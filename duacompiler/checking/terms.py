"""Turns what a user asks for into a contract, and a contract into a check."""

import numpy as np

from duacompiler.checking.bounds import fewest_draws
from duacompiler.checking.check import Check
from duacompiler.checking.contract import Contract
from duacompiler.checking.criteria import Agreement, Closeness, Criterion, Plan
from duacompiler.checking.reference import Reference
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.options.values import Epsilon

DEFAULT_EPSILON = Epsilon(0.01, relative=True)


def absolute(epsilon: Epsilon, magnitudes: dict[str, float]) -> dict[str, float]:
    """ε for each float output."""
    return {name: epsilon.value * (size if epsilon.relative else 1) for name, size in magnitudes.items()}


def require_measurable(contract: Contract, rows: Reference) -> None:
    if contract.agreement is not None and not rows.watched:
        which = f", which {contract.class_output!r} is not" * bool(contract.class_output)
        raise DuacError(
            f"--agreement needs an output that is a label or a vector of class scores{which}; "
            "use --epsilon, or name scores along a last axis with --class-output"
        )
    if contract.row_rate == 0:
        raise DuacError(
            "no number of rows shows --agreement 1 on new inputs; ask for less, or use --merge max"
        )
    if contract.agreement is None and not rows.floats:
        raise DuacError("the model has only label outputs, so there is no error to bound; give --agreement")
    if contract.epsilon is not None and contract.epsilon.keys() != set(rows.floats):
        raise DuacError(f"the contract is for the outputs {list(contract.epsilon)}, not {rows.floats}")
    if rows.examples.labels is not None:
        _ = rows.labelled_output


def criterion_for(contract: Contract, rows: Reference) -> Criterion:
    """Without an ε of its own, a contract's errors are measured in units of the default ε."""
    by_output = contract.epsilon or {
        k: v or 1.0 for k, v in absolute(DEFAULT_EPSILON, contract.magnitudes).items()
    }
    epsilon = np.array([by_output[name] for name in rows.floats])
    if contract.agreement is None:
        return Closeness(epsilon)
    return Agreement(epsilon, 1 - contract.agreement, rows.occurring, new_inputs=contract.version > 1)


def check_for(contract: Contract, rows: Reference, risk: float) -> Check:
    plan = Plan(contract.draws, contract.delta, risk, contract.proved_bound)
    return Check(criterion_for(contract, rows), plan, rows, contract.binding)


def require_enough_draws(draws: int, contract: Contract) -> None:
    if draws < (needed := fewest_draws(contract.draw_rate, 1 - contract.confidence)):
        raise DuacError(
            f"--draws {draws} cannot show delta = {contract.draw_rate:g} at confidence "
            f"{contract.confidence:g}; that takes {needed:,}"
        )
