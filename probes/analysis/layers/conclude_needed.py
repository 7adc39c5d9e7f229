"""The verdict on which blocks the reasoning needs, by the rule of `needed.py`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from probes.analysis.typed import Detail
from probes.records import Estimate, Readings
from probes.stats.inference import rank_correlation
from probes.stats.intervals import NOTHING, bootstrap

from .effects import PROBLEMS, Setup
from .needed import FEWEST_TRACES, RULED_OUT, losses, needed_table

Verdict = Literal["some", "none", "unsolved", "no control", "too few", "unclear"]


@dataclass(frozen=True, kw_only=True)
class Needed:
    mode: str
    verdict: str
    """A `Verdict`. Only `some` and `none` answer the question."""
    layers: list[int]
    """Rising. It is empty unless the verdict is `some`."""
    ruinous: list[int]
    """The blocks that copying needs too."""
    traces: int
    values: int
    screen_agreement: Estimate
    """Over the blocks that were skipped, the rank correlation of their attribution with the probability lost."""
    needed_table: pd.DataFrame
    screen_table: pd.DataFrame
    setup: Detail[Setup]
    more_traces: Detail[bool]
    """Whether the run has solved problems that were not used."""


@dataclass(frozen=True, kw_only=True)
class CutCase:
    """What the model writes in one trace, before and after some layers are cut."""

    mode: str
    id: str
    layers: list[int]
    is_removal: bool
    """If so, the whole trace was written anew. Otherwise a layer was skipped in a replay, at the output's `token`."""
    token: int | None
    context: str
    before: str
    after: str


def cut_case(readings: Readings) -> CutCase | None:
    """Of the first set that was removed if any was, and otherwise of the skip that breaks most."""
    rewritten = readings.rows("rewritten", removed=1, mode=readings.facts.get("smaller", {}).get("mode"))
    if len(rewritten):
        changed = rewritten[rewritten["right"] != rewritten["right_before"]]
        row = (changed if len(changed) else rewritten).iloc[0]
        (trace,) = [trace for trace in readings.traces_of(row["mode"]) if trace.id == row["id"]]
        texts = {"context": trace.problem.question, "before": trace.text, "after": row["text"]}
        layers = readings.facts["smaller"]["order"][:1]
        return CutCase(mode=trace.mode, id=trace.id, layers=layers, is_removal=True, token=None, **texts)
    broken = readings.facts.get("broken_value")
    return CutCase(is_removal=False, **broken) if broken else None


def conclude_needed(readings: Readings) -> Needed | None:
    """None for readings that hold no confirmation."""
    facts = readings.facts.get("confirmation")
    if not facts:
        return None
    setup = Setup(**facts["setup"])
    confirmed = readings.rows("confirmed")
    screen = readings.rows("screen")
    table = needed_table(confirmed)
    verdict = _verdict(setup, table, readings.facts["n_layers"])
    return Needed(
        mode=facts["mode"],
        verdict=verdict,
        layers=table.loc[table["needed"], "layer"].tolist() if verdict == "some" else [],
        ruinous=table.loc[table["ruins_copying"], "layer"].tolist(),
        traces=setup.traces,
        values=setup.targets,
        screen_agreement=_agreement(screen, confirmed) if len(screen) else NOTHING,
        needed_table=table.assign(mode=facts["mode"]),
        screen_table=_screen_table(screen),
        setup=setup,
        more_traces=facts["unused"] > 0,
    )


def _verdict(setup: Setup, table: pd.DataFrame, n_layers: int) -> Verdict:
    if not setup.above_chance:
        return "unsolved"
    if table.empty:
        return "no control"
    if setup.traces < FEWEST_TRACES:
        return "too few"
    if table["needed"].any():
        return "some"
    # A skip that changes nothing in any trace has no interval.
    at_most = table["difference_high"].fillna(table["difference"])
    is_ruled_out = (at_most < RULED_OUT) | table["ruins_copying"]
    return "none" if len(table) == n_layers and is_ruled_out.all() else "unclear"


def _screen_table(screen: pd.DataFrame) -> pd.DataFrame:
    if screen.empty:
        return screen
    table = screen.groupby("layer", as_index=False).agg(n=("id", "size"), attribution=("attribution", "mean"))
    return table.assign(rank=table["attribution"].rank(method="first", ascending=False).astype(int))


def _agreement(screen: pd.DataFrame, confirmed: pd.DataFrame) -> Estimate:
    """The interval is over the confirming problems."""
    rows = confirmed[confirmed["task"] == PROBLEMS]
    taken, _ = losses(rows)
    skipped = rows["layer"].unique()[1:]  # each problem's first row is unedited
    attribution = screen.groupby("layer")["attribution"].mean()[skipped].to_numpy()

    def correlation(pick: np.ndarray) -> float:
        return rank_correlation(attribution, taken[pick].sum(0))

    return bootstrap(correlation, len(taken))
