"""The answer to where one pass gives out, and the figure that shows it."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probes.analysis.reporting import Answer, Case, Evidence, plot
from probes.analysis.words import mode_in_words
from probes.figures.style import COLOURS, GUIDE, count, curves, legend, panels
from probes.records import Estimate, Result, Trace
from probes.tasks.task import ALONE, ANYWHERE, LAST

from . import conclude_answer as verdicts
from .chains import WHOLE
from .conclude import Depth
from .conclude_answer import OnePass
from .conclude_cause import BOTH, DEPTH, LENGTH, PairedCosts
from .report_curves import mark_limit, where_it_gives_out

_CAUSES = {DEPTH: "because of depth", LENGTH: "because of length", BOTH: "because of both depth and length"}
_FAILED_CONTROLS = {
    verdicts.RISES: "it fails at one depth and holds at a greater one, so its errors may not come from depth",
    verdicts.SHORTCUT: "a shortcut that skips the chain solves these too, which task.distractors=2 would prevent",
    verdicts.UNANSWERED: "where it fails, over a quarter of its outputs hold no answer, so the prompt may be at fault",
}
_FORMS = {ALONE: "last step\nalone", LAST: "twin,\nstep last", ANYWHERE: "shallow\ntwin", WHOLE: "whole\nchain"}


def answer(found: Depth) -> Answer:
    """The limit and its cause, and then what thinking gains on the run's own problems."""
    one_pass = found.one_pass
    gained = _gain(found)
    if not found.curves.has_one_pass:
        modes = ["direct", *found.curves.accuracy]
        return Answer("No mode answered in one pass, so its limit is not known.", "open", grow={"modes": modes})
    if one_pass is None:
        return Answer(f"These problems are not chains of set depth, which a limit of one pass needs.{gained}", "open")
    if one_pass.verdict in (verdicts.GIVES_OUT, verdicts.HOLDS, verdicts.FAILS_AT_ONCE):
        return Answer(f"{_answered(one_pass)}.{gained}", "answered")
    lacking, grow = _lacking(one_pass)
    return Answer(f"{lacking}.{gained}", "open", grow=grow)


def _chains(found: OnePass) -> str:
    return f"{found.task} chains" if found.task else "these chains"


def _points(difference: Estimate) -> str:
    value, low, high = (f"{100 * share:z.0f}" for share in difference[:3])
    return f"{value} points [{low}, {high}]"


def _answered(found: OnePass) -> str:
    if found.verdict == verdicts.HOLDS:
        deepest = found.depths[-1]
        right = found.by_depth[deepest]
        return (
            f"On {_chains(found)}, one pass does not give out by depth {deepest}, the deepest that is asked: its "
            f"accuracy there is {right:.0%} (n={right.n})"
        )
    if found.verdict == verdicts.FAILS_AT_ONCE:
        right = found.by_depth[1]
        return (
            f"On {_chains(found)}, one pass fails even a single step, before depth or length can matter: its accuracy "
            f"is {right:.0%} (n={right.n}), where chance is {found.chance:.0%}"
        )
    assert found.costs
    cause = _CAUSES[found.cause]
    if found.cause == LENGTH and found.costs.twin_accuracy.low <= found.chance:
        cause += ", which alone brings it near chance and would hide a cost of depth"
    return f"{_limit(found)}, {cause}: {_costs(found.costs)}"


def _limit(found: OnePass) -> str:
    return f"On {_chains(found)}, one pass {where_it_gives_out(found.limit, found.depths)}"


def _costs(costs: PairedCosts) -> str:
    one = "only the last" if costs.twin_form == LAST else "only one"
    wordings = len(costs.depth_cost_by_wording)
    over = f", over {wordings} wordings" if wordings > 1 else ""
    return (
        f"among {costs.length} steps, needing them all rather than {one} costs {_points(costs.depth_cost)} of "
        f"accuracy, and adding unneeded steps to a one-step problem costs {_points(costs.length_cost)} "
        f"(n={costs.depth_cost.n} pairs each{over})"
    )


def _lacking(found: OnePass) -> tuple[str, dict[str, Any] | None]:
    """What an open answer lacks, and the settings that would supply it."""
    if found.verdict in _FAILED_CONTROLS:
        return f"On {_chains(found)}, no limit of one pass can be given: {_FAILED_CONTROLS[found.verdict]}", None
    limit = _limit(found)
    if found.verdict == verdicts.NEEDS_TWINS:
        return f"{limit}, but this run lacks the matched twins that would tell depth from length", None
    if found.verdict == verdicts.NEEDS_ONE_STEP:
        return f"{limit}, so finding its limit takes shallower chains", {"depths": [1, *found.depths]}
    if found.verdict == verdicts.NEEDS_DEEPER:
        deeper = min(2 * found.depths[-1], found.plan["deepest"])
        return f"{limit}, so finding its limit takes deeper chains", {"depths": [*found.depths, deeper]}
    grow = {"n": 2} if found.plan["sized_by"] == "n" else {"depth.cell_n": 2 * found.plan["size"]}
    if found.costs:
        return f"{limit}, but there are too few problems to settle where and why: {_costs(found.costs)}", grow
    return f"{limit}, but there are too few problems to be sure of that (n={found.limit.depth.n})", grow


def _gain(found: Depth) -> str:
    """A sentence with a space before it, or nothing if no mode thinks."""
    mode = found.controls.thinking_mode
    if mode is None:
        return ""
    won = found.controls.gain[mode]
    before = found.curves.accuracy[found.controls.baseline].value
    after = found.curves.accuracy[mode].value
    thinking = {"native": "thinking", "think": "writing its steps"}.get(mode, f"the mode {mode}")
    cut_off = found.curves.curves[mode].cut_off
    counted = f"; {cut_off} cut off and counted wrong" if cut_off else ""
    return (
        f" On the task's own problems, {thinking} takes accuracy from {before:.0%} to {after:.0%}, a paired gain of "
        f"{_points(won)} (n={won.n}{counted})."
    )


def one_pass_sentences(found: OnePass) -> Iterator[str]:
    """What stands behind the answer: the planned chains' curve, and the spread of the two costs over wordings."""
    if found.task:
        accuracies = [f"{right.value:.2f} at {depth} (n={right.n})" for depth, right in found.by_depth.items()]
        yield f"{found.mode} on {_chains(found)} that a pilot placed, by depth: {', '.join(accuracies)}."
    if found.costs and len(found.costs.depth_cost_by_wording) > 1:
        of_depth = ", ".join(f"{cost:z.2f}" for cost in found.costs.depth_cost_by_wording)
        of_length = ", ".join(f"{cost:z.2f}" for cost in found.costs.length_cost_by_wording)
        yield f"In each wording, on its share of the problems, depth costs {of_depth}, and length costs {of_length}."


def evidence(result: Result) -> Evidence:
    """The three forms of a chain if they were asked, and the one-pass answers that are wrong."""
    one_pass_mode = (result.summary.get("one_pass") or {}).get("mode", "direct")
    wrong = {"mode": one_pass_mode, "verdict": "wrong"}
    if "forms" in result.tables:
        return Evidence("one_pass", "forms", {"wording": "all"}, wrong)
    return Evidence("one_pass", "one_pass", traces=wrong)


def case(result: Result, traces: Sequence[Trace]) -> Case | None:
    """The shallowest problem that one pass misses, and that the model solves when it may write."""
    one_pass_mode = (result.summary.get("one_pass") or {}).get("mode", "direct")
    missed = {trace.problem.id: trace for trace in traces if trace.mode == one_pass_mode and trace.verdict == "wrong"}
    solved = [trace for trace in traces if trace.correct and trace.mode != one_pass_mode and trace.problem.id in missed]
    if not solved:
        return None
    written = min(solved, key=lambda trace: trace.depth or 0)
    at_once = missed[written.problem.id]
    texts = {
        f"The problem, whose answer is {written.gold}": written.problem.question,
        mode_in_words(at_once.mode).capitalize(): at_once.text.strip(),
        mode_in_words(written.mode).capitalize(): written.text.strip(),
    }
    note = "The first of the least depth that it gets wrong in one pass, and right otherwise."
    return Case("A problem that one pass misses", note, texts, (at_once, written))


_MARKS = {
    "limit": "The cross is the limit.",
    "forms": "On the right, at one length: the fall from the last step alone to the shallow twin is the cost of "
    "length, and that from the twin to the whole chain is the cost of depth.",
    "last": "Here depth's cost is taken from the twin whose needed step comes last.",
    "one wording": "A hollow mark is one wording.",
}


@plot("one_pass", marks=_MARKS)
def one_pass(table: pd.DataFrame, result: Result) -> Figure:
    """One-pass accuracy on chains of set depth, with 95% confidence intervals."""
    found = result.summary["one_pass"]
    forms = result.tables.get("forms")
    titles = [count(table, "a depth")]
    if forms is not None:
        titles.append(f"{found['costs']['length']} steps, {count(forms[forms['wording'] == 'all'], 'a form')}")
    figure, axes = panels(titles, sharey=True)
    curves(axes[0], table, "depth", "accuracy", label=found["mode"], color=COLOURS[0], marker="o")
    mark_limit(axes[0], result.summary["limit"][found["mode"]], found["chance"], table["depth"])
    axes[0].set(xlabel="depth (steps)", ylabel="accuracy", ylim=(-0.03, 1.03))
    if forms is not None:
        _draw_forms(axes[1], forms)
    for ax in axes:
        ax.axhline(found["chance"], **GUIDE, label="chance")
    return legend(figure, 4)


def _draw_forms(ax: Axes, forms: pd.DataFrame) -> None:
    places, names = pd.factorize(forms["form"])
    forms = forms.assign(place=places)
    pooled = forms[forms["wording"] == "all"]
    each = forms[forms["wording"] != "all"]
    errors = [pooled["accuracy"] - pooled["accuracy_low"], pooled["accuracy_high"] - pooled["accuracy"]]
    bars = ax.errorbar(pooled["place"], pooled["accuracy"], errors, color=COLOURS[0], marker="o", linestyle="")
    points, _, (whiskers,) = bars.lines
    points.set_gid("forms")
    whiskers.set_gid("last" if LAST in names else "forms")
    if each["wording"].nunique() > 1:
        ax.plot(each["place"] + 0.15, each["accuracy"], "o", color=COLOURS[0], fillstyle="none", label="one wording")
    ax.set_xticks(range(len(names)), [_FORMS[name] for name in names])
    ax.set_xlim(-0.5, len(names) - 0.5)
