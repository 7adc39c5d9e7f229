"""Where the top heads look, token by token, for the report to show."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from torch import Tensor

from probes import Reader, replay
from probes.analysis.common import identity, is_held_out, replayed_tokens, spread
from probes.analysis.replays import Arrays
from probes.analysis.tidy import axis, stacked, tidy
from probes.methods import FINAL, FROM_QUESTION, FROM_TRACE, TraceNumbers, Use, Where
from probes.modes.asker import Asker
from probes.records import Trace

from .plan import SHOWN_TOKENS
from .scores import Heads, Scores

_KEYS = 6
_LEAST_WEIGHT = 0.005
_SHOWN_TRACES = 6
_LAST_USES = 8
_EXAMPLE_TOKENS = 400


def read_example(
    asker: Asker, heads: Heads, top: Sequence[int], traces: list[TraceNumbers], scores: Scores
) -> pd.DataFrame:
    """One held-out trace of middling length, and for each head its last use of the source that the head prefers.
    A row for each head and token."""
    usable = [numbers for numbers in traces if numbers.uses and is_held_out(numbers.layout.trace.problem)]
    if not usable:
        return pd.DataFrame()
    usable.sort(key=lambda numbers: len(numbers.layout.pieces))
    numbers = usable[len(usable) // 2]
    trace = numbers.layout.trace
    prefers_trace = np.nan_to_num(scores.values("from_trace")) > np.nan_to_num(scores.values("from_question"))
    shown = {head: _last_use(numbers, FROM_TRACE if prefers_trace[head] else FROM_QUESTION) for head in top}

    def work(_: list[TraceNumbers]) -> list[list[dict[str, Any]]]:
        queries = [numbers.query(use) for use in shown.values()]
        reader = Reader("pattern", layers=heads.layer[list(top)], positions=queries)
        ((reading,),) = replay(asker.model, [trace], [reader])
        rows = []
        for (layer, head), use in zip(heads.pairs(shown), shown.values(), strict=True):
            attention = reading.at(layer, [numbers.query(use)])[0, head].tolist()
            rows += [{"layer": layer, "head": head, **row} for row in _tokens(numbers, use, attention)]
        return [rows]

    (rows,) = asker.each("Reading an example", [numbers], lambda _: (identity(trace), list(shown.items())), work)
    return pd.DataFrame(rows)


def _last_use(numbers: TraceNumbers, source: str) -> Use:
    """Failing one from that source, any but the final answer's."""
    return max(numbers.uses[-_LAST_USES:], key=lambda use: (use.source == source, use.source != FINAL, use.at))


def _tokens(numbers: TraceNumbers, use: Use, attention: list[float]) -> list[dict[str, Any]]:
    query = numbers.query(use)
    roles = dict.fromkeys(chain(*(numbers.tokens[number] for number in use.needed)), "needed")
    roles[query] = "query"
    rows = []
    for position in range(max(numbers.layout.trace.start, query - _EXAMPLE_TOKENS), query + 1):
        row = {"position": position, "token": numbers.layout.pieces[position], "attention": attention[position]}
        rows.append(row | {"role": roles.get(position, "other")})
    return rows


def read_attention(asker: Asker, chosen: list[tuple[int, int]], traces: list[Trace]) -> dict[str, pd.DataFrame]:
    """For the report's viewer. `attention` has the heaviest keys of each head at each output token of a few traces,
    and `pieces` the text at each position. The worked examples and the template are left out of both."""
    by_head = pd.DataFrame(chosen, columns=["layer", "head"])
    shown = spread([trace for trace in traces if trace.output_ids], _SHOWN_TRACES)
    fitting = np.cumsum([replayed_tokens(trace) for trace in shown]) <= SHOWN_TOKENS
    shown = shown[: max(1, int(fitting.sum()))]  # the first is read however long it is
    reader = Reader("pattern", partial(_heaviest, chosen), layers=by_head["layer"], positions="output")

    def work(unit: list[Trace]) -> list[Arrays]:
        found = []
        for reading in replay(asker.model, unit, [reader])[0]:
            weights, keys = reading.values.sum(0).permute(1, 2, 0, 3)  # each head is zero outside its own layer
            found.append({"weight": weights.numpy(), "key": keys.numpy().astype(np.int32)})
        return found

    saved = asker.each("Reading attention to show", shown, lambda trace: (identity(trace), chosen), work)
    attention = []
    pieces = []
    for trace, arrays in zip(shown, saved, strict=True):
        queries = axis(query=range(len(trace.prompt_ids), len(trace.ids)))
        rows = tidy([by_head, queries, axis(rank=range(_KEYS))], **arrays)
        visible = rows[rows["weight"] >= _LEAST_WEIGHT].drop(columns="rank")
        attention.append(visible.assign(mode=trace.mode, id=trace.id))

        texts = asker.model.vocabulary.pieces(trace.ids)[trace.start :]
        by_position = axis(position=range(trace.start, len(trace.ids)), token=texts)
        pieces.append(by_position.assign(mode=trace.mode, id=trace.id))
    return {"attention": stacked(attention), "pieces": stacked(pieces)}


def _heaviest(
    chosen: Sequence[tuple[int, int]], pattern: Float[Tensor, "position head key"], where: Where
) -> Float[Tensor, "position 2 chosen rank"]:
    """The weights and then the positions of the heaviest keys, for those of the chosen heads that are in this layer."""
    start = where.trace.start
    found = pattern.new_zeros(len(pattern), 2, len(chosen), _KEYS)
    for index, (layer, head) in enumerate(chosen):
        if layer == where.layer:
            in_sight = pattern[:, head, start : int(where.positions[-1]) + 1]
            count = min(_KEYS, in_sight.shape[1])
            weights, keys = in_sight.topk(count)
            found[:, 0, index, :count] = weights
            found[:, 1, index, :count] = keys + start
    return found
