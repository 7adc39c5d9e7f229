"""Ask each mode, and take the readings of the curve, its controls and routing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from probes import Reader
from probes.analysis.common import identity, require_gold, rightness, saved_trace
from probes.analysis.replays import Arrays, ReadRequest, read
from probes.analysis.tidy import about, stacked
from probes.methods import Layout, Reading, predicting, token_logprob
from probes.methods.cuts import Cut
from probes.methods.forcing import score_answers
from probes.modes.asker import Asker
from probes.records import Readings, Trace
from probes.tasks.task import ALONE, ANYWHERE, LAST

from . import DepthOptions
from .chains import WHOLE, chain_rows
from .pilot import ask_in_wordings, usable_wordings
from .plan import MODES, ChainPlan, plan_chains

_NO_ANSWER = -1e9
"""The confidence of a trace that gave no answer: lower than any other."""
_SCORES = ["gold", "other", "twin_gold", "twin_other"]
_LABELS = {
    WHOLE: ", of chains",
    ANYWHERE: ", of shallow twins",
    LAST: ", of easier twins",
    ALONE: ", of one-line problems",
}


def _ask(asker: Asker, modes: Sequence[str] | None) -> dict[str, list[Trace]]:
    chosen = asker.modes(modes, MODES)
    require_gold(asker.problems, "Accuracy needs")
    return {mode: asker.ask(mode) for mode in chosen}


def _routed(asker: Asker, modes: list[str], options: DepthOptions) -> tuple[str, str] | None:
    """The one-pass mode and the thinking mode that a router chooses between."""
    quick = [mode for mode in modes if asker.mode(mode).one_pass]
    slow = [mode for mode in modes if mode not in quick]
    return (quick[0], slow[0]) if options.routing and quick and slow else None


def requests(asker: Asker, modes: Sequence[str] | None, options: DepthOptions) -> list[ReadRequest]:
    """Routing's readers, for a replay that other analyses share."""
    traces = _ask(asker, modes)
    routed = _routed(asker, list(traces), options)
    return [_confidence_request(asker, trace) for trace in traces[routed[0]]] if routed else []


def measure(asker: Asker, modes: Sequence[str] | None, options: DepthOptions) -> Readings:
    """Accuracy needs only the traces. The tables are for the one-pass chains, the margin, the controls and routing."""
    traces = _ask(asker, modes)
    modes = list(traces)
    one_pass = [mode for mode in modes if asker.mode(mode).one_pass]
    routed = _routed(asker, modes, options)

    tables = {}
    if options.controls:
        tables["answers"] = stacked(_score_golds(asker, traces[mode]) for mode in one_pass)
        for mode in modes:
            for wording in usable_wordings(asker, mode, options.wordings)[1:]:
                asker.ask(mode, wording=wording)  # the traces are the readings, and the asker keeps them
    if routed:
        tables["confidence"] = _read_confidence(asker, traces[routed[0]])
    # Taken before the originals are asked, since a later run would take those for problems.
    reported = list(asker.made.values())
    tables["originals"] = _ask_originals(asker, traces, modes if options.controls else one_pass)
    plan = plan_chains(asker, one_pass, options)
    tables["chains"] = stacked(_ask_chains(plan, mode, options) for mode in one_pass)

    golds = [problem.answer for problem in asker.problems]
    facts = {
        "modes": modes,
        "one_pass": one_pass,
        "routed": routed,
        "wordings": options.wordings if options.controls else 1,
        "given": bool(asker.given),
        "one_token_answers": np.mean([len(asker.model.vocabulary.encode(gold)) == 1 for gold in golds]),
        "chains": plan.facts,
    }
    return Readings(tables, facts, reported)


def _ask_chains(plan: ChainPlan, mode: str, options: DepthOptions) -> pd.DataFrame:
    """The rows of `chain_rows`, with each one's `trace`. Under `controls` they have the scores of `_score_golds`."""
    tables = []
    with plan.asker.model.sharing():
        for form, problems in plan.problems.items():
            traces = ask_in_wordings(plan.asker, mode, problems, options.wordings, _LABELS[form])
            if not traces:
                continue
            rows = chain_rows(traces, form).assign(trace=[saved_trace(trace) for trace in traces])
            tables.append(rows.join(_score_golds(plan.asker, traces)[_SCORES]) if options.controls else rows)
    return stacked(tables)


def _score_golds(asker: Asker, traces: list[Trace]) -> pd.DataFrame:
    """A row for each one-pass trace, with log-probabilities in nats. `gold` and `other` are the problem's answer and
    its twin's, after the problem. `twin_gold` and `twin_other` are the twin's answer and the problem's, after the
    twin. A problem with no twin has only the first."""

    def work(unit: list[Trace]) -> list[list[float]]:
        cuts = []
        answers = []
        for trace in unit:
            twin = trace.problem.twin
            # The tokens that the mode wrote itself, such as filler, come before the answer.
            lead = trace.output_ids[: len(trace.forced)]
            cuts.append(Cut(replace(trace, output_ids=lead), len(lead)))
            answers.append([trace.gold, twin.answer] if twin else [trace.gold])
            if twin:
                cuts.append(
                    Cut(replace(asker.prompt(trace.mode, twin, trace.wording).trace, output_ids=lead), len(lead))
                )
                answers.append([twin.answer, trace.gold])
        scored = iter(score_answers(asker.model, cuts, answers, asking=asker.asking, as_choices=True))
        return [[*next(scored), *next(scored)] if trace.problem.twin else [*next(scored)] for trace in unit]

    def key(trace: Trace) -> object:
        twin = trace.problem.twin
        return identity(trace), twin and (asker.prompt(trace.mode, twin, trace.wording).trace.ids, twin.answer)

    logprobs = pd.DataFrame(asker.each("Scoring answers", traces, key, work)).reindex(columns=range(4))
    logprobs.columns = _SCORES
    return about(traces).join(logprobs)


def _ask_originals(asker: Asker, traces: dict[str, list[Trace]], modes: list[str]) -> pd.DataFrame:
    """A row for each trace of a perturbed problem: whether it was right, and whether that of its `original` was."""
    originals = [problem.twin for problem in asker.problems if problem.twin and problem.perturbed]
    if asker.given or not originals:
        return pd.DataFrame()
    tables = []
    for mode in modes:
        perturbed = [trace for trace in traces[mode] if trace.problem.twin and trace.problem.perturbed]
        answered = asker.ask(mode, originals)
        table = about(perturbed).assign(perturbed=rightness(perturbed), original=rightness(answered))
        tables.append(table.assign(trace=[saved_trace(trace) for trace in answered]))
    return stacked(tables)


def _confidence_request(asker: Asker, trace: Trace) -> ReadRequest:
    layout = Layout(asker.model.vocabulary, trace)
    readers = [
        Reader("logits", token_logprob, positions=predicting(layout.answer)),
        Reader("resid_post", layers=2 * asker.model.n_layers // 3, positions=[layout.answering]),
    ]

    def keep(logprobs: Reading, residual: Reading) -> Arrays:
        confidence = float(logprobs.values.sum()) if logprobs.positions else _NO_ANSWER
        return {"confidence": np.array(confidence), "residual": residual.values[0, 0].numpy()}

    return ReadRequest(trace, asker.key("confidence", identity(trace)), readers, keep)


def _read_confidence(asker: Asker, traces: list[Trace]) -> pd.DataFrame:
    """A row for each trace: the log-probability of its own answer at that `span`, and the `residual` two thirds of the
    way up as it answers."""
    saved = read(asker, "Reading confidence", [_confidence_request(asker, trace) for trace in traces])
    return about(traces).assign(
        confidence=[float(kept["confidence"]) for kept in saved],
        span=[str(trace.answer_span) for trace in traces],
        residual=[kept["residual"] for kept in saved],
    )
