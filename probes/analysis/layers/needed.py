"""The rule for the blocks that the reasoning needs. `measure` asks it too, to know whether to look further.

For one block, with p the probability of a computed value and c that of a copied one,

    lost = 1 − Σ p skipped / Σ p unedited        copying_lost = 1 − Σ c skipped / Σ c unedited

where the sums are over problems, and a problem's p is the mean over its values. Their `difference` is the measure.

In steps, the copies are the numbers that the same trace repeats. They are at least as many as the computed values, so
the rare copy that a skip breaks is as likely to be seen. One stated answer a problem would hide it, and make the block
look special. Where only an answer is scored, the copy is that answer when the prompt states it.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float

from probes.analysis.tidy import as_array, axis, columns
from probes.stats.inference import corrected_p_values
from probes.stats.intervals import from_influence, ratio_influence

from .effects import COPYING, PROBLEMS

FEWEST_TRACES = 24
"""With fewer, the question stays open whatever they show."""
ENOUGH_VALUES = 96
MOST_TRACES = 48
"""Traces are added from `FEWEST_TRACES` up to this many, until they hold `ENOUGH_VALUES`."""
SCREENED_TRACES = 8

TESTED_AGAINST = 0.01
"""A difference must be shown to exceed this, since on many values even a trifle differs from zero."""
WORTH_NAMING = 0.05
RULED_OUT = 0.10
"""To say that no block is needed, every interval must lie under this."""
RUIN = 0.5
"""A block without which copying loses more than this ruins everything, and says nothing of reasoning."""


def losses(
    rows: pd.DataFrame, column: str = "probability"
) -> tuple[Float[np.ndarray, "problem layer"], Float[np.ndarray, "problem 1"]]:
    """The probability that each skip takes, and that which there was. A trace that copies nothing adds to neither."""
    probability = np.nan_to_num(as_array(rows, column, "id", "layer"))
    unedited = probability[:, :1]
    return unedited - probability[:, 1:], unedited


def needed_table(confirmed: pd.DataFrame) -> pd.DataFrame:
    """A row for each block that was skipped, from the rows of `edit_layers`, and none if there is no control. A block
    is `needed` if its difference is worth naming, and passes a permutation test over problems, whose `p` is corrected
    for the number of blocks."""
    on_problems = confirmed[confirmed["task"] == PROBLEMS] if len(confirmed) else confirmed
    if len(confirmed) and on_problems["copied_probability"].notna().mean() > 0.5:
        copy_taken, copy_unedited = losses(on_problems, "copied_probability")
    elif len(confirmed) > len(on_problems):
        copy_taken, copy_unedited = losses(confirmed[confirmed["task"] == COPYING])
    else:
        return pd.DataFrame({"layer": [], "needed": [], "ruins_copying": []}, dtype=bool)

    taken, unedited = losses(on_problems)
    lost, influence = ratio_influence(taken, unedited)
    copying_lost, copy_influence = ratio_influence(copy_taken, copy_unedited)

    counts = np.full(len(lost), len(unedited))
    estimates = columns(
        lost=from_influence(lost, influence, counts),
        copying_lost=from_influence(copying_lost, copy_influence, counts),
        difference=from_influence(lost - copying_lost, influence - copy_influence, counts),
    )
    table = axis(layer=on_problems["layer"].unique()[1:], n=counts).join(estimates)

    by_problem = taken / unedited.mean() - copy_taken / copy_unedited.mean()
    table["p"] = corrected_p_values(by_problem - TESTED_AGAINST)
    table["ruins_copying"] = copying_lost > RUIN
    is_clear = (table["p"] <= 0.05) & ~(table["difference_low"] <= 0)
    table["needed"] = is_clear & (table["difference"] >= WORTH_NAMING) & ~table["ruins_copying"]
    return table
