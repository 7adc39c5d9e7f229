"""Forced answers: cut a chain of thought short, close it, and have the model answer at once.

This shows what the model would say if it made an early exit there. `force_answers` watches an answer form along each
trace. For other text in place of the rest, sampled answers, or the probability of any answer:

    cuts = [Cut(trace, kept) for kept in step_ends(model, trace)]
    written = write_answers(model, cuts)
    of_gold = score_answers(model, cuts, [[trace.gold]] * len(cuts))

The words that call for the answer are those of the trace's mode, so pass the `asking` that it was written with.
"""

from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import logsumexp

from probes.engine.generation.endings import Ending, Tree, can_branch, write_endings, write_in_rows
from probes.engine.generation.sampling import GREEDY, Sampling
from probes.engine.generation.scripts import Completion, Turn
from probes.engine.model.model import Model
from probes.engine.runtime.score import Branch, Ids, score
from probes.modes.asker import Asker
from probes.modes.asking import Asking
from probes.modes.closing import AnswerCall, Forced
from probes.modes.prompts import ANSWER_CAP
from probes.records import ProbesError, Trace, digest

from .cuts import ChoosePlaces, Cut, adopted, as_places, asker_for, check_samples_differ, step_ends


def force_answers(
    model: Model, traces: Sequence[Trace], at: str | int | ChoosePlaces = "steps", *, asking: Asking | None = None
) -> pd.DataFrame:
    """Close each thought at some places, and have the model answer greedily. A trace's places share its KV cache.

    `at` is "steps", or a number of tokens between places; both run from before the first token to after the last step.
    Or it is a function of the trace that gives numbers of output tokens. The table has a row for each place: the
    trace's `id`, `problem` and `sample`, the `tokens` that were kept, the `answer`, whether that is `correct`, its
    `probability`, its `cost` in tokens, and the `entropy` of its tokens.
    """
    traces = adopted(model, traces)
    places = [_places(model, trace, at) for trace in traces]
    cuts = [Cut(trace, kept) for trace, own in zip(traces, places, strict=True) for kept in own]
    if not cuts:
        raise ProbesError("`at` gives no place in any of these traces. Give 'steps', or another function.")
    asker = asker_for(model, cuts, asking)
    _check_before_answer(model, cuts)
    trees = {row: forcing_tree(asker, traces[row], own) for row, own in enumerate(places) if own}
    write_endings(model, traces, trees)

    forced: list[Forced] = [tree.written[kept] for tree in trees.values() for kept in sorted(tree.written)]
    table = pd.DataFrame(forced_row(cut.trace, cut.kept, one) for cut, one in zip(cuts, forced, strict=True))
    if model.server and model.has_weights and not model.edits:
        answers = [[one.as_written] if one.as_written else [] for one in forced]
        logprobs = score_answers(model, cuts, answers, asking=asking)
        table["probability"] = [np.exp(own[0]) if len(own) else np.nan for own in logprobs]
    return table


def _places(model: Model, trace: Trace, at: Any) -> list[int]:
    if callable(at):
        return as_places(at(trace), trace)
    ends = step_ends(model, trace)
    if isinstance(at, str) and at == "steps":
        return ends
    if not isinstance(at, int | np.integer) or at < 1:
        raise ProbesError(f"at cannot be {at!r:.60}. Give 'steps', a number of tokens between places, or a function.")
    return [*range(0, ends[-1], at), ends[-1]]


def forcing_tree(asker: Asker, trace: Trace, places: Sequence[int]) -> Tree:
    """Once it is written, it holds a `Forced` under each place."""
    if asker.mode(trace.mode).one_pass:
        raise ProbesError(f"A trace of {trace.mode} has no thought to cut. Give traces of native, think or free.")
    call = answer_call(asker, trace)
    wave = {kept: Ending(kept, call.force, call.room) for kept in places}
    return Tree(trace, max(places), call.room, lambda written: {} if written else wave)


def forced_row(trace: Trace, kept: int, forced: Forced) -> dict[str, Any]:
    """A row of the table of `force_answers`."""
    row = {"id": trace.id, "problem": trace.problem.id, "sample": trace.sample, "tokens": kept, **forced._asdict()}
    del row["as_written"]
    return row


def has_room(model: Model, trace: Trace) -> bool:
    """Whether the context can hold a forced answer after the whole trace."""
    return len(trace.ids) + 2 * ANSWER_CAP <= model.writing_context


def write_answers(
    model: Model, cuts: Sequence[Cut], *, asking: Asking | None = None, sampling: Sampling = GREEDY
) -> list[str | None]:
    """The answer that the model writes after each cut, as the grader reads it, or None. It is stopped as soon as one
    answer is whole, so that it can't work anything out first. The cuts of one trace share its KV cache."""
    if not cuts:
        return []
    asker = asker_for(model, cuts, asking)
    _check_before_answer(model, cuts)
    check_samples_differ(cuts, sampling)

    calls = [answer_call(asker, cut.trace) for cut in cuts]
    endings = []
    by_trace: dict[int, list[int]] = defaultdict(list)
    for index, cut in enumerate(cuts):
        seed = int(digest(asker.asking.seed, cut.trace.id, cut.kept, cut.sample), 16)
        lead = calls[index].lead(cut.trace.output_ids[: cut.kept], cut.text)
        endings.append(_answer_ending(calls[index], cut.kept, lead, seed))
        by_trace[id(cut.trace)].append(index)

    def tree_of(indices: list[int]) -> Tree:
        wave = {index: endings[index] for index in indices}
        reach = max(ending.kept for ending in wave.values())
        room = max(ending.most for ending in wave.values())
        return Tree(cuts[indices[0]].trace, reach, room, lambda written: {} if written else wave)

    branching = []
    lone = []
    for indices in by_trace.values():
        tree = tree_of(indices)
        if len(indices) > 1 and can_branch(model, tree):
            branching.append(tree)
        else:
            lone += [tree_of([index]) for index in indices]
    write_endings(model, [tree.trace for tree in branching], dict(enumerate(branching)), sampling)
    write_in_rows(model, sorted(lone, key=lambda tree: min(tree.unwritten())), sampling)

    texts: dict[int, str] = {}
    for tree in (*branching, *lone):
        texts |= tree.written
    return [call.read(texts[index]).answer for index, call in enumerate(calls)]


def score_answers(
    model: Model,
    cuts: Sequence[Cut],
    answers: Sequence[Sequence[str]],
    *,
    asking: Asking | None = None,
    as_choices: bool = False,
) -> list[Float[np.ndarray, "answer"]]:
    """The log-probability, in nats, of each of `answers[i]` when it is forced after `cuts[i]`.

    It is that of the whole answer, ended: 18 gets nothing for 180 or 18.5. With `as_choices`, to begin one of a
    problem's closed set of choices is to choose it, so that one pass scores them all. The cuts of one trace share its
    KV cache. A one-pass mode has called for the answer itself, so its cuts are not closed again.
    """
    if not cuts:
        return []
    asker = asker_for(model, cuts, asking)
    _check_before_answer(model, cuts)
    if len(answers) != len(cuts) or any(isinstance(given, str) for given in answers):
        raise ProbesError(f"Give a list of answers for each of the {len(cuts)} cuts, as in [['18', '20'], ['18']].")
    traces = {id(cut.trace): cut.trace for cut in cuts}
    branches: dict[int, list[Branch]] = {name: [] for name in traces}
    counts = []
    for cut, given in zip(cuts, answers, strict=True):
        trace = cut.trace
        call = answer_call(asker, trace)
        position = len(trace.prompt_ids) + cut.kept
        is_called_for = asker.mode(trace.mode).one_pass and not cut.text
        lead = () if is_called_for else call.lead(trace.output_ids[: cut.kept], cut.text)
        if is_called_for:
            call = replace(call, is_in_prompt=True)
        context = trace.ids[:position] + lead
        ways = []
        for answer in map(str.strip, map(str, given)):
            is_choice = as_choices and trace.problem.choices
            ways.append([call.way_to_begin(context, answer)] if is_choice else call.ways_to_state(context, answer))
        branches[id(trace)].append(Branch(position, lead, list(chain(*ways))))
        counts.append([len(own) for own in ways])

    asked = {name: own for name, own in branches.items() if any(branch.answers for branch in own)}
    scored = score(model, [traces[name] for name in asked], list(asked.values())) if asked else []
    remaining = {name: chain(*of_trace) for name, of_trace in zip(asked, scored, strict=True)}
    logprobs = []
    for cut, of_cut in zip(cuts, counts, strict=True):
        logprobs.append(np.array([logsumexp(list(islice(remaining[id(cut.trace)], count))) for count in of_cut]))
    return logprobs


def answer_call(asker: Asker, trace: Trace) -> AnswerCall:
    """In the words of the trace's mode."""
    return AnswerCall(asker.model.vocabulary, asker.wording(trace), trace)


def _answer_ending(call: AnswerCall, kept: int, lead: Ids, seed: int) -> Ending:
    """An ending that puts in `lead`, and keeps the text of the model's answer."""

    def script(completion: Completion) -> Generator[Turn, None, str]:
        completion.write(lead)
        yield call.turn
        return completion.turn

    return Ending(kept, script, len(lead) + ANSWER_CAP, seed)


def _check_before_answer(model: Model, cuts: Sequence[Cut]) -> None:
    """After its own answer a model only copies it. Each trace's latest cut speaks for all of its cuts."""
    latest = {}
    for cut in sorted(cuts, key=lambda cut: cut.kept):
        latest[id(cut.trace)] = cut
    for trace, kept, *_ in latest.values():
        so_far = "".join(model.vocabulary.pieces(trace.output_ids[:kept], trace.prompt_ids))
        if trace.answer_span and len(so_far) > trace.answer_span[0]:
            raise ProbesError(
                f"The first {kept} tokens of trace {trace.id} hold its answer already. To keep all its steps, cut at "
                "step_ends(model, trace)[-1]."
            )
