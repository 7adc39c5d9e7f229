"""The figures of the docs, each drawn from a reference run."""

from pathlib import Path

import matplotlib
import pandas as pd

from probes.figures.style import curves, legend, panels, style
from probes.report.page import figures
from probes.runs.run import Run


def draw_from_run(run: Run, name: str, path: Path) -> None:
    """One of its report's figures."""
    (figure,) = [drawn[name] for drawn in map(figures, run.results.values()) if name in drawn]
    with matplotlib.rc_context(style()):
        figure.savefig(path)


def draw_robustness(tables: dict[str, pd.DataFrame], path: Path) -> None:
    """`tables` has that of `layer_robustness` under each model's name."""
    with matplotlib.rc_context(style()):
        figure, axes = panels([f"{name}, {table['n'][0]} tokens" for name, table in tables.items()], 2.1, sharey=True)
        for ax, table in zip(axes, tables.values(), strict=True):
            ax.axhspan(0.72, 0.95, color="0.92", label="Lad et al.'s range")
            curves(ax, table, "layer", "same", "change")
            ax.set(xlabel="layer", ylim=(0, 1))
        axes[0].set_ylabel("same top token")
        legend(figure).savefig(path)
