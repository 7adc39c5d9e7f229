"""The program families: arithmetic, binding, permutation, and the parallel control."""

from dataclasses import replace
from random import Random
from typing import Annotated, ClassVar

from pydantic import Field

from probes.records import Operand, ProbesError, Problem, Span, Step, settings

from .programs import REQUEST, Program, digits, variable
from .task import Generated, Page
from .walk import Link, apply, exact_step, walk

Bound = Annotated[int, Field(ge=-(10**9), le=10**9)]


@settings
class Ranged:
    low: Bound = 0
    high: Bound = 9

    def __post_init__(self) -> None:
        if self.high <= self.low:
            raise ProbesError(f"task.high ({self.high}) must be above task.low ({self.low}).")

    def answers(self) -> range:
        """Every value that a variable may take."""
        return range(self.low, self.high + 1)


@settings
class Calculating(Ranged):
    operators: Annotated[str, Field(pattern=r"^[-+*/]+$")] = "+-"
    max_operand: Annotated[int, Field(ge=1, le=1000)] = 5

    def chain(self, rng: Random, steps: int, end: int) -> list[Link]:
        """A random walk of arithmetic steps that ends at `end`."""
        return walk(rng, steps, end, self.answers(), self.operators, range(1, self.max_operand + 1))


@settings
class Arithmetic(Calculating, Program):
    """`b = a + 3`. Sums can be reordered, so this alone does not show that a limit is one of serial depth."""

    statement: ClassVar[str] = "{name} = {parent} {sign} {operand}"
    working: ClassVar[str] = statement + " = {before} {sign} {operand} = {value}"

    def step(self, value: int, link: Link) -> int:
        """The link's operation, applied to this value."""
        return apply(value, link.operator, link.operand)

    def exact_step(self, value: int, link: Link) -> int | None:
        """None for a division that leaves a remainder."""
        return exact_step(value, link)

    def others(self, value: int, link: Link) -> list[Link]:
        """The same operator with each other operand."""
        least = 2 if link.operator in "*/" else 1
        operands = range(least, self.max_operand + 1)
        return [link._replace(operand=operand) for operand in operands if operand != link.operand]

    def chain(self, rng: Random, steps: int, end: int) -> list[Link]:
        """As any calculating chain, but two steps may cancel."""
        # Two steps come back to their start only by cancelling, and `_is_balanced` needs a few that do.
        may_cancel = steps == 2 and not self.length
        return walk(rng, steps, end, self.answers(), self.operators, range(1, self.max_operand + 1), may_cancel)

    def _is_balanced(self, problem: Problem, has_turn: bool) -> bool:
        """The chain ends where it started as often as chance would have it. One step never does."""
        if self.length or problem.depth == 1:
            return True
        start = problem.steps[problem.chain()[0]].operands[0].value
        return (start == problem.answer) == has_turn

    def stand_ins(self, link: Link) -> list[Link]:
        """The same operand under each other operator."""
        signs = sorted(set(self.operators) - {link.operator})
        return [link._replace(operator=sign) for sign in signs if link.operand > 1 or sign in "+-"]

    def off_path(self, link: Link, values: tuple[int, int]) -> Link:
        """A division that would leave a remainder becomes a product."""
        is_whole = link.operator != "/" or not any(value % link.operand for value in values)
        return super().off_path(link if is_whole else link._replace(operator="*"), values)


@settings
class Binding(Ranged, Program):
    """`b = a`: nothing to compute, only to follow."""

    distractors: Annotated[int, Field(ge=0, le=20)] = 2
    statement: ClassVar[str] = "{name} = {parent}"
    working: ClassVar[str] = statement + " = {value}"

    def chain(self, rng: Random, steps: int, end: int) -> list[Link]:
        """One value all the way, and another in the twin."""
        other = self.low + (end - self.low + rng.randrange(1, len(self.answers()))) % len(self.answers())
        return [Link("", None, (end, other))] * (steps + 1)

    def step(self, value: int, link: Link) -> int:
        """A binding changes nothing."""
        return value


@settings
class Permutation(Program):
    """`b = [3, 0, 4, 1, 2][a]`: steps that don't commute, so they can only be taken in order."""

    states: Annotated[int, Field(ge=3, le=10)] = 5
    statement: ClassVar[str] = "{name} = {operand}[{parent}]"
    working: ClassVar[str] = "{name} = {operand}[{before}] = {value}"

    def answers(self) -> range:
        """The states."""
        return range(self.states)

    def chain(self, rng: Random, steps: int, end: int) -> list[Link]:
        """Random tables, followed backwards from `end`."""
        links, pair = [], (end, rng.choice([state for state in self.answers() if state != end]))
        for _ in range(steps):
            table = rng.sample(self.answers(), self.states)
            links.append(Link("", table, pair))
            pair = (table.index(pair[0]), table.index(pair[1]))
        return [Link("", None, pair), *reversed(links)]

    def step(self, value: int, link: Link) -> int:
        """The table's entry for this value."""
        return link.operand[value]

    def others(self, value: int, link: Link) -> list[Link]:
        """The entry that is used changes places with another, so that the table is still a permutation."""
        tables = []
        for other in set(self.answers()) - {value}:
            table = list(link.operand)
            table[value], table[other] = table[other], table[value]
            tables.append(table)
        return [link._replace(operand=table) for table in tables]

    def operand_span(self, span: Span, link: Link, value: int) -> Span:
        """The one entry of the table that is looked up."""
        start = span[0] + len("[") + value * len("0, ")
        return start, start + 1


@settings
class Parallel(Calculating, Generated):
    """The control: as many lines as a chain of the given depth, each one step from the first."""

    def make(self, depth: int, rng: Random, answer: int) -> Problem:
        """`depth` lines that all read `a`, and a question about one of them."""
        root, link = self.chain(rng, 1, answer)
        moves = [
            (sign, k)
            for sign in self.operators
            for k in range(1 + (sign in "*/"), self.max_operand + 1)
            if all(apply(v, sign, k) in self.answers() and (sign != "/" or v % k == 0) for v in root.values)
        ]
        lines, asked = [rng.choice(moves) for _ in range(depth)], rng.randrange(depth)
        lines[asked] = (link.operator, link.operand)
        problem, twin = (self._write(start, lines, asked) for start in root.values)
        return replace(problem, twin=twin)

    def _write(self, start: int, lines: list[tuple[str, int]], asked: int) -> Problem:
        question, solution, steps = Page(), Page(), []
        root, restated = (page.add("a = {start}\n", start=start)["start"] for page in (question, solution))
        results = [str(apply(start, *line)) for line in lines]
        for i, (sign, operand) in enumerate(lines):
            known = {"name": variable(i + 1), "parent": "a", "sign": sign, "operand": operand}
            stated = question.add(Arithmetic.statement + "\n", **known)
            if i <= asked:
                at = solution.add(Arithmetic.working + "\n", before=start, value=results[i], **known)
                first = Operand(str(start), root, written=at["before"], restated=restated)
                second = Operand(str(operand), stated["operand"], written=at["operand"])
                steps.append(Step((first, second), results[i], at["value"], f"{sign}{operand}"))
        return Problem(
            f"{question.text}print({variable(asked + 1)})",
            results[asked],
            len(lines),
            solution=solution.text.rstrip(),
            steps=tuple(steps),
            request=REQUEST,
            design="length",
            length=len(lines),
            choices=digits(self.answers()),
            distractors=tuple(results[:asked] + results[asked + 1 :]),
            shortcuts={"first constant": str(start), "last line": results[-1]},
        )
