"""What several analyses need to know about problems and traces."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from pydantic import Field

from probes.records import Estimate, ProbesError, Problem, Trace, digest
from probes.records.trace import REPLY, THOUGHT, common_edits
from probes.stats.intervals import NOTHING, gain, mean, pool, proportion
from probes.text.spelling import canonical
from probes.text.verdicts import regraded

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

FEWEST = 4
"""With fewer problems than this, a stage says so instead of measuring."""
Enough = Annotated[int, Field(ge=FEWEST)]


class CutOff(NamedTuple):
    traces: int
    among: int


def count_cut_off(traces: Sequence[Trace]) -> CutOff:
    """How many of these traces stopped at the cap."""
    return CutOff(sum(trace.cut_off for trace in traces), len(traces))


def require_gold(problems: Sequence[Problem], subject: str) -> None:
    """Refuse problems with no answer. `subject` opens the error, as in "Accuracy needs"."""
    if not all(problem.answer for problem in problems):
        raise ProbesError(f"{subject} a gold answer for every problem. Add an answer column.")


def problems_of(traces: Iterable[Trace]) -> list[Problem]:
    """Each problem once, in the order of the traces."""
    return list({trace.problem.id: trace.problem for trace in traces}.values())


def best_constant(answers: Sequence[str]) -> float:
    """The share of these gold answers that are the commonest one."""
    counts = Counter(canonical(answer) for answer in answers)
    return max(counts.values()) / len(answers)


def chance(problems: Sequence[Problem]) -> float:
    """The score of the best constant answer."""
    return best_constant([problem.answer for problem in problems])


def is_held_out(problem: Problem) -> bool:
    """Choices are made on one half of the problems and reported on this one. Equal questions share a half."""
    return int(digest("half", problem.family or problem.question), 16) % 2 == 1


def held_out(traces: Iterable[Trace]) -> Bool[np.ndarray, "trace"]:
    """Which of these traces are of held-out problems."""
    return np.array([is_held_out(trace.problem) for trace in traces], dtype=bool)


def owners(traces: Iterable[Trace]) -> list[str]:
    """For each trace, the unit that intervals resample: its problem, or the family of problems about one program."""
    return [trace.problem.owner for trace in traces]


def identity(trace: Trace) -> Any:
    """What a reading of a trace depends on, for keys of the store. Two modes may give the same ids, split at
    another place."""
    problem = trace.problem
    grade = (trace.answer, trace.answer_span, problem.golds, problem.choices)
    return trace.prompt_ids, trace.output_ids, trace.start, grade


def saved_trace(trace: Trace) -> str:
    """A control's trace as a cell of a table of readings, with all that it needs to be graded again."""
    problem = replace(trace.problem, steps=(), twin=None).to_json()
    return json.dumps(replace(trace, prompt_ids=()).to_json() | {"problem": problem})


def regraded_cell(cell: str) -> Trace:
    """The trace that `saved_trace` wrote, as today's grader reads it."""
    saved = json.loads(cell)
    return regraded(Trace.from_json(saved, Problem.from_json(saved["problem"])))


def replayed_tokens(trace: Trace) -> int:
    """The worked examples are shared, and cost a replay nothing."""
    return len(trace.ids) - trace.start


def working_part(traces: Sequence[Trace]) -> str:
    """Where these traces do their reasoning: in the thought if most of them have one, and otherwise in the reply."""
    thinking = sum(bool(trace.thought_end) for trace in traces)
    return THOUGHT if 2 * thinking >= max(1, len(traces)) else REPLY


def thought_if_there(traces: Sequence[Trace]) -> str | None:
    """A summary names the part that it is about only where that is the thought."""
    return THOUGHT if working_part(traces) == THOUGHT else None


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items under each key, in their order."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_depth(traces: Iterable[Trace]) -> dict[int | None, list[Trace]]:
    """Rising, with unknown depth last."""
    groups = grouped(traces, lambda trace: trace.depth)
    depths = sorted(groups, key=lambda depth: np.inf if depth is None else depth)
    return {depth: groups[depth] for depth in depths}


def in_turn(problems: Iterable[Problem]) -> list[Problem]:
    """One from each depth and half, then another, so that the first few stand for them all."""
    groups = grouped(problems, lambda problem: (problem.depth, is_held_out(problem)))
    ordered = []
    for turn in zip_longest(*groups.values()):
        ordered += [problem for problem in turn if problem]
    return ordered


def spread(traces: Sequence[Trace], most: int | None = None) -> list[Trace]:
    """At most `most` traces, one a problem, taken in turn."""
    by_problem = grouped(traces, lambda trace: trace.problem.id)
    problems = in_turn(samples[0].problem for samples in by_problem.values())
    return [by_problem[problem.id][0] for problem in problems[:most]]


def prompt_rows(traces: Sequence[Trace], spell: Callable[[Sequence[int]], list[str]]) -> pd.DataFrame:
    """The readings' table of prompts."""
    rows = [(trace.mode, trace.id, "".join(spell(trace.prompt_ids))) for trace in traces if trace.prompt_ids]
    return pd.DataFrame(rows, columns=["mode", "id", "prompt"])


def in_modes(items: Sequence[Any], modes: Sequence[str] | None) -> list[Trace]:
    """The given traces of these modes, or of all, for an analysis that has no model to ask."""
    if not items or not all(isinstance(item, Trace) for item in items):
        raise ProbesError("Without a model, this needs traces. Give traces=FILE, or a model to write them.")
    common_edits(items)
    there = list(dict.fromkeys(trace.mode for trace in items))
    for mode in modes or ():
        if mode not in there:
            raise ProbesError(f"The traces have no mode {mode}, only {', '.join(there)}. Leave modes unset.")
    return [trace for trace in items if trace.mode in (modes or there) and not trace.wording]


def rightness(traces: Iterable[Trace]) -> Float[np.ndarray, "trace"]:
    """1 for a right trace. A cut-off or unparsed one is a miss."""
    return np.array([bool(trace.correct) for trace in traces], dtype=float)


def accuracy(traces: Sequence[Trace]) -> Estimate:
    """The share that is right, with a 95% confidence interval over problems."""
    return proportion(rightness(traces), owners(traces))


def length_unit(traces: Iterable[Trace]) -> str:
    """`tokens`, or `characters` if any of these traces has no ids."""
    return "tokens" if all(trace.prompt_ids for trace in traces) else "characters"


def lengths(traces: Iterable[Trace], unit: str) -> list[int]:
    """Of each whole output."""
    return [len(trace.output_ids if unit == "tokens" else trace.text) for trace in traces]


def paired(
    first: Sequence[Trace], second: Sequence[Trace], first_values: ArrayLike, second_values: ArrayLike
) -> Float[np.ndarray, "family"]:
    """For each problem that both lists have, its mean in the first less its mean in the second. Problems of one
    family are then averaged."""
    first_means = _problem_means(first, first_values)
    second_means = _problem_means(second, second_values)
    shared = [problem for problem in problems_of(first) if problem.id in second_means]
    differences = [first_means[problem.id] - second_means[problem.id] for problem in shared]
    by_family = pool(differences, [problem.owner for problem in shared])
    return by_family[~np.isnan(by_family)]


def _problem_means(traces: Sequence[Trace], values: ArrayLike) -> dict[str, float]:
    names = [trace.problem.id for trace in traces]
    return dict(zip(dict.fromkeys(names), pool(values, names), strict=True))


def accuracy_gain(first: Sequence[Trace], second: Sequence[Trace]) -> Estimate:
    """Accuracy in the first less that in the second, on the same problems."""
    return gain(paired(first, second, rightness(first), rightness(second)))


AMOUNT = (0.0, np.inf)
SHARE = (0.0, 1.0)


def over_problems(rows: pd.DataFrame, column: str, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Estimate:
    """The mean over families of each family's mean of the column. Its confidence interval stops at the `bounds` of
    what the column can hold."""
    if not len(rows):
        return NOTHING
    return mean(rows[column].astype(float), rows["family"]).within(*bounds)
