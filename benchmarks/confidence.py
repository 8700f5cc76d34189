"""How often a compile passes though its true failure rate, on new inputs, is above δ."""

from collections.abc import Iterator

import numpy as np
import onnxruntime as ort

import duacompiler as duac
from benchmarks.common import manifest, real_model, table

MODEL, DRAWS = "iris_mlp_torch", 4000


def rows() -> Iterator[list[object]]:
    path, spec = real_model(MODEL)[0], manifest()[MODEL]["inputs"]
    source = ort.InferenceSession(path)
    for size, compiles in ((3000, 200), (150, 50)):
        rates = []
        for seed in range(compiles):
            rng = np.random.default_rng([size, seed])
            data, new = (
                rng.uniform(spec["low"], spec["high"], (n, 4)).astype(np.float32) for n in (size, 32 * DRAWS)
            )
            compiled = duac.compile(path, data=data, seed=seed, filters="seeded")
            session, seeds = (
                ort.InferenceSession(compiled.model.SerializeToString()),
                rng.integers(2**31, size=(DRAWS, 2), dtype=np.int32),
            )
            found = [
                session.run(None, {"input": x, "duac_seed": s})[0]
                for x, s in zip(np.split(new, DRAWS), seeds, strict=True)
            ]
            errors = np.abs(np.concatenate(found) - source.run(None, {"input": new})[0]).max(axis=1)
            failed = errors.reshape(DRAWS, 32) > compiled.report.epsilon["output"]
            rates.append((failed.mean(), failed.any(axis=1).mean()))
        single, batch = np.array(rates).T
        yield [
            f"{size:,}",
            compiles,
            np.sum(single > 0.05),
            np.sum(batch > 0.05),
            f"{np.median(batch):.1%}",
            f"{batch.max():.1%}",
        ]


def run() -> None:
    table(
        [
            "Examples",
            "Compiles",
            "Above δ on a new input",
            "Above δ on 32 new inputs",
            "Median rate on 32",
            "Worst",
        ],
        rows(),
    )
