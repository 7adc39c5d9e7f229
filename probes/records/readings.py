"""What an analysis measured, before any statistics."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .trace import Trace

if TYPE_CHECKING:
    import pandas as pd

PROMPTS = "prompt_texts"
"""The table with the `mode`, `id` and exact `prompt` of each trace. A report has no tokenizer to spell them with."""


@dataclass
class Readings:
    """All that a conclusion may rest on. A run saves it, so conclusions can be drawn again with no model."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Tidy and raw: a row for each problem and condition, with nothing pooled over problems."""
    facts: dict[str, Any] = field(default_factory=dict)
    """JSON values that say how the tables were measured, such as the modes."""
    traces: list[Trace] = field(default_factory=list)

    def traces_of(self, mode: str, wording: int = 0) -> list[Trace]:
        """Those of one mode and wording."""
        return [trace for trace in self.traces if trace.mode == mode and trace.wording == wording]

    def rows(self, table: str, **wanted: Any) -> pd.DataFrame:
        """The rows of a table that have these values. A table that was not measured has no rows."""
        import pandas as pd

        rows = self.tables.get(table, pd.DataFrame())
        if rows.empty:
            return rows
        for column, value in wanted.items():
            rows = rows[rows[column] == value]
        return rows
