"""The options of every command, and the one place that refuses mixes of them."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from duacompiler.ir_schemas.errors import DuacError
from duacompiler.option_types import (
    REPEATED,
    Option,
    Options,
    choice,
    finite,
    flag,
    fraction,
    number,
    path,
    paths,
    positive,
    several,
    switch,
    whole,
)

Box = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass(frozen=True)
class DropRates:
    default: float = 0.5
    by_layer: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Epsilon:
    """An absolute error, or a share of an output's largest magnitude."""

    value: float
    relative: bool

    def __str__(self) -> str:
        return f"{100 * self.value:.4g}%" if self.relative else f"{self.value:.4g}"


_rate = number("0, or a drop rate from 1e-7 to just below 1", lambda p: p == 0 or 1e-7 <= p <= 1 - 1e-7)


def _drop_rates(value: Any) -> DropRates:
    """A rate, "LAYER=P", a mapping from layers to rates, or a list of these."""
    defaults: list[float] = []
    by_layer: dict[str, float] = {}
    for item in several(value):
        if isinstance(item, Mapping):
            by_layer |= {str(layer): _rate(rate) for layer, rate in item.items()}
        elif isinstance(item, str) and "=" in item:
            layer, _, rate = item.rpartition("=")
            by_layer[layer] = _rate(rate)
        else:
            defaults.append(_rate(item))
    if len(set(defaults)) > 1:
        raise ValueError("several rates were given for all layers; write LAYER=P for a single layer")
    return DropRates(defaults[0] if defaults else DropRates.default, by_layer)


def _epsilon(value: Any) -> Epsilon:
    if isinstance(value, str) and value.strip().endswith("%"):
        return Epsilon(positive(value.strip()[:-1]) / 100, relative=True)
    return Epsilon(positive(value), relative=False)


def _items(value: Any) -> list[Any]:
    """Text with commas, an array, a list or a single value, as a list."""
    if isinstance(value, str):
        return list(value.strip("[] ").split(","))
    return several(value.ravel().tolist() if hasattr(value, "ravel") else value)


def _box(value: Any) -> Box:
    if isinstance(value, str) or len(value) != 2:
        raise ValueError("expected a low and a high end")
    low, high = (tuple(map(finite, _items(end))) for end in value)
    size = max(len(low), len(high))
    if {len(low), len(high)} - {1, size}:
        raise ValueError(f"the low end has {len(low)} values and the high end {len(high)}")
    low, high = low * (size // len(low)), high * (size // len(high))
    if low == high or any(a > b for a, b in zip(low, high, strict=True)):
        raise ValueError("the low end must be below the high end")
    return low, high


def _shapes(value: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(value, Mapping):
        if not all("=" in item for item in several(value)):
            raise ValueError("expected NAME=1,3,64,64")
        value = dict(item.rsplit("=", 1) for item in several(value))
    return {name: tuple(map(whole(1), _items(shape))) for name, shape in value.items()}


def _source(*suffixes: str) -> Any:
    """A file, or in the API the arrays themselves."""
    return lambda value: path(*suffixes)(value) if isinstance(value, str | Path) else value


class RunOptions(Options):
    data: Option[Any] = Option(
        None,
        _source(".npy", ".npz", ".csv", ".tsv", ".txt"),
        "FILE",
        "examples: .npy or .csv rows, or .npz by input",
    )
    shape: Option[dict[str, tuple[int, ...]]] = Option(
        {}, _shapes, "NAME=1,3,64,64", "an input's shape, where the model leaves it open", REPEATED
    )
    draws: Option[int | None] = Option(None, whole(1, 10**10), "K", "draws of the filters to run")
    seed = Option(0, whole(0), "S", "the same seed gives the same bytes (default 0)")
    provider = Option("cpu", str, "cpu|cuda|...", "onnxruntime's execution provider (default cpu)")


class DrawOptions(RunOptions):
    """`duac run`."""

    output: Option[Path | None] = Option(None, path(".npz"), "OUT.npz", "where to store the outputs")

    def check(self) -> None:
        if self.data is None:
            raise DuacError("--data is missing: give the inputs to run")


class VerifyOptions(RunOptions):
    epsilon: Option[Epsilon | None] = Option(
        None, _epsilon, "E", "the error allowed: absolute, or a percentage of the largest output (default 1%)"
    )
    agreement: Option[float | None] = Option(
        None,
        number("a share above 0 and at most 1", lambda a: 0 < a <= 1),
        "A",
        "in place of --epsilon: the share of inputs that keep their top class",
    )
    delta = Option(0.05, fraction, "D", "the share of draws that may fail (default 0.05)")
    confidence = Option(0.99, fraction, "C", "the confidence of the check (default 0.99)")
    batch = Option(32, whole(1, 2**20), "B", "inputs that share a draw (default 32)")
    labels: Option[Any] = Option(
        None, _source(".npy", ".csv", ".tsv", ".txt"), "FILE", "the class of each example, to report accuracy"
    )
    range: Option[Box] = Option(
        ((-1.0,), (1.0,)),
        _box,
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
        self.exclude("epsilon", "agreement", why="each states a contract of its own")
        self.exclude("scheduler", "executor", why="the check runs in one place")
        self.require("labels", "data" in self.given, "--data")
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
            return f"{flag(option)} {value}" if isinstance(value, str) else flag(option)

        for other in others:
            if self.chosen(name) and self.chosen(other):
                raise DuacError(f"{spelled(other)} cannot take effect with {spelled(name)}: {why}. Drop one")

    def require(self, name: str, condition: bool, what: str) -> None:
        if name in self.given and not condition:
            raise DuacError(f"{flag(name)} takes effect only with {what}")


class FilterOptions(Options):
    scheme: Option[Literal["dropconnect", "node-dropout"]] = choice(
        ("dropconnect", "node-dropout"), "what a filter drops"
    )
    drop_rate = Option(
        DropRates(),
        _drop_rates,
        "[LAYER=]P",
        "LAYER may be a glob; 0 marks it reliable (default 0.5)",
        REPEATED,
    )
    filters: Option[Literal["random", "seeded", "inputs", "mean"]] = choice(
        ("random", "seeded", "inputs", "mean"), "where the exported model gets its filters"
    )
    output: Option[Path | None] = Option(None, path(), "PATH", "the file to write")


class OptOptions(FilterOptions):
    passes: Option[tuple[Any, ...]] = Option(
        (), lambda value: tuple(several(value)), "NAME[:key=value,...]", "a pass to run, in order", REPEATED
    )


class CompileOptions(FilterOptions, VerifyOptions):
    max_growth: Option[float | None] = Option(
        None,
        number("a growth of at least 1", lambda g: g >= 1),
        "G",
        "in place of --epsilon: the smallest error with at most G times the source's edges",
    )
    copies: Option[tuple[int, ...] | None] = Option(
        None,
        lambda value: tuple(map(whole(1, 10**18), _items(value))),
        "N[,N...]",
        "no sizing and no centering: N copies everywhere, or a count per layer",
    )
    prove = switch("size by a proof over --range")
    method: Option[Literal["replicate", "subsets"]] = choice(("replicate", "subsets"), "the construction")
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
    no_center = switch("keep the source's activations as they are")
    counts: Option[Path | None] = Option(None, path(".npz"), "FILE.npz", "store the copies of each weight")
    save_ir: Option[Path | None] = Option(None, path(), "FILE", "store the compiled IR")
    dry_run = switch("report sizes and cost, and write no model")

    def check(self) -> None:
        super().check()
        self.exclude("max_growth", "epsilon", "agreement", why="each states a contract of its own")
        self.exclude(
            "copies", "max_growth", "prove", "no_center", why="given counts are neither sized nor centered"
        )
        self.exclude("prove", "agreement", "max_growth", why="a proof bounds the error by a given epsilon")
        self.exclude("dry_run", "labels", "scheduler", "executor", why="a dry run has no check")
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
