"""The verdict on whether entropy warns of a wrong answer.

The signal is fixed beforehand: a trace's mean token entropy where it reasons. The others are only reported, since the
best of four would look better than it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from probes.records import Estimate, Trace
from probes.records.trace import CUT_OFF, RIGHT, UNGRADED, WRONG

from .conclude_profiles import LENGTH_ALONE, MEAN_ENTROPY

FEWEST_OF_EACH = 15
"""Finished traces that are right, and as many that are wrong."""
USEFUL = 0.75
"""To say that entropy gives no useful warning, the AUROC's interval must lie under this."""

Verdict = Literal["warns", "no use", "ungraded", "too few", "unclear"]


@dataclass(frozen=True, kw_only=True)
class ErrorWarning:
    verdict: str
    """A `Verdict`. Only `warns` and `no use` answer the question."""
    auroc: Estimate
    length_auroc: Estimate
    right: int
    wrong: int
    cut_off: int


def conclude_warning(areas: dict[str, Estimate], traces: Sequence[Trace]) -> ErrorWarning:
    """`areas` has each signal's AUROC for a wrong answer, among these traces."""
    verdicts = [trace.verdict for trace in traces]
    area = areas[MEAN_ENTROPY]
    return ErrorWarning(
        verdict=_verdict(area, verdicts),
        auroc=area,
        length_auroc=areas[LENGTH_ALONE],
        right=verdicts.count(RIGHT),
        wrong=verdicts.count(WRONG),
        cut_off=verdicts.count(CUT_OFF),
    )


def _verdict(area: Estimate, verdicts: list[str]) -> Verdict:
    if UNGRADED in verdicts and not {RIGHT, WRONG} & set(verdicts):
        return "ungraded"
    if min(verdicts.count(RIGHT), verdicts.count(WRONG)) < FEWEST_OF_EACH:
        return "too few"
    if area.low > 0.5:
        return "warns"
    return "no use" if area.high < USEFUL else "unclear"
