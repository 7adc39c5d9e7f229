"""What an analysis's `plan.py` is told of the pilot, and how it says what it is going to do."""

from typing import NamedTuple


class ModePilot(NamedTuple):
    """What a few problems of the job's task, asked in one mode, say of the rest."""

    accuracy: float
    question_tokens: float
    """The mean, without the worked examples, which are read once for all."""
    output_tokens: float


Pilot = dict[str, ModePilot]
"""By mode."""


class Stage(NamedTuple):
    """A line of the printed plan. The tokens are estimates, which give its time and nothing else."""

    what: str
    """Such as "Ask 600 chains in one pass, at depths 1 to 3"."""
    read: float = 0
    """Tokens that go through the whole model in bulk. A backward pass counts them once more."""
    written: float = 0
    """Tokens that the model writes."""
