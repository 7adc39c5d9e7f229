"""What an analysis's `plan.py` is told of the pilot, and how it says what it is going to do."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from probes.modes.asker import Asker


WITH_GRADIENTS = 5
"""About what a pass there and back costs, in plain passes."""


class ModePilot(NamedTuple):
    """What a few problems of the job's task, asked in one mode, say of the rest."""

    accuracy: float
    question_tokens: float
    """The mean, without the worked examples, which are read once for all."""
    output_tokens: float
    example_tokens: float = 0

    @property
    def tokens(self) -> float:
        """What a replay of one trace reads."""
        return self.question_tokens + self.output_tokens


Pilot = dict[str, ModePilot]
"""By mode."""


class Stage(NamedTuple):
    """A line of the printed plan. The tokens are estimates, which give its time and nothing else."""

    what: str
    """Such as "Ask 600 chains in one pass, at depths 1 to 3"."""
    read: float = 0
    """Tokens that go through the whole model in bulk. See `WITH_GRADIENTS`."""
    written: float = 0
    """Tokens that the model writes."""


class Needs(NamedTuple):
    """The finished traces that an answer needs in the mode that reasons. A `plan.py` states them as `NEEDS`, or as
    `needs(options)` where they vary, and its usual modes as `MODES`."""

    right: int = 0
    wrong: int = 0
    of_each: int = 0
    """As many right and as many wrong ones are worth having, where traces are short enough."""
    problems: int = 0
    """However they come out."""
    gold: bool = False
    """Whether every problem must have a gold answer."""


def reasoning_first(asker: "Asker", modes: Sequence[str]) -> list[str]:
    """Those that write steps, and then the others. The first is the main one."""
    return sorted(modes, key=lambda mode: asker.mode(mode).one_pass)


def reasoning_mode(asker: "Asker", modes: Sequence[str]) -> str:
    """The main one."""
    return reasoning_first(asker, modes)[0]


class JobPlan(NamedTuple):
    """What is shown before the long work."""

    pilot: Pilot
    stages: list[Stage]
    seconds: list[float]
    """Each stage's, on this machine. What a server writes is not counted."""
    on_server: bool
