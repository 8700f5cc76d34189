"""Each feature on a small and a large input, by command and by API, beside its alternative if it has one."""

import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import duacompiler as duac
from benchmarks import alternatives
from benchmarks.common import CROSSBAR, DUAC, ROOT, process, real_model, release_command, scratch, table
from benchmarks.programming import tested_chip
from duacompiler.options.declaring import flag

Feature = tuple[list[object], list[object]]  # The arguments of duac, and those of its alternative
OBSERVATIONS = 5000


def random_table(variables: int) -> Path:
    np.save(path := scratch(f"weights{variables}.npy"), np.random.default_rng(0).random(2**variables))
    return path


def random_clauses(variables: int) -> Path:
    """Four clauses of three literals for each variable."""
    rng, path = np.random.default_rng(0), scratch("random.cnf")
    clauses = [(1 + rng.choice(variables, 3, False)) * rng.choice([-1, 1], 3) for _ in range(4 * variables)]
    np.savetxt(path, clauses, "%d %d %d 0", header=f"p cnf {variables} {len(clauses)}", comments="")
    return path


def observations(variables: int) -> Path:
    """A chain, in which each variable is the one before it four times in five."""
    flips, path = np.random.default_rng(0).random((OBSERVATIONS, variables)) < 0.2, scratch("chain.csv")
    names = ",".join(f"v{i}" for i in range(variables))
    np.savetxt(path, flips.cumsum(axis=1) % 2, "%d", ",", header=names, comments="")
    return path


def features(
    model: Path, data: Path, box: tuple[int, int], sizes: tuple[int, int, int]
) -> Iterator[tuple[str, Feature]]:
    """Each needs the files that earlier ones wrote. `sizes` are the variables of the three machines."""
    out, saved, drawn, few = map(scratch, ("each.onnx", "each.ir", "each.npz", "few.npy"))
    chip, plain, weights = scratch("each_chip.npz"), scratch("plain.onnx"), random_table(sizes[0])
    stored = np.load(data)
    np.save(few, (stored if isinstance(stored, np.ndarray) else next(iter(stored.values())))[:100])
    cells = [word for name, value in CROSSBAR.items() for word in (flag(name), value)]
    sized = ["compile", model, "--data", data, "-o", out]
    yield from {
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
        "`verify --draws 1000`": (
            ["verify", model, out, "--data", data, "--draws", 1000],
            ["verify", model, data, 5000, 1000],
        ),
        "`run --draws 100`": (
            ["run", out, "--data", data, "--draws", 100, "-o", drawn],
            ["run", model, data, 5000, 100, drawn],
        ),
        "`run --draws 100`, 100 rows": (
            ["run", out, "--data", few, "--draws", 100, "-o", drawn],
            ["run", model, few, 5000, 100, drawn],
        ),
        "`draw`": (["draw", out, "-o", plain], []),
        "`compile`, a crossbar": ([*sized, *cells, "--agreement", 0.95], []),
        "`compile --repair`, a crossbar": (
            [*sized, *cells, "--agreement", 0.95, "--repair", "--save-ir", saved],
            [],
        ),
    }.items()
    tested_chip(duac.load(saved), chip)
    yield from {
        "`draw --fault-map --cells`": (["draw", out, "--fault-map", chip, "--cells", drawn, "-o", plain], []),
        "`boltzmann`, a table": (["boltzmann", weights, "-o", out], ["boltzmann", weights]),
        "`boltzmann`, clauses": (["boltzmann", random_clauses(sizes[1]), "-o", out], []),
        "`boltzmann --fit 3`": (["boltzmann", observations(sizes[2]), "--fit", 3, "-o", out], []),
    }.items()


def whole_and_call(imports: str, call: str, arguments: list[object]) -> tuple[float, float]:
    """The time of a new process, and that of its `call` alone."""
    program = (
        f"import sys, time; {imports}; start = time.process_time(); code = {call}; "
        "print(time.process_time() - start); sys.exit(code)"
    )
    whole, _, printed = process(sys.executable, "-c", program, *arguments)
    return whole, float(printed[-1])


def rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):g}"


def timed(ours: list[object], theirs: list[object]) -> list[str]:
    """With its function imported, a command is one call of the API."""
    function = "compile_boltzmann" if ours[0] == "boltzmann" else ours[0]
    imports = f"from duacompiler.cli.main import main; from duacompiler import {function}"
    times = whole_and_call(imports, "main()", ours)
    if not theirs:
        return [*map(rounded, times), "", ""]
    imports = f"from {alternatives.__name__} import {theirs[0]}" + "; import dimod" * (ours[0] == "boltzmann")
    others = whole_and_call(imports, f"{theirs[0]}(*sys.argv[1:])", theirs[1:])
    ratios = (f"{rounded(slow / quick)}×" for quick, slow in zip(times, others, strict=True))
    return [*map(rounded, times), *ratios]


def rows() -> Iterator[list[str]]:
    examples = ROOT / "examples"
    inputs = (
        (examples / "base.onnx", examples / "digits.npz", (0, 1), (8, 50, 10)),
        (*real_model("mnist_lenet_300_200_100"), (-1, 1), (16, 5000, 100)),
    )
    small, large = ({name: timed(*pair) for name, pair in features(*side)} for side in inputs)
    yield from ([name, *small[name], *large[name]] for name in small)


def beside_the_release() -> list[str]:
    arguments = "boltzmann", random_table(20), "-o", scratch("each.onnx")
    before, now = (process(*command, *arguments).seconds for command in ([release_command()], DUAC))
    return ["`boltzmann`, all states of 20 variables", *map(rounded, (before, now, before / now))]


def run() -> None:
    commands = {
        "`duac --help`": (*DUAC, "--help"),
        '`python -c "import onnxruntime"`': (sys.executable, "-c", "import onnxruntime"),
    }
    times = zip(
        *([process(*command).seconds for command in commands.values()] for _ in range(15)), strict=True
    )
    table(
        ["Start-up", "ms"],
        ([name, f"{1e3 * statistics.median(t):.0f}"] for name, t in zip(commands, times, strict=True)),
    )
    columns = ["API", "Speed-up, command", "API"]
    table(["Seconds", "Small: command", *columns, "Large: command", *columns], rows())
    if "DUAC_BEFORE" in os.environ:
        table(["Seconds", "The release", "Now", "Speed-up"], [beside_the_release()])
