import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duacompiler.ir_schemas.crossbar import Cells
from duacompiler.sizing.ranges import Ranges

FAULTS = Cells(at_zero=(0.1, 0.1), on=(0.02, 0.02), noise=0.05)


def clipped_share(weights, copies):
    """The error that three rounds of narrowing leave in a chip without faults, over the weights' norm."""
    ranges = Ranges.covering(weights, np.ones(weights.shape, np.float32), FAULTS, 32)
    for _ in range(3):
        ranges = ranges.narrowed(*(np.full(size, copies) for size in weights.shape[1:]))
    reach = ranges.by_row[..., None] * ranges.by_column[:, None]
    return np.linalg.norm(np.maximum(np.abs(weights) - reach, 0)) / np.linalg.norm(weights)


@given(st.integers(0, 2**16), st.integers(1, 2), st.sampled_from([0, 1e-8, 1e-4, 1]))
def test_clipping_vanishes_with_many_pairs_even_beside_dead_units(seed, groups, dead):
    """Weight decay leaves such units in trained models."""
    rng = np.random.default_rng(seed)
    weights = rng.standard_t(4, (groups, 200, 32)).astype(np.float32)
    weights[..., :4] *= dead
    weights[:, :9] *= dead
    assert clipped_share(weights, 3000) < 1e-4


@pytest.mark.parametrize("copies", [1, 3])
def test_few_pairs_give_up_some_of_the_largest_weights(copies):
    weights = np.random.default_rng(0).normal(size=(1, 200, 32)).astype(np.float32)
    assert 0.02 / copies**2 < clipped_share(weights, copies) < 0.2 / copies
