"""The ladder: the grid of depth by length in one pass, on five models and two tasks."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib

from probes.analysis import depth
from probes.analysis.depth.conclude import Depth
from probes.figures.style import COLOURS, COLUMN, GUIDE, count, curves, legend, panels, style
from probes.runs.run import Run

MODELS = ("smollm2-135m", "smollm2-360m", "olmo2-1b", "smollm2-1.7b", "smollm3-3b")
"""From the fewest parameters to the most."""
TASKS = {"arithmetic": "depths=[1,2,3] n=30", "permutation": "depths=[1,2] n=20"}
"""The steps of `permutation` don't commute. Its lines have three times the tokens, so its grid is smaller."""

RUNGS = {
    f"ladder-{task}-{model}": f"model={model} task={task} modes=[direct] {size}"
    for task, size in TASKS.items()
    for model in MODELS
}


def _rungs(runs: dict[str, Run], task: str) -> dict[str, Depth]:
    """By the model's own name."""
    found = {}
    for preset in MODELS:
        run = runs[f"ladder-{task}-{preset}"]
        name = Path(run.info["model"]["name"]).name.removesuffix("-Instruct").replace("-0425", "")
        found[name] = depth.ANALYSIS.typed(run.results["depth"])
    return found


def table(runs: dict[str, Run]) -> Iterator[str]:
    yield "| Task | Model | Limit | Margin among other steps | A step off the path | Depth itself |"
    yield "|---|---|---|---|---|---|"
    for task in TASKS:
        for model, found in _rungs(runs, task).items():
            limit = found.curves.limit["direct"]
            costs = found.costs.step_costs["direct"].log_odds
            cells = found.costs.depth_by_length_table
            longest = cells[(cells["depth"] == 1) & (cells["length"] == cells["length"].max())].iloc[0]
            row = [
                task,
                model,
                f"{limit.depth.value:.1f}" if limit.is_located else limit.status.split()[0],
                f"{longest['margin']:z.2f} [{longest['margin_low']:z.2f}, {longest['margin_high']:z.2f}]",
                f"{costs.off_path}",
                f"{costs.excess}",
            ]
            yield f"| {' | '.join(row)} |"


def draw(runs: dict[str, Run], path: Path) -> None:
    rungs = [(task, model, found) for task in TASKS for model, found in _rungs(runs, task).items()]
    with matplotlib.rc_context(style()):
        titles = [model if task == next(iter(TASKS)) else "" for task, model, _ in rungs]
        figure, axes = panels(titles, height=1.7, across=len(MODELS), sharex="row", sharey=True)
        figure.set_figwidth(2.2 * COLUMN)
        for ax, (task, _, found) in zip(axes, rungs, strict=True):
            cells = found.costs.depth_by_length_table
            shallow = cells[cells["depth"] == 1]
            plain = cells[cells["depth"] == cells["length"]]
            curves(ax, shallow, "length", "accuracy", label="one step is needed", color=COLOURS[0], marker="o")
            curves(ax, plain, "length", "accuracy", label="every step is needed", color=COLOURS[1], marker="s")
            ax.axhline(found.curves.chance, **GUIDE, label="chance")
            ax.set(xlabel="steps in all", ylabel=f"{task}\naccuracy, {count(cells)}", ylim=(-0.03, 1.03))
            if not ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
                ax.set_ylabel("")
        legend(figure).savefig(path)
