"""The entropy analysis is two tables, of tokens and of steps, and what is drawn from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import entr

from probes.analysis.common import AMOUNT, CutOff, count_cut_off, over_problems, working_part
from probes.analysis.tidy import stacked
from probes.analysis.typed import Detail
from probes.records import Estimate, Readings, Span, Trace
from probes.records.trace import THOUGHT
from probes.text.thinking import own_format, split_thought

from .conclude_forced import Commitment, Settling, conclude_commitment, conclude_settling, forced_curve, forced_points
from .conclude_profiles import (
    WRONG_ANSWER,
    Delimiter,
    ModeProfile,
    around_corrections,
    delimiter,
    lead_over_length,
    profiles,
    roles,
    sharpness,
    warnings,
)
from .conclude_tokens import TRACE, chosen_tokens, content, tabulate
from .conclude_warning import ErrorWarning, conclude_warning

_LARGEST_VOCABULARY = 2**18


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """On the mean token entropy, in nats."""

    at_least: Estimate
    at_most: Estimate
    part: Detail[str]
    unlogged: Detail[int]
    """Traces that are left out."""


@dataclass(frozen=True, kw_only=True)
class Entropy:
    """What was not measured is None."""

    tokens_table: pd.DataFrame
    steps_table: pd.DataFrame
    bounds: Bounds | None = None
    """In place of the rest, where there was no model."""
    scorer: str | None = None
    """The model that read the traces, if they were made elsewhere."""
    modes: dict[str, ModeProfile] | None = None
    entropy_table: pd.DataFrame | None = None
    mode: Detail[str | None] = None
    """The main mode. All that follows is about the part in which it reasons."""
    part: str | None = None
    """Given only if it is the thought."""
    roles: dict[str, Estimate] | None = None
    roles_table: pd.DataFrame | None = None
    thought_settling: Settling | None = None
    thoughts_table: pd.DataFrame | None = None
    sharpness: dict[str, Estimate] | None = None
    sharpness_table: pd.DataFrame | None = None
    auroc: dict[str, dict[str, Estimate]] | None = None
    warning: ErrorWarning | None = None
    lead_over_length: Estimate | None = None
    """Of mean entropy, in AUROC for a wrong answer."""
    warnings_table: pd.DataFrame | None = None
    delimiter: Delimiter | None = None
    corrections: int | None = None
    """Steps in which the writer turns back."""
    corrections_table: pd.DataFrame | None = None
    settling: Commitment | None = None
    """This key and its table keep the name under which users were promised them."""
    settling_table: pd.DataFrame | None = None
    forced_table: pd.DataFrame | None = None
    steps: Detail[int] = 0
    settles: Detail[bool] = False
    """Whether settling was looked for."""
    cut_off: Detail[CutOff | None] = None
    one_pass_mode: Detail[str | None] = None
    other_thinking_modes: Detail[Sequence[str]] = ()


def conclude(readings: Readings) -> Entropy:
    """A profile of each mode, and then a closer look at the main one."""
    facts = readings.facts
    if "logged" in readings.tables:
        return _from_logs(readings)

    tokens, steps = tabulate(readings.rows("tokens"), readings.traces, facts["unit"])
    if len(readings.rows("forced")):
        steps = steps.merge(readings.rows("forced"), "left", [*TRACE, "end"])
    chosen = dict(list(chosen_tokens(tokens, steps).groupby("mode")))
    traces = {}
    for mode in facts["modes"]:
        traces[mode] = [trace for trace in readings.traces_of(mode) if trace.output_ids]
    main = facts["modes"][0]
    # Beside a mode that writes steps, a one-pass mode is only the baseline that sharpness is measured from.
    profiled = [mode for mode in traces if mode in chosen and (mode == main or mode not in facts["one_pass"])]
    modes, table = profiles({mode: chosen[mode] for mode in profiled}, traces)
    scorer = facts["model"] if main == "imported" else None
    found = Entropy(tokens_table=tokens, steps_table=steps, scorer=scorer, modes=modes or None, entropy_table=table)
    return _with_main_mode(found, readings, traces, chosen) if main in chosen else found


def _with_main_mode(
    found: Entropy, readings: Readings, traces: dict[str, list[Trace]], chosen: dict[str, pd.DataFrame]
) -> Entropy:
    facts = readings.facts
    mode, *other_modes = traces
    part = working_part(traces[mode])
    steps = found.steps_table[(found.steps_table["mode"] == mode) & (found.steps_table["part"] == part)]
    tokens = chosen[mode][chosen[mode]["part"] == part]
    areas = warnings(tokens, steps)
    by_signal = [_table("signal", "auroc", area, predicts=predicted) for predicted, area in areas.items()]
    found = replace(
        found,
        mode=mode,
        auroc=areas,
        warning=conclude_warning(areas[WRONG_ANSWER], traces[mode]),
        lead_over_length=lead_over_length(tokens),
        warnings_table=stacked(by_signal),
        delimiter=delimiter(tokens, facts["unit"]),
        corrections=int(steps["correction"].sum()),
        corrections_table=around_corrections(steps),
        steps=len(steps),
        cut_off=count_cut_off(traces[mode]),
        other_thinking_modes=[other for other in other_modes if working_part(traces[other]) == THOUGHT],
    )
    if part == THOUGHT:
        shares = roles(steps)
        found = replace(found, part=part, roles=shares, roles_table=_table("role", "share", shares, part=part))
    if facts["settles"]:
        settling, table = conclude_settling(readings.rows("settling"), traces[mode], steps)
        found = replace(found, thought_settling=settling, thoughts_table=table, settles=True)
    quick = next(iter(facts["one_pass"]), "")
    if mode not in facts["one_pass"] and quick in chosen:
        gaps = sharpness(chosen[mode], part, chosen[quick])
        found = replace(found, sharpness=gaps, sharpness_table=_table("where", "difference", gaps), one_pass_mode=quick)
    if len(readings.rows("forced")):
        points = forced_points(readings.rows("forced"), steps)
        commitment, table = conclude_commitment(points)
        found = replace(found, settling=commitment, settling_table=table, forced_table=forced_curve(points))
    return found


def _table(label: str, column: str, estimates: dict[str, Estimate], **shared: str) -> pd.DataFrame:
    """A row for each estimate that has problems behind it."""
    known = {name: estimate for name, estimate in estimates.items() if estimate.n}
    return pd.DataFrame(shared | {label: name, "n": one.n} | one.columns(column) for name, one in known.items())


def bounds(listed: Float[np.ndarray, "alternative"]) -> tuple[float, float]:
    """The least and the most entropy, given the likeliest tokens' probabilities. The unlisted mass has least in lumps
    as large as the last listed token, and most when spread over the whole vocabulary. `entr(p)` is −p log p."""
    known = entr(listed).sum()
    unlisted = max(0.0, 1 - listed.sum())
    lump = max(listed.min(), 1e-30)
    lumps, left_over = divmod(unlisted, lump)
    least = known + lumps * entr(lump) + entr(left_over)
    most = known + entr(unlisted) + unlisted * np.log(_LARGEST_VOCABULARY)
    return float(least), float(max(least, most))


def _from_logs(readings: Readings) -> Entropy:
    logged = readings.rows("logged")
    least, most = np.array([bounds(listed) for listed in logged["probabilities"]]).T
    traces = [_as_logged(trace) for trace in readings.traces]
    unmarked = logged.assign(result=False, restated=False, answer=False)
    after_token = logged.columns.get_loc("token") + 1
    unmarked.insert(after_token, "entropy", least)
    unmarked.insert(after_token + 1, "entropy_at_most", most)
    tokens, steps = tabulate(unmarked, traces, readings.facts["unit"])
    tokens = tokens.rename(columns={"entropy": "entropy_at_least"})

    by_step = content(tokens).groupby([*TRACE, "step"], as_index=False)[["entropy_at_least", "entropy_at_most"]].mean()
    steps = steps.drop(columns=["mean_entropy", "max_entropy", "result_entropy"]).merge(by_step, "left")
    part = working_part(traces)
    counted = content(tokens[tokens["part"] == part]).merge(steps[[*TRACE, "step", "family"]])
    found = Bounds(
        at_least=over_problems(counted, "entropy_at_least", AMOUNT),
        at_most=over_problems(counted, "entropy_at_most", AMOUNT),
        part=part,
        unlogged=readings.facts["unlogged"],
    )
    return Entropy(tokens_table=tokens, steps_table=steps, bounds=found)


def _as_logged(trace: Trace) -> Trace:
    """The trace with the text that its logged tokens spell. They may leave out the thought, or mark it otherwise."""
    text = "".join(token for token, _ in trace.source["logprobs"])
    if text == trace.text:
        return trace
    return replace(trace, text=text, thought_span=_logged_thought(trace, text), answer_span=None)


def _logged_thought(trace: Trace, logged: str) -> Span | None:
    marks = own_format(trace.source.get("thought_marks"))
    marked = split_thought(logged, marks=marks).thought
    if marked or not trace.thought_span:
        return marked
    reply_span = split_thought(trace.text, trace.opened == "prompt", marks).reply
    reply = trace.text[slice(*reply_span)].strip() if reply_span else ""
    if not reply:
        return 0, len(logged)
    # The server has taken out the marks, or logged only the reply.
    thought = trace.text[slice(*trace.thought_span)].strip()
    end = logged.find(thought) + len(thought)
    return (0, end) if thought and thought in logged and reply in logged[end:] else None
