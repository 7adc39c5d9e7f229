"""The sets of heads that are ablated or patched, each beside random sets from the same layers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from probes.records import seeded

from .rule import NAMED, RANDOM
from .scores import Heads

TOP = "top"
DRAWS_A_CHAIN = 2
_DRAWS_A_SIZE = 3
_SIZES = (1, 2, 4, 8, 16, 32)


class HeadSet(NamedTuple):
    kind: str
    """`named`, `top`, `random` or `single`."""
    members: tuple[int, ...]
    draw: int = 0
    borrowed: int = 0
    """How many came from a neighbouring layer, because their own had too few heads left."""


def described(heads: Heads, sets: list[HeadSet]) -> pd.DataFrame:
    """A row for each set, as labels for `tidy`."""
    rows = [(kind, len(members), draw, borrowed, heads.name(*members)) for kind, members, draw, borrowed in sets]
    return pd.DataFrame(rows, columns=["set", "k", "draw", "borrowed", "heads"])


def named_sets(heads: Heads, named: Sequence[int], chain: str) -> list[HeadSet]:
    """The named heads, and random sets that are drawn anew for each chain. An interval over chains then covers the
    luck of the draw too."""
    members = tuple(named)
    return [HeadSet(NAMED, members), *(_matched(heads, members, draw, chain) for draw in range(DRAWS_A_CHAIN))]


def head_sets(heads: Heads, order: Sequence[int], top: int) -> list[HeadSet]:
    """For rising k, the first k heads of `order`, and random sets that match them by layer."""
    largest = min(4 * top, len(heads) // 2)
    sets = []
    for k in sorted(size for size in {*_SIZES, top} if size <= largest):
        chosen = tuple(int(head) for head in order[:k])
        sets.append(HeadSet(TOP, chosen))
        sets += [_matched(heads, chosen, draw) for draw in range(_DRAWS_A_SIZE)]
    return sets


def _matched(heads: Heads, chosen: tuple[int, ...], draw: int, chain: str = "") -> HeadSet:
    """For each chosen head, another of its layer, or else of the nearest layer that has one left."""
    rng = seeded("random heads", len(chosen), draw, chain)
    free = [head for head in rng.sample(range(len(heads)), len(heads)) if head not in chosen]
    picked = []
    borrowed = 0
    for head in chosen:
        distances = np.abs(heads.layer[free] - heads.layer[head])
        picked.append(free.pop(distances.argmin()))
        borrowed += int(distances.min() > 0)
    return HeadSet(RANDOM, tuple(picked), draw, borrowed)
