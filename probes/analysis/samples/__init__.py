"""Accuracy, length and what more samples buy: pass@k and a vote. It needs no model, so it serves a log alone."""

from collections.abc import Sequence

from probes.analysis.registry import Analysis
from probes.records import Result, Trace

ANALYSIS = Analysis(__name__, needs_model=False)


def analyze_samples(traces: Sequence[Trace], *, modes: Sequence[str] | None = None) -> Result:
    """Accuracy, the share cut off, length by verdict, and the table `samples` of pass@k and a vote of k."""
    return ANALYSIS(None, traces, modes=modes)
