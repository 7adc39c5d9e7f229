"""What the stages share about a smaller model: when a removal is within the tolerance, and a recipe of a given size."""

import heapq
import math
from itertools import combinations

import pandas as pd

from probes.records import Estimate
from probes.records.formats import WEIGHT_FORMATS, formats_for
from probes.stats.intervals import Z, gain, pool

GREEDY, SHORTGPT, GROMOV, RANDOM = "greedy", "ShortGPT", "Gromov", "random"
MEASURED_FORMAT = "Q4_0"
IDLE_NATS = 1e-6
"""A set whose removal costs less KL than this does nothing."""

_DISAGREEING = 0.05
_MOST_PROBLEMS = 1024
_SPARED_BITS = 16
_W4A16_BITS = 4.125
"""Four bits, and a 16-bit scale for each 128 weights."""


def problems_needed(tolerance: float) -> int:
    """Enough to show that a harmless removal is within the tolerance, if it changes one verdict in twenty."""
    return min(_MOST_PROBLEMS, math.ceil(Z**2 * (_DISAGREEING + tolerance) / tolerance**2))


def change_in(rewritten: pd.DataFrame, column: str = "right") -> Estimate:
    """The paired change in a share, from the rows of one set and mode."""
    return gain(pool(rewritten[column] - rewritten[f"{column}_before"], rewritten["family"]))


def is_within(rewritten: pd.DataFrame, main: str, tolerance: float, kl: float) -> bool:
    """From the rows of one set. In the `main` mode the whole interval of the loss must lie within the tolerance, and in
    any other its estimate must. A set that does nothing is within it on however few problems."""
    if kl < IDLE_NATS and rewritten["is_same"].all():
        return True
    for mode, rows in rewritten.groupby("mode"):
        change = change_in(rows)
        if (change.low if mode == main else change.value) < -tolerance:
            return False
    return True


def choose_formats(matrices: pd.DataFrame, bits: float) -> list[str]:
    """A format for each matrix, of a mean size up to `bits`, or else the smallest that there are. `matrices` has each
    one's `inputs`, `size` and `kl` in `MEASURED_FORMAT`.

    The KL is taken to be a sum over matrices, each in proportion to its format's squared error. From the smallest
    formats, we take the upgrade that saves most KL for each bit, for as long as any fits."""
    ladders = [formats_for(inputs) for inputs in matrices["inputs"]]
    sizes = matrices["size"].tolist()
    upgrades: list[tuple[float, int, int, int]] = []
    for matrix, (ladder, kl) in enumerate(zip(ladders, matrices["kl"], strict=True)):
        for low, high in combinations(range(len(ladder)), 2):
            before = WEIGHT_FORMATS[ladder[low]]
            after = WEIGHT_FORMATS[ladder[high]]
            worth = kl * (before.error - after.error) / (sizes[matrix] * (after.bits - before.bits))
            upgrades.append((-worth, matrix, low, high))

    rungs = [0] * len(ladders)
    room = sum(size * (bits - WEIGHT_FORMATS[ladder[0]].bits) for size, ladder in zip(sizes, ladders, strict=True))
    open_upgrades = sorted(upgrade for upgrade in upgrades if upgrade[2] == 0)
    while open_upgrades:
        _, matrix, low, high = heapq.heappop(open_upgrades)
        cost = sizes[matrix] * (WEIGHT_FORMATS[ladders[matrix][high]].bits - WEIGHT_FORMATS[ladders[matrix][low]].bits)
        if rungs[matrix] == low and cost <= room + 1e-6:
            rungs[matrix] = high
            room -= cost
            for upgrade in upgrades:
                if upgrade[1:3] == (matrix, high):
                    heapq.heappush(open_upgrades, upgrade)
    return [ladder[rung] for ladder, rung in zip(ladders, rungs, strict=True)]


def mean_bits(sizes: pd.Series, formats: list[str]) -> float:
    """Of matrices of these sizes in these formats."""
    return float((sizes * [WEIGHT_FORMATS[name].bits for name in formats]).sum() / sizes.sum())


def even_formats(matrices: pd.DataFrame, bits: float) -> list[str]:
    """The recipe's control: for each matrix, the format that is nearest to `bits` in size."""
    formats = []
    for inputs in matrices["inputs"]:
        formats.append(min(formats_for(inputs), key=lambda name: abs(WEIGHT_FORMATS[name].bits - bits)))
    return formats


def choose_spared(matrices: pd.DataFrame, bits: float) -> list[bool]:
    """Which matrices to leave in 16 bits where all others get 4, up to a mean of `bits`. A layer's attention or MLP is
    spared whole, since servers join its matrices."""
    parts = matrices.groupby(["layer", "component"])[["kl", "size"]].sum()
    room = matrices["size"].sum() * (bits - _W4A16_BITS) / (_SPARED_BITS - _W4A16_BITS)
    spared = set()
    for part in (parts["kl"] / parts["size"]).sort_values(ascending=False, kind="stable").index:
        if parts.loc[part, "size"] <= room and parts.loc[part, "kl"] > 0:
            spared.add(part)
            room -= parts.loc[part, "size"]
    return [part in spared for part in zip(matrices["layer"], matrices["component"], strict=True)]
