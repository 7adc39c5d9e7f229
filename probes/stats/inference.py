"""Tests and measures of association."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from scipy import stats

from probes.records import Estimate

from .intervals import NOTHING, Z, bootstrap, divide

FALSE_DISCOVERY_RATE = 0.05
_FLIPS = 20_000
_FLIPS_A_COLUMN = 50
_SELDOM = 10


def _times_beaten(values: Float[np.ndarray, "problem k"], flips: int, rng: np.random.Generator) -> np.ndarray:
    """How often each column's sum is reached when whole problems have their signs flipped at random."""
    values = np.where(np.abs(values) > 1e-6, np.nan_to_num(values), 0)  # rounding error is no evidence
    total = values.sum(0)
    beaten = np.zeros(values.shape[1])
    for _ in range(flips // 1000):
        beaten += (rng.choice([-1.0, 1.0], (1000, len(values))) @ values >= total - 1e-9).sum(0)
    return beaten


def discoveries(values: Float[np.ndarray, "problem k"]) -> tuple[Float[np.ndarray, "k"], Bool[np.ndarray, "k"]]:
    """Benjamini-Hochberg q-values of one-sided permutation tests that each column's sum is above zero, and which
    columns pass.

    To pass among k, m columns need p-values under 0.05 m / k. So only the m that have seldom been beaten get further
    flips, in number k / m, and the work grows with k alone. There are always enough for one column to pass alone.
    """
    rng = np.random.default_rng(0)
    count = values.shape[1]
    flips = np.full(count, _FLIPS)
    beaten = _times_beaten(values, _FLIPS, rng)
    while (is_open := beaten < _SELDOM).any():
        wanted = _FLIPS_A_COLUMN * count / is_open.sum()
        done = flips[is_open].min()
        if done >= wanted:
            break
        beaten[is_open] += _times_beaten(values[:, is_open], done, rng)
        flips[is_open] += done
    q = stats.false_discovery_control((1 + beaten) / (1 + flips))
    return q, q <= FALSE_DISCOVERY_RATE


def corrected_p_values(values: Float[np.ndarray, "problem k"]) -> Float[np.ndarray, "k"]:
    """The same tests with Bonferroni's correction, for a set of columns that is to hold no false one at all."""
    beaten = _times_beaten(values, _FLIPS, np.random.default_rng(0))
    return np.minimum(1, values.shape[1] * (1 + beaten) / (1 + _FLIPS))


def rank_correlation(a: ArrayLike, b: ArrayLike) -> float:
    """Spearman's: Pearson's correlation of the ranks. It is NaN where one side is constant."""
    x, y = stats.rankdata(a), stats.rankdata(b)
    x, y = x - x.mean(), y - y.mean()
    return float(divide(x @ y, np.sqrt((x @ x) * (y @ y))))


def slope(x: ArrayLike, y: ArrayLike) -> Estimate:
    """Of the least-squares line, one point a problem. The interval is Student's, with HC3 errors, since a bootstrap
    of a handful of points is far too sure of itself."""
    return partial_slope(x, y, np.empty((len(np.asarray(x)), 0)))


def partial_slope(x: ArrayLike, y: ArrayLike, held_fixed: Float[np.ndarray, "problem other"]) -> Estimate:
    """The same, in a fit that also has these other variables."""
    points = np.column_stack([np.asarray(x, dtype=float), np.asarray(y, dtype=float), held_fixed])
    points = points[~np.isnan(points).any(1)]
    n = len(points)
    others = np.column_stack([np.ones(n), points[:, 2:]])
    design = np.column_stack([points[:, 0], others])
    terms = np.linalg.matrix_rank(design) if n else 0
    if not n or terms == np.linalg.matrix_rank(others):
        return NOTHING  # x does not vary once the others are fixed

    solver = np.linalg.pinv(design)
    coefficients = solver @ points[:, 1]
    leverage = (design * solver.T).sum(1)
    # HC3 takes each point's residual from the fit without that point.
    residuals = divide(points[:, 1] - design @ coefficients, 1 - leverage)
    error = np.linalg.norm(solver[0] * residuals)
    has_interval = n - terms >= 2 and np.ptp(points[:, 1]) > 0
    half = float(stats.t.ppf(0.975, n - terms) * error) if has_interval else np.nan
    value = float(coefficients[0])
    return Estimate(value, value - half, value + half, n)


def difference(
    values: ArrayLike, positive: ArrayLike, strata: Sequence[Hashable], groups: Sequence[Hashable]
) -> Estimate:
    """By how much a positive exceeds the mean negative of its stratum. Groups are resampled whole, on both sides."""
    value, side, stratum, group = _comparable(values, positive, strata, groups)
    n = len(set(group))

    def gap(pick: np.ndarray) -> float:
        weight = np.bincount(pick, minlength=n)[group]
        base = divide(np.bincount(stratum, weight * ~side * value), np.bincount(stratum, weight * ~side))[stratum]
        counted = weight * side * ~np.isnan(base)
        return float(divide(counted @ np.nan_to_num(value - base), counted.sum()))

    return _compare(gap, group, side)


def _comparable(
    values: ArrayLike, positive: ArrayLike, strata: Sequence[Hashable], groups: Sequence[Hashable]
) -> tuple[Float[np.ndarray, "row"], Bool[np.ndarray, "row"], Int[np.ndarray, "row"], Int[np.ndarray, "row"]]:
    """The rows whose stratum has both sides, with strata and groups numbered. The rest bear on no comparison, and
    must not count toward its n."""
    table = pd.DataFrame({"value": np.asarray(values, dtype=float), "positive": np.asarray(positive, dtype=bool)})
    table = table.assign(stratum=list(map(str, strata)), group=list(map(str, groups))).dropna()
    table = table[table.groupby("stratum")["positive"].transform("nunique") == 2]
    stratum, group = (pd.factorize(table[name])[0] for name in ("stratum", "group"))
    return table["value"].to_numpy(), table["positive"].to_numpy(), stratum, group


def _compare(statistic: Callable[[np.ndarray], float], group: np.ndarray, side: np.ndarray) -> Estimate:
    """A side with under four groups shows too little of its own spread to give an interval."""
    fewest = min(len(set(group[side])), len(set(group[~side])))
    found = bootstrap(statistic, len(set(group)), fewest=max(2, fewest))
    return found._replace(low=np.nan, high=np.nan) if fewest < 4 else found


def auroc(scores: ArrayLike, positive: ArrayLike, strata: Sequence[Hashable], groups: Sequence[Hashable]) -> Estimate:
    """The chance that a positive outscores a negative of the same stratum. Groups are resampled whole."""
    values, labels, stratum, group = _comparable(scores, positive, strata, groups)
    if not len(values):
        return NOTHING
    found = _compare(_area(values, labels, stratum, group), group, labels)
    # A bootstrap is far too sure of an area near 0 or 1, so the interval also spans the score interval.
    low, high = _score_interval(found.value, len(set(group[labels])), len(set(group[~labels])))
    return found._replace(low=float(np.minimum(found.low, low)), high=float(np.maximum(found.high, high)))


def auroc_lead(
    scores: ArrayLike, rival: ArrayLike, positive: ArrayLike, strata: Sequence[Hashable], groups: Sequence[Hashable]
) -> Estimate:
    """The `auroc` of some scores less that of a rival's, on the rows that have both, with each draw shared."""
    is_missing = np.isnan(np.asarray(scores, dtype=float) + np.asarray(rival, dtype=float))
    ours, *about = _comparable(np.where(is_missing, np.nan, scores), positive, strata, groups)
    theirs, labels, _, group = _comparable(np.where(is_missing, np.nan, rival), positive, strata, groups)
    if not len(ours):
        return NOTHING
    our_area = _area(ours, *about)
    their_area = _area(theirs, *about)
    return _compare(lambda pick: our_area(pick) - their_area(pick), group, labels)


def _area(
    values: np.ndarray, labels: np.ndarray, stratum: np.ndarray, group: np.ndarray
) -> Callable[[np.ndarray], float]:
    """The AUROC as a function of the groups that are drawn."""
    # A cell is one score within one stratum, and cells are sorted, so cumulative sums count what each one beats.
    cells, cell = np.unique(np.stack([stratum, values], axis=1), axis=0, return_inverse=True)
    of_cell = cells[:, 0].astype(int)
    first = np.searchsorted(of_cell, of_cell)

    def area(pick: np.ndarray) -> float:
        weight = np.bincount(pick, minlength=group.max() + 1)[group]
        hits, misses = (np.bincount(cell.ravel(), weight * side, len(cells)) for side in (labels, ~labels))
        before = np.cumsum(misses) - misses
        pairs = np.bincount(of_cell, hits) @ np.bincount(of_cell, misses)
        return float(divide(hits @ (before - before[first] + misses / 2), pairs))

    return area


def _score_interval(area: float, positives: int, negatives: int) -> tuple[float, float]:
    """Newcombe's (2006): the areas A that lie within Z errors of this one, by Hanley and McNeil's variance at A."""
    areas = np.linspace(0, 1, 2001)
    spread = (1 - areas) / (2 - areas) + areas / (1 + areas)
    variance = areas * (1 - areas) * (1 + ((positives + negatives) / 2 - 1) * spread) / (positives * negatives)
    within = areas[np.abs(areas - area) <= Z * np.sqrt(variance)]
    return within.min(initial=area), within.max(initial=area)
