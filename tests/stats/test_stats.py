import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score

from probes.analysis.common import SHARE, over_problems
from probes.records import Estimate
from probes.stats import inference
from probes.stats.inference import auroc, difference, discoveries, slope
from probes.stats.intervals import gain, mean, means, problems_to_settle, proportion, ratios
from probes.stats.limit import BEYOND, FAILS, LOCATED, crossing, find_limit
from probes.stats.regression import linear_slope, logistic_slope

DEPTHS = np.array([1, 2, 3, 4, 6, 8.0])
CURVES = {
    "a perfect step": np.array([1, 1, 0.1, 0.1, 0.1, 0.1]),
    "sharp": np.array([0.96, 0.15, 0.1, 0.1, 0.1, 0.1]),
    "gradual": 0.1 + 0.9 / (1 + np.exp(0.7 * (DEPTHS - 4.6))),
    "compounding": 0.88**DEPTHS,
}


@pytest.mark.parametrize("curve", CURVES)
def test_the_limit_s_interval_covers_the_truth(curve, monkeypatch):
    monkeypatch.setattr("probes.stats.intervals.DRAWS", 300)
    rng, truth = np.random.default_rng(0), np.interp(0.55, CURVES[curve][::-1], DEPTHS[::-1])
    found = [
        find_limit({d: rng.random(24) < p for d, p in zip(DEPTHS, CURVES[curve], strict=True)}, 0.1).depth
        for _ in range(200)
    ]
    assert np.mean([own.low <= truth <= own.high for own in found]) >= 0.9


def test_the_limit_on_known_curves():
    def limit(*accuracy):
        return find_limit({d: np.arange(20) < 20 * a for d, a in zip((1, 2, 4), accuracy, strict=True)}, 0.2)

    step = limit(1, 1, 0)
    assert (step.status, step.held, step.depth.value, step.slope.value) == (LOCATED, 2, pytest.approx(2.8), 0.5)
    assert (limit(1, 0.9, 0.9).status, limit(1, 0.9, 0.9).held) == (BEYOND, 4)
    assert (limit(0.2, 0.2, 0.2).status, limit(0.2, 0.2, 0.2).held) == (FAILS, None)
    assert limit(1, 0.3, 0.7).depth.value == pytest.approx(1.8)  # made non-increasing first


def test_the_published_curves_come_out_in_order():
    """Error rates on k-hop induction for 2 to 6 layers (Sanford, Hsu and Telgarsky 2024)."""
    errors = [
        [10, 140, 423, 658, 737],
        [3, 8, 150, 456, 706],
        [1, 3, 15, 216, 612],
        [1, 1, 3, 37, 414],
        [0, 0, 2, 6, 62],
    ]
    limits = [crossing(np.array([1, 2, 4, 8, 16]), 1 - np.array(row) / 1000, np.ones(5), 0.25)[0] for row in errors]
    assert (np.diff(limits) > 0).all()
    assert np.isfinite(limits).tolist() == [True] * 4 + [False]


def test_proportions_equal_scipy_s_and_count_a_problem_once():
    expected = stats.binomtest(3, 10).proportion_ci(method="wilson")
    assert proportion(np.arange(10) < 3) == pytest.approx((0.3, *expected, 10))
    assert proportion(np.repeat(np.arange(10) < 3, 5), np.repeat(range(10), 5)) == proportion(np.arange(10) < 3)


SIZES = (6, 12, 24, 48)


def covers(estimate, truth):
    return estimate.low - 1e-9 <= truth <= estimate.high + 1e-9


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("rate", [0.01, 0.02, 0.05, 0.1, 0.5, 0.9, 0.95, 0.98])
def test_a_proportion_covers(n, rate):
    covering = [hits for hits in range(n + 1) if covers(proportion(np.arange(n) < hits), rate)]
    assert stats.binom.pmf(covering, n, rate).sum() >= 0.93


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(("won", "lost"), [(0, 0), (0.05, 0), (0.02, 0.02), (0.1, 0.1), (0.3, 0.1), (0.5, 0), (0.9, 0)])
def test_a_paired_gain_covers(n, won, lost):
    outcomes = np.random.default_rng(0).multinomial(n, [won, lost, 1 - won - lost], 4000)
    counts, times = np.unique(outcomes, axis=0, return_counts=True)
    hits = [covers(gain(np.repeat([1, -1, 0], count)), won - lost) for count in counts]
    assert np.average(hits, weights=times) >= 0.93


def test_with_no_discordant_pair_a_gain_is_as_wide_as_the_exact_interval():
    assert gain(np.zeros(48))[1:3] == pytest.approx((-0.074, 0.074), abs=1e-3)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(
    "values",
    [stats.norm(), stats.uniform(), stats.gamma(2), stats.expon(), stats.poisson(1), stats.bernoulli(0.9)],
    ids=["normal", "uniform", "skewed", "very skewed", "ties", "nearly all equal"],
)
def test_a_mean_covers_wherever_it_gives_an_interval(n, values):
    found = [one for one in means(values.rvs((n, 20_000), random_state=0) * 1.0) if not np.isnan(one.low)]
    truth = values.mean()
    assert np.mean([covers(one, truth) for one in found]) >= 0.93


@pytest.mark.parametrize("n", SIZES)
def test_a_ratio_covers(n):
    rng = np.random.default_rng(0)
    below = rng.uniform(1, 3, (n, 5000))
    assert np.mean([covers(one, 0.5) for one in ratios(below * rng.normal(0.5, 0.2, below.shape), below)]) >= 0.93


def test_too_few_values_or_equal_ones_get_no_interval():
    assert f"{mean([1, 2, 3, 4, 5])}" == "3.00 (too few for an interval)"
    assert f"{mean([0.1] * 12)}" == "0.10 (too few or too alike for an interval)"


@pytest.mark.parametrize(("n", "shift"), [(12, 0), (12, 2.5), (24, 2.5), (48, 0)])
def test_comparisons_of_right_with_wrong_cover(n, shift):
    rng = np.random.default_rng(0)
    wrong = np.arange(n) < n // 3
    samples = rng.normal(size=(150, n)) + shift * wrong
    area = stats.norm.cdf(shift / 2**0.5)
    assert np.mean([covers(auroc(sample, wrong, [0] * n, range(n)), area) for sample in samples]) >= 0.93
    assert np.mean([covers(difference(sample, wrong, [0] * n, range(n)), shift) for sample in samples]) >= 0.93


@pytest.mark.parametrize("n", SIZES)
def test_a_slope_covers(n):
    x = np.arange(n) % 3
    assert (
        np.mean([covers(slope(x, x + noise), 1) for noise in np.random.default_rng(0).normal(size=(1000, n))]) >= 0.93
    )


def test_the_problems_that_would_settle_a_result_do_so_four_times_in_five():
    needed = round(problems_to_settle(Estimate(0.2, 0.2 - 1.96 / 24**0.5, 0.2 + 1.96 / 24**0.5, 24)))
    found = means(np.random.default_rng(0).normal(0.2, 1, (needed, 2000)))
    assert np.mean([one.low > 0 for one in found]) == pytest.approx(0.8, abs=0.05)


def test_slopes_over_a_grid_equal_scikit_learn_s():
    rng = np.random.default_rng(0)
    depth, length = np.array([(1, 1), (1, 2), (2, 2), (1, 3), (2, 3), (3, 3)], dtype=float).T
    right, wrong = rng.uniform(0.5, 20, (2, 1, 6))
    design = np.column_stack([depth, length[:, None] == [1, 2, 3]])
    logistic = LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-10, max_iter=1000)
    logistic.fit(np.vstack([design, design]), [1] * 6 + [0] * 6, np.concatenate([right[0], wrong[0]]))
    assert logistic_slope(depth, length, right, wrong)[0] == pytest.approx(logistic.coef_[0, 0], abs=1e-4)
    linear = LinearRegression(fit_intercept=False).fit(design, right[0] / wrong[0], wrong[0])
    assert linear_slope(depth, length, right, wrong)[0] == pytest.approx(linear.coef_[0])


def test_auroc_is_the_plain_one_within_strata():
    rng = np.random.default_rng(0)
    depth, noise = rng.integers(2, size=400), rng.integers(5, size=400)
    wrong = rng.random(400) < 0.1 + 0.8 * depth
    assert auroc(noise + wrong, wrong, [0] * 400, range(400)).value == pytest.approx(
        roc_auc_score(wrong, noise + wrong)
    )
    confounded = auroc(10 * depth + noise, wrong, depth, range(400))
    assert confounded.low < 0.5 < confounded.high < roc_auc_score(wrong, 10 * depth + noise)


@pytest.mark.parametrize("compare", [auroc, difference])
def test_a_stratum_with_one_side_adds_no_certainty(compare):
    depth, wrong = [1] * 20 + [2] * 10 + [3] * 20, np.arange(50) >= 29
    found = compare(wrong, wrong, depth, range(50))
    assert (found.value, found.n) == (1, 10)
    assert np.isnan(found.low)  # one wrong trace has any right one to be compared with
    assert compare(wrong, wrong, wrong, range(50)).n == 0


def test_discoveries_find_what_is_planted_and_seldom_more():
    rng = np.random.default_rng(0)
    assert np.mean([discoveries(rng.normal(size=(20, 30)))[1].any() for _ in range(60)]) <= 0.1
    assert discoveries(rng.normal(size=(20, 30)) + 2 * (np.arange(30) == 7))[1][7]


def test_slope():
    assert slope(range(10), 3 * np.arange(10))[:3] == pytest.approx((3, 3, 3))


def test_a_difference_is_taken_within_strata_and_carries_the_doubt_of_both_sides():
    rng, strata, wrong = np.random.default_rng(0), np.arange(40) % 2, np.arange(40) >= 6
    values = 5 * strata + np.where(wrong, 1, rng.normal(size=40))  # only the six right ones vary
    found = difference(values, wrong, strata, range(40))
    assert found.value == pytest.approx(1 - (values - 5 * strata)[:6].mean())
    assert found.high - found.low > 0.3
    assert np.isnan(difference(values[4:], wrong[4:], strata[4:], range(36)).low)
    assert difference(values[6:], wrong[6:], strata[6:], range(34)).n == 0


def test_a_slope_of_four_points_seldom_excludes_a_true_zero():
    found = [slope([1, 1, 2, 2], noise) for noise in np.random.default_rng(0).normal(size=(400, 4))]
    assert np.mean([own.low > 0 or own.high < 0 for own in found]) < 0.06


def test_an_interval_stops_at_what_its_measure_can_be():
    rows = pd.DataFrame({"family": list("abcdef"), "share": [0, 0, 0, 0.01, 0.02, 0.9]})
    free, bounded = over_problems(rows, "share"), over_problems(rows, "share", SHARE)
    assert free.low < 0
    assert bounded == (free.value, 0, min(free.high, 1), 6)


def test_a_lead_in_auroc_is_the_difference_of_the_two_and_covers_none():
    def lead(seed, shift):
        rng = np.random.default_rng(seed)
        wrong = np.arange(48) % 2 == 0
        shared = rng.normal(size=48) + wrong
        ours, theirs = shared + rng.normal(size=48) + shift * wrong, shared + rng.normal(size=48)
        found = inference.auroc_lead(ours, theirs, wrong, [0] * 48, range(48))
        assert found.value == pytest.approx(roc_auc_score(wrong, ours) - roc_auc_score(wrong, theirs))
        return found

    assert lead(0, 4).low > 0
    assert sum(found.low <= 0 <= found.high for found in map(lead, range(30), [0] * 30)) >= 27
