"""Figures of the depth and scaling analyses."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..records import Result
from .style import GUIDE, count, curves, dots, legend, looks, panels, plot


def _depth_axis(ax: Axes, result: Result) -> None:
    names = {"length": "length (lines; all one step deep)", "observed": "depth (steps, as observed)"}
    ax.set_xlabel(names.get(result.summary["design"], "depth (steps)"))


def _accuracy_axis(ax: Axes, result: Result) -> None:
    ax.axhline(result.summary["chance"], **GUIDE, label="chance")
    ax.set(ylabel="accuracy", ylim=(-0.03, 1.03))
    _depth_axis(ax, result)


@plot("depth")
def depth(table: pd.DataFrame, result: Result) -> Figure:
    """Accuracy by depth, with 95% intervals. A black cross and bar mark each located limit, where accuracy falls
    through halfway from chance to 100%. A hollow mark is the accuracy if every cut-off output were right."""
    figure, (ax,) = panels([count(table, "a depth")])
    if table["depth"].isna().all():
        dots(ax, table, "mode", "accuracy")
        ax.set(xlabel="accuracy", xlim=(-0.03, 1.03), title=count(table))
        return figure
    curves(ax, table, "depth", "accuracy", "mode")
    capped = table[table["cut_off"] > 0].drop(columns=["accuracy_low"])
    curves(ax, capped, "depth", "accuracy_bound", "mode", linestyle="", fillstyle="none", label=None)
    bar = (1 + result.summary["chance"]) / 2
    for limit in result.summary["limit"].values():
        if limit["value"] is not None:
            ax.hlines(bar, limit["low"] or table["depth"].min(), limit["high"] or table["depth"].max(), "black")
            ax.plot(limit["value"], bar, "kx", markersize=5, label="limit")
    _accuracy_axis(ax, result)
    return legend(figure, 4)


@plot("shortcuts")
def depth_controls(table: pd.DataFrame, result: Result) -> Figure | None:
    """Left: each mode beside its accuracy at depth 1 raised to the power of depth (dashed), which is what step
    errors alone would give. Right: solvers that don't follow the chain."""
    if table["depth"].nunique() < 2:
        return None
    figure, (left, right) = panels(["compounding errors", f"shortcut solvers, {count(table, 'a depth')}"], sharey=True)
    own = result.tables["depth"]
    for mode, look in looks(own["mode"]).items():
        curves(left, own[own["mode"] == mode], "depth", "accuracy", label=mode, **look)
        curves(left, own[own["mode"] == mode], "depth", "compounded", color=look["color"], marker="", linestyle="--")
    for solver, look in list(looks([*own["mode"], *table["solver"]]).items())[own["mode"].nunique() :]:
        curves(
            right,
            table.loc[table["solver"] == solver, ["depth", "accuracy"]],
            "depth",
            "accuracy",
            label=solver,
            linestyle="-.",
            **look,
        )
    for ax in (left, right):
        _accuracy_axis(ax, result)
    return legend(figure)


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
    _depth_axis(ax, result)
    return legend(figure)


@plot("gain")
def gain(table: pd.DataFrame, result: Result) -> Figure | None:
    """What each mode gains over answering at once on the same problems, and what it costs."""
    if table["depth"].isna().all():
        return None
    figure, axes = panels([count(table, "a depth")] * 2)
    for ax, column, label in zip(
        axes, ("gain", "extra_tokens"), ("gain in accuracy", "extra tokens a problem"), strict=True
    ):
        curves(ax, table, "depth", column, "mode")
        ax.axhline(0, **GUIDE)
        ax.set_ylabel(label)
        _depth_axis(ax, result)
    return legend(figure)


@plot("wordings")
def wordings(table: pd.DataFrame, result: Result) -> Figure | None:
    """The same curves under other wordings and worked examples, a line each, with 95% intervals."""
    if table["depth"].isna().all():
        return None
    figure, (ax,) = panels([count(table, "a depth")])
    look = looks(table["mode"])
    for (mode, _), own in table.groupby(["mode", "wording"], sort=False):
        curves(ax, own, "depth", "accuracy", label=mode, alpha=0.7, **look[mode])
    _accuracy_axis(ax, result)
    return legend(figure)


@plot("wrong_answers")
def wrong_answers(table: pd.DataFrame, result: Result) -> Figure:
    """What wrong one-pass answers are. A black tick is the share that other problems' wrong answers would give."""
    figure, (ax,) = panels([count(table, "problems")], height=1 + 0.25 * table["kind"].nunique())
    dots(ax, table, "kind", "share", "mode")
    ax.plot(table["by_chance"], pd.factorize(table["kind"])[0], "k|", markersize=8, label="by chance")
    ax.set_xlabel("share of wrong answers")
    return legend(figure)


@plot("routing")
def routing(table: pd.DataFrame, result: Result) -> Figure:
    """Accuracy against tokens on held-out problems. Lines sweep a router's threshold; marks with intervals are the
    points chosen on the other half."""
    figure, (ax,) = panels([count(table, "held-out problems")])
    for router, look in looks(table["router"]).items():
        own = table[table["router"] == router].sort_values("tokens")
        chosen = own[own["chosen"]]
        ax.plot(own["tokens"], own["accuracy"], color=look["color"], linewidth=1, label=None if len(chosen) else router)
        if len(chosen):
            curves(ax, chosen, "tokens", "accuracy", label=router, markersize=5, **look)
    ax.set(xlabel="tokens a problem", ylabel="accuracy", ylim=(-0.03, 1.03))
    return legend(figure, 3)


@plot("scaling")
def scaling(table: pd.DataFrame, result: Result) -> Figure:
    """The limit of small trained models against their number of layers. Each mark is one seed with its interval,
    and lines join the medians. A triangle is a limit beyond the tested depths, or before them."""
    figure, (ax,) = panels([count(table, "problems a model")])
    first, last = result.summary["depths"][0], result.summary["depths"][-1]
    ends = {"beyond the tested range": last + 0.6, "fails at the first depth": first - 0.6}
    table = table.assign(shown=table["limit"].fillna(table["status"].map(ends)))
    for i, (mode, look) in enumerate(looks(table["mode"]).items()):
        own = table[table["mode"] == mode]
        curves(
            ax,
            own.groupby("layers", as_index=False)["shown"].median(),
            "layers",
            "shown",
            label=mode,
            color=look["color"],
            marker="",
        )
        for row, seed in zip(own.itertuples(), pd.factorize(own["seed"])[0], strict=True):
            x = row.layers + 0.14 * (i - 1) + 0.04 * (seed - 1)
            ax.plot(x, row.shown, "^" if row.shown > last else "v" if row.shown < first else "o", color=look["color"])
            ax.vlines(x, row.limit_low, row.limit_high, color=look["color"], linewidth=0.8)
    ax.axhline(last, **GUIDE, label="deepest tested")
    ax.set(xlabel="layers", ylabel="limit (steps)", ylim=(0, last + 1.2))
    return legend(figure, 2)


@plot("scaling_curves")
def scaling_curves(table: pd.DataFrame, result: Result) -> Figure:
    """Held-out accuracy by depth, as the mean over seeds, in a band from the worst seed to the best."""
    modes = list(dict.fromkeys(table["mode"]))
    figure, axes = panels([f"{mode}, {count(table, 'a depth')}" for mode in modes], sharey=True, height=2.3)
    seeds = table.groupby(["mode", "layers", "depth"], as_index=False)["accuracy"]
    means = seeds.agg(accuracy="mean", accuracy_low="min", accuracy_high="max")
    for ax, mode in zip(axes, modes, strict=True):
        own = means[means["mode"] == mode]
        curves(ax, own.assign(layers=own["layers"].map("{}-layer".format)), "depth", "accuracy", "layers")
        ax.set(xlabel="depth (steps)", ylim=(-0.03, 1.03))
    axes[0].set_ylabel("accuracy")
    return legend(figure)


PLOTS = {
    "depth": [depth, margin, depth_controls, gain, wordings, wrong_answers, routing],
    "scaling": [scaling, scaling_curves],
}
