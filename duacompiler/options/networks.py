"""The options of the commands on networks, and the one place that refuses mixes of them."""

from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from duacompiler.ir_schemas.errors import DuacError
from duacompiler.options.declaring import REPEATED, Option, Options, choice, flag, switch
from duacompiler.options.values import (
    Box,
    DropRates,
    Epsilon,
    Interval,
    box,
    drop_rates,
    error_limit,
    file_or_arrays,
    fraction,
    interval,
    items,
    number,
    path,
    paths,
    positive,
    several,
    shapes,
    tile,
    whole,
)

if TYPE_CHECKING:
    from duacompiler.ir_schemas.faults import FaultModel

DEFAULT_MAX_HOURS = 1


def _fault_model(value: Any) -> "FaultModel":
    from duacompiler.ir_schemas.faults import FaultModel  # It loads NumPy, which --help must not.

    if not isinstance(value, FaultModel):
        raise ValueError(f"expected an instance of a FaultModel, not {value!r}")
    return value


class InputOptions(Options):
    data: Option[Any] = Option(
        None,
        file_or_arrays(".npy", ".npz", ".csv", ".tsv", ".txt"),
        "FILE",
        "examples: .npy or .csv rows, or .npz by input",
    )
    shape: Option[dict[str, tuple[int, ...]]] = Option(
        {}, shapes, "NAME=1,3,64,64", "an input's shape, where the model leaves it open", REPEATED
    )
    draws: Option[int | None] = Option(
        None, whole(1, 10**10), "K", "how many random patterns of failures to run"
    )
    seed = Option(0, whole(0), "S", "the same seed gives the same bytes (default 0)")
    provider = Option("cpu", str, "cpu|cuda|...", "onnxruntime's execution provider (default cpu)")
    max_hours: Option[float | None] = Option(
        None, positive, "H", f"refuse work that is estimated to take longer (default {DEFAULT_MAX_HOURS})"
    )


class RunOptions(InputOptions):
    """`duac run`."""

    output: Option[Path | None] = Option(None, path(".npz"), "OUT.npz", "where to store the outputs")

    def check(self) -> None:
        if self.data is None:
            raise DuacError("--data is missing: give the inputs to run")


class RateOptions(Options):
    drop_rate = Option(
        DropRates(),
        drop_rates,
        "[LAYER=]P|LO..HI",
        "the chance that a copy fails, or an interval that holds it, in all layers or in LAYER, which may "
        "be a glob; LAYER=0 marks a layer as reliable (default 0.5). On a crossbar it is the share of cells "
        "stuck at zero (default 0)",
        REPEATED,
    )


class CheckOptions(RateOptions, InputOptions):
    """What `duac compile` and `duac verify` share."""

    stuck_on: Option[Interval] = Option(
        (0.0, 0.0), interval, "P|LO..HI", "on a crossbar, the share of cells stuck at their largest value"
    )
    noise = Option(
        0.0,
        number("a share from 0 to 1", lambda s: 0 <= s <= 1),
        "S",
        "on a crossbar, the standard deviation of a working cell, as a share of its value",
    )
    levels: Option[int | None] = Option(
        None, whole(2, 2**16), "L", "on a crossbar, how many values a cell can be programmed to"
    )
    epsilon: Option[Epsilon | None] = Option(
        None,
        error_limit,
        "E",
        "the error allowed: absolute, or a percentage of what the weights move (default 1%)",
    )
    agreement: Option[float | None] = Option(
        None,
        number("a share above 0 and at most 1", lambda a: 0 < a <= 1),
        "A",
        "in place of --epsilon: the share of inputs that keep their top class",
    )
    accuracy_loss: Option[float | None] = Option(
        None,
        number("points of accuracy, above 0 and below 100", lambda points: 0 < points < 100),
        "POINTS",
        "in place of --epsilon, with --labels: the points of accuracy that may be lost",
    )
    class_output: Option[str | None] = Option(
        None, str, "NAME", "the one output whose class counts (default: every label and vector of scores)"
    )
    delta = Option(0.05, fraction, "D", "the share of draws that may fail (default 0.05)")
    confidence = Option(0.99, fraction, "C", "the confidence of the check (default 0.99)")
    batch = Option(32, whole(1, 2**20), "B", "inputs that share a draw (default 32)")
    labels: Option[Any] = Option(
        None,
        file_or_arrays(".npy", ".csv", ".tsv", ".txt"),
        "FILE",
        "the class of each example, to report accuracy",
    )
    groups: Option[Any] = Option(
        None,
        file_or_arrays(".npy", ".csv", ".tsv", ".txt"),
        "FILE",
        "the group of each example, such as its patient; a group counts once as evidence",
    )
    range: Option[Box] = Option(
        ((-1.0,), (1.0,)),
        box,
        ("LO", "HI"),
        "the domain without --data; each end may be a list, a value per feature (default -1 1)",
        {"nargs": 2},
    )
    report: Option[tuple[Path, ...]] = Option(
        (), paths(".json", ".html"), "FILE", "a .json or .html report", REPEATED
    )
    scheduler: Option[str | None] = Option(None, str, "ADDRESS", "run the check on this Dask scheduler")
    executor: Option[Executor | None] = Option(
        None, lambda value: value, None, "run the check on this executor", None
    )

    def check(self) -> None:
        for name, *others in (("epsilon", "agreement", "accuracy_loss"), ("agreement", "accuracy_loss")):
            self.exclude(name, *others, why="each states a contract of its own")
        self.exclude("scheduler", "executor", why="the check runs in one place")
        for name in ("labels", "groups"):
            self.require(name, "data" in self.given, "--data")
        if "prove" not in self.given:
            self.exclude("data", "range", why="the data are the domain")

    def chosen(self, name: str) -> bool:
        """Whether the user set an option. Naming the usual one of several choices counts as leaving it."""
        option = self.declared()[name]
        usual = isinstance(option.default, str) and self.given.get(name) == option.default
        return name in self.given and not usual

    def exclude(self, name: str, *others: str, why: str) -> None:
        def spelled(option: str) -> str:
            value = self.given[option]
            if self.declared()[option].cli is None:
                return f"{option}="
            return f"{flag(option)} {value}" if isinstance(value, str) else flag(option)

        for other in others:
            if self.chosen(name) and self.chosen(other):
                raise DuacError(f"{spelled(other)} cannot take effect with {spelled(name)}: {why}. Drop one")

    def require(self, name: str, condition: bool, what: str) -> None:
        if name in self.given and not condition:
            raise DuacError(f"{flag(name)} takes effect only with {what}")


class ChipOptions(Options):
    fault_map: Option[Any] = Option(
        None,
        file_or_arrays(".npz"),
        "FILE.npz",
        "the faults of one tested chip: for a crossbar an array per layer, shaped as its cells, where 0 "
        "works, -1 is stuck at zero and 1 is stuck on; otherwise the arrays that --filters inputs takes",
    )


class VerifyOptions(CheckOptions, ChipOptions):
    """`duac verify`."""

    def check(self) -> None:
        super().check()
        self.exclude("fault_map", "drop_rate", "stuck_on", why="the map says which cells or copies fail")


class DrawOptions(ChipOptions):
    """`duac draw`."""

    seed = Option(0, whole(0, 2**31 - 1), "S", "a simulated draw (default 0); with --fault-map, the noise")
    output: Option[Path | None] = Option(None, path(".onnx"), "OUT.onnx", "the model to write")
    cells: Option[Path | None] = Option(
        None, path(".npz"), "OUT.npz", "store what to program into this chip, for a crossbar or a repair"
    )


class FilterOptions(RateOptions):
    scheme: Option[Literal["dropconnect", "node-dropout"]] = choice(
        ("dropconnect", "node-dropout"), "whether single weights fail, or whole units"
    )
    filters: Option[Literal["random", "seeded", "inputs", "mean"]] = choice(
        ("random", "seeded", "inputs", "mean"), "where the written model gets its failures from"
    )
    output: Option[Path | None] = Option(None, path(), "PATH", "the file to write")


class OptOptions(FilterOptions):
    counts: Option[Path | None] = Option(None, path(".npz"), "FILE.npz", "store the copies of each weight")
    passes: Option[tuple[Any, ...]] = Option(
        (),
        lambda value: tuple(several(value)),
        "NAME[:key=value,...]",
        "run this pass first; repeatable",
        REPEATED,
    )


# What chooses and shapes a built-in construction.
_BUILT_IN = "method order literal topology first_layer zeroth_activation alpha merge no_center layout"
_CROSSBAR = "stuck_on", "noise", "levels", "tile"


class CompileOptions(OptOptions, CheckOptions):
    faults: Option["FaultModel | None"] = Option(None, _fault_model, None, "how copies fail", None)
    construction: Option[Any] = Option(None, lambda value: value, None, "a Construction of your own", None)
    layout: Option[Literal["free", "grid"]] = choice(
        ("free", "grid"), "a count for each weight, or whole rows and columns repeated"
    )
    tile: Option[tuple[int, int] | None] = Option(
        None,
        tile,
        "128x128",
        "count and minimize the crossbar's tiles of this many rows and columns of cells",
    )
    repair = switch(
        "each chip will be tested, and then programmed around its faults, which takes far fewer copies"
    )
    max_growth: Option[float | None] = Option(
        None,
        number("a growth of at least 1", lambda g: g >= 1),
        "G",
        "in place of --epsilon: the smallest error with at most G times the source's edges",
    )
    copies: Option[tuple[int, ...] | None] = Option(
        None,
        lambda value: tuple(map(whole(1, 10**18), items(value))),
        "N[,N...]",
        "no sizing and no centering: N copies everywhere, or a count per layer",
    )
    prove = switch("size by a proof over --range")
    method: Option[Literal["replicate", "subsets"]] = choice(
        ("replicate", "subsets"), "copy the edges, or sum over subsets of them"
    )
    order: Option[int | None] = Option(None, whole(0), "K", "cut the subset expansion at order K")
    literal = switch("expand into all 2^r subsets, as the paper does")
    topology: Option[Literal["shared", "layered", "tree"]] = choice(
        ("shared", "layered", "tree"), "how copies are wired"
    )
    first_layer: Option[Literal["replicate", "keep", "precompose"]] = choice(
        ("replicate", "keep", "precompose"), "what becomes of the first layer"
    )
    zeroth_activation = Option("relu", str, "relu|identity|leaky-relu|tanh", "for precompose (default relu)")
    alpha: Option[float | None] = Option(
        None, positive, "A", "the input scale of precompose (default: from the error)"
    )
    merge: Option[Literal["mean", "max"]] = choice(("mean", "max"), "how the copies of a unit merge")
    no_center = switch("subtract no offsets from a layer's inputs, which usually costs copies")
    save_ir: Option[Path | None] = Option(None, path(), "FILE", "store the compiled IR")
    dry_run = switch("report sizes and cost, and write no model")

    @property
    def crossbar(self) -> bool:
        return any(name in self.given for name in _CROSSBAR)

    def _check_hardware(self) -> None:
        others = "scheme", "method", "topology", "merge", "prove", "faults", "construction"
        for name in _CROSSBAR:
            self.exclude(
                name, *others, why="a crossbar is a grid of pairs of cells, and its contract is measured"
            )
        self.exclude("layout", *others[:4], why="a grid has a filter for each weight")
        if self.repair and self.scheme == "node-dropout":
            raise DuacError("--repair is for single weights. Under node dropout, --merge max does the same")
        self.exclude("repair", *others[1:4], "construction", why="a repair programs parallel copies")
        if self.repair and self.filters == "mean":
            raise DuacError(
                "--repair has no mean mode; choose other --filters, or fix a chip with `duac draw`"
            )
        if not self.repair:
            self.exclude("layout", "prove", why="the proof gives each weight a count of its own")
        if self.crossbar and self.given.get("layout") == "free":
            raise DuacError(
                "--layout free cannot take effect on a crossbar, which is a full rectangle. Drop it"
            )
        if (self.crossbar or self.repair or self.layout == "grid") and self.first_layer == "precompose":
            raise DuacError("--first-layer precompose cannot take effect with a grid or --repair. Drop one")
        rates = self.drop_rate.default, *self.drop_rate.by_layer.values()
        if (
            self.crossbar
            and max(high for _, high in rates[not self.drop_rate.stated :] or [(0, 0)]) + self.stuck_on[1]
            >= 1
        ):
            raise DuacError(
                "a cell is stuck one way at most, so --drop-rate and --stuck-on must sum to less than 1"
            )
        exact = (
            (self.prove and not self.repair) or self.method == "subsets" or self.first_layer == "precompose"
        )
        if exact and any(low < high for low, high in rates):
            raise DuacError(
                "--prove, --method subsets and --first-layer precompose need an exact --drop-rate"
            )

    def check(self) -> None:
        super().check()
        self._check_hardware()
        self.require("accuracy_loss", "labels" in self.given, "--labels")
        self.exclude("construction", *_BUILT_IN.split(), why="that option is for the built-in constructions")
        if "faults" in self.given and (
            self.drop_rate.stated or any(map(any, self.drop_rate.by_layer.values()))
        ):
            raise DuacError(
                "faults= says how copies fail, so drop_rate can only mark layers reliable: LAYER=0"
            )
        self.exclude(
            "max_growth", "epsilon", "agreement", "accuracy_loss", why="each states a contract of its own"
        )
        self.exclude(
            "copies", "max_growth", "prove", "no_center", why="given counts are neither sized nor centered"
        )
        self.exclude(
            "prove",
            "agreement",
            "accuracy_loss",
            "max_growth",
            why="a proof bounds the error by a given epsilon",
        )
        unused = ("labels",) * (self.accuracy_loss is None)
        self.exclude("dry_run", *unused, "scheduler", "executor", why="a dry run has no check")
        self.require(
            "class_output", bool(self.agreement or self.accuracy_loss), "--agreement or --accuracy-loss"
        )
        only_shared = "prove", "no_center"
        self.exclude(
            "method", "topology", "first_layer", "merge", *only_shared, why="subsets are not replicated"
        )
        self.exclude(
            "merge",
            "topology",
            "first_layer",
            "max_growth",
            *only_shared,
            why="it is exact, and sized by delta alone",
        )
        self.exclude("topology", *only_shared, why="only the shared topology is centered and proved")
        for name in ("order", "literal"):
            self.require(name, self.method == "subsets", "--method subsets")
        for name in ("zeroth_activation", "alpha"):
            self.require(name, self.first_layer == "precompose", "--first-layer precompose")
        if self.merge == "max" and self.scheme != "node-dropout":
            raise DuacError("--merge max needs --scheme node-dropout")
        if self.merge == "max" and self.filters == "mean":
            raise DuacError("--merge max has no mean mode; choose other --filters")
        if self.prove and self.first_layer == "precompose":
            raise DuacError("--prove covers a replicated or a kept first layer, not --first-layer precompose")
        if self.method == "subsets" and len(self.copies or ()) > 1:
            raise DuacError("--method subsets takes one number for --copies")
