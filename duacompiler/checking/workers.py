"""Where a trial's draws run: in this thread, in several, or on an executor."""

import os
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise, takewhile
from threading import Event, local
from typing import Any

from duacompiler.boundary import quiet
from duacompiler.checking.trial import Draws, Trial
from duacompiler.ir_schemas.errors import DuacError

_IN_FLIGHT = 64
_MOST_THREADS = 8  # Beyond these, the Python around each draw is the bottleneck.
_FEW_DRAWS = 50  # Fewer do not repay a session per thread.
_QUICK_SECONDS = 0.1  # A model that loads and runs within this is small enough for a session per thread.
_worker = local()


def run_draws(trial: Trial, draws: int, executor: Executor | None = None) -> Generator[Draws, None, None]:
    """The draws in order, in chunks that depend only on their number. Closing the generator ends the work."""
    step = min(max(draws // 64, 4), 4096)
    chunks = (range(*ends) for ends in pairwise([0, *range(1, draws, step), draws]))
    if executor:
        yield from _on_executor(trial, chunks, executor)
        return
    start, runner = time.perf_counter(), trial.runner()
    first = trial.run(next(chunks), runner)
    quick = time.perf_counter() - start < _QUICK_SECONDS
    yield first
    cores = int(os.environ.get("ORT_INTRA_OP_NUM_THREADS") or 0) or os.cpu_count() or 1
    if quick and cores > 1 and draws >= _FEW_DRAWS and trial.provider == "cpu":
        # onnxruntime cannot spread small operators over cores, but whole draws spread well.
        threads = min(cores, _MOST_THREADS)
        yield from _in_threads(replace(trial, threads=cores // threads), chunks, threads)
    else:
        yield from (trial.run(chunk, runner) for chunk in chunks)


def _in_threads(trial: Trial, chunks: Iterable[range], threads: int) -> Iterator[Draws]:
    ended = Event()
    with ThreadPoolExecutor(threads) as pool:
        try:
            yield from _on_executor(trial, (takewhile(lambda _: not ended.is_set(), c) for c in chunks), pool)
        finally:
            ended.set()


def _on_executor(trial: Trial, chunks: Iterable[Iterable[int]], executor: Executor) -> Iterator[Draws]:
    # An executor that can hold data for many tasks, as ours for Dask can, gets the trial only once.
    shared: Any = executor.share(trial) if hasattr(executor, "share") else trial
    pending: deque[Future[Draws]] = deque()
    try:
        for chunk in chunks:
            pending.append(executor.submit(_on_worker, shared, chunk))
            if len(pending) >= _IN_FLIGHT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except (BrokenExecutor, CancelledError) as error:
        raise DuacError("the cluster or executor stopped during the check; start it again") from error
    except ImportError as error:
        raise DuacError(
            f"a worker cannot run the check ({error}); install this release of duacompiler on every worker"
        ) from error
    finally:
        for future in pending:
            future.cancel()


@quiet()
def _on_worker(trial: Trial, draws: Iterable[int]) -> Draws:
    """Keeps the latest trial's session, so that a worker loads the model once."""
    if getattr(_worker, "key", None) != trial.key:
        _worker.runner, _worker.key = trial.runner(), trial.key
    return trial.run(draws, _worker.runner)
