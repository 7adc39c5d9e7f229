"""Weights on the numbers in view, whose sum over a head's attention is its score. They depend on the text alone."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg, splu

from probes.methods import FINAL, FROM_QUESTION, FROM_TRACE, MARKER, OTHER, QUESTION, RESULT, TraceNumbers, Use
from probes.records import ProbesError
from probes.stats.intervals import divide

from .scores import CONTRASTS, LEAST_LEFT

_COUNTED = {
    "score": (FROM_QUESTION, FROM_TRACE),
    "from_question": (FROM_QUESTION,),
    "from_trace": (FROM_TRACE,),
    "final": (FINAL,),
}
"""The uses that each plain contrast counts."""
_MATCHED = {"score": "matched", "from_question": "matched_from_question", "from_trace": "matched_from_trace"}
_COMPARISON = ["trace", "use", "tokens"]
"""Numbers are compared only within one use, and with others of as many tokens."""
_POSITION = (["setting", "distance", "tokens"], ["setting", "recency"], ["setting", "kind", "recency_in_kind"])
"""A head may keep one habit after an equals sign and another after an operator, so each trait of position is taken
within that setting."""
IN_VIEW = 64
"""The nearest numbers that a needed one is compared with. The cap keeps memory linear in a trace's length."""
_BAND = 2 * IN_VIEW
_RIDGE = 1e-4
"""It makes each guiding fit solvable."""
Sums = Float[np.ndarray, "column"]
_SOURCES = (FROM_QUESTION, FROM_TRACE, FINAL)
_KINDS = (QUESTION, RESULT, OTHER)
_SETTINGS = ("operator", "equals", "other")


@dataclass
class Contrast:
    """For one trace."""

    candidates: pd.DataFrame
    """The `use`, `number`, `source` and plain `weight` of each."""
    weights: Float[np.ndarray, "candidate contrast"]

    @property
    def unit(self) -> Float[np.ndarray, "contrast"]:
        """What a head that attends to the needed number alone would sum to. Scores are shares of this."""
        return (self.candidates["weight"].to_numpy() > 0) @ self.weights


def contrasts(traces: Sequence[TraceNumbers], matched: bool = True) -> tuple[list[Contrast], dict[str, float]]:
    """Each trace's weights, and the share of each plain contrast that is left once position is matched.

    The plain weights take the needed number less the mean of the others. The matched ones are what remains of
    "is needed" after regressing out all else that a head might go by: distance, recency, kind, value and length.
    By the Frisch-Waugh theorem they give the regression coefficient of attention on being needed, which is exactly
    zero for a head that goes by any of those.
    """
    value_codes: dict[Fraction, int] = {}
    by_trace = [_candidates(numbers, value_codes) for numbers in traces]
    sizes = [len(candidates) for candidates in by_trace]
    every = pd.concat(by_trace, ignore_index=True)
    every["trace"] = np.repeat(np.arange(len(traces)), sizes)

    weights = np.zeros((len(every), len(CONTRASTS)))
    left = {}
    for name, sources in _COUNTED.items():
        counted = every[every["source"].isin(sources)]
        weights[counted.index, CONTRASTS.index(name)] = counted["weight"]
        if matched and name in _MATCHED and len(counted):
            residual, left[name] = _match(counted)
            if left[name] > LEAST_LEFT:
                weights[counted.index, CONTRASTS.index(_MATCHED[name])] = residual

    found = []
    for candidates, part in zip(by_trace, np.split(weights, np.cumsum(sizes)[:-1]), strict=True):
        found.append(Contrast(candidates[["use", "number", "source", "weight"]], part))
    return found, left


def _match(candidates: pd.DataFrame) -> tuple[Float[np.ndarray, "candidate"], float]:
    """What is left of "is needed" after all the traits, and that as a share of what is left after only saying what is
    compared with what."""
    is_needed = (candidates["weight"].to_numpy() > 0).astype(float)
    comparison = _indicators(candidates, _COMPARISON)
    position = sparse.hstack([_indicators(candidates, trait) for trait in _POSITION], format="csr")
    unmatched = _without_rounding(_centred(is_needed, comparison))
    residual = _residual(unmatched, comparison, position, _indicators(candidates, ["value"]))
    return residual, float(divide(residual @ is_needed, unmatched @ is_needed))


def _indicators(candidates: pd.DataFrame, columns: list[str]) -> sparse.csr_array:
    """A column of unit length for each combination of values that these columns take."""
    level = candidates.groupby(columns, sort=False).ngroup().to_numpy(np.int32)
    scale = 1 / np.sqrt(np.bincount(level))
    return sparse.csr_array((scale[level], level, np.arange(len(level) + 1, dtype=np.int32)))


def _centred(values: Float[np.ndarray, "row"], comparison: sparse.csr_array) -> Float[np.ndarray, "row"]:
    """Each value less the mean of those that it is compared with."""
    return values - comparison @ (comparison.T @ values)


def _residual(
    target: Float[np.ndarray, "row"], comparison: sparse.csr_array, position: sparse.csr_array, value: sparse.csr_array
) -> Float[np.ndarray, "row"]:
    """Of the least-squares fit of a centred target on the centred columns of position and of value, by conjugate
    gradients. Each step is guided by a fit on position alone and one on value alone, which have no part in the answer.
    """
    design = sparse.hstack([position, value], format="csr")
    # Centred columns would be far less sparse, so the centring is taken off their products instead.
    products = aslinearoperator(design.T @ design)
    means = aslinearoperator(comparison.T @ design)
    gram = products - means.T @ means

    fit_position = _position_guide(position)
    fit_value = _value_guide(value, comparison)

    def fit_each(sums: Sums) -> Sums:
        of_position, of_value = np.split(sums, [position.shape[1]])
        return np.concatenate([fit_position(of_position), fit_value(of_value)])

    guide = LinearOperator(gram.shape, fit_each, dtype=float)
    # Measured against the target, since the right-hand side is only rounding where the traits explain nothing.
    tolerance = 1e-10 * np.linalg.norm(target)
    coefficients, unfinished = cg(gram, design.T @ target, rtol=0, atol=tolerance, maxiter=20_000, M=guide)
    if unfinished:
        raise ProbesError("The regression that matches position did not settle. Score the heads on fewer traces.")
    return _without_rounding(target - _centred(design @ coefficients, comparison))


def _position_guide(position: sparse.csr_array) -> Callable[[Sums], Sums]:
    """The traits of position nearly repeat each other, which would cost thousands of steps without their joint fit."""
    gram = position.T @ position + _RIDGE * sparse.eye_array(position.shape[1])
    # This order takes the many rare levels first, and with no pivoting the factors then stay sparse.
    return splu(gram.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve


def _value_guide(value: sparse.csr_array, comparison: sparse.csr_array) -> Callable[[Sums], Sums]:
    """A value is compared with those that were written near it, so the values of a long thought form a chain. A step
    of the solver carries news only one link along it, and the steps would grow with the length. The columns are in the
    order of writing, so the chain is a band of their centred products, and a band is solved in linear time."""
    means = comparison.T @ value
    shared = sparse.tril(means.T @ means, format="coo")
    in_band = shared.row - shared.col <= _BAND
    band = np.zeros((_BAND + 1, value.shape[1]))
    band[(shared.row - shared.col)[in_band], shared.col[in_band]] = -shared.data[in_band]
    band[0] += 1 + _RIDGE
    factor = cholesky_banded(band, lower=True)
    return partial(cho_solve_banded, (factor, True), check_finite=False)


def _without_rounding(residual: Float[np.ndarray, "row"]) -> Float[np.ndarray, "row"]:
    return np.where(np.abs(residual) > 1e-7, residual, 0)


def _candidates(numbers: TraceNumbers, value_codes: dict[Fraction, int]) -> pd.DataFrame:
    """A row for each use and each number in its view, nearest first. A long thought has hundreds of thousands.

    `weight` is that in the plain contrast: the needed numbers share +1, and the others share -1. `distance` counts
    tokens back from the use, and `recency` numbers. `value` is a code from `value_codes`, which gains any new values.
    """
    # A list marker is no candidate. A number's place counts only the others.
    listed = [number for number, kind in enumerate(numbers.kinds) if kind != MARKER]
    place_of = {number: place for place, number in enumerate(listed)}
    values = [value_codes.setdefault(value, len(value_codes)) for value in numbers.values]
    stops = [numbers.tokens[number].stop for number in listed]
    queries = [numbers.query(use) for use in numbers.uses]
    counts = [bisect_right(stops, query + 1) for query in queries]

    uses: list[int] = []
    places: list[int] = []
    weights: list[float] = []
    for index, (use, count) in enumerate(zip(numbers.uses, counts, strict=True)):
        needed = [place_of[number] for number in use.needed if place_of.get(number, count) < count]
        # Another copy of the needed value would serve as well, so it counts as neither needed nor other.
        needed_values = {values[number] for number in use.needed}
        unneeded = (place for place in reversed(range(count)) if values[listed[place]] not in needed_values)
        others = list(islice(unneeded, IN_VIEW))
        if needed and others:
            in_view = sorted({*needed, *others}, reverse=True)
            uses += [index] * len(in_view)
            places += in_view
            weights += [1 / len(needed) if place in needed else -1 / len(others) for place in in_view]

    def of_use(column: list[int]) -> np.ndarray:
        return np.array(column, dtype=np.int32)[uses]

    def of_number(column: list[int]) -> np.ndarray:
        return np.array(column, dtype=np.int32)[places]

    kinds = [_KINDS.index(numbers.kinds[number]) for number in listed]
    kind = of_number(kinds)
    # How many numbers of each kind there are up to each place, and at it.
    so_far = np.eye(len(_KINDS), dtype=np.int32)[kinds].cumsum(axis=0, dtype=np.int32)
    place = np.array(places, dtype=np.int32)
    latest = of_use(counts) - 1
    columns = {
        "use": np.array(uses, dtype=np.int32),
        "number": of_number(listed),
        "source": pd.Categorical.from_codes(of_use([_SOURCES.index(use.source) for use in numbers.uses]), _SOURCES),
        "weight": np.array(weights, dtype=float),
        "setting": of_use([_SETTINGS.index(_setting(numbers, use)) for use in numbers.uses]),
        "tokens": of_number([len(numbers.tokens[number]) for number in listed]),
        "distance": of_use(queries) - (of_number(stops) - 1),
        "recency": latest - place,
        "kind": kind,
        "recency_in_kind": so_far[latest, kind] - so_far[place, kind],
        "value": of_number([values[number] for number in listed]),
    }
    return pd.DataFrame(columns)


def _setting(numbers: TraceNumbers, use: Use) -> str:
    """What the number is written after."""
    just_before = numbers.layout.text[max(0, use.at - 8) : use.at]
    sign = just_before.rstrip(" $")[-1:]
    if sign in "+-*/×÷x":
        return "operator"
    return "equals" if sign == "=" else "other"
