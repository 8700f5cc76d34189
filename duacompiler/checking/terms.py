"""Turns what a user asks for into a contract, and a contract into a check."""

import numpy as np

from duacompiler.checking.bounds import fewest_draws
from duacompiler.checking.check import Check, Criterion
from duacompiler.checking.contract import Contract
from duacompiler.checking.reference import Reference
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.options.values import Epsilon

DEFAULT_EPSILON = Epsilon(0.01, relative=True)


def absolute(epsilon: Epsilon, magnitudes: dict[str, float]) -> dict[str, float]:
    """ε for each float output."""
    return {name: epsilon.value * (size if epsilon.relative else 1) for name, size in magnitudes.items()}


def require_measurable(contract: Contract, rows: Reference) -> None:
    if contract.agreement is not None and rows.class_output is None:
        raise DuacError(
            "--agreement needs an output that is a label or a vector of class scores; use --epsilon"
        )
    if contract.agreement is None and not rows.floats:
        raise DuacError("the model has only label outputs, so there is no error to bound; give --agreement")
    if contract.epsilon is not None and contract.epsilon.keys() != set(rows.floats):
        raise DuacError(f"the contract is for the outputs {list(contract.epsilon)}, not {rows.floats}")
    if (labels := rows.examples.labels) is not None:
        if rows.class_output is None:
            raise DuacError("--labels needs an output that is a label or a vector of class scores")
        classes = rows.outputs[rows.class_output][0].size if rows.class_output in rows.floats else None
        same_kind = (labels.dtype.kind == "U") == (rows.own_classes.dtype.kind == "U")
        if not same_kind or (classes and not 0 <= labels.min() <= labels.max() < classes):
            expected = f"numbers from 0 to {classes - 1}" if classes else "values like the model's own"
            raise DuacError(f"--labels expects {expected}, not such as {max(labels.tolist())!r}")


def criterion_for(contract: Contract, rows: Reference) -> Criterion:
    """Without an ε of its own, a contract's errors are measured in units of the default ε."""
    epsilon = contract.epsilon or {
        k: v or 1.0 for k, v in absolute(DEFAULT_EPSILON, contract.magnitudes).items()
    }
    return Criterion(np.array([epsilon[name] for name in rows.floats]), contract.agreement, len(rows))


def batch_of(contract: Contract, rows: Reference) -> int:
    """The rows of one draw. Agreement is a share of all held-out rows."""
    return len(rows) if contract.agreement is not None else contract.batch


def check_for(contract: Contract, rows: Reference, risk: float) -> Check:
    return Check(
        criterion_for(contract, rows),
        contract.draws,
        len(rows),
        contract.delta,
        risk,
        binding=contract.binding,
        proved=contract.proved_bound if contract.exact else None,
    )


def require_enough_draws(draws: int, contract: Contract) -> None:
    if draws < (needed := fewest_draws(contract.delta, 1 - contract.confidence)):
        raise DuacError(
            f"--draws {draws} cannot show delta = {contract.delta:g} at confidence {contract.confidence:g}; "
            f"that takes {needed:,}"
        )
