"""When to answer at once, and when to think. Every rule is chosen on one half and reported on the other."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ...engine.instruments import Reader
from ...engine.replay import replay
from ...modes.asker import Asker
from ...records import Result, Trace
from ...stats.intervals import gain, mean, pool, proportion, ratios
from ..common import FEWEST, held_out, identity, owners
from ..layout import Layout
from ..readers import token_logprob

TOLERANCE = 0.05
"""The accuracy that a router may give up, on the problems that it is chosen on."""
Signal = dict[str, np.ndarray]


def read_confidence(asker: Asker, traces: list[Trace]) -> list[Signal]:
    """The log-probability of each trace's own answer, and the residual two thirds of the way up as it answers."""
    model = asker.model
    readers = [
        Reader("logits", token_logprob, positions=lambda trace: [p - 1 for p in Layout(model, trace).answer]),
        Reader("resid_post", layers=2 * model.n_layers // 3, positions=lambda trace: [Layout(model, trace).answering]),
    ]

    def work(unit: list[Trace]) -> list[Signal]:
        return [
            {
                "confidence": np.array(float(own.values.sum()) if own.positions else -1e9),
                "residual": state.values[0, 0].numpy(),
            }
            for own, state in zip(*replay(model, unit, readers), strict=True)
        ]

    return asker.each("Reading confidence", traces, identity, work)


def add_routing(result: Result, quick: list[Trace], slow: list[Trace], signals: list[Signal]) -> None:
    thought = {(trace.problem.id, trace.sample): trace for trace in slow}
    kept = [i for i, trace in enumerate(quick) if (trace.problem.id, trace.sample) in thought]
    pairs = [(quick[i], thought[quick[i].problem.id, quick[i].sample]) for i in kept]
    test, groups = held_out(a for a, _ in pairs), np.array(owners(a for a, _ in pairs))
    if min(len(set(groups[test])), len(set(groups[~test]))) < 2 * FEWEST:
        return result.add("There are too few problems to choose a router on one half and test it on the other.")
    right = np.array([[bool(trace.correct) for trace in pair] for pair in pairs], dtype=float)
    cost = np.array([[trace.cost for trace in pair] for pair in pairs], dtype=float)

    def outcome(think: Bool[np.ndarray, "trace"] | float, tries_first: bool) -> tuple[np.ndarray, np.ndarray]:
        spent = think * cost[:, 1] + (1 if tries_first else 1 - think) * cost[:, 0]
        return think * right[:, 1] + (1 - think) * right[:, 0], spent

    depths = np.array([np.inf if a.problem.depth is None else a.problem.depth for a, _ in pairs])
    doubts = {
        "confidence": -np.array([float(signals[i]["confidence"]) for i in kept]),
        "probe": _probe(np.stack([signals[i]["residual"] for i in kept]), 1 - right[:, 0], test, groups),
    } | ({"depth": depths} if np.isfinite(depths).any() else {})
    points = [
        ("always direct", np.nan, True, *outcome(0.0, False)),
        ("always think", np.nan, True, *outcome(1.0, False)),
    ]
    points += [("oracle", np.nan, True, *outcome(right[:, 1] > right[:, 0], False))]
    points += [("random", share, False, *outcome(share, False)) for share in (0.0, 0.25, 0.5, 0.75, 1.0)]
    for router, doubt in doubts.items():
        known = doubt[~test & np.isfinite(doubt)]
        bars = np.unique(known if router == "depth" else np.quantile(known, np.linspace(0.1, 1, 10), method="lower"))
        outcomes = {bar: outcome(doubt > bar, router != "depth") for bar in (-np.inf, *bars)}
        best = max(bar for bar, (won, _) in outcomes.items() if won[~test].mean() >= right[~test, 1].mean() - TOLERANCE)
        points += [(router, bar, bar == best, *found) for bar, found in outcomes.items()]

    rows, summary = [], {}
    for router, bar, chosen, won, spent in points:
        score, tokens = proportion(won[test], groups[test]), mean(spent[test], groups[test])
        threshold = bar if np.isfinite(bar) else np.nan
        rows.append(
            {
                "router": router,
                "threshold": threshold,
                "chosen": chosen,
                "n": score.n,
                **score.columns("accuracy"),
                **tokens.columns("tokens"),
            }
        )
        if chosen:
            lost = gain(pool((won - right[:, 1])[test], groups[test]))
            (share,) = ratios(pool(spent[test, None], groups[test]), pool(cost[test, 1:], groups[test]))
            summary[router] = {
                "threshold": threshold,
                "accuracy": score,
                "tokens": tokens,
                "against_thinking": lost,
                "share_of_tokens": share,
            }
            rule = (
                f"Answer at once up to depth {bar:.0f}, think beyond it" if np.isfinite(bar) else "Think at every depth"
            )
            if router in doubts:
                result.add(
                    f"{rule if router == 'depth' else f'Routing by {router}'}: held-out accuracy {score} "
                    f"({lost:+.2f} against always thinking), for {share:.0%} of its tokens."
                )
    return result.add(tables={"routing": pd.DataFrame(rows)}, routing=summary)


def _probe(
    residuals: Float[np.ndarray, "trace width"],
    wrong: Float[np.ndarray, "trace"],
    test: Bool[np.ndarray, "trace"],
    groups: np.ndarray,
) -> Float[np.ndarray, "trace"]:
    """Predicted error. The choosing half gets out-of-fold predictions, or its threshold would fit an overfit probe."""
    probe, doubt = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 5, 6))), np.zeros(len(wrong))
    doubt[~test] = cross_val_predict(probe, residuals[~test], wrong[~test], groups=groups[~test], cv=GroupKFold(4))
    doubt[test] = probe.fit(residuals[~test], wrong[~test]).predict(residuals[test])
    return doubt
