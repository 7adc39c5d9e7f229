"""What the packed and the plain path have in common: rows that are fed together, and the passes that feed them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from probes.engine.hooks.hooks import Hooks, Segment, tokens_at
from probes.engine.model.forward import Packed
from probes.engine.model.model import Model

from .attention import Watched
from .blocks import Reuse, run_blocks
from .pack import Pack, with_room
from .repeats import Repeats

_WORTH_TRIMMING = 64
"""Tokens that a pass must be able to spare an MLP. Fewer would not pay for the indexing."""


@dataclass
class Pass:
    """One forward pass, planned. If it keeps no cache, it can be run again, with other hooks or from a later block."""

    model: Model
    segments: list[Segment]
    ids: list[list[int]]
    inputs: dict[str, Any]
    watched: Watched | None
    repeats: Repeats | None = None
    """The tokens that rows have in common, if there are enough to be worth computing once."""

    def run(
        self,
        hooks: Hooks,
        blocks: range | None = None,
        residual: Packed | None = None,
        read: Mapping[int, Sequence[int]] | None = None,
        written: dict[int, Packed] | None = None,
    ) -> Packed:
        """`read` has, by row and in order, the only positions at which the caller will use the output. `written` has,
        by layer, what the MLPs wrote in this pass with no edit."""
        blocks = range(self.model.n_layers) if blocks is None else blocks
        if self.watched:
            self.watched.watch = None
        with hooks.attached(self.segments, blocks, self.watched):
            last = self.model.n_layers - 1
            is_last_unwatched = last in blocks and all(layer != last for _, layer in hooks.wanted)
            only = self._needing_last_mlp(read) if read is not None and is_last_unwatched else None
            # A hook wants each row's own tokens, and an edit may treat two equal ones differently.
            if self.repeats and not hooks.wanted and not torch.is_grad_enabled():
                return self._run_distinct(self.repeats, blocks, residual, only)
            reuse = self._reuse(hooks, written) if written else None
            ids = torch.tensor(self.ids)
            return run_blocks(self.model, ids, self.inputs, blocks, residual, self.watched, only, reuse)

    def _reuse(self, hooks: Hooks, written: dict[int, Packed]) -> Reuse | None:
        """None where it would spare too few tokens, or a hook inside an MLP wants them all."""
        if any(self.model.blocks[layer].is_inside_mlp(site) for site, layer in hooks.wanted):
            return None
        from_first_edit = {}
        for segment in self.segments:
            first = hooks.first_edited(segment.row)
            from_first_edit[segment.row] = () if first is None else range(first, segment.positions.stop)
        reached = tokens_at(self.segments, from_first_edit) or [0]
        return Reuse(reached, written) if len(self.ids[0]) - len(reached) >= _WORTH_TRIMMING else None

    def _needing_last_mlp(self, read: Mapping[int, Sequence[int]]) -> list[int] | None:
        """The tokens that need the last block's MLP, or None for all. No other token's output depends on it."""
        if not isinstance(self.watched, Pack) or not self.model.can_trim or len(self.ids[0]) < _WORTH_TRIMMING:
            return None
        tokens = tokens_at(self.segments, read) or [0]  # not every MLP can be given nothing
        return tokens if len(self.ids[0]) - len(tokens) >= _WORTH_TRIMMING else None

    def _run_distinct(self, repeats: Repeats, blocks: range, residual: Packed | None, only: list[int] | None) -> Packed:
        """`residual` must be equal wherever the tokens are, as that of an unedited pass is."""
        assert isinstance(self.watched, Pack)
        ids = repeats.distinct_only(torch.tensor(self.ids[0]))[None]
        inputs = self.inputs | {"position_ids": repeats.distinct_only(self.inputs["position_ids"][0])[None]}
        residual = None if residual is None else repeats.distinct_only(residual)
        only = only and sorted({repeats.sources[token] for token in only})
        self.watched.repeats = repeats
        try:
            output = run_blocks(self.model, ids, inputs, blocks, residual, self.watched, only)
        finally:
            self.watched.repeats = None
        return repeats.for_every_token(output)

    def for_every_token(self, x: Packed) -> Packed:
        """An activation that was taken from inside the model, which may have held only the distinct tokens."""
        return self.repeats.for_every_token(x) if self.repeats and len(x) < len(self.ids[0]) else x


class Batch:
    """Rows after one shared prefix. `fed` has what each row has been through, prefix included."""

    def __init__(self, model: Model, rows: Sequence[int], shared: tuple[int, ...]) -> None:
        self.model = model
        self.rows = list(rows)
        self.waiting: list[int] = []
        """The rows with the same prefix that are to come after these."""
        self.shared = len(shared)
        self.fed = {row: list(shared) for row in rows}
        self.layer_of = {block.attention: i for i, block in enumerate(model.blocks) if block.attention is not None}

    def feed(self, tokens: Mapping[int, Sequence[int]], chunk: int | None = None, last: bool = False) -> Iterator[Pass]:
        """Plan the passes that append `tokens` to their rows. `last` says that the rows will be fed nothing more."""
        raise NotImplementedError

    def drop(self, row: int) -> None:
        """Take a row out of the batch."""
        raise NotImplementedError

    def rewind(self, row: int, length: int) -> None:
        """Forget all but the first `length` tokens that a row has been fed."""
        del self.fed[row][length:]

    def cache_bytes(self) -> int:
        """What the cache takes when it next grows. Every row has as many slots as the longest."""
        longest = max(len(self.fed[row]) for row in self.rows) - self.shared
        return len(self.rows) * with_room(longest) * self.model.cache_bytes
