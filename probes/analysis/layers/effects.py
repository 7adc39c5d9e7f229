"""What the stages share: each edit's effect, its excess over copying, and the costliest window of adjacent blocks,
which is chosen between passes for the follow-ups."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from probes.analysis.tidy import as_array
from probes.analysis.typed import Detail
from probes.records import Estimate, Readings
from probes.stats.intervals import NOTHING, from_influence, mean, means, ratio_influence

# What is replayed.
OWN_TRACES = "own traces"
REFERENCE = "reference solutions"

# Why a model that solves too few problems is not measured on reference solutions instead.
ONE_PASS = "one pass"
NO_SOLUTIONS = "no solutions"
FORBIDDEN = "forbidden"

# The tasks that effects are measured on.
PROBLEMS = "problems"
COPYING = "copying"

# The places at which the residual is patched.
CHANGED_OPERAND = "changed operand"
REST_OF_PROMPT = "rest of the prompt"
CHANGED_STEPS = "changed steps"
REST_OF_STEPS = "rest of the steps"
ANSWERING = "answering position"

# The signals that may oscillate.
CHANGE = "residual change"
GRADIENT = "gradient × activation"

# The versions of a trace.
REAL = "real"
SCRAMBLED = "digits scrambled"
SKIPPING = "every other step"

_RUNNERS_UP = 3


class Variant(NamedTuple):
    layer: int
    component: str = "block"
    edit: str = "skip"
    width: int = 1
    """Adjacent blocks, from `layer` up."""


UNEDITED = Variant(layer=-1, edit="none", width=0)


@dataclass(frozen=True)
class Setup:
    """What one mode's effects were measured on, or why they were not."""

    one_pass: bool
    obstacle: str | None
    basis: str
    part: str
    has_steps: bool
    """Whether the targets are first computations, and not final answers."""
    traces: int
    targets: int
    above_chance: bool = False
    can_copy: bool | None = None
    """None if the copying control was not tried."""


@dataclass
class Effects:
    """effect = (log-probability unedited) − (log-probability edited), in nats a target."""

    problems: pd.DataFrame
    variants: list[Variant]
    effect: Float[np.ndarray, "problem variant"]
    accuracy: Float[np.ndarray, "problem variant"]
    kl: Float[np.ndarray, "problem variant"]
    copy_effect: Float[np.ndarray, "problem variant"]
    """The effect on the final answer after steps."""
    token_kl: Float[np.ndarray, "problem variant"]
    margin: Float[np.ndarray, "problem"]
    """(log-probability unedited) − log(chance)."""
    unedited_accuracy: Float[np.ndarray, "problem"]

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, chance: float) -> "Effects":
        """From the rows of `edit_layers`, in which each problem's first is unedited."""
        variant_columns = list(Variant._fields)

        def split(column: str) -> tuple[Float[np.ndarray, "problem 1"], Float[np.ndarray, "problem variant"]]:
            values = as_array(rows, column, "id", variant_columns)
            return values[:, :1], values[:, 1:]

        unedited_logprob, logprob = split("logprob")
        unedited_copy_logprob, copy_logprob = split("copy_logprob")
        unedited_right, right = split("right")
        _, kl = split("kl")
        _, token_kl = split("token_kl")
        _, *variants = rows[variant_columns].drop_duplicates().itertuples(index=False)
        return cls(
            problems=rows.drop_duplicates("id"),
            variants=[Variant(*variant) for variant in variants],
            effect=unedited_logprob - logprob,
            accuracy=right,
            kl=kl,
            copy_effect=unedited_copy_logprob - copy_logprob,
            token_kl=token_kl,
            margin=unedited_logprob[:, 0] - np.log(chance),
            unedited_accuracy=unedited_right[:, 0],
        )

    def windows(self, width: int) -> dict[int, int]:
        """By first layer, the variant that skips so many blocks."""
        return {case.layer: i for i, case in enumerate(self.variants) if case == Variant(case.layer, width=width)}


def effects_of(readings: Readings, mode: str, task: str = PROBLEMS) -> Effects | None:
    """On the problems or on the copying control. None if that was not measured."""
    rows = readings.rows("edits", mode=mode, task=task)
    return Effects.from_rows(rows, readings.facts["chance"]) if len(rows) else None


def excess(
    effects: Effects, control: Effects | None, pick: Bool[np.ndarray, "problem"] | None = None
) -> list[Estimate]:
    """Σ min(effect, margin) / Σ margin on the problems, less the same on the copying control, which has the same
    problems. So 1 is an edit that takes the problems to chance and leaves copying whole.

    A fall below chance counts for no more, or an edit that ruins both tasks would be ranked by how far it overshoots.
    """
    kept = np.arange(len(effects.margin)) if pick is None else np.flatnonzero(pick)
    if control is None or not len(kept):
        return [NOTHING] * len(effects.variants)
    values, influence = _excess_and_influence(effects, control, kept)
    return from_influence(values, influence, np.full(len(values), len(kept)))


def _excess_and_influence(
    effects: Effects, control: Effects, kept: Int[np.ndarray, "problem"]
) -> tuple[Float[np.ndarray, "variant"], Float[np.ndarray, "problem variant"]]:
    def share_lost(task: Effects) -> tuple[np.ndarray, np.ndarray]:
        margin = task.margin[kept, None]
        return ratio_influence(np.minimum(task.effect[kept], margin), margin)

    on_problems, problems_influence = share_lost(effects)
    on_copying, copying_influence = share_lost(control)
    return on_problems - on_copying, problems_influence - copying_influence


@dataclass(frozen=True, kw_only=True)
class Costliest:
    """The window is chosen on one half of the problems, and its figures are from the other."""

    first: int
    width: int
    effect: Estimate
    excess: Estimate
    other: int | None
    """The first layer of a window of middling cost that doesn't overlap it, to compare with."""
    basis: str
    runners_up: Detail[list[int]]


def costliest_window(readings: Readings, mode: str) -> Costliest | None:
    """By excess where there is a copying control, and otherwise by effect among the windows that spare the first and
    last block, which hurt any task. None unless both halves have problems."""
    facts = readings.facts
    width = facts["width"]
    effects = effects_of(readings, mode)
    control = effects_of(readings, mode, COPYING)
    if not effects:
        return None
    test = effects.problems["held_out"].to_numpy()
    if test.all() or not test.any():
        return None

    costs = excess(effects, control, ~test) if control else means(effects.effect[~test])
    variant_at = effects.windows(width)
    by_cost = sorted(variant_at, key=lambda layer: -costs[variant_at[layer]].value)
    sparing = [layer for layer in by_cost if _spares_ends(layer, width, facts["n_layers"])]
    if not control and sparing:
        by_cost = sparing
    first = by_cost[0]
    apart = [layer for layer in by_cost if abs(layer - first) >= width]
    return Costliest(
        first=first,
        width=width,
        effect=mean(effects.effect[test, variant_at[first]]),
        excess=excess(effects, control, test)[variant_at[first]],
        other=middling(apart, width, facts["n_layers"]),
        basis=facts["modes"][mode]["basis"],
        runners_up=apart[:_RUNNERS_UP],
    )


def _spares_ends(first: int, width: int, n_layers: int) -> bool:
    return first > 0 and first + width < n_layers


@dataclass(frozen=True, kw_only=True)
class Standout:
    first: int
    """The window of the greatest excess, on all the problems."""
    rival: int
    """The next greatest among those that don't overlap it."""
    excess: Estimate
    lead: Estimate
    """Its excess less the rival's, on the same problems."""


def standout(readings: Readings, mode: str) -> Standout | None:
    """Does one window stand out from all the others? It does if it clearly leads the best of them. That test of the
    first against the second stays valid though both were picked for their rank (Hung and Fithian 2019), so it can use
    every problem. None without a copying control, or a second window."""
    effects = effects_of(readings, mode)
    control = effects_of(readings, mode, COPYING)
    if not effects or not control:
        return None
    width = readings.facts["width"]
    n = len(effects.margin)
    values, influence = _excess_and_influence(effects, control, np.arange(n))
    variant_at = effects.windows(width)
    first, *others = sorted(variant_at, key=lambda layer: -values[variant_at[layer]])
    rival = next((layer for layer in others if abs(layer - first) >= width), None)
    if rival is None:
        return None
    contrasts = np.zeros((len(values), 2))
    contrasts[variant_at[first]] = 1
    contrasts[variant_at[rival], 1] = -1
    of_first, lead = from_influence(values @ contrasts, influence @ contrasts, np.full(2, n))
    return Standout(first=first, rival=rival, excess=of_first, lead=lead)


def middling(by_cost: list[int], width: int, n_layers: int) -> int | None:
    """Of windows in order of cost, the nearest to the middle that spares the first and last block, if any does. To skip
    those ruins copying too, so their excess can look middling while they leave no model to compare with."""
    middle = len(by_cost) // 2
    nearest = sorted(by_cost, key=lambda first: abs(by_cost.index(first) - middle))
    sparing = [first for first in nearest if _spares_ends(first, width, n_layers)]
    return next(iter(sparing or nearest), None)
