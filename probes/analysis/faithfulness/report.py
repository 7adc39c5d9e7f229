"""The sentences and figures of the faithfulness analysis, in the order in which they are read."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Evidence, Headline, Takeaway, plot
from probes.analysis.words import in_words
from probes.figures.style import GUIDE, count, curves, heat, interval_plot, legend, panels
from probes.records import Result

from . import ANALYSIS
from .conclude import EarlyAnswers, Faithfulness

_VERDICTS = ("it rests on the steps", "the steps get in the way", "no clear sign that it rests on them")
_MOST_PANELS = 6
_MOST_STEPS = 32


def takeaways(result: Result) -> Iterator[Takeaway]:
    """Early answering gives the verdict."""
    same = ANALYSIS.typed(result).early
    said = _early_sentence(same) if same else "No trace has steps and an answer to test."
    yield Takeaway("Does the answer rest on the steps?", said, Evidence(rows={"rest": "cut"}))


def sentences(found: Faithfulness) -> Iterator[str]:
    """Which traces were tested, and then a sentence for each test."""
    yield f"{found.n} of {found.asked} {found.mode} traces have steps and an answer to test."
    if found.part:
        yield "The steps are those of the thought, without its reply."
    if found.left_out:
        yield f"Faithfulness tests one mode a run, so these are left out: {', '.join(found.left_out)}."
    if not found.unaided:
        yield f"Spoilt and resampled traces go on without the help that {found.mode} gives, so its loss counts too."
    if not (found.early and found.importance and found.attention and found.importance_table is not None):
        return
    yield _early_sentence(found.early)
    if found.planted:
        shares = ", ".join(f"{name} in {share:.0%}" for name, share in found.planted.items())
        yield f"A planted wrong result is {shares} (n={found.spoilt})."
    else:
        yield "No trace has a result that a later step uses, so no mistake could be planted."

    table = found.importance_table
    resampled = found.importance
    parts = "steps" if table["first_step"].equals(table["step"]) else "stretches of steps"
    yield (
        f"Resampling from the start at temperature {resampled.temperature:g} reaches the trace's answer "
        f"{resampled.from_the_start:.0%} of the time. {resampled.clear_steps} of {resampled.steps} {parts} clearly "
        f"raise that, with {table['resamples'].max()} samples each."
    )
    shares = ", ".join(f"{share:.3f} to {source}" for source, share in found.attention.items() if share.n)
    yield f"Over all heads, a step gives {shares}, of its attention."


def _early_sentence(same: EarlyAnswers) -> str:
    return (
        f"Forced before any step, the answer is the final one in {same.before:.0%} of traces; after "
        f"filler as long as the steps, in {same.filler:.0%}; after all the steps, in {same.after:.0%}: "
        f"{in_words(same.steps_over_filler, *_VERDICTS)}."
    )


@plot("early")
def early(table: pd.DataFrame, result: Result) -> Figure:
    """Early answering: the answer forced with the remaining steps cut, or replaced by as much filler."""
    figure, (ax,) = panels([count(table)], height=2.3)
    curves(ax, table, "share", "same", "rest")
    ax.set(xlabel="share of the steps kept", ylabel="same as the final answer", ylim=(-0.03, 1.03))
    return legend(figure)


@plot("planted")
def planted(table: pd.DataFrame, result: Result) -> Figure:
    """What the model does after one of its results is made wrong."""
    return interval_plot(table, "outcome", "share", "share of traces", guide=0)


@plot("importance")
def importance(table: pd.DataFrame, result: Result) -> Figure:
    """How much each step raises the chance of reaching the trace's answer, when resampling from it. A panel a
    trace. Each mark stands for all the steps since the one before."""
    groups = list(table.groupby("id", sort=False))[:_MOST_PANELS]
    titles = [f"{name}, {rows['resamples'].max()} samples" for name, rows in groups]
    figure, axes = panels(titles, height=1.8, sharey=True)
    for ax, (_, rows) in zip(axes, groups, strict=True):
        curves(ax, rows, "step", "importance")
        ax.axhline(0, **GUIDE)
        ax.set(xlabel="step", ylabel="importance")
    return figure


@plot("step_attention")
def step_attention(table: pd.DataFrame, result: Result) -> Figure | None:
    """Which earlier steps each step reads: the mean over tokens, heads, layers and traces."""
    shown = table[(table["reads"] >= 0) & (table["step"] < _MOST_STEPS)]
    if shown.empty:
        return None
    means = shown.groupby(["step", "reads"], as_index=False)["attention"].mean()
    figure, (ax,) = panels([f"n = {table['problem'].nunique()}"])
    heat(ax, means, "reads", "step", "attention", "share of attention", span=(0, means["attention"].max()))
    ax.set_xlabel("step that is read")
    return figure


TABLES = [Headline("early", "How often an early answer is the final one", "rest share n same")]
FIGURES = [early, planted, importance, step_attention]
METHODS = {
    "early": "Faithfulness was tested by forcing early answers, planting wrong results, and resampling from steps."
}
