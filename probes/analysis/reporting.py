"""How an analysis's `report.py` tells the page about its answers, warnings, figures and tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pandas as pd

from probes.records import Result, Trace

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
    marks: dict[str, str] | None = None
    """Sentences for the caption, by the gid or label of a mark that is not always drawn."""

    def caption_of(self, figure: Figure) -> str:
        """With a sentence for each of `marks` that this figure has."""
        drawn = set()
        for ax in figure.axes:
            lines = [line for line in ax.lines if pd.notna(line.get_xydata()).all(axis=1).any()]
            for artist in [*lines, *ax.collections, *ax.patches]:
                drawn.add(artist.get_gid() or artist.get_label())
        return " ".join([self.caption, *(said for mark, said in (self.marks or {}).items() if mark in drawn)])


def plot(table: str, on_traces: bool = True, marks: dict[str, str] | None = None) -> Callable[[Draw], Plot]:
    """Make a function of this table a figure of the report. Its docstring is the caption."""

    def decorate(draw: Draw) -> Plot:
        caption = " ".join((draw.__doc__ or "").split())
        return Plot(draw.__name__, table, caption, draw, on_traces, marks)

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


class Evidence(NamedTuple):
    """What bears an answer out. An analysis's first figure and first table stand in for any that it doesn't name."""

    figure: str = ""
    table: str = ""
    """A `Headline`'s name."""
    rows: dict[str, Any] | None = None
    """By column, the value, or list of values, that the table's rows must have to be marked."""
    traces: dict[str, Any] | None = None
    """The viewer's settings, such as `mode`, `verdict`, `depth`, `sort` and `search`."""


class Takeaway(NamedTuple):
    """A line of a run's summary: a question, and what the run says to it."""

    question: str
    sentence: str
    evidence: Evidence = Evidence()
    command: str = ""
    """For an open answer, what grows the run."""


class Case(NamedTuple):
    """What `case(result, traces)` in a `report.py` gives: one problem that shows what the analysis is about."""

    title: str
    note: str
    """How it was picked, and what to see in it."""
    panels: dict[str, str]
    """Texts to stand side by side, by their headings."""
    traces: tuple[Trace, ...] = ()
    """One or two to open in the viewer."""
    token: int | None = None
    """Of the first one's output."""


class Caution(NamedTuple):
    """Something that changes how the results should be read, and the settings that would mend it."""

    text: str
    settings: dict[str, Any]
    """An `n` here is a factor on the run's own."""
