"""Branches: rows that each follow on from some point of a trace, on that trace's one KV cache.

A branch keeps only the keys and values of its own few tokens. The branches of several traces share each pass.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers import AttentionInterface

from probes.engine.hooks.hooks import Segment
from probes.engine.model.model import Model

from .attention import Watched, current
from .pack import Cache, Pack, Prefix, with_room
from .packed import packed_attention
from .passes import Batch, Pass

_JOINT_ATTENTION = "probes_joint"


@dataclass(eq=False)
class _Family:
    """Branches of one trace that started together."""

    trunk: Prefix
    """The trace's keys and values, as far as the last of `points`."""
    rows: list[int]
    points: list[int]
    """For each row, how many of the trace's positions it follows on from."""
    slots: int
    """The most that each row's own tokens will take of the cache."""
    cache: Cache


Pieces = dict[int, Sequence[int]]
"""The tokens that a pass has of one family, by lane."""


class BranchBatch(Batch):
    """No reader or edit can be attached to its passes, and a row can't be rewound past its branch point."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, [], ())
        self.families: list[_Family] = []

    def room_for(self, tokens: int) -> int:
        """How many more branches of so many tokens fit. An empty batch always has room for one.

        Their attention is to few queries, so they take the part of the memory that is set aside for it."""
        taken = sum(len(family.rows) * family.slots for family in self.families)
        free = self.model.attention_bytes // self.model.cache_bytes - taken
        return max(0 if self.rows else 1, int(free // with_room(tokens)))

    def sprout(self, trunk: Prefix, stems: Mapping[int, Sequence[int]], tokens: int) -> None:
        """Add rows that will each be fed at most so many tokens. A row's stem is the start of the trunk's ids."""
        points = [len(stem) for stem in stems.values()]
        seen = max(1, *points)
        trunk = {layer: (keys[:, :, :seen], values[:, :, :seen]) for layer, (keys, values) in trunk.items()}
        self.families.append(_Family(trunk, list(stems), points, with_room(tokens), Cache(len(stems), 0)))
        for row, stem in stems.items():
            self.rows.append(row)
            self.fed[row] = list(stem)

    def drop(self, row: int) -> None:
        """Its family's cache goes with the last of them."""
        self.rows.remove(row)
        del self.fed[row]
        self.families = [family for family in self.families if any(kin in self.fed for kin in family.rows)]

    def feed(self, tokens: Mapping[int, Sequence[int]], chunk: int | None = None, last: bool = False) -> Iterator[Pass]:
        """As many rows share a pass as fit in a chunk."""
        chunk = chunk or self.model.chunk
        pieces: dict[_Family, Pieces] = {}
        size = 0
        for family in self.families:
            for lane, row in enumerate(family.rows):
                for first in range(0, len(tokens.get(row, ())), chunk):
                    piece = tokens[row][first : first + chunk]
                    if size + len(piece) > chunk:
                        yield self._plan(pieces)
                        pieces = {}
                        size = 0
                    pieces.setdefault(family, {})[lane] = piece
                    size += len(piece)
        if pieces:
            yield self._plan(pieces)

    def _plan(self, pieces: dict[_Family, Pieces]) -> Pass:
        packs = [self._pack(family, of_family) for family, of_family in pieces.items()]
        segments: list[Segment] = []
        ids: list[int] = []
        for family, of_family in pieces.items():
            for lane, piece in of_family.items():
                fed = self.fed[family.rows[lane]]
                segments.append(Segment(family.rows[lane], lane, len(ids), range(len(fed), len(fed) + len(piece))))
                fed += piece
                ids += piece
        device = self.model.device
        positions = torch.cat([pack.places(device).slot + pack.origins(device) for pack in packs])
        joint = _Joint(layer_of=self.layer_of, budget=self.model.attention_bytes, packs=packs)
        inputs = {"position_ids": positions[None], "use_cache": False}
        return Pass(self.model, segments, [ids], inputs, joint if len(packs) > 1 else packs[0])

    def _pack(self, family: _Family, pieces: Pieces) -> Pack:
        lanes = range(min(pieces), max(pieces) + 1)
        return Pack(
            layer_of=self.layer_of,
            budget=self.model.attention_bytes,
            first=lanes[0],
            lengths=[len(self.fed[family.rows[i]]) - family.points[i] if i in pieces else 0 for i in lanes],
            counts=[len(pieces.get(lane, ())) for lane in lanes],
            shared=max(family.points),
            prefix=family.trunk,
            cache=family.cache,
            branch_points=[family.points[lane] for lane in lanes],
        )


@dataclass(kw_only=True)
class _Joint(Watched):
    """A pass of several packs end to end, each on a trunk of its own."""

    implementation: str = _JOINT_ATTENTION
    packs: list[Pack]


def _joint_attention(
    module: nn.Module,
    query: Float[Tensor, "1 head token d"],
    key: Float[Tensor, "1 kv_head token d"],
    value: Float[Tensor, "1 kv_head token d"],
    *args: Any,
    **options: Any,
) -> tuple[Float[Tensor, "1 token head d"], None]:
    """Each pack's tokens attend as they would in a pass of their own."""
    joint: _Joint = current.get()
    sizes = [sum(pack.counts) for pack in joint.packs]
    parts = [x.split(sizes, dim=2) for x in (query, key, value)]
    outs = []
    for pack, *of_pack in zip(joint.packs, *parts, strict=True):
        before = current.set(pack)
        try:
            out, _ = packed_attention(module, *of_pack, *args, **options)
        finally:
            current.reset(before)
        outs.append(out)
    return torch.cat(outs, dim=1), None


AttentionInterface.register(_JOINT_ATTENTION, _joint_attention)
