"""Timing, tables, and the real models that the benchmarks share."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).parent.parent
SCRATCH = ROOT / "build" / "benchmarks"
DUAC = (sys.executable, "-m", "duacompiler")
CROSSBAR = {"drop_rate": "0.06..0.12", "stuck_on": "0.012..0.0233", "noise": 0.05, "levels": 32}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "ORT_INTRA_OP_NUM_THREADS": "1"}


class Usage(NamedTuple):
    """The CPU time and the peak memory of a command, and the words that it printed."""

    seconds: float
    gigabytes: float
    printed: list[bytes]


def scratch(name: str) -> Path:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    return SCRATCH / name


def manifest() -> dict[str, dict]:
    if "DUAC_MODELS" not in os.environ:
        raise SystemExit("Set DUAC_MODELS to the folder of real models.")
    return json.loads(Path(os.environ["DUAC_MODELS"], "manifest.json").read_text())


def release_command() -> Path:
    if "DUAC_BEFORE" not in os.environ:
        raise SystemExit("Set DUAC_BEFORE to the duac command of the release to compare with.")
    return Path(os.environ["DUAC_BEFORE"])


def sizing_models() -> dict[str, dict]:
    return {name: entry for name, entry in manifest().items() if "sizing" in entry}


def digit_models() -> list[str]:
    return [name for name, entry in sizing_models().items() if entry["inputs"]["kind"] == "mnist"]


def one_point() -> dict:
    """The contract that lets a model of digits lose one point of accuracy."""
    return {"labels": np.load(Path(os.environ["DUAC_MODELS"], "mnist.npz"))["labels"], "accuracy_loss": 1}


def real_model(name: str) -> tuple[Path, Path | None]:
    """A model, and a file of real inputs for it if there are some."""
    data = scratch(f"{name}.npy") if "inputs" in manifest()[name] else None
    folder = Path(os.environ["DUAC_MODELS"])
    if data and not data.exists():
        subprocess.run([sys.executable, folder / "inputs.py", name, data], check=True)
    return folder / f"{name}.onnx", data


def seconds(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    call()
    return clock() - start


def side_by_side(
    calls: Sequence[Callable[[], object]],
    rounds: int,
    each: float,
    clock: Callable[[], float] = time.perf_counter,
) -> list[list[float]]:
    """Each call's seconds by round. They take turns, after a pause in which idle threads fall asleep."""
    for call in (*calls, *calls):  # A session's first two runs lay out its memory.
        call()
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, found in zip(calls, times, strict=True):
            time.sleep(0.1)
            turn: list[float] = []
            while sum(turn) < each:
                turn.append(seconds(call, clock))
            found.append(statistics.median(turn))
    return times


def process(*command: object) -> Usage:
    """Runs a command, which must succeed, on one thread."""
    # A child's peak starts from its parent's size, so a small process stands between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(sum(used[:2]), used.ru_maxrss)"
    )
    words = [sys.executable, "-c", measure, *map(str, command)]
    *printed, elapsed, peak = subprocess.check_output(words, env=os.environ | ONE_THREAD).split()
    return Usage(float(elapsed), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9, printed)


def line(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Prints a table as its rows arrive, and returns it."""
    lines = [line(header), "|---|" + "--:|" * (len(header) - 1)]
    print(*lines, sep="\n", flush=True)
    for cells in rows:
        lines.append(line(cells))
        print(lines[-1], flush=True)
    print()
    return "\n".join(lines)


def write_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Prints a table, and puts it in place of the one in docs/growth.md that has the same header."""
    found, page = table(header, rows), ROOT / "docs" / "growth.md"
    old = rf"(?m)^{re.escape(line(header))}\n(\|.*\n)*"
    text, count = re.subn(old, lambda _: found + "\n", page.read_text("utf-8"))
    if count != 1:
        raise SystemExit(f"{page} must have one table with this header, and has {count}.")
    page.write_text(text, "utf-8")
