"""Sum up each test of the hops, and name the cause."""

from dataclasses import dataclass

import pandas as pd

from probes.analysis.common import over_problems
from probes.analysis.tidy import cells
from probes.analysis.typed import Detail
from probes.records import Estimate, Readings
from probes.records.problem import CROSSED
from probes.stats.intervals import proportion

from .conclude_cause import (
    Rescue,
    Sighting,
    cause_of,
    control_accuracy,
    middle_rows,
    rescue_table,
    rescues_of,
    sighting_of,
    untested_depths,
)
from .conclude_errors import error_table
from .conclude_maps import HopLayers, hops_of, hops_table, later_by, recovered_shares
from .deadline import Deadline, deadline_of
from .terms import AN_EXAMPLE, ANSWERING, HOLDS, OFF_THE_PATH, PATCH, TEXT

_CELL = ["mode", "depth", "hop", "layer", "place"]
_COLUMNS = [*_CELL, "probe", "probe_low", "probe_high", "probe_control", "probe_chance"]


@dataclass(frozen=True, kw_only=True)
class FailingCase:
    """The first held-out failure that the patch rescues or, if it rescues none, the first of all."""

    question: str
    stated_question: str
    gold: str
    said: str
    said_under: dict[str, str]
    """By intervention."""


@dataclass(frozen=True, kw_only=True)
class Hops:
    cause: str
    working: int | None
    failing: int | None
    """The deepest depth that holds in one pass, and the next that was tested."""
    accuracy: dict[str, Estimate]
    """By depth."""
    rescues: dict[str, Rescue]
    """By intervention."""
    deadline: Deadline | None
    middle_when_failing: Sighting | None
    middle_when_working: Sighting | None
    """The probe's search for the middle value at those two depths. None unless its control has passed."""
    control: Sighting | None
    """The same search for the answer to solved problems, before it is written."""
    case: FailingCase | None
    hops: list[HopLayers]
    later_by: dict[str, Estimate]
    """How many blocks later the last hop is read than the first, under keys such as "direct, depth 2"."""
    carried: dict[str, Estimate]
    """By depth, the most that a patch of the middle step recovers of the answer that its value would give."""
    n_layers: int
    one_pass: str
    can_state: Detail[bool]
    """Whether the task can write the middle value outright."""
    was_probed: Detail[bool]
    hops_rescue_table: pd.DataFrame
    hops_map_table: pd.DataFrame
    hops_read_table: pd.DataFrame
    hops_middle_table: pd.DataFrame
    hops_probes_table: pd.DataFrame
    hops_knockout_table: pd.DataFrame
    hops_errors_table: pd.DataFrame


def conclude(readings: Readings) -> Hops:
    """The cause follows from the rescues and the probes alone. The maps say where signals travel."""
    facts = readings.facts
    n_layers = facts["n_layers"]
    working = facts["working"]
    failing = facts["failing"]

    patched = readings.rows("maps")
    maps = recovered_shares(patched, ["mode", "depth", "hop"])
    hops = hops_of(patched, maps, n_layers)
    middle_table = recovered_shares(readings.rows("middle"), ["donor", "depth", "hop"])

    control = control_accuracy(readings.rows("control"))
    probed = readings.rows("probes") if control else pd.DataFrame()
    probes = _probe_table(probed, control)
    when_failing = sighting_of(middle_rows(probed, failing))
    when_working = sighting_of(middle_rows(probed, working))

    tried = readings.rows("rescues")
    failures = readings.rows("failures")
    deadline = deadline_of(tried, n_layers)
    rescues = rescues_of(tried, deadline, _guess(failures))
    answers = readings.rows("answers")
    cause = cause_of(rescues, deadline, when_failing, when_working, untested_depths(working, failing))
    return Hops(
        cause=cause if failing else HOLDS,
        working=working,
        failing=failing,
        accuracy={str(depth): proportion(rows["right"], rows["family"]) for depth, rows in answers.groupby("depth")},
        rescues=rescues,
        deadline=deadline,
        middle_when_failing=when_failing,
        middle_when_working=when_working,
        control=sighting_of(readings.rows("control")) if control else None,
        case=_case(failures, tried, rescues),
        hops=hops,
        later_by=later_by(patched, hops, n_layers),
        carried=_carried(middle_table),
        n_layers=n_layers,
        one_pass=facts["one_pass"],
        can_state=facts["can_state"],
        was_probed=not readings.rows("control").empty,
        hops_rescue_table=rescue_table(tried),
        hops_map_table=maps.merge(probes.astype(maps[_CELL].dtypes), on=_CELL, how="left") if len(maps) else maps,
        hops_read_table=hops_table(hops),
        hops_middle_table=middle_table,
        hops_probes_table=probes,
        hops_knockout_table=_knockout_table(readings.rows("knockouts")),
        hops_errors_table=error_table(readings.traces_of(facts["one_pass"])),
    )


def _guess(failures: pd.DataFrame) -> float:
    """What a disturbance rescues that only shakes the model off its wrong answer, where answers are few."""
    if failures.empty or failures["choices"].min() < 2:
        return 0.0
    return float((1 / (failures["choices"] - 1)).mean())


def _case(failures: pd.DataFrame, tried: pd.DataFrame, rescues: dict[str, Rescue]) -> FailingCase | None:
    if not rescues:
        return None
    is_scored = (tried["intervention"] != PATCH) | (tried["layer"] == rescues[PATCH].layer).fillna(False)
    scored = tried[tried["held_out"] & is_scored]
    rescued = scored.loc[(scored["intervention"] == PATCH) & scored["rescued"], "id"]
    name = next(iter(rescued), scored.loc[scored["intervention"] == TEXT, "id"].iloc[0])
    failure = failures[failures["id"] == name].iloc[0]
    of_case = scored[scored["id"] == name]
    return FailingCase(
        question=failure["question"],
        stated_question=failure["stated_question"],
        gold=failure["gold"],
        said=failure["said"],
        said_under=dict(zip(of_case["intervention"], of_case["said"], strict=True)),
    )


def _carried(middle: pd.DataFrame) -> dict[str, Estimate]:
    """Only some patches could carry a computed value. At the first layer a patch swaps a token. At the answering
    position the donor's own answer is there too, and lowers the problem's own."""
    if middle.empty:
        return {}
    crossed = middle[(middle["donor"] == CROSSED) & (middle["layer"] > 0) & (middle["place"] != ANSWERING)]
    strongest = {}
    for depth, rows in crossed.groupby("depth"):
        best = rows.loc[rows["effect"].idxmax()]
        strongest[str(depth)] = Estimate(best["effect"], best["effect_low"], best["effect_high"], int(best["n"]))
    return strongest


def _probe_table(rows: pd.DataFrame, control: float) -> pd.DataFrame:
    """probe = the share of problems whose value a ridge classifier, fitted on other operands, reads rightly."""
    if rows.empty:
        return pd.DataFrame(columns=_COLUMNS)
    table = []
    for name, cell in rows.groupby(_CELL, sort=False):
        chance = cell["label"].value_counts(normalize=True).max()
        row = dict(zip(_CELL, name, strict=True)) | cells(probe=proportion(cell["right"], cell["family"]))
        table.append(row | {"probe_control": control, "probe_chance": chance})
    return pd.DataFrame(table, columns=_COLUMNS)


def _knockout_table(rows: pd.DataFrame) -> pd.DataFrame:
    """cost = the mean fall in the gold answer's log-probability, in nats. excess = that less the control line's, on
    the same problem in the same layers."""
    if rows.empty:
        return rows
    controls = rows[rows["line"].isin([OFF_THE_PATH, AN_EXAMPLE])][["id", "first", "effect"]]
    rows = rows.merge(controls, on=["id", "first"], how="left", suffixes=("", "_control"))
    rows = rows.assign(cost=-rows["effect"], excess=rows["effect_control"] - rows["effect"])
    table = []
    for (depth, line, first, last), cell in rows.groupby(["depth", "line", "first", "last"], sort=False):
        cost = over_problems(cell, "cost")
        about = {"depth": depth, "line": line, "first": first, "last": last, "n": cost.n}
        table.append(about | cells(cost=cost, excess=over_problems(cell, "excess")))
    return pd.DataFrame(table)
