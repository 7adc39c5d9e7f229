"""Choose heads on some worked chains, test them on others, and see whether they track in the model's own traces."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

import pandas as pd

from probes.analysis.common import FEWEST, held_out, is_held_out, spread
from probes.analysis.replays import ReadRequest
from probes.analysis.tidy import stacked
from probes.methods import TraceNumbers, untrained
from probes.modes.asker import Asker
from probes.records import Readings, Trace

from . import HeadsOptions
from .chains import WorkedChains, worked_chains
from .measure_ablation import FEW, Ablator
from .measure_copying import induction_scores, with_words
from .measure_examples import read_attention, read_example
from .measure_patching import pairs_at_uses, patch_heads
from .measure_tracking import Scoring, count_uses, heads_of, numbers_of
from .plan import EXTRAS_N, OWN_TOKENS, OWN_TRACES, SCORED, modes_of, sizes
from .rule import leaders, named
from .saved import CHAINS, chain_rows
from .scores import NUMBERS, RANDOM_WEIGHTS, WORDS, Scores, ranked
from .sets import TOP, head_sets

_SHOWN_HEADS = 4


def _own_scorings(asker: Asker, modes: Sequence[str] | None, options: HeadsOptions) -> dict[str, Scoring]:
    """Of the model's own traces by mode, with the main one first."""
    chosen = modes_of(asker, modes)
    traces = {mode: asker.ask(mode) for mode in (chosen if options.controls else chosen[:1])}
    # Traces and heads are chosen across all the problems.
    asker.store.pool()
    scorings = {}
    for mode, asked in traces.items():
        numbers = numbers_of(asker, asked) if options.controls else _a_handful(asker, asked)
        scorings[mode] = Scoring(asker, numbers, matched=False)
    return scorings


def _a_handful(asker: Asker, traces: list[Trace]) -> list[TraceNumbers]:
    """The openings of the first few traces that have a use there, or else of the first, which has nothing to score."""
    openings = (_opening(asker, trace) for trace in spread(traces))
    return list(islice(filter(count_uses, openings), OWN_TRACES)) or [_opening(asker, traces[0])]


def _opening(asker: Asker, trace: Trace) -> TraceNumbers:
    """A replay stops at the last use."""
    (numbers,) = numbers_of(asker, [trace])
    end = len(trace.prompt_ids) + OWN_TOKENS
    return replace(numbers, uses=[use for use in numbers.uses if numbers.query(use) < end])


def requests(asker: Asker, modes: Sequence[str] | None, options: HeadsOptions) -> list[ReadRequest]:
    """The readers of attention, which a study serves in one replay with those of other analyses."""
    return list(chain(*(scoring.requests for scoring in _own_scorings(asker, modes, options).values())))


def measure(asker: Asker, modes: Sequence[str] | None, options: HeadsOptions) -> Readings:
    """The table `scores` has the model's own traces under their modes, and the worked chains under `CHAINS`."""
    own = _own_scorings(asker, modes, options)
    mode, *_ = own
    heads = heads_of(asker.model)
    facts = {"modes": list(own), "top": options.top, "controls": False, "heads": heads.shape, "chains": None}
    readings = Readings(facts=facts | {"left_after_matching": {}}, traces=list(asker.made.values()))
    readings.tables["scores"] = stacked(scoring.read(f"Scoring heads in {name}") for name, scoring in own.items())

    with asker.model.sharing():
        order = _measure_chains(worked_chains(asker, mode), options, readings)
    own_scores = Scores.of(readings, mode)
    order = order or own_scores.best_first("score", ~held_out(own_scores.traces))
    if own_scores.count("score"):
        readings.tables |= read_attention(asker, heads.pairs(order[:_SHOWN_HEADS]), own_scores.traces)
    return readings


def _measure_chains(chains: WorkedChains, options: HeadsOptions, readings: Readings) -> list[int]:
    """Adds to the readings, and gives the heads in order. There are none if the model can't hold a chain."""
    asker = chains.asker
    facts = readings.facts
    tables = readings.tables
    size = sizes(chains, options)
    testing = chains.held_out(options.causal_n or SCORED)
    every = chains.choosing + testing
    if not every:
        return []

    traces = [numbers.layout.trace for numbers in every]
    scoring = Scoring(asker, every, weighted=options.controls)
    rows = scoring.read("Scoring heads on chains")
    scores = Scores.from_rows(rows, traces)
    order = ranked(scores, ~held_out(traces)).tolist()
    heads = named(scores)
    one_pass = asker.mode(chains.mode).one_pass
    facts["chains"] = {"one_pass": one_pass, "are_the_jobs": chains.are_the_jobs, "is_fixed": chains.is_fixed}
    facts |= {"named": heads, "tested": order[: options.top], "causal_n": size.held_out}
    facts |= {"left_after_matching": scoring.left, "controls": options.controls}
    tables["chains"] = chain_rows(traces)
    tables["examples"] = read_example(asker, heads_of(asker.model), order[: options.top], every, scores)

    scored = [rows]
    words = []
    if heads or options.controls:
        words = list(filter(None, (with_words(asker.model, numbers) for numbers in every)))
    if words:
        scored.append(Scoring(asker, words, matched=False).read("Scoring heads with words for numbers", WORDS))
    if heads and size.gets_steps_right:
        ablator = Ablator(asker, chains.choosing)
        ablated = chains.held_out(size.held_out)[: size.held_out]
        tables["need"] = ablator.named("Ablating the named heads", ablated, heads)
        tables["estimates"] = ablator.estimates(chains.choosing[-FEW:])
        tables["singles"] = ablator.singly(testing[:FEW], leaders(tables["estimates"], options.top))
    if options.controls:
        scored.append(_score_random_weights(asker, every))
        _measure_extras(asker, order, every, words, options, readings)
    tables["scores"] = stacked([tables["scores"], stacked(scored).assign(mode=CHAINS)])
    return order


def _measure_extras(
    asker: Asker,
    order: list[int],
    numbers: list[TraceNumbers],
    words: list[TraceNumbers],
    options: HeadsOptions,
    readings: Readings,
) -> None:
    """Induction scores, and the ablation and patching of the first heads in `order`, for rising numbers of them."""
    heads = heads_of(asker.model)
    most = options.causal_n or EXTRAS_N
    sets = head_sets(heads, order, options.top)
    if words:
        readings.tables["induction"] = induction_scores(asker, heads)

    def ablate(task: str, chains: list[TraceNumbers], edits: list[str]) -> pd.DataFrame:
        donors = [one for one in chains if not is_held_out(one.layout.trace.problem)]
        testing = [one for one in chains if is_held_out(one.layout.trace.problem)][:most]
        of_task = [one for one in sets if task == NUMBERS or one.kind == TOP]
        if not sets or not donors or len(testing) < FEWEST:
            return pd.DataFrame()
        return Ablator(asker, donors, task).rows(f"Ablating heads, on {task}", testing, lambda _: of_task, edits)

    on_numbers = ablate(NUMBERS, numbers, ["mean", "resample"])
    if len(on_numbers):
        readings.tables["ablation"] = stacked([on_numbers, ablate(WORDS, words, ["mean"])])
    pairs = pairs_at_uses(asker, [one.layout.trace for one in numbers])
    readings.facts["twin_pairs"] = len(pairs)
    readings.tables |= patch_heads(asker, heads, sets, pairs, most)


def _score_random_weights(asker: Asker, numbers: list[TraceNumbers]) -> pd.DataFrame:
    random_model = untrained(asker.model)
    if not random_model:
        return pd.DataFrame()
    random_asker = Asker(random_model, asker.problems, store=asker.store, stamp=asker.stamp)
    return Scoring(random_asker, numbers).read("Scoring heads with random weights", RANDOM_WEIGHTS)
