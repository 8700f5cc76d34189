import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import duacompiler as duac
from duacompiler.constructions.levels import level_counts
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.sizing.allocation import Allocation
from duacompiler.sizing.search import Family, find_scale, scale_error, tail_level
from tests.networks import mlp


def scale_found(bias):
    """The search on one weight whose error is `bias` plus a noise of 1 at 1,000 copies."""
    plain = duac.AttachFilters()(duac.load(mlp(1, 1)))
    family = Family(lambda scale: duac.EdgeReplication(copies=max(1, round(scale)))(plain))
    return find_scale(family, lambda model, _: bias + (1000 / size_of(model).edges) ** 0.5, 16)


@given(st.floats(0, 0.7))
def test_the_search_lands_near_the_limit(bias):
    assert bias + (1000 / scale_found(bias)) ** 0.5 == pytest.approx(1, abs=0.1)


@given(st.floats(1.15, 9))
def test_the_search_gives_up_soon_where_a_bias_exceeds_the_limit(bias):
    assert scale_found(bias) < 1e7


@pytest.mark.parametrize(("draws", "rate", "slack"), [(1500, 0.02, 0.04), (48, 0.004, 0.25)])
def test_the_tail_fit_finds_the_quantile_of_a_maximum(draws, rate, slack):
    rng, true = np.random.default_rng(0), stats.norm.isf((1 - (1 - rate) ** (1 / 50)) / 2)
    found = [tail_level(np.abs(rng.normal(size=(draws, 50))).max(axis=1), rate) for _ in range(20)]
    assert np.array(found) == pytest.approx(true, rel=slack)


@given(st.lists(st.just(0.0) | st.floats(1e-6, 1e6), min_size=1, max_size=20), st.floats(1e-3, 1e20))
def test_counts_are_near_their_ideal_and_zero_only_for_zero(ideal, scale):
    ideal = np.array(ideal)
    counts = Allocation({"a": ideal}).at(scale)["a"].dense(ideal.shape)
    assert np.array_equal(counts == 0, ideal == 0)
    assert np.all(np.abs(np.log2(counts[ideal > 0] / np.maximum(1, scale * ideal[ideal > 0]))) < 0.76)


@given(st.floats(1, 1e4), st.booleans())
def test_levels_only_grow_with_the_scale(scale, tree):
    small, large = (
        level_counts([3, 1, 2], [1, 1, 0], [8, 64, 8], tree, False, s) for s in (scale, 3 * scale)
    )
    assert all(a <= b for a, b in zip(small, large, strict=True)) and small != large


def test_a_bias_that_outlasts_every_size_is_left_to_the_check():
    plain = duac.AttachFilters()(duac.load(mlp(1, 1)))

    def build(scale):
        if scale > 1e7:
            raise TooLargeError("too many copies")
        return duac.EdgeReplication(copies=max(1, round(scale)))(plain)

    assert find_scale(Family(build), lambda model, _: 20 + 1e3 / size_of(model).edges, 16) < 1e7
    with pytest.raises(TooLargeError):
        find_scale(Family(build), lambda model, _: (1e9 / size_of(model).edges) ** 0.5, 16)


@pytest.mark.parametrize(("spread", "heavy"), [(0, False), (0.8, True)])
def test_the_error_of_a_scale_is_how_much_new_draws_would_move_it(spread, heavy):
    rng = np.random.default_rng(0)
    samples = np.abs(rng.normal(size=(60, 2400))) * np.exp(spread * rng.normal(size=(60, 2400)))
    scales = np.array([tail_level(scores, 0.02) for scores in samples]) ** 2
    error = np.mean([scale_error(scores, 0.02) for scores in samples[:10]])
    assert error == pytest.approx(scales.std() / scales.mean(), rel=0.3)
    assert (error > 0.08) == heavy
    assert scale_error(np.zeros(50), 0.02) == scale_error(np.full(50, np.inf), 0.02) == 0
