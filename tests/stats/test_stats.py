import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from probes.stats.inference import auroc, difference, discoveries, slope
from probes.stats.intervals import gain, mean, proportion
from probes.stats.limit import BEYOND, FAILS, LOCATED, crossing, find_limit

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


def test_means_of_small_samples_cover():
    found = [mean(sample) for sample in np.random.default_rng(0).normal(size=(300, 6))]
    assert np.mean([own.low < 0 < own.high for own in found]) > 0.9


def test_problems_that_all_agree_give_no_certainty():
    assert gain(np.zeros(10)).high > 0.1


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
