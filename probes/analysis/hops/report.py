"""What each test of the hops found, and its figure."""

import math
from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probes.analysis.reporting import Headline, plot
from probes.analysis.words import in_words
from probes.figures.style import COLOURS, GREY, GUIDE, count, curves, dots, heat, legend, panels
from probes.records import Result

from .conclude import Hops
from .conclude_cause import Sighting, middle_rows
from .report_answer import QUESTION as QUESTION
from .report_answer import answer as answer
from .report_answer import case as case
from .report_answer import evidence as evidence
from .report_answer import mended
from .terms import AN_EXAMPLE, FEWEST_PROBLEMS, NO_ANSWER, OFF_THE_PATH, PATCH

_LEAST_NATS = 0.05


def sentences(found: Hops) -> Iterator[str]:
    """The rescues and the probes, on which the cause rests, and then the other tests."""
    for name, rescue in found.rescues.items():
        where = "" if rescue.layer is None else f", from layer {rescue.layer} on"
        if rescue.source is not None:
            where = f", from layer {rescue.source} into layer {rescue.layer} at the place {rescue.place!r}"
        yield f"{name.capitalize()}{where}: it {mended(rescue)}."
    yield from _probes(found)
    yield from _maps(found)
    for depth, carried in found.carried.items():
        yield (
            f"At depth {depth}, patching the end of the last statement but one recovers at most {carried} of the "
            "answer that its value would give."
        )
    yield from _knockouts(found)
    yield from _errors(found)


def _probes(found: Hops) -> Iterator[str]:
    if not found.was_probed:
        yield f"No probe was fitted: its control takes {FEWEST_PROBLEMS} solved problems with different operands."
    elif not found.control:
        yield "No probe is shown: it can't read even the answer to solved problems, just before that is written."
    else:
        yield f"As a control, {_sighted(found.control, 'the answer to solved problems')}."
    for depth, sighting in ((found.working, found.middle_when_working), (found.failing, found.middle_when_failing)):
        if sighting:
            yield f"At depth {depth}, {_sighted(sighting, 'the middle value')}."


def _sighted(sighting: Sighting, what: str) -> str:
    score = f"{sighting.accuracy:.0%} of held-out operands, where chance is {sighting.chance:.0%}"
    if sighting.is_found:
        return f"a probe first reads {what} at layer {sighting.layer}, at the place {sighting.place!r} ({score})"
    return f"a probe does not find {what}: its best place and layer give {score}"


def _maps(found: Hops) -> Iterator[str]:
    cases = dict.fromkeys((hop.mode, hop.depth) for hop in found.hops)
    for mode, depth in cases:
        hops = [hop for hop in found.hops if (hop.mode, hop.depth) == (mode, depth)]
        listed = [f"hop {hop.hop} is read in block {hop.read:.1f} and arrives in {hop.arrives:.1f}" for hop in hops]
        yield f"{mode}, depth {depth}, of blocks 0 to {found.n_layers - 1}: {'; '.join(listed)}."
    for name, later in found.later_by.items():
        verdict = in_words(later, "hops go layer by layer", "the last is read first", "no clear order")
        yield f"In {name}, the last hop is read {later:+.1f} blocks after the first: {verdict}."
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
            listed.append(f"{row.share:.0%} are {row.kind}{by_chance}")
    if listed:
        yield f"Of the wrong answers to {rows['n'].iloc[0]} problems at depth {found.failing}, {'; '.join(listed)}."


def _with_every_layer(rows: pd.DataFrame) -> pd.DataFrame:
    """A layer that was not measured keeps its place, and is blank."""
    layers = pd.DataFrame({"layer": range(rows["layer"].max() + 1)})
    return rows[["place"]].drop_duplicates().merge(layers, how="cross").merge(rows, how="left")


_OWN_VALUE = "a probe reads the model's own middle value"
_MARKS = {
    "deadline": "The dotted line is the deadline: the last layer at which the patch keeps half its best effect.",
    _OWN_VALUE: "The dashed line is a probe's accuracy at its best place, and shows whether the model has the value.",
}


@plot("hops_rescue", on_traces=False, marks=_MARKS)
def hops_rescue(table: pd.DataFrame, result: Result) -> Figure:
    """Left: the share of held-out failures that are mended when the middle value is patched in at a layer, and when
    another value is. Right: each intervention beside its sham."""
    figure, (by_layer, by_kind) = panels([f"depth {result.summary['failing']}, {count(table)} failures", ""], 2.4)
    patched = table[table["intervention"] == PATCH]
    curves(by_layer, patched, "layer", "rescued", label="rescued", color=COLOURS[0], marker="o")
    curves(by_layer, patched, "layer", "sham", label="sham", color=COLOURS[1], marker="s")
    _draw_own_value(by_layer, result)
    if result.summary["deadline"]:
        by_layer.axvline(result.summary["deadline"]["first"], **GUIDE, label="deadline")
    by_layer.set(xlabel="input of block", ylabel="share", ylim=(-0.03, 1.03))

    is_scored = (table["intervention"] != PATCH) | (table["layer"] == result.summary["rescues"][PATCH]["layer"])
    rows = []
    for row in table[is_scored.fillna(False)].to_dict("records"):
        for kind in ("rescued", "sham"):
            ends = {"share_low": row[f"{kind}_low"], "share_high": row[f"{kind}_high"]}
            rows.append({"intervention": row["intervention"], "kind": kind, "share": row[kind], **ends})
    dots(by_kind, pd.DataFrame(rows), "intervention", "share", by="kind")
    by_kind.set(xlabel="share of failures mended", xlim=(-0.03, 1.03))
    return legend(figure)


def _draw_own_value(ax: Axes, result: Result) -> None:
    rows = middle_rows(result.tables.get("hops_probes", pd.DataFrame()), result.summary["failing"])
    if len(rows):
        best = rows.groupby("layer")["probe"].max()
        ax.plot(best.index, best, color=GREY, linestyle="--", label=_OWN_VALUE)


def _by_hop(table: pd.DataFrame, value: str, label: str) -> Figure | None:
    groups = list(table.dropna(subset=value).groupby(["mode", "depth", "hop"], sort=False))
    groups = [(name, rows) for name, rows in groups if rows["place"].nunique() > 1 or value == "probe"]
    if not groups:
        return None
    titles = [f"{mode}, depth {depth}, hop {hop}" for (mode, depth, hop), _ in groups]
    if "n" in table:
        titles = [f"{title}, {count(rows)}" for title, (_, rows) in zip(titles, groups, strict=True)]
    figure, axes = panels(titles, height=min(2.6, max(1.5, 0.7 + 0.14 * table["place"].nunique())), across=2)
    for ax, (_, rows) in zip(axes, groups, strict=True):
        heat(ax, _with_every_layer(rows), "layer", "place", value, span=(0, 1))
        ax.set(xlabel="input of block", ylabel="")
    figure.colorbar(axes[0].images[0], ax=axes, label=label, shrink=0.6)
    return figure


@plot("hops_map", on_traces=False)
def hops_map(table: pd.DataFrame, result: Result) -> Figure | None:
    """Activation patching: the share of the logit difference that one place recovers, at one layer. The corrupted
    prompt is a twin with another operand at one hop. Where the effect leaves the operand, a block has read it.
    Only the layers that were patched are filled in. "Answering" is the position that gives the scored value."""
    return _by_hop(table, "effect", "share recovered")


@plot("hops_probes", on_traces=False)
def hops_probes(table: pd.DataFrame, result: Result) -> Figure | None:
    """How often a linear probe reads each hop's value at the end of each place. "middle step + 2" is the second token
    after the step that gives the middle value. A sum is linear in its operands, so to read it is not to show it
    computed."""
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
    """The kinds of wrong answer at the depth where one pass gives out, beside a blind guess. One answer may be of
    several kinds."""
    rows = table[table["depth"] == result.summary["failing"]]
    if rows.empty:
        return None
    figure, (ax,) = panels([count(rows)], height=1.7)
    dots(ax, rows, "kind", "share")
    ax.plot(rows["chance"], range(len(rows)), "|", color="black", markersize=9, label="by chance")
    ax.set(xlabel="share of wrong answers", xlim=(-0.03, 1.03))
    return legend(figure)


FIGURES = [hops_rescue, hops_map, hops_probes, hops_knockout, hops_errors]
TABLES = [
    Headline("hops_rescue", "What rescues failures", "intervention layer n rescued sham gain"),
    Headline("hops_read", "The block that reads each hop", "mode depth hop n read arrives"),
]
METHODS = {
    "hops_rescue": "Failing problems were given their middle value as text and by a patch, had the start value hidden "
    "from their last step, and were back-patched, each beside a sham. Layers were chosen on some of the failures, "
    "and scored on up to {hops[rescue_n]} others.",
    "hops_map": "Each hop was mapped by activation patching of the residual, from a corrupted prompt with one "
    "operand changed, on up to {hops[causal_n]} pairs at up to {hops[layers]} evenly spaced layers, and at every "
    "layer of a band that attribution patching chose.",
}
