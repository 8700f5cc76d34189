"""Draws of a compiled file, each compared with the source on a batch of rows."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from itertools import islice

import numpy as np

from duacompiler.checking.reference import Reference
from duacompiler.ir_schemas.base import Array
from duacompiler.runtime.draws import Steerable
from duacompiler.runtime.runner import Batching, Outputs, Runner, joined
from duacompiler.runtime.session import require_wrapping

_SCORED_BYTES = 2**18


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
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)))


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
        """Draws with small outputs are scored together, which spares most of the calls of NumPy."""
        row_bytes = sum(y[:1].nbytes for y in self.reference.outputs.values())
        waiting, together = iter(draws), 1 + _SCORED_BYTES // (1 + self.batch * row_bytes)
        parts = []
        while runs := [self._draw(index, runner) for index in islice(waiting, together)]:
            parts.append(self._scored(np.array([rows for rows, _ in runs]), joined([y for _, y in runs])))
        return Draws.joined(parts)

    def _draw(self, index: int, runner: Runner) -> tuple[Array, Outputs]:
        rng, size = np.random.default_rng([self.stream, index]), len(self.reference)
        others = rng.choice(size - 1, min(self.batch, size) - 1, replace=False)
        rows = (index + np.concatenate([[0], 1 + others])) % size
        return rows, runner.run(self.reference.examples, self.network.draw(rng), rows)

    def _scored(self, rows: Array, outputs: Outputs) -> Draws:
        """`rows` is [draws, batch], and `outputs` holds them end to end."""
        reference, shares = self.reference, np.full((len(rows), 3), np.nan)
        errors = reference.errors(outputs, rows.ravel()).reshape(*rows.shape, len(reference.floats))
        if reference.class_output:
            classes, expected = reference.classes(outputs).reshape(rows.shape), reference.own_classes[rows]
            sound = np.isfinite(errors).all(axis=(1, 2))  # A draw with NaN or infinity agrees nowhere.
            shares[:, 0] = sound * np.mean(classes == expected, axis=1)
            if (labels := reference.examples.labels) is not None:
                shares[:, 1] = sound * np.mean(classes == labels[rows], axis=1)
                shares[:, 2] = np.mean(expected == labels[rows], axis=1)
        return Draws(errors.max(axis=1), errors[:, 0], shares)
