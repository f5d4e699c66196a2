"""The maths, against scipy and statsmodels and by its properties."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from noslip.stats.aggregate import Tries
from noslip.stats.basics import Moments, benjamini_hochberg
from noslip.stats.drop import log_ratio, paired_drop, unpaired_drop
from noslip.stats.forecast import forecast
from noslip.stats.level import level, quantile, wilson

passes = st.lists(st.sampled_from([0.0, 1.0]), min_size=1, max_size=200)
scores = st.lists(st.floats(0, 1), min_size=2, max_size=60)


def level_of(values, bounded=True):
    values = np.array(values, float).reshape(len(values), -1)
    return level(Moments.of(values), np.ones(len(values)), bounded=bounded)


def drop_of(before, after):
    before, after = (np.array(side, float).reshape(len(side), -1) for side in (before, after))
    baseline = forecast(Moments.of(before[:, None, :]), bounded=True)
    return paired_drop(baseline, after, np.ones(len(after)))


@pytest.mark.parametrize(("n", "low"), [(30, 0.7438), (100, 0.8256), (500, 0.8706), (1000, 0.8798)])
def test_wilsons_lower_bound_at_ninety_percent(n, low):
    assert wilson(0.9, n)[0] == pytest.approx(low, abs=5e-5)


@given(passes)
def test_one_binary_sample_a_case_gives_wilsons_interval(values):
    expected = proportion_confint(sum(values), len(values), method="wilson")
    assert level_of(values).interval() == pytest.approx(expected, abs=1e-9)


@given(passes, st.integers(2, 10))
def test_identical_repeats_narrow_nothing(values, repeats):
    repeated = np.repeat(np.array(values)[:, None], repeats, axis=1)
    assert level_of(repeated).interval() == pytest.approx(level_of(values).interval())


@given(scores)
def test_an_interval_holds_its_mean_and_stays_in_range(values):
    found = level_of(values)
    low, high = found.interval()
    assert 0 <= low <= found.mean + 1e-12 and found.mean - 1e-12 <= high <= 1


@given(passes, st.floats(0.05, 0.99))
def test_a_floors_p_is_no_smaller_than_the_exact_binomials(values, bar):
    exact = stats.binomtest(int(sum(values)), len(values), bar, "less").pvalue
    assert level_of(values).p_below(bar) >= min(exact, 0.1) - 1e-9


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=14))
def test_a_quantity_without_skew_gets_students_interval(gaps):
    values = [1000 + side * gap for gap in gaps for side in (-1, 1)]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert level_of(values, bounded=False).interval() == pytest.approx(tuple(expected))


@pytest.mark.parametrize("cases", [60, 300])
def test_the_upper_bound_of_a_skewed_quantity_holds(cases):
    rng = np.random.default_rng(0)
    bounds = [level_of(rng.lognormal(0, 1, cases), False).interval()[1] for _ in range(1500)]
    assert np.mean(np.array(bounds) < np.exp(0.5)) < 0.055


@given(st.lists(st.floats(0, 100), min_size=1, max_size=80), st.sampled_from([0.25, 0.5, 0.75]))
def test_quantiles_match_numpy(values, share):
    found = quantile(np.array(values)[:, None], np.ones(len(values)), [share])
    assert found == [np.quantile(values, share, method="inverted_cdf")]


@given(st.lists(st.floats(0, 0.2), min_size=1, max_size=40))
def test_benjamini_hochberg_matches_statsmodels(p_values):
    held_to = benjamini_hochberg(p_values, 0.0513)
    rejected = multipletests(p_values, 0.0513, "fdr_bh")[0]
    assert [p <= held_to for p in p_values] == list(rejected)


@given(st.lists(st.sampled_from([0.0, 1.0]), min_size=4, max_size=7), st.integers(1, 4), st.data())
def test_aggregates_average_over_every_choice_of_tries(values, k, data):
    needed = data.draw(st.integers(1, k))
    brute = np.mean([sum(chosen) >= needed for chosen in itertools.combinations(values, k)])
    assert Tries(needed, k).probability(np.array([values])) == pytest.approx([brute])


def test_blocks_skip_a_missing_sample():
    values = np.array([[1, np.nan, 1, 1, 0, 1], [1, np.nan, np.nan, np.nan, np.nan, np.nan]])
    np.testing.assert_array_equal(Tries(2, 2).blocks(values), [[1, 0, np.nan], [np.nan] * 3])


@given(st.integers(1, 60), st.integers(0, 40))
def test_one_sample_each_side_is_about_mcnemars_test(fell, rose):
    before = [1] * fell + [0] * rose + [1] * 50
    after = [0] * fell + [1] * rose + [1] * 50
    exact = stats.binomtest(fell, fell + rose, 0.5, "greater").pvalue
    p = drop_of(before, after).fixed_p()
    assert p >= 0.5 * min(exact, 0.2)
    assert exact > 1e-4 or p < 0.01


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=40))
def test_a_full_runs_drop_is_the_difference_of_the_means(pairs):
    before, after = zip(*pairs, strict=True)
    drop = drop_of(before, after)
    assert drop.estimate == pytest.approx(np.mean(before) - np.mean(after), abs=1e-9)
    assert drop.lower_bound() <= drop.estimate <= drop.upper_bound()


def test_the_log_ratio_is_poissons():
    usual, extra, seen = 3.0, 5.0, 7
    expected = stats.poisson.logpmf(seen, usual + extra) - stats.poisson.logpmf(seen, usual)
    loss_size = 0.01
    found = log_ratio(
        (seen - usual) * loss_size, extra * loss_size, usual * loss_size**2, loss_size
    )
    assert found == pytest.approx(expected)


def test_unpaired_cases_get_welchs_test():
    rng = np.random.default_rng(0)
    before, after = rng.beta(8, 2, 12), rng.beta(4, 3, 25)
    expected = stats.ttest_ind(before, after, equal_var=False, alternative="greater").pvalue
    assert unpaired_drop(before, after, bounded=True).fixed_p() == pytest.approx(expected)
    assert unpaired_drop(np.ones(20), np.zeros(20), bounded=True).fixed_p() < 0.001


def test_unequal_sampling_is_unbiased():
    rng = np.random.default_rng(0)
    truth = rng.beta(0.5, 0.3, 300)
    history = (rng.random((300, 3, 3)) < truth[:, None, None]).astype(float)
    baseline, chance = forecast(Moments.of(history), bounded=True), 0.1 + 0.5 * truth
    worse = truth**2
    estimates = []
    for _ in range(1500):
        values = np.where(rng.random(300) < chance, rng.random(300) < worse, np.nan)
        estimates.append(paired_drop(baseline, values[:, None], chance).estimate)
    assert np.mean(estimates) == pytest.approx(history.mean() - worse.mean(), abs=0.003)
