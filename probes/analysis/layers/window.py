"""The critical window: chosen on one half of the problems, and reported on the other."""

from typing import Any

from ...records import Result
from ...stats.intervals import mean, means
from ..common import held_out, in_words, span
from .sensitivity import Effects, Variant, excess
from .subjects import Sample


def middling(firsts: list[int], width: int, n_layers: int) -> int | None:
    """Of windows in order of cost, the nearest to the middle that spares the first and last block, if any does. To skip
    those ruins copying too, so their excess can look middling while they leave no model to compare with."""
    nearest = sorted(firsts, key=lambda first: abs(firsts.index(first) - len(firsts) // 2))
    return min(nearest, key=lambda first: first == 0 or first + width == n_layers, default=None)


def costliest(
    result: Result,
    own: Sample,
    cases: list[Variant],
    effects: Effects,
    control: Effects | None,
    width: int,
    n_layers: int,
) -> dict[str, Any] | None:
    """Also gives a window of middling cost that doesn't overlap the costliest, to compare with."""
    test = held_out(s.trace for s in own.subjects)
    if test.all() or not test.any():
        result.add(f"{own.mode}: too few problems to choose layers on one half and report on the other. Raise n.")
        return None
    cost = [e.value for e in (excess(effects, control, ~test) if control else means(effects.effect[~test]))]
    windows = sorted(
        (i for i, case in enumerate(cases) if case == Variant(case.layer, width=width)), key=lambda i: -cost[i]
    )
    best, first = windows[0], cases[windows[0]].layer
    apart = [cases[i].layer for i in windows if abs(cases[i].layer - first) >= width]
    effect, over = mean(effects.effect[test, best]), excess(effects, control, test)[best]
    beyond = in_words(
        over, "more than it costs copying", "less than it costs copying", "not clearly more than it costs copying"
    )
    result.add(
        f"{own.mode}: skipping {span(first, width)} of {n_layers} (relative depth "
        f"{(first + width / 2) / n_layers:.2f}) costs most"
        + (" beyond copying" if control else "")
        + f": {effect} nats a {own.target} on {effect.n} held-out problems, replaying {own.basis}."
        + (f" The excess over copying is {over:+.2f} of the margin over chance: {beyond}." if control else "")
        + (f" Next come {', '.join(span(layer, width) for layer in apart[:3])}." if apart and width == 1 else "")
    )
    other = middling(apart, width, n_layers)
    return {"first": first, "width": width, "effect": effect, "excess": over, "other": other, "basis": own.basis}
