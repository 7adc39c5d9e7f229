"""The depth analysis is where one pass gives out and why, each mode's curve, its controls, and routing."""

from dataclasses import dataclass

from probes.analysis.common import regraded_cell, rightness
from probes.analysis.typed import Merged
from probes.records import Readings

from .conclude_answer import OnePass, conclude_one_pass
from .conclude_cause import UNDETERMINED
from .conclude_controls import DepthControls, conclude_controls
from .conclude_curve import Curves, conclude_curves
from .conclude_grid import StepCosts, conclude_step_costs
from .conclude_routing import Routing, conclude_routing


@dataclass(frozen=True, kw_only=True)
class Depth:
    cause: str
    """Of the first one-pass mode's fall: `depth`, `length`, `both` or `undetermined`."""
    one_pass: OnePass | None
    costs: Merged[StepCosts]
    curves: Merged[Curves]
    controls: Merged[DepthControls]
    routers: Merged[Routing | None]


def conclude(readings: Readings) -> Depth:
    """Each part is concluded from the same readings, and shares the summary's top level."""
    one_pass = conclude_one_pass(readings)
    return Depth(
        cause=one_pass.cause if one_pass else UNDETERMINED,
        one_pass=one_pass,
        costs=conclude_step_costs(readings),
        curves=conclude_curves(readings, {one_pass.mode: one_pass.limit} if one_pass else {}),
        controls=conclude_controls(readings),
        routers=conclude_routing(readings) if readings.facts["routed"] else None,
    )


def regrade(readings: Readings) -> bool:
    """Grade the controls' own traces again, as the run's have been. Readings that don't hold them can't be."""
    chains = readings.rows("chains")
    originals = readings.rows("originals")
    confidence = readings.rows("confidence")
    for table, column in ((chains, "trace"), (originals, "trace"), (confidence, "span")):
        if len(table) and column not in table:
            return False
    trace_of = {(trace.mode, trace.id): trace for trace in readings.traces}
    if len(chains):
        traces = [regraded_cell(cell) for cell in chains["trace"]]
        answered = [trace.answer is not None for trace in traces]
        readings.tables["chains"] = chains.assign(right=rightness(traces), answered=answered)
    if len(originals):
        readings.tables["originals"] = originals.assign(
            original=rightness(map(regraded_cell, originals["trace"])),
            perturbed=rightness(trace_of[row.mode, row.id] for row in originals.itertuples()),
        )
    if any(row.span != str(trace_of[row.mode, row.id].answer_span) for row in confidence.itertuples()):
        readings.facts |= {"routed": None, "left_out": "Routing"}  # a confidence is that of other tokens
    return True
