"""Where each mode gives out, what qualifies that, and whether it is depth or length that it fails on."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probes.analysis.reporting import plot
from probes.analysis.words import in_words
from probes.figures.style import GUIDE, count, curves, dots, heat, legend, panels
from probes.records import Estimate, Result
from probes.stats.limit import BEYOND, FAILS, halfway

from .conclude_curve import Curve, Curves, DepthLimit
from .conclude_grid import StepCosts

_CAVEATS = {
    "observed": "The curve is observational: depth is not set here, so deeper problems differ in other ways too.",
    "length": "Every problem here is one step deep: its depth sets only its length, so a fall is not one of depth.",
}
_NEARLY_ALL = 0.9


def curve_sentences(found: Curves) -> Iterator[str]:
    """Each mode's limit, and then what may make it misleading."""
    for mode, curve in found.curves.items():
        right = found.accuracy[mode]
        if curve.has_limit:
            yield from _limit_sentences(mode, found.limit[mode], curve)
        elif curve.by_depth and found.design != "observed":
            yield f"{mode} on the task's own problems, n={right.n}. Accuracy by depth: {_by_depth(curve)}."
        else:
            yield f"{mode}: accuracy {right} on the task's own problems (n={right.n})."
    for mode, curve in found.curves.items():
        if curve.cut_off:
            yield _cut_off(mode, curve, found.accuracy[mode])
    if found.design in _CAVEATS and any(curve.by_depth for curve in found.curves.values()):
        yield _CAVEATS[found.design]
    if found.has_one_pass and found.one_token_answers < 1:
        several = 1 - found.one_token_answers
        yield f"{several:.0%} of the answers take several tokens, and each further token is a further pass."
    if found.chance > _NEARLY_ALL:
        yield "Nearly all the problems share one answer, so accuracy says little. Use more, or more varied, problems."


def _by_depth(curve: Curve) -> str:
    return ", ".join(f"{right.value:.2f} at {depth}" for depth, right in curve.by_depth.items())


def _limit_sentences(mode: str, limit: DepthLimit, curve: Curve) -> Iterator[str]:
    where = where_it_gives_out(limit, list(curve.by_depth))
    yield f"{mode} {where}, n={limit.depth.n}. Accuracy by depth: {_by_depth(curve)}."
    if curve.rise:
        yield (
            f"{mode} fails at depth {curve.rise.fails} yet holds at depth {curve.rise.holds}, so no one limit sums it "
            "up. Read its traces: the errors may not come from depth."
        )
    if curve.limit_at_best and curve.limit_at_best.held != limit.held:
        yield (
            f"{mode}: the token cap may set this limit. If cut-off outputs were right, depth "
            f"{curve.limit_at_best.held} would hold."
        )


def where_it_gives_out(limit: DepthLimit, depths: list[int]) -> str:
    """The limit and its 95% confidence interval, as a predicate for a mode's name."""
    first = min(depths)
    last = max(depths)

    def end_of_interval(depth: float, if_open: float) -> str:
        # A saved summary has no infinities, so an open end comes back as NaN.
        depth = if_open if math.isnan(depth) else depth
        if depth < first:
            return f"under {first}"
        return f"over {last}" if depth > last else f"{depth:.1f}"

    low = end_of_interval(limit.depth.low, math.inf if limit.status == BEYOND else -math.inf)
    high = end_of_interval(limit.depth.high, -math.inf if limit.status == FAILS else math.inf)
    if limit.is_located:
        assert limit.held is not None
        said = f"gives out at depth {limit.depth.value:.1f} [{low}, {high}]"
        failed = min(depth for depth in depths if depth > limit.held)
        if failed > limit.held + 1:
            said += f" by interpolation (no depth between {limit.held} and {failed} was tested)"
        return said
    if limit.status == BEYOND:
        said = f"holds through depth {last}, the deepest tested"
        nearest = low
    else:
        said = f"fails at depth {first}, the first tested"
        nearest = high
    return said if low == high else f"{said} (though the interval allows a limit of {nearest})"


def _cut_off(mode: str, curve: Curve, right: Estimate) -> str:
    in_a_loop = f", {curve.looped} of them in a loop" if curve.looped else ""
    return (
        f"{mode}: {curve.cut_off} of {curve.traces} traces were cut off{in_a_loop}. They count as misses: accuracy is "
        f"{right.value:.2f}, and {curve.accuracy_at_best.value:.2f} if all were right."
    )


def depth_axis(ax: Axes, result: Result) -> None:
    """Label the x axis with what depth means in this task."""
    names = {"length": "length (lines; all one step deep)", "observed": "depth (steps, as observed)"}
    ax.set_xlabel(names.get(result.summary["design"], "depth (steps)"))


def accuracy_axes(ax: Axes, result: Result) -> None:
    """Label both axes, and draw chance."""
    ax.axhline(result.summary["chance"], **GUIDE, label="chance")
    ax.set(ylabel="accuracy", ylim=(-0.03, 1.03))
    depth_axis(ax, result)


def mark_limit(ax: Axes, limit: dict[str, Any], chance: float, depths: pd.Series) -> None:
    """A cross and bar, if the limit is located. An end that lies outside the tested depths is drawn at their edge."""
    if limit["value"] is not None:
        ax.hlines(halfway(chance), limit["low"] or depths.min(), limit["high"] or depths.max(), "black")
        ax.plot(limit["value"], halfway(chance), "kx", markersize=5, label="limit")


_MARKS = {
    "limit": "A cross and bar mark a limit, where accuracy falls through halfway from chance to 100%.",
    "bound": "A hollow mark is the accuracy if every output that was cut off were right.",
}


@plot("depth", marks=_MARKS)
def depth(table: pd.DataFrame, result: Result) -> Figure:
    """Accuracy on the task's own problems, with 95% confidence intervals."""
    figure, (ax,) = panels([count(table, "a depth")])
    if table["depth"].isna().all():
        dots(ax, table, "mode", "accuracy")
        ax.set(xlabel="accuracy", xlim=(-0.03, 1.03), title=count(table))
        return figure
    curves(ax, table, "depth", "accuracy", "mode")
    capped = table[table["cut_off"] > 0].drop(columns=["accuracy_low"])
    curves(ax, capped, "depth", "accuracy_bound", "mode", linestyle="", fillstyle="none", label=None, gid="bound")
    on_chains = result.summary.get("one_pass") or {}
    for mode, limit in result.summary["limit"].items():
        if not (on_chains.get("task") and on_chains["mode"] == mode):  # that limit has a figure of its own
            mark_limit(ax, limit, result.summary["chance"], table["depth"])
    accuracy_axes(ax, result)
    return legend(figure, 4)


@plot("depth")
def margin(table: pd.DataFrame, result: Result) -> Figure | None:
    """How much likelier the gold answer is than that of a twin problem with one operand changed. Above zero, the
    model knows something of the answer even where it doesn't give it."""
    if "margin" not in table or table.dropna(subset=["depth", "margin"]).empty:
        return None
    figure, (ax,) = panels([count(table, "a depth")])
    curves(ax, table, "depth", "margin", "mode")
    ax.axhline(0, **GUIDE)
    ax.set_ylabel("margin (nats)")
    depth_axis(ax, result)
    return legend(figure)


def step_cost_sentences(found: StepCosts) -> Iterator[str]:
    """What a step costs in a task that varies only depth or only length, and what a data set's depths suggest."""
    for mode, grid in found.step_costs.items():
        costs = grid.log_odds
        if math.isnan(costs.excess.value):
            yield f"In {mode}, only length was varied, and a step of it costs {costs.off_path} in log-odds."
        elif math.isnan(costs.off_path.value):
            yield f"In {mode}, only depth was varied, and a step of it costs {costs.excess} in log-odds."
    for mode, effect in (found.observed_depth_effect or {}).items():
        if effect.n:
            verdict = in_words(effect, "deeper is easier", "deeper is harder", "no clear effect")
            yield (
                f"{mode}, observationally: with the count of steps and the question's length held fixed, a step of "
                f"depth changes accuracy by {effect:+.2f} (n={effect.n}): {verdict}."
            )
        else:
            yield f"{mode}: depth goes so closely with the count of steps here that its own effect can't be told."


@plot("depth_by_length")
def depth_by_length(table: pd.DataFrame, result: Result) -> Figure | None:
    """One-pass answers by depth and length. The diagonal is the plain curve. A fall along a row is length's doing,
    and a fall up a column is depth's."""
    if (result.summary.get("one_pass") or {}).get("task"):
        return None  # planned chains fill only the diagonal and one cell beside it
    modes = dict(list(table.groupby("mode", sort=False)))
    measures = [name for name in ("accuracy", "margin") if table[name].notna().any()]
    shown = list(product(modes, measures))
    titles = [f"{mode}: {name}, {count(modes[mode], 'a cell')}" for mode, name in shown]
    figure, axes = panels(titles, across=len(measures))
    for ax, (mode, name) in zip(axes, shown, strict=True):
        _draw_grid(ax, modes[mode], name)
    return figure


def _draw_grid(ax: Axes, rows: pd.DataFrame, measure: str) -> None:
    rows = rows.sort_values(["length", "depth"])
    darkest = 0 if measure == "accuracy" else min(0, rows[measure].min())
    lightest = 1 if measure == "accuracy" else max(1, rows[measure].max())
    key = "accuracy" if measure == "accuracy" else "margin (nats)"
    heat(ax, rows, "length", "depth", measure, key, span=(darkest, lightest))
    ax.set(xlabel="length (steps in all)", ylabel="depth (steps on the path)")
    columns, _ = pd.factorize(rows["length"])
    lines, _ = pd.factorize(rows["depth"])
    for column, line, value in zip(columns, lines, rows[measure], strict=True):
        colour = "black" if value > (darkest + lightest) / 2 else "white"
        ax.text(column, line, f"{value:z.2f}", ha="center", va="center", color=colour, size=7)
