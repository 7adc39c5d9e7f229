"""GSM8K-style stories that no model has seen, in English and Chinese."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.resources import files
from random import Random
from typing import Annotated, Any, ClassVar, Literal

import yaml
from pydantic import Field

from probes.records import Operand, Problem, Step, settings

from .chains import Bound, Calculating
from .task import Generated, Page, Shallower
from .twins import Recipe
from .walk import Link, apply, exact_step, walk


@cache
def _phrases(language: str) -> dict[str, Any]:
    return yaml.safe_load((files("probes.conf") / "data/stories.yaml").read_text(encoding="utf-8"))[language]


@settings
class Word(Calculating, Generated):
    low: Annotated[int, Field(ge=2)] = 2
    """At least 2, so that every plural is right."""
    high: Bound = 60
    operators: Annotated[str, Field(pattern=r"^[-+*/]+$")] = "+-*/"
    max_operand: Annotated[int, Field(ge=2, le=1000)] = 9
    distractors: Annotated[int, Field(ge=0, le=100)] = 0
    """Sentences with a number that has no bearing on the answer."""
    language: Literal["en", "zh"] = "en"

    def make(self, depth: int, rng: Random, answer: int) -> Problem:
        """A story of `depth` steps that ends at `answer`, with its twins."""
        links = walk(rng, depth, answer, self.answers(), self.operators, range(2, self.max_operand + 1))
        wording = rng.random()
        problem = self._with_twin(links, {}, wording)
        last_step = partial(self._with_twin, [Link("", None, links[-2].values), links[-1]], {}, wording)
        shallower = Shallower(partial(self._shallow, links, wording), last_step, depth, wording)
        write = partial(self._retell, wording)
        recipe = Recipe(links[0].values[0], links[1:], self.answers(), exact_step, self._others, write)
        return replace(problem, shallower=shallower, recipe=recipe)

    def _others(self, _value: int, link: Link) -> list[Link]:
        return [link._replace(operand=operand) for operand in range(2, self.max_operand + 1) if operand != link.operand]

    def _retell(self, wording: float, start: int, changed: Sequence[Link], stated: int) -> Problem:
        """The same story with another start and other operands."""
        links = [Link("", None, (start, start))]
        for link in changed:
            value = apply(links[-1].values[0], link.operator, link.operand)
            links.append(link._replace(values=(value, value)))
        return self._tell(links, {}, Random(wording), side=0, stated_hop=stated)

    def _shallow(self, deep: list[Link], wording: float, path: list[int], _rng: Random) -> Problem:
        """The deep story's last steps lead to the same answer. Its first steps happen to a bystander."""
        spare = len(deep) - 1 - len(path)
        links = [Link("", None, deep[spare].values), *deep[spare + 1 :]]
        places = [place for place in range(1, len(deep)) if place not in path]
        bystander: dict[int, list[Link]] = {}
        values = None
        for place, link in zip(places, deep[1 : spare + 1], strict=True):
            after_hop = sum(step < place for step in path)
            values = values or links[after_hop].values
            # Nobody is left with a debt or with part of a thing: such a step adds instead.
            is_whole = link.operator != "/" or not any(value % link.operand for value in values)
            is_sound = is_whole and all(apply(value, link.operator, link.operand) >= 2 for value in values)
            operator = link.operator if is_sound else "+"
            values = (apply(values[0], operator, link.operand), apply(values[1], operator, link.operand))
            bystander.setdefault(after_hop, []).append(Link(operator, link.operand, values))
        return self._with_twin(links, bystander, wording)

    def _with_twin(self, links: list[Link], bystander: dict[int, list[Link]], wording: float) -> Problem:
        problem = self._tell(links, bystander, Random(wording), side=0)
        return replace(problem, twin=self._tell(links, bystander, Random(wording), side=1))

    def _tell(
        self, links: list[Link], bystander: dict[int, list[Link]], rng: Random, side: int, stated_hop: int = 0
    ) -> Problem:
        """`bystander` has the steps off the path, by the hop that they follow. The value of `stated_hop` is told as
        if the story began there."""
        phrases = _phrases(self.language)
        question = Page()
        solution = Page()
        names = rng.sample(phrases["names"], len(phrases["names"]))
        things = rng.choice(phrases["things"])
        asides = [(rng.randrange(len(links)), rng.randint(6, 60)) for _ in range(self.distractors)]
        name = names.pop()
        other_name = names.pop(0) if bystander else ""
        off_path: list[Link] = []
        steps: list[Step] = []
        values = [link.values[side] for link in links]

        def say(choices: list[str], **known: object) -> Any:
            """Add one sentence to the story."""
            return question.add(rng.choice(choices) + phrases["space"], things=things, **{"name": name} | known)

        for hop, link in enumerate(links):
            if not hop:
                first = Operand(str(values[0]), say(phrases["start"], value=values[0])["value"])
            else:
                parent, name = name, names.pop() if names and rng.random() < 0.5 else name
                kind = phrases["change" if name == parent else "relate"]
            if hop and hop == stated_hop:
                rng.choice(kind[link.operator])  # so that the later sentences keep their words
                phrase = phrases["now"] if name == parent else phrases["start"][0]
                told = question.add(phrase + phrases["space"], things=things, name=name, value=values[hop])
                first = Operand(str(values[hop]), told["value"])
                steps = []
                solution = Page()
            elif hop:
                stated = say(kind[link.operator], parent=parent, operand=link.operand)["operand"]
                known = {"before": values[hop - 1], "sign": link.operator, "operand": link.operand}
                at = solution.add(phrases["working"] + "\n", name=name, things=things, value=values[hop], **known)
                operands = (
                    replace(first, written=at["before"]),
                    Operand(str(link.operand), stated, written=at["operand"]),
                )
                steps.append(Step(operands, str(values[hop]), at["value"], link.rule))
                first = Operand(str(values[hop]), step=len(steps) - 1)
            for step in bystander.get(hop, ()):
                kind = phrases["change" if off_path else "relate"]
                say(kind[step.operator], name=other_name, parent=name, operand=step.operand)
                off_path.append(step)
            for place, value in asides:
                if place == hop:
                    say(phrases["aside"], value=value)
        say(phrases["ask"])
        return Problem(
            question.text.rstrip(),
            str(values[-1]),
            len(steps),
            solution=solution.text.rstrip(),
            steps=tuple(steps),
            language=self.language,
            design="set",
            length=len(steps) + len(off_path),
            distractors=(*(str(value) for _, value in asides), *(str(step.values[side]) for step in off_path)),
            shortcuts={"last line": str(apply(values[0], links[-1].operator, links[-1].operand))},
        )


@settings
class HeadsAndLegs(Generated):
    """Chickens and rabbits. The rabbits are three steps deep, and the chickens four."""

    high: Annotated[int, Field(ge=3, le=10**6)] = 30
    """The most animals of each kind."""
    language: Literal["en", "zh"] = "en"
    default_depths: ClassVar[tuple[int, ...]] = (3, 4)

    def answers(self) -> range:
        """The numbers of animals of one kind."""
        return range(2, self.high + 1)

    def depth_range(self) -> range:
        """The rabbits' depth and the chickens'."""
        return range(3, 5)

    def make(self, depth: int, rng: Random, answer: int) -> Problem:
        """A farm that has `answer` of the kind asked for. Its twin has one rabbit fewer, and as many heads."""
        other, ask = rng.choice(self.answers()), rng.choice(_phrases(self.language)["farm"]["ask"])
        rabbits = answer if depth == 3 else other
        problem, twin = (self._tell(ask, answer + other, count, depth) for count in (rabbits, rabbits - 1))
        return replace(problem, twin=twin)

    def _tell(self, ask: str, heads: int, rabbits: int, depth: int) -> Problem:
        farm, question, solution = _phrases(self.language)["farm"], Page(), Page()
        legs = 2 * heads + 2 * rabbits
        stated = question.add(ask, heads=heads, legs=legs, kind=farm["kinds"][depth - 3])
        given, two = Operand(str(heads), stated["heads"]), Operand("2")
        plan = [
            (given, two, 2 * heads),
            (Operand(str(legs), stated["legs"]), Operand(str(2 * heads), step=0), 2 * rabbits),
            (Operand(str(2 * rabbits), step=1), two, rabbits),
            (given, Operand(str(rabbits), step=2), heads - rabbits),
        ]
        steps = []
        for (a, b, value), working in zip(plan[:depth], farm["working"], strict=False):
            at = solution.add(working + "\n", a=a.value, b=b.value, value=value)
            steps.append(Step((replace(a, written=at["a"]), replace(b, written=at["b"])), str(value), at["value"]))
        problem = Problem(question.text, steps[-1].result, depth, solution=solution.text.rstrip())
        return replace(problem, steps=tuple(steps), language=self.language, design="set")
