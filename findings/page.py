"""Write docs/findings.md from the reference results alone."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from probes.experiments.comparison import compare

from probes.report.page import write_comparison, write_report
from probes.runs.run import Run

from .ledger import CLAIMS, at, verdict
from .plan import command

OPENING = """\
# Findings

Popular claims about reasoning, each with our measurement. The model is SmolLM2-360M-Instruct on arithmetic chains,
greedy and in float32, unless the run's command says otherwise. A verdict holds at this scale, and no further.

The rule was fixed beforehand, in `findings/ledger.py`. A claim is split into parts, each a figure that must clear a
bar. A part is **supported** if its whole 95% interval is above the bar. It is **not supported** if the whole interval
is below the floor: the bar itself or, where the bar stands for "no effect", the bar plus the least effect worth
having. Otherwise it is **inconclusive**. A claim needs all its parts.

`make findings` writes this page from the results in `outputs/reference/`, and first makes any that are missing.
"""
FIGURES = {"depth": "depth", "scaling": "scaling", "heads": "concentration", "layers": "layers", "budget": "budget"}
ASIDES = {
    "wordings": ("Other wordings", "wordings"),
    "entropy-gsm8k": ("Entropy as a warning, on GSM8K's labelled solutions", "AUROC|scored by"),
    "faithfulness": ("Whether the answer rests on the steps", "."),
}
"""Runs that no claim rests on: a heading, and a pattern that picks which of the run's own findings to quote."""
WARNINGS = "shortcut solver|token cap|no one limit"
MODEL_CARD = 0.482
"""SmolLM2-1.7B-Instruct on GSM8K."""


def _ledger(runs: dict[str, Run]) -> Iterator[str]:
    unshown = dict(FIGURES)
    judged = [(claim, claim.parts(*map(runs.get, claim.runs))) for claim in CLAIMS if set(claim.runs) <= set(runs)]
    yield "| Claim | Verdict |\n|---|---|"
    yield from (f"| {claim.words} | {verdict(parts)} |" for claim, parts in judged)
    if waiting := len(CLAIMS) - len(judged):
        yield f"\nThe runs for {waiting} more claims have not been made."
    for claim, parts in judged:
        yield f"\n## {claim.words}\n\n**{verdict(parts).capitalize()}.** The control: {claim.control}.\n"
        yield "| Part | Measured | n | Bar | Floor | Verdict |\n|---|---|---|---|---|---|"
        yield from (
            f"| {p.what} | {p.found} | {p.found.n} | {p.bar:g} | {p.bar + p.slack:g} | {p.verdict} |" for p in parts
        )
        if figure := unshown.pop(claim.runs[0], None):
            yield f'\n<img src="figures/{figure}.png" height="300" alt="The {figure} figure of that run">'


def _limit(limit: dict[str, Any], first: int, last: int) -> str:
    if limit["value"] is None:
        return limit["status"]
    low = f"under {first}" if limit["low"] is None else f"{limit['low']:.1f}"
    high = f"over {last}" if limit["high"] is None else f"{limit['high']:.1f}"
    return f"{limit['value']:.1f} [{low}, {high}]"


def _models(runs: dict[str, Run]) -> Iterator[str]:
    yield "\n## Other models\n\n| Model | Mode | Limit | Accuracy by depth | n a depth |\n|---|---|---|---|---|"
    warnings = []
    for run in (run for name, run in runs.items() if name.startswith("depth")):
        model = Path(run.info["model"]["name"]).name
        warnings += [f"- {model}, {said}" for said in run.results["depth"].findings if re.search(WARNINGS, said)]
        for mode, own in run.tables["depth"].groupby("mode"):
            said = _limit(run.summary["depth"]["limit"][mode], own["depth"].min(), own["depth"].max())
            curve = ", ".join(f"{row.accuracy:.2f} at {row.depth}" for row in own.itertuples())
            yield f"| {model} | `{mode}` | {said} | {curve} | {own['n'].min()} |"
    yield from ("", *warnings)
    yield '\n<img src="figures/compared_depth.png" height="300" alt="Accuracy by depth in each model">'
    if "gsm8k-1.7b" in runs:
        found = at(runs["gsm8k-1.7b"], "depth", "accuracy", "think")
        yield f"\nOn {found.n} GSM8K problems SmolLM2-1.7B scores {found}. Its model card gives {MODEL_CARD}."


def write_page(runs: dict[str, Run], docs: Path) -> None:
    curves = [run for name, run in runs.items() if name.startswith("depth")]
    lines = [OPENING, *_ledger(runs), *(_models(runs) if len(curves) > 1 else ())]
    for name, (heading, about) in ASIDES.items():
        if name in runs:
            (result,) = runs[name].results.values()
            lines += [f"\n## {heading}\n", *(f"- {said}" for said in result.findings if re.search(about, said))]
    lines += ["\n## The runs\n", *(f"- {name}: `{command(name)}`" for name in runs)]
    (docs / "figures").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        drawn = {
            figure: write_report(runs[name], Path(folder, name)) for name, figure in FIGURES.items() if name in runs
        }
        drawn |= {"compared_depth": write_comparison(compare(curves), Path(folder))} if len(curves) > 1 else {}
        for figure, page in drawn.items():
            shutil.copy(page.parent / f"figures/{figure}.png", docs / "figures")
    (docs / "findings.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
