"""Between tidy tables, which are saved, and arrays, which formulas are written in."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from probes.records import Estimate, Trace

from .common import is_held_out


def about(traces: Sequence[Trace]) -> pd.DataFrame:
    """A row for each trace, with what a conclusion needs to know of its problem."""
    return pd.DataFrame(
        {
            "mode": [trace.mode for trace in traces],
            "id": [trace.id for trace in traces],
            "family": [trace.problem.owner for trace in traces],
            "depth": pd.array([trace.depth for trace in traces], dtype="Int64"),
            "held_out": [is_held_out(trace.problem) for trace in traces],
        }
    )


def axis(**columns: Iterable[object]) -> pd.DataFrame:
    """Labels for one dimension of an array."""
    return pd.DataFrame({name: list(values) for name, values in columns.items()})


def tidy(axes: Sequence[pd.DataFrame], **arrays: np.ndarray) -> pd.DataFrame:
    """A row for each cell of these arrays, and a column for each array. The rows of `axes[i]` label dimension i."""
    table = axes[0]
    for labels in axes[1:]:
        table = table.merge(labels, how="cross")
    shape = tuple(len(labels) for labels in axes)
    return table.assign(**{name: np.broadcast_to(array, shape).ravel() for name, array in arrays.items()})


def as_array(table: pd.DataFrame, value: str, *axes: str | list[str]) -> np.ndarray:
    """The inverse of `tidy` for one column. Each axis names the columns that label a dimension, and its labels keep
    the order in which they first appear. A cell that has no row is NaN."""
    places = [table.groupby(columns, sort=False, dropna=False).ngroup().to_numpy() for columns in axes]
    array = np.full([place.max() + 1 for place in places], np.nan)
    array[tuple(places)] = table[value].to_numpy(float)
    return array


def stacked(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """One table under another. None at all give an empty one."""
    with_rows = [table for table in tables if len(table)]
    return pd.concat(with_rows, ignore_index=True) if with_rows else pd.DataFrame()


def cells(**estimates: Estimate) -> dict[str, float]:
    """Estimates as cells of one row: `name`, `name_low` and `name_high` for each."""
    row: dict[str, float] = {}
    for name, estimate in estimates.items():
        row |= estimate.columns(name)
    return row


def columns(**estimates: Sequence[Estimate]) -> pd.DataFrame:
    """Lists of estimates, of one length, as the same three columns each."""
    rows = []
    for in_row in zip(*estimates.values(), strict=True):
        rows.append(cells(**dict(zip(estimates, in_row, strict=True))))
    return pd.DataFrame(rows)


def held_out_view(table: pd.DataFrame) -> pd.DataFrame:
    """For a report, whose sentences quote held-out figures. Each column `held_out_x` takes the place of `x`."""
    held_out = table.filter(like="held_out_").rename(columns=lambda name: name.removeprefix("held_out_"))
    return table.assign(**held_out)
