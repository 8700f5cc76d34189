"""The options of `duac boltzmann`."""

from pathlib import Path
from typing import Literal, get_args

from duacompiler.ir_schemas.errors import DuacError
from duacompiler.options.declaring import REPEATED, Option, Options, choice
from duacompiler.options.values import fraction, path, paths, positive, whole

GoalName = Literal["minimum", "law", "small"]
ALL_STATES_UP_TO = 20
DEFAULT_SAMPLES = 4096


class BoltzmannOptions(Options):
    output: Option[Path | None] = Option(None, path(), "OUT.onnx", "where to write the pairwise network")
    qubo: Option[Path | None] = Option(
        None, path(".json"), "OUT.json", "write a pairwise energy, as dimod reads it"
    )
    goal: Option[GoalName | None] = Option(
        None,
        choice(get_args(GoalName), "").parse,
        "|".join(get_args(GoalName)),
        "build the QUBO for annealers, for samplers, or with the fewest units (default: minimum for an "
        "energy or clauses, law for other input, small with --reduction)",
    )
    theta: Option[Path | None] = Option(None, path(".npy"), "OUT.npy", "write θ, one value for each subset")
    ordering: Option[Literal["binary", "size"]] = choice(
        ("binary", "size"), "how --theta lists subsets: by their bits, or by size and then lexicographically"
    )
    save_ir: Option[Path | None] = Option(None, path(), "FILE", "write the IR with its higher-order edges")
    report: Option[tuple[Path, ...]] = Option(
        (), paths(".json", ".html"), "FILE", "write a .json or .html report; repeatable", REPEATED
    )
    reduction: Option[Literal["auto", "halves", "cover", "terms"]] = choice(
        ("auto", "halves", "cover", "terms"), "how terms share added units; terms shares none"
    )
    tolerance: Option[float] = Option(
        1e-6,
        fraction,
        "T",
        "the most that a log weight may be off, and the QUBO's law in total variation (default 1e-6)",
    )
    fit: Option[int | None] = Option(
        None, whole(1, 8), "ORDER", "fit a sparse machine of at most this order to the observations"
    )
    floor: Option[float | None] = Option(
        None,
        positive,
        "W",
        "the weight that replaces a table's zeros (default: together, 1e-9 of its smallest weight)",
    )
    samples: Option[int | None] = Option(
        None,
        whole(2, 2**24),
        "N",
        f"check N random states (default: all up to {ALL_STATES_UP_TO} variables, else {DEFAULT_SAMPLES})",
    )
    provider: Option[str] = Option("cpu", str, "NAME", "the onnxruntime provider of the check (default cpu)")

    def check(self) -> None:
        if self.fit and self.floor:
            raise DuacError("--floor replaces the zeros of a table, and --fit makes none; leave one out")
        if "ordering" in self.given and self.theta is None:
            raise DuacError("--ordering says how --theta is written; add --theta OUT.npy, or leave it out")
