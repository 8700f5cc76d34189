"""Draws of a compiled file, each compared with the source on a batch of rows."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from duacompiler.checking.reference import Reference
from duacompiler.ir_schemas.base import Array
from duacompiler.runtime.draws import Steerable
from duacompiler.runtime.runner import Batching, Runner
from duacompiler.runtime.session import require_wrapping


@dataclass(frozen=True)
class Draws:
    """A row per draw. `errors` is over its batch and `row_errors` on its first row, by float output.

    `shares` holds the shares of the batch on which the top class is the source's, the class is the label,
    and the source's class is the label; NaN where there is no such thing.
    """

    errors: Array
    row_errors: Array
    shares: Array

    @classmethod
    def joined(cls, parts: "list[Draws]") -> "Draws":
        return cls(
            *(np.concatenate(column) for column in zip(*(vars(part).values() for part in parts), strict=True))
        )


@dataclass(frozen=True)
class Trial:
    """Draw `i` depends on `stream` and `i` alone, so results do not depend on who runs it.

    Its batch starts with row `i`, so that each row also gets a draw of its own. `threads` is for the
    session, where 0 leaves the choice to onnxruntime.
    """

    network: Steerable
    reference: Reference
    batching: Batching | None
    provider: str
    batch: int
    stream: int
    threads: int = 0
    key: str = field(default_factory=lambda: secrets.token_hex(16))

    def runner(self) -> Runner:
        require_wrapping(self.provider)
        return Runner(self.network.file, self.batching, self.provider, self.threads)

    def run(self, draws: Iterable[int], runner: Runner) -> Draws:
        reference, size = self.reference, len(self.reference)
        results = []
        for index in draws:
            rng = np.random.default_rng([self.stream, index])
            others = rng.choice(size - 1, min(self.batch, size) - 1, replace=False)
            rows = (index + np.concatenate([[0], 1 + others])) % size
            outputs = runner.run(reference.examples, self.network.draw(rng), rows)
            errors, shares = reference.errors(outputs, rows), np.full(3, np.nan)
            if reference.class_output:
                classes, expected = reference.classes(outputs), reference.own_classes[rows]
                sound = np.isfinite(errors).all()  # A draw with NaN or infinity agrees nowhere.
                shares[0] = sound * np.count_nonzero(classes == expected) / len(rows)
                if (labels := reference.examples.labels) is not None:
                    shares[1:] = sound * np.mean(classes == labels[rows]), np.mean(expected == labels[rows])
            results.append((errors.max(axis=0), errors[0], shares))
        return Draws(*map(np.array, zip(*results, strict=True)))
