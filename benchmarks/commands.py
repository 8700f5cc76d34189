"""Each feature on a small and a large input: through the command line, and through the API."""

import statistics
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np

from benchmarks.common import DUAC, ROOT, process, real_model, scratch, seconds, table
from duacompiler.cli.main import main


def features(model: Path, data: Path, box: tuple[int, int]) -> dict[str, list[object]]:
    out, saved, sized = scratch("out.onnx"), scratch("out.ir"), ["compile", model, "--data", data]
    return {
        "`inspect`": ["inspect", model],
        "`opt`, to a saved IR": ["opt", model, "--pass", "edge-replication:copies=100", "-o", saved],
        "`opt`, to ONNX": ["opt", saved, "-o", out],
        "`compile --dry-run`": [*sized, "--dry-run"],
        "`compile`, without data": ["compile", model, "-o", out],
        "`compile --agreement 0.98`": [*sized, "--agreement", 0.98, "-o", out],
        "`compile --merge max`": [*sized, "--scheme", "node-dropout", "--merge", "max", "-o", out],
        "`compile --prove`": ["compile", model, "--prove", "--range", *box, "-o", out],
        "`compile --report r.html`": [*sized, "--report", scratch("r.html"), "-o", out],
        "`compile`": [*sized, "-o", out],
        "`verify`": ["verify", model, out, "--data", data],
        "`run --draws 100`": ["run", out, "--data", data, "--draws", 100, "-o", scratch("out.npz")],
    }


def both_ways(arguments: list[object]) -> list[str]:
    with redirect_stdout(StringIO()):  # With its libraries loaded, the command is one call of the API.
        api = seconds(partial(main, list(map(str, arguments))))
    return [f"{process(*DUAC, *arguments)[0]:.2f}", f"{api:.2f}"]


def rows() -> Iterator[list[str]]:
    small = features(ROOT / "examples" / "base.onnx", ROOT / "examples" / "digits.npz", (0, 1))
    large = features(*real_model("mnist_lenet_300_200_100"), (-1, 1))
    for name, variables in (("small.npy", 8), ("large.npy", 16)):
        np.save(scratch(name), np.random.default_rng(0).random(2**variables))
        (small if variables == 8 else large)["`boltzmann`, 8 and 16 variables"] = [
            "boltzmann",
            scratch(name),
            "-o",
            scratch("b.onnx"),
        ]
    both_ways([*small["`compile --dry-run`"]])
    times = [[both_ways(arguments) for arguments in side.values()] for side in (small, large)]
    yield from ([name, *a, *b] for name, a, b in zip(small, *times, strict=True))


def run() -> None:
    commands = {
        "`duac --help`": (*DUAC, "--help"),
        '`python -c "import onnxruntime"`': (sys.executable, "-c", "import onnxruntime"),
    }
    times = zip(*([process(*command)[0] for command in commands.values()] for _ in range(15)), strict=True)
    table(
        ["Start-up", "ms"],
        ([name, f"{1e3 * statistics.median(t):.0f}"] for name, t in zip(commands, times, strict=True)),
    )
    table(["Seconds", "`base.onnx`, command", "API", "LeNet, command", "API"], rows())
