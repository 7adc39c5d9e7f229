"""Write docs/findings.md from the reference results alone, and the glossary beside it."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from probes.analysis.words import to_settle
from probes.report.glossary import glossary
from probes.report.page import figures_of
from probes.report.summary import answers_of
from probes.runs.run import Run

from . import ladder
from .cards import CARDS
from .context import ASIDES, CONTEXT, LADDER, Context
from .figures import draw_all
from .ledger import CHANGED, CLAIMS, typed
from .plan import command
from .rules import INCONCLUSIVE, Claim, Part, verdict
from .training import SEEDS

OPENING = """\
# Findings

Popular claims about reasoning, each with our measurement. The model is SmolLM2-360M-Instruct on arithmetic chains,
greedy and in float32, unless the run's command says otherwise. A verdict holds at this scale, and no further.

The rule is in `findings/ledger.py`. A claim is split into parts, each a figure that must clear a bar. A part is
**supported** if its whole 95% interval is above the bar. It is **not supported** if the whole interval is below the
floor: the bar itself or, where the bar stands for "no effect", the bar plus the least effect worth having. Otherwise it
is **inconclusive**. A part that can stand alone has a verdict of its own, and any other claim needs all its parts. The
remarks under each table were chosen with the results in view, and change no verdict.

Each rule was fixed before its runs, but for these:
"""
CLOSING = """
`make findings` writes this page from the runs in `outputs/reference/`. It first makes any that are missing, and
concludes again, with no model, those that have readings.
"""
OLDER_RUNS = """\
A run marked † is of format 1, and has no readings to conclude again from. Its arithmetic problems, if it has any, may
repeat at depth 1, so n counts some twice. Its intervals of means are a bootstrap's, which is too narrow with under
about 24 problems. In the claims' tables, its paired gains have Tango's interval like any others.
"""
_DRAWN = ("depth", "scaling", "heads", "layers", "entropy", "budget", "strategies")
_CAPTIONS = {plot.name: plot.caption for name in _DRAWN for plot in figures_of(name)}


def measured(part: Part) -> str:
    """With a third decimal where two would put an end of the interval on the line that it is judged by."""
    lines = {round(part.bar, 2), round(part.bar + part.slack, 2)}
    return format(part.found, ".3f" if lines & {round(part.found.low, 2), round(part.found.high, 2)} else ".2f")


def _figure(name: str) -> str:
    return (
        f'\n<img src="figures/{name}.png" height="280" alt="Figure: {name.replace("_", " ")}">\n\n*{_CAPTIONS[name]}*'
    )


def _stand_alone(parts: list[Part]) -> bool:
    return all(part.alone for part in parts)


def _verdict_of(part: Part) -> str:
    if part.verdict != INCONCLUSIVE or math.isnan(part.found.low):
        return part.verdict
    # It is settled by clearing the bar, or by falling clearly under the floor: whichever is further off.
    lines = (part.bar, part.bar + part.slack)
    furthest = part.bar if part.found.value > sum(lines) / 2 else part.bar + part.slack
    return f"{part.verdict}: {to_settle(part.found, furthest, unit=part.unit)}"


def _claim(claim: Claim, parts: list[Part], run: Run) -> Iterator[str]:
    overall = "Each part stands alone." if _stand_alone(parts) else f"**{verdict(parts).capitalize()}.**"
    yield f"\n## {claim.words}\n\n{overall} The control: {claim.control}.\n"
    yield "| Part | Measured | n | Bar | Floor | Verdict |\n|---|---|---|---|---|---|"
    for part in parts:
        bars = f"{part.bar:g} | {part.bar + part.slack:g}"
        yield f"| {part.what} | {measured(part)} | {part.found.n} | {bars} | {_verdict_of(part)} |"
    yield from _beside(CONTEXT[claim.parts], run)


def _beside(context: Context, run: Run) -> Iterator[str]:
    yield from [f"\n{context.remark}"] if context.remark else ()
    if context.shown:
        yield ""
        yield from (f"- {name}: {figure}" for name, figure in context.shown(typed(run)).items())
    yield from [_figure(context.figure)] if context.figure else ()


def _ledger(runs: dict[str, Run]) -> Iterator[str]:
    judged = []
    for claim in CLAIMS:
        if set(claim.runs) <= set(runs):
            judged.append((claim, claim.parts(*(typed(runs[name]) for name in claim.runs))))
    yield "| Claim | Verdict |\n|---|---|"
    for claim, parts in judged:
        anchor = re.sub(r"[^\w-]", "", claim.words.lower().replace(" ", "-"))
        if _stand_alone(parts):
            yield from (f"| [{part.alone}](#{anchor}) | {part.verdict} |" for part in parts)
        else:
            yield f"| [{claim.words}](#{anchor}) | {verdict(parts)} |"
    if waiting := len(CLAIMS) - len(judged):
        yield f"\nThe runs for {waiting} more claims have not been made."
    for claim, parts in judged:
        yield from _claim(claim, parts, runs[claim.runs[0]])


def _ladder(runs: dict[str, Run]) -> Iterator[str]:
    yield "\n## Depth against length, in five models\n"
    yield (
        "One-pass answers to problems of up to three steps (two of `permutation`), and to their "
        "[shallow twins](depth.md#depth-against-length). The costs are in log-odds of a right answer, for one step. "
        "The margin is in nats, on the longest problems of which one step is needed.\n"
    )
    yield '<img src="figures/ladder.png" width="760" alt="Accuracy against the steps in a problem, for five models">\n'
    yield "*A fall of the blue line is the cost of length. The gap down to the orange one is the cost of depth.*\n"
    yield from ladder.table(runs)
    yield f"\n{LADDER}"


def _cards(runs: dict[str, Run]) -> Iterator[str]:
    yield "\n## Model cards\n"
    yield (
        "GSM8K accuracy, greedy, with worked examples from the training split as chat turns. The rule, fixed "
        "beforehand in `findings/cards.py`, is that the card's figure lies inside our interval.\n"
    )
    yield "| Model | Examples | Measured | n | Cut off | Card | Inside |\n|---|---|---|---|---|---|---|"
    for name, card in CARDS.items():
        found = typed(runs[name]).curves.accuracy["think"]
        depths = runs[name].tables["depth"]
        cut_off = round((depths["cut_off"] * depths["n"]).sum())
        model = Path(runs[name].info["model"]["name"]).name
        inside = "yes" if found.low <= card.score <= found.high else "no"
        claimed = f"{card.score} ({card.harness})"
        yield f"| {model} | {card.examples} | {found} | {found.n} | {cut_off} | {claimed} | {inside} |"
    if plain := runs.get("gsm8k-1.7b"):
        found = typed(plain).curves.accuracy["think"]
        yield (
            f"\nWith {plain.config['asking']['examples']} examples of our own in plain text, which is that preset's "
            f"default, SmolLM2-1.7B scores {found} (n={found.n})."
        )


ANSWERED = {
    "study": ("The default study", "These are the answers of `make run`."),
    "granite-math500": ("The study of a thinking model", "Granite 3.3 2B on MATH-500, in bfloat16."),
    "exit": ("Early exit from its thoughts", "These are the same 70 thoughts."),
    "smaller": ("A smaller SmolLM2-1.7B", "This is the default layer report, on chains of sums."),
}
"""The runs whose own answers the page repeats, each with its heading and opening."""


def _answers(run: Run, heading: str, opening: str) -> Iterator[str]:
    yield f"\n## {heading}\n\n{opening}\n"
    for result in run.results.values():
        yield from (f"- **{takeaway.question}** {takeaway.sentence}" for takeaway in answers_of(result))


def _thinking(run: Run) -> Iterator[str]:
    yield "\n## A thinking model\n"
    yield "SmolLM3-3B on GSM8K, sampled as its makers advise. [Thinking models](thinking.md) has the methods.\n"
    yield '<img src="figures/thought.png" width="720" alt="A thought of SmolLM3-3B, coloured by entropy">\n'
    yield "*The run's shortest thought.*\n"
    for result in run.results.values():
        yield f"**{result.name.capitalize()}**\n"
        # This run keeps no readings, so its roles can't be worked out by today's rules.
        yield from (f"- {said}" for said in result.findings if "a step's role" not in said)
        yield ""
    yield (
        "Entropy at first computations is near zero too. By then the operands are on the page, and one such sum is "
        "easy for this model: its doubt is in the words. Every thought here ended in the right answer, so nothing "
        "can be said of wrong ones.\n"
    )
    yield _figure("thoughts")


def _commands(runs: dict[str, Run]) -> Iterator[str]:
    """Runs that differ in their seed alone are listed once."""
    for name, run in runs.items():
        arm, _, seed = name.rpartition("-")
        if not (name.startswith("train-") and seed.isdigit()):
            yield f"- {name}{'' if run.info['format'] > 1 else ' †'}: `{command(name)}`"
        elif int(seed) == SEEDS[0]:
            yield f"- {arm}: `{command(name)}`, and so with the seeds {SEEDS[1]} and {SEEDS[2]}"


def text(runs: dict[str, Run]) -> str:
    lines = [OPENING, *(f"- {change}" for change in CHANGED), CLOSING, *_ledger(runs)]
    for name, words in ANSWERED.items():
        lines += _answers(runs[name], *words) if name in runs else ()
    if set(ladder.RUNGS) <= set(runs):
        lines += _ladder(runs)
    if set(CARDS) <= set(runs):
        lines += _cards(runs)
    if "thinking" in runs:
        lines += _thinking(runs["thinking"])
    for name, (heading, context) in ASIDES.items():
        if name in runs:
            lines += [f"\n## {heading}", *_beside(context, runs[name])]
            if not context.shown:
                (result,) = runs[name].results.values()
                lines += ["", *(f"- {said}" for said in result.findings)]
    lines += ["\n## The runs\n", OLDER_RUNS, *_commands(runs)]
    return "\n".join(lines) + "\n"


def glossary_text() -> str:
    entries = [f"- **{term.name}.** {term.means}" for term in glossary()]
    return "\n".join(["# Glossary\n", "A report links its measures to these same definitions.\n", *entries, ""])


def write_page(runs: dict[str, Run], docs: Path) -> None:
    draw_all(runs, docs / "figures")
    (docs / "findings.md").write_text(text(runs), encoding="utf-8")
    (docs / "glossary.md").write_text(glossary_text(), encoding="utf-8")
