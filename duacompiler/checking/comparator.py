"""Runs compiled networks beside their source, and compares the outputs."""

from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace

from duacompiler.checking.check import Check
from duacompiler.checking.criteria import Plan
from duacompiler.checking.reference import Reference, Sample
from duacompiler.checking.requirement import Requirement
from duacompiler.checking.trial import Draws, Trial
from duacompiler.checking.workers import run_draws
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.traversal import map_edges
from duacompiler.progress import progress
from duacompiler.runtime.batching import find_batching
from duacompiler.runtime.draws import Steerable
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.runner import Outputs, Runner
from duacompiler.runtime.surgery import with_open_batch
from duacompiler.seeds import stream


class Comparator:
    """Each use of it has a label, which with `seed` chooses its draws."""

    def __init__(
        self,
        source: OnnxFile,
        examples: Examples,
        provider: str,
        seed: int,
        executor: Executor | None = None,
        class_output: str | None = None,
    ) -> None:
        self.provider, self.seed, self.executor, self._class_output = provider, seed, executor, class_output
        self.batching = find_batching(source, examples, provider)
        # The reference is the user's file as it stands, even where a compiled one runs in larger batches.
        as_it_is = self.batching is not None and with_open_batch(source, self.batching.inputs) is source
        self._source = Runner(source, self.batching if as_it_is else None, provider)

    def reference(self, examples: Examples, dealt: tuple[Sample, ...] = ()) -> Reference:
        return Reference(examples, self._source.run(examples), self._class_output, dealt)

    def _trial(self, file: OnnxFile, rows: Reference, batch: int | None, label: str) -> Trial:
        return Trial(Steerable.of(file), rows, self.batching, self.provider, batch, stream(self.seed, label))

    def draws(
        self, file: OnnxFile, rows: Reference, batch: int | None, count: int, label: str, batches: int = 1
    ) -> Draws:
        """Some draws, all kept. Sizing and reports use these. See `Trial` for `batches`."""
        chunks, kept = run_draws(replace(self._trial(file, rows, batch, label), batches=batches), count), []
        with closing(chunks), progress(label.capitalize(), count) as advance:
            for chunk in chunks:
                kept.append(chunk)
                advance(len(chunk) // batches)
        return Draws.joined(kept)

    def check(
        self, files: Iterable[OnnxFile], rows: Reference, requirement: Requirement, plan: Plan, label: str
    ) -> Check:
        """The weakest of the checks of a network's scenarios. All must pass, so each takes all the risk."""
        checks = []
        for file in files:
            check = Check(requirement.criterion(rows), plan, rows, requirement.binding)
            trial = self._trial(file, rows, check.criterion.batch(requirement.batch), label)
            chunks = run_draws(trial, plan.draws, self.executor)
            with closing(chunks), progress("Checking", plan.draws) as advance:
                for chunk in chunks:
                    advance(len(chunk.errors))
                    if not check.add(chunk):
                        break
            checks.append(check)
            if requirement.binding and not check.passed:
                break
        else:
            check = max(checks, key=Check.passing_level)
        check.corners = checks
        return check

    def outputs(self, file: OnnxFile, rows: Reference) -> Outputs:
        """The outputs of a deterministic file."""
        return Runner(file, self.batching, self.provider).run(rows.examples)

    def mean_mode(self, model: Model, rows: Reference) -> Outputs:
        """The outputs with every filter at its mean."""
        return self.outputs(export_model(map_edges(model, _one_vertex), "mean"), rows)


def _one_vertex(edge: Edge) -> Edge:
    """In mean mode all vertices of a level are equal."""
    if edge.wiring is None:
        return edge
    return edge.replace(
        wiring=None, filters=edge.filters and edge.filters.replace(shape=edge.filters.shape[2:])
    )
