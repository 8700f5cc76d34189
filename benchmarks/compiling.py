"""Default compiles beside those of the release that DUAC_BEFORE names, in CPU seconds on one thread."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import ONE_THREAD, ROOT, manifest, real_model, release_command, scratch, table
from benchmarks.models import resnet

HEADER = ["Model", "Release 0.1.0", "Now", "Speed-up", "With start-up", "Growth"]
NEED_OPTIONS = {"rl_mlagents_volleyball", "vad_lstm_if"}  # No default compile takes these.
TIMED = """
import sys, time, scipy.special
from duacompiler import compile
start = time.process_time()
compiled = compile(sys.argv[1], output=sys.argv[2], data=sys.argv[3] or None)
print(time.process_time() - start, time.process_time(), compiled.report.growth)
"""


def compiled(python: Path, folder: Path, path: Path, data: Path | None) -> list[float]:
    """The seconds of the call, those of its whole process, and the growth. `folder` is searched first."""
    alone = os.environ | ONE_THREAD | {"PYTHONPATH": ""}
    command = [python, "-c", TIMED, path, scratch(f"{path.stem}.timed.onnx"), data or ""]
    return [float(word) for word in subprocess.check_output(command, env=alone, cwd=folder).split()]


def rows(models: dict[str, tuple[Path, Path | None]]) -> Iterator[list[str]]:
    release, gains = release_command().parent, []
    for name, model in models.items():
        before, now = (
            compiled(release / "python", release, *model),
            compiled(Path(sys.executable), ROOT, *model),
        )
        gains.append((before[0] / now[0], before[1] / now[1]))
        ratios = (f"{gain:.1f}×" for gain in gains[-1])
        yield [f"`{name}`", f"{before[0]:.1f} s", f"{now[0]:.1f} s", *ratios, f"{now[2]:.3g}"]
    means = (f"**{statistics.geometric_mean(column):.2f}×**" for column in zip(*gains, strict=True))
    yield ["Geometric mean", "", "", *means, ""]


def shared() -> None:
    table(HEADER, rows({name: real_model(name) for name in manifest() if name not in NEED_OPTIONS}))


def large() -> None:
    subject = resnet()
    table(HEADER, rows({subject.name: (subject.path, subject.data)}))


def run() -> None:
    shared()
    large()
