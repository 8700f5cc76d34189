"""Moves some made-up inputs toward those that the model responds to.

Real inputs line up with trained weights, so they drive inner layers harder than any random field does, and
meet more noise there. A few gradient steps have the same effect: each example climbs one random unit, which
wakes those that are seldom on, or the energy of one random layer.
"""

from contextlib import suppress

import numpy as np

from duacompiler.data.stress import Domain
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.runtime.examples import Examples
from duacompiler.sizing.activations import Activations, edge_outputs
from duacompiler.sizing.gradients.backward import Backward, as_float32

_STEPS = 3
_BUDGET_FLOATS = 2**16
_REACH = 0.25  # The longest step, as the root mean square of its share of each feature's range
_SHARES = 0.1, 0.5  # The least and the most of the examples that move. Each costs a backward pass a step.
_CHUNK_FLOATS = 2**23


def harden(
    source: Model, provider: str, rng: np.random.Generator, domain: Domain, examples: Examples
) -> None:
    """Changes a random share of the examples in place, each on its own and within the domain."""
    backward = Backward(source, to_inputs=True)
    targets = [name for name in edge_outputs(source) if name in backward.needs]
    if not targets:
        return
    activations = Activations(source, backward.needs, provider)
    with suppress(DuacError), np.errstate(all="ignore"):  # Inner values may be of a kind without gradients.
        one = activations(examples[:1])
        floats = sum(value.size for value in one.values())
        # A large model gets fewer, but still a few in each batch.
        chosen = np.flatnonzero(rng.random(len(examples)) < np.clip(_BUDGET_FLOATS / floats, *_SHARES))
        size = max(1, _CHUNK_FLOATS // floats)
        # Examples that climb early layers go together, which spares them the way back through later ones.
        chosen, climbed = rng.permutation(chosen), np.sort(rng.integers(len(targets), size=len(chosen)))
        for start in range(0, len(chosen), size):
            rows, layers = chosen[start : start + size], climbed[start : start + size]
            units, reach = rng.uniform(-1, 1, len(rows)), rng.uniform(0, _REACH, len(rows))
            for _ in range(_STEPS):
                values = {name: as_float32(value) for name, value in activations(examples[rows]).items()}
                seeds = {targets[k]: _aim(values[targets[k]], layers == k, units) for k in np.unique(layers)}
                gradients = backward.at_inputs(values, seeds, rng)
                for name, gradient in gradients.items():
                    if not gradient.size:
                        continue
                    low, high = domain.low[name], domain.high[name]
                    step = (gradient[0] * (high - low)).reshape(len(rows), -1)
                    step *= (reach / np.sqrt(np.mean(step**2, axis=1)))[:, None]
                    step = np.nan_to_num(step, posinf=0, neginf=0).reshape(-1, *low.shape)
                    examples.arrays[name][rows] = np.clip(values[name] + step * (high - low), low, high)


def _aim(values: Array, chosen: Array, units: Array) -> Array:
    """For the chosen examples, the gradient of the unit at a share `units` of the layer, or if that is
    negative, of the energy of the layer's positive part."""
    flat = values.reshape(len(values), -1)
    single = np.arange(flat.shape[1]) == (units * flat.shape[1]).astype(int)[:, None]
    aim = np.where(units[:, None] < 0, np.maximum(flat, 0), single) * chosen[:, None]
    return np.asarray(aim.reshape(1, *values.shape), np.float32)
