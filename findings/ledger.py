"""Each popular claim, and the rule that decides it. The rules were fixed before the reference runs were made."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from probes.records import Estimate
from probes.runs.run import Run
from probes.stats.inference import slope
from probes.stats.intervals import mean
from probes.stats.limit import BEYOND, FAILS, halfway

SUPPORTED, NOT_SUPPORTED, INCONCLUSIVE = "supported", "not supported", "inconclusive"
WORTH = 0.05
"""The least change in accuracy, attention or AUROC that we would call an effect."""


class Part(NamedTuple):
    """One thing that a claim needs: a figure above `bar`. It is refuted if the figure is below `bar + slack`."""

    what: str
    found: Estimate
    bar: float = 0.0
    slack: float = 0.0

    @property
    def verdict(self) -> str:
        if self.found.low > self.bar:
            return SUPPORTED
        return NOT_SUPPORTED if self.found.high < self.bar + self.slack else INCONCLUSIVE


class Claim(NamedTuple):
    words: str
    control: str
    runs: tuple[str, ...]
    parts: Callable[..., list[Part]]


def verdict(parts: list[Part]) -> str:
    verdicts = {part.verdict for part in parts}
    return NOT_SUPPORTED if NOT_SUPPORTED in verdicts else SUPPORTED if verdicts == {SUPPORTED} else INCONCLUSIVE


def at(run: Run, *path: str) -> Estimate:
    """The estimate at a path in the summary. What the run could not measure is NaN, and so inconclusive."""
    found: Any = run.summary
    for key in path:
        found = (found or {}).get(key)
    value, low, high, n = ((found or {}).get(key) for key in Estimate._fields)
    value, low, high = (math.nan if x is None else x for x in (value, low, high))
    return Estimate(value, low, high, n or 0)


def cell(row: Any, name: str) -> Estimate:
    return Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"], int(row["n"]))


def less(bar: float, found: Estimate) -> Estimate:
    return Estimate(bar - found.value, bar - found.high, bar - found.low, found.n)


def cliff(depth: Run) -> list[Part]:
    deepest = depth.tables["depth"].query("mode == 'think'").iloc[-1]
    bar = round(halfway(depth.summary["depth"]["chance"]), 2)
    return [
        Part("one-pass accuracy lost in a step, at the limit", at(depth, "depth", "limit", "direct", "slope"), 0.25),
        Part(f"thinking's accuracy at depth {deepest['depth']}", cell(deepest, "accuracy"), bar),
    ]


def trained_limits(scaling: Run) -> pd.DataFrame:
    """A column a mode. A limit outside the tested range counts as that range's end, since to drop it would be to
    drop the very models that differ most."""
    table, depths = scaling.tables["scaling"], scaling.summary["scaling"]["depths"]
    limit = table["limit"].fillna(table["status"].map({BEYOND: depths[-1], FAILS: depths[0]}))
    return table.assign(limit=limit).pivot(index=["layers", "seed"], columns="mode", values="limit").reset_index()


def layers_set_it(scaling: Run) -> list[Part]:
    limits = trained_limits(scaling)
    return [Part("steps of limit that a layer adds", slope(limits["layers"], limits["direct"]), 0, 0.1)]


def filler(pretrained: Run, depth: Run, scaling: Run) -> list[Part]:
    limits = trained_limits(scaling)
    return [
        Part(
            "accuracy in one pass, less that after filler", less(0, at(pretrained, "depth", "gain", "filler")), -WORTH
        ),
        Part("the same for the limit, in models trained so", mean(limits["direct"] - limits["filler"]), -0.5),
        Part("accuracy gained by written steps", at(depth, "depth", "gain", "think"), 0, WORTH),
    ]


def few_heads(heads: Run) -> list[Part]:
    start, end = (at(heads, "heads", "concentration", "numbers", f"band_{edge}") for edge in ("start", "end"))
    band = Estimate(end.value - start.value, end.low - start.high, end.high - start.low, end.n)
    return [
        Part(
            "share of the score in 7% of heads", at(heads, "heads", "concentration", "numbers", "share"), 0.85 - WORTH
        ),
        Part("share of the layers outside their band", less(1, band), 0.67),
        Part("focus lost in one-pass answers", less(0, at(heads, "heads", "focus", "direct")), 0, WORTH),
    ]


def few_layers(layers: Run) -> list[Part]:
    window = ("layers", "window", "think")
    lost = less(0, at(layers, *window, "regenerated", "skip", "difference"))
    return [
        Part(
            "share of the margin that the costliest three cost, beyond copying",
            at(layers, *window, "costliest", "excess"),
            0.5,
        ),
        Part("accuracy that skipping them costs, beyond another three", lost, 0, WORTH),
    ]


def oscillation(layers: Run) -> list[Part]:
    """The middle layer with the best verdict is picked after the fact, which can only flatter the claim."""
    count, table = layers.summary["layers"]["n_layers"], layers.tables["oscillation"]
    candidates = [
        [
            Part(f"share of steps with one peak, in the best middle layer ({row['layer']})", cell(row, "once"), 0.5),
            Part("its lead over scrambled digits", cell(row, "lead"), 0, WORTH),
        ]
        for row in table[table["layer"].between(count / 4, 3 * count / 4)].to_dict("records")
    ]
    order = [NOT_SUPPORTED, INCONCLUSIVE, SUPPORTED]
    return max(candidates, key=lambda parts: (order.index(verdict(parts)), parts[0].found.value))


def entropy(run: Run) -> list[Part]:
    inside, results = (at(run, "entropy", "sharpness", where) for where in ("inside steps", "at steps' results"))
    return [Part("nats gained inside steps", inside), Part("nats lost at steps' results", less(0, results))]


def budget(run: Run) -> list[Part]:
    return [
        Part("accuracy gained from no budget to the largest", at(run, "budget", "gain_from_budget"), 0, WORTH),
        Part(
            'accuracy gained by holding the thought open with "Wait"', at(run, "budget", "gain_from_waiting"), 0, WORTH
        ),
    ]


def recipes(run: Run) -> list[Part]:
    modes = [mode for mode in run.summary["strategies"]["accuracy"] if mode not in ("think", "direct")]
    return [
        Part(f"accuracy gained by `{mode}`", at(run, "strategies", "gain_over_think", mode), 0, WORTH) for mode in modes
    ]


def health(own: Run, gsm8k: Run) -> list[Part]:
    def part(run: Run, name: str) -> Part:
        length = at(run, "health", "scores", name, "length_auroc").value
        return Part(f"AUROC of {name}", at(run, "health", "scores", name, "auroc"), round(max(0.5, length), 2), WORTH)

    return [part(gsm8k, "RIC"), part(own, "CDR"), part(own, "MCI"), part(gsm8k, "PS2R")]


def routing(depth: Run) -> list[Part]:
    return [
        Part("accuracy against always thinking", at(depth, "depth", "routing", "depth", "against_thinking"), -WORTH),
        Part("share of its tokens saved", less(1, at(depth, "depth", "routing", "depth", "share_of_tokens")), 0.5),
    ]


CLAIMS = [
    Claim(
        "One-pass accuracy falls off a cliff with depth, while thinking holds",
        "the same problems in both modes",
        ("depth",),
        cliff,
    ),
    Claim(
        "The cliff is set by the number of layers",
        "small models alike in all but their layers",
        ("scaling",),
        layers_set_it,
    ),
    Claim(
        "Extra tokens alone don't help, even in models trained with them; the written steps do",
        "filler as long as the worked solution",
        ("filler", "depth", "scaling"),
        filler,
    ),
    Claim(
        "A few heads (7% for 85%), in a narrow band, track numbers, and lose focus when the model jumps to an answer",
        "heads chosen on other problems, with a distractor chain",
        ("heads",),
        few_heads,
    ),
    Claim("Two or three layers carry the reasoning", "a copying task, and another window", ("layers",), few_layers),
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
]
