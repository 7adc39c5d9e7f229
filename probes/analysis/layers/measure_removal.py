"""Really remove blocks: choose an order greedily, score it beside others, and confirm it by writing anew."""

import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from probes import ProbesError, Problem, Reader, replay
from probes.analysis.common import accuracy, chance, in_turn, problems_of
from probes.analysis.tidy import stacked
from probes.io.rows import read_text
from probes.methods import Model, token_logprob, token_times
from probes.methods.cuts import thought_tokens
from probes.methods.divergence import SavedPass, block_influence
from probes.modes.asker import Asker
from probes.records import Trace, digest, seeded

from . import LayersOptions
from .measure_halves import Half
from .smaller import GREEDY, GROMOV, IDLE_NATS, RANDOM, SHORTGPT, change_in, is_within

CANDIDATES = 4
"""After the first block, so many of those that last cost least are tried again. A GPU tries eight times as many."""
RANDOM_ORDERS = 2
FIRST_WRITTEN = 24
"""A set that clearly fails on so many problems is not asked the rest."""

_TEXT_TOKENS = 4096
_TEXT_ROW = 512
_TIMED_TOKENS = 17
_TIMINGS = 3


class Removal(NamedTuple):
    tables: dict[str, pd.DataFrame]
    facts: dict[str, Any]
    removable: list[int]


def most_removed(n_layers: int) -> int:
    """A quarter of the blocks."""
    return min(math.ceil(n_layers / 4), n_layers - 1)


def measure_removal(
    asker: Asker, traces: dict[str, list[Trace]], main: str, choosing: Half, held_out: Half, options: LayersOptions
) -> Removal:
    """`removal_screen` has each block's removal alone, on the choosing half. `removal` has each order's sets on the
    held-out half, `rewritten` each problem that was asked again, and `smaller` a row for each model that was."""
    model = asker.model
    alone = _try(choosing, [], range(model.n_layers))
    if not alone:
        return Removal({}, {"obstacle": "family"}, [])
    order = _greedy_order(choosing, alone)
    sets = [(GREEDY, 0, sorted(order[:size])) for size in range(1, len(order) + 1)]
    sets += _baselines(choosing, len(order))
    tables = {
        "removal_screen": stacked(choosing.rows(lost, layer=layer) for layer, lost in alone.items()),
        "removal": _score(held_out, sets),
    }
    facts: dict[str, Any] = {"order": order, "mode": main, "obstacle": None}
    if main == "imported":
        return Removal(tables, facts | {"obstacle": "imported"}, [])

    # Sets are tried from the smallest, up to the first that fails. So no correction for their number is needed.
    chosen_on = {trace.problem.id for trace in choosing.traces}
    problems = in_turn(problem for problem in problems_of(traces[main]) if problem.id not in chosen_on)
    if not problems:
        return Removal(tables, facts | {"obstacle": "unsolved"}, [])
    if asker.given or model.server:
        # Those traces may be of another writer or other prompts, so the whole model is asked as the smaller ones are.
        whole = Asker(model.without([]), problems, asker.asking, asker.store, asker.stamp)
        traces = {mode: whole.ask(mode, label=" of the whole model") for mode in traces if mode != "imported"}
    is_solved = accuracy(traces[main]).low > chance(asker.problems)
    kls = tables["removal"].query("order == @GREEDY").groupby("removed")["kl"].mean()
    rewritten = []
    removable: list[int] = []
    for size in range(1, len(order) + 1):
        if not is_solved and kls[size] >= IDLE_NATS:  # at chance there is no accuracy to lose
            facts["obstacle"] = "unsolved"
            break
        rewritten.append(_write_anew(asker, traces, main, sorted(order[:size]), problems, options.tolerance))
        if not is_within(rewritten[-1], main, options.tolerance, kls[size]):
            break
        removable = sorted(order[:size])
    tables["rewritten"] = stacked(rewritten)
    tried = [sorted(order[:size]) for size in range(len(rewritten) + 1)]
    tables["smaller"] = _size_and_speed(asker, tried, held_out.traces[0], options.text)
    return Removal(tables, facts | {"removable": removable}, removable)


def _without(model: Model, layers: Sequence[int]) -> Model | None:
    """None where this family can't do without them."""
    try:
        return model.without(layers)
    except ProbesError:
        return None


def _try(half: Half, removed: list[int], candidates: Sequence[int]) -> dict[int, dict[str, Any]]:
    """The divergence when each candidate is removed too, if it can be."""
    model = half.asker.model

    @cache
    def so_far() -> SavedPass:
        return SavedPass(model.without(removed), half.traces) if removed else half.divergence.saved

    def work(unit: list[int]) -> list[dict[str, Any] | None]:
        (layer,) = unit
        smaller = _without(model, [*removed, layer])
        place = layer - sum(other < layer for other in removed)
        return [half.divergence.of(smaller, place, like=so_far())._asdict() if smaller else None]

    found = half.asker.each("Removing blocks", candidates, lambda layer: (half.key, removed, layer), work, size=1)
    return {layer: lost for layer, lost in zip(candidates, found, strict=True) if lost}


def _greedy_order(half: Half, alone: dict[int, dict[str, Any]]) -> list[int]:
    """Each next block is the one whose removal, with those before it, gives the least KL."""
    model = half.asker.model
    added = {layer: lost["kl"].mean() for layer, lost in alone.items()}
    tried = dict(added)
    order: list[int] = []
    while tried:
        best = min(tried, key=tried.__getitem__)
        order.append(best)
        del added[best]
        if len(order) == most_removed(model.n_layers):
            break
        kl_so_far = tried[best]
        candidates = sorted(added, key=added.__getitem__)[: CANDIDATES * model.work_scale]
        tried = {layer: lost["kl"].mean() for layer, lost in _try(half, sorted(order), candidates).items()}
        added |= {layer: kl - kl_so_far for layer, kl in tried.items()}
    return order


def _baselines(half: Half, most: int) -> list[tuple[str, int, list[int]]]:
    """Each with its draw. ShortGPT takes the blocks that least turn the residual. Gromov et al. take the run of blocks
    whose ends have the least angle between them. The random ones spare the first and last block, as anyone would."""
    n_layers = half.asker.model.n_layers

    def work(_: list[None]) -> list[list[list[float]]]:
        residuals = [torch.cat(half.divergence.saved.entering(layer)) for layer in range(n_layers + 1)]
        influences = [block_influence(*pair).mean().item() for pair in pairwise(residuals)]
        angles = []
        for size in range(1, most + 1):
            cosines = [1 - block_influence(*pair) for pair in zip(residuals, residuals[size:], strict=False)]
            angles.append([cosine.clamp(-1, 1).arccos().mean().item() for cosine in cosines])
        return [[influences, *angles]]

    ((influences, *angles),) = half.asker.each("Comparing residuals", [None], lambda _: (half.key, most), work)
    inner = list(range(n_layers)[1:-1] or range(n_layers))
    draws = [seeded("removal", half.asker.asking.seed, draw).sample(inner, len(inner)) for draw in range(RANDOM_ORDERS)]
    sets = []
    for size in range(1, most + 1):
        first = int(np.argmin(angles[size - 1]))
        sets.append((SHORTGPT, 0, sorted(np.argsort(influences)[:size].tolist())))
        sets.append((GROMOV, 0, list(range(first, first + size))))
        sets += [(RANDOM, draw, sorted(layers[:size])) for draw, layers in enumerate(draws)]
    return sets


def _score(half: Half, sets: list[tuple[str, int, list[int]]]) -> pd.DataFrame:
    def work(unit: list[list[int]]) -> list[dict[str, Any] | None]:
        (layers,) = unit
        smaller = _without(half.asker.model, layers)
        return [half.divergence.of(smaller, layers[0])._asdict() if smaller else None]

    every = [layers for _, _, layers in sets]
    found = half.asker.each("Scoring orders of removal", every, lambda layers: (half.key, layers), work, size=1)
    tables = []
    for (order, draw, layers), lost in zip(sets, found, strict=True):
        if lost:
            tables.append(half.rows(lost, order=order, draw=draw, removed=len(layers), layers=_spelled(layers)))
    return stacked(tables)


def _spelled(layers: Sequence[int]) -> str:
    return " ".join(map(str, layers))


def _write_anew(
    asker: Asker,
    before: dict[str, list[Trace]],
    main: str,
    layers: list[int],
    problems: list[Problem],
    tolerance: float,
) -> pd.DataFrame:
    """A row for each new trace, with the same of the whole model's under `_before`."""
    smaller = Asker(asker.model.without(layers), problems, asker.asking, asker.store, asker.stamp)

    def ask(mode: str, some: list[Problem]) -> pd.DataFrame:
        earlier = {trace.id: trace for trace in before[mode]}
        rows = []
        for trace in smaller.ask(mode, some, label=f" without {len(layers)} of its blocks"):
            if old := earlier.get(trace.id):
                row = {"removed": len(layers), "mode": mode, "id": trace.id, "family": trace.problem.owner}
                row |= {"is_same": trace.output_ids == old.output_ids, "text": trace.text}
                for suffix, one in (("", trace), ("_before", old)):
                    measures = {"right": bool(one.correct), "tokens": thought_tokens(one), "cut_off": one.cut_off}
                    row |= {name + suffix: float(value) for name, value in measures.items()}
                rows.append(row)
        return pd.DataFrame(rows)

    first = ask(main, problems[:FIRST_WRITTEN])
    if len(first) and change_in(first).high < -tolerance:
        problems = problems[:FIRST_WRITTEN]
    return stacked(ask(mode, problems) for mode in before if mode != "imported")


def _size_and_speed(asker: Asker, sets: list[list[int]], like: Trace, text: Path | None) -> pd.DataFrame:
    """For each set, the empty one first: its `parameters`, its `perplexity` on plain text, and the `seconds` that it
    takes to write a token of one trace. The models are timed in turn, so that a slow moment falls on all alike."""
    model = asker.model.without_server()
    plain = read_text(text) if text else (files("probes.conf") / "data/plain-text.txt").read_text("utf-8")
    with_opening, _ = model.vocabulary.prompt(plain, 0, chat=False)
    ids = model.vocabulary.encode(plain)
    opening = with_opening[: -len(ids)]  # a model that has a first token of its own needs it in every row
    length = min(_TEXT_ROW, model.context - 1)
    pieces = [opening + ids[start : start + length] for start in range(0, min(len(ids), _TEXT_TOKENS), length)]
    rows = [Trace(Problem("", ""), prompt_ids=piece[:1], output_ids=piece[1:]) for piece in pieces if piece[1:]]
    timed = Trace(Problem("", ""), prompt_ids=like.ids[:1], output_ids=(like.ids * _TIMED_TOKENS)[:_TIMED_TOKENS])

    def work(_: list[None]) -> list[list[dict[str, Any]]]:
        models = [model.without(layers) if layers else model for layers in sets]
        seconds = []  # by timing, model and token
        for _timing in range(_TIMINGS):
            # The first token's time is the prompt's, and so is left out.
            seconds.append([token_times(one, timed, _TIMED_TOKENS)[1:] for one in models])
        found = []
        for one, layers, own in zip(models, sets, np.median(seconds, axis=(0, 2)), strict=True):
            (readings,) = replay(one, rows, [Reader("logits", token_logprob, positions="predicting")])
            logprob = torch.cat([reading.values[0] for reading in readings]).mean()
            row = {"removed": len(layers), "layers": _spelled(layers), "parameters": one.n_parameters}
            found.append(row | {"perplexity": (-logprob).exp().item(), "seconds": float(own)})
        return [found]

    (found,) = asker.each("Timing the smaller models", [None], lambda _: (sets, digest(pieces)), work)
    return pd.DataFrame(found)
