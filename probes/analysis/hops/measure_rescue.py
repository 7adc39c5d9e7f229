"""Give a failing problem what each story says that it lacks, beside a sham, and see whether its answer is mended."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probes import Edit, Reader, replay
from probes.analysis.common import FEWEST, is_held_out
from probes.analysis.tidy import about, stacked
from probes.analysis.twins import located
from probes.methods import Model, Reading, shared_length
from probes.methods.patching import PromptPair
from probes.methods.sweeps import likeliest_tokens
from probes.modes.asker import Asker
from probes.records import Trace

from .deadline import deadline_of
from .measure_patching import steep_gaps, with_band
from .stated import StatedMiddle
from .terms import ANSWERING, BACK_PATCH, MIDDLE_STEP, OTHERS_HIDDEN, PATCH, START_HIDDEN, TEXT

_A_UNIT = 12
_SPACED_LAYERS = 5
"""Back-patching tries each pair of so many layers."""
_WINDOWS = 3
"""Attention is hidden from each of so many layers to the top."""

Keys = Callable[[StatedMiddle], list[int]]


class Outcome(NamedTuple):
    right: bool
    """Whether each token of the gold answer is the likeliest, and a number ends there."""
    said: str
    """The likeliest tokens, up to the first that is not the gold's."""


class Attempt(NamedTuple):
    """One way to make an intervention."""

    layer: int | None = None
    source: int | None = None
    """The layer whose input is patched back."""
    place: str = ""


Edits = Callable[[list[StatedMiddle], Sequence[Attempt], bool], list[list[Edit]]]
"""For some problems, the edits of each variant. The last argument asks for their shams."""


def outcomes(model: Model, traces: list[Trace], variants: Sequence[list[Edit]] = ()) -> list[list[Outcome]]:
    """For each trace, its one-pass answer with no edit, and then under each list of edits."""

    def answer_and_next(trace: Trace) -> list[int]:
        answer = located(model, trace, "answer")
        return [*answer, answer[-1] + 1]

    found = []
    for trace, by_variant in zip(traces, likeliest_tokens(model, traces, answer_and_next, variants), strict=True):
        gold = [trace.ids[position] for position in located(model, trace, "answer")]
        found.append([_outcome(model, ids.tolist(), gold) for ids in by_variant])
    return found


def _outcome(model: Model, ids: list[int], gold: list[int]) -> Outcome:
    """`ids` has one token more than the gold answer, since 45 begins as 4 does."""
    n_right = shared_length(ids, gold)
    *answer, following = model.vocabulary.pieces(ids[: n_right + 1])
    said = "".join(answer)
    is_right = n_right == len(gold) and not (said[-1:].isdigit() and following[:1].isdigit())
    return Outcome(is_right, (said if is_right else said + following).strip())


def unedited(asker: Asker, stage: str, traces: list[Trace]) -> list[Outcome]:
    """`outcomes` with no edit, as saved work."""
    saved = asker.each(stage, traces, lambda trace: trace.ids, lambda unit: outcomes(asker.model, unit), size=48)
    return [Outcome(*outcome) for (outcome,) in saved]


def rescue(asker: Asker, failures: list[StatedMiddle], layers: list[int]) -> pd.DataFrame:
    """A row for each failure, intervention and variant: whether it is `rescued`, what the model `said`, and whether
    the `sham` rescues it. Every variant is tried on the choosing half. The held-out half gets the best of them and
    its sham, and for the patch a few layers around the deadline."""
    model = asker.model
    choosing = [case for case in failures if not is_held_out(case.own.problem)]
    held_out = [case for case in failures if is_held_out(case.own.problem)]
    if min(len(choosing), len(held_out)) < FEWEST:
        return pd.DataFrame()
    tables = [_as_text(asker, held_out), *_by_patch(asker, choosing, held_out, layers)]

    interventions = {BACK_PATCH: (_back_variants(model), _back_patch(model, failures))}
    firsts = sorted({model.n_layers * window // _WINDOWS for window in range(_WINDOWS)})
    for name, keys in ((START_HIDDEN, _start(model)), (OTHERS_HIDDEN, _off_the_path(model))):
        if model.takes_our_attention and all(keys(case) for case in failures):
            interventions[name] = ([Attempt(first) for first in firsts], _hide(model, keys))
    for name, (variants, edits) in interventions.items():
        if variants:
            tried = _try(asker, name, choosing, variants, edits, with_sham=False)
            best = int(tried["rescued"].to_numpy().reshape(len(choosing), -1).sum(0).argmax())
            tables += [tried, _try(asker, name, held_out, [variants[best]], edits)]
    return stacked(tables)


def _by_patch(
    asker: Asker, choosing: list[StatedMiddle], held_out: list[StatedMiddle], layers: list[int]
) -> list[pd.DataFrame]:
    model = asker.model

    def at(cases: list[StatedMiddle], chosen: Iterable[int]) -> pd.DataFrame:
        variants = [Attempt(layer) for layer in sorted(chosen)]
        return _try(asker, PATCH, cases, variants, _supply(model), with_sham=cases is held_out)

    pairs = [pair for pair in (_stated_pair(model, case) for case in choosing) if pair]
    tried = at(choosing, with_band(asker, pairs, MIDDLE_STEP, layers))
    if missed := steep_gaps(tried.groupby("layer")["rescued"].mean()):
        tried = stacked([tried, at(choosing, missed)])

    deadline = deadline_of(tried, model.n_layers)
    last = deadline.first if deadline else 0
    around = {0, last // 2, last - 1, last, last + 1, last + 2, model.n_layers - 1}
    return [tried, at(held_out, around & set(range(model.n_layers)))]


def _try(
    asker: Asker, name: str, cases: list[StatedMiddle], variants: list[Attempt], edits: Edits, with_sham: bool = True
) -> pd.DataFrame:
    def work(unit: list[StatedMiddle]) -> list[list[Outcome]]:
        shams = edits(unit, variants, True) if with_sham else []
        return outcomes(asker.model, [case.own for case in unit], edits(unit, variants, False) + shams)

    others = [case.own.ids for case in cases] if name == BACK_PATCH else []  # its sham is another failure's state

    def key(case: StatedMiddle) -> Any:
        return case.own.ids, case.donor.ids, case.sham.ids, variants, with_sham, others

    rows = []
    for _unedited, *edited in asker.each(f"Rescuing: {name}", cases, key, work, _A_UNIT):
        for index, variant in enumerate(variants):
            real = Outcome(*edited[index])
            sham = Outcome(*edited[len(variants) + index]).right if with_sham else np.nan
            rows.append(variant._asdict() | {"rescued": real.right, "said": real.said, "sham": float(sham)})
    return _table(name, [case.own for case in cases for _ in variants], rows)


def _table(name: str, traces: list[Trace], rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows).astype({"layer": "Int64", "source": "Int64"})
    return about(traces).assign(intervention=name).join(table)


def _as_text(asker: Asker, cases: list[StatedMiddle]) -> pd.DataFrame:
    """The sham states another value, and is scored on the problem's own answer."""
    stated = unedited(asker, f"Rescuing: {TEXT}", [case.stated for case in cases])
    with_gold = [replace(case.stated, prompt_ids=case.sham.prompt_ids, problem=case.sham.problem) for case in cases]
    rows = []
    for real, sham in zip(stated, unedited(asker, f"Rescuing: {TEXT}, sham", with_gold), strict=True):
        rows.append(Attempt()._asdict() | {"rescued": real.right, "said": real.said, "sham": float(sham.right)})
    return _table(TEXT, [case.own for case in cases], rows)


def _stated_pair(model: Model, case: StatedMiddle) -> PromptPair | None:
    """Two stated values line up token for token, so attribution can say where the last step reads one."""
    first = model.positions(case.stated, "answer")[0]
    if case.stated.ids[first] == case.sham.ids[first]:
        return None
    return PromptPair(case.sham, case.stated, [first], {MIDDLE_STEP: case.value})


def _at(cases: list[StatedMiddle], positions: Keys) -> Callable[[Trace], list[int]]:
    by_id = {case.own.id: positions(case) for case in cases}
    return lambda trace: by_id[trace.id]


def _after_the_step(case: StatedMiddle) -> list[int]:
    return list(range(case.step.stop, len(case.own.ids)))


def _moved_to(reading: Reading, theirs: Sequence[int], ours: Sequence[int]) -> Reading:
    """A reading of another trace's positions, as if it were of ours."""
    indices = [reading.positions.index(position) for position in theirs]
    return Reading(reading.values[:, indices], reading.layers, list(ours), [reading.tokens[i] for i in indices])


def _supply(model: Model) -> Edits:
    """From one layer on, the middle step is the donor's stated value. They are lined up from their ends, and what is
    left over of the step is hidden. So at layer 0 this comes to the same as the text."""

    def taken(case: StatedMiddle) -> list[int]:
        return list(case.step[-len(case.value) :])

    def left_over(case: StatedMiddle) -> list[int]:
        return list(case.step[: -len(case.value)])

    def from_patch_on(case: StatedMiddle) -> list[int]:
        return taken(case) + _after_the_step(case)

    def edits(cases: list[StatedMiddle], variants: Sequence[Attempt], is_sham: bool) -> list[list[Edit]]:
        donors = [case.sham if is_sham else case.donor for case in cases]
        first = min(case.value.start for case in cases)
        reader = Reader("resid_pre", positions=lambda trace: range(first, len(trace.prompt_ids)))
        states = []
        for case, reading in zip(cases, *replay(model, donors, [reader]), strict=True):
            states.append(_moved_to(reading, case.value[-len(taken(case)) :], taken(case)))

        by_variant = []
        for variant in variants:
            of_layer = [Edit.patch("resid_pre", states, layers=variant.layer, positions=_at(cases, taken))]
            later = _attention_from(model, variant)
            if model.takes_our_attention and later and any(map(left_over, cases)):
                of_layer.append(
                    Edit.knock_out(_at(cases, left_over), layers=later, positions=_at(cases, from_patch_on))
                )
            by_variant.append(of_layer)
        return by_variant

    return edits


def _attention_from(model: Model, variant: Attempt) -> list[int]:
    return [layer for layer in model.layers_with("pattern") if layer >= (variant.layer or 0)]


def _start(model: Model) -> Keys:
    """The tokens of the value that the chain starts from."""

    def keys(case: StatedMiddle) -> list[int]:
        stated = located(model, case.own, "operands 1")
        of_step = located(model, case.own, "statement 1")
        return [position for position in stated if position not in of_step and position >= case.own.start]

    return keys


def _off_the_path(model: Model) -> Keys:
    """The tokens of the question's lines that hold nothing of the chain. The last line asks, and is kept."""

    def keys(case: StatedMiddle) -> list[int]:
        problem = case.own.problem
        on_path = set(located(model, case.own, "operands 1"))
        for hop in range(1, len(problem.chain()) + 1):
            on_path.update(located(model, case.own, f"statement {hop}"))
        hidden = []
        for number in range(1, len(problem.question.strip().split("\n"))):
            line = located(model, case.own, f"line {number}")
            hidden += line if on_path.isdisjoint(line) else []
        return [position for position in hidden if position >= case.own.start]

    return keys


def _hide(model: Model, keys: Keys) -> Edits:
    """No position after the middle step attends to `keys`. The sham hides as many tokens that the chain has no use
    for: the last ones of the worked examples, or else the question's first."""

    def idle(case: StatedMiddle) -> list[int]:
        count = len(keys(case))
        if case.own.start > count:
            return list(range(case.own.start - count, case.own.start))
        needed = {*keys(case), *case.step}
        for hop in range(1, len(case.own.problem.chain()) + 1):
            needed.update(located(model, case.own, f"statement {hop}"))
        return [position for position in range(case.own.start, case.step.start) if position not in needed][:count]

    def edits(cases: list[StatedMiddle], variants: Sequence[Attempt], is_sham: bool) -> list[list[Edit]]:
        hidden = _at(cases, idle if is_sham else keys)
        queries = _at(cases, lambda case: [case.step[-1], *_after_the_step(case)])
        return [[Edit.knock_out(hidden, layers=_attention_from(model, one), positions=queries)] for one in variants]

    return edits


def _back_variants(model: Model) -> list[Attempt]:
    spaced = np.unique(np.linspace(0, model.n_layers - 1, _SPACED_LAYERS + 1).round().astype(int))[1:].tolist()
    pairs = product((MIDDLE_STEP, ANSWERING), combinations(spaced, 2))
    return [Attempt(target, source, place) for place, (target, source) in pairs]


def _back_patch(model: Model, failures: list[StatedMiddle]) -> Edits:
    """Back-patching (Biran et al. 2024): a later layer's input in place of an earlier one's, at the end of the middle
    step or at the answering position. The sham takes it from the next failure that has another answer."""

    def unrelated(case: StatedMiddle) -> StatedMiddle:
        index = failures.index(case)
        following = failures[index + 1 :] + failures[:index]
        return next((other for other in following if other.own.gold != case.own.gold), following[0])

    width = min(len(case.step) for case in failures)
    places: dict[str, Keys] = {
        MIDDLE_STEP: lambda case: list(case.step[-min(2, width) :]),
        ANSWERING: lambda case: located(model, case.own, ANSWERING),
    }

    def edits(cases: list[StatedMiddle], variants: Sequence[Attempt], is_sham: bool) -> list[list[Edit]]:
        donors = [unrelated(case) for case in cases] if is_sham else cases
        (readings,) = replay(model, [donor.own for donor in donors], [Reader("resid_pre")])
        by_variant = []
        for layer, source, place in variants:
            states = []
            for case, donor, reading in zip(cases, donors, readings, strict=True):
                states.append(_moved_to(reading, places[place](donor), places[place](case)))
            where = _at(cases, places[place])
            by_variant.append([Edit.patch("resid_pre", states, from_layer=source, layers=layer, positions=where)])
        return by_variant

    return edits
