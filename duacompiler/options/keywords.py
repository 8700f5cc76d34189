"""The options as keywords of the Python API, for editors and type checkers. None leaves an option unset."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypedDict

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from concurrent.futures import Executor
    from os import PathLike

    from numpy.typing import ArrayLike

    from duacompiler.constructions.base import Construction
    from duacompiler.ir_schemas.faults import FaultModel
    from duacompiler.passes.base import Pass

    File = str | PathLike[str]
    Interval = float | str | tuple[float, float]
    Rate = float | str | Mapping[str, Interval]


class _InputKeywords(TypedDict, total=False):
    data: File | ArrayLike | Mapping[str, ArrayLike] | None
    shape: str | Sequence[str] | Mapping[str, Sequence[int] | str] | None
    draws: int | None
    seed: int | None
    provider: str | None
    max_hours: float | None


class _OutputKeywords(TypedDict, total=False):
    output: File | None


class RunKeywords(_InputKeywords, _OutputKeywords, total=False):
    """The options of `duac run`."""


class _RateKeywords(TypedDict, total=False):
    drop_rate: Rate | Sequence[Rate] | None


class CheckKeywords(_RateKeywords, _InputKeywords, total=False):
    """The options that `duac verify` shares with `duac compile`."""

    epsilon: float | str | None
    agreement: float | None
    accuracy_loss: float | None
    stuck_on: Interval | None
    noise: float | None
    levels: int | None
    class_output: str | None
    delta: float | None
    confidence: float | None
    batch: int | None
    labels: File | ArrayLike | None
    groups: File | ArrayLike | None
    range: Sequence[ArrayLike] | None
    report: File | Sequence[File] | None
    scheduler: str | None
    executor: Executor | None


class _ChipKeywords(TypedDict, total=False):
    fault_map: File | Mapping[str, ArrayLike] | None


class VerifyKeywords(CheckKeywords, _ChipKeywords, total=False):
    """The options of `duac verify`."""


class DrawKeywords(_ChipKeywords, _OutputKeywords, total=False):
    """The options of `duac draw`."""

    seed: int | None
    cells: File | None


class OptKeywords(_RateKeywords, _OutputKeywords, total=False):
    """The options of `duac opt`."""

    scheme: Literal["dropconnect", "node-dropout"] | None
    filters: Literal["random", "seeded", "inputs", "mean"] | None
    passes: Pass | str | Sequence[Pass | str] | None
    counts: File | None


class CompileKeywords(OptKeywords, CheckKeywords, total=False):
    """The options of `duac compile`."""

    faults: FaultModel | None
    construction: Construction | None
    layout: Literal["free", "grid"] | None
    tile: str | tuple[int, int] | None
    repair: bool | None
    max_growth: float | None
    copies: int | str | Sequence[int] | None
    prove: bool | None
    method: Literal["replicate", "subsets"] | None
    order: int | None
    literal: bool | None
    topology: Literal["shared", "layered", "tree"] | None
    first_layer: Literal["replicate", "keep", "precompose"] | None
    zeroth_activation: str | None
    alpha: float | None
    merge: Literal["mean", "max"] | None
    no_center: bool | None
    save_ir: File | None
    dry_run: bool | None


class BoltzmannKeywords(_OutputKeywords, total=False):
    """The options of `duac boltzmann`."""

    qubo: File | None
    goal: Literal["minimum", "law", "small"] | None
    theta: File | None
    ordering: Literal["binary", "size"] | None
    save_ir: File | None
    report: File | Sequence[File] | None
    reduction: Literal["auto", "halves", "cover", "terms"] | None
    tolerance: float | None
    fit: int | None
    floor: float | None
    samples: int | None
    provider: str | None
