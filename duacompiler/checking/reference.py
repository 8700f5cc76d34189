"""What the user's own file computes on some examples, and how far a draw is from that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.runner import Outputs


@dataclass(frozen=True)
class Reference:
    examples: Examples
    outputs: Outputs

    def __post_init__(self) -> None:
        for name in self.floats:
            if not np.isfinite(self.outputs[name]).all():
                raise DuacError(
                    f"the source's own output {name!r} is NaN or infinite on some inputs, so nothing can "
                    "stay close to it; give --data or a --range on which it is finite"
                )

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, rows: Array | slice) -> "Reference":
        return Reference(self.examples[rows], {name: y[rows] for name, y in self.outputs.items()})

    @cached_property
    def floats(self) -> list[str]:
        return [name for name, y in self.outputs.items() if y.dtype.kind == "f"]

    def by_output(self, values: Array) -> dict[str, float]:
        return dict(zip(self.floats, values.tolist(), strict=True))

    def magnitudes(self) -> dict[str, float]:
        return {name: float(np.abs(self.outputs[name]).max(initial=0)) for name in self.floats}

    @cached_property
    def class_output(self) -> str | None:
        """The output that gives an example's class: a label if there is one, else a vector of scores."""
        labels = [k for k, y in self.outputs.items() if k not in self.floats and y[0].size == 1]
        scores = [
            k for k in self.floats if 1 < self.outputs[k][0].size == max(self.outputs[k].shape[1:], default=0)
        ]
        return next(iter(labels + scores), None)

    def classes(self, outputs: Outputs) -> Array:
        assert self.class_output is not None
        y = outputs[self.class_output].reshape(len(outputs[self.class_output]), -1)
        return np.asarray(y.argmax(axis=1) if y.dtype.kind == "f" else y[:, 0])

    @cached_property
    def own_classes(self) -> Array:
        return self.classes(self.outputs)

    def errors(self, outputs: Outputs, rows: Array | slice) -> Array:
        """The largest error of each row and float output. NaN counts as an infinite error."""
        columns = []
        for name in self.floats:
            found, expected = outputs[name], self.outputs[name][rows]
            if found.shape != expected.shape:
                raise DuacError(f"the output {name!r} has another shape than the source's")
            with np.errstate(invalid="ignore"):
                gaps = np.abs(np.subtract(found, expected, dtype=np.float64))
            columns.append(gaps.reshape(len(gaps), -1).max(axis=1, initial=0))
        errors = np.array(columns).T if columns else np.zeros((len(next(iter(outputs.values()))), 0))
        return np.where(np.isnan(errors), np.inf, errors)

    def worst_errors(self, outputs: Outputs) -> dict[str, float]:
        """By float output, the largest error on any row."""
        return self.by_output(self.errors(outputs, slice(None)).max(axis=0))
