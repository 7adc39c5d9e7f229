"""Read the distribution before every token of every mode, and force answers along the traces of the main one."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice, product
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float
from scipy.special import softmax
from scipy.stats import entropy
from torch import Tensor

from probes import Reader
from probes.analysis.common import identity, replayed_tokens, spread, working_part
from probes.analysis.planning import reasoning_first
from probes.analysis.replays import Arrays, ReadRequest, read, settling_request
from probes.analysis.tidy import stacked
from probes.methods import Layout, Logits, Sampling, Vocabulary, Where, entropy_of, locate_numbers, token_logprob
from probes.methods.cuts import Cut, step_ends
from probes.methods.forcing import answer_call, has_room, score_answers, write_answers
from probes.modes.asker import Asker
from probes.records import AwaitsMerge, ProbesError, Readings, Trace
from probes.records.trace import THOUGHT
from probes.text.spelling import answer_key
from probes.text.steps import DELIMITERS, Unit

from . import MODES, EntropyOptions

_ALTERNATIVES = 5
_MEASURES = ("entropy", "logprob", "p_delimiter")
_SAMPLES = 8
_MOST_CUTS = 32
_ROUNDING = 0.05
"""How far past 1 a token's listed probabilities may add up, as half precision and short decimals make them."""


def _ask(asker: Asker, modes: Sequence[str] | None) -> dict[str, list[Trace]]:
    """The main mode comes first."""
    chosen = reasoning_first(asker, asker.modes(modes, MODES))
    traces = {}
    for mode in chosen:
        traces[mode] = [trace for trace in asker.ask(mode) if trace.output_ids]
    if not any(traces.values()):
        raise ProbesError("Every trace is empty, so there is no entropy to read.")
    return traces


def requests(asker: Asker, modes: Sequence[str] | None, options: EntropyOptions) -> list[ReadRequest]:
    """The readers of tokens and the searches for settling, for a replay that other analyses share."""
    traces = _ask(asker, modes)
    main, *_ = traces
    found = [token_request(asker, trace, options.unit) for trace in chain(*traces.values())]
    if options.settles and not asker.mode(main).one_pass:
        with suppress(AwaitsMerge):  # a shard still reads its tokens
            found += [request for request, _ in _searches(asker, traces[main], options)]
    return found


def _to_force(asker: Asker, traces: list[Trace], options: EntropyOptions) -> list[Trace]:
    usable = [trace for trace in traces if has_room(asker.model, trace)]
    if not options.forced_n:
        return usable
    asker.store.pool()  # they are chosen among all the problems
    return spread([trace for trace in usable if not trace.cut_off], options.forced_n)


def measure(asker: Asker, modes: Sequence[str] | None, options: EntropyOptions) -> Readings:
    """The tables are `tokens`, and where they are asked for, `forced`, `settling` and `settling_answers`."""
    traces = _ask(asker, modes)
    main, *_ = traces
    one_pass = [mode for mode in traces if asker.mode(mode).one_pass]
    part = working_part(traces[main])
    settles = options.settles and main not in one_pass

    read(asker, "Reading entropy", requests(asker, modes, options))
    tables = {"tokens": read_tokens(asker, list(chain(*traces.values())), options.unit)}
    if options.controls and main not in one_pass:
        tables["forced"] = _force_along(asker, _to_force(asker, traces[main], options), options.unit, part)
    if settles:
        tables["settling"], tables["settling_answers"] = _settling(asker, traces[main], options)
    facts = {"modes": list(traces), "one_pass": one_pass, "unit": options.unit, "settles": settles}
    return Readings(tables, facts | {"model": asker.model.name})


@lru_cache(maxsize=1)
def _delimiters(vocabulary: Vocabulary, size: int, unit: Unit) -> list[int]:
    """The ids that can end a step. A tokenizer may have more tokens than the `size` of the logits."""
    pattern = re.compile(DELIMITERS[unit])
    return [token for token, piece in enumerate(vocabulary.every_piece[:size]) if pattern.search(piece)]


def _reduce(delimiters: list[int], logits: Logits, at: Where) -> Float[Tensor, "position value"]:
    """Each of `_MEASURES`, then the likeliest tokens, then their probabilities."""
    logprobs = logits.log_softmax(-1)
    of_delimiters = logprobs[:, delimiters].exp().sum(-1)
    measures = torch.stack([entropy_of(logits), token_logprob(logits, at), of_delimiters], dim=1)
    likeliest = logprobs.topk(_ALTERNATIVES)
    return torch.cat([measures, likeliest.indices.float(), likeliest.values.exp()], dim=1)


def token_request(asker: Asker, trace: Trace, unit: Unit) -> ReadRequest:
    """Reduces the logits before each output token inside the hook, so that none are held."""
    delimiters = _delimiters(asker.model.vocabulary, asker.model.config.vocab_size, unit)
    reader = Reader("logits", partial(_reduce, delimiters), positions="predicting")
    key = asker.key("entropy", identity(trace), unit)
    return ReadRequest(trace, key, [reader], lambda reading: {"values": reading.values[0].numpy()})


def read_tokens(asker: Asker, traces: Sequence[Trace], unit: Unit) -> pd.DataFrame:
    """A row for each output token. Those that the mode wrote have no measures: the model never chose them."""
    saved = read(asker, "Reading entropy", [token_request(asker, trace, unit) for trace in traces])
    return stacked(_rows(asker, trace, kept) for trace, kept in zip(traces, saved, strict=True))


def _rows(asker: Asker, trace: Trace, kept: Arrays) -> pd.DataFrame:
    layout = Layout(asker.model.vocabulary, trace)
    numbers = locate_numbers(layout, asker.mode(trace.mode).one_pass)
    positions = np.arange(len(trace.output_ids))
    spelled = asker.model.vocabulary.every_piece

    def spell(tokens: Sequence[int]) -> list[str]:
        # The logits may be wider than the tokenizer, too.
        return [spelled[token] if token < len(spelled) else "" for token in tokens]

    def among(ranges: list[range]) -> Bool[np.ndarray, "token"]:
        return np.isin(len(trace.prompt_ids) + positions, list(chain(*ranges)))

    measures, alternatives, probabilities = np.hsplit(kept["values"].astype(float), [len(_MEASURES), -_ALTERNATIVES])
    measures[list(trace.forced)] = np.nan
    return pd.DataFrame(
        {
            "id": trace.id,
            "mode": trace.mode,
            "position": positions,
            "token": layout.output_pieces,
            "token_id": trace.output_ids,
            **dict(zip(_MEASURES, measures.T, strict=True)),
            "alternatives": [spell(tokens) for tokens in alternatives.astype(int)],
            "probabilities": list(probabilities),
            "result": among(numbers.results),
            "restated": among(numbers.restatements),
            "answer": among([layout.answer]),
        }
    )


def _ends(asker: Asker, trace: Trace, unit: Unit, part: str) -> list[int]:
    """A thinking model may skip its thought, which then has no steps."""
    return step_ends(asker.model, trace, unit, part) if part != THOUGHT or trace.thought_end else [0]


def _force_along(asker: Asker, traces: list[Trace], unit: Unit, part: str) -> pd.DataFrame:
    """A row for each trace and cut, where `end` counts the output tokens that are kept. There is a cut before any
    step, and one after each. A long trace is cut at even intervals, counted back from its last step."""
    ends = {}
    for trace in traces:
        _, *after_steps = _ends(asker, trace, unit, part)
        interval = max(1, math.ceil(len(after_steps) / _MOST_CUTS))
        ends[trace.id] = [0, *sorted(after_steps[::-interval])]

    def work(some: list[Trace]) -> list[Arrays]:
        cuts: list[Cut] = []
        for trace in some:
            cuts += [Cut(trace, kept) for kept in ends[trace.id]]
        rows = iter(_at_cuts(asker, cuts))
        return [{"forced": np.array(list(islice(rows, len(ends[trace.id]))))} for trace in some]

    def key(trace: Trace) -> object:
        return identity(trace), trace.id, ends[trace.id], asker.asking.seed

    tables = []
    saved = asker.each("Forcing answers", traces, key, work, size=16, tokens=replayed_tokens)
    for trace, kept in zip(traces, saved, strict=True):
        rows = pd.DataFrame({"mode": trace.mode, "id": trace.id, "end": ends[trace.id]})
        rows[["p_gold", "p_final", "answer_entropy"]] = kept["forced"]
        tables.append(rows)
    return stacked(tables)


def _at_cuts(asker: Asker, cuts: list[Cut]) -> list[list[float]]:
    """After each cut: the probability of the gold answer and of the trace's own final one, and the entropy over
    answers. Where the answers are no closed set, that is the entropy of a few sampled ones."""
    scored = score_answers(asker.model, cuts, [_candidates(asker, cut.trace) for cut in cuts], asking=asker.asking)
    closed = [cut for cut in cuts if cut.trace.problem.choices]
    choices = [cut.trace.problem.choices for cut in closed]
    of_choices = iter(score_answers(asker.model, closed, choices, asking=asker.asking, as_choices=True))
    open_cuts = [cut for cut in cuts if not cut.trace.problem.choices]
    samples = [cut._replace(sample=sample) for cut, sample in product(open_cuts, range(_SAMPLES))]
    sampled = map(answer_key, write_answers(asker.model, samples, asking=asker.asking, sampling=Sampling(1.0)))
    rows = []
    for cut, (gold, final) in zip(cuts, scored, strict=True):
        is_closed = cut.trace.problem.choices
        weights = softmax(next(of_choices)) if is_closed else list(Counter(islice(sampled, _SAMPLES)).values())
        p_gold = np.exp(gold) if cut.trace.gold else np.nan
        p_final = np.exp(final) if cut.trace.answer else np.nan
        rows.append([p_gold, p_final, entropy(weights)])
    return rows


def _candidates(asker: Asker, trace: Trace) -> list[str]:
    """The gold answer, and the trace's own. A missing one is scored as "?", and not used."""
    start, end = trace.answer_span or (0, 0)
    if not answer_call(asker, trace).in_box:
        # The trace's answer is scored as it spells it, with any currency sign or bold before it.
        start = len(trace.text[:start].rstrip("$€£¥*"))
    return [trace.gold or "?", trace.text[start:end] or "?"]


def _searches(asker: Asker, traces: list[Trace], options: EntropyOptions) -> list[tuple[ReadRequest, list[int]]]:
    """For each trace that finished its steps and gave an answer: the search for where it settles, and its step ends."""
    part = working_part(traces)
    searches = []
    for trace in _to_force(asker, traces, options):
        ends = _ends(asker, trace, options.unit, part)
        if len(ends) > 1 and trace.answer:
            searches.append((settling_request(asker, trace, ends), ends))
    return searches


def _settling(asker: Asker, traces: list[Trace], options: EntropyOptions) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each search, in which what never settles is NaN. And a row for each answer that was forced."""
    searches = _searches(asker, traces, options)
    saved = read(asker, "Finding where answers settle", [request for request, _ in searches])
    rows = []
    forced = []
    for (request, own), settled in zip(searches, saved, strict=True):
        trace = request.trace
        steps = settled["steps"]
        row: dict[str, Any] = {"mode": trace.mode, "id": trace.id, "family": trace.problem.owner}
        row |= {"verdict": trace.verdict, "steps": len(own) - 1, "tokens": own[-1]}
        row["settled_steps"] = np.nan if steps is None else steps
        row["settled_tokens"] = np.nan if steps is None else own[steps]
        rows.append(row)
        forced += [{"mode": trace.mode, "id": trace.id, **answer} for answer in settled["forced"]]
    return pd.DataFrame(rows), pd.DataFrame(forced)


def measure_without_model(given: list[Trace], options: EntropyOptions) -> Readings:
    """The table `logged` has a row for each token, with the likeliest `alternatives` and their `probabilities`."""
    traces = [trace for trace in given if trace.source.get("logprobs")]
    if not traces:
        raise ProbesError(
            "Without a model, entropy needs traces whose logs hold top_logprobs. Give a model to score them."
        )
    rows = []
    for trace in traces:
        for position, (token, likeliest) in enumerate(trace.source["logprobs"]):
            row = {"id": trace.id, "mode": trace.mode, "position": position, "token": token}
            row["alternatives"] = [text for text, _ in likeliest]
            row["probabilities"] = _probabilities([logprob for _, logprob in likeliest], trace, position)
            rows.append(row)
    facts = {"unit": options.unit, "unlogged": len(given) - len(traces)}
    return Readings({"logged": pd.DataFrame(rows)}, facts, traces)


def _probabilities(logprobs: list[Any], trace: Trace, position: int) -> Float[np.ndarray, "alternative"]:
    """A null may stand for zero or for NaN, so no bound can rest on it."""
    are_numbers = all(isinstance(logprob, int | float) and logprob <= _ROUNDING for logprob in logprobs)
    if not are_numbers or np.exp(np.array(logprobs, float)).sum() > 1 + _ROUNDING:
        raise ProbesError(
            f"Trace {trace.id}, token {position}: {logprobs!r:.60} are not log-probabilities of one distribution. "
            "Remove the row, or give a model to score the traces."
        )
    return np.exp(np.array(logprobs, float))
