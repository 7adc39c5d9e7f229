"""One style for every figure, and the few kinds of mark that they are made of."""

import itertools
import math
import re
from collections.abc import Iterable
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from matplotlib import font_manager, rcsetup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogFormatter, LogFormatterMathtext, MaxNLocator

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
"""Okabe and Ito's palette, with brown for its yellow, which is faint on white."""
GREY = "#777777"
GUIDE: dict[str, Any] = {"color": GREY, "linestyle": ":", "linewidth": 1}
"""A line to read against: zero, chance or a proposed band."""
MARKERS = "osD^vP*X"
_FIXED = {"think": 0, "direct": 1, "filler": 2, "guided": 3, "free": 4, "native": 5}
_FIXED |= {"right": 0, "wrong": 1, "cut off": 4}
_CHINESE = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Source Han Sans SC",
    "WenQuanYi Zen Hei",
    "PingFang SC",
    "Microsoft YaHei",
)
_MOST_MARKERS = 16
_DASHES = ("-", (0, (4, 1.2)), (0, (1.2, 1)), (0, (4, 1, 1, 1)))
_SIGNED = LinearSegmentedColormap.from_list(
    "signed", [(0, "#E4F7FF"), (0.5, "#D0D0D0"), (0.75, "#D55E00"), (1, "#3A1200")]
)
"""Pale blue below zero, grey at it, and orange above. It darkens all the way, so that in grey a sign is not lost."""
_SERIES: WeakKeyDictionary[Any, dict[Any, dict[str, Any]]] = WeakKeyDictionary()
"""By figure, the look of each series that it has so far."""
COLUMN = 3.5
"""Inches: one column of a two-column paper."""


@cache
def style() -> dict[Any, Any]:
    """Matplotlib's settings for every figure, with a font for Chinese where one is installed."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return {
        "font.family": ["DejaVu Sans", *(name for name in _CHINESE if name in installed)],
        "font.size": 8,
        "axes.titlesize": 8,
        "legend.fontsize": 7,
        "legend.frameon": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
        "lines.linewidth": 1.3,
        "lines.markersize": 3.5,
        "pdf.fonttype": 42,
        "text.parse_math": False,  # a user's "$" stays a dollar sign
        "savefig.dpi": 200,
        "figure.constrained_layout.use": True,
    }


def panels(
    titles: Iterable[Any] = ("",), height: float = 2.6, across: int = 3, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """One panel is a column wide, and several are two."""
    titles = list(titles)
    columns = min(across, len(titles))
    rows = math.ceil(len(titles) / across)
    figure = Figure(figsize=(COLUMN if columns == 1 else 2 * COLUMN, height * rows))
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in axes[len(titles) :]:
        spare.remove()
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(str(title))
    return figure, axes[: len(titles)]


def panels_by(table: pd.DataFrame, by: str, **layout: Any) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A panel for each value of a column, with its rows."""
    groups = dict(list(table.groupby(by, sort=False)))
    figure, axes = panels([f"{name}, {count(rows)}" for name, rows in groups.items()], **layout)
    return figure, list(zip(axes, groups.values(), strict=True))


def heading(figure: Figure, text: str) -> None:
    """A title over all of a figure's panels."""
    figure.suptitle(text, fontsize=8, fontweight="bold")


def looks(names: Iterable[Any]) -> dict[Any, dict[str, Any]]:
    """A colour and a marker for each name. The common modes keep theirs in every figure."""
    names = list(dict.fromkeys(names))
    taken = {_FIXED.get(name) for name in names}
    free = (place for place in itertools.count() if place not in taken)
    found = {}
    for name in names:
        place = _FIXED[name] if name in _FIXED else next(free)
        # When the colours go round again, each gets another marker.
        rounds, colour = divmod(place, len(COLOURS))
        found[name] = {"color": COLOURS[colour], "marker": MARKERS[(place + rounds) % len(MARKERS)]}
    return found


def _series(ax: Axes, groups: list[tuple[Any, pd.DataFrame]]) -> dict[Any, dict[str, Any]]:
    """A figure has one legend, so a group looks the same in all its panels, whichever others they have."""
    drawn = _SERIES.setdefault(ax.figure, {})
    for name, look in looks([*drawn, *(name for name, _ in groups)]).items():
        drawn.setdefault(name, look)
    return drawn


def curves(ax: Axes, table: pd.DataFrame, x: str, y: str, by: str | None = None, **line: Any) -> None:
    """A line for each value of `by`, in a band where the table has `y`'s interval."""
    table = table.dropna(subset=[x, y]).sort_values(x, kind="stable")
    groups = list(table.groupby(by, sort=False)) if by else [(line.pop("label", None), table)]
    look = _series(ax, groups) if by else looks([groups[0][0]])
    for name, rows in groups:
        how: dict[str, Any] = look[name] | {"label": name} | line
        if len(rows) > _MOST_MARKERS:
            how["marker"] = ""
            dashes = _DASHES[list(look).index(name) % len(_DASHES)]  # so that they still differ in grey
            how.setdefault("linestyle", dashes)
        xs = rows[x].astype(float)
        ax.plot(xs, rows[y], **how)
        if f"{y}_low" in rows and len(rows) > 1:
            ax.fill_between(xs, rows[f"{y}_low"], rows[f"{y}_high"], color=how["color"], alpha=0.15, linewidth=0)
        elif f"{y}_low" in rows:
            ax.vlines(xs, rows[f"{y}_low"], rows[f"{y}_high"], color=how["color"], alpha=0.5)
    if len(table) and (table[x] % 1 == 0).all():
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def dots(ax: Axes, table: pd.DataFrame, label: str, x: str, by: str | None = None) -> None:
    """A line of the plot for each value of `label`, with `x` and its interval."""
    places = {name: place for place, name in enumerate(dict.fromkeys(table[label]))}
    groups = list(table.groupby(by, sort=False)) if by else [(None, table)]
    look = _series(ax, groups) if by else looks([None])
    for index, (name, rows) in enumerate(groups):
        offset = (index - (len(groups) - 1) / 2) * 0.6 / len(groups)
        ys = np.array([places[value] for value in rows[label]]) + offset
        ax.hlines(ys, rows[f"{x}_low"], rows[f"{x}_high"], color=look[name]["color"])
        ax.plot(rows[x], ys, linestyle="", label=name, **look[name])
    ax.set_yticks(list(places.values()), [str(name) for name in places])
    ax.set_ylim(len(places) - 0.5, -0.5)
    ax.locator_params("x", nbins=5)  # long row labels leave the axis narrow


def interval_plot(table: pd.DataFrame, label: str, x: str, name: str, guide: float, by: str | None = None) -> Figure:
    """A figure of `dots` alone, whose axis has this name."""
    figure, (ax,) = panels([count(table)], height=0.9 + 0.28 * table[label].nunique())
    dots(ax, table, label, x, by)
    ax.axvline(guide, **GUIDE)
    ax.set_xlabel(name)
    return legend(figure)


def heat(
    ax: Axes,
    table: pd.DataFrame,
    x: str,
    y: str,
    value: str,
    label: str = "",
    span: tuple[float, float] | None = None,
    most: float = 0,
) -> None:
    """Without `span`, the colours diverge from zero, up to `most`. Cells are placed at 0, 1, 2... along each axis."""
    grid = table.pivot_table(value, y, x, dropna=False, sort=False)
    most = most or np.nanmax(np.abs(grid.to_numpy(float)), initial=1e-9)
    low, high = span or (-most, most)
    image = ax.imshow(
        grid.to_numpy(float), "viridis" if span else _SIGNED, aspect="auto", vmin=low, vmax=high, origin="lower"
    )
    for axis, names in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
        every = _tick_interval(len(names))
        axis.set_ticks(range(0, len(names), every), [str(name) for name in names[::every]])
    ax.set(xlabel=x, ylabel=y)
    if label:
        ax.figure.colorbar(image, ax=ax, label=label)


def spell_log_ticks(figure: Figure) -> None:
    """Matplotlib writes a logarithmic axis's ticks as maths, which our figures leave unparsed."""
    for ax in figure.axes:
        for axis in (ax.xaxis, ax.yaxis):
            if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
                axis.set_major_formatter(_plain_tick)
            if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
                axis.set_minor_formatter(_MinorLogTicks(minor_thresholds=(1, 0.2)))


def _plain_tick(value: float, _place: float | None = None) -> str:
    return EngFormatter(sep="").format_eng(value) if abs(value) >= 10_000 else f"{value:g}"


class _MinorLogTicks(LogFormatter):
    """Its parent chooses which are labelled, so that an axis of under a decade has some labels."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return _plain_tick(x) if super().__call__(x, pos) else ""


def _tick_interval(cells: int) -> int:
    if cells <= 10:
        return 1
    return 2 if cells <= 16 else 4 * math.ceil(cells / 32)


def legend(figure: Figure, columns: int = 0) -> Figure:
    """Below the axes, where it hides nothing. Unless told, it has as many columns as fit."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        # matplotlib passes over labels that start with an underscore, as its own do. So may a run's name.
        for line in ax.get_lines():
            if not re.fullmatch(r"_child\d+|_nolegend_|", str(line.get_label())):
                entries.setdefault(str(line.get_label()), line)
    if not entries:
        return figure
    characters_across = figure.get_figwidth() * 17
    characters_an_entry = max(map(len, entries)) + 8
    columns = columns or max(1, min(len(entries), int(characters_across // characters_an_entry)))
    figure.legend(entries.values(), list(entries), loc="outside lower center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + 0.16 * math.ceil(len(entries) / columns))
    return figure


def count(table: pd.DataFrame, unit: str = "") -> str:
    """The n behind a table's rows, for a label."""
    fewest = int(table["n"].min())
    most = int(table["n"].max())
    said = f"n = {fewest} to {most}" if most > fewest else f"n = {fewest}"
    return f"{said} {unit}" if unit else said
