"""More examples from few: points on the way from one example to another."""

import numpy as np

from duacompiler.runtime.examples import Examples


def blends(examples: Examples, count: int, reach: float, rng: np.random.Generator) -> Examples:
    """Examples moved by a share of up to `reach` toward others. Inputs that are not floats stay."""
    own, other = (examples[rng.integers(len(examples), size=count)].arrays for _ in range(2))
    shares = rng.uniform(0, reach, count).astype(np.float32)
    for name, x in own.items():
        if x.dtype.kind == "f":
            share = shares.reshape(-1, *[1] * (x.ndim - 1))
            own[name] = ((1 - share) * x + share * other[name]).astype(x.dtype)
    return Examples(own)
