"""A contract is a requirement and its evidence. A compiled file stores both in one flat record."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from duacompiler.checking.requirement import Proved, Requirement, WithinEpsilon, of_kind
from duacompiler.ir_schemas.base import Record

CONTRACT_KEY = "duac.contract"
Share = Annotated[float, Field(gt=0, lt=1)]
Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Shapes = dict[str, tuple[NonNegativeInt, ...]]


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Why a network meets its requirement, and what a later check must know to test that again.

    `source` is a hash of the source, `columns` are the names that its data had, and `sizing_rows` holds
    marks of the rows that shaped the counts.
    """

    draws: int = 1
    proved: Proved | None = None
    source: str | None = None
    columns: tuple[str, ...] = ()
    sizing_rows: str = ""
    assumed_reliable: tuple[str, ...] = ()
    tolerated_drop_rates: dict[str, tuple[float, float]] = field(default_factory=dict)


class Contract(Record):
    """The stored form. Without `epsilon`, `agreement` or `accuracy_loss`, nothing is promised.

    In version 1, `magnitudes` were the outputs' largest values, and agreement spoke of held-out rows alone.
    """

    version: Literal[1, 2] = 2
    epsilon: dict[str, Size] | None = None
    agreement: Annotated[float, Field(gt=0, le=1)] | None = None
    accuracy_loss: Annotated[float, Field(gt=0, lt=100)] | None = None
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

    @classmethod
    def of(cls, requirement: Requirement, evidence: Evidence) -> Self:
        stored = {k: v for k, v in (vars(requirement) | vars(evidence)).items() if k in cls.model_fields}
        if proved := evidence.proved:
            stored |= {"proved_bound": proved.bound, "proved_shapes": proved.shapes, "exact": proved.exact}
        return cls.model_validate(stored)

    def requirement(self) -> Requirement:
        usual = WithinEpsilon(
            delta=self.delta,
            confidence=self.confidence,
            batch=self.batch,
            box=self.box,
            shapes=self.shapes,
            class_output=self.class_output,
            magnitudes=self.magnitudes if self.version > 1 else {},
            epsilon=self.epsilon,
        )
        return of_kind(usual, self.agreement, self.accuracy_loss, new_inputs=self.version > 1)

    def evidence(self) -> Evidence:
        bound = self.proved_bound
        return Evidence(
            draws=self.draws,
            proved=None if bound is None else Proved(bound, self.proved_shapes, self.exact),
            source=self.source,
            columns=self.columns,
            sizing_rows=self.sizing_rows,
            assumed_reliable=self.assumed_reliable,
            tolerated_drop_rates=self.tolerated_drop_rates,
        )
