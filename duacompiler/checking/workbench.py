"""A source model, set up to be compared with compiled ones."""

from concurrent.futures import Executor
from contextlib import closing

from duacompiler.checking.check import Check
from duacompiler.checking.reference import Reference, Sample
from duacompiler.checking.trial import Draws, Trial
from duacompiler.checking.workers import run_draws
from duacompiler.progress import progress
from duacompiler.runtime.batching import find_batching
from duacompiler.runtime.draws import Steerable
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.runner import Outputs, Runner
from duacompiler.runtime.surgery import with_open_batch
from duacompiler.seeds import stream


class Workbench:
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

    def draws(self, file: OnnxFile, rows: Reference, batch: int | None, count: int, label: str) -> Draws:
        """Some draws, all kept. Sizing and reports use these."""
        chunks, kept = run_draws(self._trial(file, rows, batch, label), count), []
        with closing(chunks), progress(label.capitalize(), count) as advance:
            for chunk in chunks:
                kept.append(chunk)
                advance(len(chunk.errors))
        return Draws.joined(kept)

    def check(self, file: OnnxFile, rows: Reference, batch: int | None, check: Check, label: str) -> Check:
        count = check.batches.planned
        chunks = run_draws(self._trial(file, rows, batch, label), count, self.executor)
        with closing(chunks), progress("Checking", count) as advance:
            for chunk in chunks:
                advance(len(chunk.errors))
                if not check.add(chunk):
                    break
        return check

    def outputs(self, file: OnnxFile, rows: Reference) -> Outputs:
        """The outputs of a deterministic file."""
        return Runner(file, self.batching, self.provider).run(rows.examples)
