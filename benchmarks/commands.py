"""Each feature on a small and a large input, by command and by API, beside its alternative if it has one."""

import importlib
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np

from benchmarks import alternatives
from benchmarks.common import DUAC, ROOT, process, real_model, scratch, seconds, table
from duacompiler.cli.main import main

Feature = tuple[list[object], list[object]]  # The arguments of duac, and those of its alternative


def features(model: Path, data: Path, box: tuple[int, int], variables: int) -> dict[str, Feature]:
    out, saved, drawn, weights = map(scratch, ("out.onnx", "out.ir", "out.npz", "table.npy"))
    np.save(weights, np.random.default_rng(0).random(2**variables))
    sized = ["compile", model, "--data", data, "-o", out]
    return {
        "`inspect`": (["inspect", model], ["inspect", model]),
        "`opt`, to a saved IR": (["opt", model, "--pass", "edge-replication", "-o", saved], []),
        "`opt`, to ONNX": (["opt", model, "--pass", "edge-replication", "-o", out], ["opt", model, out]),
        "`compile --dry-run`": ([*sized, "--dry-run"], []),
        "`compile`, without data": (["compile", model, "-o", out], []),
        "`compile --agreement 0.98`": ([*sized, "--agreement", 0.98], []),
        "`compile --merge max`": ([*sized, "--scheme", "node-dropout", "--merge", "max"], []),
        "`compile --prove`": (["compile", model, "--prove", "--range", *box, "-o", out], []),
        "`compile --report r.html`": ([*sized, "--report", scratch("r.html")], []),
        "`compile`": (sized, ["compile", model, data]),
        "`verify --draws 2500`": (
            ["verify", model, out, "--data", data, "--draws", 2500],
            ["verify", model, data, 5000, 2500],
        ),
        "`run --draws 100`": (
            ["run", out, "--data", data, "--draws", 100, "-o", drawn],
            ["run", model, data, 5000, 100, drawn],
        ),
        "`boltzmann`": (["boltzmann", weights, "-o", out], ["boltzmann", weights]),
    }


def quietly(call: Callable[..., object], *arguments: object) -> float:
    with redirect_stdout(StringIO()):
        return seconds(partial(call, *arguments))


def timed(ours: list[object], theirs: list[object]) -> list[str]:
    """With its libraries loaded, a command is one call of the API."""
    times = [process(*DUAC, *ours)[0], quietly(main, [*map(str, ours)])]
    cells = [f"{t:.2g}" if t < 10 else f"{t:.0f}" for t in times]
    if not theirs:
        return [*cells, "", ""]
    other = process(sys.executable, "-m", alternatives.__name__, *theirs)[0]
    others = other, quietly(getattr(alternatives, str(theirs[0])), *map(str, theirs[1:]))
    return [
        *cells,
        *(f"{float(f'{slow / quick:.2g}'):g}×" for quick, slow in zip(times, others, strict=True)),
    ]


def rows() -> Iterator[list[str]]:
    examples = ROOT / "examples"
    inputs = (
        (examples / "base.onnx", examples / "digits.npz", (0, 1), 8),
        (*real_model("mnist_lenet_300_200_100"), (-1, 1), 16),
    )
    importlib.import_module("dimod")
    for name in ("`compile --dry-run`", "`boltzmann`", "`inspect`"):  # These load all the libraries.
        quietly(main, [*map(str, features(*inputs[0])[name][0])])
    small, large = ({name: timed(*pair) for name, pair in features(*side).items()} for side in inputs)
    yield from ([name, *small[name], *large[name]] for name in small)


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
    columns = ["API", "Speed-up, command", "API"]
    table(["Seconds", "Small: command", *columns, "Large: command", *columns], rows())
