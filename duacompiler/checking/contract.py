"""The contract, as a compiled file stores it."""

import base64
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from duacompiler.ir_schemas.base import Record

CONTRACT_KEY = "duac.contract"
Share = Annotated[float, Field(gt=0, lt=1)]
Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_MARK = 5  # Bytes kept of a row's hash: enough to set it aside, and no way to read it back.


class Contract(Record):
    """With neither `epsilon` nor `agreement`, nothing is promised and a check only reports.

    `magnitudes` are the outputs' largest on the calibration inputs, which a percentage refers to.
    `box` and `shapes` give the domain where there were no data, or where a proof covers it.
    `proved_bound` is a proof's bound on the failure probability; `exact` says that it holds at any ε.
    `sizing_rows` holds marks of the rows that shaped the counts, which no check may use.
    """

    version: Literal[1] = 1
    epsilon: dict[str, Size] | None = None
    agreement: Annotated[float, Field(gt=0, le=1)] | None = None
    magnitudes: dict[str, Size] = Field(default_factory=dict)
    delta: Share
    confidence: Share
    batch: PositiveInt
    draws: PositiveInt = 1
    proved_bound: Annotated[float, Field(ge=0, le=1)] | None = None
    exact: bool = False
    box: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    shapes: dict[str, tuple[PositiveInt, ...]] = Field(default_factory=dict)
    sizing_rows: str = Field(default="", pattern="^([A-Z2-7]{8})*$")
    assumed_reliable: tuple[str, ...] = ()
    tolerated_drop_rates: dict[str, tuple[float, float]] = Field(default_factory=dict)

    @property
    def binding(self) -> bool:
        return self.epsilon is not None or self.agreement is not None

    def unseen(self, rows: dict[bytes, int]) -> list[int]:
        """The rows, given by fingerprint, that did not shape the counts."""
        stored = base64.b32decode(self.sizing_rows)
        seen = {stored[start : start + _MARK] for start in range(0, len(stored), _MARK)}
        return [row for fingerprint, row in rows.items() if fingerprint[:_MARK] not in seen]


def row_marks(fingerprints: list[bytes]) -> str:
    return base64.b32encode(b"".join(sorted(mark[:_MARK] for mark in fingerprints))).decode()
