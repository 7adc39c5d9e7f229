"""The sentences and figures of the depth analysis, in the order in which they are read."""

import math
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Headline, plot
from probes.analysis.words import in_words
from probes.figures.style import GUIDE, count, curves, dots, legend, looks, panels
from probes.records import Estimate, Result

from . import ANALYSIS
from .conclude import Depth
from .conclude_controls import DepthControls, Match, Spread
from .conclude_routing import BY_DEPTH, Routing
from .report_answer import answer as answer
from .report_answer import case as case
from .report_answer import evidence as evidence
from .report_answer import one_pass, one_pass_sentences
from .report_curves import (
    accuracy_axes,
    curve_sentences,
    depth,
    depth_axis,
    depth_by_length,
    margin,
    step_cost_sentences,
)

QUESTION = "Where does one pass give out, and why?"
TABLES = [
    Headline("one_pass", "One-pass accuracy on chains", "depth n accuracy"),
    Headline(
        "forms",
        "One-pass accuracy on the last step alone, on the shallow twin (anywhere or last), and on the whole chain",
        "form wording n accuracy",
    ),
    Headline("depth", "Accuracy by depth", "mode depth n accuracy unparsed cut_off accuracy_bound tokens"),
]
METHODS = {
    "depth": "Chance is the score of the best constant answer. A mode's limit is the depth at which its accuracy, "
    "made non-increasing and interpolated, falls through halfway from chance to 100%.",
    "forms": "Chains near the one-pass limit were each asked whole, as a shallow twin of the same length whose answer "
    "needs one step, and as that step alone, with the same wording and worked examples. The costs of depth and of "
    "length are the paired differences in accuracy, with Tango's 95% intervals.",
    "depth_by_length": "Chains were also asked in one pass with the same operands and answer, but fewer of their "
    "steps on the path to the answer. Log-odds of a right answer were fitted on depth within each length, and on "
    "length within each depth.",
    "routing": "Routers were chosen on one half of the problems and are reported on the held-out half.",
}


def sentences(found: Depth) -> Iterator[str]:
    """What stands behind the answer, then each mode's curve and its controls."""
    if found.one_pass:
        yield from one_pass_sentences(found.one_pass)
    yield from curve_sentences(found.curves)
    yield from step_cost_sentences(found.costs)
    yield from _controls(found.controls)
    if found.routers:
        yield from _routers(found.routers)


def headlines(result: Result) -> dict[str, Estimate | str]:
    """Runs are compared on each mode's accuracy and limit, and on the cause."""
    found = ANALYSIS.typed(result)
    figures: dict[str, Estimate | str] = {f"{mode}_accuracy": right for mode, right in found.curves.accuracy.items()}
    for mode, limit in found.curves.limit.items():
        figures[f"{mode}_limit"] = limit.depth if limit.is_located else limit.status.split()[0]
    if found.cause:
        figures["cause"] = found.cause
    return figures


def compared(result: Result, n_layers: int) -> dict[str, pd.DataFrame]:
    """The curves that a comparison of runs draws together."""
    return {"compared_depth": result.tables["depth"].dropna(subset="depth")}


def _controls(found: DepthControls) -> Iterator[str]:
    for mode, won in found.gain.items():
        tokens = found.extra_tokens[mode]
        yield f"{mode} gains {won:+.2f} in accuracy over {found.baseline}, for {tokens:.0f} more tokens a problem."
    for mode, matches in found.matches.items():
        yield from _shortcuts(mode, matches)
    if found.wordings is not None:
        yield from (_wordings(mode, found.wordings.get(mode)) for mode in found.matches)
    if found.lacks_wordings:
        yield "The traces came in one wording, so the spread over wordings is unknown."
    if found.lacks_originals:
        yield "The traces don't include the unperturbed problems, so memorisation is not tested."
    for mode, kind in found.telling.items():
        yield f"Of {mode}'s wrong answers, {kind.share:.0%} are {kind.name}, against {kind.by_chance:.0%} by chance."
    for mode, gap in (found.memorised or {}).items():
        said = in_words(gap, "a sign of memorised solutions", "the originals are harder", "no sign of memorising")
        right = found.on_originals[mode]
        yield f"{mode} scores {right} on the originals, {gap:+.2f} over the perturbed problems: {said}."


def _shortcuts(mode: str, matches: list[Match]) -> Iterator[str]:
    untold = []
    matched = []
    for match in matches:
        where = "unknown" if match.depth is None else str(match.depth)
        if match.has_enough_problems:
            matched.append(f"{where} ({match.accuracy.value:.2f} against {match.best_solver:.2f})")
        else:
            untold.append(where)
    if untold:
        yield f"{mode} has too few problems at depth {', '.join(untold)} to be told from a shortcut solver."
    if matched:
        where = ", ".join(matched)
        yield f"{mode} is not clearly better than a shortcut solver at depth {where}: it may skip the chain."


def _wordings(mode: str, spread: Spread | None) -> str:
    if not spread:
        return f"{mode} has only one wording, so its spread over wordings is unknown."
    scores = spread.accuracy
    said = f"{mode} over {len(scores)} wordings: accuracy {min(scores):.2f} to {max(scores):.2f}"
    limits = []
    for limit, status in zip(spread.limit, spread.status, strict=True):
        limits.append(f"{limit:.1f}" if math.isfinite(limit) else status)
    return f"{said}; limits {', '.join(limits)}." if limits else f"{said}."


@plot("shortcuts")
def depth_controls(table: pd.DataFrame, result: Result) -> Figure | None:
    """Left: each mode beside its accuracy at depth 1 raised to the power of depth (dashed), which is what step
    errors alone would give. Right: solvers that don't follow the chain."""
    if table["depth"].nunique() < 2:
        return None
    figure, (left, right) = panels(["compounding errors", f"shortcut solvers, {count(table, 'a depth')}"], sharey=True)
    by_mode = result.tables["depth"]
    look = looks([*by_mode["mode"], *table["solver"]])
    for mode, rows in by_mode.groupby("mode", sort=False):
        curves(left, rows, "depth", "accuracy", label=mode, **look[mode])
        curves(left, rows, "depth", "compounded", color=look[mode]["color"], marker="", linestyle="--")
    for solver, rows in table.groupby("solver", sort=False):
        curves(right, rows[["depth", "accuracy"]], "depth", "accuracy", label=solver, linestyle="-.", **look[solver])
    for ax in (left, right):
        accuracy_axes(ax, result)
    return legend(figure)


@plot("gain")
def gain(table: pd.DataFrame, result: Result) -> Figure | None:
    """What each mode gains over answering at once on the same problems, and what it costs."""
    if table["depth"].isna().all():
        return None
    labels = {"gain": "gain in accuracy", "extra_tokens": "extra tokens a problem"}
    figure, axes = panels([count(table, "a depth")] * 2)
    for ax, column in zip(axes, labels, strict=True):
        curves(ax, table, "depth", column, "mode")
        ax.axhline(0, **GUIDE)
        ax.set_ylabel(labels[column])
        depth_axis(ax, result)
    return legend(figure)


@plot("wordings")
def wordings(table: pd.DataFrame, result: Result) -> Figure | None:
    """The same curves under other wordings and worked examples, a line each, with 95% confidence intervals."""
    if table["depth"].isna().all():
        return None
    figure, (ax,) = panels([count(table, "a depth")])
    look = looks(table["mode"])
    for (mode, _), rows in table.groupby(["mode", "wording"], sort=False):
        curves(ax, rows, "depth", "accuracy", label=mode, alpha=0.7, **look[mode])
    accuracy_axes(ax, result)
    return legend(figure)


@plot("wrong_answers")
def wrong_answers(table: pd.DataFrame, result: Result) -> Figure:
    """What wrong one-pass answers are. A tick is the share that other problems' wrong answers would give."""
    figure, (ax,) = panels([count(table, "problems")], height=1 + 0.25 * table["kind"].nunique())
    dots(ax, table, "kind", "share", "mode")
    places, _ = pd.factorize(table["kind"])
    ax.plot(table["by_chance"], places, "k|", markersize=8, label="by chance")
    ax.set_xlabel("share of wrong answers")
    return legend(figure)


def _routers(found: Routing) -> Iterator[str]:
    if found.routing is None:
        yield "There are too few problems to choose a router on one half and test it on the other."
        return
    for name, router in found.routing.items():
        if name in ("confidence", "probe", BY_DEPTH):
            yield (
                f"{_rule(name, router.threshold)}: held-out accuracy {router.accuracy} "
                f"({router.against_thinking:+.2f} against always thinking), "
                f"for {router.share_of_tokens:.0%} of its tokens."
            )


def _rule(router: str, threshold: float) -> str:
    if router != BY_DEPTH:
        return f"Routing by {router}"
    if math.isnan(threshold):
        return "Think at every depth"
    return f"Answer at once up to depth {threshold:.0f}, think beyond it"


@plot("routing")
def routing(table: pd.DataFrame, result: Result) -> Figure:
    """Accuracy against tokens on held-out problems. Lines sweep a router's threshold; marks with intervals are the
    points chosen on the other half."""
    figure, (ax,) = panels([count(table, "held-out problems")])
    for router, look in looks(table["router"]).items():
        rows = table[table["router"] == router].sort_values("tokens")
        chosen = rows[rows["chosen"]]
        line_label = router if chosen.empty else None
        ax.plot(rows["tokens"], rows["accuracy"], color=look["color"], linewidth=1, label=line_label)
        if len(chosen):
            curves(ax, chosen, "tokens", "accuracy", label=router, markersize=5, **look)
    ax.set(xlabel="tokens a problem", ylabel="accuracy", ylim=(-0.03, 1.03))
    return legend(figure, 3)


FIGURES = [one_pass, depth, depth_by_length, margin, depth_controls, gain, wordings, wrong_answers, routing]
