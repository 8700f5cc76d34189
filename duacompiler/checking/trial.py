"""Draws of a compiled file, each compared with the source on a batch of rows."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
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
    """A row per draw. `errors` is by float output, and `row_errors` also by sample, on the draw's own row.

    `shares` holds the shares of the batch on which the top class is the source's, the class is the label,
    and the source's class is the label; NaN where there is no such thing. Where draws run all rows, the
    rows of `changes` add up to the number of draws in which each row changed its class, and then, with
    labels, to the correct answers that it lost.
    """

    errors: Array
    row_errors: Array
    shares: Array
    changes: Array

    def __len__(self) -> int:
        return len(self.errors)

    @classmethod
    def scored(cls, reference: Reference, outputs: Outputs, rows: Array | None = None) -> "Draws":
        """`rows` is [draws, places], and `outputs` holds them end to end. Without it, draws ran all rows.

        A draw's last place is its own row of the second sample, if there is one, and no part of its batch.
        """
        whole, extra = rows is None, len(reference.samples) - 1
        if rows is None:
            rows = np.tile(
                np.arange(len(reference)), (len(next(iter(outputs.values()))) // len(reference), 1)
            )
        batch = slice(reference.occurring if whole else rows.shape[1] - extra)
        errors = reference.errors(outputs, rows.ravel()).reshape(*rows.shape, len(reference.floats))
        shares, changes = np.full((len(rows), 3), np.nan), np.zeros((int(whole), 2, len(reference)))
        if reference.watched:
            sound = np.isfinite(errors).all(axis=(1, 2)).reshape(-1, 1)  # A draw with NaN agrees nowhere.
            agrees = sound & reference.agrees(outputs, rows.ravel()).reshape(rows.shape)
            shares[:, 0] = agrees[:, batch].mean(axis=1)
            changes[:, 0] = np.sum(~agrees, axis=0) if whole else 0
            if reference.examples.labels is not None:
                correct = sound & reference.correct(outputs, rows.ravel()).reshape(rows.shape)
                shares[:, 1] = correct[:, batch].mean(axis=1)
                shares[:, 2] = reference.own_correct[rows[:, batch]].mean(axis=1)
                changes[:, 1] = len(rows) * reference.own_correct - correct.sum(axis=0) if whole else 0
        return cls(errors[:, batch].max(axis=1), errors[:, [0, -1][: 1 + extra]], shares, changes)

    @classmethod
    def joined(cls, parts: "list[Draws]") -> "Draws":
        found = cls(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)))
        return (
            replace(found, changes=found.changes.sum(axis=0, keepdims=True)) if len(found.changes) else found
        )


@dataclass(frozen=True)
class Trial:
    """Draw `i` depends on `stream` and `i` alone, so results do not depend on who runs it.

    It runs row `i` of each sample, so that each row also gets a draw of its own, in a random `batch` of
    rows, or without one, all rows. `threads` is for the session, where 0 leaves the choice to onnxruntime.
    With several `batches` to a draw, each is scored as a draw. They are not independent, so no check does so.
    """

    network: Steerable
    reference: Reference
    batching: Batching | None
    provider: str
    batch: int | None
    stream: int
    threads: int = 0
    batches: int = 1
    key: str = field(default_factory=lambda: secrets.token_hex(16))

    def runner(self) -> Runner:
        require_wrapping(self.provider)
        return Runner(self.network.file, self.batching, self.provider, self.threads)

    def run(self, draws: Iterable[int], runner: Runner) -> Draws:
        """Draws with small outputs are scored together, which spares most of the calls of NumPy."""
        row_bytes = sum(y[:1].nbytes for y in self.reference.outputs.values())
        size = self.batches * (self.batch or len(self.reference))
        waiting, together, parts = iter(draws), 1 + _SCORED_BYTES // (1 + size * row_bytes), []
        while runs := [self._draw(index, runner) for index in islice(waiting, together)]:
            rows = np.concatenate([rows for rows, _ in runs]) if self.batch else None
            parts.append(Draws.scored(self.reference, joined([y for _, y in runs]), rows))
        return Draws.joined(parts)

    def _draw(self, index: int, runner: Runner) -> tuple[Array | None, Outputs]:
        rng, size = np.random.default_rng([self.stream, index]), self.reference.occurring
        if not self.batch:
            return None, runner.run(self.reference.examples, self.network.draw(rng))
        own, *extra = (sample.leads[index % len(sample.leads)] for sample in self.reference.samples)
        others = rng.choice(size - 1, min(self.batches * self.batch, size) - 1, replace=False)
        rows = np.concatenate([[own], (own + 1 + others) % size, np.array(extra, np.int64)])
        return rows.reshape(self.batches, -1), runner.run(
            self.reference.examples, self.network.draw(rng), rows
        )
