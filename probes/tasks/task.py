"""What a task is, and the seeding that all generated tasks share."""

import logging
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from random import Random
from string import Formatter
from typing import Annotated, Any, ClassVar

import yaml
from pydantic import Field

from ..records import ProbesError, Problem, Span, checked, seeded
from ..records.errors import resolve
from ..records.problem import MAX_DEPTH

log = logging.getLogger(__name__)

MAX_N = 100_000
Depths = Annotated[Sequence[Annotated[int, Field(ge=1, le=MAX_DEPTH)]], Field(min_length=1)]
Count = Annotated[int, Field(ge=1, le=MAX_N)]

EXAMPLE_SETS = 5
_EXAMPLE_DEPTHS = (3, 1, 5, 2, 4, 2, 3, 1)
_TRIES = 50
_REPEATS_BEFORE_GIVING_UP = 5
Examples = tuple[tuple[Problem, ...], ...]
"""A set for each wording."""

ANYWHERE, LAST, ALONE = "anywhere", "last", "alone"
"""The forms of a shallow twin: its needed step at each place in turn, or last, or with no other step beside it."""


@checked
def make_problems(
    task: Any = "arithmetic", *, depths: Depths | None = None, n: Count = 24, seed: int = 0, **settings: Any
) -> list[Problem]:
    """Problems of a task: `n` a depth if it is generated, `n` in all if it is a data set. The task is the name of a
    built-in one, or your own. `settings` are the arguments of its class."""
    if isinstance(task, type) and hasattr(task, "problems"):
        return task(**settings).problems(depths, n, seed)
    if hasattr(task, "problems") and settings:
        raise ProbesError(f"The task is made already, so it can't take {min(settings)}. Give that to its class.")
    if hasattr(task, "problems"):
        return task.problems(depths, n, seed)
    presets = {path.name.removesuffix(".yaml"): path for path in (files("probes.conf") / "task").iterdir()}
    if not isinstance(task, str) or task not in presets:
        raise ProbesError(f"There is no task {task!r:.60}. Choose from {', '.join(sorted(presets))}, or give your own.")
    code = yaml.safe_load(presets[task].read_text(encoding="utf-8"))["code"]
    return resolve(code)(**settings).problems(depths, n, seed)


class Generated:
    """A task that makes its own problems. A subclass needs only `make`."""

    default_depths: ClassVar[tuple[int, ...]] = (1, 2, 3, 4, 6, 8)

    def make(self, depth: int, rng: Random, answer: int) -> Problem:
        """One problem. `answer` runs through `answers()` evenly, for a task that can aim at an answer."""
        raise NotImplementedError

    def answers(self) -> Sequence[int]:
        """The answers that `make` can aim at. A task that can't aim keeps this single one."""
        return (0,)

    def depth_range(self) -> range:
        """The depths that `make` can write."""
        return range(1, MAX_DEPTH + 1)

    def seed_depth(self, depth: int) -> int:
        """Problems are drawn apart for each value of this."""
        return depth

    def problems(self, depths: Sequence[int] | None, n: int, seed: int, split: str = "test") -> list[Problem]:
        """`n` problems at each depth, with worked examples. Each `split` is drawn apart from the others."""
        possible = self.depth_range()
        depths = sorted(set(depths or [d for d in self.default_depths if d in possible]))
        if outside := [depth for depth in depths if depth not in possible]:
            raise ProbesError(f"This task has depths {possible[0]} to {possible[-1]}, not {outside[0]}. Change depths.")
        if n * sum(depths) > 50 * MAX_N:
            raise ProbesError(f"n × depths comes to over {50 * MAX_N:,} steps. Lower either, or split the job by seed.")
        shown = [min(max(depth, possible[0]), possible[-1]) for depth in _EXAMPLE_DEPTHS]
        examples = tuple(
            tuple(self._item(seed, f"example {s}.{i}", depth, 0, set()) for i, depth in enumerate(shown))
            for s in range(EXAMPLE_SETS)
        )
        shown_questions = {example.question for group in examples for example in group}
        twin_examples = tuple(_of_mixed_kinds(group, turn) for turn, group in enumerate(examples))
        problems = []
        for depth in depths:
            for index, problem in enumerate(self._distinct(seed, split, depth, n, shown_questions)):
                shallower = problem.shallower and partial(_shallow_twin, problem, index, twin_examples)
                problems.append(replace(problem.with_examples(examples), shallower=shallower))
        return problems

    def _distinct(self, seed: int, split: str, depth: int, n: int, shown: set[str]) -> list[Problem]:
        """No question comes twice until those with its answer run out. Equal ones are a family, and count once."""
        family_of: dict[str, str] = {}
        repeats = Counter[str]()
        problems = []
        for index in range(n):
            problem = self._item(seed, split, depth, index, shown)
            if problem.question in family_of and repeats[problem.answer] < _REPEATS_BEFORE_GIVING_UP:
                problem = self._item(seed, split, depth, index, shown, used=family_of)
                repeats[problem.answer] += problem.question in family_of
            family = family_of.setdefault(problem.question, problem.family or problem.id)
            problems.append(replace(problem, family=family))
        return problems

    def _item(
        self, seed: int, split: str, depth: int, index: int, shown: set[str], used: Container[str] = ()
    ) -> Problem:
        """The first draw that is no worked example, is balanced, and is not `used`; or the nearest to that."""
        key = (seed, split, self.seed_depth(depth))
        answers = self.answers()
        # Each block of problems has every answer once. One of them, another in each block, has its turn.
        block, place = divmod(index, len(answers))
        answer = seeded(*key, "answers", block).sample(answers, len(answers))[place] if len(answers) <= 1000 else None
        has_turn = answer == answers[(seed + block) % len(answers)]

        def faults(problem: Problem) -> tuple[bool, bool, bool]:
            """Worst first, so that the least of these tuples is the best draw."""
            return problem.question in shown, not self._is_balanced(problem, has_turn), problem.question in used

        drawn = []
        for attempt in range(_TRIES):
            rng = seeded(*key, index, attempt)
            drawn.append(self.make(depth, rng, rng.choice(answers) if answer is None else answer))
            if not any(faults(drawn[-1])):
                break
        problem = min(drawn, key=faults)
        name = f"d{depth}-{index}" if split == "test" else f"{split}-d{depth}-{index}"
        return replace(problem, id=name, twin=problem.twin and replace(problem.twin, id=f"{name}-twin"))

    def _is_balanced(self, problem: Problem, has_turn: bool) -> bool:
        """A task may hold a shortcut to chance, by letting it work on just the problems that have their turn."""
        return True


@dataclass(frozen=True)
class Shallower:
    """What a task's `make` gives as `Problem.shallower`. `problems` then binds the place of the needed step."""

    write: Callable[[list[int], Random], Problem]
    """Takes which of the steps, counted from 1, are to lie on the path to the answer."""
    write_alone: Callable[[], Problem]
    """Gives the last step as a problem of its own."""
    length: int
    seed: float

    def __call__(self, depth: int, turn: int = 0, form: str = ANYWHERE) -> Problem:
        if form == ALONE:
            return self.write_alone()
        # The needed step takes each place that it can have in turn, since recency alone solves a last one.
        rng = seeded(self.seed, depth)
        needed = self.length if form == LAST else depth + turn % (self.length - depth + 1)
        path = [*sorted(rng.sample(range(1, needed), depth - 1)), needed]
        return self.write(path, rng)


def _of_mixed_kinds(examples: Sequence[Problem], turn: int) -> tuple[Problem, ...]:
    """Whole chains and twins of depth 1 in turn. Examples of one kind would teach the model to expect that kind."""
    mixed = []
    for example in examples:
        if example.shallower and example.depth != 1:
            turn += 1
            if turn % 2:
                example = example.shallower(1, turn=len(example.question) + turn // 2)
        mixed.append(example)
    return tuple(mixed)


def _shallow_twin(deep: Problem, turn: int, examples: Examples, depth: int, form: str = ANYWHERE) -> Problem:
    """All twins of a problem get the same examples. Its twin of its own depth is itself, with those examples."""
    assert deep.shallower
    problem = deep.shallower(depth, turn, form)
    name = f"{deep.id}-at-{depth}" if form == ANYWHERE else f"{deep.id}-at-{depth}-{form}"
    twin = problem.twin and replace(problem.twin, id=f"{name}-twin")
    # One-line problems are few, and a prompt that left one out of its examples would differ from its twins' prompts.
    one_line = deep.shallower(1, form=ALONE).question
    examples = tuple(tuple(example for example in group if example.question != one_line) for group in examples)
    return replace(problem, id=name, family=deep.family, twin=twin).with_examples(examples)


def choose(problems: list[Problem], depths: Sequence[int] | None, n: int, seed: int) -> list[Problem]:
    """`n` of a data set's problems, in its order. A larger `n` keeps those of a smaller one."""
    kept = [problem for problem in problems if depths is None or problem.depth in depths]
    if not kept:
        raise ProbesError(f"None of the {len(problems)} problems has a depth in {depths}. Leave depths unset.")
    for depth in sorted(set(depths or ()) - {problem.depth for problem in kept}):
        log.warning("No problem has depth %d.", depth)
    ranked = sorted(range(len(kept)), key=lambda i: seeded(seed, kept[i].id).random())
    return [kept[i] for i in sorted(ranked[:n])]


class Page:
    """A text under construction, which tells where each value lands."""

    def __init__(self) -> None:
        self.text = ""

    def add(self, template: str, **values: object) -> dict[str, Span]:
        """Append the filled template, and give the place of each value's first use."""
        spans: dict[str, Span] = {}
        for literal, name, _, _ in Formatter().parse(template):
            self.text += literal
            if name:
                start, self.text = len(self.text), self.text + str(values[name])
                spans.setdefault(name, (start, len(self.text)))
        return spans
