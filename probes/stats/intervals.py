"""95% intervals. The unit that is resampled is always the problem: callers pool a problem's values first."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from probes.records import Estimate
from probes.records.result import FEWEST_FOR_INTERVAL

Z = 1.959964
DRAWS = 2000
NOTHING = Estimate(np.nan, np.nan, np.nan, 0)


def pool(values: ArrayLike, groups: Iterable[Hashable]) -> Float[np.ndarray, "group ..."]:
    """The mean of each group's values, passing over NaN, with groups in order of appearance."""
    index: dict[Hashable, int] = {}
    codes = [index.setdefault(group, len(index)) for group in groups]
    given = np.asarray(values, dtype=float)
    sums, counts = np.zeros((2, len(index), *given.shape[1:]))
    np.add.at(sums, codes, np.nan_to_num(given))
    np.add.at(counts, codes, ~np.isnan(given))
    return divide(sums, counts)


def divide(above: Any, below: Any) -> Any:
    """NaN, and no warning, where there is nothing to divide by."""
    return above / np.where(np.abs(below) > 1e-12, below, np.nan)


def _tails(n: int) -> tuple[float, float]:
    """Percentiles widened for a small sample (Hesterberg's expanded interval); plain ones cover too seldom."""
    tail = stats.norm.cdf(np.sqrt(n / (n - 1)) * stats.t.ppf(0.025, n - 1))
    return tail, 1 - tail


def resamples(n: int, seed: int = 0) -> Float[np.ndarray, "draw problem"]:
    """How often each problem comes up in each bootstrap draw."""
    return np.random.default_rng(seed).multinomial(n, np.full(n, 1 / n), DRAWS).astype(float)


def around(value: float, draws: Float[np.ndarray, "draw"], n: int, fewest: int | None = None) -> Estimate:
    """From bootstrap draws of a statistic that is no mean. In a comparison, `fewest` counts the smaller side, whose
    spread is the least well known."""
    draws = draws[~np.isnan(draws)]
    if n < FEWEST_FOR_INTERVAL or not len(draws) or np.isnan(value):
        return Estimate(float(value), np.nan, np.nan, n)
    low, high = np.quantile(draws, _tails(fewest or n))
    return Estimate(float(value), float(low), float(high), n)


def from_influence(
    values: Float[np.ndarray, "k"], influence: Float[np.ndarray, "problem k"], counts: Int[np.ndarray, "k"]
) -> list[Estimate]:
    """Intervals for statistics whose error is, to first order, the sum over problems of their `influence`. For a
    mean, a problem's influence is (its value − the mean) / n. `counts` are the problems that bear on each.

    The interval spans both Student's t interval and Hall's (1992), which corrects t for skew. Either alone covers
    too seldom on a few skewed values. Values that are all equal tell nothing of their spread, and get none.
    """
    n = np.maximum(counts, 2)
    squares = (influence**2).sum(0)
    error = np.sqrt(squares * n / (n - 1))
    skewness = np.sqrt(n) * (influence**3).sum(0) / np.maximum(squares, 1e-100) ** 1.5
    t = stats.t.ppf(0.975, n - 1)
    low = values - error * np.maximum(t, _skewed_quantile(t, skewness, n))
    high = values - error * np.minimum(-t, _skewed_quantile(-t, skewness, n))

    has_interval = (counts >= FEWEST_FOR_INTERVAL) & (error > 1e-12 * np.abs(values))
    low = np.where(has_interval, low, np.nan)
    high = np.where(has_interval, high, np.nan)
    columns = (values.tolist(), low.tolist(), high.tolist(), counts.tolist())
    return [Estimate(*estimate) for estimate in zip(*columns, strict=True)]


def _skewed_quantile(t: np.ndarray, skewness: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Hall's transformation is g(x) = x + γx²/3 + γ²x³/27 + γ/6n, of x = T/√n. This is √n g⁻¹(t/√n)."""
    shifted = t / np.sqrt(n) - skewness / (6 * n)
    root = np.cbrt(1 + skewness * shifted)
    return np.sqrt(n) * 3 * shifted / (root**2 + root + 1)


def ratio_influence(
    above: Float[np.ndarray, "problem k"], below: Float[np.ndarray, "problem k"]
) -> tuple[Float[np.ndarray, "k"], Float[np.ndarray, "problem k"]]:
    """For each column, Σ above / Σ below, and each problem's influence on that."""
    values = divide(above.sum(0), below.sum(0))
    return values, divide(above - values * below, below.sum(0))


def ratios(above: Float[np.ndarray, "problem k"], below: Float[np.ndarray, "problem k"]) -> list[Estimate]:
    """For each column, the sum of `above` over the sum of `below`."""
    if not len(above):
        return [NOTHING] * above.shape[1]
    below = np.broadcast_to(below, above.shape)
    return from_influence(*ratio_influence(above, below), (below != 0).sum(0))


def means(values: Float[np.ndarray, "problem k"]) -> list[Estimate]:
    """Each column's mean over the problems that have a value, with its 95% confidence interval."""
    return ratios(np.nan_to_num(values), ~np.isnan(values) * 1.0)


def mean(values: ArrayLike, groups: Iterable[Hashable] | None = None) -> Estimate:
    """The mean of each group's mean, with a 95% confidence interval over the groups."""
    pooled = np.asarray(values, dtype=float) if groups is None else pool(values, groups)
    return means(pooled[~np.isnan(pooled), None])[0]


def is_clearly_positive(values: Float[np.ndarray, "problem"]) -> bool:
    """By Student's t test. It decides whether a costly stage is worth running, and so serves fewer problems than
    an interval that is reported does."""
    if len(values) < 2:
        return False
    return bool(values.mean() > stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def proportion(values: ArrayLike, groups: Iterable[Hashable] | None = None) -> Estimate:
    """Wilson's interval, which has a width at 0 and 1 too. Several samples of a problem count as one problem."""
    pooled = np.asarray(values, dtype=float) if groups is None else pool(values, groups)
    pooled = pooled[~np.isnan(pooled)]
    n = len(pooled)
    if not n:
        return NOTHING
    share = float(pooled.mean())
    return Estimate(share, _lower_end(share, n), 1 - _lower_end(1 - share, n), n)


def _lower_end(share: float, n: int) -> float:
    centre = share + Z**2 / (2 * n)
    half = Z * np.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2))
    end = (centre - half) / (1 + Z**2 / n)
    # With only a few hits Wilson's end is too high. Brown, Cai and DasGupta (2001) put the Poisson bound there.
    # They take a third hit from n = 51 on, which leaves the coverage at n = 48 under 93%.
    hits = round(share * n, 9)
    if 0 < hits <= (2 if n <= 30 else 3):
        end = min(end, special.gammaincinv(hits, 0.05) / n)
    return float(np.clip(end, 0, share))


def smoothed(
    values: Float[np.ndarray, "problem"], ends: tuple[float, float], rng: np.random.Generator
) -> Float[np.ndarray, "draw"]:
    """Bootstrap draws of a bounded mean, with half a problem added at each end: a plain bootstrap would claim
    certainty wherever all the problems agree."""
    levels, counts = np.unique(values, return_counts=True)
    return rng.dirichlet([*counts, 0.5, 0.5], DRAWS) @ np.array([*levels, *ends])


def gain(differences: ArrayLike, z: float = Z) -> Estimate:
    """The mean paired difference of two accuracies, with Tango's (1998) score interval, which stays wide when no
    pair disagrees. A problem with several samples counts as that share of a pair won or lost. A larger `z` widens it,
    to correct for a number of comparisons."""
    given = np.asarray(differences, dtype=float)
    n = len(given)
    if not n:
        return NOTHING
    won = float(given.clip(min=0).sum())
    lost = float(-given.clip(max=0).sum())
    return Estimate(float(given.mean()), _tango_lower_end(won, lost, n, z), -_tango_lower_end(lost, won, n, z), n)


def _tango_lower_end(won: float, lost: float, n: int, z: float) -> float:
    """The difference δ at which (won − lost − nδ) / √(n (2q + δ(1 − δ))) is z. Here q is the likeliest chance of
    losing a pair, given δ: the root of 2n q² + (δ(2n − won + lost) − won − lost) q − lost δ(1 − δ)."""

    def beyond_z(delta: float) -> float:
        linear = delta * (2 * n - won + lost) - won - lost
        constant = -lost * delta * (1 - delta)
        q = (np.sqrt(max(0.0, linear**2 - 8 * n * constant)) - linear) / (4 * n)
        variance = n * max(0.0, 2 * q + delta * (1 - delta))
        return won - lost - n * delta - z * np.sqrt(variance)

    # Just short of the estimate, since with no pair won or lost the variance there is zero.
    nearest = (won - lost) / n - 1e-9
    return optimize.brentq(beyond_z, -1, nearest) if nearest > -1 else -1.0


def problems_to_settle(estimate: Estimate, bar: float = 0.0) -> float:
    """About how many problems would put the interval clear of `bar` four times in five, if the value is as measured.
    An interval narrows with the square root of n."""
    toward_bar = estimate.value - estimate.low if estimate.value > bar else estimate.high - estimate.value
    distance = abs(estimate.value - bar)
    with_power = 1 + stats.norm.ppf(0.8) / Z
    return float(estimate.n * (with_power * toward_bar / distance) ** 2) if distance else np.inf


def bootstrap(
    statistic: Callable[[Int[np.ndarray, "problem"]], float], n: int, draws: int = 500, fewest: int | None = None
) -> Estimate:
    """The interval of any statistic of the problems at some indices."""
    if not n:
        return NOTHING
    picks = np.random.default_rng(0).integers(n, size=(draws, n))
    return around(statistic(np.arange(n)), np.array([statistic(pick) for pick in picks]), n, fewest)
