"""All randomness comes from one seed and a label, so that no two purposes share a draw."""

import hashlib

import numpy as np


def stream(seed: int, label: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {label}".encode()).digest()[:16])


def generator(seed: int, label: str) -> np.random.Generator:
    return np.random.default_rng(stream(seed, label))
