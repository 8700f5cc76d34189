"""The report of a compile or a check. Its JSON form is this record, field by field."""

import math
from typing import Literal

import numpy as np
from pydantic import ConfigDict, Field

from duacompiler.checking.check import NORMS, Check, Criterion
from duacompiler.checking.contract import Contract
from duacompiler.checking.reference import Reference
from duacompiler.ir_schemas.base import Record
from duacompiler.runtime.runner import Outputs

SIZES_KEY = "duac.sizes"


class _Json(Record):
    model_config = ConfigDict(ser_json_inf_nan="null")  # JSON has no infinity.


class LayerReport(_Json):
    name: str
    operator: str
    drop_rate: float
    weights: int
    edges: int
    min_copies: int
    mean_copies: float
    max_copies: int
    centered: bool
    error_share: float | None = None


class SweepPoint(_Json):
    """One network at one true drop rate: the error that a share δ of draws exceeds, in units of ε."""

    network: str
    drop_rate: float
    error: float | None
    agreement: float | None
    accuracy: float | None


class Sizes(_Json):
    """The fields that a check cannot measure, which a compiled file therefore stores."""

    construction: str = ""
    source_edges: int = 0
    growth: float = 0
    terms: int | None = None
    layers: tuple[LayerReport, ...] = ()
    keeps_mean_mode: bool | None = None


class Report(Sizes):
    """See docs/reports.md for the meaning of each field."""

    passed: bool | None = None
    guarantee: Literal["measured", "proved"] = "measured"
    epsilon: dict[str, float] = Field(default_factory=dict)
    required_agreement: float | None = None
    delta: float
    confidence: float
    batch: int
    inputs: str
    provider: str
    filter_mode: str
    output: str | None = None

    draws: int = 0
    failures: int = 0
    failure_bound: float | None = None
    check_confidence: float | None = None
    attempts: int = 0
    held_out_rows: int = 0
    row_draws: int | None = None
    row_failures: int | None = None
    row_failure_bound: float | None = None
    proved_bound: float | None = None
    exact: bool = False
    passing_epsilon: dict[str, float] | None = None
    passing_option: str | None = None
    lq_error: dict[str, dict[str, float]] = Field(default_factory=dict)
    mean_mode_error: dict[str, float] | None = None
    agreement: float | None = None
    accuracy: float | None = None
    source_accuracy: float | None = None
    tolerated_drop_rates: dict[str, tuple[float, float]] = Field(default_factory=dict)
    assumed_reliable: tuple[str, ...] = ()

    edges: int = 0
    filters: int = 0
    first_order_minimum_edges: float | None = None
    uniform_copies: int | None = None
    measured_edges: int | None = None
    unprotected_error: dict[str, float] | None = None
    unprotected_agreement: float | None = None
    file_bytes: int | None = None
    estimated_check_seconds: float | None = None
    cpu_fallback: tuple[str, ...] = ()
    draw_scores: tuple[float, ...] = ()
    sweep: tuple[SweepPoint, ...] = ()

    def to_json(self) -> str:
        return self.model_dump_json(indent=1)


def contract_fields(contract: Contract) -> dict[str, object]:
    return {
        "guarantee": "measured" if contract.proved_bound is None else "proved",
        "epsilon": contract.epsilon or {},
        "required_agreement": contract.agreement,
        **contract.model_dump(include={"delta", "confidence", "batch", "proved_bound", "exact"}),
        **contract.model_dump(include={"assumed_reliable", "tolerated_drop_rates"}),
    }


def check_fields(check: Check, contract: Contract, rows: Reference) -> dict[str, object]:
    """What the draws showed. Without a contract, ε is the one that they reached."""
    level, (agreement, accuracy, source_accuracy) = check.passing_level(), check.shares()
    # The product may round down, and the ε reported must pass.
    reached = dict(zip(rows.floats, (check.criterion.epsilon * level * (1 + 1e-9)).tolist(), strict=True))
    failures, bound = check.verdict(check.batches)
    fields: dict[str, object] = {
        "passed": check.passed if contract.binding else None,
        "draws": check.batches.seen,
        "failures": failures,
        "failure_bound": min(bound, contract.proved_bound or 1) if contract.exact and check.passed else bound,
        "check_confidence": 1 - check.risk,
        "held_out_rows": len(rows),
        "lq_error": {
            name: dict(zip(map(str, NORMS), norms, strict=True))
            for name, norms in zip(rows.floats, check.norms().T.tolist(), strict=True)
        },
        "agreement": agreement,
        "accuracy": accuracy,
        "source_accuracy": source_accuracy,
        "draw_scores": tuple((check.sample_scores / (1 if contract.binding else level or 1)).tolist()),
    }
    if check.rows:
        row_failures, row_bound = check.verdict(check.rows)
        fields |= {"row_draws": check.rows.seen, "row_failures": row_failures, "row_failure_bound": row_bound}
        fields |= {"passing_epsilon": reached} | ({} if contract.binding else {"epsilon": reached})
    if contract.binding and not check.passed:
        fields |= {
            "passing_option": _passing_option(check.criterion, level, contract),
            "guarantee": "measured",
            "proved_bound": None,
        }
    return fields


def mean_fields(outputs: Outputs, rows: Reference, check: Check, contract: Contract) -> dict[str, object]:
    """What a mean export's own outputs show. Under a contract they must be within it too."""
    errors = rows.errors(outputs, slice(None)).max(axis=0)
    fields: dict[str, object] = {"mean_mode_error": dict(zip(rows.floats, errors.tolist(), strict=True))}
    level = check.criterion.score(outputs, rows)
    if check.binding and level > max(1, check.passing_level()):
        reached = dict(zip(rows.floats, (check.criterion.epsilon * level * (1 + 1e-9)).tolist(), strict=True))
        option = _passing_option(check.criterion, level, contract)
        fields |= {"passed": False, "passing_epsilon": reached, "passing_option": option}
    return fields


def _passing_option(criterion: Criterion, level: float, contract: Contract) -> str | None:
    """The option under which the draws would have passed, rounded to the safe side."""
    if not math.isfinite(level):
        return None
    if criterion.agreement is not None:
        changed = level * (math.floor((1 - criterion.agreement) * criterion.rows + 1e-9) + 0.5)
        return f"--agreement {max(0, math.floor(1000 * (1 - changed / criterion.rows))) / 1000:g}"
    needed = criterion.epsilon * level
    if len(set(criterion.epsilon)) == 1:
        return f"--epsilon {1.005 * needed.max():.3g}"
    sizes = np.array(list(contract.magnitudes.values()))
    return f"--epsilon {100.5 * np.max(needed[sizes > 0] / sizes[sizes > 0]):.3g}%"
