"""Rows packed end to end: where each token of a pass belongs, and the KV cache that the rows keep."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from probes.engine.model.forward import PACKED_ATTENTION

from .attention import Watched
from .kernels import Bias, Keys
from .repeats import Repeats

Prefix = dict[int, tuple[Keys, Keys]]
"""Keys and values by layer, for one row."""


class Places(NamedTuple):
    """Of each token in a pass."""

    row: Int[Tensor, "token"]
    column: Int[Tensor, "token"]
    """Its index among its row's new tokens."""
    slot: Int[Tensor, "token"]


def with_room(slots: int) -> int:
    """What a growing cache sets aside. An eighth more is little memory, and copying still costs less than attending."""
    return slots + max(16, slots // 8)


class Cache:
    """The KV cache: each row's keys and values after the prefix. Slot j holds position `shared + j`, so rows are ragged
    on the right, and a row is rewound by forgetting its length."""

    def __init__(self, rows: int, slots: int) -> None:
        """Without `slots`, it grows a little whenever it is full."""
        self.rows = rows
        self.slots = slots
        self.layers: dict[int, list[Keys]] = {}

    def of(self, layer: int, needed: int, *like: Tensor) -> list[Keys]:
        """A layer's keys and values, grown to hold `needed` tokens a row."""
        held = self.layers.get(layer)
        if held is None or held[0].shape[2] < needed:
            slots = self.slots if self.slots >= needed else with_room(needed)
            self._renew(layer, slots, [x.new_zeros(self.rows, x.shape[1], slots, x.shape[2]) for x in like])
        return self.layers[layer]

    def make_room(self, rows: int, longest: int) -> None:
        """Hold so many rows. If that takes new memory, no more slots are kept than the longest row needs."""
        self.rows = rows
        slots = with_room(longest)
        for layer in list(self.layers):
            if len(self.layers[layer][0]) < rows:
                self._renew(
                    layer, slots, [x.new_zeros(rows, x.shape[1], slots, x.shape[3]) for x in self.layers[layer]]
                )

    def _renew(self, layer: int, slots: int, pair: list[Keys]) -> None:
        for old, new in zip(self.layers.get(layer, ()), pair, strict=False):
            kept = old[: self.rows, :, :slots]
            new[: len(kept), :, : kept.shape[2]] = kept
        self.layers[layer] = pair

    def copy(self, source: int, target: int, length: int) -> None:
        """The first `length` tokens of one row, over another's."""
        for pair in self.layers.values():
            for held in pair:
                held[target, :, :length] = held[source, :, :length]


@dataclass(kw_only=True)
class Pack(Watched):
    """The tokens of one forward pass: `counts[i]` new ones for row `first + i`, which has `lengths[i]` already."""

    implementation: str = PACKED_ATTENTION
    first: int
    lengths: list[int]
    counts: list[int]
    shared: int
    prefix: Prefix
    cache: Cache | None
    """None where the rows go through whole, so that nothing need be kept."""
    branch_points: list[int] | None = None
    """If the rows are branches of the prefix, how much of it each follows on from. Otherwise each follows it all."""
    repeats: Repeats | None = None
    """Set while only the distinct tokens go through the model."""
    biases: dict[Any, Bias] = field(default_factory=dict)
    """Those that are small enough to keep from one layer to the next."""
    _places: dict[torch.device, Places] = field(default_factory=dict)
    _origins: dict[torch.device, Tensor] = field(default_factory=dict)

    def places(self, device: torch.device) -> Places:
        """They cross to a device once, and all other indices and masks are made from them there."""
        if device not in self._places:
            row = np.repeat(np.arange(len(self.counts)), self.counts)
            column = np.concatenate([np.arange(count) for count in self.counts])
            slot = np.asarray(self.lengths)[row] + column
            self._places[device] = Places(*torch.from_numpy(np.stack([row, column, slot])).to(device))
        return self._places[device]

    def origins(self, device: torch.device) -> Int[Tensor, "token"] | int:
        """The position of slot 0 in each token's row."""
        if self.branch_points is None:
            return self.shared
        if device not in self._origins:
            self._origins[device] = torch.from_numpy(np.repeat(self.branch_points, self.counts)).to(device)
        return self._origins[device]

    @cached_property
    def spans(self) -> Int[Tensor, "row 3"]:
        """For each row, on the CPU: the index of its first token, how many it has, and the slot of the first."""
        firsts = np.cumsum(self.counts) - self.counts
        return torch.from_numpy(np.stack([firsts, self.counts, self.lengths], axis=1))

    @cached_property
    def slots(self) -> int:
        """The longest of this pass's rows, after it."""
        return max(length + count for length, count in zip(self.lengths, self.counts, strict=True) if count)

    @cached_property
    def is_even(self) -> bool:
        """Whether every row brings as many tokens, so that none is padded."""
        return len(set(self.counts)) == 1

    def by_row(self, x: Tensor) -> Tensor:
        """From token × ... to row × query × ..., padded with zeros."""
        shape = (len(self.counts), max(self.counts))
        if self.is_even:
            return x.unflatten(0, shape)
        row, column, _ = self.places(x.device)
        return x.new_zeros(*shape, *x.shape[1:]).index_put_((row, column), x)

    def by_token(self, x: Tensor) -> Tensor:
        """From a grid of rows and columns to the pass's own order, without the padding."""
        if self.is_even:
            return x.flatten(0, 1)
        row, column, _ = self.places(x.device)
        return x[row, column]
