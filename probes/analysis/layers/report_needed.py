"""The answer to which layers the reasoning needs, and its figure."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Answer, plot
from probes.analysis.words import in_mode, named_layers
from probes.figures.style import GUIDE, count, legend, looks, panels
from probes.records import Estimate, Result

from .conclude_needed import Needed
from .effects import REFERENCE
from .needed import FEWEST_TRACES, RULED_OUT


def _what(found: Needed) -> str:
    """What the probability is of, and how much of it there was to measure on."""
    setup = found.setup
    if not setup.has_steps:
        return f"its right answers ({found.traces} problems)"
    source = "worked solutions" if setup.basis == REFERENCE else "traces"
    return f"the values that it computes ({found.values} values in {found.traces} {source})"


def answer_of(found: Needed, n_layers: int) -> Answer:
    """The blocks that are needed, or that none is, or what is missing."""
    ruin = f"; without {named_layers(found.ruinous)} it can't even copy" if found.ruinous else ""
    if found.verdict == "some":
        skipped = len(found.needed_table)
        among = f"its {n_layers} layers"
        if skipped < n_layers:
            among = f"the {skipped} layers that a screen of all {n_layers} picked"
        needs = f"Of {among}, the model needs {named_layers(found.layers)} {in_mode(found.mode)}"
        return Answer(f"{needs}{ruin}. {_cost(found)}.", "answered", found.layers)
    if found.verdict == "none":
        return Answer(
            f"No single layer of the {n_layers} is needed for reasoning in particular, {in_mode(found.mode)}{ruin}. "
            f"Skipping {'any other' if ruin else 'one'} takes under {RULED_OUT:.0%} of the probability from "
            f"{_what(found)}, beyond what it takes from copying.",
            "answered",
            [],
        )
    return _open(found)


def _cost(found: Needed) -> str:
    rows = found.needed_table[found.needed_table["needed"]].sort_values("difference")

    def difference(row: pd.Series) -> Estimate:
        return Estimate(row["difference"], row["difference_low"], row["difference_high"], row["n"])

    least = difference(rows.iloc[0])
    most = difference(rows.iloc[-1])
    taken = f"Skipping it takes {most:.0%}" if len(rows) == 1 else f"Skipping one takes from {least:.0%} to {most:.0%}"
    return f"{taken} of the probability from {_what(found)}, beyond what it takes from copying"


def _open(found: Needed) -> Answer:
    more = {"layers.confirm_n": max(FEWEST_TRACES, 2 * found.traces)}
    if not found.more_traces:
        more["n"] = 2
    if found.verdict == "unsolved":
        said = f"The model is not clearly above chance {in_mode(found.mode)}, so skipping a layer has nothing to harm"
        return Answer(f"{said}. It needs more or easier problems.", "open", [], {"n": 2})
    if found.verdict == "no control":
        said = "The model can't copy a stated answer, so harm to reasoning can't be told from harm to everything"
        return Answer(f"{said}. Worked examples may teach it to.", "open", [], {"asking.examples": 8})
    if found.verdict == "too few":
        said = f"Layers are named on {FEWEST_TRACES} solved problems at least, and this run has {found.traces}."
        return Answer(said, "open", [], more)
    said = f"On {found.traces} traces no layer is shown to be needed, but a loss of {RULED_OUT:.0%} is not ruled out"
    return Answer(f"{said}. It needs more traces.", "open", [], more)


def screen_sentences(found: Needed, n_layers: int) -> Iterator[str]:
    """Which blocks were really skipped, and how well the screen foretold their effects."""
    skipped = len(found.needed_table)
    if not skipped or not found.screen_agreement.n:
        return
    if skipped < n_layers:
        yield (
            f"One backward pass through {found.screen_table['n'].iloc[0]} other traces ranked the {n_layers} blocks, "
            f"and the first {skipped} were skipped. Nothing is claimed of the rest."
        )
    yield (
        f"Over the {skipped} blocks that were skipped, the screen's attribution has a rank correlation of "
        f"{found.screen_agreement} with the probability really lost."
    )


_MARKS = {
    "named": "The blocks that the answer names are shaded.",
    "spared": "A faint bar is a block that was not then really skipped.",
}


@plot("needed", marks=_MARKS)
def needed(table: pd.DataFrame, result: Result) -> Figure:
    """Above, the share of their probability that computed and copied values lose when a block is skipped. Below, the
    screen's estimate for every block."""
    screen = result.tables["screen"]
    figure, (above, below) = panels([count(table), f"the screen, {count(screen)}"], height=1.8, across=1, sharex=True)
    figure.set_figwidth(1.6 * figure.get_figwidth())
    names = {"lost": "reasoning", "copying_lost": "copying"}
    look = looks(names.values())
    for (column, name), offset in zip(names.items(), (-0.15, 0.15), strict=True):
        places = table["layer"] + offset
        style = look[name]
        above.vlines(places, table[f"{column}_low"], table[f"{column}_high"], color=style["color"], linewidth=0.8)
        above.plot(places, table[column], linestyle="", marker=style["marker"], color=style["color"], label=name)
    for layer in result.summary["answer"]["named"]:
        above.axvspan(layer - 0.5, layer + 0.5, color="0.9", linewidth=0, zorder=0, gid="named")
    above.axhline(0, **GUIDE)
    above.set(ylabel="share of probability lost", ylim=(-0.15, 1.05))

    was_skipped = screen["layer"].isin(table["layer"])
    below.bar("layer", "attribution", data=screen[was_skipped], color="0.25", label="_skipped")
    below.bar("layer", "attribution", data=screen[~was_skipped], color="0.75", label="_spared", gid="spared")
    below.set(xlabel="layer", ylabel="attribution (log-odds)")
    return legend(figure)
