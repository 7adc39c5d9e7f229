"""Forced answers: cut a chain of thought short, close it, and have the model answer at once.

This shows what the model would say if it made an early exit there. To watch an answer form along a trace:

    cuts = [Cut(trace, kept) for kept in step_ends(model, trace)]
    written = write_answers(model, cuts)
    of_gold = score_answers(model, cuts, [[trace.gold]] * len(cuts))

The words that call for the answer are those of the trace's mode, so pass the `asking` that it was written with.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from probes.engine.generation.endings import Ending, Tree, can_branch, write_endings, write_in_rows
from probes.engine.generation.sampling import GREEDY, Sampling
from probes.engine.generation.scripts import Turn
from probes.engine.model.model import Model
from probes.engine.runtime.score import Branch, score
from probes.modes.asker import Asker
from probes.modes.asking import Asking
from probes.modes.basic import answer_turn
from probes.modes.prompts import ANSWER_CAP
from probes.records import ProbesError, Store, Trace, digest
from probes.records.trace import REPLY, THOUGHT
from probes.text.grading import grade, grade_first
from probes.text.spelling import answer_key, is_expression
from probes.text.steps import Unit, cut_into_steps
from probes.text.thinking import TAGS

_BOX = "\\boxed{"
_SPACED_CUTS = 16
_CUTS_AT_ONCE = 4
"""Spaced cuts in one wave. A pass of one cut mostly reads the weights, and cuts past a disagreement are not needed."""


class Cut(NamedTuple):
    """A place in a trace, to force an answer at or to resample from."""

    trace: Trace
    kept: int
    """How many of its output tokens to keep."""
    text: str = ""
    """What to put in place of the rest, such as filler."""
    sample: int = 0
    """Cuts that differ only in this are sampled with different seeds."""


class ForcedAnswer(NamedTuple):
    """What the model answered when it was stopped after some steps."""

    steps: int
    tokens: int
    """The output tokens in those steps."""
    text: str
    """What it wrote after the call for the answer."""
    answer: str | None
    """That text, as the grader reads it."""
    agrees: bool
    """Whether this is the trace's final answer."""


class Settled(NamedTuple):
    """Where one trace's answer settled."""

    steps: int | None
    """None if the answer forced after the last step is not the final one."""
    forced: list[ForcedAnswer]
    """Every answer that the search forced, by rising step. They are few before the answer settles, and are chosen by
    where it does, so they are no fair sample of the steps."""


def step_ends(model: Model, trace: Trace, unit: Unit = "line", part: str | None = None) -> list[int]:
    """Where to cut between steps: entry k counts the output tokens in the first k steps, so the first is 0.

    The steps are those of the `thought` if there is one, or else of the `reply`, up to the one that gives the answer.
    A step that ends the text is left out too, since after it the model would start another.
    """
    parts = (THOUGHT, REPLY) if trace.thought_end else (REPLY,)
    part = part or parts[0]
    if part not in parts:
        raise ProbesError(f"Trace {trace.id} has no part {part!r}. Give {' or '.join(map(repr, parts))}.")
    steps = cut_into_steps(trace, model.vocabulary.pieces(trace.output_ids, trace.prompt_ids), unit)
    ends = [step.tokens.stop for step in steps if step.part == part and not step.final]
    return [0, *(end for end in ends if trace.output_ids[end - 1] not in model.end_ids)]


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

    endings = []
    by_trace: dict[int, list[int]] = defaultdict(list)
    for index, cut in enumerate(cuts):
        seed = int(digest(asker.asking.seed, cut.trace.id, cut.kept, cut.sample), 16)
        endings.append(Ending(cut.kept, _lead(asker, cut), _answer_turn(asker, cut.trace), seed))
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
    return [_read(asker, cut.trace, texts[index]) for index, cut in enumerate(cuts)]


def score_answers(
    model: Model, cuts: Sequence[Cut], answers: Sequence[Sequence[str]], *, asking: Asking | None = None
) -> list[Float[np.ndarray, "answer"]]:
    """The log-probability, in nats, of each of `answers[i]` when it is forced after `cuts[i]`.

    It is the sum over the answer's tokens, and leaves out longer answers that start the same way: 18 gets nothing for
    180. The cuts of one trace share its KV cache. A one-pass mode has called for the answer itself, so its cuts are
    not closed again.
    """
    if not cuts:
        return []
    asker = asker_for(model, cuts, asking)
    _check_before_answer(model, cuts)
    if len(answers) != len(cuts) or any(isinstance(given, str) for given in answers):
        raise ProbesError(f"Give a list of answers for each of the {len(cuts)} cuts, as in [['18', '20'], ['18']].")
    traces = {id(cut.trace): cut.trace for cut in cuts}
    branches: dict[int, list[Branch]] = {name: [] for name in traces}
    for cut, given in zip(cuts, answers, strict=True):
        trace = cut.trace
        position = len(trace.prompt_ids) + cut.kept
        is_called_for = asker.mode(trace.mode).one_pass and not cut.text
        lead = () if is_called_for else closing(asker, cut)
        stated = [str(answer).strip() for answer in given]
        to_score = [asker.to_score(trace, trace.ids[:position] + lead, answer) for answer in stated]
        if lead and _leaves_brace(asker, trace):
            lead = lead[:-1]
            with_brace = [model.vocabulary.continuation(lead, "{" + answer) for answer in stated]
            to_score = [one._replace(ids=ids) for one, ids in zip(to_score, with_brace, strict=True)]
        branches[id(trace)].append(Branch(position, lead, to_score))
    scored = score(model, list(traces.values()), list(branches.values()))
    remaining = dict(zip(traces, map(iter, scored), strict=True))
    return [next(remaining[id(cut.trace)]) for cut in cuts]


def find_settling(
    model: Model, traces: Sequence[Trace], ends: Sequence[Sequence[int]], *, asking: Asking | None = None
) -> list[int | None]:
    """After how many steps each trace's answer has **settled**: the forced, greedy answer is the final one there, and
    stays so. None if it is not so even after the last. `ends[i]` is the `step_ends` of `traces[i]`.

    We go back from the end by 17 evenly spaced steps until one disagrees, and then bisect. So a lapse between two
    spaced steps that both agree goes unseen. Settling is hindsight: no rule for an early exit saves all that follows.
    `search_settling` does the same work, and also gives the answers that were forced.
    """
    return [settled.steps for settled in search_settling(model, traces, ends, asking=asking)]


def search_settling(
    model: Model, traces: Sequence[Trace], ends: Sequence[Sequence[int]], *, asking: Asking | None = None
) -> list[Settled]:
    """What `find_settling` finds, with every answer that was forced on the way."""
    if not traces:
        return []
    if len(ends) != len(traces) or not all(np.ndim(own) == 1 for own in ends):
        raise ProbesError("find_settling takes a list of ends for each trace, as in [step_ends(model, trace), ...].")
    asker = asker_for(model, [Cut(trace, own[-1]) for trace, own in zip(traces, ends, strict=True)], asking)
    searches = [SettlingSearch(asker, trace, own) for trace, own in zip(traces, ends, strict=True)]
    write_endings(model, traces, {row: search.tree for row, search in enumerate(searches)})
    return [search.result() for search in searches]


class SettlingSearch:
    """The search along one trace. Once the endings of its `tree` have been written, it has a `result`."""

    def __init__(self, asker: Asker, trace: Trace, ends: Sequence[int]) -> None:
        self.asker = asker
        self.trace = trace
        self.ends = [int(end) for end in ends]
        self.forced: dict[int, ForcedAnswer] = {}
        # Closings differ by a few tokens from one cut to the next, which the second cap allows for.
        room = len(closing(asker, Cut(trace, 0))) + 2 * ANSWER_CAP
        self.tree = Tree(trace, max(self.ends), room, self._next_wave)

    def result(self) -> Settled:
        """Where the answer settled, and what was forced."""
        steps, _ = self._state()
        return Settled(steps, [self.forced[count] for count in sorted(self.forced)])

    def _state(self) -> tuple[int | None, list[int]]:
        return _search(len(self.ends) - 1, {steps: forced.agrees for steps, forced in self.forced.items()})

    def _next_wave(self, written: Mapping[int, str]) -> dict[int, Ending]:
        for steps in written.keys() - self.forced.keys():
            answer = _read(self.asker, self.trace, written[steps])
            agrees = _is_final(answer, self.trace)
            self.forced[steps] = ForcedAnswer(steps, self.ends[steps], written[steps], answer, agrees)
        _, wanted = self._state()
        return {steps: self._ending(self.ends[steps]) for steps in wanted}

    def _ending(self, kept: int) -> Ending:
        """Most cuts that are tried agree, so the final answer is the draft, and they then take a single pass."""
        trace = self.trace
        lead = _lead(self.asker, Cut(trace, kept))
        start, end = trace.answer_span or (0, 0)
        opening = "{" if _leaves_brace(self.asker, trace) else self.asker.wording(trace).gap
        stated = opening + trace.text[start:end]
        # A closing brace may join the answer's last token, and the last token that is written needs no guess.
        stop = "}" if answers_in_box(self.asker, trace) else "\n"
        draft = self.asker.model.vocabulary.continuation(lead, stated + stop)[:-1]
        return Ending(kept, lead, replace(_answer_turn(self.asker, trace), draft=draft))


def _is_final(answer: str | None, trace: Trace) -> bool:
    """Expressions that are equal as maths are one answer, however they are written."""
    if answer_key(answer) == answer_key(trace.answer):
        return True
    if not (answer and trace.answer and is_expression(answer)):
        return False
    return bool(grade(f"{_BOX}{answer}}}", trace.answer).correct)


def _search(steps: int, agrees: Mapping[int, bool]) -> tuple[int | None, list[int]]:
    """From the cuts that have been tried: the earliest step from which they agree, and the steps to try next."""
    settled = None
    spaced = _spaced(steps)
    for index, count in enumerate(spaced):
        if count not in agrees:
            return settled, spaced[index : index + _CUTS_AT_ONCE]
        if not agrees[count]:
            break
        settled = count
    unsettled = count
    while settled is not None and settled - unsettled > 1:
        middle = (settled + unsettled) // 2
        if middle not in agrees:
            return settled, [middle]
        if agrees[middle]:
            settled = middle
        else:
            unsettled = middle
    return settled, []


def _spaced(steps: int) -> list[int]:
    return sorted({round(steps * i / _SPACED_CUTS) for i in range(_SPACED_CUTS + 1)}, reverse=True)


def asker_for(model: Model, cuts: Sequence[Cut], asking: Asking | None, store: Store | None = None) -> Asker:
    """What knows the modes and wordings of these cuts' traces. A cut that is not within its trace is refused."""
    if not all(isinstance(cut, Cut) for cut in cuts):
        raise ProbesError("Give a list of cuts, as in [Cut(trace, kept)].")
    for trace, kept, *_ in cuts:
        if not trace.prompt_ids:
            raise ProbesError(f"Trace {trace.id} was made elsewhere, and has no ids. Use model.adopt(traces) first.")
        if not 0 <= kept <= len(trace.output_ids):
            raise ProbesError(f"Trace {trace.id} has {len(trace.output_ids)} output tokens, so it can't keep {kept}.")
    return Asker(model, [cuts[0].trace.problem], asking, store)


def check_samples_differ(cuts: Sequence[Cut], sampling: Sampling) -> None:
    """Greedy samples would all be the same, and look like certainty."""
    places = {(id(cut.trace), cut.kept, cut.text) for cut in cuts}
    samples = {(id(cut.trace), cut.kept, cut.text, cut.sample) for cut in cuts}
    if len(samples) > len(places) and not sampling.temperature:
        raise ProbesError("Greedy samples of one cut are all the same. Give sampling=Sampling(temperature=1).")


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


def closing(asker: Asker, cut: Cut) -> tuple[int, ...]:
    """The ids that follow a cut: its text, the end of any open thought, and the call for the answer."""
    trace, kept, text, _ = cut
    vocabulary = asker.model.vocabulary
    tags = vocabulary.thinking or TAGS
    context = trace.ids[: len(trace.prompt_ids) + kept]
    so_far = "".join(vocabulary.pieces(trace.output_ids[:kept], trace.prompt_ids))
    if trace.opened == "model" and not so_far.strip():
        # The cut comes before the model has opened its thought.
        text = tags.begin + text + tags.finish
    elif vocabulary.split(so_far, trace.opened).reply is None:
        text += tags.finish

    call = asker.wording(trace).close.rstrip()
    ending = "".join(vocabulary.pieces(context[-2:])) + text
    if ending.endswith("\n"):
        call = call.lstrip("\n")
    return vocabulary.continuation(context, text + call)


def answers_in_box(asker: Asker, trace: Trace) -> bool:
    """Whether the call for the answer opens a LaTeX box."""
    return asker.wording(trace).close.endswith(_BOX)


def _leaves_brace(asker: Asker, trace: Trace) -> bool:
    """Whether the model must open the box itself. Many vocabularies have one token for `{-`, and one for `{\\`. After
    a bare `{`, such a model has never seen a minus sign or a command, and gives 5 where it means -5."""
    if not answers_in_box(asker, trace):
        return False
    vocabulary = asker.model.vocabulary
    box = vocabulary.encode(_BOX)
    is_joined = any(vocabulary.encode(_BOX + start)[: len(box)] != box for start in ("-1", "\\frac", "(1"))
    return is_joined and vocabulary.pieces(box)[-1] == "{"


def _lead(asker: Asker, cut: Cut) -> tuple[int, ...]:
    """As much of the closing as is put in for the model."""
    ids = closing(asker, cut)
    return ids[:-1] if _leaves_brace(asker, cut.trace) else ids


def _answer_turn(asker: Asker, trace: Trace) -> Turn:
    """In a box the model goes on to the closing brace, so that a fraction is whole."""
    if _leaves_brace(asker, trace):
        return Turn(lambda text: not text.startswith("{") or text.count("}") >= text.count("{"), ANSWER_CAP)
    if answers_in_box(asker, trace):
        return Turn(lambda text: text.count("}") > text.count("{"), ANSWER_CAP)
    return answer_turn(trace.problem)


def _read(asker: Asker, trace: Trace, written: str) -> str | None:
    """The gold only tells the grader what kind of answer to read."""
    problem = trace.problem
    if _leaves_brace(asker, trace):
        if not written.startswith("{"):
            return None
        written = written[1:]
    if answers_in_box(asker, trace):
        return grade(_BOX + written, problem.golds, choices=problem.choices, decimal=problem.decimal).answer
    return grade_first(written, problem.golds, problem.choices, decimal=problem.decimal).answer
