"""The last layer at which the middle value still helps. Measuring goes by it, and concluding reports it."""

from dataclasses import dataclass

import pandas as pd

from .terms import PATCH

_STILL_HELPS = 0.5
"""Of the share that the patch rescues at its best layer."""


@dataclass(frozen=True, kw_only=True)
class Deadline:
    """It lies from `first` to `last`, which differ where the layers between were not patched."""

    first: int
    last: int


def deadline_of(rows: pd.DataFrame, n_layers: int) -> Deadline | None:
    """On the choosing half, the last layer at which the patch rescues at least half as many as at its best."""
    if rows.empty:
        return None
    patched = rows[(rows["intervention"] == PATCH) & ~rows["held_out"]]
    rescued = patched.groupby("layer")["rescued"].mean()
    if not rescued.max() > 0:
        return None
    first = int(rescued.index[rescued >= _STILL_HELPS * rescued.max()].max())
    too_late = min((int(layer) for layer in rescued.index if layer > first), default=n_layers)
    return Deadline(first=first, last=too_late - 1)
