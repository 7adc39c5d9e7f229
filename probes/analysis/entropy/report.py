"""The sentences and figures of the entropy analysis, in the order in which they are read."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probes.analysis.reporting import Headline, plot
from probes.analysis.words import cut_off_note, in_words
from probes.figures.style import count, curves, dots, heading, interval_plot, legend, looks, panels
from probes.records import Estimate, Result
from probes.records.trace import THOUGHT

from . import ANALYSIS
from .conclude import Entropy
from .conclude_forced import Commitment
from .conclude_profiles import LENGTH_ALONE, WRONG_ANSWER, Profile
from .report_answer import QUESTION as QUESTION
from .report_answer import answer as answer
from .report_answer import case as case
from .report_answer import evidence as evidence

METHODS = {
    "entropy": "Entropy is that of the raw next-token distribution, in nats.",
    "roles": "The thought and the reply were measured apart. Results are a value's first computation, not its "
    "restatements, and a step's role comes from rules on its words.",
    "thoughts": "An answer settles at the first step from which a forced, greedy answer is the final one, tried at "
    "spaced steps and then by halving.",
}


def sentences(found: Entropy) -> Iterator[str]:
    """What a log alone can tell, or else each mode's profile and then the main mode's closer look."""
    if logged := found.bounds:
        yield (
            f"Bounds from logged top log-probabilities, with no model: mean token entropy in the {logged.part} is "
            f"at least {logged.at_least:.3f} and at most {logged.at_most:.3f} nats (n={logged.at_least.n}). "
            "The viewer is coloured by the lower bound."
        )
        if logged.unlogged:
            yield f"{logged.unlogged} traces have no top log-probabilities, and are left out."
    if found.scorer:
        yield f"These traces were made elsewhere and are scored by {found.scorer}, which may not be their author."
    for mode, profile in (found.modes or {}).items():
        for part, of_part in profile.parts.items():
            yield from _profile(f"{mode}, in the {part}" if THOUGHT in profile.parts else mode, of_part)
    if found.mode:
        yield from _main_mode(found)


def _main_mode(found: Entropy) -> Iterator[str]:
    if found.roles:
        yield f"What follows is about {found.mode}'s thought, without its reply."
        listed = ", ".join(f"{role} {share:.0%}" for role, share in found.roles.items())
        yield f"By the rules for a step's role, the thought's tokens go to: {listed}."
    for mode in found.other_thinking_modes:
        yield f"Roles and settling are found for one mode a run. For {mode}, put it first in modes."
    if found.thoughts_table is not None:
        yield _settling(found, found.thoughts_table)
    if found.sharpness:
        gaps = []
        for where, gap in found.sharpness.items():
            gaps.append(f"{gap:+.2f} {where} ({in_words(gap, 'higher', 'lower', 'no clear difference')})")
        listed = ", ".join(gaps)
        yield f"Against {found.one_pass_mode}'s answer to the same problem, entropy in {found.mode} is {listed}."
    for predicted, by_signal in (found.auroc or {}).items():
        if math.isnan(by_signal[LENGTH_ALONE].value):
            said = f"Whether entropy warns of {predicted} can't be told: that needs right and wrong ones to compare."
        else:
            said = f"AUROC for {predicted}: {', '.join(f'{signal} {area}' for signal, area in by_signal.items())}."
        yield said + cut_off_note(found.cut_off) if predicted == WRONG_ANSWER and found.cut_off else said
    if found.lead_over_length and found.lead_over_length.n:
        lead = found.lead_over_length
        verdict = in_words(lead, "it warns better", "length warns better", "no clear difference")
        yield f"For a wrong answer, mean entropy's AUROC less that of length alone is {lead:+.2f}: {verdict}."
    if found.delimiter:
        yield (
            f"The step delimiter has probability {found.delimiter.at_ends} where a step ends. Its highest inside a "
            f"step averages {found.delimiter.inside}."
        )
    yield f'{found.corrections} of {found.steps} steps turn back, with "wait", "let me check" or the like.'
    if found.settling:
        yield _commitment(found.settling)


def _settling(found: Entropy, table: pd.DataFrame) -> str:
    settling = found.thought_settling
    if not settling:
        return "No thought was finished and followed by an answer, so none can be seen to settle."
    steps = table["settled_steps"]
    said = f"The answer settles within the thought in {steps.count()} of {len(steps)} traces"
    if steps.count():
        said += (
            f", after {settling.settled_tokens:.0f} of {settling.tokens:.0f} tokens: "
            f"{settling.share_after:.0%} of a thought comes after it (n={settling.share_after.n}), and "
            f"{settling.share_after_stated:.0%} after the answer is first stated. "
            f"In {(steps == 0).sum()} it is there before any step"
        )
    if found.cut_off and (left_out := found.cut_off.among - len(table)):
        said += f". No answer was forced in the other {left_out}"
    return said + "."


def _commitment(found: Commitment) -> str:
    said = (
        f"A forced answer gives the gold {found.p_gold_before} before any step, "
        f"and {found.p_gold_after} after the last."
    )
    if not found.step.n:
        return f"{said} In no trace does the model commit to its own answer, with a lasting probability above one half."
    return (
        f"{said} The model commits to its own answer (its probability stays above one half) in {found.settles:.0%} of "
        f"traces, after {found.step:.1f} steps, with {found.tokens_after:.0f} tokens still to come."
    )


def headlines(result: Result) -> dict[str, Estimate]:
    """Runs are compared on each mode's mean entropy."""
    by_mode = ANALYSIS.typed(result).modes or {}
    return {f"{mode}_entropy": profile.headline.mean for mode, profile in by_mode.items()}


def _profile(name: str, found: Profile) -> Iterator[str]:
    said = f"{name}: mean token entropy is {found.mean:.3f} nats (n={found.mean.n})"
    if found.results.n:
        said += f"; {found.results:.3f} on {found.computations['first']} first computations"
    if found.restatements.n:
        said += f"; {found.restatements:.3f} on {found.computations['restated']} restatements"
    verdicts = ", ".join(f"{verdict} traces {level:.3f} (n={level.n})" for verdict, level in found.by_verdict.items())
    yield f"{said}. {verdicts.capitalize()}."
    classes = ", ".join(f"{kind} {level:.3f}" for kind, level in found.by_class.items())
    yield f"{name}, by kind of token: {classes}."


@plot("entropy")
def entropy(table: pd.DataFrame, result: Result) -> Figure:
    """Mean token entropy by the trace's verdict. Layout tokens count only in their own class."""
    table = table[table["mode"] == table["mode"].iloc[0]]
    has_thought = "part" in table and (table["part"] == THOUGHT).any()
    parts = dict(list(table.groupby("part", sort=False))) if has_thought else {"": table}
    views = [by for by in ("step", "class", "role" if has_thought else "place") if (table["by"] == by).any()]
    titles = []
    shown = []
    for part, rows in parts.items():
        for by in views:
            cell = rows[rows["by"] == by]
            titles.append(f"{part} by {by}, {count(cell)}".lstrip() if len(cell) else "")
            shown.append(cell)
    figure, axes = panels(titles, height=2.3, across=len(views))
    for ax, cell in zip(axes, shown, strict=True):
        _draw_view(ax, cell, in_order=["start", "middle", "end", *result.summary.get("roles", ())])
    if has_thought:
        heading(figure, "In the " + " and the ".join(parts))
    return legend(figure)


def _draw_view(ax: Axes, cell: pd.DataFrame, in_order: list[str]) -> None:
    if cell.empty:
        ax.set_axis_off()
    elif cell["by"].iloc[0] == "step":
        curves(ax, cell.assign(step=cell["value"].astype(int)), "step", "entropy", "verdict")
        ax.set(xlabel="step", ylabel="entropy (nats)")
    else:
        places = cell["value"].map({value: place for place, value in enumerate(in_order)}).fillna(0)
        dots(ax, cell.iloc[places.argsort(kind="stable")], "value", "entropy", "verdict")
        ax.set_xlabel("entropy (nats)")


@plot("sharpness")
def sharpness(table: pd.DataFrame, result: Result) -> Figure:
    """Entropy while thinking, less that of the one-pass answer to the same problem."""
    figure = interval_plot(table, "where", "difference", "difference (nats)", guide=0)
    if result.summary.get("part") == THOUGHT:
        heading(figure, "Steps in the thought, the answer in the reply")
    return figure


@plot("warnings")
def warnings(table: pd.DataFrame, result: Result) -> Figure:
    """How well each signal picks out a wrong answer among traces of its depth, or the first wrong step among the
    sound ones of its trace. The dotted line is chance."""
    return interval_plot(table, "signal", "auroc", "AUROC", guide=0.5, by="predicts")


@plot("corrections")
def corrections(table: pd.DataFrame, result: Result) -> Figure:
    """Around steps where the writer turns back ("wait", "let me check")."""
    labels = {"entropy": "entropy (nats)", "p_gold": "probability of the gold answer"}
    shown = [column for column in labels if column in table]
    figure, axes = panels([count(table)] * len(shown), height=2.2)
    for ax, column in zip(axes, shown, strict=True):
        curves(ax, table, "offset", column)
        ax.set(xlabel="steps from the self-correction", ylabel=labels[column])
    return figure


@plot("roles")
def roles(table: pd.DataFrame, result: Result) -> Figure:
    """The share of a thought's tokens that is in steps of each role. Roles come from rules on a step's words."""
    return interval_plot(table, "role", "share", "share of tokens", guide=0)


@plot("thoughts", marks={"first stated": "A tick marks where the answer is first stated."})
def thoughts(table: pd.DataFrame, result: Result) -> Figure:
    """A bar for each finished thought. It is solid up to the step from which a forced answer is the final one, and
    faint after it."""
    table = table.sort_values("tokens")
    figure, (ax,) = panels([f"{len(table)} thoughts"], height=2.4)
    places = np.arange(len(table))
    unsettled = table["settled_tokens"].fillna(table["tokens"])
    for verdict, look in looks(table["verdict"]).items():
        chosen = (table["verdict"] == verdict).to_numpy()
        ax.barh(places[chosen], table["tokens"][chosen], color=look["color"], alpha=0.25, linewidth=0)
        hatch: dict[str, Any] = {"hatch": "/////", "edgecolor": "white"} if verdict != "right" else {}
        ax.barh(places[chosen], unsettled[chosen], color=look["color"], label=verdict, linewidth=0, **hatch)
    if "stated_tokens" in table and (table["stated_tokens"] <= table["tokens"]).any():
        stated = table["stated_tokens"].where(table["stated_tokens"] <= table["tokens"])
        ax.plot(stated, places, "|", color="black", markersize=4, label="first stated")
    ax.set(xlabel="tokens of thought", ylabel="traces, by length", yticks=[])
    return legend(figure)


@plot("forced")
def forced(table: pd.DataFrame, result: Result) -> Figure:
    """An answer forced after each step. The first point is before any step."""
    labels = {"p_gold": "probability of the gold answer", "answer_entropy": "entropy over answers (nats)"}
    figure, axes = panels([count(table)] * 2, height=2.3)
    for ax, column in zip(axes, labels, strict=True):
        curves(ax, table, "progress", column, "verdict")
        ax.set(xlabel="share of the steps written", ylabel=labels[column])
    return legend(figure)


FIGURES = [entropy, thoughts, roles, forced, sharpness, warnings, corrections]
TABLES = [
    Headline("warnings", "How well each signal warns of an error", "predicts signal n auroc"),
    Headline("thoughts", "Where each answer settled", "id verdict tokens settled_tokens stated_tokens"),
]
