"""Activation patching of the residual from twins, to map each hop."""

from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import pandas as pd
from jaxtyping import Float

from probes.analysis.common import FEWEST
from probes.analysis.tidy import stacked
from probes.analysis.twins import located, patch_residuals, why_unpaired
from probes.methods.attribution import attribution_patching
from probes.methods.patching import PromptPair
from probes.modes.asker import Asker
from probes.records import Problem
from probes.records.problem import CROSSED, SAME_VALUE
from probes.stats.intervals import is_clearly_positive

from .terms import ANSWERING, CHANGED_OPERAND, WRITTEN_OPERAND

_PAIRS_A_UNIT = 12
_PAIRS_FOR_BAND = 6
_STILL_THERE = 0.7
_GONE = 0.15
"""Shares of a twin's effect, by which a band begins and ends."""
_STEEP = 0.25


def with_band(asker: Asker, pairs: list[PromptPair], place: str, layers: list[int]) -> list[int]:
    """These layers, and all those in which an effect leaves `place` or reaches the answering position. Attribution
    patching estimates that for every layer in one backward pass. It only chooses what to patch."""
    model = asker.model
    pairs = pairs[:_PAIRS_FOR_BAND]
    if len(pairs) < FEWEST or len(layers) == model.n_layers:
        return layers
    places = [name for name in (place, ANSWERING) if name in pairs[0].places]

    def work(_: list[str]) -> list[list[list[float]]]:
        moved, gap = attribution_patching(model, pairs, "resid_pre", places)
        return [(moved.sum(0) / (gap.sum() or 1)).tolist()]

    key = [(pair.clean.ids, pair.corrupted.ids, pair.places) for pair in pairs]
    (shares,) = asker.each("Finding the band of layers", [place], lambda _: key, work)
    band = set(layers)
    for name, share in zip(places, np.array(shares), strict=True):
        # At the answering position it is what has not yet arrived that falls.
        band.update(_falls_in(1 - share / (share[-1] or 1) if name == ANSWERING else share))
    return sorted(band)


def _falls_in(share: Float[np.ndarray, "layer"]) -> range:
    """The layers around a share's last fall, and at most a quarter of them all. The estimate is best near the output,
    so it is read from there."""
    last = int(np.flatnonzero(share > _GONE).max(initial=0))
    first = int(np.flatnonzero(share[: last + 1] > _STILL_THERE).max(initial=0))
    return range(max(first - 1, last - len(share) // 4, 0), min(last + 2, len(share)))


def steep_gaps(shares: pd.Series) -> list[int]:
    """Given what patches do at some layers, the others that lie where that changes by over a quarter. The estimate of
    a band misses an effect that runs through saturated attention, and this finds it."""
    missed: list[int] = []
    for (layer, share), (later, later_share) in pairwise(shares.sort_index().items()):
        if abs(later_share - share) > _STEEP:
            missed += range(layer + 1, later)
    return missed


def count_hops(problems: list[Problem]) -> int:
    """How many all of these problems have."""
    return min((len(problem.chain()) for problem in problems), default=0)


def map_hops(
    asker: Asker, mode: str, problems: list[Problem], layers: list[int], most: int, both_right: bool
) -> pd.DataFrame:
    """The rows of `patch_residuals` for each hop, from twins with another operand at that hop. In one pass the answer
    is scored, and with a chain of thought the hop's own result."""
    tables = []
    for hop in range(1, count_hops(problems) + 1):
        twinned = [(problem, twin) for problem in problems if (twin := problem.twin_at(hop))][: 2 * most]
        if both_right and twinned:
            asked = asker.ask(mode, [twin for _, twin in twinned], label=f", twins at hop {hop}")
            right = {trace.problem.id for trace in asked if trace.correct}
            twinned = [(problem, twin) for problem, twin in twinned if twin.id in right]
        pairs = (_pair(asker, mode, hop, problem, twin, twin) for problem, twin in twinned)
        first_few = list(islice(filter(None, pairs), most))
        tables.append(_map(asker, f"Mapping hop {hop} in {mode}", first_few, layers).assign(hop=hop))
    return stacked(tables)


def _map(asker: Asker, stage: str, pairs: list[PromptPair], layers: list[int]) -> pd.DataFrame:
    rows = patch_residuals(asker, stage, pairs, with_band(asker, pairs, CHANGED_OPERAND, layers), _PAIRS_A_UNIT)
    if rows.empty or not is_clearly_positive(rows.drop_duplicates("id")["gap"].to_numpy()):
        return rows
    missed: set[int] = set()
    for place in (CHANGED_OPERAND, ANSWERING):
        sums = rows[rows["place"] == place].groupby("layer")[["moved", "gap"]].sum()
        missed.update(steep_gaps(sums["moved"] / sums["gap"]))
    return stacked([rows, patch_residuals(asker, stage, pairs, sorted(missed), _PAIRS_A_UNIT)]) if missed else rows


def map_middle(asker: Asker, mode: str, problems: list[Problem], layers: list[int], most: int) -> pd.DataFrame:
    """The same for the last hop but one, from two other donors. A `crossed` one has the twin's value at that hop and
    another last step: only that value, taken through the problem's own last step, gives the twin's answer. One with
    the `same value` from other operands should move nothing."""
    hop = count_hops(problems) - 1
    if hop < 1:
        return pd.DataFrame()
    tables = []
    for kind in (CROSSED, SAME_VALUE):
        pairs = (_middle_pair(asker, mode, problem, hop, kind) for problem in problems)
        first_few = list(islice(filter(None, pairs), most))
        rows = patch_residuals(asker, f"Patching from {kind} twins", first_few, layers, _PAIRS_A_UNIT)
        tables.append(rows.assign(hop=hop, donor=kind))
    return stacked(tables)


def _middle_pair(asker: Asker, mode: str, problem: Problem, hop: int, kind: str) -> PromptPair | None:
    twin = problem.twin_at(hop)
    donor = problem.twin_at(hop, kind)
    pair = _pair(asker, mode, hop, problem, twin, donor) if twin and donor else None
    place = f"end of statement {hop}"
    if not pair or not (end := located(asker.model, pair.clean, place)):
        return None
    # The hop's own statement may hold its value. So may the answering position, on the way.
    return replace(pair, places={place: end, ANSWERING: pair.places[ANSWERING]})


def _pair(asker: Asker, mode: str, hop: int, problem: Problem, twin: Problem, donor: Problem) -> PromptPair | None:
    """The twin's answer is scored, and the donor's residuals are patched in. None unless the three traces line up,
    token for token, as far as the target."""
    one_pass = asker.mode(mode).one_pass
    traces = [asker.reference(mode, asked) for asked in (problem, twin, donor)]
    clean, corrupted, source = traces
    targets = [located(asker.model, trace, "answer" if one_pass else f"result {hop}")[:1] for trace in traces]
    if not targets[0] or targets.count(targets[0]) < len(targets):
        return None
    (first,) = targets[0]
    if why_unpaired(asker.model, clean, corrupted) or why_unpaired(asker.model, clean, source):
        return None
    if clean.ids[first] == corrupted.ids[first]:
        return None

    # The answering position is a place of its own, even where it is the operand's token.
    before_answering = range(clean.start, first - 1)
    differing = [position for position in before_answering if clean.ids[position] != source.ids[position]]
    changed = [position for position in differing if position < len(clean.prompt_ids)]
    places = {CHANGED_OPERAND: changed}
    if one_pass:
        for later in range(hop, len(problem.chain()) + 1):
            statement = located(asker.model, clean, f"statement {later}")
            places[f"statement {later}"] = [p for p in statement if p not in changed and p in before_answering]
    else:
        places[WRITTEN_OPERAND] = differing[len(changed) :]
    return PromptPair(clean, corrupted, [first], places | {ANSWERING: [first - 1]}, source)
