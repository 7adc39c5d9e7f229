"""What can be dropped, what should keep its precision, and what both save and cost."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from probes.analysis.common import AMOUNT, SHARE, over_problems
from probes.analysis.tidy import cells
from probes.records import Estimate, Readings
from probes.records.formats import WEIGHT_FORMATS
from probes.stats.intervals import mean, pool, proportion

from .smaller import GREEDY, IDLE_NATS, MEASURED_FORMAT, change_in, mean_bits

FRAGILE_FACTOR = 3
"""A part is fragile if it costs over so many times the KL of the median part of its kind."""
_MOST_NAMED = 4
_OTHER_BITS = 6.5625
"""llama.cpp keeps a head in Q6_K."""


@dataclass(frozen=True, kw_only=True)
class RemovedSet:
    """One set of blocks, really removed, with the problems asked anew."""

    layers: list[int]
    change: dict[str, Estimate]
    """In accuracy, by mode."""
    parameters_saved: float
    speed_up: float
    """In tokens a second of one trace, as a ratio."""
    perplexity: float
    whole_perplexity: float


@dataclass(frozen=True, kw_only=True)
class Dropping:
    mode: str | None
    tolerance: float
    order: list[int]
    obstacle: str | None
    """Why no further set was written with: `family`, `imported` or `unsolved`."""
    advised: RemovedSet | None
    refused: RemovedSet | None
    """The next larger set, which was not shown to be within the tolerance."""
    removal_table: pd.DataFrame
    removal_alone_table: pd.DataFrame
    rewritten_table: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class FragilePart:
    """As the whole model numbers it."""

    layer: int
    component: str
    kl: Estimate
    matrix: str | None
    """The one of its matrices that most of the KL is attributed to."""


@dataclass(frozen=True, kw_only=True)
class RecipeCost:
    """Of the model without the removable blocks, in one set of formats, on held-out traces."""

    bits: float
    gb: float
    kl: Estimate
    high_entropy_kl: Estimate
    same_token: Estimate


@dataclass(frozen=True, kw_only=True)
class Quantising:
    fragile: list[FragilePart]
    asked_bits: float
    whole_gb: float
    """In 16 bits."""
    mixed_cost: RecipeCost | None
    even_cost: RecipeCost | None
    """With every matrix in the format that is nearest in size."""
    is_even: bool
    """Whether that is the recipe: it is no larger than the mix, and costs less."""
    rounding_table: pd.DataFrame
    recipe_table: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class Smaller:
    removable: list[int]
    """The largest set that is shown to stay within the tolerance."""
    recipe: dict[str, str]
    """For `model.without(removable).quantized`."""
    spare: list[str]
    """Modules of that model to leave in 16 bits, where all others get 4."""
    dropping: Dropping | None
    quantising: Quantising | None


def conclude_smaller(readings: Readings) -> Smaller | None:
    """None if it was not asked for."""
    if "smaller" not in readings.facts:
        return None
    facts = readings.facts["smaller"]
    quantising = _quantising(readings, facts) if len(readings.rows("rounding")) else None
    recipe = quantising.recipe_table if quantising else pd.DataFrame()
    return Smaller(
        removable=facts.get("removable", []),
        recipe=dict(zip(recipe["name"], recipe["format"], strict=True)) if len(recipe) else {},
        spare=recipe.loc[recipe["spared"], "name"].tolist() if len(recipe) else [],
        dropping=_dropping(readings, facts) if "obstacle" in facts else None,
        quantising=quantising,
    )


def _divergences(rows: pd.DataFrame) -> dict[str, Estimate]:
    return {
        "kl": over_problems(rows, "kl", AMOUNT),
        "high_entropy_kl": over_problems(rows, "high_entropy_kl", AMOUNT),
        "same_token": over_problems(rows, "same_token", SHARE),
    }


def _by(rows: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """A row of divergences for each value of these columns."""
    table = []
    for values, own in rows.groupby(labels, sort=False) if len(rows) else ():
        table.append(
            dict(zip(labels, values, strict=True)) | {"n": own["family"].nunique()} | cells(**_divergences(own))
        )
    return pd.DataFrame(table)


def _orders(rows: pd.DataFrame) -> pd.DataFrame:
    """`over_greedy` is an order's KL less ours at the same size, paired by problem. Random orders are pooled."""
    ours = rows[rows["order"] == GREEDY].set_index(["removed", "id"])["kl"].rename("greedy_kl")
    rows = rows.join(ours, on=["removed", "id"])
    extra = []
    for _, own in rows.groupby(["order", "removed"], sort=False):
        over_greedy = mean(own["kl"] - own["greedy_kl"], own["family"])
        extra.append({"layers": "; ".join(dict.fromkeys(own["layers"])), **cells(over_greedy=over_greedy)})
    return _by(rows, ["order", "removed"]).join(pd.DataFrame(extra)).sort_values("removed", kind="stable")


def _dropping(readings: Readings, facts: dict[str, Any]) -> Dropping:
    rewritten = readings.rows("rewritten")
    models = readings.rows("smaller")
    rows = []
    cuts = {}
    for size, of_set in rewritten.groupby("removed") if len(rewritten) else ():
        whole = models.iloc[0]
        model = models.set_index("removed").loc[size]
        changes = {}
        for mode, own in of_set.groupby("mode", sort=False):
            changes[mode] = change_in(own)
            estimates = cells(
                accuracy=proportion(own["right"], own["family"]),
                change=changes[mode],
                length_change=mean(pool(own["tokens"] - own["tokens_before"], own["family"])),
                cut_off_change=change_in(own, "cut_off"),
            )
            row = {"removed": size, "layers": model["layers"], "mode": mode, "n": changes[mode].n, **estimates}
            rows.append(row | {"perplexity": model["perplexity"]})
        cuts[size] = RemovedSet(
            layers=sorted(facts["order"][:size]),
            change=changes,
            parameters_saved=1 - model["parameters"] / whole["parameters"],
            speed_up=whole["seconds"] / model["seconds"],
            perplexity=model["perplexity"],
            whole_perplexity=whole["perplexity"],
        )
    advised = len(facts.get("removable", ()))
    removal = readings.rows("removal")
    return Dropping(
        mode=facts.get("mode"),
        tolerance=readings.facts["options"]["tolerance"],
        order=facts.get("order", []),
        obstacle=facts["obstacle"],
        advised=cuts.get(advised),
        refused=cuts.get(advised + 1),
        removal_table=_orders(removal) if len(removal) else removal,
        removal_alone_table=_by(readings.rows("removal_screen"), ["layer"]),
        rewritten_table=pd.DataFrame(rows),
    )


def _quantising(readings: Readings, facts: dict[str, Any]) -> Quantising:
    recipe = readings.rows("recipe")
    costs = {}
    for name, column in (("recipe", "format"), ("even", "even_format")) if len(recipe) else ():
        bits = mean_bits(recipe["size"], recipe[column].tolist())
        all_bits = bits * recipe["size"].sum() + _OTHER_BITS * facts["parameters_outside_blocks"]
        costs[name] = RecipeCost(bits=bits, gb=all_bits / 8e9, **_divergences(readings.rows("rounded", recipe=name)))
    mixed = costs.get("recipe")
    even = costs.get("even")
    asked_bits = readings.facts["options"]["bits"]
    is_even = bool(mixed and even and even.kl.value < mixed.kl.value and even.bits <= max(asked_bits, mixed.bits))
    if len(recipe):
        recipe = recipe.assign(format=recipe["even_format"]) if is_even else recipe
        bits_of = {name: kind.bits for name, kind in WEIGHT_FORMATS.items()}
        recipe = recipe[["name", "layer", "component", "size", "format", "spared"]].assign(
            bits=recipe["format"].map(bits_of)
        )
    return Quantising(
        fragile=_fragile(readings, facts.get("removable", [])),
        asked_bits=asked_bits,
        whole_gb=2 * facts["parameters"] / 1e9,
        mixed_cost=mixed,
        even_cost=even,
        is_even=is_even,
        rounding_table=_by(readings.rows("rounding"), ["layer", "component", "format"]),
        recipe_table=recipe,
    )


def _fragile(readings: Readings, removed: list[int]) -> list[FragilePart]:
    """The parts that are fragile in most traces, the costliest first. A mean may owe all to one token."""
    rows = readings.rows("rounding", format=MEASURED_FORMAT)
    matrices = readings.rows("matrices").groupby(["layer", "component"])
    usual = rows.groupby(["component", "layer"])["kl"].mean().groupby("component").median()
    found = []
    for part, own in rows.groupby(["layer", "component"]):
        bar = max(FRAGILE_FACTOR * usual[part[1]], IDLE_NATS)
        if own["kl"].median() > bar and part[0] not in removed:
            kl = over_problems(own, "kl", AMOUNT)
            matrix = next(iter(matrices.get_group(part).query("share > 0.5")["name"]), None)
            found.append(FragilePart(layer=int(part[0]), component=part[1], kl=kl, matrix=matrix))
    return sorted(found, key=lambda part: -part.kl.value)[:_MOST_NAMED]
