"""The fields of a report that come from a contract and its check."""

import math
from typing import Literal, TypedDict

from duacompiler.checking.check import NORMS, Check
from duacompiler.checking.contract import Contract, Evidence
from duacompiler.checking.criteria import Accuracy, Criterion, Tail
from duacompiler.checking.reference import Reference
from duacompiler.checking.requirement import Proved, Requirement
from duacompiler.checking.row_source import RowSource
from duacompiler.ir_schemas.wording import listed, spelled
from duacompiler.reports.report import Report
from duacompiler.runtime.runner import Outputs


class CheckFields(TypedDict, total=False):
    """The fields of a report that a check sets."""

    passed: bool | None
    guarantee: Literal["measured", "proved"]
    epsilon: dict[str, float]
    draws: int
    failures: int
    failure_bound: float
    yield_: float
    yield_bound: float
    corners: int
    rows_per_draw: int
    check_confidence: float
    held_out_rows: int
    independent_rows: int
    row_draws: int
    row_failures: int
    row_failure_bound: float
    agreement_bound: float
    accuracy_loss_bound: float
    proved_bound: float | None
    exact: bool
    passing_epsilon: dict[str, float]
    passing_option: str | None
    lq_error: dict[str, dict[str, float]]
    mean_mode_error: dict[str, float]
    agreement: float | None
    accuracy: float | None
    source_accuracy: float | None
    draw_scores: tuple[float, ...]


def stated(
    requirement: Requirement,
    evidence: Evidence,
    rows: Reference,
    origin: RowSource,
    provider: str,
    filters: str,
) -> Report:
    """The report of a contract that no draw has tested yet."""
    proved, exact = evidence.proved, bool(evidence.proved and evidence.proved.exact)
    watched = list(rows.outputs) if exact else rows.watched if requirement.by_class else rows.floats
    contract = Contract.of(requirement, evidence)
    return Report(
        guarantee="proved" if proved else "measured",
        epsilon=requirement.epsilon or {},
        required_agreement=contract.agreement,
        required_accuracy_loss=contract.accuracy_loss,
        delta=requirement.delta,
        confidence=requirement.confidence,
        batch=requirement.batch,
        inputs=_inputs(requirement, proved, rows, origin),
        watched_outputs=tuple(watched),
        uncovered_outputs=tuple(name for name in rows.outputs if name not in watched),
        provider=provider,
        filter_mode=filters,
        proved_bound=proved.bound if proved else None,
        exact=exact,
        assumed_reliable=evidence.assumed_reliable,
        tolerated_drop_rates=evidence.tolerated_drop_rates,
    )


def check_fields(check: Check, requirement: Requirement, rows: Reference) -> CheckFields:
    """What the draws showed, each bound at its weakest corner. Without a contract, ε is the one reached."""
    level, (agreement, accuracy, source_accuracy) = check.passing_level(), check.shares()
    batches = max((corner.batches for corner in check.corners), key=lambda tail: check.verdict(tail)[1])
    failures, bound = check.verdict(batches)
    bound = min(bound, check.plan.proved or 1) if check.passed else bound
    new_inputs = [each for corner in check.corners for each in corner.new_inputs]
    fields: CheckFields = {
        "passed": check.passed if requirement.binding else None,
        "draws": batches.seen,
        "failures": failures,
        "failure_bound": bound,
        "corners": len(check.corners),
        "rows_per_draw": min(check.criterion.batch(requirement.batch) or rows.occurring, rows.occurring),
        "check_confidence": 1 - check.plan.risk,
        "held_out_rows": len(rows),
        "independent_rows": rows.independent,
        "lq_error": {
            name: dict(zip(map(str, NORMS), norms, strict=True))
            for name, norms in zip(rows.floats, check.norms().T.tolist(), strict=True)
        },
        "agreement": agreement,
        "accuracy": accuracy,
        "source_accuracy": source_accuracy,
        "draw_scores": tuple((check.sample_scores / (1 if requirement.binding else level or 1)).tolist()),
    }
    if requirement.binding:
        fields |= {"yield_": 1 - failures / batches.seen, "yield_bound": 1 - bound}
    # Both samples must pass, and the report gives the weaker.
    if tails := [tail for tail in new_inputs if isinstance(tail, Tail)]:
        weakest = max(tails, key=lambda tail: check.verdict(tail)[1])
        row_failures, row_bound = check.verdict(weakest)
        row_bound = min(row_bound, check.plan.proved or 1) if check.passed else row_bound
        fields |= {"row_draws": weakest.seen, "row_failures": row_failures, "row_failure_bound": row_bound}
        reached = _reached(check.criterion, level, rows)
        fields["passing_epsilon"] = reached
        if not requirement.binding:
            fields["epsilon"] = reached
    if losses := [mean.bound for mean in new_inputs if not isinstance(mean, Tail)]:
        if isinstance(check.criterion, Accuracy):
            fields["accuracy_loss_bound"] = 100 * max(losses)
        else:
            fields["agreement_bound"] = 1 - max(losses)
    if requirement.binding and not check.passed:
        fields |= {
            "passing_option": _passing_option(requirement, rows, level),
            "guarantee": "measured",
            "proved_bound": None,
            "exact": False,
        }
    return fields


def mean_fields(outputs: Outputs, rows: Reference, check: Check, requirement: Requirement) -> CheckFields:
    """What a mean export's own outputs show. Under a contract they must be within it too."""
    fields: CheckFields = {"mean_mode_error": rows.worst_errors(outputs)}
    level = check.criterion.score(outputs, rows)
    if check.binding and level > max(1, check.passing_level()):
        reached = _reached(check.criterion, level, rows)
        option = _passing_option(requirement, rows, level)
        fields |= {"passed": False, "passing_epsilon": reached, "passing_option": option}
    return fields


def _reached(criterion: Criterion, level: float, rows: Reference) -> dict[str, float]:
    # The product may round down, and the ε reported must pass.
    return rows.by_output(criterion.epsilon * level * (1 + 1e-9))


def _passing_option(requirement: Requirement, rows: Reference, level: float) -> str | None:
    return requirement.passing_option(rows, level) if math.isfinite(level) else None


def _inputs(requirement: Requirement, proved: Proved | None, rows: Reference, origin: RowSource) -> str:
    """The inputs that the contract speaks of, and those that it was checked on."""
    counted = f"in {len(rows.samples[0].leads):,} groups" if origin.grouped else "taken as independent"
    checked, box = f"{len(rows):,} held-out rows of the data, {counted}", ""
    if requirement.box is not None:
        low, high = (listed([f"{x:g}" for x in end], 6) for end in requirement.box)
        box = f"the box from {low} to {high}"
    if not origin.has_data:
        checked = f"{len(rows):,} inputs made to stress {box}"
    if proved and proved.exact:
        return f"any at all; checked on {checked}"
    if proved is None:
        return checked
    shapes = ", ".join(f"{name!r} of shape {spelled(shape)}" for name, shape in proved.shapes.items())
    return f"all of {box}, for {shapes}; checked on {checked}"
