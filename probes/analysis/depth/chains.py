"""The one-pass answers that the limit and its cause rest on, as a table."""

from collections.abc import Sequence

import pandas as pd

from probes.analysis.common import rightness
from probes.analysis.tidy import about
from probes.records import Trace

WHOLE = "whole"
"""The form of a chain whose every step is needed. The other forms are those of its shallow twins."""
CELL_N = 100
"""Problems to a cell near the limit. A paired difference is then known to within about 14 points at worst."""
DEEPEST = 64
"""No search for a limit goes further."""


def chain_rows(traces: Sequence[Trace], form: str) -> pd.DataFrame:
    """A row for each trace. `shortcuts` names those of the task's shortcut solvers that give the right answer."""
    shortcuts = []
    for trace in traces:
        solvers = [name for name, answer in trace.problem.shortcuts.items() if answer == trace.gold]
        shortcuts.append("|".join(solvers))
    return about(traces).assign(
        form=form,
        length=pd.array([trace.problem.length for trace in traces], dtype="Int64"),
        wording=[trace.wording for trace in traces],
        gold_answer=[trace.gold for trace in traces],
        right=rightness(traces),
        answered=[trace.answer is not None for trace in traces],
        shortcuts=shortcuts,
    )
