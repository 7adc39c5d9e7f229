"""Phrases that the reports share."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from probes.records import Estimate
from probes.records.result import FEWEST_FOR_INTERVAL
from probes.stats.intervals import problems_to_settle
from probes.stats.limit import BEYOND, FAILS

from .common import CutOff

_OUT_OF_REACH = 100
"""Times as many problems as were asked."""
OUTSIDE_MARKS = {
    BEYOND: "A triangle that points up is a limit beyond the tested depths.",
    FAILS: "A triangle that points down is a limit under the tested depths.",
}
"""For the captions of figures of limits."""
_MODES = {
    "direct": "answering in one pass",
    "filler": "answering after filler tokens",
    "think": "writing its steps",
    "native": "thinking",
    "free": "replying freely",
    "guided": "filling in the results of given steps",
    "delay": "writing its steps with an early answer barred",
    "sandwich": "writing in marked sections",
    "anchor": "refuting a wrong answer",
    "verify": "checking its steps",
    "perspectives": "taking several viewpoints",
    "tools": "writing its steps with a calculator",
    "vote": "taking a vote of samples",
    "best": "taking the best of several samples",
    "tree": "searching a tree of steps",
}


def in_words(
    estimate: Estimate, above: str, below: str, neither: str, zero: float = 0.0, unit: str = "problems"
) -> str:
    """The words for an interval that lies above `zero`, below it, or around it."""
    if math.isnan(estimate.low):
        return "too few to say" if estimate.n < FEWEST_FOR_INTERVAL else "too few or too alike to say"
    if estimate.low > zero:
        return above
    return below if estimate.high < zero else f"{neither}; {to_settle(estimate, zero, unit)}"


def to_settle(estimate: Estimate, zero: float = 0.0, unit: str = "problems") -> str:
    """About how many problems would tell this estimate from `zero`."""
    needed = problems_to_settle(estimate, zero)
    if needed > _OUT_OF_REACH * estimate.n:
        return f"so small a gap would take over {_OUT_OF_REACH * estimate.n:,} {unit} to settle"
    return f"about {float(f'{needed:.2g}'):,.0f} {unit} would settle it"


def mode_in_words(mode: str) -> str:
    """What the model does in a mode, and then its key, as in "writing its steps (think)"."""
    if mode == "imported":
        return "as given in a file (imported)"
    return f"{_MODES[mode]} ({mode})" if mode in _MODES else f"in a mode of your own ({mode})"


def in_mode(mode: str) -> str:
    """For a reader who doesn't know the modes' names."""
    if mode == "imported":
        return "on the given traces"
    return f"when {_MODES[mode]}" if mode in _MODES else f"in the mode {mode}"


def span(first: int, width: int) -> str:
    """A window of layers, in words."""
    return f"layer {first}" if width == 1 else f"layers {first} to {first + width - 1}"


def named_layers(numbers: Sequence[int]) -> str:
    """Such as "layers 3, 5 and 8"."""
    return f"layer {numbers[0]}" if len(numbers) == 1 else f"layers {listed(numbers)}"


def in_points(change: Estimate) -> str:
    """A change in accuracy, in percentage points."""
    return f"{Estimate(100 * change.value, 100 * change.low, 100 * change.high, change.n):+.1f} points"


def as_percent(estimate: Estimate) -> str:
    """With its interval, or bare where it has none, as when all the problems agree."""
    return f"{estimate.value:.0%}" if math.isnan(estimate.low) else f"{estimate:.0%}"


def listed(items: Sequence[object]) -> str:
    """Such as "3, 5 and 8"."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def cut_off_note(cut_off: CutOff) -> str:
    """A sentence to stand beside a contrast of right with wrong traces, with a space before it. Long traces are both
    cut off and wrong more often, so a cap biases the contrast."""
    if not cut_off.traces:
        return ""
    return f" {cut_off.traces} of {cut_off.among} traces were cut off, and count as neither."


def provenance(facts: dict[str, Any], summary: dict[str, Any]) -> Iterator[str]:
    """Replaying another model's trace measures our model's surprise at it, and not the writer's doubt."""
    given = facts.get("given_traces")
    if given and given["author"]:
        yield f"These traces were written by {given['author']}, and are scored by {given['scorer']}."
    elif given and "scorer" not in summary:  # or the analysis says so itself
        yield f"These traces were made elsewhere, and are scored by {given['scorer']}."
    server = facts.get("server")
    if server and "agreement" in server:
        found = server["agreement"]
        verdict = "it is declared a quantised copy" if found["quantised"] else "it holds the same weights"
        yield (
            f"These traces were written by {server['name']} on a {server['kind']} server. {found['same']:.0%} of its "
            f"{found['tokens']} greedy tokens in a check are ours, {found['shortfall']:.3f} nats short: {verdict}."
        )
    too_long = facts.get("too_long")
    if too_long:
        yield f"{len(too_long)} of the given traces are too long for the model's context, and are left out."
    if "left_out" in facts:
        yield f"{facts['left_out']} was measured under earlier grades, and is left out. The run's command restores it."
