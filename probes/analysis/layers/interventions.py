"""Test the costliest window on held-out problems, by generating them anew with it edited."""

from typing import Any

import pandas as pd

from ...engine.instruments import Edit
from ...modes.asker import Asker
from ...records import Result, Trace
from ..common import FEWEST, accuracy, accuracy_gain, in_words, is_held_out, span, spread
from ..readers import mean_activations
from .sensitivity import Variant
from .subjects import Sample

AMPLIFY = 1.5


def add_interventions(
    result: Result, asker: Asker, own: Sample, window: dict[str, Any], traces: dict[str, list[Trace]], most: int
) -> dict[str, Any]:
    """Skip the window, amplify it, and steer a one-pass mode toward a thinking one there; and do each to the other
    window. Skipping is tried where the model beats chance, the rest at every depth, where accuracy has room to rise."""
    width, rows, summary = window["width"], [], dict[str, Any]()
    starts = {
        name: window[key] for name, key in (("costliest", "first"), ("other", "other")) if window[key] is not None
    }
    whole = all(
        asker.model.blocks[first + i].has(site)
        for first in starts.values()
        for i in range(width)
        for site in ("attn_out", "mlp_out")
    )
    slow = [mode for mode in traces if not asker.mode(mode).one_pass]
    steer = _steering(asker, traces[slow[0]], traces[own.mode], most) if slow and own.mode not in slow else None
    possible = {"skip": True, "scale": whole, "steer": steer is not None}
    for edit in filter(possible.get, possible):
        base = spread(
            [t for t in (own.able if edit == "skip" else traces[own.mode]) if is_held_out(t.problem)], 2 * most
        )
        if len(base) < FEWEST:
            continue
        edited = {}
        for name, first in starts.items():
            edits = (
                steer(first, width)
                if steer and edit == "steer"
                else Variant(first, "block", edit, width).edits(factor=AMPLIFY)
            )
            label = f" with {span(first, width)} edited ({edit})"
            edited[name] = asker.ask(own.mode, [t.problem for t in base], edits=edits, label=label)
            change = accuracy_gain(edited[name], base)
            rows.append(
                {
                    "mode": own.mode,
                    "edit": edit,
                    "window": name,
                    "layer": first,
                    "n": change.n,
                    **accuracy(edited[name]).columns("accuracy"),
                    **change.columns("change"),
                }
            )
            summary.setdefault(edit, {})[name] = change
        words = {"skip": "skipping", "scale": f"scaling up (× {AMPLIFY})", "steer": "steering toward thinking in"}[edit]
        sentence = (
            f"{own.mode}, regenerated: {words} {span(starts['costliest'], width)} "
            f"changes accuracy by {summary[edit]['costliest']:+.2f} (n={len(base)})"
        )
        if "other" in edited:
            gap = summary[edit]["difference"] = accuracy_gain(edited["costliest"], edited["other"])
            said = in_words(
                gap,
                "the costliest window leaves it higher",
                "the costliest window leaves it lower",
                "no clear difference",
            )
            sentence += f", against {summary[edit]['other']:+.2f} for {span(starts['other'], width)}: {said}"
        result.add(sentence + ".")
    result.extend("interventions", pd.DataFrame(rows))
    return summary


def _steering(asker: Asker, slow: list[Trace], quick: list[Trace], most: int) -> Any:
    """Edits that add the mean difference between thinking and one-pass residuals, spread over a window."""
    chosen = [
        spread([t for t in traces if not is_held_out(t.problem) and t.output_ids], most) for traces in (slow, quick)
    ]
    if not all(chosen):
        return None
    there, here = (mean_activations(asker.model, traces, ["resid_post"], "predicting") for traces in chosen)

    def push(layer: int, width: int) -> Edit:
        step = (there["resid_post", layer] - here["resid_post", layer]) / width
        return Edit("resid_post", lambda x, _: x + step.to(x), layers=layer, positions="predicting", name="steer")

    return lambda first, width: [push(layer, width) for layer in range(first, first + width)]
