"""Two paired differences in accuracy, at one length, that tell depth from length.

length costs = accuracy on a chain's last step alone − accuracy on its shallow twin
depth costs  = accuracy on that twin                 − accuracy on the chain
"""

from dataclasses import dataclass

import pandas as pd

from probes.analysis.tidy import cells
from probes.records import Estimate
from probes.stats.intervals import gain, proportion
from probes.tasks.task import ALONE, ANYWHERE, LAST

from .chains import WHOLE

DEPTH = "depth"
LENGTH = "length"
BOTH = "both"
UNDETERMINED = "undetermined"

LARGE = 0.25
"""A cost that is not shown is set aside only if its interval lies under this."""
FEWEST_PAIRS = 20
"""With fewer, intervals are so wide that most of the causes that met the rule would do so by luck."""
_ENOUGH_PAIRS = 80
_MARGIN = 0.15
"""Under `_ENOUGH_PAIRS`, few runs meet the rule, and too many of those by luck. So its bars move by up to this."""


@dataclass(frozen=True, kw_only=True)
class PairedCosts:
    length: int
    """The steps in each chain and in its twin."""
    fall: Estimate
    """From the last step alone to the whole chain."""
    depth_cost: Estimate
    length_cost: Estimate
    twin_form: str
    """Of the twins behind `depth_cost`: the needed step `anywhere`, or `last` where the pilot called for that."""
    twin_accuracy: Estimate
    """Of those twins."""
    depth_cost_by_wording: list[float]
    length_cost_by_wording: list[float]


def at_length(rows: pd.DataFrame, length: int) -> pd.DataFrame:
    """The rows of the whole chains of this length, and of their twins of depth 1."""
    is_whole = (rows["form"] == WHOLE) & (rows["depth"] == length)
    is_twin = (rows["form"] != WHOLE) & (rows["depth"] == 1) & rows["family"].isin(rows.loc[is_whole, "family"])
    return rows[is_whole | is_twin]


def paired_costs(rows: pd.DataFrame, length: int) -> PairedCosts:
    """`rows` are those of `at_length`. Wordings and samples are pooled within each problem."""
    right = rows.pivot_table("right", "family", "form")
    wording = rows.groupby("family")["wording"].first()
    twin_form = LAST if LAST in right else ANYWHERE
    lost_to_depth = right[twin_form] - right[WHOLE]
    lost_to_length = right[ALONE] - right[ANYWHERE]
    return PairedCosts(
        length=length,
        fall=gain(right[ALONE] - right[WHOLE]),
        depth_cost=gain(lost_to_depth),
        length_cost=gain(lost_to_length),
        twin_form=twin_form,
        twin_accuracy=proportion(right[twin_form]),
        depth_cost_by_wording=lost_to_depth.groupby(wording).mean().tolist(),
        length_cost_by_wording=lost_to_length.groupby(wording).mean().tolist(),
    )


def cause_of(costs: PairedCosts) -> str:
    """There must be a fall to explain. A cost is then a cause if its 95% interval lies above zero, and the only one
    if the other's interval lies under both `LARGE` and this cost. With few pairs, zero and `LARGE` must be cleared by
    a margin."""
    of_depth = costs.depth_cost
    of_length = costs.length_cost
    margin = _MARGIN * max(0, 1 - of_depth.n / _ENOUGH_PAIRS)
    if of_depth.n < FEWEST_PAIRS or costs.fall.low <= 0:
        return UNDETERMINED
    if of_depth.low > margin and of_length.low > margin:
        return BOTH
    if of_depth.low > margin and of_length.high < min(LARGE - margin, of_depth.value):
        return DEPTH
    if of_length.low > margin and of_depth.high < min(LARGE - margin, of_length.value):
        return LENGTH
    return UNDETERMINED


def forms_table(rows: pd.DataFrame) -> pd.DataFrame:
    """The accuracy of each form, in `all` wordings together and in each."""
    parts = {"all": rows} | {str(wording + 1): worded for wording, worded in rows.groupby("wording")}
    table = []
    for form in (ALONE, LAST, ANYWHERE, WHOLE):
        for wording, worded in parts.items():
            cell = worded[worded["form"] == form]
            if len(cell):
                right = proportion(cell["right"], cell["family"])
                table.append({"form": form, "wording": wording, "n": right.n, **cells(accuracy=right)})
    return pd.DataFrame(table)
