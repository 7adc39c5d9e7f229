"""What a step costs on the path to the answer, and off it.

    off_path = the fall for one more step of length, at the same depth
    excess   = the fall for one more step of depth, at the same length
    on_path  = off_path + excess

The cost off the path is length's, and the excess is depth's.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from probes.analysis.common import chance, over_problems, owners, problems_of, rightness
from probes.analysis.tidy import about, cells, stacked
from probes.analysis.typed import Detail, Merged
from probes.records import Estimate, Readings, Trace
from probes.stats.inference import partial_slope
from probes.stats.intervals import DRAWS, NOTHING, around, pool, proportion
from probes.stats.limit import find_limit
from probes.stats.regression import Cells, can_tell, linear_slope, logistic_slope
from probes.tasks.task import LAST

from .conclude_curve import DepthLimit, margin

Drawn = Float[np.ndarray, "draw"]
"""The estimate, and then its bootstrap draws."""


@dataclass(frozen=True, kw_only=True)
class Costs:
    on_path: Estimate
    off_path: Estimate
    excess: Estimate


@dataclass(frozen=True, kw_only=True)
class LimitAtLength:
    limit: Merged[DepthLimit]
    length: int
    depths: Detail[list[int]]


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Of one mode."""

    log_odds: Costs
    """Of a right answer."""
    margin: Costs
    """In nats."""


@dataclass(frozen=True, kw_only=True)
class StepCosts:
    step_costs: dict[str, Grid]
    limit_at_length: dict[str, LimitAtLength]
    depth_by_length_table: pd.DataFrame
    observed_depth_effect: dict[str, Estimate] | None = None
    """For a data set, by mode: the change in accuracy with a step of depth, at the same count of steps and length of
    question."""


def conclude_step_costs(readings: Readings) -> StepCosts:
    """The costs in each one-pass mode. For a data set, whose depths nobody set, a regression stands in."""
    problems = problems_of(readings.traces)
    floor = chance(problems)
    grids = {}
    limits = {}
    tables = []
    for mode in readings.facts["one_pass"]:
        rows = _answers(readings, mode)
        if rows.empty:
            continue
        grids[mode] = grid_of(rows)
        tables.append(_table(mode, rows))
        # Planned chains have twins at depth 1 alone, which would give a second and coarser limit of one pass.
        limit = None if readings.facts["chains"]["planned"] else _limit_at_length(rows, floor)
        if limit:
            limits[mode] = limit

    observed = None
    is_observed = problems[0].design == "observed"
    if is_observed and any(problem.depth is not None for problem in problems):
        observed = {mode: observed_effect(readings.traces_of(mode)) for mode in readings.facts["modes"]}
    return StepCosts(
        step_costs=grids,
        limit_at_length=limits,
        depth_by_length_table=stacked(tables),
        observed_depth_effect=observed,
    )


def _answers(readings: Readings, mode: str) -> pd.DataFrame:
    """A row for each chain and shallow twin. There are none unless depth or length varies without the other."""
    rows = readings.rows("chains", mode=mode)
    rows = rows[rows["form"] != LAST] if len(rows) else _own_answers(readings, mode)
    if rows.empty:
        return rows
    rows = rows.astype({"depth": int, "length": int})
    depth, length = rows[["depth", "length"]].to_numpy().T
    if not can_tell(depth, length) and not can_tell(length, depth):
        return pd.DataFrame()
    return rows.assign(margin=margin(rows) if "gold" in rows else np.nan)


def _own_answers(readings: Readings, mode: str) -> pd.DataFrame:
    """With no twins, a task may itself vary one of the two alone."""
    traces = readings.traces_of(mode)
    if not traces or any(trace.problem.length is None for trace in traces):
        return pd.DataFrame()
    scored = readings.rows("answers", mode=mode)
    return (scored if len(scored) else about(traces)).assign(
        length=[trace.problem.length for trace in traces],
        # In the parallel control, `depth` sets only the length.
        depth=[1 if trace.problem.design == "length" else trace.depth for trace in traces],
        right=rightness(traces),
    )


def _table(mode: str, rows: pd.DataFrame) -> pd.DataFrame:
    table = []
    for (length, depth), cell in rows.groupby(["length", "depth"]):
        right = proportion(cell["right"], cell["family"])
        estimates = cells(accuracy=right, margin=over_problems(cell, "margin"))
        table.append({"mode": mode, "depth": depth, "length": length, "n": right.n, **estimates})
    return pd.DataFrame(table)


def grid_of(rows: pd.DataFrame) -> Grid:
    """`rows` has each answer's `family`, `depth`, `length`, `right` and `margin`."""
    right = rows.pivot_table("right", "family", ["depth", "length"])
    margins = rows.pivot_table("margin", "family", ["depth", "length"]).reindex_like(right)
    depth, length = right.columns.to_frame().to_numpy(float).T
    n = len(right)

    # A Bayesian bootstrap. A problem and its shallow twins are one family, and so have one weight.
    rng = np.random.default_rng(0)
    weights = np.vstack([np.ones(n), rng.exponential(size=(DRAWS, n))])

    def total(values: pd.DataFrame) -> Float[np.ndarray, "draw cell"]:
        return weights @ values.astype(float).fillna(0).to_numpy()

    def half_an_answer() -> Float[np.ndarray, "draw cell"]:
        """Each cell gets half a right and half a wrong answer, or one that is all right would look certain."""
        return np.vstack([np.full(len(depth), 0.5), rng.gamma(0.5, size=(DRAWS, len(depth)))])

    hits = total(right) + half_an_answer()
    misses = total(1 - right) + half_an_answer()
    off_path, excess = _falls(depth, length, lambda varied, fixed: logistic_slope(varied, fixed, hits, misses))
    margin_costs = Costs(on_path=NOTHING, off_path=NOTHING, excess=NOTHING)
    if margins.notna().any().all():
        sums = total(margins)
        counts = total(margins.notna())
        margin_costs = _costs(
            *_falls(depth, length, lambda varied, fixed: linear_slope(varied, fixed, sums, counts)), n
        )
    return Grid(log_odds=_costs(off_path, excess, n), margin=margin_costs)


def _falls(depth: Cells, length: Cells, slope: Callable[[Cells, Cells], Drawn]) -> tuple[Drawn, Drawn]:
    """The cost off the path, and the excess. One that this grid can't tell is NaN."""
    unknown = np.full(DRAWS + 1, np.nan)
    off_path = -slope(length, depth) if can_tell(length, depth) else unknown
    excess = -slope(depth, length) if can_tell(depth, length) else unknown
    return off_path, excess


def _costs(off_path: Drawn, excess: Drawn, n: int) -> Costs:
    def estimate(drawn: Drawn) -> Estimate:
        return around(drawn[0], drawn[1:], n)

    return Costs(on_path=estimate(off_path + excess), off_path=estimate(off_path), excess=estimate(excess))


def _limit_at_length(rows: pd.DataFrame, floor: float) -> LimitAtLength | None:
    """At the length that was asked at the most depths."""
    depths_asked = rows.groupby("length")["depth"].nunique()
    if depths_asked.max() < 2:
        return None
    length = int(depths_asked.idxmax())
    by_depth = rows[rows["length"] == length].groupby("depth")
    scores = {depth: pool(cell["right"], cell["family"]) for depth, cell in by_depth}
    return LimitAtLength(limit=DepthLimit(**find_limit(scores, floor)._asdict()), length=length, depths=list(scores))


def observed_effect(traces: list[Trace]) -> Estimate:
    """The least-squares slope of rightness on depth, beside the count of steps and the log of the question's length."""
    traces = [trace for trace in traces if trace.depth is not None]
    facts = about(traces).assign(
        right=rightness(traces),
        steps=[len(trace.problem.steps) for trace in traces],
        size=[np.log1p(len(trace.problem.question)) for trace in traces],
    )
    by_problem = pool(facts[["depth", "right", "steps", "size"]].to_numpy(float), owners(traces))
    return partial_slope(by_problem[:, 0], by_problem[:, 1], held_fixed=by_problem[:, 2:])
