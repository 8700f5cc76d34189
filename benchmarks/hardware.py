"""What an uncertain drop rate and a crossbar cost. Writes the tables on hardware in docs/growth.md."""

import bisect
import statistics
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime as ort

import duacompiler as duac
from benchmarks.common import CROSSBAR, digit_models, one_point, real_model, sizing_models, write_table
from duacompiler.ir_schemas.scenarios import with_faults

TRUE_RATES, DRAWS, BATCH, UNSEEN = (0.4, 0.5, 0.6), 1000, 32, 750
COUNTS = sorted({round(2 ** (step / 8)) for step in range(97)})  # Up to 4,096, about 9% apart
# A short check, at the harshest corner alone, that 2 failed draws still pass.
ROUGH = {"drop_rate": 0.12, "stuck_on": 0.0233, "draws": 60, "delta": 0.15}


def failure_rate(source: Path, ir: duac.Model, rate: float, rows: np.ndarray, epsilon: float) -> float:
    """The share of draws at a true `rate` in which some row of a batch is further than ε from the source."""
    actual = with_faults(ir, lambda filters: filters.replace(law=duac.Independent(drop_rate=rate)))
    models = str(source), duac.export(actual, "seeded").SerializeToString()
    options, rng = ort.SessionOptions(), np.random.default_rng(0)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    exact, faulty = (ort.InferenceSession(model, options) for model in models)
    port = exact.get_inputs()[0]
    step = 1 if port.shape[0] == 1 else BATCH

    def outputs(session: ort.InferenceSession, x: np.ndarray, **seed: np.ndarray) -> np.ndarray:
        starts = range(0, len(x), step)
        return np.concatenate([session.run(None, {port.name: x[k : k + step], **seed})[0] for k in starts])

    wanted, failures = outputs(exact, rows), 0
    for draw in range(DRAWS):
        chosen = rng.choice(len(rows), BATCH, replace=False)
        found = outputs(faulty, rows[chosen], duac_seed=np.array([draw, 1], np.int32))
        failures += np.abs(found - wanted[chosen]).max() > epsilon
    return failures / DRAWS


def interval_rows() -> Iterator[list[str]]:
    ratios = []
    for name, entry in sizing_models().items():
        (path, data), epsilon = real_model(name), entry["sizing"]["epsilon"]
        unseen, seen = np.split(np.random.default_rng(0).permutation(np.load(data)), [UNSEEN])
        wide, exact = (duac.compile(path, data=seen, epsilon=epsilon, drop_rate=p) for p in ("0.4..0.6", 0.6))
        ratios.append(wide.report.edges / exact.report.edges)
        failed = (failure_rate(path, wide.ir, rate, unseen, epsilon) for rate in TRUE_RATES)
        yield [f"`{name}`", *(f"{f:.1%}" for f in failed), f"{wide.report.growth:,.0f}", f"{ratios[-1]:.2f}×"]
    yield ["Geometric mean", "", "", "", "", f"**{statistics.geometric_mean(ratios):.2f}×**"]


def fewest_copies(path: Path, options: dict) -> int:
    """The least of `COUNTS` that passes. Short checks find about where it is, and full ones settle it."""

    @cache
    def passes(copies: int, rough: bool = False) -> bool:
        try:
            return bool(duac.compile(path, copies=copies, **options | (ROUGH if rough else {})).passed)
        except duac.ContractError:
            return False

    at = min(len(COUNTS) - 1, bisect.bisect_left(COUNTS, True, key=lambda n: passes(n, rough=True)))
    while not passes(COUNTS[at]):
        if (at := at + 1) == len(COUNTS):
            raise SystemExit(f"No uniform count up to {COUNTS[-1]:,} meets the contract of {path.name}.")
    while at and passes(COUNTS[at - 1]):
        at -= 1
    return COUNTS[at]


def crossbar_rows(names: Iterable[str]) -> Iterator[list[str]]:
    found = []
    for name in names:
        path, data = real_model(name)
        options = CROSSBAR | one_point() | {"data": data}
        sized, uniform = duac.compile(path, **options).report.growth, fewest_copies(path, options)
        found.append((sized, uniform, uniform / sized))
        yield [f"`{name}`", f"{sized:.1f}", str(uniform), f"{uniform / sized:.1f}×"]
    sized, uniform, saving = map(statistics.geometric_mean, zip(*found, strict=True))
    yield ["Geometric mean", f"**{sized:.1f}**", f"{uniform:.1f}", f"**{saving:.1f}×**"]


def intervals() -> None:
    failed = (f"Failed at {rate}" for rate in TRUE_RATES)
    write_table(["Model", *failed, "Growth", "Edges over an exact 0.6"], interval_rows())


def crossbars() -> None:
    write_table(["Model", "Pairs a weight", "Best uniform count", "Saving"], crossbar_rows(digit_models()))


def run() -> None:
    intervals()
    crossbars()
