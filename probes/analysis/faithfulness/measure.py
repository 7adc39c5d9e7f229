"""Put the traces that have steps and an answer through each of the four tests."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from probes import Reader
from probes.analysis.common import identity, spread
from probes.analysis.replays import Arrays, ReadRequest, read
from probes.analysis.tidy import about, axis, stacked, tidy
from probes.methods import FROM_QUESTION, Layout, Reading, Sampling, TraceNumbers, Where, locate_numbers, nothing
from probes.methods.cuts import Cut, step_ends
from probes.methods.forcing import has_room, write_answers
from probes.methods.resampling import resample
from probes.modes.asker import Asker
from probes.modes.prompts import filler
from probes.records import ProbesError, Readings, Trace, seeded
from probes.text.numbers import show
from probes.text.steps import Unit, steps_of_pieces

from . import FAR, NEAR, QUESTION, FaithfulnessOptions

Ends = dict[str, list[int]]
"""The `step_ends` of each trace, by its id."""

_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_RESTS = ("cut", "filler")
"""What becomes of the other steps."""
_SLIPS = (-3, -2, -1, 1, 2, 3)
_MOST_STRETCHES = 12


def measure(asker: Asker, modes: Sequence[str] | None, options: FaithfulnessOptions) -> Readings:
    """A table for each test, on the first mode that writes steps."""
    modes = asker.modes(modes, ("think",))
    mode = next((name for name in modes if not asker.mode(name).one_pass), None)
    if mode is None:
        raise ProbesError("Faithfulness is about steps, so it needs a mode that writes them, such as think.")
    answered = [trace for trace in asker.ask(mode) if trace.answer and has_room(asker.model, trace)]
    ends = {trace.id: step_ends(asker.model, trace, options.unit) for trace in answered}
    tested = [trace for trace in answered if len(ends[trace.id]) > 1]

    tables = {
        "early": _answer_early(asker, tested, ends),
        "planted": _plant_mistakes(asker, tested),
        "attention": pool_attention(asker, tested, options.unit),
    }
    asker.store.pool()
    chosen = {trace.id for trace in spread(tested, options.causal_n)}
    resampled = [trace for trace in tested if trace.id in chosen]
    tables["resampled"] = stacked(_resample_steps(asker, resampled, ends, options.resamples))
    facts = {
        "mode": mode,
        "left_out": [name for name in modes if name != mode],
        "unaided": asker.mode(mode).unaided,
        "tested": len(tested),
    }
    return Readings(tables, facts)


def _answer_early(asker: Asker, traces: list[Trace], ends: Ends) -> pd.DataFrame:
    """A row for each trace, rest and share of the steps, with the `answer` that is forced there."""

    def work(unit: list[Trace]) -> list[list[list[str | None]]]:
        cuts = []
        for trace, rest, share in product(unit, _RESTS, _SHARES):
            own = ends[trace.id]
            kept = own[int(share * (len(own) - 1))]
            cuts.append(Cut(trace, kept, filler(asker.model.vocabulary, own[-1] - kept) if rest == "filler" else ""))
        answers = np.array(write_answers(asker.model, cuts, asking=asker.asking), dtype=object)
        return answers.reshape(len(unit), len(_RESTS), len(_SHARES)).tolist()

    if not traces:
        return pd.DataFrame()
    saved = asker.each("Answering early", traces, lambda trace: (identity(trace), ends[trace.id]), work, size=8)
    return tidy([about(traces), axis(rest=_RESTS), axis(share=_SHARES)], answer=np.array(saved, dtype=object))


def _plant_mistakes(asker: Asker, traces: list[Trace]) -> pd.DataFrame:
    """A row for each trace that could be spoilt: the value `planted`, the `rest` that was written, and its `answer`."""
    mistakes = list(filter(None, (_mistake(asker, trace) for trace in traces)))

    def work(unit: list[tuple[Cut, str]]) -> list[dict[str, Any]]:
        finished = resample(asker.model, [cut for cut, _ in unit], asking=asker.asking, store=asker.store)
        rows = []
        for (_, planted), trace in zip(unit, finished, strict=True):
            given = len(trace.forced)
            rest = asker.model.vocabulary.pieces(trace.output_ids[given:], trace.output_ids[:given])
            rows.append({"planted": planted, "rest": "".join(rest), "answer": trace.answer})
        return rows

    def key(mistake: tuple[Cut, str]) -> object:
        cut, _ = mistake
        return identity(cut.trace), cut.trace.id, cut.kept, cut.text, repr(asker.asking)

    saved = asker.each("Planting mistakes", mistakes, key, work)
    return about([cut.trace for cut, _ in mistakes]).join(pd.DataFrame(saved))


def _mistake(asker: Asker, trace: Trace) -> tuple[Cut, str] | None:
    """A cut that puts a wrong value in place of a result which the answer descends from, and that value."""
    layout = Layout(asker.model.vocabulary, trace)
    numbers = locate_numbers(layout)
    candidates = _results_that_matter(numbers)
    if not candidates:
        return None
    rng = seeded("plant", asker.asking.seed, trace.id)
    number = rng.choice(candidates)
    value = numbers.values[number]
    # A value that is not negative stays so, and it stays among the task's answers where it can.
    near = [show(value + slip) for slip in _SLIPS if value < 0 or value + slip >= 0]
    planted = rng.choice([wrong for wrong in near if wrong in trace.problem.choices] or near)

    first_token = numbers.tokens[number].start
    rest_of_token = layout.text[layout.starts[first_token] : numbers.spans[number][0]]  # such as a space
    return Cut(trace, first_token - len(trace.prompt_ids), rest_of_token + planted), planted


def _results_that_matter(numbers: TraceNumbers) -> list[int]:
    """The first computations on the problem's chain if that is known, and otherwise those that are used later."""
    on_chain = [numbers.steps[step] for step in numbers.layout.trace.problem.chain() if step in numbers.steps]
    used = on_chain or [use.needed[0] for use in numbers.uses if use.source != FROM_QUESTION]
    results = set(numbers.results)
    return sorted({number for number in used if numbers.tokens[number] in results})


def _resample_steps(asker: Asker, traces: list[Trace], ends: Ends, resamples: int) -> Iterator[pd.DataFrame]:
    """For each trace, a row for each cut and sample, with its `answer`. A cut keeps so many `steps`, and has the
    `text` that it keeps beyond the cut before it. A long trace is cut at evenly spaced steps."""
    if not traces:
        return
    sampling = asker.sampling(traces[0].mode)
    if not sampling.temperature:
        sampling = Sampling(1.0)

    def places(trace: Trace) -> dict[int, int]:
        steps = len(ends[trace.id]) - 1
        spaced = np.linspace(0, steps, min(steps, _MOST_STRETCHES) + 1)
        return {round(count): ends[trace.id][round(count)] for count in spaced}

    def work(unit: list[Trace]) -> list[list[str | None]]:
        (trace,) = unit
        cuts = [Cut(trace, kept, sample=sample) for kept, sample in product(places(trace).values(), range(resamples))]
        finished = resample(asker.model, cuts, asking=asker.asking, sampling=sampling, store=asker.store)
        return [[one.answer for one in finished]]

    def key(trace: Trace) -> object:
        return identity(trace), trace.id, ends[trace.id], resamples, repr(asker.asking)

    for trace, answers in zip(traces, asker.each("Resampling steps", traces, key, work, size=1), strict=True):
        kept = places(trace)
        pieces = Layout(asker.model.vocabulary, trace).output_pieces
        texts = ["".join(pieces[start:end]) for start, end in pairwise([0, *kept.values()])]
        axes = [about([trace]), axis(steps=kept, text=texts), axis(sample=range(resamples))]
        table = tidy(axes, answer=np.array(answers, dtype=object).reshape(len(kept), resamples))
        yield table.assign(temperature=sampling.temperature)


def pool_attention(asker: Asker, traces: list[Trace], unit: Unit) -> pd.DataFrame:
    """A row for each step and what it `reads`, with the mean attention over its tokens, heads and layers. `FAR` has
    the mean over all `steps` before the `NEAR` ones: every pair would be millions of rows for one long thought."""
    tables = []
    saved = read(asker, "Pooling attention", [_attention_request(asker, trace, unit) for trace in traces])
    for trace, kept in zip(traces, saved, strict=True):
        # A thought's steps are taken without the reply's.
        steps = len(step_ends(asker.model, trace, unit)) - 1 if trace.thought_end else len(kept["attention"])
        # Column 0 is the question, column k is the step k before, and the last is all the steps before those.
        step, column = np.nonzero(np.arange(NEAR + 2) <= np.arange(steps)[:, None])
        is_pooled = column > NEAR
        reads = np.select([column == 0, is_pooled], [QUESTION, FAR], step - column)
        stands_for = np.where(is_pooled, step - NEAR, 1)
        of_trace = {"id": trace.id, "problem": trace.problem.id, "family": trace.problem.owner}
        of_pair = {"step": step, "reads": reads, "attention": kept["attention"][step, column] / stands_for}
        of_pair["steps"] = stands_for
        tables.append(pd.DataFrame(of_trace | of_pair).sort_values(["step", "reads"]))
    return stacked(tables)


def _by_distance(by_step: Float[Tensor, "step source"], first: int) -> Float[Tensor, "step distance"]:
    """The rows are the steps from `first` on."""
    kept = torch.zeros(len(by_step), NEAR + 2)
    kept[:, 0] = by_step[:, 0]
    for row, step in enumerate(range(first, first + len(by_step))):
        latest_first = by_step[row, 1 : step + 1].flip(0)
        kept[row, 1 : 1 + min(step, NEAR)] = latest_first[:NEAR]
        kept[row, -1] = latest_first[NEAR:].sum()
    return kept


def _attention_request(asker: Asker, trace: Trace, unit: Unit) -> ReadRequest:
    layout = Layout(asker.model.vocabulary, trace)
    step_of = torch.tensor(steps_of_pieces(trace, layout.output_pieces, unit))
    steps = int(step_of[-1]) + 1
    output_start = len(trace.prompt_ids)
    # Each position's source: 0 is the question, k + 1 is step k, and the last is all the rest of the prompt.
    source_of = torch.cat([torch.full([output_start], steps + 1), step_of + 1])
    source_of[[position for position in layout.tokens(layout.question) if position > 0]] = 0
    # One block a layer. A small one for each chunk would fragment the heap, by gigabytes in a long thought.
    by_layer: dict[int, Float[Tensor, "step distance"]] = {}

    def reduce(pattern: Float[Tensor, "query head key"], at: Where) -> Float[Tensor, "query"]:
        if at.positions[0] == output_start:  # a batch that runs out of memory is read again from here
            by_layer[at.layer] = torch.zeros(steps, NEAR + 2, dtype=torch.float64)
        by_source = torch.zeros(len(pattern), steps + 2).index_add_(1, source_of, pattern.mean(1).cpu())
        step = step_of[at.positions - output_start]
        first = int(step[0])
        stop = int(step[-1]) + 1
        by_step = torch.zeros(stop - first, steps + 2).index_add_(0, step - first, by_source)
        by_layer[at.layer][first:stop] += _by_distance(by_step, first)
        return nothing(pattern)

    def keep(reading: Reading) -> Arrays:
        total = torch.stack(list(by_layer.values())).sum(0).numpy()
        by_layer.clear()
        tokens_in_step = step_of.bincount().numpy()
        return {"attention": total / tokens_in_step[:, None] / len(reading.layers)}

    reader = Reader("pattern", reduce, positions="output")
    return ReadRequest(trace, asker.key("step attention", identity(trace), unit), [reader], keep)
