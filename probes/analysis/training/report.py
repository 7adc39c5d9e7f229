"""What training changed."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probes.analysis.reporting import Headline, Takeaway, plot
from probes.analysis.words import OUTSIDE_MARKS, in_mode, in_words
from probes.figures.style import count, curves, heat, legend, looks, panels
from probes.records import Estimate, Result
from probes.stats.limit import BEYOND, FAILS, LOCATED

from . import ANALYSIS, ENTROPY, FIXED_LIMIT, LIMIT
from .conclude import ACCURACY, AT_TRAINED, CORRECTIONS, LENGTH, PAST_TRAINED, Training

_METHODS = {"answers": "on answers alone", "steps": "on worked steps", "grpo": "by GRPO"}
_PARTS = {"all": "all parts", "mlp": "the MLPs", "attention": "attention"}
_UNITS = {
    AT_TRAINED: "accuracy",
    PAST_TRAINED: "accuracy",
    ACCURACY: "accuracy",
    FIXED_LIMIT: "steps",
    LIMIT: "steps",
    LENGTH: "tokens",
    CORRECTIONS: "count",
    ENTROPY: "nats",
    "reward": "mean over batches",
}
"""The measures that are drawn, in order."""
_OUTSIDE = 0.5
"""How far past the tested depths a limit that lies outside them is drawn."""


def takeaways(result: Result) -> Iterator[Takeaway]:
    """What training changed, for the report's summary."""
    found = ANALYSIS.typed(result)
    questions = {
        AT_TRAINED: "Did training help at the trained depths",
        PAST_TRAINED: "Does that carry to deeper problems",
    }
    for mode, changes in found.change.items():
        asked = questions if AT_TRAINED in changes else {ACCURACY: "Did training help"}
        for measure in [measure for measure in asked if measure in changes]:
            verdict = in_words(changes[measure], "it rose", "it fell", "no clear change")
            said = f"By step {found.steps[-1]}, accuracy changed by {changes[measure]:+.2f}: {verdict}."
            yield Takeaway(f"{asked[measure]}, {in_mode(mode)}?", said)


def sentences(found: Training) -> Iterator[str]:
    """Each measure's change from the first step to the last."""
    for mode, changes in found.change.items():
        for measure, change in changes.items():
            if measure != ACCURACY or AT_TRAINED not in changes:
                yield _change(found, mode, measure, change)
    yield from _limits(found.training_table)
    yield from _layers(found.training_changes_table)
    if found.trained:
        trained = found.trained
        yield (
            f"The model was trained {_METHODS[trained.method]}, on {trained.problems:,} problems of depths "
            f"{', '.join(map(str, found.trained_depths or ()))}, with {trained.parameters:,} parameters free in "
            f"{_PARTS[trained.parts]}."
        )
    yield "This is one training run, and its intervals are over problems alone. Other seeds may differ."


def _change(found: Training, mode: str, measure: str, change: Estimate) -> str:
    verdict = in_words(change, "it rose", "it fell", "no clear change")
    return (
        f"From step {found.steps[0]} to step {found.steps[-1]}, {mode}'s {measure} changed by {change:+.2f} "
        f"(n={change.n}): {verdict}."
    )


def _limits(table: pd.DataFrame) -> Iterator[str]:
    for (mode, measure), rows in table[table["measure"].isin([LIMIT, FIXED_LIMIT])].groupby(["mode", "measure"]):
        first, last = (_limit(row) for row in (rows.iloc[0], rows.iloc[-1]))
        yield f"{mode}'s {measure} went from {first} to {last}."


def _limit(row: pd.Series) -> str:
    outside = {BEYOND: "beyond the tested depths", FAILS: "under the first tested depth"}
    return f"{row['value']:.1f} steps" if row["status"] == LOCATED else outside[row["status"]]


def _layers(table: pd.DataFrame) -> Iterator[str]:
    if table.empty or not table["change"].any():
        return
    most = table[table["step"] == table["step"].max()].nlargest(3, "change")
    listed = [f"layer {row.layer}'s {row.part} ({row.change:.1%})" for row in most.itertuples() if row.change]
    yield f"The matrices that moved most are those of {', '.join(listed)}."


@plot("training", on_traces=False, marks=OUTSIDE_MARKS)
def training(table: pd.DataFrame, result: Result) -> Figure:
    """Each measure against the training step, on the same held-out problems."""
    shown = [measure for measure in _UNITS if (table["measure"] == measure).any()]
    if AT_TRAINED in shown:
        shown.remove(ACCURACY)
    figure, axes = panels(shown, height=1.75)
    for ax, measure in zip(axes, shown, strict=True):
        rows = table[table["measure"] == measure].fillna({"mode": ""})
        if measure in (LIMIT, FIXED_LIMIT):
            _draw_limits(ax, rows, result.summary["depths"])
        elif rows["n"].isna().all():
            curves(ax, rows[["step", "value"]], "step", "value", color="black", marker="")
        else:
            curves(ax, rows, "step", "value", "mode")
        if rows["n"].notna().any():
            ax.set_title(f"{measure}\n{count(rows)}")
        ax.set(xlabel="training step", ylabel=_UNITS[measure])
        ax.locator_params("x", nbins=4)
        if _UNITS[measure] == "accuracy":
            ax.set_ylim(-0.03, 1.03)
        elif measure == CORRECTIONS:
            ax.set_ylim(-0.03, max(1, ax.get_ylim()[1]))
    return legend(figure)


def _draw_limits(ax: Axes, rows: pd.DataFrame, depths: list[int]) -> None:
    top = depths[-1] + _OUTSIDE
    bottom = depths[0] - _OUTSIDE
    for mode, look in looks(rows["mode"]).items():
        of_mode = rows[rows["mode"] == mode]
        heights = of_mode["value"].fillna(of_mode["status"].map({BEYOND: top, FAILS: bottom}))
        ax.plot(of_mode["step"], heights, color=look["color"])
        for status, marker in ((LOCATED, look["marker"]), (BEYOND, "^"), (FAILS, "v")):
            chosen = of_mode["status"] == status
            ax.plot(of_mode.loc[chosen, "step"], heights[chosen], marker, color=look["color"], gid=status)
        located = of_mode[of_mode["status"] == LOCATED]
        ax.vlines(
            located["step"], located["value_low"].fillna(bottom), located["value_high"].fillna(top), look["color"]
        )
    ax.set_ylim(bottom - _OUTSIDE, top + _OUTSIDE)


@plot("training_heads", on_traces=False)
def training_heads(table: pd.DataFrame, result: Result) -> Figure:
    """The tracking scores of the heads that end best, as they form. They were picked on these same problems."""
    figure, (ax,) = panels([count(table)], height=2.2)
    named = table.assign(name=[f"L{row.layer}H{row.head}" for row in table.itertuples()])
    curves(ax, named, "step", "score", "name")
    ax.set(xlabel="training step", ylabel="tracking score (attention)")
    return legend(figure)


@plot("training_changes", on_traces=False)
def training_changes(table: pd.DataFrame, result: Result) -> Figure | None:
    """How far each layer's matrices have moved since the first step, as a share of their size then."""
    if not table["change"].any():
        return None
    parts = dict(list(table.groupby("part")))
    figure, axes = panels(parts, height=2.2, sharey=True)
    for ax, rows in zip(axes, parts.values(), strict=True):
        key = "relative change" if ax is axes[-1] else ""
        heat(ax, rows, "step", "layer", "change", key, span=(0, table["change"].max()))
        ax.set_xlabel("training step")
    return figure


def _at_the_last_step(table: pd.DataFrame) -> pd.DataFrame:
    measured = table.dropna(subset="n")
    return measured[measured["step"] == measured["step"].max()]


FIGURES = [training, training_heads, training_changes]
TABLES = [Headline("training", "At the last step", "mode measure n value status", pick=_at_the_last_step)]
METHODS = {"training": "The same held-out problems were measured before training, at fixed steps, and at its end."}
