"""From an answer to the figure, the table rows, the case and the traces that bear it out."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode

import pandas as pd

from probes.analysis.reporting import Evidence
from probes.records import Trace


class EvidenceLink(NamedTuple):
    text: str
    address: str


def viewer_address(state: dict[str, Any]) -> str:
    """Opens the viewer with these filters, traces and token."""
    return "#traces?" + urlencode({key: value for key, value in state.items() if value is not None})


def cited_rows(rows: pd.DataFrame, where: dict[str, Any]) -> list[int]:
    """The places of the rows that have these values. A column that a table lacks rules out none."""
    matches = pd.Series(True, index=rows.index)
    for column in where.keys() & set(rows):
        matches &= rows[column].isin(where[column] if isinstance(where[column], list) else [where[column]])
    return [place for place, is_cited in enumerate(matches) if is_cited]


def links_to(evidence: Evidence, section: dict[str, Any], traces: Sequence[Trace]) -> list[EvidenceLink]:
    """Where a section lacks the figure or table that is named, its first stands in. The cited rows are marked."""
    links = []
    if figure := _named(section["figures"], evidence.figure):
        links.append(EvidenceLink("figure", f"#figure-{figure['name']}"))
    if table := _named(section["tables"], evidence.table):
        cited = cited_rows(table["source"], evidence.rows or {}) if evidence.rows else []
        table["cited"] += cited
        row = f"-row-{cited[0]}" if cited else ""
        links.append(EvidenceLink("table rows" if cited else "table", f"#table-{table['name']}{row}"))
    if section["case"] or section["attention"]:
        links.append(EvidenceLink("a case", f"#case-{section['name']}"))
    if traces:
        links.append(EvidenceLink("traces", viewer_address(_that_match(evidence.traces or {}, traces))))
    return links


def _named(shown: list[dict[str, Any]], name: str) -> dict[str, Any] | None:
    return next((one for one in shown if one["name"] == name), shown[0] if shown else None)


def _that_match(filters: dict[str, Any], traces: Sequence[Trace]) -> dict[str, Any]:
    """A filter that would leave no trace is dropped."""
    kept = {}
    for name, value in filters.items():
        matching = [trace for trace in traces if getattr(trace, name, value) == value]
        if matching:
            kept[name] = value
            traces = matching
    return kept
