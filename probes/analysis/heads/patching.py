"""Patch heads from twin problems: does the output follow, and which heads matter whatever they attend to?

An effect is the share of the way that the output moves from the problem's numbers to the twin's.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from ...engine.instruments import Activation, Reader, Reading, Where
from ...engine.replay import attribute, replay, sweep
from ...modes.asker import Asker
from ...records import Result
from ...stats.inference import rank_correlation
from ...stats.intervals import bootstrap, divide, ratios
from ..common import in_words
from ..twins import Pair, preference, totals
from .ablation import HeadSet, at_heads
from .ranking import Heads

_CONFIRMED = 16
Effects = tuple[Float[np.ndarray, "pair case"], Float[np.ndarray, "pair 1"]]
"""What each case moves the preference for the twin's numbers by, and the whole gap between the two problems."""


def _effects(asker: Asker, heads: Heads, pairs: list[Pair], sets: Sequence[tuple[int, ...]] | None) -> Effects:
    """Of really patching each set, or without `sets` the first-order estimate for every head."""
    model = asker.model

    def work(unit: list[Pair]) -> list[dict[str, np.ndarray]]:
        own, metric = [pair.own for pair in unit], preference(unit)
        theirs, goal = replay(model, [pair.twin for pair in unit], [Reader("z"), metric])

        def twins(at: Where, readings: list[Reading] = theirs) -> Activation:
            return readings[at.row].at(at.layer, at.positions.tolist())

        variants = [at_heads(heads, members, lambda _, at: twins(at)) for members in sets or ()]
        clean, *patched = map(totals, sweep(model, own, metric, [[], *variants]))
        if sets is None:
            terms = attribute(
                model, own, metric, "z", lambda z, gradient, at: ((twins(at).to(z) - z) * gradient).sum(-1)
            )
            moved = torch.stack([term.sum(1).flatten() for term in terms])
        else:
            moved = torch.stack(patched, dim=1) - clean[:, None]
        gaps = totals([reading.values for reading in goal]) - clean
        return [{"moved": row.numpy(), "gap": gap[None].numpy()} for row, gap in zip(moved, gaps, strict=True)]

    stage = "Attribution patching" if sets is None else "Patching heads"
    saved = asker.each(stage, pairs, lambda pair: (pair.own.ids, pair.twin.ids, sets), work, size=6)
    return np.stack([value["moved"] for value in saved]), np.stack([value["gap"] for value in saved])


def add_patching(
    result: Result, asker: Asker, heads: Heads, sets: list[HeadSet], top: int, choosing: list[Pair], testing: list[Pair]
) -> None:
    estimated, gaps = _effects(asker, heads, choosing, None)
    attribution = divide(estimated.sum(0), gaps.sum())
    strongest = [int(i) for i in np.argsort(-np.abs(np.nan_to_num(attribution)))[:_CONFIRMED]]
    moved, test_gaps = _effects(asker, heads, testing, [own.members for own in sets] + [(i,) for i in strongest])
    if np.isnan(attribution).all() or not ratios(test_gaps, np.ones(1))[0].low > 0:
        return result.add(
            "The model's output hardly differs between twin problems, so there is nothing for a patch to move."
        )

    keys, rows, shares = [(own.kind, len(own.members)) for own in sets], [], {}
    for kind, k in dict.fromkeys(keys):
        shares[kind, k] = moved[:, : len(sets)][:, [key == (kind, k) for key in keys]].mean(1, keepdims=True)
        rows.append(
            {"set": kind, "k": k, "n": len(testing), **ratios(shares[kind, k], test_gaps)[0].columns("patched")}
        )
    k = max(size for _, size in keys if size <= top)
    own, random, excess = ratios(
        np.hstack([shares["top", k], shares["random", k], shares["top", k] - shares["random", k]]), test_gaps
    )

    real, table = ratios(moved[:, len(sets) :], test_gaps), result.tables["heads"]
    table = table.join(pd.DataFrame([e.columns("attribution") for e in ratios(estimated, gaps)]))
    result.tables["heads"] = table.join(pd.DataFrame([e.columns("patched") for e in real], index=strongest))
    confirms = bootstrap(
        lambda pick: rank_correlation(attribution[strongest], moved[pick, len(sets) :].sum(0)), len(testing)
    )
    tracks = bootstrap(lambda pick: rank_correlation(table["score"], estimated[pick].sum(0)), len(choosing))
    overlap = len(set(strongest) & set(table["score"].nlargest(len(strongest)).index))
    return result.add(
        f"Patching the top {k} heads from a twin moves the output {own:.0%} of the way to the twin's numbers "
        f"(n={len(testing)}), against {random:.0%} for random heads: "
        f"{in_words(excess, 'it follows them', 'it follows them less', 'no clear difference')}.",
        f"Most causal by attribution, with the effect of really patching each: "
        f"{', '.join(f'{heads.name(i)} {e:.0%}' for i, e in zip(strongest[:3], real, strict=False))}. "
        f"Attribution agrees with real patching at rank correlation {confirms} over its top {len(strongest)}, "
        f"and with the tracking score at {tracks} over all heads; "
        f"{overlap} heads are in the top {len(strongest)} of both.",
        tables={"patching": pd.DataFrame(rows)},
        patching={"k": k, "top": own, "random": random, "excess": excess},
        attribution={"against_patching": confirms, "against_tracking": tracks, "overlap": overlap},
    )
