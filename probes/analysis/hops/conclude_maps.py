"""The share of the logit difference that each patch recovers, and the block in which each hop is read."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from probes.analysis.common import grouped
from probes.analysis.tidy import as_array, cells, columns, stacked
from probes.records import Estimate
from probes.records.result import FEWEST_FOR_INTERVAL
from probes.stats.intervals import bootstrap, is_clearly_positive, pool, ratios

from .terms import ANSWERING, CHANGED_OPERAND, WRITTEN_OPERAND

_CASE = ["mode", "depth", "hop"]


@dataclass(frozen=True, kw_only=True)
class HopLayers:
    mode: str
    depth: int
    hop: int
    read: Estimate
    """The block that takes the hop's operand from where it is stated."""
    arrives: Estimate
    """The block that brings its effect to the answering position. Both intervals take in all that the layers which
    were not patched leave open."""


def recovered_shares(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """effect = Σ moved / Σ gap, over pairs. The positive control is the gap itself: where the twin's operand does not
    clearly move the answer, there is nothing to recover, and no rows."""
    if rows.empty:
        return pd.DataFrame()
    tables = []
    for name, of_case in rows.groupby(by, sort=False):
        pairs = of_case.drop_duplicates("id")
        gaps = pool(pairs["gap"], pairs["family"])
        if not is_clearly_positive(gaps):
            continue
        moved = pool(as_array(of_case, "moved", "id", ["place", "layer"]), pairs["family"])
        labels = of_case[["place", "layer"]].drop_duplicates().reset_index(drop=True)
        table = labels.assign(**dict(zip(by, name, strict=True)), n=len(gaps))
        tables.append(table[[*by, "layer", "place", "n"]].join(columns(effect=ratios(moved, gaps[:, None]))))
    return stacked(tables)


def _layers_held(rows: pd.DataFrame, places: list[str], n_layers: int) -> pd.DataFrame:
    """For each family of problems, the `gap`, and Σ over layers of what patching these places has moved. A layer that
    was not patched counts as its lower neighbour in `least`, as its higher in `most`, and as in between in `moved`."""
    at_places = rows[rows["place"].isin(places)]
    moved = (
        at_places.groupby(["id", "layer"], sort=False)["moved"].sum().unstack("layer").reindex(columns=range(n_layers))
    )
    before = moved.ffill(axis=1)
    after = moved.bfill(axis=1)
    is_rising = (before.sum() < after.sum()).to_numpy()
    sums = {
        "least": np.where(is_rising, before, after).sum(1),
        "moved": moved.interpolate(axis=1).sum(axis=1),
        "most": np.where(is_rising, after, before).sum(1),
    }
    by_pair = rows.drop_duplicates("id").set_index("id").loc[moved.index].assign(**sums)
    return by_pair.groupby("family", sort=False)[[*sums, "gap"]].mean()


def _mean_layers(rows: pd.DataFrame, places: list[str], n_layers: int) -> Estimate:
    held = _layers_held(rows, places, n_layers)
    least, moved, most = ratios(held[["least", "moved", "most"]].to_numpy(), held[["gap"]].to_numpy())
    # Pairs that agree to the last digit have no interval, but the layers between still leave a range.
    low = least.value if np.isnan(least.low) and moved.n >= FEWEST_FOR_INTERVAL else least.low
    high = most.value if np.isnan(most.high) and moved.n >= FEWEST_FOR_INTERVAL else most.high
    return moved._replace(low=low, high=high)


def _operand_places(rows: pd.DataFrame) -> list[str]:
    """With steps written, the step copies its operand out first, and may take it from either place."""
    return [CHANGED_OPERAND, WRITTEN_OPERAND] if (rows["place"] == WRITTEN_OPERAND).any() else [CHANGED_OPERAND]


def hops_of(rows: pd.DataFrame, table: pd.DataFrame, n_layers: int) -> list[HopLayers]:
    """If block b reads an operand, patching it works at the inputs of blocks 0 to b, so b = Σ effect − 1. If block b
    writes to the answering position, patching there works at the inputs after b, so b = layers − 1 − Σ effect."""
    if table.empty:
        return []
    found = []
    for mode, depth, hop in table[_CASE].drop_duplicates().itertuples(index=False):
        of_case = rows[(rows["mode"] == mode) & (rows["depth"] == depth) & (rows["hop"] == hop)]
        if not (of_case["place"] == CHANGED_OPERAND).any():
            continue  # the operand is the answering position's own token, so no block has to fetch it
        stays = _mean_layers(of_case, _operand_places(of_case), n_layers)
        there = _mean_layers(of_case, [ANSWERING], n_layers)
        last = n_layers - 1
        read = Estimate(stays.value - 1, stays.low - 1, stays.high - 1, stays.n).within(0, last)
        arrives = Estimate(last - there.value, last - there.high, last - there.low, there.n).within(0, last)
        found.append(HopLayers(mode=mode, depth=int(depth), hop=int(hop), read=read, arrives=arrives))
    return found


def later_by(rows: pd.DataFrame, hops: list[HopLayers], n_layers: int) -> dict[str, Estimate]:
    """For each mode and depth, how many blocks later its last mapped hop is read than its first."""
    found = {}
    for (mode, depth), of_case in grouped(hops, lambda hop: (hop.mode, hop.depth)).items():
        if len(of_case) > 1:
            of_depth = rows[(rows["mode"] == mode) & (rows["depth"] == depth)]
            found[f"{mode}, depth {depth}"] = _later_by(of_depth, of_case[0].hop, of_case[-1].hop, n_layers)
    return found


def _later_by(rows: pd.DataFrame, first_hop: int, last_hop: int, n_layers: int) -> Estimate:
    """Families are resampled whole. The interval also spans what the layers that were not patched leave open."""
    families = rows["family"].unique()
    held = {}
    for hop in (first_hop, last_hop):
        of_hop = rows[rows["hop"] == hop]
        held[hop] = _layers_held(of_hop, _operand_places(of_hop), n_layers).reindex(families, fill_value=0.0)

    def difference(of_last: str, of_first: str) -> Estimate:
        columns = np.c_[held[last_hop][[of_last, "gap"]], held[first_hop][[of_first, "gap"]]]

        def statistic(pick: np.ndarray) -> float:
            last, last_gap, first, first_gap = columns[pick].sum(0)
            return last / last_gap - first / first_gap if first_gap > 0 and last_gap > 0 else np.nan

        return bootstrap(statistic, len(families))

    middle = difference("moved", "moved")
    widest = middle._replace(low=difference("least", "most").low, high=difference("most", "least").high)
    return widest.within(1 - n_layers, n_layers - 1)


def hops_table(hops: list[HopLayers]) -> pd.DataFrame:
    """A row for each hop, with the block that reads it and the block in which it arrives."""
    rows = []
    for hop in hops:
        about = {"mode": hop.mode, "depth": hop.depth, "hop": hop.hop, "n": hop.read.n}
        rows.append(about | cells(read=hop.read, arrives=hop.arrives))
    return pd.DataFrame(rows)
