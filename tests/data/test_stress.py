import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duacompiler as duac
from duacompiler.data.stress import Domain


def domain(shape, low, high, dtype="float32"):
    return Domain.of([duac.Port(name="x", dtype=dtype, shape=shape)], (low, high), {})


@given(
    st.lists(st.integers(1, 12), max_size=3),
    st.floats(-50, 50),
    st.floats(0.1, 50),
    st.sampled_from(["float16", "float32"]),
)
def test_samples_stay_in_the_box_and_reach_its_ends(shape, low, width, dtype):
    box = domain(("N", *shape), (low,), (low + width,), dtype)
    examples = box.sample(200, np.random.default_rng(0))
    assert box.contains(examples)
    assert np.ptp(examples.arrays["x"].astype(float)) > 0.6 * width


def test_the_mixture_has_smooth_sparse_saturated_and_noisy_members():
    x = domain(("N", 28, 28), (0.0,), (1.0,)).sample(300, np.random.default_rng(0)).arrays["x"][:, 0]
    roughness = np.abs(np.diff(x)).mean(axis=(1, 2)) / (x.std(axis=(1, 2)) + 1e-9)
    kinds = roughness < 0.3, roughness > 1, (x == 0).mean(axis=(1, 2)) > 0.7, (x == 1).mean(axis=(1, 2)) > 0.4
    assert all(kind.mean() > 0.05 for kind in kinds)


def test_ends_may_be_given_per_channel():
    x = domain(("N", 2, 5), (0.0, 10.0), (1.0, 11.0)).sample(50, np.random.default_rng(0)).arrays["x"]
    assert x[:, 0, 0].max() <= 1 and x[:, 0, 1].min() >= 10


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        (("N", 3), "int64", "int64 values.*--data"),
        (("N", "T"), "float32", "open shape.*--shape"),
        (("N", 3), "float32", "2 values"),
    ],
)
def test_what_cannot_be_made_up_is_refused(shape, dtype, message):
    with pytest.raises(duac.DuacError, match=message):
        domain(shape, (0.0, 0.0), (1.0, 1.0), dtype)
