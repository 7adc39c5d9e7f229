"""How an analysis's `report.py` tells the page about its answers, warnings, figures and tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pandas as pd

from probes.records import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    Draw = Callable[[pd.DataFrame, Result], Figure | None]


class Plot(NamedTuple):
    """A figure is drawn from the tables and summary that a run publishes, so that a run with no readings redraws."""

    name: str
    table: str
    """The table that it draws, which is saved beside it. Without that table there is no figure."""
    caption: str
    draw: Draw
    on_traces: bool = True
    """False if it comes from worked solutions or answers alone, and so from neither a thought nor a reply."""


def plot(table: str, on_traces: bool = True) -> Callable[[Draw], Plot]:
    """Make a function of this table a figure of the report. Its docstring is the caption."""

    def decorate(draw: Draw) -> Plot:
        caption = " ".join((draw.__doc__ or "").split())
        return Plot(draw.__name__, table, caption, draw, on_traces)

    return decorate


class Headline(NamedTuple):
    """A table that the report prints. The run folder has it in full."""

    table: str
    title: str
    columns: str = ""
    """Their names, with spaces between. All of them, if none is named."""
    pick: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    """Chooses the rows to print."""
    name: str = ""
    """Of its LaTeX file, if that is not the table's."""
    folded: bool = True
    """Whether it is among the details, which the page folds away."""


class Answer(NamedTuple):
    """What `answer(found)` in a `report.py` says to its `QUESTION`. It is the summary's `answer`."""

    text: str
    """Two sentences at most, in plain words. An open answer says what is missing."""
    status: Literal["answered", "open"]
    """It follows from a verdict of `conclude.py`, whose rule is fixed beforehand. A clear "no" is answered."""
    named: list[Any] | None = None
    """The heads or layers that the text is about. It is empty where none is shown to matter."""
    grow: dict[str, Any] | None = None
    """For an open answer, the settings under which this run would get what it lacks. An `n` is a factor on its own."""


class Takeaway(NamedTuple):
    """A line of a run's summary: a question, and what the run says to it."""

    question: str
    sentence: str
    command: str = ""
    """For an open answer, what grows the run."""


class Caution(NamedTuple):
    """Something that changes how the results should be read, and the settings that would mend it."""

    text: str
    settings: dict[str, Any]
    """An `n` here is a factor on the run's own."""
