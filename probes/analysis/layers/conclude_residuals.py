"""What the logit lens, the linear probes, activation patching and the signals along a trace show of the residual."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.signal import find_peaks

from probes.analysis.hops.conclude_maps import recovered_shares
from probes.analysis.hops.terms import passes_control
from probes.analysis.tidy import as_array, axis, cells, columns, stacked
from probes.analysis.typed import Detail
from probes.records import Estimate, Readings
from probes.stats.inference import discoveries, rank_correlation, slope
from probes.stats.intervals import bootstrap, mean, means, proportion

from .effects import ANSWERING, CHANGE, GRADIENT, REAL, SCRAMBLED, SKIPPING

_CONTROLS = ["shuffled", "random_weights", "embedding"]
"""To be beaten. The probe on the operands alone is only shown, since a sum is linear in its operands."""
PEAK = 1.5
"""A peak stands this many standard deviations high."""
_APART = 3
"""And at least so many tokens from a higher one."""


@dataclass(frozen=True, kw_only=True)
class Emergence:
    first: int
    width: int
    rise: Estimate
    """In probability across those layers, on the held-out half. They are chosen on the other."""
    layers_per_step: Estimate
    """The slope, on a problem's depth, of the layer from which its target stays the likeliest token."""
    cosine_agreement: Estimate
    """The rank correlation, over blocks, of their influence with the effect of really skipping them."""
    rows: Detail[pd.DataFrame]


def conclude_emergence(readings: Readings, mode: str, skipping: Float[np.ndarray, "problem layer"]) -> Emergence:
    """The layers over which a target's probability under the logit lens rises fastest. `skipping` is each block's
    real effect, which the cosine measure is checked against."""
    width = readings.facts["width"]
    lens = readings.rows("lens", mode=mode)
    lens = lens.assign(log_rank=np.log10(lens["rank"]))
    problems = lens.drop_duplicates("id")
    test = problems["held_out"].to_numpy()

    def by_problem(column: str) -> Float[np.ndarray, "problem layer"]:
        return np.nanmean(as_array(lens, column, "id", "target", "layer"), axis=1)

    probability = by_problem("probability")
    from_nothing = np.pad(probability, [(0, 0), (1, 0)])  # before the first block, the probability counts as 0
    rises = from_nothing[:, width:] - from_nothing[:, :-width]
    first = int(rises[~test].sum(0).argmax())

    influence = as_array(readings.rows("influence", mode=mode), "influence", "id", "layer")
    agreement = bootstrap(lambda pick: rank_correlation(influence[pick].sum(0), skipping[pick].sum(0)), len(skipping))

    estimates = columns(
        probability=means(probability), log_rank=means(by_problem("log_rank")), influence=means(influence)
    )
    rows = axis(layer=range(len(estimates))).assign(n=len(problems)).join(estimates)
    rows.insert(0, "mode", mode)
    return Emergence(
        first=first,
        width=width,
        rise=mean(rises[test, first]),
        layers_per_step=slope(problems["depth"].to_numpy(float, na_value=np.nan), _settling_layers(lens)),
        cosine_agreement=agreement,
        rows=rows,
    )


def _settling_layers(lens: pd.DataFrame) -> pd.Series:
    """For each problem, the mean over its targets of the layer after the last at which another token is likelier."""
    unsettled_until = (lens["layer"] + 1).where(lens["rank"] > 1, 0)
    by_target = unsettled_until.groupby([lens["id"], lens["target"]], sort=False).max()
    return by_target.groupby("id", sort=False).mean()


@dataclass(frozen=True, kw_only=True)
class PatchedResiduals:
    pairs: int
    """0 if too few lined up."""
    rows: pd.DataFrame
    """Empty if the model's output does not tell twins apart."""
    arrives: int | None = None
    """The first layer at whose input the answering position alone carries over half of the way."""


def conclude_patched(readings: pd.DataFrame) -> PatchedResiduals:
    """From the rows of one mode: `patched` is the share of the way that the last result moves to the twin's."""
    pairs = readings["id"].nunique() if len(readings) else 0
    shares = recovered_shares(readings, ["mode"])
    if shares.empty:
        return PatchedResiduals(pairs=pairs, rows=shares)
    rows = shares.rename(columns=lambda name: name.replace("effect", "patched"))
    rows.insert(1, "place", rows.pop("place"))
    arrived = rows.loc[(rows["place"] == ANSWERING) & (rows["patched"] > 0.5), "layer"]
    return PatchedResiduals(pairs=pairs, rows=rows, arrives=min(arrived, default=None))


@dataclass(frozen=True, kw_only=True)
class Readable:
    """At one place, in one mode."""

    readable: list[int]
    tested: list[int]
    mode: Detail[str]
    place: Detail[str]
    at_best_layer: Detail[pd.DataFrame]
    """The table's row for each hop, at the layer that does best on the choosing half."""


@dataclass(frozen=True, kw_only=True)
class HopProbes:
    hops: dict[str, Readable]
    limit: dict[str, float]
    """By mode, in steps."""
    hops_table: pd.DataFrame


def conclude_probes(readings: pd.DataFrame, limits: dict[str, float]) -> HopProbes | None:
    """A hop is readable if, at its best layer, the probe beats chance and its baselines on the held-out half.
    Nothing is shown unless the same probe, at some layer, reads a value that the model is about to write."""
    if readings.empty:
        return None
    table = _probe_table(readings)
    if table.empty:
        return None
    found = {}
    for (mode, place), rows in table.groupby(["mode", "place"]):
        best = rows.loc[rows.groupby("hop")["choosing"].idxmax()]
        to_beat = best[["chance", *_CONTROLS]].max(axis=1)
        found[f"{mode}, {place}"] = Readable(
            readable=best.loc[best["held_out_low"] > to_beat, "hop"].tolist(),
            tested=best["hop"].tolist(),
            mode=mode,
            place=place,
            at_best_layer=best,
        )
    return HopProbes(hops=found, limit=limits, hops_table=table.drop(columns="choosing"))


def _probe_table(readings: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (mode, place, hop, layer), cell in readings.groupby(["mode", "place", "hop", "layer"], sort=False):
        test = cell["held_out"]
        row = {"mode": mode, "place": place, "hop": hop, "layer": layer, "n": len(cell)}
        row["chance"] = cell["label"].value_counts(normalize=True).max()
        if not passes_control(cell["control"].mean(), row["chance"]):
            continue
        row["choosing"] = cell.loc[~test, "right"].mean()
        held_out = proportion(cell.loc[test, "right"], cell.loc[test, "family"])
        row |= cells(accuracy=proportion(cell["right"], cell["family"]), held_out=held_out)
        rows.append(row | cell[[*_CONTROLS, "operands", "control"]].mean().to_dict())
    return pd.DataFrame(rows)


@dataclass(frozen=True, kw_only=True)
class Oscillating:
    signal: str
    layer: int


@dataclass(frozen=True, kw_only=True)
class Oscillation:
    oscillating: list[Oscillating]
    oscillation_table: pd.DataFrame


class Peaks(NamedTuple):
    once: Float[np.ndarray, "trace layer"]
    """The share of steps with exactly one peak."""
    peaks: Float[np.ndarray, "trace layer"]
    height: Float[np.ndarray, "trace layer"]
    """The mean over steps of each one's highest point, in standard deviations."""


def conclude_oscillation(readings: pd.DataFrame) -> Oscillation | None:
    """A layer oscillates if over half of the steps have exactly one peak, and more do than with scrambled digits."""
    if readings.empty:
        return None
    steps = readings[readings["version"] == REAL].groupby("id", sort=False)["step"].nunique()
    tables = []
    leads = []
    for signal in (CHANGE, GRADIENT):
        heights = _standardised(readings, signal)
        real = _peaks(heights, REAL)
        control = _peaks(heights, SCRAMBLED)
        skipping = _peaks(heights, SKIPPING)
        lead = real.once - control.once
        estimates = columns(
            once=means(real.once),
            control=means(control.once),
            lead=means(lead),
            height=means(real.height),
            flattening=means(real.height - skipping.height),
            peaks_per_step=[slope(steps, peaks) for peaks in real.peaks.T],
        )
        layers = range(len(estimates))
        tables.append(axis(signal=[signal] * len(layers), layer=layers).assign(n=len(steps)).join(estimates))
        leads.append(lead)

    table = stacked(tables)
    table["q"], beats_control = discoveries(np.hstack(leads))
    table["oscillates"] = (table["once"] > 0.5) & beats_control
    passed = [Oscillating(signal=row.signal, layer=row.layer) for row in table[table["oscillates"]].itertuples()]
    return Oscillation(oscillating=passed, oscillation_table=table)


def _standardised(readings: pd.DataFrame, signal: str) -> pd.DataFrame:
    """height = (signal − that token's mean, in that layer and version) / (its standard deviation on the real traces).

    Without the token's mean taken off, line breaks alone would make peaks.
    """
    values = readings[signal].astype(float)
    centred = values - values.groupby([readings["version"], readings["layer"], readings["token_id"]]).transform("mean")
    deviations = centred[readings["version"] == REAL].groupby(readings["layer"]).std(ddof=0) + 1e-9
    return readings[["version", "id", "layer", "step"]].assign(height=centred / readings["layer"].map(deviations))


def _peaks(heights: pd.DataFrame, version: str) -> Peaks:
    rows = heights[heights["version"] == version]
    found = []
    for _, along_trace in rows.groupby(["id", "layer"], sort=False):
        height = along_trace["height"].to_numpy()
        _, step_starts, step = np.unique(along_trace["step"], return_index=True, return_inverse=True)
        peaks, _ = find_peaks(height, height=PEAK, distance=_APART)
        peaks_in_step = np.bincount(step[peaks], minlength=len(step_starts))
        highest_in_step = np.maximum.reduceat(height, step_starts)
        found.append(((peaks_in_step == 1).mean(), len(peaks), highest_in_step.mean()))
    by_measure = np.array(found).T.reshape(len(Peaks._fields), rows["id"].nunique(), -1)
    return Peaks(*by_measure)
