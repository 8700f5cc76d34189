"""Fault models: what can happen to one copy of a weight, how likely that is, and how sure we are of it."""

import math
from abc import abstractmethod
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from duacompiler.ir_schemas.base import Array, Record
from duacompiler.ir_schemas.subsets import subset_bits
from duacompiler.ir_schemas.wording import span

# The sampler's probabilities are multiples of 2^-31, which is within 0.3% of any rate from here on.
SMALLEST_RATE = 1e-7
MAX_JOINT_BLOCKS = 12
MAX_OUTCOMES = 1000


class FaultModel(Record):
    """Each copy is multiplied by a random number, its *filter*. A new kind defines `outcomes`."""

    independent: ClassVar[bool] = True

    @abstractmethod
    def outcomes(self) -> tuple[Array, Array]:
        """The values that a filter can take, and their chances. Chances by block have leading axes."""

    def scenarios(self) -> "tuple[FaultModel, ...]":
        """The faults that a check must pass under, the harshest first."""
        return (self,)

    @property
    def mean(self) -> Array:
        values, chances = self.outcomes()
        return np.asarray(chances @ values)

    @property
    def variance(self) -> Array:
        values, chances = self.outcomes()
        return np.asarray(np.sum(chances * (values - self.mean[..., None]) ** 2, axis=-1))

    @property
    def odds(self) -> Array:
        """The variance of one filter that is rescaled to a mean of 1. For drops that is `p/q`."""
        return np.asarray(self.variance / self.mean**2)

    @property
    def rate(self) -> float:
        """The share of copies that do not work."""
        values, chances = self.outcomes()
        return float(np.mean(chances[..., values != 1].sum(axis=-1)))

    @property
    def reliable(self) -> bool:
        return self.rate == 0

    @property
    def only_drops(self) -> bool:
        return bool(np.isin(self.outcomes()[0], (0, 1)).all())

    @property
    def uniform(self) -> bool:
        """Whether all copies of all blocks are independent, and have one law."""
        return self.independent and self.outcomes()[1].ndim == 1

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """The filters of `size` copies of a uniform law."""
        return draw_outcomes(*self.outcomes(), rng, size)

    def shifted(self, shift: float) -> "FaultModel":
        """The same faults on hardware that drops a further share `shift` of all copies, or fewer."""
        values, chances = self.outcomes()
        dropped = float(chances[values == 0].sum())
        moved = float(moved_rate(dropped, shift))
        kept = chances[values != 0] * (1 - moved) / (1 - dropped)
        return Multipliers(values=np.append(values[values != 0], 0), chances=np.append(kept, moved))

    def describe(self) -> str:
        return f"{type(self).__name__} at a rate of {self.rate:.6g}"


def draw_outcomes(values: Array, chances: Array, rng: np.random.Generator, size: int) -> Array:
    words = rng.integers(0, 2**32, size, np.uint32)
    ends = np.minimum(np.rint(np.cumsum(chances[:-1]) * 2**32), 2**32 - 1).astype(np.uint32)
    if len(values) <= 3 and np.all(np.diff(values) == 1):  # Several times quicker than a search
        return np.asarray(sum((words >= end for end in ends), np.float32(values[0])), np.float32)
    return np.asarray(values.astype(np.float32)[ends.searchsorted(words, "right")])


def moved_rate(rate: float | Array, shift: float) -> Array:
    return np.asarray(np.clip(rate + shift, SMALLEST_RATE, 1 - SMALLEST_RATE))


def require_rate(rate: float | Array, what: str = "a drop rate") -> None:
    if not np.all((rate == 0) | ((rate >= SMALLEST_RATE) & (rate <= 1 - SMALLEST_RATE))):
        raise ValueError(f"{what} must be 0, or between {SMALLEST_RATE:g} and 1 - {SMALLEST_RATE:g}")


def _require_chances(chances: Array, what: str) -> None:
    if not (np.all(chances >= 0) and math.isclose(chances.sum(), 1, abs_tol=1e-9)):
        raise ValueError(f"{what} must be probabilities that sum to 1")


def _drops(rate: float | Array) -> tuple[Array, Array]:
    rates = np.asarray(rate, np.float64)
    return np.array([0.0, 1.0]), np.stack([rates, 1 - rates], axis=-1)


class Independent(FaultModel):
    """Every copy drops on its own, at one rate or at a rate per block."""

    kind: Literal["independent"] = "independent"
    drop_rate: float | Array

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_rate(self.drop_rate)
        return self

    def outcomes(self) -> tuple[Array, Array]:
        return _drops(self.drop_rate)

    def shifted(self, shift: float) -> FaultModel:
        rate = moved_rate(self.drop_rate, shift)
        return Independent(drop_rate=rate if rate.ndim else float(rate))

    def describe(self) -> str:
        return f"drop rate {span(self.drop_rate)}"


class Uncertain(Independent):
    """Every copy drops on its own, at a rate anywhere from `lowest` to `drop_rate`.

    Draws are at the highest.
    """

    kind: Literal["uncertain"] = "uncertain"  # type: ignore[assignment]
    drop_rate: float
    lowest: float

    @model_validator(mode="after")
    def _check_interval(self) -> Self:
        require_rate(self.lowest)
        if self.lowest >= self.drop_rate:
            raise ValueError("an interval's low end must be below its high end")
        return self

    def scenarios(self) -> tuple[FaultModel, ...]:
        return Independent(drop_rate=self.drop_rate), Independent(drop_rate=self.lowest)

    def describe(self) -> str:
        return f"drop rate anywhere in {self.lowest:.6g}..{self.drop_rate:.6g}"


class Joint(FaultModel):
    """Dependent blocks: `table[s]` is the chance of the state whose bit `i` says that block `i` is on."""

    independent = False

    kind: Literal["joint"] = "joint"
    table: Array

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.table.shape != (2**self.blocks,) or not 0 < self.blocks <= MAX_JOINT_BLOCKS:
            raise ValueError(f"a joint table has 2^r entries, for 1 to {MAX_JOINT_BLOCKS} blocks")
        _require_chances(self.table, "a joint table's entries")
        if self.table[-1] == 0:
            raise ValueError("the state with every block on must have a positive probability")
        return self

    @property
    def blocks(self) -> int:
        return self.table.size.bit_length() - 1

    @property
    def reliable(self) -> bool:
        return False

    def outcomes(self) -> tuple[Array, Array]:
        return _drops(self.table @ ~subset_bits(self.blocks))

    def shifted(self, shift: float) -> FaultModel:
        """More drops switch each block off on its own, and fewer switch it on."""
        table = self.table.astype(np.float64)
        for bit, keep in enumerate(self.mean):
            states, source = table.reshape(-1, 2, 1 << bit), int(shift > 0)
            moving = states[:, source] * min(
                1 - SMALLEST_RATE, abs(shift) / ((keep if source else 1 - keep) or 1)
            )
            states[:, source] -= moving
            states[:, 1 - source] += moving
        return Joint(table=table)

    def describe(self) -> str:
        return "joint law"


class Multipliers(FaultModel):
    """Any fault model as its table. The IR keeps a user's own in this form, so its files need no code."""

    kind: Literal["multipliers"] = "multipliers"
    name: str = "multipliers"
    values: Array
    chances: Array
    corners: "tuple[Multipliers, ...]" = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (
            self.values.shape != self.chances.shape
            or not self.values.ndim == 1 <= self.values.size <= MAX_OUTCOMES
        ):
            raise ValueError(f"a fault model has 1 to {MAX_OUTCOMES} values, each with one chance")
        _require_chances(self.chances, "a fault model's chances")
        if not 0 < self.mean < np.inf:
            raise ValueError("a filter must have a positive, finite mean, or no copies can make up for it")
        return self

    @classmethod
    def of(cls, law: FaultModel, with_scenarios: bool = True) -> "Multipliers":
        values, chances = (np.asarray(part, np.float64) for part in law.outcomes())
        others = law.scenarios() if with_scenarios else ()
        corners = [cls.of(other, False) for other in others if len(others) > 1 or other is not law]
        return cls(name=type(law).__name__, values=values, chances=chances, corners=tuple(corners))

    def outcomes(self) -> tuple[Array, Array]:
        return self.values, self.chances

    def scenarios(self) -> tuple[FaultModel, ...]:
        return self.corners or (self,)

    def describe(self) -> str:
        return f"{self.name} with mean {self.mean:.6g} and variance {self.variance:.6g}"
