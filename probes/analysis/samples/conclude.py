"""For each mode: accuracy, length by verdict, pass@k and a vote. Every interval is over problems."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probes.analysis.common import accuracy, grouped, length_unit, lengths, owners
from probes.analysis.tidy import cells
from probes.analysis.typed import Merged
from probes.records import Estimate, Readings, Trace
from probes.records.trace import CUT_OFF, RIGHT, UNGRADED, WRONG
from probes.stats.intervals import mean, proportion
from probes.stats.sampling import pass_at_k, vote_at_k
from probes.text.grading import same_answer

_EVERY_K = 32
"""Past this, k doubles."""
_LACKING = 0.1
"""k stops where a larger share of the problems than this have too few samples, as the rest may not stand for them."""


@dataclass(frozen=True, kw_only=True)
class ModeSamples:
    traces: int
    accuracy: Estimate
    """Of the graded traces. One that was cut off is a miss."""
    accuracy_bound: Estimate
    """If every cut-off trace were right."""
    cut_off: Estimate
    length: dict[str, Estimate]
    """By verdict."""
    by_author: dict[str, Estimate] | None = None
    """Accuracy, where a log's samples name several models."""


@dataclass(frozen=True, kw_only=True)
class Samples:
    mode: str
    """The one whose outputs are longest."""
    main: Merged[ModeSamples]
    modes: dict[str, ModeSamples]
    unit: str
    """Of length: `tokens`, or `characters` for traces that have no ids."""
    samples_table: pd.DataFrame
    lengths_table: pd.DataFrame


def regrade(readings: Readings) -> bool:
    """The traces are the readings."""
    return True


def conclude(readings: Readings) -> Samples:
    """Modes are never pooled."""
    unit = length_unit(readings.traces)
    by_mode = grouped(readings.traces, lambda trace: trace.mode)
    modes = {mode: _of_mode(traces, unit) for mode, traces in by_mode.items()}
    main = max(by_mode, key=lambda mode: np.mean(lengths(by_mode[mode], unit)))

    curve = []
    length_rows = []
    for mode, traces in by_mode.items():
        curve += [{"mode": mode} | row for row in _by_k([trace for trace in traces if trace.correct is not None])]
        counts = Counter(trace.verdict for trace in traces)
        for verdict, length in modes[mode].length.items():
            row = {"mode": mode, "verdict": verdict, "traces": counts[verdict], "n": length.n}
            length_rows.append(row | cells(length=length))
    return Samples(
        mode=main,
        main=modes[main],
        modes=modes,
        unit=unit,
        samples_table=pd.DataFrame(curve),
        lengths_table=pd.DataFrame(length_rows),
    )


def _of_mode(traces: Sequence[Trace], unit: str) -> ModeSamples:
    graded = [trace for trace in traces if trace.correct is not None]
    by_verdict = grouped(traces, lambda trace: trace.verdict)
    length = {}
    for verdict in (RIGHT, WRONG, CUT_OFF, UNGRADED):
        if own := by_verdict.get(verdict):
            found = mean(lengths(own, unit), owners(own))
            length[verdict] = found._replace(low=float(np.maximum(found.low, 0)))
    authors = grouped(graded, lambda trace: trace.source.get("author", "others"))
    return ModeSamples(
        by_author={author: accuracy(own) for author, own in authors.items()} if len(authors) > 1 else None,
        traces=len(traces),
        accuracy=accuracy(graded),
        accuracy_bound=proportion([trace.correct or trace.cut_off for trace in graded], owners(graded)),
        cut_off=proportion([trace.cut_off for trace in traces], owners(traces)),
        length=length,
    )


def _by_k(traces: Sequence[Trace]) -> list[dict[str, float]]:
    """Each k is over the problems that have so many samples."""
    by_problem = list(grouped(traces, lambda trace: trace.problem.id).values())
    if not by_problem:
        return []
    most = int(np.quantile([len(own) for own in by_problem], _LACKING, method="higher"))
    ks = {*range(1, min(most, _EVERY_K) + 1), *(2**power for power in range(most.bit_length())), most}
    rights = [sum(bool(trace.correct) for trace in own) for own in by_problem]
    # With no right sample, no vote is won however the others fall.
    wrongs = [_wrong_votes(own) if right else [] for own, right in zip(by_problem, rights, strict=True)]

    rows = []
    for k in sorted(ks):
        passes = []
        votes = []
        families = []
        for own, right, wrong in zip(by_problem, rights, wrongs, strict=True):
            if len(own) >= k:
                passes.append(pass_at_k(len(own), right, k))
                votes.append(vote_at_k(len(own), right, wrong, k))
                families.append(own[0].problem.owner)
        passed = proportion(passes, families)
        rows.append({"k": k, "n": passed.n, **cells(pass_at_k=passed, vote=proportion(votes, families))})
    return rows


def _wrong_votes(traces: Sequence[Trace]) -> list[int]:
    """How many samples gave each wrong answer. Answers that are equal as maths are one."""
    merged = Counter[str]()
    for answer, count in Counter(trace.answer for trace in traces if not trace.correct).most_common():
        if answer is not None:
            merged[next((other for other in merged if same_answer(answer, other)), answer)] += count
    return list(merged.values())
