"""Counts per block, on a ladder with steps of √2 so that a model needs few sampling tables."""

from collections.abc import Mapping

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.redundancy import Copies

_STEPS = 255


def _count(step: int) -> int:
    return round(2 ** (step / 2))


class Allocation:
    """Counts in proportion to `ideal`, by layer. An ideal count of 0 is for a block without weights."""

    def __init__(self, ideal: Mapping[str, Array]) -> None:
        with np.errstate(divide="ignore"):
            self._steps = {name: (2 * np.log2(counts)).astype(np.float32) for name, counts in ideal.items()}

    def at(self, scale: float) -> dict[str, Copies]:
        return {
            name: _copies(name, steps + np.float32(2 * np.log2(scale))) for name, steps in self._steps.items()
        }


def _copies(name: str, steps: Array) -> Copies:
    if not steps.max() < _STEPS - 1:
        raise TooLargeError(
            f"{name!r} would need more than {_count(_STEPS - 1):.0e} copies of a weight; raise --epsilon"
        )
    # Place 0 is for no copy. Place 1 is one copy, up to the ideal count of √2.
    places = (np.maximum(steps, 1) + 0.5).astype(np.uint8)
    places += (steps > 1) & (places == 1)
    places *= steps > -np.inf
    used = np.flatnonzero(np.bincount(places.ravel()))
    ladder = tuple(_count(int(place)) if place else 0 for place in used)
    if len(used) == 1:
        return Copies(ladder=ladder)
    rung_of = np.zeros(_STEPS + 1, np.uint8)
    rung_of[used] = np.arange(len(used))
    return Copies(ladder=ladder, rungs=rung_of[places])
