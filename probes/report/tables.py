"""The tables that a report prints. The run folder has them all in full."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from probes.analysis.reporting import Headline
from probes.records import Result

from .glossary import term_of_column

_SETTING = re.compile(r"[a-z_]+(\.[a-z_]+)+")
"""A column such as train.learning_rate, whose values are not to be rounded."""


def _number(value: Any) -> str:
    if pd.isna(value):
        return "–"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:z.2f}"


def _cell(row: dict[str, Any], column: str) -> str:
    if column == "q":
        return f"{row[column]:.1g}"
    if _SETTING.fullmatch(column) and not pd.isna(row[column]):
        return str(row[column])
    if pd.isna(row[column]) or pd.isna(row.get(f"{column}_low")):
        return _number(row[column])
    return f"{_number(row[column])} [{_number(row[f'{column}_low'])}, {_number(row[f'{column}_high'])}]"


def readable(table: pd.DataFrame, columns: list[str]) -> tuple[list[str], list[list[str]]]:
    """Headings and rows of text, with each interval beside its figure. No columns means all."""
    columns = columns or [name for name in table if not name.endswith(("_low", "_high"))]
    columns = [name for name in columns if name in table and table[name].notna().any()]
    rows = []
    for row in table.to_dict("records"):
        rows.append([_cell(row, column) for column in columns])
    return [name.replace("_", " ") for name in columns], rows


def headline_tables(result: Result, headlines: Sequence[Headline]) -> list[dict[str, Any]]:
    """Those that the result has, with their cells as text."""
    found = []
    for headline in headlines:
        if headline.table not in result.tables:
            continue
        table = result.tables[headline.table]
        table = headline.pick(table) if headline.pick else table
        headings, rows = readable(table, headline.columns.split())
        name = headline.name or headline.table
        terms = [term_of_column(name, heading) for heading in headings]
        shown = {"name": name, "title": headline.title, "folded": headline.folded}
        found.append(shown | {"headings": headings, "terms": terms, "rows": rows, "source": table, "cited": []})
    return found
