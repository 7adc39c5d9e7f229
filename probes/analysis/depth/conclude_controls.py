"""Gains between modes, shortcut solvers, wordings, the kinds of wrong answer, and memorised solutions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from probes.analysis.common import (
    FEWEST,
    accuracy,
    accuracy_gain,
    by_depth,
    chance,
    grouped,
    owners,
    paired,
    problems_of,
    rightness,
)
from probes.analysis.tidy import cells, stacked
from probes.analysis.typed import Detail
from probes.records import Estimate, Problem, Readings, Trace
from probes.records.trace import WRONG
from probes.stats.intervals import gain, mean, pool, proportion
from probes.text.numbers import find_numbers, show
from probes.text.spelling import canonical, spelled

from .conclude_curve import has_own_limit, limit_of

_FEWEST_FOR_WARNING = 8
"""With fewer problems at a depth, even a model that gets them all right may not clearly beat a shortcut."""
_UNEXPLAINED = "something else"
_COMMONEST_WRONG = 50
"""So many of the other problems' wrong answers are tried on each problem, which keeps the cost linear."""


class Match(NamedTuple):
    """A depth at which a mode beats chance, but is not clearly better than every shortcut solver."""

    depth: int | None
    accuracy: Estimate
    best_solver: float
    has_enough_problems: bool


@dataclass(frozen=True, kw_only=True)
class Spread:
    """One mode, with an entry for each wording."""

    accuracy: list[float]
    limit: list[float]
    status: list[str]


class Kind(NamedTuple):
    """One kind of wrong answer."""

    name: str
    share: Estimate
    by_chance: float


@dataclass(frozen=True, kw_only=True)
class DepthControls:
    """Each dictionary is by mode."""

    gain: dict[str, Estimate]
    """Accuracy less that of the `baseline` mode, on the same problems."""
    matched_by_shortcut: dict[str, list[int | None]]
    """The depths at which it may be taking a shortcut."""
    wordings: dict[str, Spread] | None = None
    """For the modes that have several. None if no mode was asked in a second wording."""
    memorised: dict[str, Estimate] | None = None
    """Accuracy on a data set's problems, less that on the same ones with another number."""
    gain_table: pd.DataFrame
    shortcuts_table: pd.DataFrame
    wordings_table: pd.DataFrame | None
    wrong_answers_table: pd.DataFrame
    baseline: Detail[str]
    thinking_mode: Detail[str | None]
    """The mode whose gain over one pass the answer gives."""
    extra_tokens: Detail[dict[str, float]]
    matches: Detail[dict[str, list[Match]]]
    telling: Detail[dict[str, Kind]]
    """The kind of wrong answer that most exceeds its share by chance, if any clearly does."""
    on_originals: Detail[dict[str, Estimate]]
    lacks_wordings: Detail[bool]
    """Traces that were given can't be asked again in other words."""
    lacks_originals: Detail[bool]


def conclude_controls(readings: Readings) -> DepthControls:
    """The other explanations of a falling curve, each tested on the curve's own problems."""
    facts = readings.facts
    problems = problems_of(readings.traces)
    traces = {mode: readings.traces_of(mode) for mode in facts["modes"]}
    baseline = (facts["one_pass"] or facts["modes"])[0]
    others = {mode: asked for mode, asked in traces.items() if mode != baseline}
    tokens = {mode: float(np.mean(_costs(asked))) for mode, asked in traces.items()}

    solved = _solved_by_shortcut(problems)
    matches = {mode: _matches(asked, solved, chance(problems)) for mode, asked in traces.items()}
    matched: dict[str, list[int | None]] = {}
    for mode, found in matches.items():
        if depths := [match.depth for match in found if match.has_enough_problems]:
            matched[mode] = depths

    is_reworded = any(trace.wording for trace in readings.traces)
    wordings, wordings_table = _wordings(readings) if is_reworded else (None, None)
    wrong = {mode: _wrong_answers(mode, traces[mode]) for mode in facts["one_pass"]}
    memorised = {}
    on_originals = {}
    for mode in traces:
        rows = readings.rows("originals", mode=mode)
        if len(rows):
            memorised[mode] = gain(pool(rows["original"] - rows["perturbed"], rows["family"]))
            on_originals[mode] = proportion(rows["original"], rows["family"])

    return DepthControls(
        gain={mode: accuracy_gain(asked, traces[baseline]) for mode, asked in others.items()},
        matched_by_shortcut=matched,
        wordings=wordings,
        memorised=memorised or None,
        gain_table=_gain_table(others, traces[baseline]),
        shortcuts_table=_shortcuts_table(problems, solved),
        wordings_table=wordings_table,
        wrong_answers_table=stacked(table for _, table in wrong.values()),
        baseline=baseline,
        thinking_mode=_thinking_mode(facts["modes"], facts["one_pass"]),
        extra_tokens={mode: tokens[mode] - tokens[baseline] for mode in others},
        matches=matches,
        telling={mode: kind for mode, (kind, _) in wrong.items() if kind},
        on_originals=on_originals,
        lacks_wordings=facts["given"] and facts["wordings"] > 1 and not is_reworded,
        lacks_originals=facts["given"] and any(problem.perturbed for problem in problems),
    )


def _thinking_mode(modes: list[str], one_pass: list[str]) -> str | None:
    thinking = [mode for mode in modes if mode not in one_pass]
    if not thinking or not one_pass:
        return None
    return "native" if "native" in thinking else thinking[0]


def _costs(traces: list[Trace]) -> list[int]:
    return [trace.cost for trace in traces]


def _gain_table(traces: dict[str, list[Trace]], baseline: list[Trace]) -> pd.DataFrame:
    rows = []
    for mode, asked in traces.items():
        for depth, cell in by_depth(asked).items():
            won = accuracy_gain(cell, baseline)
            extra = mean(paired(cell, baseline, _costs(cell), _costs(baseline)))
            rows.append({"mode": mode, "depth": depth, "n": won.n, **cells(gain=won, extra_tokens=extra)})
    return pd.DataFrame(rows)


def _shortcuts_table(problems: Sequence[Problem], solved: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for depth, cell in grouped(problems, lambda problem: problem.depth).items():
        families = [problem.owner for problem in cell]
        for solver in solved:
            score = proportion(solved.loc[[problem.id for problem in cell], solver], families)
            rows.append({"solver": solver, "depth": depth, "n": score.n, **cells(accuracy=score)})
    return pd.DataFrame(rows)


def _solved_by_shortcut(problems: Sequence[Problem]) -> pd.DataFrame:
    """A row for each problem's id and a column for each solver: 1 where the solver gives the gold answer."""
    golds = [canonical(problem.answer) for problem in problems]
    ((commonest, _),) = Counter(golds).most_common(1)
    rows = []
    for problem, gold in zip(problems, golds, strict=True):
        answers = {"commonest answer": commonest}
        numbers = _numbers_in(problem.question)
        if numbers:
            answers["first number"] = numbers[0]
            answers["last number"] = numbers[-1]
        answers |= problem.shortcuts
        rows.append({solver: float(answer == gold) for solver, answer in answers.items()})
    return pd.DataFrame(rows, index=[problem.id for problem in problems]).fillna(0.0)


def _numbers_in(text: str) -> list[str]:
    return [show(number.value) for number in find_numbers(text)]


def _matches(traces: list[Trace], solved: pd.DataFrame, floor: float) -> list[Match]:
    matches = []
    for depth, cell in by_depth(traces).items():
        right = accuracy(cell)
        # At depth 1 a shortcut may be the right method, and at chance there is nothing to explain.
        if depth == 1 or not right.low > floor:
            continue
        solvers = solved.loc[[trace.problem.id for trace in cell]]
        leads = [gain(pool(rightness(cell) - solvers[solver].to_numpy(), owners(cell))) for solver in solvers]
        if not all(lead.low > 0 for lead in leads):
            matches.append(Match(depth, right, solvers.mean().max(), right.n >= _FEWEST_FOR_WARNING))
    return matches


def _wordings(readings: Readings) -> tuple[dict[str, Spread], pd.DataFrame]:
    groups = grouped(readings.traces, lambda trace: (trace.mode, trace.wording))
    rows = []
    for (mode, wording), asked in groups.items():
        for depth, cell in by_depth(asked).items():
            right = accuracy(cell)
            rows.append({"mode": mode, "wording": wording, "depth": depth, "n": right.n, **cells(accuracy=right)})

    spreads = {}
    for mode in readings.facts["modes"]:
        repeats = [asked for (name, _), asked in groups.items() if name == mode]
        if len(repeats) == 1:
            continue
        floor = chance([trace.problem for trace in repeats[0]])
        limits = list(filter(None, (limit_of(asked, floor) for asked in repeats if has_own_limit(readings, mode))))
        spreads[mode] = Spread(
            accuracy=[accuracy(asked).value for asked in repeats],
            limit=[limit.depth.value for limit in limits],
            status=[limit.status for limit in limits],
        )
    return spreads, pd.DataFrame(rows)


def _kind_of(answer: str | None, problem: Problem) -> str:
    """What a wrong answer is. The first kind that fits is taken, nearest hop first."""
    if answer is None:
        return "no answer"
    earlier_results = [problem.steps[index].result for index in reversed(problem.chain()[:-1])]
    if answer in earlier_results:
        return f"the value from {earlier_results.index(answer) + 1} back"
    if answer in problem.distractors:
        return "a distractor's value"
    if answer in _numbers_in(problem.question):
        return "a number from the question"
    return _UNEXPLAINED


def _wrong_answers(mode: str, traces: list[Trace]) -> tuple[Kind | None, pd.DataFrame]:
    """With few possible answers, many fit a kind by luck. So a kind's share by chance is the share that it gets when
    each problem is given the other problems' wrong answers."""
    wrong = [trace for trace in traces if trace.verdict == WRONG]
    names = [_kind_of(trace.answer, trace.problem) for trace in wrong]
    given = Counter(trace.answer for trace in wrong)
    by_luck = Counter[str]()
    for trace in wrong:
        others = given - Counter([trace.answer])
        del others[spelled(trace.problem.answer)]  # here that answer would be right
        for answer, times in others.most_common(_COMMONEST_WRONG):
            by_luck[_kind_of(answer, trace.problem)] += times

    rows = []
    telling = []
    for name in sorted(set(names)):
        share = proportion([found == name for found in names], owners(wrong))
        by_chance = by_luck[name] / by_luck.total() if by_luck else np.nan
        row = {"mode": mode, "kind": name, "n": share.n, **cells(share=share)}
        rows.append(row | {"by_chance": by_chance})
        if name != _UNEXPLAINED and names.count(name) >= FEWEST and share.low > by_chance:
            telling.append(Kind(name, share, by_chance))
    return max(telling, key=lambda kind: kind.share.value - kind.by_chance, default=None), pd.DataFrame(rows)
