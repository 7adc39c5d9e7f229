"""The figures of the docs, each drawn from a reference run."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from probes.figures.style import style
from probes.report.page import figures
from probes.runs.run import Run

from . import ladder
from .thinking import draw_shortest_thought

SOURCES = {
    "budget": "budget",
    "concentration": "heads",
    "depth": "depth",
    "early": "faithfulness",
    "early_exit": "exit",
    "entropy": "granite",
    "heads": "heads",
    "health": "health-gsm8k",
    "hops_map": "hops",
    "layer_map": "layers",
    "layers": "windows",
    "oscillation": "layers",
    "removal": "smaller",
    "rounding": "smaller",
    "scaling": "scaling",
    "strategies": "strategies",
    "thoughts": "thinking",
    "training": "train-base",
}
"""The run of each figure."""


def draw_all(runs: dict[str, Run], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, source in SOURCES.items():
        if source not in runs:
            continue
        (figure,) = [drawn[name] for drawn in map(figures, runs[source].results.values()) if name in drawn]
        with matplotlib.rc_context(style()):
            if name == "concentration":
                _mark_the_claim(figure)
            figure.savefig(folder / f"{name}.png")
    if "thinking" in runs:
        draw_shortest_thought(runs["thinking"], folder / "thought.png")
    if set(ladder.RUNGS) <= set(runs):
        ladder.draw(runs, folder / "ladder.png")


def _mark_the_claim(figure: Figure) -> None:
    (ax,) = figure.axes
    ax.plot(0.07, 0.85, "k*")
    ax.annotate("the claim: 7% for 85%", (0.07, 0.85), (-5, 2), textcoords="offset points", ha="right", size=7)
