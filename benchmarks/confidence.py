"""How often a compile passes though its contract is false on new inputs."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import onnxruntime as ort

import duacompiler as duac
from benchmarks.common import manifest, real_model, table

MODEL, COMPILES, DRAWS = "iris_mlp_torch", 100, 1500
Sampler = Callable[[np.random.Generator, int], np.ndarray]


def populations(source: ort.InferenceSession) -> dict[str, tuple[int, Sampler]]:
    """For each kind of data, the rows that a compile gets, and how rows are drawn."""
    low, high = (np.array(manifest()[MODEL]["inputs"][end]) for end in ("low", "high"))

    def uniform(rng: np.random.Generator, size: int) -> np.ndarray:
        return rng.uniform(low, high, (size, 4)).astype(np.float32)

    def frequent(rng: np.random.Generator, size: int) -> np.ndarray:
        return uniform(rng, size) * (rng.random((size, 1)) > 0.3)

    def heavy(rng: np.random.Generator, size: int) -> np.ndarray:
        return ((low + high) / 2 + (high - low) / 6 * rng.standard_t(2.5, (size, 4))).astype(np.float32)

    def by_class(rng: np.random.Generator, size: int) -> np.ndarray:
        rows = uniform(rng, size)
        return rows[source.run(None, {"input": rows})[0].argmax(axis=1).argsort(kind="stable")]

    return {
        "3,000 rows": (3000, uniform),
        "150 rows": (150, uniform),
        "30% are one row": (3000, frequent),
        "Heavy tails": (3000, heavy),
        "Sorted by class": (3000, by_class),
    }


def true_rate(compiled: duac.Compiled, source: ort.InferenceSession, new: np.ndarray) -> float:
    """The share of new inputs, under new draws, that is off by more than ε or changes its class."""
    session = ort.InferenceSession(compiled.model.SerializeToString())
    seeds = np.random.default_rng(0).integers(2**31, size=(DRAWS, 2), dtype=np.int32)
    runs = zip(np.split(new, DRAWS), seeds, strict=True)
    found = np.concatenate([session.run(None, {"input": x, "duac_seed": seed})[0] for x, seed in runs])
    (expected,) = source.run(None, {"input": new})
    if compiled.report.required_agreement:
        return float(np.mean(found.argmax(axis=1) != expected.argmax(axis=1)))
    return float(np.mean(np.abs(found - expected).max(axis=1) > compiled.report.epsilon["output"]))


def rows() -> Iterator[list[object]]:
    source = ort.InferenceSession(path := real_model(MODEL)[0])
    for label, (size, sample) in populations(source).items():
        for contract, agreement in (("ε = 1%", None), ("Agreement 0.95", 0.95)):
            rates = []
            for seed in range(COMPILES):
                rng = np.random.default_rng([size, seed])
                data, new = sample(rng, size), rng.permutation(sample(rng, 16 * DRAWS))
                with suppress(duac.ContractError):
                    options = {"agreement": agreement, "seed": seed, "filters": "seeded"}
                    rates.append(true_rate(duac.compile(path, data=data, **options), source, new))
            false = sum(rate > 0.05 for rate in rates)
            yield [label, contract, len(rates), false, f"{np.median(rates):.2%}", f"{max(rates):.2%}"]


def run() -> None:
    table(["Data", "Contract", f"Passed, of {COMPILES}", "False passes", "Median rate", "Worst"], rows())
