"""Figures of several runs side by side."""

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Evidence, Headline, Takeaway, plot
from probes.analysis.words import OUTSIDE_MARKS, mode_in_words
from probes.figures.style import GUIDE, count, curves, dots, legend, looks, panels, panels_by
from probes.records import Result
from probes.stats.limit import BEYOND, FAILS


def verdicts(result: Result) -> list[Takeaway]:
    """What a comparison opens with: one for each mode."""
    found = []
    for mode, said in result.summary["verdicts"].items():
        question = f"Which is the more accurate, {mode_in_words(mode)}?"
        found.append(Takeaway(question, said, Evidence("paired", "ranking", {"mode": mode})))
    return found or [
        Takeaway("Which is the more accurate?", "These runs have no graded traces in a mode that they share.")
    ]


def _overlay(table: pd.DataFrame, x: str, y: str, labels: tuple[str, str]) -> Figure:
    figure, parts = panels_by(table, "mode", sharey=y == "accuracy")
    look = looks(table["run"])
    for ax, rows in parts:
        for run, line in rows.groupby("run", sort=False):
            curves(ax, line, x, y, label=run, **look[run])
        ax.set(xlabel=labels[0], ylabel=labels[1])
    return legend(figure)


@plot("compared_depth")
def compared_depth(table: pd.DataFrame, result: Result) -> Figure:
    """Accuracy by depth, with any seeds pooled. n is for each depth."""
    return _overlay(table, "depth", "accuracy", ("depth (steps)", "accuracy"))


@plot("compared_heads")
def compared_heads(table: pd.DataFrame, result: Result) -> Figure:
    """The highest tracking score in each layer, by relative depth."""
    return _overlay(table, "relative_depth", "score", ("relative depth", "tracking score (attention)"))


@plot("compared_layers")
def compared_layers(table: pd.DataFrame, result: Result) -> Figure:
    """Skipping each block, by relative depth."""
    return _overlay(table, "relative_depth", "effect", ("relative depth", "fall in log-probability (nats)"))


@plot("compared_limits", marks=OUTSIDE_MARKS)
def compared_limits(table: pd.DataFrame, result: Result) -> Figure | None:
    """Each run's limit, with its interval."""
    labels = {"layers": "layers", "parameters": "parameters (log scale)", "training_step": "training step"}
    varied = [name for name in labels if table[name].nunique() > 1]
    if not varied:
        return None
    figure, axes = panels([count(table, "problems a run")] * len(varied), sharey=True, height=2.3)
    for ax, name in zip(axes, varied, strict=True):
        for mode, look in looks(table["mode"]).items():
            rows = table[table["mode"] == mode]
            ax.plot(rows[name], rows["limit"], linestyle="", label=mode, **look)
            located = rows.dropna(subset="limit")
            low = located["limit_low"].fillna(located["first"])
            high = located["limit_high"].fillna(located["last"])
            ax.vlines(located[name], low, high, look["color"])
            beyond = rows[rows["status"].str.startswith("beyond")]
            ax.plot(beyond[name], beyond["last"] + 0.5, "^", color=look["color"], gid=BEYOND)
            failing = rows[rows["status"].str.startswith("fails")]
            ax.plot(failing[name], failing["first"] - 0.5, "v", color=look["color"], gid=FAILS)
        ax.set(xlabel=labels[name], xscale="log" if name == "parameters" else "linear", ylim=(0, None))
    axes[0].set_ylabel("limit (steps)")
    return legend(figure)


@plot("paired")
def paired(table: pd.DataFrame, result: Result) -> Figure:
    """Each run's accuracy, less that of the first on the same problems."""
    figure, (ax,) = panels([count(table)], height=0.9 + 0.4 * table["run"].nunique())
    dots(ax, table.assign(run=table["run"].str.replace(", ", "\n")), "run", "difference", "mode")
    ax.axvline(0, **GUIDE)
    ax.set_xlabel("difference in accuracy")
    return legend(figure)


FIGURES = [compared_depth, compared_limits, paired, compared_heads, compared_layers]
TABLES = [
    Headline("ranking", "Accuracy, and the lead over the next", "mode run seeds n accuracy lead", folded=False),
    Headline("comparison", "Runs"),
    Headline("paired", "Paired differences in accuracy"),
    Headline("seeds", "Spread over seeds"),
]
