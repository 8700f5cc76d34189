"""Filter blocks: which weights fail together, by what fault model, and with what redundancy."""

import math
from typing import Annotated, Self, get_args

import numpy as np
from pydantic import Field, PositiveInt, field_validator, model_validator

from duacompiler.ir_schemas.base import Array, Record, broadcasts
from duacompiler.ir_schemas.crossbar import Cells, Crossbar
from duacompiler.ir_schemas.faults import FaultModel, Independent, Joint, Multipliers, Uncertain
from duacompiler.ir_schemas.redundancy import Copies, Gated, Grid, Max, Mean
from duacompiler.ir_schemas.repair import Repaired, RepairedCrossbar

# The kinds that a saved file can hold
Law = Independent | Uncertain | Joint | Multipliers | Cells
AnyRedundancy = Mean | Grid | Max | Gated | Crossbar | Repaired | RepairedCrossbar


class FilterBlocks(Record):
    """The filters of an edge: a partition of its weights into blocks, a fault model, and a redundancy.

    The blocks form a grid of `shape`, which broadcasts against the weight. For any other partition the
    grid is flat, and `index` gives the block of each weight. Edges with one `identity` read the same draw.
    `by_unit` says that the blocks are the edge's input units, as in node dropout.
    """

    identity: str
    shape: tuple[PositiveInt, ...]
    index: Array | None = None
    by_unit: bool = False
    law: Annotated[Law, Field(discriminator="kind")]
    redundancy: Annotated[AnyRedundancy, Field(discriminator="kind")] = Mean()

    @field_validator("law", mode="before")
    @classmethod
    def _tabulate(cls, law: object) -> object:
        return as_law(law) if isinstance(law, FaultModel) else law

    @model_validator(mode="after")
    def _check(self) -> Self:
        per_block = [self.scale, self.law.mean, self.copies.rungs]
        if not all(broadcasts(np.shape(values), self.shape) for values in per_block if values is not None):
            raise ValueError(f"rates, scales and counts must fit the blocks' shape {self.shape}")
        if self.index is not None and not (
            len(self.shape) == 1
            and self.index.dtype.kind in "iu"
            and 0 <= self.index.min() <= self.index.max() < self.blocks
        ):
            raise ValueError(f"a partition must number its blocks from 0 to {self.blocks - 1}")
        if not self.law.independent and (self.shape != self.law.mean.shape or self.copies.rungs is not None):
            raise ValueError("a joint law needs one bit per block, and one count for all")
        self.redundancy.check(self)
        return self

    @property
    def blocks(self) -> int:
        return math.prod(self.shape)

    @property
    def copies(self) -> Copies:
        return self.redundancy.copies

    @property
    def scale(self) -> float | Array:
        return self.redundancy.scale

    @property
    def single(self) -> bool:
        """Whether each block is just one filter, as before any construction."""
        return self.redundancy.plain

    @property
    def reliable(self) -> bool:
        """Whether no block ever drops. Such blocks are only a partition for an ensemble's masks."""
        return self.law.reliable

    def averaged(self, copies: Copies) -> Self:
        """The mean of `copies`, scaled so that each block keeps its weights on average.

        Where the faults are uncertain no fixed scale does that, so each draw measures its own.
        """
        if len(self.law.scenarios()) > 1:
            return self.replace(redundancy=Mean(copies=copies, gain=True))
        scale = 1 / self.law.mean
        return self.replace(redundancy=Mean(copies=copies, scale=scale if np.ndim(scale) else float(scale)))

    def spread(self, per_block: Array) -> Array:
        """Values per block, rearranged to broadcast against the weight."""
        if self.index is None:
            return per_block
        return np.asarray(np.broadcast_to(per_block, self.shape)[self.index])


def as_law(faults: FaultModel) -> Law:
    """A fault model in a form that a file can hold: itself if it is one of ours, and else its table."""
    return faults if isinstance(faults, Law) and type(faults) in get_args(Law) else Multipliers.of(faults)
