"""Default compiles of the real models, beside those of the release that DUAC_BEFORE names."""

import json
import os
import resource
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.common import DUAC, manifest, real_model, scratch, table
from benchmarks.models import resnet

HEADER = ["Model", "Release 0.1.0", "Now", "Speed-up", "Growth"]
NEED_OPTIONS = {"rl_mlagents_volleyball", "vad_lstm_if"}  # No default compile takes these.


def compiled(command: Sequence[str], path: Path, data: Path | None) -> tuple[float, float]:
    """The CPU seconds of a compile on one thread, and its growth."""
    report = scratch(f"{path.stem}.timed.json")
    files = ["-o", scratch(f"{path.stem}.timed.onnx"), "--report", report, *["--data", data] * bool(data)]
    alone = os.environ | {"OMP_NUM_THREADS": "1", "ORT_INTRA_OP_NUM_THREADS": "1"}
    if command != DUAC:
        alone.pop("PYTHONPATH", None)
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([*command, "compile", path, *files], check=True, stdout=subprocess.DEVNULL, env=alone)
    spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    return spent, json.loads(report.read_text())["growth"]


def rows(models: dict[str, tuple[Path, Path | None]]) -> Iterator[list[str]]:
    gains = []
    for name, model in models.items():
        (before, _), (now, growth) = (compiled(c, *model) for c in ([os.environ["DUAC_BEFORE"]], DUAC))
        gains.append(before / now)
        yield [f"`{name}`", f"{before:.1f} s", f"{now:.1f} s", f"{gains[-1]:.1f}×", f"{growth:.3g}"]
    yield ["Geometric mean", "", "", f"**{statistics.geometric_mean(gains):.2f}×**", ""]


def shared() -> None:
    models = {name: real_model(name) for name in manifest() if name not in NEED_OPTIONS}
    table(HEADER, rows(models))


def large() -> None:
    subject = resnet()
    table(HEADER, rows({subject.name: (subject.path, subject.data)}))


def run() -> None:
    shared()
    large()
