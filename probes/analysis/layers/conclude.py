"""Each layer's effect, and the follow-ups on the layers that cost most."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probes.analysis.common import accuracy
from probes.analysis.depth.conclude_curve import limit_of
from probes.analysis.tidy import cells, columns, stacked
from probes.analysis.typed import Detail, Merged
from probes.records import Estimate, Readings
from probes.stats.intervals import gain, means, pool, proportion

from .conclude_needed import CutCase, Needed, conclude_needed, cut_case
from .conclude_residuals import (
    Emergence,
    HopProbes,
    Oscillation,
    PatchedResiduals,
    conclude_emergence,
    conclude_oscillation,
    conclude_patched,
    conclude_probes,
)
from .conclude_smaller import Smaller, conclude_smaller
from .effects import COPYING, Costliest, Effects, Setup, Standout, costliest_window, effects_of, excess, standout


@dataclass(frozen=True, kw_only=True)
class Change:
    """Accuracy with a window edited, less accuracy without."""

    costliest: Estimate
    other: Estimate | None = None
    difference: Estimate | None = None
    """The costliest window's less the other's."""
    firsts: Detail[dict[str, int]]
    width: Detail[int]
    factor: Detail[float]


@dataclass(frozen=True, kw_only=True)
class Regenerated:
    skip: Change | None = None
    scale: Change | None = None
    steer: Change | None = None
    rows: Detail[pd.DataFrame]


@dataclass(frozen=True, kw_only=True)
class Window:
    """One mode's costliest layers. Without controls there are no follow-ups."""

    costliest: Costliest
    standout: Standout | None = None
    regenerated: Regenerated | None = None
    emergence: Emergence | None = None
    patched: Detail[PatchedResiduals | None] = None


@dataclass(frozen=True, kw_only=True)
class Layers:
    needed: Needed | None = None
    case: CutCase | None = None
    smaller: Merged[Smaller | None]
    layers_table: pd.DataFrame
    windows_table: pd.DataFrame
    layers_by_depth_table: pd.DataFrame
    window: dict[str, Window]
    """For the modes that have problems in both halves."""
    n_layers: int
    parts: dict[str, str]
    """For each mode, whether its effects are in the thought or in the reply."""
    interventions_table: pd.DataFrame
    emergence_table: pd.DataFrame
    residual_patching_table: pd.DataFrame
    hops: Merged[HopProbes | None]
    oscillation: Merged[Oscillation | None]
    setups: Detail[dict[str, Setup]]
    accuracy: Detail[dict[str, Estimate]]
    chance: Detail[float]
    options: Detail[dict[str, Any]]


def conclude(readings: Readings) -> Layers:
    """The tables of effects in every mode, and each mode's costliest window with its follow-ups."""
    facts = readings.facts
    setups = {mode: Setup(**setup) for mode, setup in facts["modes"].items()}
    windows = {}
    by_variant = []
    by_depth = []
    for mode in setups:
        effects = effects_of(readings, mode)
        if not effects:
            continue
        by_variant.append(_by_variant(mode, effects, effects_of(readings, mode, COPYING), facts["n_layers"]))
        by_depth.append(_by_depth(mode, effects))
        if costliest := costliest_window(readings, mode):
            windows[mode] = _window(readings, mode, effects, costliest)
    table = stacked(by_variant).dropna(axis=1, how="all")
    followed_up = windows.values()
    return Layers(
        needed=conclude_needed(readings),
        case=cut_case(readings),
        smaller=conclude_smaller(readings),
        layers_table=table[table["width"] == 1].drop(columns="width") if len(table) else table,
        windows_table=table[table["width"] > 1] if len(table) else table,
        layers_by_depth_table=stacked(by_depth),
        window=windows,
        n_layers=facts["n_layers"],
        parts={mode: setup.part for mode, setup in setups.items() if not setup.obstacle},
        interventions_table=stacked(window.regenerated.rows for window in followed_up if window.regenerated),
        emergence_table=stacked(window.emergence.rows for window in followed_up if window.emergence),
        residual_patching_table=stacked(window.patched.rows for window in followed_up if window.patched),
        hops=conclude_probes(readings.rows("probes"), _limits(readings)),
        oscillation=conclude_oscillation(readings.rows("signals")),
        setups=setups,
        accuracy={mode: accuracy(readings.traces_of(mode)) for mode in setups},
        chance=facts["chance"],
        options=facts["options"],
    )


def _window(readings: Readings, mode: str, effects: Effects, costliest: Costliest) -> Window:
    if not readings.facts["options"]["controls"]:
        return Window(costliest=costliest, standout=standout(readings, mode))
    regenerated = readings.rows("regenerated", mode=mode)
    return Window(
        costliest=costliest,
        standout=standout(readings, mode),
        regenerated=None if readings.facts["given"] else _regenerated(regenerated),
        emergence=conclude_emergence(readings, mode, effects.effect[:, list(effects.windows(1).values())]),
        patched=conclude_patched(readings.rows("patched", mode=mode)),
    )


def _limits(readings: Readings) -> dict[str, float]:
    """Each mode's limit, to stand beside the hops that a probe can read."""
    limits = {}
    for mode in readings.facts["modes"]:
        limit = limit_of(readings.traces_of(mode), readings.facts["chance"])
        if limit:
            limits[mode] = limit.depth.value
    return limits


def _by_variant(mode: str, effects: Effects, control: Effects | None, n_layers: int) -> pd.DataFrame:
    table = pd.DataFrame(effects.variants)
    table.insert(0, "mode", mode)
    table["relative_depth"] = (table["layer"] + table["width"] / 2) / n_layers
    table["n"] = len(effects.problems)
    estimates = columns(
        effect=means(effects.effect),
        kl=means(effects.kl),
        token_kl=means(effects.token_kl),
        copy_effect=means(effects.copy_effect),
        accuracy=[proportion(right) for right in effects.accuracy.T],
        excess=excess(effects, control),
    )
    test = effects.problems["held_out"].to_numpy()
    held_out = columns(
        held_out_effect=means(effects.effect[test]),
        held_out_kl=means(effects.kl[test]),
        held_out_accuracy=[proportion(right) for right in effects.accuracy[test].T],
        held_out_excess=excess(effects, control, test),
    )
    return table.join(estimates).join(held_out.assign(held_out_n=test.sum()) if test.any() else pd.DataFrame())


def _by_depth(mode: str, effects: Effects) -> pd.DataFrame:
    variants = pd.DataFrame(effects.variants)
    depths = effects.problems["depth"].to_numpy(float, na_value=np.nan)
    tables = []
    for depth in np.unique(depths[~np.isnan(depths)]):
        at_depth = effects.effect[depths == depth]
        table = variants.assign(n=len(at_depth)).join(columns(effect=means(at_depth)))
        table.insert(0, "mode", mode)
        table.insert(1, "depth", int(depth))
        tables.append(table[table["width"] == 1].drop(columns="width"))
    return stacked(tables)


def _regenerated(readings: pd.DataFrame) -> Regenerated:
    """`readings` has the rows of one mode."""
    if readings.empty:
        return Regenerated(rows=pd.DataFrame())
    changes = {}
    rows = []
    for edit, of_edit in readings.groupby("edit", sort=False):
        by_family = {}
        for (mode, window, layer), traces in of_edit.groupby(["mode", "window", "layer"], sort=False):
            by_problem = traces.groupby(["family", "problem"], sort=False)[["right", "before"]].mean().reset_index()
            by_family[window] = pool(by_problem["right"] - by_problem["before"], by_problem["family"])
            change = gain(by_family[window])
            row = {"mode": mode, "edit": edit, "window": window, "layer": layer, "n": change.n}
            rows.append(row | cells(accuracy=proportion(traces["right"], traces["family"]), change=change))
        has_other = "other" in by_family
        changes[edit] = Change(
            costliest=gain(by_family["costliest"]),
            other=gain(by_family["other"]) if has_other else None,
            difference=gain(by_family["costliest"] - by_family["other"]) if has_other else None,
            firsts=dict(zip(of_edit["window"], of_edit["layer"], strict=True)),
            width=of_edit["width"].iloc[0],
            factor=of_edit["factor"].iloc[0],
        )
    return Regenerated(**changes, rows=pd.DataFrame(rows))
