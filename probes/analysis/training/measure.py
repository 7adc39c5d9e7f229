"""Gather what the analyses found at each step."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probes.analysis import depth, entropy, heads
from probes.analysis.common import rightness
from probes.analysis.tidy import about, cells, stacked
from probes.records import Estimate, Readings, Result, Trace
from probes.text.steps import is_correction

from . import BEST_HEAD, ENTROPY, FIXED_LIMIT, LIMIT, TRACKING_HEADS


class Measurement(NamedTuple):
    """What was measured at one step of training."""

    results: Mapping[str, Result]
    traces: list[Trace]


def readings_of(
    steps: Mapping[int, Measurement], history: Sequence[dict[str, Any]], trained_depths: Sequence[int] | None
) -> Readings:
    """`history` is the trainer's log."""
    tables: dict[str, list[pd.DataFrame]] = {"answers": [], "estimates": [], "heads": [], "changes": []}
    for step, (results, traces) in steps.items():
        tables["answers"].append(_answers(traces).assign(step=step))
        tables["estimates"].append(pd.DataFrame(_estimates(results)).assign(step=step))
        tables["changes"].append(results["changes"].tables.get("changes", pd.DataFrame()).assign(step=step))
        if "heads" in results and "heads" in results["heads"].tables:
            scores = results["heads"].tables["heads"].filter(["layer", "head", "n", "score", "score_low", "score_high"])
            tables["heads"].append(scores.assign(step=step))
    logged = pd.DataFrame([entry for entry in history if "loss" in entry]).filter(["step", "loss", "reward"])
    gathered = {name: stacked(parts) for name, parts in tables.items()} | {"logged": logged}
    facts = {"trained_depths": sorted(trained_depths) if trained_depths else None}
    return Readings({name: table for name, table in gathered.items() if len(table)}, facts, steps[max(steps)].traces)


def _answers(traces: list[Trace]) -> pd.DataFrame:
    """A row for each graded trace."""
    traces = [trace for trace in traces if trace.correct is not None and not trace.wording]
    return about(traces).assign(
        right=rightness(traces),
        tokens=[len(trace.output_ids) for trace in traces],
        cut_off=[trace.cut_off for trace in traces],
        corrections=[sum(map(is_correction, trace.text.splitlines())) for trace in traces],
    )


def _estimates(results: Mapping[str, Result]) -> Iterator[dict[str, Any]]:
    """The analyses' own figures. Their readings are in each step's run."""

    def row(mode: str, measure: str, found: Estimate, status: str = "") -> dict[str, Any]:
        return {"mode": mode, "measure": measure, "n": found.n, **cells(value=found), "status": status}

    if "depth" in results:
        of_depth = depth.ANALYSIS.typed(results["depth"])
        for mode, limit in of_depth.curves.limit.items():
            yield row(mode, LIMIT, limit.depth, limit.status)
        for mode, fixed in of_depth.costs.limit_at_length.items():
            yield row(mode, FIXED_LIMIT, fixed.limit.depth, fixed.limit.status)
    if "entropy" in results:
        for mode, profile in (entropy.ANALYSIS.typed(results["entropy"]).modes or {}).items():
            yield row(mode, ENTROPY, profile.headline.mean)
    if "heads" in results and "significant" in results["heads"].summary:
        tracking = heads.ANALYSIS.typed(results["heads"]).tracking
        yield row("", TRACKING_HEADS, Estimate(tracking.significant, np.nan, np.nan, tracking.split_half.n))
        for best in tracking.top.get("score", [])[:1]:
            yield row("", BEST_HEAD, best.score)
