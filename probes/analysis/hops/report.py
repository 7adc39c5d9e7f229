"""The verdict, and what each test adds to it."""

import math
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Caution, Headline, Takeaway, plot
from probes.analysis.words import in_words
from probes.figures.style import GUIDE, count, curves, dots, heat, legend, panels
from probes.records import Result

from . import ANALYSIS
from .conclude import Hops
from .terms import (
    AN_EXAMPLE,
    CANT_TELL,
    FEWEST_PROBLEMS,
    NO_ANSWER,
    NO_MIDDLE,
    OFF_THE_PATH,
    OUT_OF_LAYERS,
    WRONG_VALUE,
)

_LEAST_NATS = 0.05
_STORIES = {
    OUT_OF_LAYERS: "it runs out of layers",
    WRONG_VALUE: "it picks up the wrong value",
    NO_MIDDLE: "it never computes the value in the middle",
}


def takeaways(result: Result) -> Iterator[Takeaway]:
    """The verdict: the one story whose sign shows, or why there is none."""
    yield Takeaway("Why does one pass give out?", _verdict(ANALYSIS.typed(result)))


def cautions(result: Result) -> Iterator[Caution]:
    """Say why no linear probe is shown, if none is."""
    if "hops_probes" not in result.tables and _fewest(result) < FEWEST_PROBLEMS:
        yield Caution(
            f"No probe was fitted, since that takes {FEWEST_PROBLEMS} problems a depth.",
            {"n": FEWEST_PROBLEMS // _fewest(result) + 1},
        )
    elif "hops_probes" not in result.tables:
        yield Caution(
            "A control failed: no probe could read a value even where it is written, so none is shown.", {"n": 2}
        )


def _fewest(result: Result) -> int:
    return min(right["n"] for right in result.summary["accuracy"].values())


def sentences(found: Hops) -> Iterator[str]:
    """The verdict first, and then each test."""
    yield _verdict(found)
    yield from _maps(found)
    yield from _knockouts(found)
    yield from _errors(found)
    if found.middle:
        yield (
            f"Patching the end of the last statement but one recovers at most {found.middle} of the answer that its "
            "value would give."
        )
    yield from _probes(found)
    if found.rescue:
        rescue = found.rescue
        verdict = in_words(rescue.gain, "it rescues", "it harms", "no clear rescue")
        yield (
            f"Back-patching block {rescue.source}'s output into block {rescue.target}, at {rescue.place}, mends "
            f"{rescue.rescued:.0%} of {rescue.rescued.n} held-out failures, and an unrelated problem's state "
            f"{rescue.by_unrelated:.0%}: {verdict}."
        )


def _verdict(found: Hops) -> str:
    if found.failing is None:
        return f"Can't tell why one pass gives out: it holds at every depth up to {found.working}. Give deeper depths."
    falls = f"gives out at depth {found.failing}, with accuracy {found.accuracy[str(found.failing)]}"
    shown = [_STORIES[story] for story, shows in found.signs.items() if shows]
    if found.verdict != CANT_TELL:
        return f"One pass {falls}, and the signs are that {shown[0]}."
    why = f"there are signs that {', and that '.join(shown)}" if shown else "none of the three stories shows its sign"
    return f"One pass {falls}, and we can't tell why: {why}."


def _maps(found: Hops) -> Iterator[str]:
    cases = dict.fromkeys((hop.mode, hop.depth) for hop in found.hops)
    for mode, depth in cases:
        hops = [hop for hop in found.hops if (hop.mode, hop.depth) == (mode, depth)]
        listed = [f"hop {hop.hop} is read in block {hop.read:.1f} and arrives in {hop.arrives:.1f}" for hop in hops]
        yield f"{mode}, depth {depth}, of blocks 0 to {found.n_layers - 1}: {'; '.join(listed)}."
    for mode, later in found.later_by.items():
        verdict = in_words(later, "hops go layer by layer", "the last is read first", "no clear order")
        yield f"In {mode}, the last hop is read {later:+.1f} blocks after the first: {verdict}."
    table = found.hops_map_table
    for depth in filter(None, (found.working, found.failing)):
        mapped = set()
        if len(table):
            mapped = set(table.loc[(table["mode"] == found.one_pass) & (table["depth"] == depth), "hop"])
        missing = [str(hop) for hop in range(1, depth + 1) if hop not in mapped]
        if missing:
            yield (
                f"At depth {depth} there is no map of hop {', '.join(missing)}: changing its operand does not clearly "
                "move the answer, or too few twins line up."
            )


def _knockouts(found: Hops) -> Iterator[str]:
    table = found.hops_knockout_table
    if table.empty:
        return
    for depth, rows in table.groupby("depth"):
        on_path = rows[~rows["line"].isin([OFF_THE_PATH, AN_EXAMPLE])]
        has_control = on_path["excess"].notna().any()
        needed = on_path[on_path["excess_low" if has_control else "cost_low"] > _LEAST_NATS]
        costliest = needed.loc[needed.groupby("line", sort=False)["cost"].idxmax()]
        listed = [f"{r.line} in layers {r.first} to {r.last} ({r.cost:.2f} nats)" for r in costliest.itertuples()]
        beyond = "more than a control line" if has_control else "with no control line to compare"
        if listed:
            yield f"At depth {depth}, the answering position needs, {beyond}: {'; '.join(listed)}."
        else:
            yield f"At depth {depth}, no knockout of a line has a clear cost, on {rows['n'].max()} problems."


def _errors(found: Hops) -> Iterator[str]:
    table = found.hops_errors_table
    rows = table[table["depth"] == found.failing] if len(table) else table
    listed = []
    for row in rows.itertuples():
        by_chance = "" if math.isnan(row.chance) or row.kind == NO_ANSWER else f" (by chance, {row.chance:.0%})"
        if row.share or row.kind != NO_ANSWER:
            listed.append(f"{row.share:.0%} {row.kind}{by_chance}")
    if listed:
        yield f"Of the wrong answers to {rows['n'].iloc[0]} problems at depth {found.failing}, {', '.join(listed)}."


def _probes(found: Hops) -> Iterator[str]:
    if math.isnan(found.probes_left_out):
        yield f"No probe was fitted: that takes {FEWEST_PROBLEMS} problems a depth. Raise n."
    elif found.probes_left_out:
        yield (
            f"{found.probes_left_out:.0%} of the probes are left out, since at their layer the same probe can't read "
            "the value where it is written. More problems would help."
        )


def _by_hop(table: pd.DataFrame, value: str, label: str) -> Figure | None:
    groups = list(table.dropna(subset=value).groupby(["mode", "depth", "hop"], sort=False))
    groups = [(name, rows) for name, rows in groups if rows["place"].nunique() > 1 or value == "probe"]
    if not groups:
        return None
    titles = [f"{mode}, depth {depth}, hop {hop}" for (mode, depth, hop), _ in groups]
    if "n" in table:
        titles = [f"{title}, {count(rows)}" for title, (_, rows) in zip(titles, groups, strict=True)]
    figure, axes = panels(titles, height=max(1.5, 0.7 + 0.14 * table["place"].nunique()), across=2)
    for ax, (_, rows) in zip(axes, groups, strict=True):
        heat(ax, rows, "layer", "place", value, span=(0, 1))
        ax.set(xlabel="input of block", ylabel="")
    figure.colorbar(axes[0].images[0], ax=axes, label=label, shrink=0.6)
    return figure


@plot("hops_map", on_traces=False)
def hops_map(table: pd.DataFrame, result: Result) -> Figure | None:
    """Activation patching: the share of the logit difference that one place recovers, at one layer. The corrupted
    prompt is a twin with another operand at one hop. Where the bright band leaves the operand, a block has read it.
    With a chain of thought, "answering" is the position that gives that hop's result."""
    return _by_hop(table, "effect", "share recovered")


@plot("hops_probes", on_traces=False)
def hops_probes(table: pd.DataFrame, result: Result) -> Figure | None:
    """How often a linear probe reads each hop's value at the end of each place. A layer is left out where the same
    probe fails on the written value. A sum is linear in its operands, so to read it is not to show it computed."""
    return _by_hop(table, "probe", "probe accuracy")


@plot("hops_knockout", on_traces=False)
def hops_knockout(table: pd.DataFrame, result: Result) -> Figure:
    """Attention knockout: what the gold answer loses when the answering position can't see a line, in some layers."""
    groups = list(table.groupby("depth"))
    figure, axes = panels([f"depth {depth}, {count(rows)}" for depth, rows in groups], height=2.2)
    for ax, (_, rows) in zip(axes, groups, strict=True):
        windows = rows.drop_duplicates("first")
        curves(ax, rows, "first", "cost", "line")
        ax.axhline(0, **GUIDE)
        ax.set_xticks(windows["first"], [f"{window.first}–{window.last}" for window in windows.itertuples()])
        ax.set(xlabel="layers", ylabel="cost (nats)")
    return legend(figure)


@plot("hops_errors", on_traces=False)
def hops_errors(table: pd.DataFrame, result: Result) -> Figure | None:
    """The kinds of wrong answer at the depth where one pass gives out, beside a blind guess."""
    rows = table[table["depth"] == result.summary["failing"]]
    if rows.empty:
        return None
    figure, (ax,) = panels([count(rows)], height=1.7)
    dots(ax, rows, "kind", "share")
    ax.plot(rows["chance"], range(len(rows)), "|", color="black", markersize=9, label="by chance")
    ax.set(xlabel="share of wrong answers", xlim=(-0.03, 1.03))
    return legend(figure)


FIGURES = [hops_map, hops_probes, hops_knockout, hops_errors]
TABLES = [Headline("hops_read", "The block that reads each hop", "mode depth hop n read arrives")]
METHODS = {
    "hops_map": "Each hop was mapped by activation patching of the residual, from a corrupted prompt with one "
    "operand changed, on up to {hops[causal_n]} pairs at up to {hops[layers]} layers."
}
