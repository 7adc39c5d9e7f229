"""The health dashboard."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Headline, Takeaway, plot
from probes.analysis.words import cut_off_note, in_words
from probes.figures.style import COLOURS, GUIDE, dots, legend, looks, panels
from probes.records import Result
from probes.text.equations.soundness import RIC_MOST

from . import ANALYSIS
from .conclude import Health, Score

_VERDICTS = ("it predicts a correct answer", "it points the wrong way", "not clearly better than chance")


def takeaways(result: Result) -> Iterator[Takeaway]:
    """The best score's AUROC, beside its baseline."""
    judged = {name: score for name, score in ANALYSIS.typed(result).scores.items() if not math.isnan(score.auroc.value)}
    said = "We can't tell without both right and wrong traces to compare."
    if judged:
        best = max(judged, key=lambda name: judged[name].auroc.value)
        score = judged[best]
        said = f"The best, {best}, has an AUROC of {score.auroc}, and shortness alone has {score.length_auroc}."
    yield Takeaway("Does any health score pick out right answers?", said)


def sentences(found: Health) -> Iterator[str]:
    """What could not be scored, then each score, then how far to trust them."""
    if found.embedding_error:
        yield f"MCI is left out. {found.embedding_error}"
    if not found.has_solver:
        yield (
            "Z3 is not installed, so PS2R leaves equations with unknowns unchecked. "
            "Install the extra: pip install '.[health]'"
        )
    for name, score in found.scores.items():
        yield _score(name, score)
    if found.cdr_with_prompt_length is not None:
        yield (
            "CDR includes the cost of reading the prompt: its rank correlation with prompt length is "
            f"{found.cdr_with_prompt_length:.2f} here."
        )
    yield (
        f"The bands are proposals, not findings. RIC's parts sum to {RIC_MOST} at most, so its total is scaled to 100. "
        "MCI needs the three viewpoints of the mode perspectives, and CDR a model to time."
        + cut_off_note(found.cut_off)
    )


def _score(name: str, score: Score) -> str:
    if not score.traces:
        return f"{name} is missing for every trace."
    said = f"{name}: mean {score.mean} over {score.traces} traces."
    if math.isnan(score.auroc.value):
        return said
    verdict = in_words(score.auroc, *_VERDICTS, zero=0.5)
    if score.auroc.low > 0.5 and score.auroc.value <= score.length_auroc.value:
        verdict += ", but no better than shortness does"
    return f"{said} AUROC {score.auroc}, beside {score.length_auroc} for shortness alone: {verdict}."


@plot("health")
def health(table: pd.DataFrame, result: Result) -> Figure | None:
    """How well each score, turned so that more is healthier, picks out right answers among traces of the same mode
    and depth; beside it, shortness alone on the same traces."""
    scores = table.dropna(subset="auroc")
    if scores.empty:
        return None
    labels = scores["score"] + "\nn = " + scores["auroc_n"].astype(str)
    shortness = scores.filter(like="length_auroc").rename(columns=lambda name: name.removeprefix("length_"))
    both = [scores.assign(label=labels, by="the score"), shortness.assign(label=labels, by="shortness alone")]
    figure, (ax,) = panels(height=0.8 + 0.4 * len(scores))
    dots(ax, pd.concat(both), "label", "auroc", "by")
    ax.axvline(0.5, **GUIDE)
    ax.set(xlabel="AUROC for a right answer", xlim=(-0.02, 1.02))
    return legend(figure)


@plot("health_traces")
def health_scores(table: pd.DataFrame, result: Result) -> Figure:
    """Each score's spread over traces, with the proposed bands dotted; and CDR against the length of the prompt."""
    bands = result.summary["bands"]
    shown = [name for name in bands if table[name].notna().any()]
    titles = [f"{name}, n = {table[name].count()}" for name in shown]
    was_timed = "CDR" in shown
    figure, axes = panels([*titles, ""] if was_timed else titles, height=2)
    # An older run's table has no verdicts, and so can't tell cut-off traces from wrong ones.
    verdicts = table.get("verdict", table["correct"].map({True: "right", False: "wrong"}).fillna("ungraded"))
    for ax, name in zip(axes, shown, strict=False):
        bins = np.histogram_bin_edges([*table[name].dropna(), *bands[name]], 12).tolist()
        for verdict, look in looks(verdicts).items():
            values = table.loc[verdicts == verdict, name].dropna()
            ax.hist(values, bins, histtype="step", label=verdict, color=look["color"])
        for edge in bands[name]:
            ax.axvline(edge, **GUIDE)
        ax.set(xlabel=name, ylabel="traces")
    if was_timed:
        axes[-1].plot(table["prompt_tokens"], table["CDR"], ".", color=COLOURS[6])
        axes[-1].set(xlabel="prompt (tokens)", ylabel="CDR")
    return legend(figure)


FIGURES = [health, health_scores]
TABLES = [Headline("health", "Health scores", "score n traces missing mean flagged auroc length_auroc bands")]
METHODS = {"health": "Health scores were judged by their AUROC for a correct answer, within mode and depth."}
