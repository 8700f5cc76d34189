"""The gradients at a model's outputs from which a backward pass starts."""

from dataclasses import dataclass

import numpy as np

from duacompiler.ir_schemas.base import Array

_EXACT_PROBES = 16  # Up to this many output elements get a probe each; more share random probes.
_RANDOM_PROBES = 4  # More estimate a variance better, and each costs a backward pass.
_TIE_EMPHASIS = 4  # A row at a tie counts this much more, plus one, than a row with the mean lead.


@dataclass(frozen=True)
class Probes:
    """`targets` holds the ε of each output. `by_margin` probes only the lead of the top class."""

    targets: dict[str, float]
    count: int
    exact: bool
    by_margin: bool

    @classmethod
    def of(cls, targets: dict[str, float], one: dict[str, Array], most: int, by_margin: bool) -> "Probes":
        """At most `most` probes, and at least one, for outputs like those of the example `one`."""
        elements = sum(one[name].size for name in targets)
        exact = elements <= min(_EXACT_PROBES, most)
        count = 1 if by_margin else elements if exact else _RANDOM_PROBES if most >= _RANDOM_PROBES else 1
        return cls(targets, count, exact, by_margin)

    def seeds(self, values: dict[str, Array], rng: np.random.Generator) -> dict[str, Array]:
        seeds, first = {}, 0
        for name, limit in self.targets.items():
            shape, size = (self.count, *values[name].shape), values[name][0].size
            if self.by_margin:
                seeds[name] = _lead(values[name]) / np.float32(limit)
            elif self.exact:
                unit = np.eye(self.count, size, -first, np.float32)[:, None]
                seeds[name] = np.broadcast_to(unit / np.float32(limit), (*shape[:2], size)).reshape(shape)
            else:
                signs = rng.choice(np.array([-1, 1], np.float32), shape)
                seeds[name] = signs / np.float32(limit * size**0.5)
            first += size
        return seeds


def _lead(scores: Array) -> Array:
    """The gradient of the top score less the next, stronger for the examples where the two are close."""
    flat = scores.reshape(-1, next((size for size in reversed(scores.shape[1:]) if size > 1), 1))
    ranks = flat.argsort(axis=1).argsort(axis=1) - flat.shape[1]
    direction = (ranks == -1) * 1.0 - (ranks == -2)
    leads = np.abs(np.sum(flat * direction, axis=1, keepdims=True, where=np.isfinite(flat)))
    return np.asarray(direction / (1 + _TIE_EMPHASIS * leads / (leads.mean() or 1)), np.float32).reshape(
        1, *scores.shape
    )
