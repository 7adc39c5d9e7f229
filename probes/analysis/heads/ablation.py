"""Does the model need the top heads? Ablate them, against random heads from the same layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import torch

from ...engine.instruments import Activation, Edit, Reader, Where
from ...engine.replay import replay, sweep
from ...modes.asker import Asker
from ...records import Result, Trace, seeded
from ...stats.intervals import mean, proportion
from ..common import identity, in_words
from ..marks import Marks
from ..readers import mean_activations, token_outcome
from .ranking import Heads

RANDOM_SETS = 3


@dataclass(frozen=True)
class HeadSet:
    kind: str
    """`top` or `random`."""
    members: tuple[int, ...]
    borrowed: int = 0
    """How many came from a neighbouring layer, because their own had too few heads left."""


def head_sets(heads: Heads, order: Sequence[int], top: int) -> list[HeadSet]:
    sizes = sorted({k for k in (1, 2, 4, 8, 16, 32, top) if k <= min(4 * top, len(heads) // 2)})
    sets = []
    for k in sizes:
        chosen = tuple(int(i) for i in order[:k])
        sets.append(HeadSet("top", chosen))
        for draw in range(RANDOM_SETS):
            rng, picked = seeded("random heads", k, draw), list[int]()
            for i in chosen:
                free = [j for j in rng.sample(range(len(heads)), len(heads)) if j not in chosen and j not in picked]
                picked.append(min(free, key=lambda j, i=i: abs(heads.layer[j] - heads.layer[i])))  # type: ignore[misc]
            sets.append(HeadSet("random", tuple(picked), int((heads.layer[picked] != heads.layer[list(chosen)]).sum())))
    return sets


def at_heads(heads: Heads, members: Sequence[int], change: Callable[[Activation, Where], Activation]) -> list[Edit]:
    layers = sorted({int(heads.layer[i]) for i in members})
    return [
        Edit("z", change, layers=layer, heads=[heads.head[i] for i in members if heads.layer[i] == layer])
        for layer in layers
    ]


def _outcomes(
    asker: Asker, heads: Heads, cases: list[tuple[HeadSet, str]], traces: list[Marks], others: list[Trace], label: str
) -> np.ndarray:
    """For each trace and case: the fall in log-probability of the numbers that it writes, and whether greedy decoding
    would still write them all; then both for only those that it copies. Means and resampled values come from
    `others`."""
    model, layers = asker.model, sorted({int(heads.layer[i]) for own, _ in cases for i in own.members})
    means = cache(lambda: mean_activations(model, others, ["z"]))

    def work(unit: list[tuple[int, Marks]]) -> list[dict[str, np.ndarray]]:
        own = [marks.layout.trace for _, marks in unit]
        (donors,) = replay(model, [others[i % len(others)] for i, _ in unit], [Reader("z", layers=layers)])
        changes = {
            "mean": lambda x, at: means()["z", at.layer].expand_as(x),
            "resample": lambda _, at: (z := donors[at.row].values[layers.index(at.layer)])[
                (at.positions - at.trace.start) % len(z)
            ],
        }
        means()  # before the sweep: one replay can't run inside another's hook
        copies = {id(m.layout.trace): {p - 1 for use in m.uses for p in m.written(use)} for _, m in unit}
        results = {id(m.layout.trace): {p - 1 for own in m.results for p in own if label == "numbers"} for _, m in unit}
        reader = Reader("logits", token_outcome, positions=lambda trace: copies[id(trace)] | results[id(trace)])
        variants = [at_heads(heads, s.members, changes[edit]) for s, edit in cases]
        found = []
        for trace, *values in zip(own, *sweep(model, own, reader, [[], *variants]), strict=True):
            outcome, copied = torch.cat(values).numpy(), np.isin(reader.positions_in(trace), list(copies[id(trace)]))
            fall, kept = outcome[0, :, 0] - outcome[1:, :, 0], outcome[1:, :, 1] >= outcome[0, :, 1]
            sums = [fall.sum(1), kept.all(1), fall[:, copied].sum(1), kept[:, copied].all(1)]
            found.append({"cases": np.stack(sums, axis=1, dtype=float)})
        return found

    context = [[(own.members, edit) for own, edit in cases], [identity(trace) for trace in others]]
    saved = asker.each(
        f"Ablating heads, on {label}",
        list(enumerate(traces)),
        lambda item: (identity(item[1].layout.trace), item[0], context),
        work,
        size=6,
    )
    return np.stack([value["cases"] for value in saved])


def add_ablation(
    result: Result,
    asker: Asker,
    heads: Heads,
    sets: list[HeadSet],
    top: int,
    tasks: dict[str, tuple[list[Marks], list[Trace]]],
) -> None:
    """`tasks` has, for numbers and for words, the held-out traces and others to take means from."""
    rows, effects = [], {}
    for task, (traces, others) in tasks.items():
        edits = ("mean", "resample") if task == "numbers" else ("mean",)
        cases = [(own, edit) for own in sets for edit in edits if own.kind == "top" or task == "numbers"]
        outcomes = _outcomes(asker, heads, cases, traces, others, task)
        keys = [(own.kind, edit, len(own.members)) for own, edit in cases]
        for key in dict.fromkeys(keys):
            own = outcomes[:, [other == key for other in keys]].mean(1).T
            # Words can only be copied, so their match is the numbers that are.
            views = {task: own[:2]} | (
                {"copied numbers": own[2:]} if (task, *key[:2]) == ("numbers", "top", "mean") else {}
            )
            for name, (effect, intact) in views.items():
                effects[name, *key] = effect
                named = {"task": name, **dict(zip(("set", "edit", "k"), key, strict=True)), "n": len(traces)}
                rows.append(named | mean(effect).columns("effect") | proportion(intact).columns("intact"))
    k = max(len(own.members) for own in sets if len(own.members) <= top)
    own, random = (effects["numbers", kind, "mean", k] for kind in ("top", "random"))
    words, excess = mean(effects.get(("words", "top", "mean", k), [])), mean(own - random)
    copied, borrowed = mean(effects["copied numbers", "top", "mean", k]), max(s.borrowed for s in sets)
    result.add(
        f"Mean-ablating the top {k} heads costs {mean(own)} nats a trace on its numbers (n={len(own)}, held out), "
        f"against {mean(random)} for random heads of the same layers: "
        f"{in_words(excess, 'the model uses them', 'they matter less', 'no clear difference')}. "
        f"On the numbers that are only copied it costs {copied}, and with words in their place {words}."
        + (f" Up to {borrowed} of a random set's heads come from the nearest other layers." if borrowed else ""),
        tables={"ablation": pd.DataFrame(rows)},
        ablation={"k": k, "top": mean(own), "random": mean(random), "excess": excess, "copied": copied, "words": words},
    )
