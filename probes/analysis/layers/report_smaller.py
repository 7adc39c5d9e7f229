"""What to drop, what to keep at higher precision, and the figures behind both."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from probes.analysis.reporting import Caution, Evidence, Headline, Takeaway, plot
from probes.analysis.words import in_mode, in_points, listed, named_layers
from probes.figures.style import COLUMN, count, curves, legend, looks, panels
from probes.records import Result

from .conclude_smaller import Dropping, Quantising, RemovedSet, Smaller
from .smaller import GREEDY, MEASURED_FORMAT, RANDOM

_KL = "KL from the whole model (nats a token)"
_LEAST_KL = 1e-6
_COMPONENTS = {"attention": "attention", "mlp": "MLP"}
_OBSTACLES = {
    "family": "No block can be removed from a model of this family.",
    "imported": "No removal is advised: these traces were made elsewhere, so none can be confirmed by writing anew.",
    "unsolved": "No removal is advised: the model is not clearly above chance, so its accuracy can't show the harm.",
}


def smaller_takeaways(found: Smaller) -> Iterator[Takeaway]:
    """One for each half of the advice."""
    if not found.dropping:
        yield Takeaway("What can be dropped or quantised?", "That takes traces of more problems than this run has.")
        return
    size = max(1, len(found.removable))
    yield Takeaway(
        "What can be dropped?", _dropping(found.dropping), Evidence("removal", "rewritten", {"removed": size})
    )
    if found.quantising:
        said = _quantising(found.quantising, found.removable)
        yield Takeaway("What should keep its precision?", said, Evidence("rounding", "recipe"))


def _changes(cut: RemovedSet) -> str:
    return listed([f"{in_points(change)} {in_mode(mode)}" for mode, change in cut.change.items()])


def _savings(cut: RemovedSet) -> str:
    return (
        f"saves {cut.parameters_saved:.1%} of the weights, writes {cut.speed_up:.2f} times as fast, and takes "
        f"perplexity on plain text from {cut.whole_perplexity:.1f} to {cut.perplexity:.1f}"
    )


def _dropping(found: Dropping) -> str:
    loss = f"a loss of {100 * found.tolerance:g} points of accuracy"
    if found.advised:
        cut = found.advised
        n = cut.change[str(found.mode)].n
        said = f"Remove {named_layers(cut.layers)}: asked anew on {n} problems, accuracy changes by {_changes(cut)}."
        return f"{said} That {_savings(cut)}."
    if not found.refused:
        return _OBSTACLES[str(found.obstacle)]
    cut = found.refused
    verdict = "Nothing" if _is_beyond(found, cut) else "Nothing is shown to be droppable"
    return (
        f"{verdict} within {loss}. Even without {named_layers(cut.layers)}, whose removal costs least, accuracy "
        f"changes by {_changes(cut)}; that {_savings(cut)}."
    )


def _is_beyond(found: Dropping, cut: RemovedSet) -> bool:
    return any(change.high < -found.tolerance for change in cut.change.values())


def _quantising(found: Quantising, removed: list[int]) -> str:
    parts = []
    for part in found.fragile:
        after = part.layer - sum(layer < part.layer for layer in removed)
        renumbered = f" (layer {after} after the removal)" if after != part.layer else ""
        parts.append(f"layer {part.layer}'s {_COMPONENTS[part.component]}{renumbered}")
    said = f"Keep {listed(parts)} at higher precision." if parts else "No layer is much more fragile than the rest."
    if not (found.mixed_cost and found.even_cost):
        return f"{said} There is no recipe, since much of this model is not in matrices that we can round."
    cost = found.mixed_cost
    against = f"{found.even_cost.kl:.4f} for {found.even_cost.bits:.2f} bits everywhere"
    if found.is_even:
        cost = found.even_cost
        against = f"{found.mixed_cost.kl:.4f} for the mix"
        fragile = f"The most fragile parts are {listed(parts)}, but a" if parts else "A"
        said = f"{fragile} mix of formats did not beat one format everywhere, so the recipe is that."
    least = ", the least that its widths allow" if cost.bits > found.asked_bits + 1e-6 else ""
    return (
        f"{said} {'With those blocks gone, the' if removed else 'The'} recipe has {cost.bits:.2f} bits a weight"
        f"{least}, takes about {cost.gb:.3g} GB in place of {found.whole_gb:.3g}, and costs a KL of {cost.kl:.4f} nats "
        f"a token on held-out traces, against {against}."
    )


def smaller_sentences(found: Smaller) -> Iterator[str]:
    """The advice, and then what it rests on."""
    yield from (takeaway.sentence for takeaway in smaller_takeaways(found))
    dropping = found.dropping
    if dropping and dropping.advised and dropping.refused:
        yield f"Without {named_layers(dropping.refused.layers)}, accuracy changes by {_changes(dropping.refused)}."
    if dropping and dropping.refused:
        yield from _spares_short_answers(dropping, dropping.refused)
    if dropping and len(dropping.removal_table):
        yield _against_baselines(dropping.removal_table)
    for part in found.quantising.fragile if found.quantising else ():
        said = f"Rounding layer {part.layer}'s {_COMPONENTS[part.component]} alone to {MEASURED_FORMAT} costs"
        leading = f", and a backward pass puts most of that in {part.matrix}" if part.matrix else ""
        yield f"{said} {part.kl:.4f} nats a token{leading}."


def _spares_short_answers(found: Dropping, cut: RemovedSet) -> Iterator[str]:
    short = cut.change.get("direct")
    reasoning = cut.change[str(found.mode)]
    if short and short.value >= -found.tolerance and reasoning.high < min(-found.tolerance, short.low):
        yield f"Removing {named_layers(cut.layers)} spares one-pass answers and harms reasoning."


def _against_baselines(table: pd.DataFrame) -> str:
    others = table[~table["order"].isin([GREEDY, RANDOM])]
    beaten = others[others["over_greedy"] < 0]
    if beaten.empty:
        return "On held-out traces, the greedy order's KL is at most ShortGPT's and Gromov's at every size."
    places = [f"{row.order}'s at {row.removed}" for row in beaten.itertuples()]
    clearly = (beaten["over_greedy_high"] < 0).sum()
    return f"On held-out traces, the greedy order's KL is above {listed(places)} blocks; clearly in {clearly} of those."


def smaller_cautions(found: Smaller) -> Iterator[Caution]:
    """Where more problems would decide the next set."""
    dropping = found.dropping
    cut = dropping.refused if dropping else None
    if dropping and cut and all(change.value > -dropping.tolerance / 2 for change in cut.change.values()):
        yield Caution(f"More problems may show that {named_layers(cut.layers)} can be removed.", {"n": 3})


def _log_axis(ax: Axes) -> None:
    ax.set_yscale("log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.set_ylabel(_KL)


@plot("removal")
def removal(table: pd.DataFrame, result: Result) -> Figure:
    """What really removing blocks costs on held-out traces, in our greedy order and in three others. The scale is
    logarithmic, and removal.csv has the intervals."""
    figure, (ax,) = panels([count(table, "held-out traces")])
    curves(ax, table[["removed", "order"]].assign(kl=table["kl"].clip(_LEAST_KL)), "removed", "kl", "order")
    _log_axis(ax)
    ax.set_xlabel("blocks removed")
    return legend(figure)


@plot("rounding")
def rounding(table: pd.DataFrame, result: Result) -> Figure:
    """What rounding one layer's attention or MLP alone to Q4_0 costs: over all output tokens, and at the fifth at which
    the model is least sure. The scale is logarithmic."""
    rows = table[table["format"] == MEASURED_FORMAT]
    figure, axes = panels([f"all tokens, {count(rows)}", "high-entropy tokens"], sharey=True)
    figure.set_figwidth(2 * COLUMN)
    for ax, column in zip(axes, ("kl", "high_entropy_kl"), strict=True):
        for component, look in looks(_COMPONENTS).items():
            own = rows[rows["component"] == component]
            ax.plot(own["layer"], own[column].clip(_LEAST_KL), label=_COMPONENTS[component], **look)
        ax.set_xlabel("layer")
        ax.locator_params("x", integer=True)
    _log_axis(axes[0])
    return legend(figure)


def _by_format(recipe: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (bits, name), own in recipe.groupby(["bits", "format"]):
        share = f"{own['size'].sum() / recipe['size'].sum():.0%}"
        rows.append({"format": name, "bits": bits, "matrices": len(own), "share of weights": share})
    return pd.DataFrame(rows)


SMALLER_TABLES = [
    Headline(
        "rewritten",
        "The problems asked anew with blocks removed, against the whole model",
        "layers mode n accuracy change length_change cut_off_change perplexity",
        folded=False,
    ),
    Headline("recipe", "The recipe, by format", pick=_by_format, folded=False),
    Headline("removal", "Orders of removal, on held-out traces", "removed order layers kl over_greedy same_token n"),
]
