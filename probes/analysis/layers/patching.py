"""Where a value is used: patch the residual from a twin problem, by layer and by kind of position."""

import numpy as np
import pandas as pd
import torch

from ...engine.instruments import Edit, Reader
from ...engine.replay import replay, sweep
from ...modes.asker import Asker
from ...records import Problem, Result
from ...stats.intervals import ratios
from ..common import FEWEST
from ..marks import Marks
from ..twins import Pair, line_up, preference, totals

ROLES = ("changed operand", "rest of the prompt", "changed steps", "rest of the steps", "answering position")


def role(pair: Pair, position: int) -> str:
    if position == pair.targets[-1] - 1:
        return ROLES[4]
    same = pair.own.ids[position] == pair.twin.ids[position]
    return ROLES[2 * (position >= len(pair.own.prompt_ids)) + same]


def last_result(marks: Marks) -> list[range]:
    return marks.results[-1:] or [marks.layout.answer]


def add_residual_patching(result: Result, asker: Asker, mode: str, problems: list[Problem], most: int) -> None:
    model, pairs = asker.model, line_up(asker, mode, problems, last_result)[:most]
    if len(pairs) < FEWEST:
        return result.add(
            f"{mode}: too few problems have a twin that lines up token for token to patch residuals from."
        )
    roles = [
        name for name in ROLES if any(role(p, i) == name for p in pairs for i in range(p.own.start, p.targets[-1]))
    ]
    cases = [(name, layer) for name in roles for layer in range(model.n_layers)]

    def work(unit: list[Pair]) -> list[dict[str, np.ndarray]]:
        metric = preference(unit)
        places = {
            (id(p.own), name): [i for i in range(p.own.start, p.targets[-1]) if role(p, i) == name]
            for p in unit
            for name in roles
        }
        theirs, goal = replay(model, [pair.twin for pair in unit], [Reader("resid_pre"), metric])
        variants = [
            [Edit.patch("resid_pre", theirs, layers=layer, positions=lambda trace, name=name: places[id(trace), name])]
            for name, layer in cases
        ]
        clean, *patched = map(totals, sweep(model, [pair.own for pair in unit], metric, [[], *variants]))
        moved = torch.stack([totals([reading.values for reading in goal]), *patched], dim=1) - clean[:, None]
        return [{"moved": row.numpy()} for row in moved]

    saved = asker.each(
        f"Patching residuals in {mode}", pairs, lambda pair: (pair.own.ids, pair.twin.ids, roles), work, size=6
    )
    moved = np.stack([value["moved"] for value in saved]).astype(float)
    if not ratios(moved[:, :1], np.ones(1))[0].low > 0:
        return result.add(
            f"{mode}: the output hardly differs between twin problems, so there is nothing for a patch to move."
        )
    table = pd.DataFrame(
        {"mode": mode, "place": name, "layer": layer, "n": len(pairs), **share.columns("patched")}
        for (name, layer), share in zip(cases, ratios(moved[:, 1:], moved[:, :1]), strict=True)
    )
    arrived = table[(table["place"] == ROLES[4]) & (table["patched"] > 0.5)]["layer"]
    if len(arrived):
        result.add(
            f"{mode}: a twin's value has reached the answering position by the input of layer {arrived.min()} "
            f"(n={len(pairs)}, on reference solutions)."
        )
    return result.extend("residual_patching", table)
