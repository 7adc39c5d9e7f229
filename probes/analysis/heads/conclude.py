"""The tracking scores, and the tests of the top heads: do they only copy, and do they lose focus?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from probes.analysis.common import CutOff, accuracy, count_cut_off, held_out, owners, paired, thought_if_there
from probes.analysis.tidy import as_array, cells, columns
from probes.analysis.typed import Detail, Merged
from probes.records import Estimate, Readings, Trace
from probes.records.trace import RIGHT, UNGRADED, WRONG
from probes.stats.inference import difference, discoveries
from probes.stats.intervals import NOTHING, from_influence, mean, pool, ratio_influence

from .conclude_answer import HeadScreen, NamedHeads, conclude_screen, conclude_verdict
from .conclude_interventions import Ablation, Patching, conclude_ablation, conclude_patching
from .conclude_tracking import Concentrations, Head, Tracking, conclude_concentration, conclude_tracking
from .rule import STRONG
from .saved import scores_under_test
from .scores import NUMBERS, RANDOM_WEIGHTS, SUMS, WORDS, Heads, Scores, held_out_focus, trackers

_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class Copying:
    numbers: Estimate
    """The top heads' mean score, on held-out problems."""
    words: Estimate
    induction_overlap: int
    """How many of them are among as many top induction heads."""
    top: Detail[list[str]]
    by_head: Detail[pd.DataFrame]


@dataclass(frozen=True, kw_only=True)
class BeyondCopying:
    """On the traces that are right, or that have no gold answer."""

    n: int
    tracking: int
    """How many heads track numbers strongly, with position matched."""
    heads: int
    """How many of those have `STRONG` or more left, with false discoveries held to 5%."""
    top: list[Head]
    """Those with most left on the choosing half, with what is left on the other."""
    correlation_with_words: float
    """Over heads, between the scores on numbers and on words."""
    by_head: Detail[pd.DataFrame]


@dataclass(frozen=True, kw_only=True)
class Focus:
    focus: dict[str, Estimate]
    """For each other mode, its focus less that in the main mode. Under `wrong`, wrong traces' less right ones'."""
    focus_table: pd.DataFrame
    modes: Detail[list[str]]
    compared_within: Detail[str]
    """Wrong traces are compared with right ones of the same `problem`, or of the same `depth`."""
    cut_off: Detail[CutOff]


@dataclass(frozen=True, kw_only=True)
class RandomWeights:
    """The same test on a model with random weights."""

    significant: int
    best_score: float


@dataclass(frozen=True, kw_only=True)
class HeadControls:
    copying: Copying | None = None
    focus: Merged[Focus]
    random_weights: RandomWeights | None = None
    """None if the device had no room for a second model."""
    ablation: Merged[Ablation | None]
    patching: Merged[Patching]


@dataclass(frozen=True, kw_only=True)
class TrackingHeads:
    mode: Detail[str]
    verdict: NamedHeads
    n_layers: Detail[int] = 0
    with_attention: Detail[int] = 0
    """In a hybrid, fewer layers than all."""
    tracking: Merged[Tracking | None] = None
    """None if no trace has a use to score."""
    part: str | None = None
    accuracy: Estimate | None = None
    """Of the model's own traces that were scored."""
    concentration: Merged[Concentrations | None] = None
    beyond_copying: BeyondCopying | None = None
    screen: HeadScreen | None = None
    controls: Merged[HeadControls | None] = None
    heads_table: pd.DataFrame | None = None
    head_examples_table: pd.DataFrame | None = None


def conclude(readings: Readings) -> TrackingHeads:
    """The verdict, every head's scores, and the further tests of the top heads if those were measured."""
    facts = readings.facts
    mode = facts["modes"][0]
    heads = Heads(**facts["heads"])
    scores = scores_under_test(readings)
    words = scores_under_test(readings, WORDS)
    own = Scores.of(readings, mode)
    verdict = conclude_verdict(readings, heads, scores, words, own)
    if not scores.count("score"):
        return TrackingHeads(mode=mode, verdict=verdict)

    tracking = conclude_tracking(heads, scores, facts["top"], facts["left_after_matching"])
    copied = {NUMBERS: scores, WORDS: words} if words.traces else {NUMBERS: scores}
    beyond_copying = conclude_beyond_copying(heads, scores, words) if words.traces else None
    screen = conclude_screen(readings, heads)
    controls = _controls(readings, heads, scores, words) if facts["controls"] else None

    by_head = tracking.by_head.assign(named=[heads.name(head) in verdict.heads for head in range(len(heads))])
    for name in facts["modes"]:
        by_head[f"score_{name}"] = Scores.of(readings, name).values("score")
    if words.traces:
        by_head["words"] = words.values("score")
        by_head["held_out_words"] = words.values("score", held_out(words.traces))
    parts = [beyond_copying, screen, *((controls.copying, controls.patching) if controls else ())]
    graded = [trace for trace in own.traces if trace.correct is not None]
    return TrackingHeads(
        mode=mode,
        verdict=verdict,
        n_layers=facts["heads"]["n_layers"],
        with_attention=len(facts["heads"]["layers"]),
        tracking=tracking,
        part=thought_if_there(own.traces),
        accuracy=accuracy(graded) if graded else None,
        concentration=conclude_concentration(heads, copied),
        beyond_copying=beyond_copying,
        screen=screen,
        controls=controls,
        heads_table=pd.concat([by_head, *(part.by_head for part in parts if part)], axis=1),
        head_examples_table=readings.rows("examples"),
    )


def _controls(readings: Readings, heads: Heads, scores: Scores, words: Scores) -> HeadControls:
    facts = readings.facts
    top = facts["tested"]
    random_weights = scores_under_test(readings, RANDOM_WEIGHTS)
    return HeadControls(
        copying=_copying(heads, top, scores, words, readings.rows("induction")) if words.traces else None,
        focus=conclude_focus(top, {mode: Scores.of(readings, mode) for mode in facts["modes"]}),
        random_weights=_random_weights(random_weights) if random_weights.traces else None,
        ablation=conclude_ablation(readings.rows("ablation"), facts["top"]),
        patching=conclude_patching(readings, heads, scores.values("score")),
    )


def _random_weights(scores: Scores) -> RandomWeights:
    _, significant = trackers(scores)
    return RandomWeights(significant=int(significant.sum()), best_score=float(scores.values("score").max()))


def _copying(heads: Heads, top: Sequence[int], numbers: Scores, words: Scores, induction_rows: pd.DataFrame) -> Copying:
    induction = as_array(induction_rows, "induction", "sequence", ["layer", "head"]).mean(0)
    top_induction = np.argsort(-induction)[: len(top)]
    return Copying(
        numbers=numbers.of_set(top, "score", held_out(numbers.traces)),
        words=words.of_set(top, "score", held_out(words.traces)),
        induction_overlap=len(set(top) & set(top_induction)),
        top=[heads.name(head) for head in top],
        by_head=pd.DataFrame({"induction": induction}),
    )


def conclude_beyond_copying(heads: Heads, numbers: Scores, words: Scores) -> BeyondCopying:
    """beyond copying = score on numbers − score on words, on the same traces."""
    numbers, words = _right_in_both(numbers, words)
    everything = np.ones(len(numbers.traces), dtype=bool)
    test = held_out(numbers.traces)
    left, by_problem = _left(numbers, words, everything)
    if not len(by_problem):
        return BeyondCopying(n=0, tracking=0, heads=0, top=[], correlation_with_words=np.nan, by_head=pd.DataFrame())

    _, differs = discoveries(by_problem)
    _, is_significant = trackers(numbers)
    tracks = is_significant & (numbers.values("matched") >= STRONG)
    passed = tracks & differs & (np.array([estimate.value for estimate in left]) >= STRONG)
    by_head = columns(beyond_copying=left).assign(more_than_copying=passed)
    top = []
    if test.any() and not test.all():
        choosing, _ = _left(numbers, words, ~test)
        reported, _ = _left(numbers, words, test)
        order = np.argsort([-estimate.value for estimate in choosing])[:_NAMED].tolist()
        top = [Head(layer=heads.layer[i], head=heads.head[i], score=reported[i]) for i in order]
        by_head = by_head.join(columns(held_out_beyond_copying=reported))
    return BeyondCopying(
        n=len(by_problem),
        tracking=int(tracks.sum()),
        heads=int(passed.sum()),
        top=top,
        correlation_with_words=pd.Series(numbers.values("score")).corr(pd.Series(words.values("score"))),
        by_head=by_head,
    )


def _right_in_both(numbers: Scores, words: Scores) -> tuple[Scores, Scores]:
    """The same traces on both sides, in the same order: those that are right, and have a use to score."""
    row_in_words = {trace.id: row for row, trace in enumerate(words.traces)}
    has_use = numbers.units[:, SUMS.index("score")] > 0
    rows = [
        row
        for row, trace in enumerate(numbers.traces)
        if has_use[row] and trace.id in row_in_words and trace.verdict in (RIGHT, UNGRADED)
    ]
    return numbers.taken(rows), words.taken([row_in_words[numbers.traces[row].id] for row in rows])


def _left(
    numbers: Scores, words: Scores, pick: Bool[np.ndarray, "trace"]
) -> tuple[list[Estimate], Float[np.ndarray, "problem head"]]:
    """Each head's score on numbers less that on words, and each problem's part in that difference."""
    if not pick.any():
        return [NOTHING] * numbers.sums.shape[1], np.empty((0, numbers.sums.shape[1]))
    families = owners(trace for trace, kept in zip(numbers.traces, pick, strict=True) if kept)
    column = SUMS.index("score")
    values = []
    influence = []
    parts = []
    for scores in (numbers, words):
        sums = pool(scores.sums[pick, :, column], families)
        units = pool(scores.units[pick, column, None], families)
        of_heads, of_problems = ratio_influence(sums, units)
        values.append(of_heads)
        influence.append(of_problems)
        parts.append(sums / units.mean())
    counts = np.full(len(values[0]), len(parts[0]))
    return from_influence(values[0] - values[1], influence[0] - influence[1], counts), parts[0] - parts[1]


def conclude_focus(top: Sequence[int], scores: dict[str, Scores]) -> Focus:
    """`scores` has the main mode first."""
    main_mode, *other_modes = scores
    main = scores[main_mode]

    # A one-pass answer has only the question to fetch from, so modes are compared on that, with heads chosen for it.
    fetchers = main.best_first("from_question", ~held_out(main.traces))[: len(top)]
    fetching = {mode: held_out_focus(scores[mode], fetchers, "from_question") for mode in scores}
    rows = [_row(f"{mode}, from the question", fetching[mode], scores[mode].traces) for mode in scores]
    changes = {}
    for mode in other_modes:
        changes[mode] = mean(paired(scores[mode].traces, main.traces, fetching[mode], fetching[main_mode]))

    is_graded = held_out(main.traces) & [trace.verdict in (RIGHT, WRONG) for trace in main.traces]
    graded = [trace for trace, kept in zip(main.traces, is_graded, strict=True) if kept]
    values = main.by_trace(top)[is_graded]
    wrong = np.array([trace.verdict == WRONG for trace in graded], dtype=bool)
    rows.append(_row(f"{main_mode}, right", np.where(wrong, np.nan, values), graded))
    rows.append(_row(f"{main_mode}, wrong", np.where(wrong, values, np.nan), graded))
    has_samples = len({trace.problem.id for trace in graded}) < len(graded)
    strata = [trace.problem.id if has_samples else trace.depth for trace in graded]
    changes["wrong"] = difference(values, wrong, strata, owners(graded))

    return Focus(
        focus=changes,
        focus_table=pd.DataFrame(rows).dropna(subset="focus"),
        modes=list(scores),
        compared_within="problem" if has_samples else "depth",
        cut_off=count_cut_off(main.traces),
    )


def _row(label: str, values: Float[np.ndarray, "trace"], traces: list[Trace]) -> dict[str, Any]:
    level = mean(values, owners(traces))
    return {"traces": label, "n": level.n, **cells(focus=level)}
