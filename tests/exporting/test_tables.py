import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from duacompiler.exporting.sampling.laws import (
    EXACT_VARIANCE,
    ROOT_STEPS,
    WORDS,
    Discrete,
    gap_law,
    merged_law,
    nearest_trial_laws,
)
from duacompiler.exporting.sampling.tables import alias_table, bulk_of, cell_of, small_bulk_of

rates = st.sampled_from([0.5, 0.2, 1e-4, 0.97]) | st.floats(1e-6, 1 - 1e-6)


def cell_ends(cells):
    """The words up to the end of each cell, by bisection."""
    low, high = np.zeros(cells + 1, int), np.full(cells + 1, WORDS)
    while np.any(high - low > 1):
        middle = (low + high) // 2
        inside = cell_of(2 * middle + 1 - 2**31, cells) <= np.arange(cells + 1)
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return high


def masses_in_table(law, cells):
    (thresholds, outcomes), high = alias_table(law, cells), cell_ends(cells)
    starts = np.concatenate([[0], high[:-1]])
    assert not np.any(thresholds % 2)
    own = np.clip(thresholds[1:-1].astype(int) // 2 + 2**30 - starts, 0, high - starts)
    which = np.searchsorted(law.values, np.concatenate([outcomes[:-2], outcomes[2:]]))
    return np.bincount(which, np.concatenate([own, high - starts - own]))


@given(st.integers(1, 10**5) | st.integers(1, 30) | st.integers(1, 10**15), rates, st.sampled_from([1, 2, 8]))
def test_a_binomial_table_gives_each_outcome_exactly_its_words(copies, rate, spare):
    law = merged_law(copies, rate)
    assert np.array_equal(masses_in_table(law, law.cells * spare), law.masses)


@given(st.lists(st.floats(1e-3, 1), min_size=1, max_size=130), st.sampled_from([0, 1, 4]))
def test_any_law_fits_its_table(weights, skew):
    law = Discrete.of(np.arange(len(weights)), np.array(weights) ** skew)
    assert np.array_equal(masses_in_table(law, law.cells), law.masses)


def patched_share(law, slack=1, table=bulk_of):
    """Asserts that a table and its patches together give each outcome its words, to within `slack`."""
    bulk = table(law)
    gaps, widths = gap_law(bulk.rate), np.diff(cell_ends(len(bulk.outcomes) - 1), prepend=0)
    assert np.abs(gaps.masses / WORDS - stats.geom.pmf(gaps.values, bulk.rate)).max() < 2e-7
    patched = 1 / np.average(gaps.values, weights=gaps.masses)
    masses = (1 - patched) * np.bincount(np.searchsorted(law.values, bulk.outcomes), widths, len(law.values))
    masses[np.searchsorted(law.values, bulk.rest.values)] += patched * bulk.rest.masses
    assert np.abs(masses - law.masses).max() < slack
    return patched


@given(st.integers(0, 30) | st.integers(1, 10**5) | st.integers(1, 10**15), rates)
def test_a_binomial_law_needs_few_patches(copies, rate):
    exact = copies * rate * (1 - rate) <= EXACT_VARIANCE
    assert patched_share(merged_law(copies, rate)) < (0.03 if exact else 0.005)


@given(st.integers(0, 30) | st.integers(1, 10**5) | st.integers(1, 10**15), rates)
def test_all_binomial_laws_share_one_rate_of_patches_in_small_tables(copies, rate):
    law = merged_law(copies, rate)
    assert patched_share(law, table=small_bulk_of) == pytest.approx(0.012, rel=1e-4)
    assert len(small_bulk_of(law).outcomes) <= 128 * len(law.values) + 257


@given(st.integers(65, 10**9), rates, st.sampled_from([1 - 1e-5, 1, 1 + 1e-5]))
def test_the_root_of_few_trials_finds_their_own_table(most, chance, rounding):
    nearest = nearest_trial_laws(most, chance)
    places = (ROOT_STEPS * rounding * np.sqrt(np.arange(65))).astype(int)
    assert np.array_equal(nearest[places.clip(max=len(nearest) - 1)], np.arange(65))


@given(st.integers(1, 2044), st.sampled_from([0, 1, 4, 40]))
def test_patches_make_any_law_of_few_outcomes_exact(outcomes, skew):
    weights = np.random.default_rng(outcomes).random(outcomes) ** skew
    # A patch's law is rounded to whole words too, and its likeliest outcome takes up the difference.
    assert patched_share(Discrete.of(np.arange(outcomes), weights), slack=1 + 0.2 * outcomes / 2) < 0.2


@given(st.integers(1, 28000), rates)
def test_small_counts_have_the_true_binomial_law(copies, rate):
    law = merged_law(copies, rate)
    expected = stats.binom.pmf(np.rint(law.values * copies), copies, 1 - rate)
    assert np.abs(law.masses / WORDS - expected).max() < 2e-8
    assert expected.sum() > 1 - 1e-8


@pytest.mark.parametrize("rate", [0.5, 0.2, 1e-4])
@pytest.mark.parametrize("variance", [1.001 * EXACT_VARIANCE, 1e6, 1e11])
def test_large_counts_keep_the_moments_the_bulk_and_the_tails(rate, variance):
    copies = round(variance / rate / (1 - rate))
    law, true = merged_law(copies, rate), stats.binom(copies, 1 - rate)
    chances, counts = law.masses / WORDS, law.values * copies
    assert chances @ counts == pytest.approx(true.mean(), rel=1e-13)
    assert chances @ (counts - true.mean()) ** 2 == pytest.approx(true.var(), rel=1e-6)
    below = np.cumsum(chances)
    assert (
        max(np.abs(below - true.cdf(counts)).max(), np.abs(below - chances - true.cdf(counts)).max()) <= 0.005
    )
    for sigmas in (4, 5):
        assert chances[counts > true.mean() + sigmas * true.std()].sum() == pytest.approx(
            true.sf(true.mean() + sigmas * true.std()), rel=0.1
        )
        assert chances[counts < true.mean() - sigmas * true.std()].sum() == pytest.approx(
            true.cdf(true.mean() - sigmas * true.std()), rel=0.1
        )
