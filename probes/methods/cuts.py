"""Places to cut a trace at, for forcing an answer or for going on. Each counts the output tokens that are kept."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from numbers import Integral
from typing import Any, NamedTuple

from probes.engine.generation.sampling import Sampling
from probes.engine.model.model import Model
from probes.modes.asker import Asker
from probes.modes.asking import Asking
from probes.records import ProbesError, Store, Trace
from probes.records.trace import REPLY, THOUGHT
from probes.text.steps import TraceStep, Unit, cut_into_steps

ChoosePlaces = Callable[[Trace], int | Iterable[int]]


class Cut(NamedTuple):
    """A place in a trace, to force an answer at or to resample from."""

    trace: Trace
    kept: int
    """How many of its output tokens to keep."""
    text: str = ""
    """What to put in place of the rest, such as filler."""
    sample: int = 0
    """Cuts that differ only in this are sampled with different seeds."""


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
    if part == THOUGHT and ends:
        ends[-1] -= _starts_the_closing_mark(trace, steps, ends[-1])
    return [0, *(end for end in dict.fromkeys(ends) if end and trace.output_ids[end - 1] not in model.end_ids)]


def _starts_the_closing_mark(trace: Trace, steps: Sequence[TraceStep], end: int) -> bool:
    """Whether the token before this place reaches past the thought, as Granite's `.</` does."""
    (step,) = [step for step in steps if step.tokens.stop == end]
    return bool(trace.text[trace.thought_end : step.span[1]].strip())


def thought_tokens(trace: Trace) -> int:
    """The output tokens up to the end of the thought, or all of them if there is none."""
    if not trace.thought_end:
        return len(trace.output_ids)
    return sum(start < trace.thought_end for start in accumulate(trace.token_lengths[:-1], initial=0))


def as_places(given: Any, trace: Trace) -> list[int]:
    """A number of tokens or several, rising."""
    given = given.tolist() if hasattr(given, "tolist") else given
    places = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(place, Integral) and not isinstance(place, bool) for place in places):
        raise ProbesError(
            f"Trace {trace.id} can't be cut at {given!r:.60}. Give 'steps', a whole number of output tokens, or a "
            "function of the trace that gives such numbers."
        )
    return sorted(set(map(int, places)))


def adopted(model: Model, traces: Sequence[Trace]) -> list[Trace]:
    """The traces with the model's ids."""
    if not isinstance(traces, Sequence) or not traces:
        raise ProbesError("Give a list of traces, from probes.ask or read_traces.")
    return model.adopt(traces)


def asker_for(model: Model, cuts: Sequence[Cut], asking: Asking | None, store: Store | None = None) -> Asker:
    """What knows the modes and wordings of these cuts' traces. A cut that is not within its trace is refused."""
    if not all(isinstance(cut, Cut) for cut in cuts):
        raise ProbesError("Give a list of cuts, as in [Cut(trace, kept)].")
    for trace, kept, *_ in cuts:
        if not trace.prompt_ids:
            raise ProbesError(f"Trace {trace.id} was made elsewhere, and has no ids. Use model.adopt(traces) first.")
        if not 0 <= kept <= len(trace.output_ids):
            raise ProbesError(
                f"Trace {trace.id} has {len(trace.output_ids)} output tokens, so it can't keep {kept}. "
                "Cut it within those, counting from the output's start."
            )
    return Asker(model, [cuts[0].trace.problem], asking, store)


def check_samples_differ(cuts: Sequence[Cut], sampling: Sampling) -> None:
    """Greedy samples would all be the same, and look like certainty."""
    places = {(id(cut.trace), cut.kept, cut.text) for cut in cuts}
    samples = {(id(cut.trace), cut.kept, cut.text, cut.sample) for cut in cuts}
    if len(samples) > len(places) and not sampling.temperature:
        raise ProbesError(
            "Greedy samples of one cut are all the same. Give a temperature, as in asking=Asking(temperature=1) "
            "for resume, or else sampling=Sampling(1.0)."
        )
