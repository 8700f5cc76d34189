"""What the user's own file computes on some examples, and how far a draw is from that."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.runner import Outputs, joined


@dataclass(frozen=True)
class Sample:
    """Rows that are evidence about new inputs. Row `rows[k]` is of `groups[k]`, and a group counts once."""

    rows: Array
    groups: Array

    @classmethod
    def of(cls, size: int) -> "Sample":
        return cls(np.arange(size), np.arange(size))

    @cached_property
    def leads(self) -> Array:
        """The first row of each group."""
        return np.asarray(self.rows[np.sort(np.unique(self.groups, return_index=True)[1])])

    def means(self, by_row: Array) -> Array:
        """The mean of a value over each group."""
        which = np.unique(self.groups, return_inverse=True)[1]
        return np.asarray(np.bincount(which, by_row[self.rows]) / np.bincount(which))


@dataclass(frozen=True)
class Reference:
    """`class_output` names the one output that gives an example's class, where the user chose one.

    `dealt` says how the rows count as evidence: see `samples`.
    """

    examples: Examples
    outputs: Outputs
    class_output: str | None = None
    dealt: tuple[Sample, ...] = ()

    def __post_init__(self) -> None:
        for name in self.floats:
            if np.isnan(y := self.outputs[name]).any() or (y.size and np.isinf(y).all()):
                raise DuacError(
                    f"the source's own output {name!r} is NaN or infinite on some inputs, so nothing can "
                    "stay close to it; give --data or a --range on which it is finite"
                )
        if self.class_output not in (None, *self.outputs):
            raise DuacError(
                f"--class-output {self.class_output!r} is no output; the outputs are {list(self.outputs)}"
            )

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, rows: Array | slice) -> "Reference":
        outputs = {name: y[rows] for name, y in self.outputs.items()}
        return replace(self, examples=self.examples[rows], outputs=outputs, dealt=())

    def __add__(self, other: "Reference") -> "Reference":
        outputs = joined([self.outputs, other.outputs])
        return replace(self, examples=self.examples + other.examples, outputs=outputs, dealt=())

    @cached_property
    def samples(self) -> tuple[Sample, ...]:
        """The leading rows, as they occur; and if those differ, distinct rows that sizing never saw."""
        return self.dealt or (Sample.of(len(self)),)

    @property
    def occurring(self) -> int:
        return len(self.samples[0].rows)

    @property
    def independent(self) -> int:
        """The observations behind the weakest of the bounds on new inputs."""
        return min(len(sample.leads) for sample in self.samples)

    @cached_property
    def floats(self) -> list[str]:
        return [name for name, y in self.outputs.items() if y.dtype.kind == "f"]

    def by_output(self, values: Array) -> dict[str, float]:
        return dict(zip(self.floats, values.tolist(), strict=True))

    def magnitudes(self) -> dict[str, float]:
        sizes = (np.abs(self.outputs[name]) for name in self.floats)
        return self.by_output(np.array([y.max(initial=0, where=np.isfinite(y)) for y in sizes], np.float64))

    @cached_property
    def watched(self) -> list[str]:
        """The outputs that give an example's class: labels, and vectors of scores."""

        def has_class(name: str, y: Array) -> bool:
            if name not in self.floats:
                return bool(y.size)
            scores = max(y.shape[1:], default=0)
            return scores > 1 and (y[0].size == scores or (name == self.class_output and y.shape[-1] > 1))

        return [k for k, y in self.outputs.items() if self.class_output in (None, k) and has_class(k, y)]

    def _classes(self, outputs: Outputs, name: str) -> Array:
        """[rows, places]. Scores for several places, such as tokens, have their classes on the last axis."""
        y = outputs[name]
        if name in self.floats:
            y = y.reshape(len(y), -1, next(size for size in reversed(y.shape) if size > 1)).argmax(axis=2)
        return y.reshape(len(y), -1)

    @cached_property
    def _own_classes(self) -> dict[str, Array]:
        return {name: self._classes(self.outputs, name) for name in self.watched}

    def agrees(self, outputs: Outputs, rows: Array | slice) -> Array:
        """Whether each row has the source's class in every watched output."""
        own = self._own_classes
        return np.asarray(
            np.all([(self._classes(outputs, k) == own[k][rows]).all(axis=1) for k in own], axis=0)
        )

    @cached_property
    def labelled_output(self) -> str:
        """The watched output that the labels belong to: of those that can give them, the most accurate."""
        labels, own = self.examples.labels, self._own_classes
        assert labels is not None
        if not (single := [name for name in own if own[name].shape[1] == 1]):
            raise DuacError("--labels needs an output that is a label or a vector of class scores")
        classes = {name: self.outputs[name][0].size for name in single if name in self.floats}
        fitting = [
            name
            for name in single
            if (labels.dtype.kind == "U") == (own[name].dtype.kind == "U")
            and (name not in classes or 0 <= labels.min() <= labels.max() < classes[name])
        ]
        if not fitting:
            numbers = single[0] in classes
            expected = (
                f"numbers from 0 to {classes[single[0]] - 1}" if numbers else "values like the model's own"
            )
            raise DuacError(f"--labels expects {expected}, not such as {max(labels.tolist())!r}")
        return max(fitting, key=lambda name: np.count_nonzero(own[name][:, 0] == labels))

    def correct(self, outputs: Outputs, rows: Array | slice) -> Array:
        """Whether each row's class is its label."""
        assert self.examples.labels is not None
        return np.asarray(self._classes(outputs, self.labelled_output)[:, 0] == self.examples.labels[rows])

    @cached_property
    def own_correct(self) -> Array:
        return self.correct(self.outputs, slice(None))

    def errors(self, outputs: Outputs, rows: Array | slice) -> Array:
        """The largest error by row and float output. Equal infinities match, and NaN is infinitely off."""
        columns = []
        for name in self.floats:
            found, expected = outputs[name], self.outputs[name][rows]
            if found.shape != expected.shape:
                raise DuacError(f"the output {name!r} has another shape than the source's")
            with np.errstate(invalid="ignore"):
                gaps = np.abs(np.subtract(found, expected, dtype=np.float64))
            gaps[found == expected] = 0
            columns.append(gaps.max(axis=tuple(range(1, gaps.ndim)), initial=0))
        errors = np.array(columns).T if columns else np.zeros((len(next(iter(outputs.values()))), 0))
        return np.where(np.isnan(errors), np.inf, errors)

    def worst_errors(self, outputs: Outputs) -> dict[str, float]:
        """By float output, the largest error on any row."""
        return self.by_output(self.errors(outputs, slice(None)).max(axis=0))
