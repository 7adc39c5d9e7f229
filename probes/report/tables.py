"""The tables that a report prints. The run folder has them all in full."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from ..records import Result
from .layers import skipped_blocks


def _best_heads(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("rank").head(10)


def _best_layers(table: pd.DataFrame) -> pd.DataFrame:
    skipped = skipped_blocks(table)
    order = "excess" if "excess" in skipped and skipped["excess"].notna().all() else "effect"
    return skipped.sort_values(["mode", order], ascending=False).groupby("mode").head(6)


_HEADLINES: dict[str, tuple[str, Callable[[pd.DataFrame], pd.DataFrame] | None, str]] = {
    "depth": ("Accuracy by depth", None, "mode depth n accuracy unparsed cut_off accuracy_bound tokens"),
    "scaling": ("The limit of each trained model", None, "mode layers seed limit status held"),
    "heads": ("The top heads", _best_heads, "layer head score matched q significant from_question from_trace numbers"),
    "layers": (
        "The blocks whose skipping costs most",
        _best_layers,
        "mode layer relative_depth effect excess accuracy kl n",
    ),
    "budget": ("Accuracy by budget", lambda t: t[t["depth"].isna()], "rule budget n accuracy tokens"),
    "strategies": ("Strategies", None, "mode n accuracy gain_over_think cut_off steps tokens seconds focus entropy"),
    "health": ("Health scores", None, "score n traces missing mean flagged auroc length_auroc bands"),
    "comparison": ("Runs", None, ""),
    "paired": ("Paired differences in accuracy", None, ""),
    "seeds": ("Spread over seeds", None, ""),
}


def _cell(row: dict[str, Any], column: str) -> str:
    def number(value: Any) -> str:
        if pd.isna(value):
            return "–"
        return str(value) if not isinstance(value, float) else f"{value:.1f}" if abs(value) >= 10 else f"{value:z.2f}"

    if pd.isna(row[column]) or pd.isna(row.get(f"{column}_low")):
        return f"{row[column]:.1g}" if column == "q" else number(row[column])
    return f"{number(row[column])} [{number(row[f'{column}_low'])}, {number(row[f'{column}_high'])}]"


def readable(table: pd.DataFrame, columns: list[str]) -> tuple[list[str], list[list[str]]]:
    """Headings and rows of text, with each interval beside its figure. No columns means all."""
    columns = columns or [name for name in table if not name.endswith(("_low", "_high"))]
    columns = [name for name in columns if name in table and table[name].notna().any()]
    return [name.replace("_", " ") for name in columns], [
        [_cell(row, c) for c in columns] for row in table.to_dict("records")
    ]


def headline_tables(result: Result) -> list[dict[str, Any]]:
    found = []
    for name, (title, pick, columns) in _HEADLINES.items():
        if name in result.tables:
            headings, rows = readable(pick(result.tables[name]) if pick else result.tables[name], columns.split())
            found.append({"name": name, "title": title, "headings": headings, "rows": rows})
    return found
