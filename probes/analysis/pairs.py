"""Two sets of traces of the same problems, compared problem by problem. It needs no torch."""

from collections.abc import Sequence
from typing import NamedTuple

from probes.records import Estimate, ProbesError, Trace
from probes.stats.intervals import NOTHING, gain, mean

from .common import accuracy_gain, length_unit, lengths, paired, problems_of


class Differences(NamedTuple):
    """Each is the first traces' mean less the others', with a 95% confidence interval over the shared problems."""

    accuracy: Estimate
    """A cut-off trace is a miss."""
    length: Estimate
    cut_off: Estimate
    """In the share that stopped at the cap."""
    discarded: Estimate
    """In tokens that were written on the way and not kept, as by a stop rule's checks."""
    unit: str
    """Of `length`: `tokens`, or `characters` for traces that have no ids."""

    def __repr__(self) -> str:
        said = f"accuracy {self.accuracy:+.2f}, length {self.length:+.1f} {self.unit}, cut off {self.cut_off:+.2f}"
        if self.discarded.value:
            said += f", discarded {self.discarded:+.1f} tokens"
        return f"{said} (n={self.length.n})"


def compare(traces: Sequence[Trace], others: Sequence[Trace]) -> Differences:
    """Paired differences in accuracy and in length: `traces` less `others`. A problem's samples are averaged first,
    and a problem that only one side has is left out."""
    for side in (traces, others):
        if not isinstance(side, Sequence) or not side or not all(isinstance(trace, Trace) for trace in side):
            raise ProbesError("compare takes two lists of traces, from probes.ask, resume or read_traces.")
        modes = list(dict.fromkeys(trace.mode for trace in side))
        if len(modes) > 1:
            raise ProbesError(f"One side has traces of {modes[0]} and of {modes[1]}. Give each side one mode.")
    _check_same_problems(traces, others)

    def difference(first: Sequence[float], second: Sequence[float]) -> Sequence[float]:
        return list(paired(traces, others, first, second))

    unit = length_unit([*traces, *others])
    graded = [[trace for trace in side if trace.correct is not None] for side in (traces, others)]
    return Differences(
        accuracy=accuracy_gain(*graded) if all(graded) else NOTHING,
        length=mean(difference(lengths(traces, unit), lengths(others, unit))),
        cut_off=gain(difference([trace.cut_off for trace in traces], [trace.cut_off for trace in others])),
        discarded=mean(difference([trace.discarded for trace in traces], [trace.discarded for trace in others])),
        unit=unit,
    )


def _check_same_problems(traces: Sequence[Trace], others: Sequence[Trace]) -> None:
    """One question may hold the other, as when a hint is put around it."""
    theirs = {problem.id: problem for problem in problems_of(others)}
    shared = [(problem, theirs[problem.id]) for problem in problems_of(traces) if problem.id in theirs]
    if not shared:
        raise ProbesError("These traces share no problem, so none can be paired. Ask both the same problems.")
    for ours, other in shared:
        shorter, longer = sorted([ours.question.strip(), other.question.strip()], key=len)
        if ours.answer != other.answer or shorter not in longer:
            raise ProbesError(f"Problem {ours.id} is another problem on each side. Ask both the same problems.")
