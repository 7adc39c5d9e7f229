"""The cause, in two sentences."""

from collections.abc import Sequence
from typing import Any

from probes.analysis.reporting import Answer, Case, Evidence
from probes.analysis.words import as_percent
from probes.records import Result, Trace

from . import ANALYSIS
from .conclude import Hops
from .conclude_cause import Rescue, naming_rescue, untested_depths
from .deadline import Deadline
from .terms import (
    BACK_PATCH,
    CANT_TELL,
    HOLDS,
    LAST_STEP,
    NO_MIDDLE,
    OTHERS_HIDDEN,
    PATCH,
    START_HIDDEN,
    TEXT,
    WRONG_VALUE,
)

QUESTION = "Why does one pass give out?"
_GIVING = {
    TEXT: "Stating that value in the question",
    PATCH: "Supplying it in time",
    START_HIDDEN: "Hiding the start value from that step",
    OTHERS_HIDDEN: "Hiding the lines off the path from that step",
    BACK_PATCH: "Patching its own later state back",
}


def mended(rescue: Rescue) -> str:
    """What an intervention does, as the end of a sentence."""
    return (
        f"mends {as_percent(rescue.rescued)} of {rescue.rescued.n} held-out failures, against "
        f"{rescue.sham.value:.0%} for a sham"
    )


def answer(found: Hops) -> Answer:
    """The cause, and the rescue that shows it."""
    if found.cause == HOLDS:
        return Answer(f"It doesn't: one pass holds at every tested depth, up to {found.working}.", "answered")
    if found.cause == CANT_TELL:
        return _open(found)
    shown = _quoted(found)
    why = f"At depth {found.failing} the model {found.cause}: {_why(found)}."
    return Answer(f"{why} {_GIVING[shown]} {mended(found.rescues[shown])}.", "answered")


def _quoted(found: Hops) -> str:
    """The intervention whose figures the answer gives."""
    return naming_rescue(found.rescues) or (PATCH if found.rescues[PATCH].mends and found.rescues[TEXT].mends else TEXT)


def evidence(result: Result) -> Evidence:
    """The rescue that the answer quotes, and the failures."""
    found = ANALYSIS.typed(result)
    failures = {"mode": found.one_pass, "depth": found.failing, "verdict": "wrong"}
    if not found.rescues:
        return Evidence("hops_map", "hops_read", traces=failures)
    name = _quoted(found)
    rows = {"intervention": name} | ({"layer": found.rescues[name].layer} if name == PATCH else {})
    return Evidence("hops_rescue", "hops_rescue", rows, failures)


def case(result: Result, traces: Sequence[Trace]) -> Case | None:
    """A failing problem, and its answer under each intervention."""
    found = ANALYSIS.typed(result).case
    if not found:
        return None

    def marked(said: str) -> str:
        return f"{said} {'✓' if said == found.gold else '✗'}"

    answers = {"as it is": found.said} | found.said_under
    panels = {
        f"The problem, whose answer is {found.gold}": found.question,
        "With its middle value stated": found.stated_question,
        "What the model answers": "\n".join(f"{name}: {marked(said)}" for name, said in answers.items()),
    }
    note = "The first held-out failure that the patch rescues or, if it rescues none, the first of all."
    return Case("A failure and its rescue", note, panels)


def _why(found: Hops) -> str:
    if found.cause == WRONG_VALUE:
        return "its last step takes another value for the middle one"
    if found.cause == LAST_STEP:
        return "it goes wrong even with the middle value in hand"
    own = found.middle_when_failing
    too_late = "it has the middle value, too late for the last step"
    if not found.deadline or not found.rescues[PATCH].mends:
        return too_late
    needs = f"the last step needs the middle value by {_by(found.deadline)}"
    if found.cause == NO_MIDDLE:
        return f"{needs}, and a probe finds it in no layer"
    if own and own.is_found and own.layer > found.deadline.last:
        return f"{needs}, and the model has it only at {own.layer}"
    return too_late


def _by(deadline: Deadline) -> str:
    if deadline.first == deadline.last:
        return f"layer {deadline.first}"
    return f"a layer from {deadline.first} to {deadline.last}"


def _open(found: Hops) -> Answer:
    """What is missing, and the settings that would get it."""
    falls = f"One pass gives out at depth {found.failing}"
    if found.failing == 1:
        return Answer(
            f"{falls}, where there is no middle value to lack. Give a task whose one step it can take.", "open"
        )
    if not found.can_state:
        return Answer(f"{falls}, and this task can't state a middle value, so no rescue was tried.", "open")
    if not found.rescues:
        return Answer(f"{falls}, but too few of its failures line up with their twins to try a rescue.", "open")

    own = found.middle_when_failing
    elsewhere = found.middle_when_working
    if not found.rescues[TEXT].mends or not (found.deadline and found.rescues[PATCH].mends):
        said = f"{falls}, and no intervention clearly names a cause. Its middle value as text "
        return Answer(f"{said}{mended(found.rescues[TEXT])}.", "open", grow=_more(found))

    grow: dict[str, Any] | None = None
    if own and own.is_found:
        missing = f"a probe finds it from layer {own.layer}, so it is not shown to be late or missing"
    elif untested := untested_depths(found.working, found.failing):
        missing = f"it may give out sooner, at depth {untested[0]}, which was not tested"
        grow = {"depths": sorted({*map(int, found.accuracy), *untested})}
    elif elsewhere and not elsewhere.is_found:
        missing = f"a probe can't find it even at depth {found.working}, where the model succeeds"
    else:
        missing = "a probe can't say whether the model has it"
        grow = _more(found)
    needs = f"{falls}: the last step needs the middle value by {_by(found.deadline)}, but {missing}."
    return Answer(f"{needs} {_GIVING[PATCH]} {mended(found.rescues[PATCH])}.", "open", grow=grow)


def _more(found: Hops) -> dict[str, int]:
    return {"hops.rescue_n": max(60, 2 * found.rescues[TEXT].rescued.n)}
