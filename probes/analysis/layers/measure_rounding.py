"""Round each layer's attention and MLP alone, make a recipe of that, and score the recipe on held-out traces."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

from probes.analysis.tidy import stacked
from probes.methods import count_weights
from probes.methods.divergence import rounding_attribution

from .measure_halves import Half
from .smaller import MEASURED_FORMAT, choose_formats, choose_spared, even_formats

FINER_FORMATS = ("Q5_0", "Q8_0")
MOST_FRAGILE = 3
"""So many parts are also rounded to the finer formats."""
ATTRIBUTED_TOKENS = 512

_COVERED = 0.9
"""With a smaller share of the blocks' weights in matrices that we can round, a recipe's size would mislead."""


class Rounding(NamedTuple):
    tables: dict[str, pd.DataFrame]
    facts: dict[str, Any]


def measure_rounding(choosing: Half, held_out: Half, removable: list[int], bits: float) -> Rounding:
    """`rounding` has each part that was rounded alone, on the choosing half, and `matrices` each matrix's `share` of
    that. `recipe` has each matrix of the model without the `removable` blocks, and `rounded` that model's
    divergence on the held-out half."""
    model = choosing.asker.model
    parts = list(dict.fromkeys((matrix.layer, matrix.component) for matrix in model.matrices))
    if not parts:
        return Rounding({}, {})
    rounding = _round_alone(choosing, list(product(parts, [MEASURED_FORMAT])))
    kls = rounding.groupby(["layer", "component"])["kl"].mean()
    fragile = [(int(layer), component) for layer, component in kls.nlargest(MOST_FRAGILE).index]
    tables = {"rounding": stacked([rounding, _round_alone(choosing, list(product(fragile, FINER_FORMATS)))])}

    matrices = pd.DataFrame(model.matrices)
    matrices["size"] = matrices["outputs"] * matrices["inputs"]
    in_blocks = sum(count_weights(block.module) for block in model.blocks)
    attribution = matrices["name"].map(_attribution(choosing))
    of_part = attribution.groupby([matrices["layer"], matrices["component"]]).transform("sum")
    matrices["share"] = (attribution / of_part).fillna(0)
    matrices["kl"] = matrices["share"] * kls[pd.MultiIndex.from_frame(matrices[["layer", "component"]])].to_numpy()
    if model.dtype.itemsize < 4:  # any change then sets off rounding errors that are as large as one part's KL
        matrices["kl"] = (kls.sum() * attribution / attribution.sum()).fillna(0)
    tables["matrices"] = matrices
    parameters = model.n_parameters
    facts = {"parameters": parameters, "parameters_outside_blocks": parameters - in_blocks}
    if matrices["size"].sum() < _COVERED * in_blocks:
        return Rounding(tables, facts)

    smaller = model.without(removable) if removable else model
    recipe = matrices[~matrices["layer"].isin(removable)].assign(name=[matrix.name for matrix in smaller.matrices])
    recipe["format"] = choose_formats(recipe, bits)
    recipe["even_format"] = even_formats(recipe, bits)
    recipe["spared"] = choose_spared(recipe, bits)

    def work(unit: list[dict[str, str]]) -> list[dict[str, Any]]:
        return [held_out.divergence.of(smaller.quantized(unit[0]))._asdict()]

    columns = {"recipe": "format", "even": "even_format"}
    recipes = [dict(zip(recipe["name"], recipe[column], strict=True)) for column in columns.values()]
    found = held_out.asker.each("Scoring the recipe", recipes, lambda one: (held_out.key, removable, one), work, size=1)
    rounded = stacked(held_out.rows(lost, recipe=name) for name, lost in zip(columns, found, strict=True))
    return Rounding(tables | {"recipe": recipe, "rounded": rounded}, facts)


def _round_alone(half: Half, cases: Sequence[tuple[tuple[int, str], str]]) -> pd.DataFrame:
    def work(unit: list[tuple[tuple[int, str], str]]) -> list[dict[str, Any]]:
        ((part, format),) = unit
        return [half.divergence.of(half.asker.model.quantized({part: format}), from_layer=part[0])._asdict()]

    found = half.asker.each("Rounding each part alone", cases, lambda case: (half.key, case), work, size=1)
    tables = []
    for ((layer, component), format), lost in zip(cases, found, strict=True):
        tables.append(half.rows(lost, layer=layer, component=component, format=format))
    return stacked(tables)


def _attribution(half: Half) -> dict[str, float]:
    traces = []
    tokens = 0
    for trace in half.traces:
        if tokens < ATTRIBUTED_TOKENS * half.asker.model.work_scale:
            traces.append(trace)
            tokens += len(trace.ids) - trace.start

    def work(_: list[None]) -> list[dict[str, float]]:
        return [rounding_attribution(half.asker.model, traces)]

    (found,) = half.asker.each("Sharing the KL among matrices", [None], lambda _: half.key, work)
    return found
