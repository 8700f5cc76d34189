"""The contract, as a compiled file stores it."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from duacompiler.ir_schemas.base import Record

CONTRACT_KEY = "duac.contract"
Share = Annotated[float, Field(gt=0, lt=1)]
Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Shapes = dict[str, tuple[NonNegativeInt, ...]]
_PROOF_DELTA = 0.05  # Draws that only cross-check a proof are as many as this δ would take.


class Contract(Record):
    """With neither `epsilon` nor `agreement`, nothing is promised and a check only reports.

    `magnitudes` are what the weights move each output by, which a percentage refers to.
    `box` and `shapes` give the domain where there were no data, or where a proof covers it.
    `proved_bound` is a proof's bound on the failure probability, for inputs of `proved_shapes`; `exact` says
    that it holds at any ε and for all inputs. `source` is a hash of the source, `columns` are the names that
    its data had, and `sizing_rows` holds marks of the rows that shaped the counts.

    In version 1, `magnitudes` were the outputs' largest values, and agreement spoke of held-out rows alone.
    """

    version: Literal[1, 2] = 2
    epsilon: dict[str, Size] | None = None
    agreement: Annotated[float, Field(gt=0, le=1)] | None = None
    class_output: str | None = None
    magnitudes: dict[str, Size] = Field(default_factory=dict)
    delta: Share
    confidence: Share
    batch: PositiveInt
    draws: PositiveInt = 1
    proved_bound: Annotated[float, Field(ge=0, le=1)] | None = None
    proved_shapes: Shapes = Field(default_factory=dict)
    exact: bool = False
    box: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    shapes: Shapes = Field(default_factory=dict)
    source: str | None = None
    columns: tuple[str, ...] = ()
    sizing_rows: str = Field(default="", pattern="^([A-Z2-7]{8})*$")
    assumed_reliable: tuple[str, ...] = ()
    tolerated_drop_rates: dict[str, tuple[float, float]] = Field(default_factory=dict)

    @property
    def binding(self) -> bool:
        return self.epsilon is not None or self.agreement is not None

    @property
    def draw_rate(self) -> float:
        """The failure rate that a check must have draws enough to show."""
        return self.delta if self.proved_bound is None else max(self.delta, _PROOF_DELTA)

    @property
    def row_rate(self) -> float | None:
        """The failure rate on new inputs that held-out rows must be enough to show, if any."""
        if self.proved_bound is not None:
            return None
        return self.delta if self.agreement is None or self.version == 1 else 1 - self.agreement
