"""Straight-line programs: a chain of assignments among distractor chains, and a question about one variable."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random
from string import ascii_lowercase
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from probes.records import Operand, Problem, Span, Step, digest, settings

from .task import MAX_DEPTH, Generated, Page, Shallower
from .twins import Recipe
from .walk import Link

REQUEST = "What number does this program print?"
SHUFFLED_REQUEST = "The lines of this program are shuffled. Once they are in working order, what number does it print?"


class Line(NamedTuple):
    chain: int
    """0 is the chain that is asked about."""
    hop: int

    @property
    def before(self) -> "Line":
        """The line one hop earlier in the same chain."""
        return Line(self.chain, self.hop - 1)


class _Listing(NamedTuple):
    chains: list[list[Link]]
    shown: list[Line]
    """In the order of the question."""
    solved: list[Line]
    """In an order that can be worked through."""
    parents: dict[Line, Line]
    """The variable that each step reads."""

    def values(self, line: Line) -> tuple[int, int]:
        """In the problem and in its twin, which differs only in the chain that is asked about."""
        in_problem, in_twin = self.chains[line.chain][line.hop].values
        return in_problem, in_problem if line.chain else in_twin


@settings
class Program(Generated):
    """Subclasses say how a chain is drawn, and how one of its steps is stated and worked."""

    distractors: Annotated[int, Field(ge=0, le=20)] = 0
    """Other chains of the same length."""
    order: Literal["interleaved", "grouped", "shuffled"] = "interleaved"
    """Only `shuffled` uses a variable before the line that sets it."""
    length: Annotated[int, Field(ge=1, le=MAX_DEPTH)] | None = None
    """The fixed-length form: every chain has this many steps, and only the variable asked for changes with depth."""

    statement: ClassVar[str]
    working: ClassVar[str]
    design: ClassVar[str] = "set"

    def chain(self, rng: Random, steps: int, end: int) -> list[Link]:
        """A start and `steps` links that lead from it to `end`."""
        raise NotImplementedError

    def step(self, value: int, link: Link) -> int:
        """What a link makes of this value."""
        raise NotImplementedError

    def operand_span(self, span: Span, link: Link, value: int) -> Span:
        """The number that a step takes from its stated operand."""
        return span

    def depth_range(self) -> range:
        """No deeper than the fixed length, if there is one."""
        return range(1, (self.length or MAX_DEPTH) + 1)

    def seed_depth(self, depth: int) -> int:
        """In the fixed-length form, every depth asks about the same programs."""
        return self.length or depth

    def make(self, depth: int, rng: Random, answer: int) -> Problem:
        """A program whose printed variable is `depth` steps from a constant, with its twins."""
        steps = self.length or depth
        ends = [answer, *(rng.choice(self.answers()) for _ in range(self.distractors))]
        chains = [self.chain(rng, steps, end) for end in ends]
        turns = [chain for chain in rng.sample(range(len(chains)), len(chains)) for _ in range(steps + 1)]
        if self.order != "grouped":
            rng.shuffle(turns)
        hops = [iter(range(steps + 1)) for _ in chains]
        solved = [Line(chain, next(hops[chain])) for chain in turns]
        shown = rng.sample(solved, len(solved)) if self.order == "shuffled" else solved
        program = _Listing(chains, shown, solved, parents={line: line.before for line in shown if line.hop})
        recipe = self._recipe(program, depth)
        from_other_start = replace(recipe, start=chains[0][0].values[1])
        twin = replace(self._write(program, Line(0, depth), side=1), recipe=from_other_start)
        problem = replace(self._write(program, Line(0, depth), side=0), twin=twin, recipe=recipe)
        if self.length:
            return replace(problem, family=digest(chains, shown))
        shallower = Shallower(partial(self._shallow, program), partial(self._last_step, program), depth, rng.random())
        return replace(problem, shallower=shallower)

    def others(self, value: int, link: Link) -> list[Link]:
        """The steps that differ from this one, taken on this value, in its operand alone."""
        return []

    def exact_step(self, value: int, link: Link) -> int | None:
        """As `step`, but None where its result would be rounded."""
        return self.step(value, link)

    def _recipe(self, program: _Listing, depth: int) -> Recipe:
        root, *links = program.chains[0]

        def write(start: int, changed: Sequence[Link], stated: int) -> Problem:
            """The program with another start and other steps in the chain that is asked about."""
            chain = [Link("", None, (start, start))]
            for link in [*changed, *links[depth:]]:
                chain.append(link._replace(values=(self.step(chain[-1].values[0], link),) * 2))
            # A line that reads no variable is written as its value.
            parents = {line: parent for line, parent in program.parents.items() if line != Line(0, stated)}
            rewritten = program._replace(chains=[chain, *program.chains[1:]], parents=parents)
            return self._write(rewritten, Line(0, depth), side=0)

        return Recipe(root.values[0], links[:depth], self.answers(), self.exact_step, self.others, write)

    def off_path(self, link: Link, values: tuple[int, int]) -> Link:
        """The same operation, on another variable: one that has these values in the problem and its twin."""
        return link._replace(values=(self.step(values[0], link), self.step(values[1], link)))

    def stand_ins(self, link: Link) -> list[Link]:
        """Like steps, for where this one would leave the range of values."""
        return []

    def _last_step(self, deep: _Listing) -> Problem:
        """The deep chain's last step alone. Any other chain keeps its first."""
        *_, before, last = deep.chains[0]
        chains = [[Link("", None, before.values), last], *(chain[:2] for chain in deep.chains[1:])]
        shown = [line for line in deep.shown if line.hop <= 1]
        solved = [line for line in deep.solved if line.hop <= 1]
        return self._with_twin(_Listing(chains, shown, solved, deep.parents), Line(0, 1))

    def _shallow(self, deep: _Listing, path: list[int], rng: Random) -> Problem:
        """The deep chain's last steps lead to the same answer, from a start that is moved up to them. Its first steps
        fill the other lines, and each hangs on any earlier variable."""
        _, *steps = deep.chains[0]
        spare = len(steps) - len(path)
        on_path = dict(zip(path, steps[spare:], strict=True))
        off_path = iter(steps[:spare])
        chain = [Link("", None, deep.chains[0][spare].values)]
        program = _Listing([chain, *deep.chains[1:]], deep.shown, deep.solved, dict(deep.parents))

        latest = Line(0, 0)
        for index, line in enumerate(deep.solved):
            if line.chain or not line.hop:
                continue
            if line.hop in on_path:
                chain.append(on_path[line.hop])
                program.parents[line] = latest
                latest = line
                continue
            program.parents[line], link = self._hang(next(off_path), deep.solved[:index], program, rng)
            chain.append(link)
        return self._with_twin(program, latest)

    def _hang(self, link: Link, earlier: list[Line], program: _Listing, rng: Random) -> tuple[Line, Link]:
        """An earlier variable for a step off the path to read, and that step. A value out of range would give the
        line away, so the step is changed where no variable keeps it in range."""

        def faults(option: tuple[Line, Link]) -> tuple[bool, bool, bool]:
            _, moved = option
            in_problem, in_twin = (value in self.answers() for value in moved.values)
            return not in_problem, not in_twin, moved.rule != link.rule

        options = []
        for step in [link, *self.stand_ins(link)]:
            options += [(parent, self.off_path(step, program.values(parent))) for parent in earlier]
        fewest = min(map(faults, options))
        return rng.choice([option for option in options if faults(option) == fewest])

    def _with_twin(self, program: _Listing, asked: Line) -> Problem:
        return replace(self._write(program, asked, side=0), twin=self._write(program, asked, side=1))

    def _write(self, program: _Listing, asked: Line, side: int) -> Problem:
        chains, shown, solved, parents = program
        names = {line: variable(index) for index, line in enumerate(shown)}
        values = {line: program.values(line)[side] for line in shown}
        path = [asked]
        while path[-1] in parents:
            path.append(parents[path[-1]])

        def fill(page: Page, line: Line, template: str) -> dict[str, Span]:
            """Write one line, and say where each of its values lands."""
            link = chains[line.chain][line.hop]
            parent = parents.get(line, line)
            known = {"parent": names[parent], "before": values[parent], "sign": link.operator}
            template = template if line in parents else "{name} = {value}"
            return page.add(template + "\n", name=names[line], value=values[line], operand=link.operand, **known)

        question = Page()
        solution = Page()
        stated = {}
        statements = {}
        for line in shown:
            start = len(question.text)
            stated[line] = fill(question, line, self.statement)
            statements[line] = (start, len(question.text))
        written = {line: fill(solution, line, self.working) for line in solved[: solved.index(asked) + 1]}
        index = {line: i for i, line in enumerate(line for line in written if line in parents)}
        steps = []
        for line in index:
            parent = parents[line]
            link = chains[line.chain][line.hop]
            fetched = written[line].get("before", written[line]["value"])  # a mere binding writes it as its result
            operands = [Operand(str(values[parent]), step=index.get(parent), written=fetched)]
            if parent not in parents:
                operands = [replace(operands[0], stated=stated[parent]["value"], restated=written[parent]["value"])]
            if link.operand is not None:
                here, there = (self.operand_span(s[line]["operand"], link, values[parent]) for s in (stated, written))
                operands.append(Operand(question.text[slice(*here)], here, written=there))
            steps.append(Step(tuple(operands), str(values[line]), written[line]["value"], link.rule, statements[line]))
        roots = [line for line in shown if not line.hop]
        last = next(line for line in reversed(shown) if line.hop)
        shortcuts = {
            "first constant": values[roots[0]],
            "last line": self.step(values[Line(last.chain, 0)], chains[last.chain][last.hop]),
        }
        return Problem(
            f"{question.text}print({names[asked]})",
            str(values[asked]),
            len(path) - 1,
            solution=solution.text.rstrip(),
            steps=tuple(steps),
            request=SHUFFLED_REQUEST if self.order == "shuffled" else REQUEST,
            design=self.design,
            length=len(chains[0]) - 1,
            choices=digits(self.answers()),
            distractors=tuple(str(values[line]) for line in shown if line not in path),
            shortcuts={name: str(value) for name, value in shortcuts.items()},
        )


def variable(index: int) -> str:
    """a to z, then aa, ab and so on: no digit that could be taken for a number."""
    return (variable(index // 26 - 1) if index >= 26 else "") + ascii_lowercase[index % 26]


def digits(answers: Sequence[int]) -> tuple[str, ...]:
    """The answers as a closed set, if none can be the start of another."""
    return tuple(map(str, answers)) if answers[0] >= 0 and answers[-1] <= 9 else ()
