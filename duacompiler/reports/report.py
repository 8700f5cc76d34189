"""The report of a compile or a check. Its JSON form is this record, field by field."""

from typing import Literal

from pydantic import AliasChoices, ConfigDict, Field

from duacompiler.ir_schemas.base import Record, prints

SIZES_KEY = "duac.sizes"
# `yield` is a keyword, so Python knows the field as `yield_`.
_YIELD = Field(default=None, validation_alias=AliasChoices("yield", "yield_"), serialization_alias="yield")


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
    weights_without_copies: int | None = None
    error_share: float | None = None
    groups: int | None = None
    rows: int | None = None
    columns: int | None = None
    tiles: int | None = None
    reliable_numbers: int | None = None
    row_scale_range: tuple[float, float] | None = None
    column_scale_range: tuple[float, float] | None = None


class SweepPoint(_Json):
    """One network at one true fault rate. `error` is what a share δ of draws exceeds, in units of ε."""

    network: str
    drop_rate: float
    error: float | None
    agreement: float | None
    accuracy: float | None
    yield_: float | None = _YIELD
    draws: int = 0


class Sizes(_Json):
    """The fields that a check cannot measure, which a compiled file therefore stores."""

    construction: str = ""
    source_edges: int = 0
    growth: float = 0
    terms: int | None = None
    layers: tuple[LayerReport, ...] = ()
    keeps_mean_mode: bool | None = None
    faults: str = ""
    repaired: bool = False
    tiles: int | None = None
    reliable_numbers: int | None = None
    scale_range: tuple[float, float] | None = None

    @property
    def crossbar(self) -> bool:
        return self.scale_range is not None


@prints("passed", "guarantee", "epsilon", "required_agreement", "edges", "growth")
class Report(Sizes):
    """See docs/reports.md for the meaning of each field."""

    passed: bool | None = None
    guarantee: Literal["measured", "proved"] = "measured"
    epsilon: dict[str, float] = Field(default_factory=dict)
    required_agreement: float | None = None
    required_accuracy_loss: float | None = None
    delta: float
    confidence: float
    batch: int
    inputs: str
    watched_outputs: tuple[str, ...] = ()
    uncovered_outputs: tuple[str, ...] = ()
    fixed_inputs: tuple[str, ...] = ()
    same_source: bool | None = None
    provider: str
    filter_mode: str
    output: str | None = None

    draws: int = 0
    failures: int = 0
    failure_bound: float | None = None
    yield_: float | None = _YIELD
    yield_bound: float | None = None
    corners: int = 0
    rows_per_draw: int = 0
    check_confidence: float | None = None
    attempts: int = 0
    held_out_rows: int = 0
    independent_rows: int = 0
    row_draws: int | None = None
    row_failures: int | None = None
    row_failure_bound: float | None = None
    agreement_bound: float | None = None
    accuracy_loss_bound: float | None = None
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
    remedy: Literal["--repair", "--merge max"] | None = None
    estimated_repair_growth: float | None = None
    measured_edges: int | None = None
    unprotected_error: dict[str, float] | None = None
    unprotected_agreement: float | None = None
    file_bytes: int | None = None
    estimated_check_seconds: float | None = None
    cpu_fallback: tuple[str, ...] = ()
    draw_scores: tuple[float, ...] = ()
    sweep: tuple[SweepPoint, ...] = ()
    sweep_interval: tuple[float, float] | None = None

    @property
    def by_class(self) -> bool:
        """Whether the contract speaks of classes, and not of ε."""
        return self.required_agreement is not None or self.required_accuracy_loss is not None

    def to_json(self) -> str:
        return self.model_dump_json(indent=1, by_alias=True)
