"""Does the output follow the top heads? Patch them from a twin problem, beside random heads of the same layers."""

from functools import partial

import pandas as pd

from probes.analysis.common import FEWEST, is_held_out, spread
from probes.analysis.twins import line_up, patching_rows
from probes.methods.attribution import attribution_patching
from probes.methods.patching import Patch, PromptPair, patch_activations
from probes.modes.asker import Asker
from probes.records import Trace

from .scores import SINGLE, Heads, strongest
from .sets import HeadSet, described


def pairs_at_uses(asker: Asker, traces: list[Trace]) -> list[PromptPair]:
    """Each problem and its twin, scored at every number that a step fetches."""
    problems = [trace.problem for trace in spread(traces)]
    return line_up(asker, traces[0].mode, problems, lambda numbers: [numbers.written(use) for use in numbers.uses])


def patch_heads(
    asker: Asker, heads: Heads, sets: list[HeadSet], pairs: list[PromptPair], most: int
) -> dict[str, pd.DataFrame]:
    """The `patching_rows` of `attribution` patching, for every head on the choosing half; and of activation `patching`
    on the held-out half, for each set and each head that attribution ranks high. Neither, with too few pairs."""
    choosing = [pair for pair in pairs if not is_held_out(pair.clean.problem)][:most]
    testing = [pair for pair in pairs if is_held_out(pair.clean.problem)][:most]
    if not sets or min(len(choosing), len(testing)) < FEWEST:
        return {}
    estimate = partial(attribution_patching, asker.model, site="z")
    attribution = patching_rows(asker, "Attribution patching", choosing, heads.axis(), estimate)
    sets = sets + [HeadSet(SINGLE, (head,), draw=head) for head in strongest(attribution)]
    patches = [Patch(heads=heads.pairs(chosen.members)) for chosen in sets]
    patch = partial(patch_activations, asker.model, site="z", patches=patches)
    patching = patching_rows(asker, "Patching heads", testing, described(heads, sets), patch)
    return {"attribution": attribution, "patching": patching}
