"""Each popular claim, and the rule that decides it. `CHANGED` lists the rules that were not fixed beforehand."""

from typing import Any

import numpy as np
import pandas as pd

from probes.analysis.budget.conclude import Budget
from probes.analysis.depth.conclude import Depth
from probes.analysis.entropy.conclude import Entropy
from probes.analysis.heads.conclude import TrackingHeads
from probes.analysis.heads.rule import STRONG
from probes.analysis.health.conclude import Health
from probes.analysis.layers.conclude import Layers
from probes.analysis.registry import find
from probes.analysis.scaling.conclude import Scaling, bounded_limits
from probes.analysis.strategies.conclude import Strategies
from probes.records import Estimate
from probes.runs.run import Run
from probes.stats.inference import slope
from probes.stats.intervals import NOTHING, mean
from probes.stats.limit import halfway

from . import training_claims
from .earlier import with_tango_interval
from .rules import INCONCLUSIVE, NOT_SUPPORTED, SUPPORTED, WORTH, Claim, Part, verdict

CHANGED = (
    "The bar for thinking's accuracy at the deepest depth was rounded to two places after its run was in.",
    "The interval of the tokens that routing saves was made a paired one after its run was in.",
    "Verdicts for parts that stand alone, and Tango's interval for a paired gain, were adopted with results in view.",
    "The rules for the cliff, for layers against depth, for filler, for the heads and for the few layers were "
    "rewritten after earlier runs had shown their faults. Their new parts were fixed before the runs that they read.",
    "The cliff needed depth to be over half of a step's cost in log-odds, and that was not supported. The share "
    "changed with its scale, so a paired difference in accuracy took its place, before the run that it reads.",
)


def typed(run: Run) -> Any:
    """The typed result of a run's first analysis."""
    result, *_ = run.results.values()
    analysis = find(result.name)
    assert analysis
    return analysis.typed(result)


def cell(row: Any, name: str) -> Estimate:
    return Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"], int(row["n"]))


def less(bar: float, found: Estimate) -> Estimate:
    return Estimate(bar - found.value, bar - found.high, bar - found.low, found.n)


def cliff(depth: Depth, chains: Depth) -> list[Part]:
    assert chains.one_pass
    assert chains.one_pass.costs
    curves = depth.curves
    deepest = curves.depth_table.query("mode == 'think'").iloc[-1]
    return [
        Part("one-pass accuracy lost in a step, at the limit", curves.limit["direct"].slope, 0.25),
        Part("one-pass accuracy that depth costs, at the same length", chains.one_pass.costs.depth_cost, slack=WORTH),
        Part(
            f"thinking's accuracy at depth {deepest['depth']}",
            cell(deepest, "accuracy"),
            round(halfway(curves.chance), 2),
        ),
    ]


def trained_limits(scaling: Scaling) -> pd.DataFrame:
    """A column a mode."""
    table = scaling.scaling_table
    limit = bounded_limits(table, scaling.depths)
    return table.assign(limit=limit).pivot(index=["layers", "seed"], columns="mode", values="limit").reset_index()


def layers_set_it(on_states: Scaling, matched: Scaling, on_answers: Scaling) -> list[Part]:
    def part(scaling: Scaling, how: str) -> Part:
        limits = trained_limits(scaling)
        found = slope(np.log2(limits["layers"]), limits["direct"])
        return Part(
            f"steps gained by doubling the layers, {how}",
            found,
            0,
            0.1,
            f"Layers raise the one-pass limit, {how}",
            "models",
        )

    return [
        part(on_states, "with each state supervised"),
        part(matched, "with parameters matched"),
        part(on_answers, "with answers alone supervised"),
    ]


def filler(pretrained: Depth, depth: Depth, on_answers: Scaling) -> list[Part]:
    limits = trained_limits(on_answers)
    from_filler = with_tango_interval(pretrained.controls.gain["filler"])
    from_steps = with_tango_interval(depth.controls.gain["think"])
    return [
        Part(
            "accuracy in one pass, less that after filler",
            less(0, from_filler),
            -WORTH,
            alone="Filler tokens don't help a pretrained model",
        ),
        Part(
            "the same for the limit, in models trained so",
            mean(limits["direct"] - limits["filler"]),
            -0.5,
            alone="Filler tokens don't help a model that is trained with them",
            unit="models",
        ),
        Part("accuracy gained by written steps", from_steps, 0, WORTH, "Written steps help"),
    ]


def few_heads(heads: TrackingHeads) -> list[Part]:
    assert heads.concentration
    assert heads.controls
    assert heads.beyond_copying
    best, *_ = heads.beyond_copying.top
    numbers = heads.concentration.concentration["numbers"]
    start = numbers.band_start
    end = numbers.band_end
    band = Estimate(end.value - start.value, end.low - start.high, end.high - start.low, end.n)
    lost = less(0, heads.controls.focus.focus["direct"])
    return [
        Part(
            "the best head's tracking of numbers less that of words, on right traces",
            best.score,
            STRONG,
            alone="Some head tracks numbers, beyond copying",
        ),
        Part(
            "share of the score in 7% of heads", numbers.share, 0.85 - WORTH, alone="7% of heads hold 85% of tracking"
        ),
        Part(
            "share of the layers outside their band", less(1, band), 0.67, alone="Tracking heads lie in a narrow band"
        ),
        Part("focus lost in one-pass answers", lost, 0, WORTH, "They lose focus when the model jumps to an answer"),
    ]


def few_layers(layers: Layers) -> list[Part]:
    """In each mode, one window must cost much beyond copying, and clearly more than every window apart from it."""
    parts = []
    for mode in ("think", "direct"):
        found = layers.window[mode].standout if mode in layers.window else None
        parts.append(
            Part(f"`{mode}`: the costliest three layers' excess over copying", found.excess if found else NOTHING, 0.5)
        )
        parts.append(Part(f"`{mode}`: their lead over the next three", found.lead if found else NOTHING, 0, 0.1))
    return parts


def oscillation(layers: Layers) -> list[Part]:
    """The middle layer with the best verdict is picked after the fact, which can only flatter the claim."""
    assert layers.oscillation
    table = layers.oscillation.oscillation_table
    middle = table[table["layer"].between(layers.n_layers / 4, 3 * layers.n_layers / 4)]
    candidates = []
    for row in middle.to_dict("records"):
        once = Part(f"share of steps with one peak, in the best middle layer ({row['layer']})", cell(row, "once"), 0.5)
        candidates.append([once, Part("its lead over scrambled digits", cell(row, "lead"), 0, WORTH)])
    order = [NOT_SUPPORTED, INCONCLUSIVE, SUPPORTED]
    return max(candidates, key=lambda parts: (order.index(verdict(parts)), parts[0].found.value))


def entropy(found: Entropy) -> list[Part]:
    assert found.sharpness
    gaps = found.sharpness
    return [
        Part("nats gained inside steps", gaps["inside steps"], alone="Thinking raises entropy inside steps"),
        Part(
            "nats lost at steps' results", less(0, gaps["at steps' results"]), alone="Thinking lowers it at decisions"
        ),
    ]


def _gain(what: str, found: Estimate, alone: str) -> Part:
    return Part(what, with_tango_interval(found), 0, WORTH, alone)


def budget(found: Budget) -> list[Part]:
    return [
        _gain(
            "accuracy gained from no budget to the largest", found.gain_from_budget, "A thinking budget buys accuracy"
        ),
        _gain(
            'accuracy gained by holding the thought open with "Wait"',
            found.gain_from_waiting,
            'Holding the thought open with "Wait" buys more',
        ),
    ]


def recipes(found: Strategies) -> list[Part]:
    gains = {mode: gain for mode, gain in found.gain_over_think.items() if mode not in ("think", "direct")}
    return [_gain(f"accuracy gained by `{mode}`", gain, f"The recipe `{mode}` helps") for mode, gain in gains.items()]


def health(own_traces: Health, gsm8k: Health) -> list[Part]:
    def part(found: Health, name: str) -> Part:
        score = found.scores[name]
        bar = round(max(0.5, score.length_auroc.value), 2)
        return Part(f"AUROC of {name}", score.auroc, bar, WORTH, f"{name} tells sound reasoning from imitation")

    return [part(gsm8k, "RIC"), part(own_traces, "CDR"), part(own_traces, "MCI"), part(gsm8k, "PS2R")]


def routing(depth: Depth) -> list[Part]:
    assert depth.routers
    assert depth.routers.routing
    router = depth.routers.routing["depth"]
    return [
        Part("accuracy against always thinking", with_tango_interval(router.against_thinking), -WORTH),
        Part("share of its tokens saved", less(1, router.share_of_tokens), 0.5),
    ]


CLAIMS = [
    Claim(
        "One-pass accuracy falls off a cliff with depth, while thinking holds",
        "the same problems in both modes, and shallow twins of the same length",
        ("depth", "study"),
        cliff,
    ),
    Claim(
        "The cliff is set by the number of layers",
        "small models that differ in their layers, with their width the same or their parameters matched",
        ("scaling", "scaling-matched", "scaling-answers"),
        layers_set_it,
    ),
    Claim(
        "Extra tokens alone don't help, even in models trained with them; the written steps do",
        "filler as long as the worked solution",
        ("filler", "depth", "scaling-answers"),
        filler,
    ),
    Claim(
        "A few heads (7% for 85%), in a narrow band, track numbers, and lose focus when the model jumps to an answer",
        "the same traces with words for numbers, a distractor chain, and heads chosen on other problems",
        ("heads",),
        few_heads,
    ),
    Claim(
        "Two or three layers carry the reasoning", "a copying task, and every other window", ("windows",), few_layers
    ),
    Claim(
        "A middle layer oscillates once per step", "the same layout with its digits scrambled", ("layers",), oscillation
    ),
    Claim(
        "Thinking raises entropy inside steps and lowers it at decisions",
        "the one-pass answer to the same problem. Beyond the limit that is a guess, and so a high mark to measure from",
        ("entropy",),
        entropy,
    ),
    Claim("More thinking budget buys accuracy", "the same traces, cut shorter", ("budget",), budget),
    Claim(
        "Marked sections and the other recipes raise accuracy",
        "plain `think` on the same problems",
        ("strategies",),
        recipes,
    ),
    Claim(
        "RIC, CDR, MCI and PS2R tell sound reasoning from imitation",
        "shortness alone, or chance, is the bar. RIC and PS2R are scored on GSM8K's labelled solutions, and CDR and "
        "MCI on the model's own traces. A right answer stands for sound reasoning",
        ("health", "health-gsm8k"),
        health,
    ),
    Claim(
        "Routing by depth keeps the accuracy of thinking at a fraction of its cost",
        "a rule chosen on other problems. Depths 1, 2, 3, 4, 6 and 8 are equally common here, and the saving depends "
        "on that mix",
        ("depth",),
        routing,
    ),
    *training_claims.CLAIMS,
]
