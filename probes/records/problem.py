"""A problem, and what is known of the steps that solve it."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, asdict, dataclass, field, fields, replace
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from .errors import ProbesError

Span = tuple[int, int]
"""Characters `start:end` of some text."""

MAX_DEPTH = 1000

# The kinds of twin at a hop.
OPERAND = "operand"
SAME_VALUE = "same value"
CROSSED = "crossed"
STATED = "stated"


@dataclass(frozen=True)
class Operand:
    """A number that a step uses: stated in the question, or the result of an earlier step, or neither (a unit)."""

    value: str
    stated: Span | None = None
    """Its place in the question."""
    step: int | None = None
    """The index of the step that gave it."""
    written: Span | None = None
    """Where the worked solution writes it in order to use it."""
    restated: Span | None = None
    """Where the worked solution copies it from the question beforehand, if it does."""


@dataclass(frozen=True)
class Step:
    operands: tuple[Operand, ...]
    result: str
    written: Span | None = None
    """The result's place in the worked solution."""
    rule: str = ""
    """What the question says to do to the first operand, such as `-3`, where a generator knows."""
    statement: Span | None = None
    """Where the question says so, where a generator knows."""

    def shifted(self, by: int) -> "Step":
        """The same step, of a question that has so many more characters in front."""

        def moved(span: Span | None) -> Span | None:
            return span and (span[0] + by, span[1] + by)

        operands = tuple(replace(operand, stated=moved(operand.stated)) for operand in self.operands)
        return replace(self, operands=operands, statement=moved(self.statement))


_STEPS = TypeAdapter(tuple[Step, ...])
_TIED_TO_TEXT: dict[str, Any] = {"steps": (), "twin": None, "shallower": None, "recipe": None}
"""The fields of a problem that hold only for its very text, each with its empty value."""


class _Basis(NamedTuple):
    question: str
    solution: str
    tied: dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """A question with its gold answer. All else is optional, and analyses use what is there."""

    question: str
    answer: str
    depth: int | None = None
    """The longest chain of steps that depend on each other."""
    id: str = ""
    solution: str = ""
    """Worked steps, without the final answer."""
    _: KW_ONLY
    steps: tuple[Step, ...] = field(default=(), repr=False)
    """In the order of the solution. The last one gives the answer."""
    request: str = field(default="", repr=False)
    """What is asked, in words, where `question` is only a program."""
    language: str = field(default="en", repr=False)
    design: str = field(default="observed", repr=False)
    """What `depth` is: `observed` in a data set, `set` by a generator, or the `length` of a one-step control."""
    choices: tuple[str, ...] = field(default=(), repr=False)
    """Every possible answer, where they are few."""
    accepted: tuple[str, ...] = field(default=(), repr=False)
    """Other answers that count as right."""
    symbolic: bool = field(default=False, repr=False)
    """Whether answers in its set may be expressions, so that one isn't whole at the end of its first number."""
    decimal: str | None = field(default=None, repr=False)
    """The decimal mark of its outputs, "." or ",". With none, a comma is one only where it can't group thousands."""
    distractors: tuple[str, ...] = field(default=(), repr=False)
    """Values in or implied by the question that the answer does not depend on."""
    shortcuts: dict[str, str] = field(default_factory=dict, repr=False, hash=False)
    """What each of the task's own shortcut solvers would answer."""
    length: int | None = field(default=None, repr=False)
    """The steps that a generated question states of its own chain, whether or not the answer hangs on them."""
    family: str = field(default="", repr=False)
    """Shared by problems that ask about one program, or ask the very same. They are split and resampled as one."""
    perturbed: bool = field(default=False, repr=False)
    """Whether it is a data set's problem with a number changed. Its twin is then the original."""
    twin: "Problem | None" = field(default=None, repr=False, compare=False)
    """The same problem with one operand changed, and so another answer."""
    examples: "tuple[tuple[Problem, ...], ...]" = field(default=(), repr=False, compare=False)
    """Sets of worked examples to prompt with: one set a wording."""

    shallower: "Callable[..., Problem] | None" = field(default=None, repr=False, compare=False)
    """Gives its shallow twin of some depth: as many steps, with the same operands and answer. It is not saved."""
    recipe: "Callable[[int, str], Problem | None] | None" = field(default=None, repr=False, compare=False)
    """Gives its twins at a hop. It is not saved."""

    _made_for: "_Basis | None" = field(default=None, repr=False, compare=False)
    """Handed on by `dataclasses.replace`, so that a copy with other text can tell what no longer fits it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "answer", str(self.answer))
        self._drop_what_is_stale()
        if re.search(r"[\ud800-\udfff]", f"{self.question}{self.answer}{self.solution}"):
            raise ProbesError(
                f"The problem {self.question!r:.60} holds half a character (a lone surrogate). Remove it."
            )

    def _drop_what_is_stale(self) -> None:
        """Spans and twins that were made for another text would point at other words, and differ in other ways."""
        basis = self._made_for
        if basis and (basis.question != self.question or basis.solution != self.solution):
            for name, empty in _TIED_TO_TEXT.items():
                if getattr(self, name) is basis.tied[name]:
                    object.__setattr__(self, name, empty)
        tied = {name: getattr(self, name) for name in _TIED_TO_TEXT}
        object.__setattr__(self, "_made_for", _Basis(self.question, self.solution, tied))

    def with_text(self, before: str = "", after: str = "") -> "Problem":
        """The same problem with text around its question, such as a hint. Its spans move along, and each of its twins
        gets the same text. Its worked examples stay as they are."""

        def around(make: Callable[..., "Problem | None"]) -> Callable[..., Any]:
            def wrapped(*args: Any, **options: Any) -> "Problem | None":
                made = make(*args, **options)
                return made and made.with_text(before, after)

            return wrapped

        return replace(
            self,
            question=before + self.question + after,
            steps=tuple(step.shifted(len(before)) for step in self.steps),
            twin=self.twin and self.twin.with_text(before, after),
            shallower=self.shallower and around(self.shallower),
            recipe=self.recipe and around(self.recipe),
        )

    @property
    def golds(self) -> tuple[str, ...]:
        """Every answer that counts as right."""
        return self.answer, *self.accepted

    @property
    def owner(self) -> str:
        """The unit that intervals resample."""
        return self.family or self.id

    def with_examples(self, examples: "tuple[tuple[Problem, ...], ...]") -> "Problem":
        """Its twin gets them too."""
        return replace(self, examples=examples, twin=self.twin and replace(self.twin, examples=examples))

    def twin_at(self, hop: int, kind: str = OPERAND) -> "Problem | None":
        """The same problem, but for one hop of its chain, counted from 1. None if its task can't write one.

        An `operand` twin has another operand there, and so another answer. A `same value` twin comes to the same
        value there from other operands. A `crossed` twin is the `operand` twin with the next hop changed too. A
        `stated` twin gives that hop's value outright, so that only the later hops are left to take.
        """
        kinds = (OPERAND, SAME_VALUE, CROSSED, STATED)
        if kind not in kinds:
            raise ProbesError(f"There is no twin of the kind {kind!r}. Choose from {', '.join(kinds)}.")
        twin = self.recipe(hop, kind) if self.recipe else None
        if twin is None and kind == OPERAND and self.twin and self._parts_from(self.twin) == hop:
            twin = self.twin
        name = f"{self.id}-{kind.replace(' ', '-')}-{hop}"
        return twin and replace(twin, id=name, family=self.owner, examples=self.examples)

    def _parts_from(self, twin: "Problem") -> int | None:
        """The first hop at which the two have different values."""
        for hop, index in enumerate(self.chain(), 1):
            if index < len(twin.steps) and twin.steps[index].result != self.steps[index].result:
                return hop
        return None

    def chain(self) -> list[int]:
        """The indices of the steps on the longest path to the answer, first hop first."""
        paths: list[list[int]] = []
        for index, step in enumerate(self.steps):
            parents = [paths[operand.step] for operand in step.operands if operand.step is not None]
            paths.append([*max(parents, key=len, default=[]), index])
        return paths[-1] if paths else []

    def to_json(self) -> dict[str, Any]:
        """Everything but the worked examples, which many problems share."""
        unsaved = ("examples", "shallower", "recipe", "_made_for")
        saved = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in unsaved}
        return saved | {"steps": [asdict(step) for step in self.steps], "twin": self.twin and self.twin.to_json()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Problem":
        """The inverse of `to_json`."""
        nested: dict[str, Any] = {
            "steps": _STEPS.validate_python(saved["steps"]),
            "choices": tuple(saved["choices"]),
            "accepted": tuple(saved.get("accepted", ())),
            "distractors": tuple(saved["distractors"]),
            "twin": saved["twin"] and cls.from_json(saved["twin"]),
        }
        return cls(**saved | nested)
