"""What answers that are forced along a trace say of when the model knows its own.

The answer **settles** where the written, greedy one becomes the final one for good: see `find_settling`. The model
**commits** to it where its probability comes to stay above one half. That needs only scores, and no thought.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from probes.analysis.common import AMOUNT, SHARE, over_problems
from probes.analysis.tidy import cells
from probes.records import Estimate, Trace
from probes.stats.intervals import proportion
from probes.text.equations.expressions import first_statement

_BEFORE_ANY_STEP = -1


@dataclass(frozen=True, kw_only=True)
class Settling:
    settles: Estimate
    before_any_step: Estimate
    """Both are shares of the thoughts that were finished and followed by an answer."""
    tokens: Estimate
    settled_tokens: Estimate
    share_after: Estimate
    """1 − (tokens up to where the answer settles) / (tokens in the thought)."""
    share_after_stated: Estimate
    """The same for the step that first states the answer, which needs no model. These four are of those that settle."""


def stated_tokens(trace: Trace, steps: pd.DataFrame) -> float:
    """The output tokens up to the end of the step in which a trace first states its answer, or NaN. `steps` are its
    own, from the first."""
    place = first_statement("".join(steps["text"]), trace.answer or "")
    if place is None:
        return math.nan
    return steps.loc[steps["text"].str.len().cumsum() >= place, "end"].iloc[0]


def _can_tell_statement(trace: Trace) -> bool:
    """Where the answers are a few digits, an earlier step often gives the same one by chance. That can be ruled out
    only in a right trace, whose worked solution has the answer in its last line alone."""
    problem = trace.problem
    if not problem.choices:
        return True
    place = first_statement(problem.solution, problem.answer)
    return bool(trace.correct) and place is not None and "\n" not in problem.solution[place:].strip()


def conclude_settling(
    readings: pd.DataFrame, traces: Sequence[Trace], steps: pd.DataFrame
) -> tuple[Settling | None, pd.DataFrame]:
    """The means over problems, and the row of each thought with its shares. `steps` are those in which these traces
    reason. Nothing comes after an answer that they never state."""
    if readings.empty:
        return None, readings
    trace_of = {trace.id: trace for trace in traces}
    stated = [stated_tokens(trace_of[name], steps[steps["id"] == name]) for name in readings["id"]]
    table = readings.assign(share_after=1 - readings["settled_tokens"] / readings["tokens"], stated_tokens=stated)
    table["share_after_stated"] = (1 - table["stated_tokens"] / table["tokens"]).clip(lower=0).fillna(0)
    can_tell = [_can_tell_statement(trace_of[name]) for name in readings["id"]]
    table[["stated_tokens", "share_after_stated"]] = table[["stated_tokens", "share_after_stated"]][can_tell]
    settled = table.dropna(subset="settled_tokens")
    settling = Settling(
        settles=proportion(table["settled_tokens"].notna(), table["family"]),
        before_any_step=proportion(table["settled_steps"] == 0, table["family"]),
        tokens=over_problems(settled, "tokens", AMOUNT),
        settled_tokens=over_problems(settled, "settled_tokens", AMOUNT),
        share_after=over_problems(settled, "share_after", SHARE),
        share_after_stated=over_problems(settled.dropna(subset="share_after_stated"), "share_after_stated", SHARE),
    )
    return settling, table


@dataclass(frozen=True, kw_only=True)
class Commitment:
    settles: Estimate
    """The share of traces with an answer that commit to it."""
    step: Estimate
    """Steps written by then."""
    tokens_after: Estimate
    p_gold_before: Estimate
    """Before any step."""
    p_gold_after: Estimate
    """After the last."""


def conclude_commitment(points: pd.DataFrame) -> tuple[Commitment, pd.DataFrame]:
    """The means over problems, and a row for each trace that commits: the `steps` written by then, and the tokens
    that come `after`."""
    answered = points.dropna(subset="p_final")
    backward = answered[::-1]
    stays_likely = (backward["p_final"] > 0.5).groupby(backward["id"]).cummin().astype(bool)
    first = backward[stays_likely].groupby("id", as_index=False).last()
    committed = first[["id", "family"]].assign(steps=first["step"] + 1, after=first["length"] - first["end"])
    families = answered.groupby("id")["family"].first()
    found = Commitment(
        settles=proportion(families.index.isin(committed["id"]), families),
        step=over_problems(committed, "steps"),
        tokens_after=over_problems(committed, "after"),
        p_gold_before=over_problems(points[points["step"] == _BEFORE_ANY_STEP], "p_gold", SHARE),
        p_gold_after=over_problems(points.groupby("id").tail(1), "p_gold", SHARE),
    )
    return found, committed


def forced_points(forced: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    """A row for each cut, in order within each trace. `steps` are those in which the main mode reasons."""
    before = forced[forced["end"] == 0].assign(step=_BEFORE_ANY_STEP)
    after = steps.loc[steps["answer_entropy"].notna(), before.columns]
    of_trace = steps.groupby("id", as_index=False).agg(
        family=("family", "first"), verdict=("verdict", "first"), length=("end", "max")
    )
    return pd.concat([before, after]).merge(of_trace, on="id").sort_values(["id", "step"])


def forced_curve(points: pd.DataFrame) -> pd.DataFrame:
    """By the share of the steps written, to the nearest quarter. 0 and 1 hold only the first and the last cut."""
    written = points["step"] + 1
    share = written / written.groupby(points["id"]).transform("max").clip(lower=1)
    inner_quarter = (4 * share).round().clip(1, 3) / 4
    points = points.assign(progress=share.where(share.isin([0, 1]), inner_quarter))
    rows = []
    for (verdict, progress), cell in points.groupby(["verdict", "progress"]):
        estimates = cells(
            p_gold=over_problems(cell, "p_gold", SHARE), answer_entropy=over_problems(cell, "answer_entropy", AMOUNT)
        )
        rows.append({"verdict": verdict, "progress": progress, "n": cell["family"].nunique(), **estimates})
    return pd.DataFrame(rows)
