"""What a user asks of a network. Each kind of requirement says what its rows and its check must be."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from duacompiler.checking.bounds import fewest_draws
from duacompiler.checking.criteria import Accuracy, Agreement, Closeness, Criterion
from duacompiler.checking.reference import Reference
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.options.networks import CheckOptions
from duacompiler.options.values import Box, Epsilon

DEFAULT_EPSILON = Epsilon(0.01, relative=True)
_PROOF_DELTA = 0.05  # Draws that only cross-check a proof are as many as this δ would take.
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Proved:
    """A proof's bound on the chance that a draw fails, for the inputs of the box that have these `shapes`.

    If `exact`, it is the chance that a draw differs from the source at all, so it holds at any ε and input.
    """

    bound: float
    shapes: Shapes = field(default_factory=dict)
    exact: bool = False


def _absolute(epsilon: Epsilon, magnitudes: dict[str, float]) -> dict[str, float]:
    return {name: epsilon.value * (size if epsilon.relative else 1) for name, size in magnitudes.items()}


@dataclass(frozen=True, kw_only=True)
class Requirement(ABC):
    """All but a share `delta` of draws must meet a criterion, and a check must show it at `confidence`.

    `box` and `shapes` give the domain where there are no data, or where a proof covers it. `magnitudes` are
    what the weights move each float output by, and `epsilon` is each one's limit, if there is one.
    With `max_growth`, sizing chooses the least ε that this many times the source's edges reach.
    """

    by_class: ClassVar[bool] = False  # Whether only classes count. Each draw then runs every held-out row.
    held_parts: ClassVar[int] = 3  # The check gets one in this many of the rows, and sizing the rest.
    check_seconds: ClassVar[float] = 3.0  # A longer check passes a smaller network.

    delta: float
    confidence: float
    batch: int
    box: Box | None = None
    shapes: Shapes = field(default_factory=dict)
    class_output: str | None = None
    magnitudes: dict[str, float] = field(default_factory=dict)
    epsilon: dict[str, float] | None = None
    max_growth: float | None = None

    @property
    def risk(self) -> float:
        return 1 - self.confidence

    @property
    def binding(self) -> bool:
        """Whether anything is promised. If not, a check only reports."""
        return True

    def with_magnitudes(self, magnitudes: dict[str, float]) -> Self:
        return replace(self, magnitudes=magnitudes)

    def units(self, rows: Reference) -> Array:
        """The unit of error of each float output: its ε, or without one, the default ε."""
        usual = {name: size or 1.0 for name, size in _absolute(DEFAULT_EPSILON, self.magnitudes).items()}
        return np.array([(self.epsilon or usual)[name] for name in rows.floats])

    def draw_rate(self, proved: Proved | None) -> float:
        """The failure rate that a check must have draws enough to show."""
        return self.delta if proved is None else max(self.delta, _PROOF_DELTA)

    def require_enough_draws(self, draws: int | None, proved: Proved | None) -> None:
        if draws and draws < (needed := fewest_draws(self.draw_rate(proved), self.risk)):
            raise DuacError(
                f"--draws {draws} cannot show delta = {self.draw_rate(proved):g} at confidence "
                f"{self.confidence:g}; that takes {needed:,}"
            )

    def require_measurable(self, rows: Reference, proved: Proved | None) -> None:
        """Refuses outputs or labels on which the criterion cannot be scored."""
        if rows.examples.labels is not None:
            _ = rows.labelled_output

    @property
    @abstractmethod
    def row_rate(self) -> float:
        """The failure rate on new inputs that held-out rows must be enough to show, without a proof."""

    @property
    @abstractmethod
    def wording(self) -> tuple[str, str]:
        """What is asked for, and how to ask for less, for a message on too few rows."""

    @abstractmethod
    def criterion(self, rows: Reference) -> Criterion: ...

    @abstractmethod
    def passing_option(self, rows: Reference, level: float) -> str:
        """The option that allows `level` times as much, rounded to the safe side."""


@dataclass(frozen=True, kw_only=True)
class WithinEpsilon(Requirement):
    """Every float output stays within its ε. `asked` becomes `epsilon` once the magnitudes are known."""

    asked: Epsilon | None = None

    @property
    def binding(self) -> bool:
        return self.epsilon is not None or self.asked is not None

    def with_magnitudes(self, magnitudes: dict[str, float]) -> Self:
        epsilon = _absolute(self.asked, magnitudes) if self.asked else self.epsilon
        return replace(self, magnitudes=magnitudes, epsilon=epsilon, asked=None)

    @property
    def row_rate(self) -> float:
        return self.delta

    @property
    def wording(self) -> tuple[str, str]:
        return f"delta = {self.delta:g} with batches of {self.batch}", "raise --delta"

    def require_measurable(self, rows: Reference, proved: Proved | None) -> None:
        if not rows.floats:
            raise DuacError(
                "the model has only label outputs, so there is no error to bound; give --agreement"
            )
        if self.epsilon is not None and self.epsilon.keys() != set(rows.floats):
            raise DuacError(f"the contract is for the outputs {list(self.epsilon)}, not {rows.floats}")
        super().require_measurable(rows, proved)

    def criterion(self, rows: Reference) -> Closeness:
        return Closeness(self.units(rows))

    def passing_option(self, rows: Reference, level: float) -> str:
        needed = self.units(rows) * level
        if len(set(self.units(rows))) == 1:
            return f"--epsilon {1.005 * needed.max():.3g}"
        sizes = np.array(list(self.magnitudes.values()))
        return f"--epsilon {100.5 * np.max(needed[sizes > 0] / sizes[sizes > 0]):.3g}%"


@dataclass(frozen=True, kw_only=True)
class _ByClass(Requirement):
    by_class = True
    held_parts = 2
    check_seconds = 12.0

    @abstractmethod
    def criterion(self, rows: Reference) -> Agreement: ...

    def require_measurable(self, rows: Reference, proved: Proved | None) -> None:
        if not rows.watched:
            which = f", which {self.class_output!r} is not" * bool(self.class_output)
            raise DuacError(
                f"{self.wording[1].split()[-1]} needs an output that is a label or a vector of class "
                f"scores{which}; use --epsilon, or name scores along a last axis with --class-output"
            )
        super().require_measurable(rows, proved)

    def _lost(self, rows: Reference, level: float) -> float:
        """The share of rows that `level` times the limit comes to."""
        criterion = self.criterion(rows)
        return level * max(criterion.changes_allowed / criterion.rows, criterion.allowed)


@dataclass(frozen=True, kw_only=True)
class KeepsClass(_ByClass):
    """A share `agreement` of the held-out rows keeps its class, and if `new_inputs`, of those too."""

    agreement: float
    new_inputs: bool = True

    @property
    def row_rate(self) -> float:
        return 1 - self.agreement if self.new_inputs else self.delta

    @property
    def wording(self) -> tuple[str, str]:
        return f"agreement {self.agreement:g} on new inputs", "lower --agreement"

    def require_measurable(self, rows: Reference, proved: Proved | None) -> None:
        super().require_measurable(rows, proved)
        if not proved and self.row_rate == 0:
            raise DuacError(
                "no number of rows shows --agreement 1 on new inputs; ask for less, or use --merge max"
            )

    def criterion(self, rows: Reference) -> Agreement:
        return Agreement(self.units(rows), 1 - self.agreement, rows.occurring, self.new_inputs)

    def passing_option(self, rows: Reference, level: float) -> str:
        return f"--agreement {max(1, math.floor(1000 * (1 - self._lost(rows, level)))) / 1000:g}"


@dataclass(frozen=True, kw_only=True)
class KeepsAccuracy(_ByClass):
    """At most `accuracy_loss` points are lost on the held-out rows, and on average on new inputs."""

    accuracy_loss: float

    @property
    def row_rate(self) -> float:
        return self.accuracy_loss / 100

    @property
    def wording(self) -> tuple[str, str]:
        return f"an accuracy loss of {self.accuracy_loss:g} on new inputs", "raise --accuracy-loss"

    def require_measurable(self, rows: Reference, proved: Proved | None) -> None:
        if rows.examples.labels is None:
            raise DuacError("a contract on accuracy needs --data with --labels")
        super().require_measurable(rows, proved)

    def criterion(self, rows: Reference) -> Accuracy:
        return Accuracy(self.units(rows), self.row_rate, rows.occurring)

    def passing_option(self, rows: Reference, level: float) -> str:
        return f"--accuracy-loss {min(9999, math.ceil(1e4 * self._lost(rows, level))) / 100:g}"


def requirement_of(
    options: CheckOptions, epsilon: Epsilon | None = None, max_growth: float | None = None
) -> Requirement:
    """The kind that the options ask for. `epsilon` stands in where they ask for none."""
    usual = WithinEpsilon(
        delta=options.delta,
        confidence=options.confidence,
        batch=options.batch,
        box=options.range,
        shapes=options.shape,
        class_output=options.class_output,
        asked=options.epsilon or epsilon,
        max_growth=max_growth,
    )
    return of_kind(usual, options.agreement, options.accuracy_loss)


def of_kind(
    usual: WithinEpsilon, agreement: float | None, accuracy_loss: float | None, new_inputs: bool = True
) -> Requirement:
    """The requirement that these limits state, with all else as in `usual`."""
    shared = {name: getattr(usual, name) for name in Requirement.__dataclass_fields__ if name in vars(usual)}
    if accuracy_loss is not None:
        return KeepsAccuracy(**shared, accuracy_loss=accuracy_loss)
    return usual if agreement is None else KeepsClass(**shared, agreement=agreement, new_inputs=new_inputs)
