"""The fields of a report that come from a contract and its check."""

import math

import numpy as np

from duacompiler.checking.check import NORMS, Check
from duacompiler.checking.contract import Contract
from duacompiler.checking.criteria import Agreement, Criterion, Tail
from duacompiler.checking.reference import Reference
from duacompiler.ir_schemas.wording import listed, spelled
from duacompiler.runtime.runner import Outputs


def contract_fields(contract: Contract, rows: Reference) -> dict[str, object]:
    watched = rows.floats if contract.agreement is None else rows.watched
    watched = list(rows.outputs) if contract.exact else watched
    return {
        "watched_outputs": watched,
        "uncovered_outputs": [name for name in rows.outputs if name not in watched],
        "guarantee": "measured" if contract.proved_bound is None else "proved",
        "epsilon": contract.epsilon or {},
        "required_agreement": contract.agreement,
        **contract.model_dump(include={"delta", "confidence", "batch", "proved_bound", "exact"}),
        **contract.model_dump(include={"assumed_reliable", "tolerated_drop_rates"}),
    }


def check_fields(check: Check, contract: Contract, rows: Reference) -> dict[str, object]:
    """What the draws showed. Without a contract, ε is the one that they reached."""
    level, (agreement, accuracy, source_accuracy) = check.passing_level(), check.shares()
    failures, bound = check.verdict(check.batches)
    fields: dict[str, object] = {
        "passed": check.passed if contract.binding else None,
        "draws": check.batches.seen,
        "failures": failures,
        "failure_bound": min(bound, contract.proved_bound or 1) if check.passed else bound,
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
        "draw_scores": tuple((check.sample_scores / (1 if contract.binding else level or 1)).tolist()),
    }
    # Both samples must pass, and the report gives the weaker.
    if tails := [tail for tail in check.new_inputs if isinstance(tail, Tail)]:
        weakest = max(tails, key=lambda tail: check.verdict(tail)[1])
        row_failures, row_bound = check.verdict(weakest)
        row_bound = min(row_bound, contract.proved_bound or 1) if check.passed else row_bound
        fields |= {"row_draws": weakest.seen, "row_failures": row_failures, "row_failure_bound": row_bound}
        reached = _reached(check.criterion, level, rows)
        fields |= {"passing_epsilon": reached} | ({} if contract.binding else {"epsilon": reached})
    if losses := [mean.bound for mean in check.new_inputs if not isinstance(mean, Tail)]:
        fields["agreement_bound"] = 1 - max(losses)
    if contract.binding and not check.passed:
        fields |= {
            "passing_option": _passing_option(check.criterion, level, contract),
            "guarantee": "measured",
            "proved_bound": None,
            "exact": False,
        }
    return fields


def mean_fields(outputs: Outputs, rows: Reference, check: Check, contract: Contract) -> dict[str, object]:
    """What a mean export's own outputs show. Under a contract they must be within it too."""
    fields: dict[str, object] = {"mean_mode_error": rows.worst_errors(outputs)}
    level = check.criterion.score(outputs, rows)
    if check.binding and level > max(1, check.passing_level()):
        reached = _reached(check.criterion, level, rows)
        option = _passing_option(check.criterion, level, contract)
        fields |= {"passed": False, "passing_epsilon": reached, "passing_option": option}
    return fields


def _reached(criterion: Criterion, level: float, rows: Reference) -> dict[str, float]:
    # The product may round down, and the ε reported must pass.
    return rows.by_output(criterion.epsilon * level * (1 + 1e-9))


def _passing_option(criterion: Criterion, level: float, contract: Contract) -> str | None:
    """The option under which the draws would have passed, rounded to the safe side."""
    if not math.isfinite(level):
        return None
    if isinstance(criterion, Agreement):
        changed = level * max(criterion.changes_allowed / criterion.rows, criterion.allowed)
        return f"--agreement {max(1, math.floor(1000 * (1 - changed))) / 1000:g}"
    needed = criterion.epsilon * level
    if len(set(criterion.epsilon)) == 1:
        return f"--epsilon {1.005 * needed.max():.3g}"
    sizes = np.array(list(contract.magnitudes.values()))
    return f"--epsilon {100.5 * np.max(needed[sizes > 0] / sizes[sizes > 0]):.3g}%"


def describe_inputs(contract: Contract, rows: Reference, has_data: bool, grouped: bool) -> str:
    """The inputs that the contract speaks of, and those that it was checked on."""
    counted = f"in {len(rows.samples[0].leads):,} groups" if grouped else "taken as independent"
    checked, box = f"{len(rows):,} held-out rows of the data, {counted}", ""
    if contract.box is not None:
        low, high = (listed([f"{x:g}" for x in end], 6) for end in contract.box)
        box = f"the box from {low} to {high}"
    if not has_data:
        checked = f"{len(rows):,} inputs made to stress {box}"
    if contract.exact:
        return f"any at all; checked on {checked}"
    if contract.proved_bound is None:
        return checked
    shapes = ", ".join(
        f"{name!r} of shape {spelled(shape)}" for name, shape in contract.proved_shapes.items()
    )
    return f"all of {box}, for {shapes}; checked on {checked}"
