"""Resampling: cut a chain of thought, put text in, and let the model go on to an answer of its own.

A step matters as far as it changes the answers that are reached from after it (Bogdan et al. 2025):

    answers = [resumed.answer for resumed in resume(model, [trace], kept, samples=100, asking=Asking(temperature=1))]
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from probes.engine.generation.sampling import Sampling
from probes.engine.generation.scripts import Completion
from probes.engine.hooks.edits import Edit
from probes.engine.model.model import Model
from probes.modes.asking import Asking
from probes.modes.basic import Turns, write_steps
from probes.modes.prompts import ANSWER_CAP, Prompt
from probes.records import ProbesError, Store, Trace, digest

from .cuts import ChoosePlaces, Cut, adopted, as_places, asker_for, check_samples_differ, step_ends


def resume(
    model: Model,
    traces: Sequence[Trace],
    at: str | int | Sequence[int] | ChoosePlaces,
    *,
    text: str = "",
    samples: int = 1,
    asking: Asking | None = None,
    edits: Sequence[Edit] = (),
) -> list[Trace]:
    """Cut each trace, put `text` in, and let the model go on, with `edits` in force. It gives graded traces, by trace,
    cut and sample, whose `source` has the id that they were `resumed_from` and the tokens `kept`.

    `at` is how many output tokens to keep: one number, one for each trace, a function of the trace that gives one or
    several, or "steps" for a cut before each step and after the last. `asking` gives the sampling and the cap.
    """
    traces = adopted(model, traces)
    if not isinstance(text, str) or not isinstance(samples, int) or samples < 1:
        raise ProbesError("resume takes one `text` for all the cuts, and a number of `samples` from 1 up.")
    cuts = []
    for trace, places in zip(traces, _places(model, traces, at), strict=True):
        for kept in places:
            cuts += [Cut(trace, kept, text, sample) for sample in range(samples)]
    if not cuts:
        raise ProbesError("`at` gives no place in any of these traces. Give 'steps', or another function.")
    continued = resample(model, cuts, asking=asking, edits=edits, cap=asking.max_tokens if asking else None)

    resumed = []
    of_problem = Counter[str]()
    for (trace, kept, _, sample), new in zip(cuts, continued, strict=True):
        # The kept tokens are the model's own, where they were so before.
        forced = tuple(index for index in new.forced if index >= kept or index in trace.forced)
        name = f"{trace.id}/cut-{kept}" + (f"/sample-{sample}" if sample else "")
        source = new.source | {"resumed_from": trace.id, "kept": kept}
        resumed.append(replace(new, id=name, sample=of_problem[trace.problem.id], forced=forced, source=source))
        of_problem[trace.problem.id] += 1
    return resumed


def _places(model: Model, traces: Sequence[Trace], at: Any) -> list[list[int]]:
    if callable(at):
        return [as_places(at(trace), trace) for trace in traces]
    if isinstance(at, str) and at == "steps":
        return [step_ends(model, trace) for trace in traces]
    is_for_each = not isinstance(at, str) and getattr(at, "ndim", isinstance(at, Sequence))
    if is_for_each and len(at) != len(traces):
        raise ProbesError(f"`at` has {len(at)} places for {len(traces)} traces. Give one for each, or a function.")
    each = at if is_for_each else [at] * len(traces)
    return [as_places(own, trace) for trace, own in zip(traces, each, strict=True)]


def resample(
    model: Model,
    cuts: Sequence[Cut],
    *,
    asking: Asking | None = None,
    sampling: Sampling | None = None,
    edits: Sequence[Edit] = (),
    cap: int | None = None,
    store: Store | None = None,
) -> list[Trace]:
    """A whole, graded trace for each cut. Its `forced` tokens are those that were kept or put in.

    The model samples as the traces' mode does, unless `sampling` is given. A mode that steps in while the model writes
    gives no help here. Unless there is a `cap` on the whole output, it has room for an answer after any cut.
    With a run's `store`, interrupted work goes on from mid-trace.
    """
    if not cuts:
        return []
    asker = asker_for(model, cuts, asking, store)
    mode, *others = dict.fromkeys(cut.trace.mode for cut in cuts)
    if others:
        raise ProbesError(f"These traces are of {mode} and of {others[0]}. Resample one mode at a time.")
    sampling = sampling or asker.sampling(mode)
    check_samples_differ(cuts, sampling)
    described = model.edited(edits).alterations
    prompts: list[Prompt] = []
    beginnings = {}
    for trace, kept, text, sample in cuts:
        ids = trace.output_ids[:kept]
        if ids and ids[-1] in model.end_ids:  # after it the model would start another text
            ids = ids[:-1]
        if text:
            ids += model.vocabulary.continuation(trace.prompt_ids + ids, text)
        prompt = asker.prompt_of(trace)
        most = cap or max(prompt.most, len(ids) + 2 * ANSWER_CAP)
        if len(ids) > most:
            raise ProbesError(f"The cut in trace {trace.id} has {len(ids)} tokens already. Raise asking.max_tokens.")
        model.check_can_write(len(trace.prompt_ids) + len(ids), f"The cut in trace {trace.id}")
        blank = replace(prompt.trace, edits=tuple(dict.fromkeys([*trace.edits, *described])))
        seed = digest(digest(trace.id, ids, asker.asking.seed), sample + 1)
        prompt = replace(prompt, trace=blank, most=most, seed=int(seed, 16), row=len(prompts))
        prompts.append(prompt)
        beginnings[id(prompt)] = ids

    def script(prompt: Prompt, completion: Completion) -> Turns:
        completion.write(beginnings[id(prompt)])
        yield from write_steps(prompt, completion)

    return replace(asker.writer(mode, edits), sampling=sampling).traces(prompts, script)
