"""The rule that names why one pass gives out, from what rescues its failures and where its middle value is found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from probes.analysis.tidy import cells
from probes.records import Estimate
from probes.stats.intervals import gain, pool, proportion

from .deadline import Deadline
from .terms import (
    ANSWERING,
    BACK_PATCH,
    CANT_TELL,
    LAST_STATEMENT,
    LAST_STEP,
    MIDDLE_STEP,
    NO_MIDDLE,
    OTHERS_HIDDEN,
    OUT_OF_LAYERS,
    PATCH,
    START_HIDDEN,
    TEXT,
    WRONG_VALUE,
    passes_control,
)

LEAST_GAIN = 0.1
"""An intervention mends failures if it surely rescues this much more of them than its sham, and more than a guess."""
_NEEDED_SHARE = 0.5
"""Of the gain from the value as text, for another intervention to name the cause."""
_MOSTLY_WRONG = 0.5
_READABLE = 0.25
"""Of the way from chance to 100%, for a probe to have found a value."""
_STORY_OF = {START_HIDDEN: WRONG_VALUE, OTHERS_HIDDEN: WRONG_VALUE, BACK_PATCH: OUT_OF_LAYERS}
_VARIANT = ["intervention", "layer", "source", "place"]


@dataclass(frozen=True, kw_only=True)
class Rescue:
    """One intervention on the held-out failures, at the layer that was chosen on the others."""

    layer: int | None
    source: int | None
    place: str
    rescued: Estimate
    sham: Estimate
    gain: Estimate
    mends: bool


@dataclass(frozen=True, kw_only=True)
class Sighting:
    """A probe's search for a value. If it is not found, this is the probe's best place and layer."""

    is_found: bool
    is_absent: bool
    """Whether even the best place and layer is surely under the bar. A faint value is neither found nor absent."""
    layer: int
    place: str
    accuracy: Estimate
    """On the held-out half."""
    chance: float


def rescue_table(rows: pd.DataFrame) -> pd.DataFrame:
    """rescued = the share of held-out failures whose gold answer becomes the likeliest. gain = that less the sham's."""
    if rows.empty:
        return pd.DataFrame()
    table = []
    for name, cell in rows[rows["held_out"]].groupby(_VARIANT, sort=False, dropna=False):
        found = _scored(cell)
        table.append(dict(zip(_VARIANT, name, strict=True)) | {"n": found["rescued"].n} | cells(**found))
    return pd.DataFrame(table).astype({"layer": "Int64", "source": "Int64"}).sort_values(["intervention", "layer"])


def _scored(cell: pd.DataFrame) -> dict[str, Estimate]:
    return {
        "rescued": proportion(cell["rescued"], cell["family"]),
        "sham": proportion(cell["sham"], cell["family"]),
        "gain": gain(pool(cell["rescued"] - cell["sham"], cell["family"])),
    }


def rescues_of(rows: pd.DataFrame, deadline: Deadline | None, guess: float) -> dict[str, Rescue]:
    """By intervention. The patch is scored at the deadline. `guess` is what any disturbance would rescue."""
    if rows.empty:
        return {}
    scored = rows[rows["held_out"]]
    is_other_layer = (scored["intervention"] == PATCH) & (scored["layer"] != (deadline.first if deadline else 0))
    rescues = {}
    for name, cell in scored[~is_other_layer.fillna(False)].groupby("intervention", sort=False):
        found = _scored(cell)
        variant = cell.iloc[0]
        rescues[name] = Rescue(
            layer=None if pd.isna(variant["layer"]) else int(variant["layer"]),
            source=None if pd.isna(variant["source"]) else int(variant["source"]),
            place=variant["place"],
            mends=found["gain"].low > LEAST_GAIN and found["rescued"].low > guess,
            **found,
        )
    return rescues


def sighting_of(rows: pd.DataFrame) -> Sighting | None:
    """The first layer at which a probe reaches the bar somewhere, on the choosing half. The held-out half must then
    reach it there too, and clearly beat chance."""
    if rows.empty:
        return None
    chance = float(rows.drop_duplicates("id")["label"].value_counts(normalize=True).max())
    bar = chance + _READABLE * (1 - chance)
    choosing = rows[~rows["held_out"]].groupby(["layer", "place"])["right"].mean()
    over_bar = choosing[choosing >= bar]
    layer, place = (over_bar.loc[[over_bar.index[0][0]]] if len(over_bar) else choosing).idxmax()
    cell = rows[rows["held_out"] & (rows["layer"] == layer) & (rows["place"] == place)]
    accuracy = proportion(cell["right"], cell["family"])
    is_found = len(over_bar) > 0 and accuracy.value >= bar and accuracy.low > chance
    if over_bar.size and not is_found:  # a fluke must not hide a value that comes later
        later = sighting_of(rows[(rows["layer"] != layer) | (rows["place"] != place)])
        return later and replace(later, is_absent=later.is_absent and accuracy.high < bar)
    is_absent = not is_found and accuracy.high < bar
    return Sighting(
        is_found=is_found, is_absent=is_absent, layer=int(layer), place=place, accuracy=accuracy, chance=chance
    )


def middle_rows(probed: pd.DataFrame, depth: int | None) -> pd.DataFrame:
    """The probes of the middle value from the end of its step on. Before that, a fact's own words may give it."""
    if probed.empty or not depth:
        return pd.DataFrame()
    is_later = probed["place"].str.startswith((MIDDLE_STEP, LAST_STATEMENT)) | (probed["place"] == ANSWERING)
    return probed[(probed["depth"] == depth) & (probed["hop"] == depth - 1) & is_later]


def control_accuracy(control: pd.DataFrame) -> float:
    """The positive control's accuracy at its best layer, or 0 if it fails."""
    if control.empty:
        return 0.0
    best = float(control.groupby("layer")["right"].mean().max())
    return best if passes_control(best, control["label"].value_counts(normalize=True).max()) else 0.0


def naming_rescue(rescues: dict[str, Rescue]) -> str | None:
    """Of the interventions that bring nothing from outside, the one that mends most, if it mends enough."""
    mending = [name for name in _STORY_OF if name in rescues and rescues[name].mends]
    best = max(mending, key=lambda name: rescues[name].gain.value, default=None)
    return best if best and rescues[best].gain.value >= _NEEDED_SHARE * rescues[TEXT].gain.value else None


def cause_of(
    rescues: dict[str, Rescue],
    deadline: Deadline | None,
    failing: Sighting | None,
    working: Sighting | None,
    untested: Sequence[int] = (),
) -> str:
    """`failing` and `working` are the searches for the middle value at those two depths. If depths between them are
    `untested`, the model may have run out of layers at one of those, and for that reason lack the middle value."""
    if TEXT not in rescues:
        return CANT_TELL
    text = rescues[TEXT]
    if naming := naming_rescue(rescues):
        return _STORY_OF[naming]
    if not text.mends:
        return LAST_STEP if text.rescued.high < _MOSTLY_WRONG else CANT_TELL
    if not (deadline and rescues[PATCH].mends and failing):
        return CANT_TELL

    if failing.is_found:
        return OUT_OF_LAYERS if failing.layer > deadline.last else CANT_TELL
    # A search that misses the middle value where the model succeeds says nothing by missing it here.
    finds_it_elsewhere = working is None or working.is_found
    return NO_MIDDLE if failing.is_absent and finds_it_elsewhere and not untested else CANT_TELL


def untested_depths(working: int | None, failing: int | None) -> range:
    """Those between the two that have a middle value."""
    return range((working or 1) + 1, failing or 0)
