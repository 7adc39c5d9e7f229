"""Whether layers buy depth."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Headline, Takeaway, plot
from probes.analysis.words import OUTSIDE_MARKS, in_words
from probes.figures.style import GUIDE, count, curves, legend, looks, panels
from probes.records import Result
from probes.stats.limit import BEYOND, FAILS, LOCATED

from . import ANALYSIS
from .conclude import Scaling

_SLOPES = ("it rises with layers", "it falls with layers", "no clear change with layers")
_SHAPES = ("the logarithm fits better", "the line fits better", "neither clearly fits better")
_OUTSIDE = 0.6
"""How far past the tested depths a limit that lies outside them is drawn."""


def takeaways(result: Result) -> Iterator[Takeaway]:
    """Whether layers buy depth, for the report's summary."""
    found = ANALYSIS.typed(result)
    for mode, slope in (found.steps_per_doubling or {}).items():
        verdict = in_words(slope, *_SLOPES, unit="models")
        said = f"Doubling the layers moves the limit by {slope:+.2f} steps: {verdict}."
        yield Takeaway(f"Do layers buy depth in {mode}?", said)
    for mode, looping in (found.looping or {}).items():
        said = (
            f"Running one block again adds {looping.from_passes:+.2f} steps, and giving each pass a block of its own "
            f"adds {looping.from_parameters:+.2f} more."
        )
        yield Takeaway(f"Does {mode}'s limit follow the passes or the parameters?", said)


def sentences(found: Scaling) -> Iterator[str]:
    """How the limit grows with the layers, in each mode."""
    for mode, models in _loops_apart(found.scaling_table).groupby("mode", sort=False):
        listed = []
        for layers, seeds in models.groupby("layers"):
            limits = [
                f"{row.limit:.1f}" if row.status == LOCATED else row.status.split()[0] for row in seeds.itertuples()
            ]
            listed.append(f"{layers}: {'/'.join(limits)}")
        yield f"{mode}, the limit by layers and seed: {', '.join(listed)}."
        if mode in found.steps_per_layer:
            slope = found.steps_per_doubling[mode]
            verdict = in_words(slope, *_SLOPES, unit="models")
            yield (
                f"{mode}: {slope:+.2f} steps for each doubling of the layers, or along a line "
                f"{found.steps_per_layer[mode]:+.2f} a layer, over the {slope.n} models with a located "
                f"limit: {verdict}."
            )
        if mode in found.logarithm_over_line:
            shape = found.logarithm_over_line[mode]
            verdict = in_words(shape, *_SHAPES, unit="models")
            yield f"{mode}: from -1 for a line to 1 for a logarithm, the shape is {shape:+.2f}: {verdict}."
    for mode, looping in (found.looping or {}).items():
        passes = in_words(looping.from_passes, "passes help", "they hurt", "no clear gain", unit="seeds")
        parameters = in_words(looping.from_parameters, "parameters help", "they hurt", "no clear gain", unit="seeds")
        yield (
            f"{mode}: running one block again adds {looping.from_passes:+.2f} steps to the limit ({passes}). Giving "
            f"each pass a block of its own adds {looping.from_parameters:+.2f} more ({parameters})."
        )


def _loops_apart(table: pd.DataFrame) -> pd.DataFrame:
    """Looped models are shown as a mode of their own."""
    if "looped" not in table:
        return table
    return table.assign(mode=table["mode"].mask(table["looped"], table["mode"] + ", one block looped"))


@plot("scaling", marks=OUTSIDE_MARKS)
def scaling(table: pd.DataFrame, result: Result) -> Figure:
    """The limit of small trained models against their number of layers. Each mark is one seed with its interval,
    and lines join the medians."""
    figure, (ax,) = panels([count(table, "problems a model")])
    depths = result.summary["depths"]
    outside = table["status"].map({BEYOND: depths[-1] + _OUTSIDE, FAILS: depths[0] - _OUTSIDE})
    table = _loops_apart(table).assign(shown=table["limit"].fillna(outside))
    markers = {LOCATED: "o", BEYOND: "^", FAILS: "v"}
    for place, (mode, look) in enumerate(looks(table["mode"]).items()):
        models = table[table["mode"] == mode]
        medians = models.groupby("layers", as_index=False)["shown"].median()
        curves(ax, medians, "layers", "shown", label=mode, color=look["color"], marker="")
        seed_places, _ = pd.factorize(models["seed"])
        for model, seed_place in zip(models.itertuples(), seed_places, strict=True):
            # Modes and seeds stand a little apart, so that none hides another.
            x = model.layers + 0.14 * (place - 1) + 0.04 * (seed_place - 1)
            ax.plot(x, model.shown, markers[model.status], color=look["color"], gid=model.status)
            ax.vlines(x, model.limit_low, model.limit_high, color=look["color"], linewidth=0.8)
    ax.axhline(depths[-1], **GUIDE, label="deepest tested")
    ax.set(
        xlabel="layers, or passes" if "looping" in result.summary else "layers",
        ylabel="limit (steps)",
        ylim=(0, depths[-1] + 2 * _OUTSIDE),
    )
    return legend(figure, 2)


@plot("scaling_curves")
def scaling_curves(table: pd.DataFrame, result: Result) -> Figure:
    """Held-out accuracy by depth, as the mean over seeds, in a band from the worst seed to the best."""
    table = _loops_apart(table)
    modes = table["mode"].unique()
    figure, axes = panels([f"{mode}, {count(table, 'a depth')}" for mode in modes], sharey=True, height=2.3)
    seeds = table.groupby(["mode", "layers", "depth"], as_index=False)["accuracy"]
    means = seeds.agg(accuracy="mean", accuracy_low="min", accuracy_high="max")
    means["layers"] = means["layers"].map("{}-layer".format)
    # The panels share one legend, and a looped one has no 1-layer model, so the colours are chosen for all at once.
    look = looks(means["layers"])
    for ax, mode in zip(axes, modes, strict=True):
        for layers, rows in means[means["mode"] == mode].groupby("layers", sort=False):
            curves(ax, rows, "depth", "accuracy", label=layers, **look[layers])
        ax.set(xlabel="depth (steps)", ylim=(-0.03, 1.03))
    axes[0].set_ylabel("accuracy")
    return legend(figure)


FIGURES = [scaling, scaling_curves]
TABLES = [
    Headline("scaling", "The limit of each trained model", "mode layers width seed limit status held", _loops_apart)
]
METHODS = {
    "scaling": "Transformers of {scaling[layers]} layers (width {scaling[width]}, {widths}) were trained from "
    "{scaling[seeds]} seeds for up to {scaling[steps]} steps, a one-pass model on its {scaling[supervision]}, "
    "and their limits found on held-out problems."
}
