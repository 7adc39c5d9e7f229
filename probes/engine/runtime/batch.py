"""The packed path's batches, and the choice of which rows go through the model together."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from transformers import AttentionInterface

from probes.engine.hooks.hooks import Hooks, Segment
from probes.engine.model.forward import PACKED_ATTENTION
from probes.engine.model.model import Model
from probes.records import ProbesError, Trace

from .memory import is_out_of_memory, release
from .pack import Cache, Pack, Prefix, with_room
from .packed import packed_attention
from .passes import Batch, Pass
from .plain import PlainBatch
from .repeats import Repeats, find_repeats

log = logging.getLogger(__name__)

AttentionInterface.register(PACKED_ATTENTION, packed_attention)

_PREFIXES_KEPT = 4
_WORTH_SHARING = 8
"""A shorter prefix saves less than splitting rows into batches by prefix would cost."""
_WIDER = 4
"""Chunks in a CPU's pass of short rows. Their attention takes little memory, and each pass reads every weight."""
_HEADROOM = 512
"""Tokens that a growing row is sure of room for. Planning for its whole cap would leave one row in a batch."""
_ENOUGH_ON_A_CPU = 24
"""Rows that keep a CPU's arithmetic busy in float32. In 16 bits it takes twice as many. A row that must make way costs
as much to read again as it did to write, so more are taken on only if they have room up to their caps."""
_WORTH_COPYING = 1024
"""Tokens in all the rows' copies of a prefix, up to which reading them costs less than attending twice."""
_WIDTHS_A_TOKEN = 16
"""What a block holds at once, in residuals. The plain path feeds whole rows, and so must count it."""


class PackedBatch(Batch):
    def __init__(
        self, model: Model, rows: Sequence[int], shared: tuple[int, ...], slots: int = 0, prefix: Prefix | None = None
    ) -> None:
        """`prefix` is the KV cache of the `shared` tokens, if the caller has it."""
        super().__init__(model, rows, shared)
        self.prefix_ids = shared
        self.prefix = _prefix(model, shared) if prefix is None else prefix
        self.cache = Cache(len(rows), slots)

    def feed(self, tokens: Mapping[int, Sequence[int]], chunk: int | None = None, last: bool = False) -> Iterator[Pass]:
        """Long rows are prefilled in chunks, and short ones share a pass."""
        short = self.model.device.type == "cpu" and all(_WIDER * len(t) <= self.model.chunk for t in tokens.values())
        chunk = chunk or self.model.chunk * (_WIDER if short else 1)
        whole = last and all(len(self.fed[row]) == self.shared and len(new) <= chunk for row, new in tokens.items())
        pieces: dict[int, Sequence[int]] = {}
        size = 0
        for lane, row in enumerate(self.rows):
            for first in range(0, len(tokens.get(row, ())), chunk):
                piece = tokens[row][first : first + chunk]
                if size + len(piece) > chunk:
                    yield self._plan(pieces, whole)
                    pieces = {}
                    size = 0
                pieces[lane] = piece
                size += len(piece)
        if pieces:
            yield self._plan(pieces, whole)

    def _plan(self, pieces: dict[int, Sequence[int]], whole: bool) -> Pass:
        lanes = range(min(pieces), max(pieces) + 1)
        pack = Pack(
            layer_of=self.layer_of,
            budget=self.model.attention_bytes,
            first=lanes[0],
            lengths=[len(self.fed[self.rows[lane]]) - self.shared for lane in lanes],
            counts=[len(pieces.get(lane, ())) for lane in lanes],
            shared=self.shared,
            prefix=self.prefix,
            cache=None if whole else self.cache,
        )
        segments = []
        ids: list[int] = []
        for lane, piece in pieces.items():
            fed = self.fed[self.rows[lane]]
            segments.append(Segment(self.rows[lane], lane - lanes[0], len(ids), range(len(fed), len(fed) + len(piece))))
            fed += piece
            ids += piece
        # Under a standing edit, equal tokens may differ from some layer on.
        is_fresh = [segment.positions.start == self.shared and not self.model.edits for segment in segments]
        return _pass(self.model, segments, ids, pack, find_repeats(list(pieces.values()), is_fresh))

    def trunk(self, row: int, length: int) -> Prefix:
        """The keys and values of a row's first `length` positions: those of the prefix, and then its own."""
        joined = dict(self.prefix)
        if length == self.shared:
            return joined
        lane = self.rows.index(row)
        for layer, pair in self.cache.layers.items():
            keys, values = (held[lane : lane + 1, :, : length - self.shared] for held in pair)
            if layer in self.prefix:
                prefix_keys, prefix_values = self.prefix[layer]
                keys = torch.cat([prefix_keys, keys], dim=2)
                values = torch.cat([prefix_values, values], dim=2)
            joined[layer] = (keys, values)
        return joined

    def fork(self, source: int, target: int, length: int) -> None:
        """Start a row from the first `length` positions of another."""
        self.cache.copy(self.rows.index(source), self.rows.index(target), length - self.shared)
        self.fed[target] = self.fed[source][:length]

    def admit(self, rows: Sequence[int]) -> None:
        """Take in more rows, after the prefix."""
        longest = max((len(self.fed[row]) - self.shared for row in self.rows), default=0)
        self.rows += rows
        for row in rows:
            self.fed[row] = list(self.prefix_ids)
        self.cache.make_room(len(self.rows), longest)

    def absorb_prefix(self) -> None:
        """Give each row its own copy of the prefix, if that is short or the row is alone. Each layer then attends once
        and not twice, and in a step of generation it is the number of calls that costs."""
        count = len(self.rows)
        if not self.shared or (count > 1 and count * self.shared > _WORTH_COPYING):
            return
        for layer, of_prefix in self.prefix.items():
            self.cache.layers[layer] = [
                torch.cat([shared.expand(count, -1, -1, -1), own[:count]], dim=2)
                for shared, own in zip(of_prefix, self.cache.layers[layer], strict=True)
            ]
        self.prefix_ids = ()
        self.prefix = {}
        self.shared = 0

    def drop(self, row: int) -> None:
        """The last row moves into the gap, so the live rows stay side by side at the cost of one row's copy."""
        last = self.rows[-1]
        if row != last:
            self.cache.copy(len(self.rows) - 1, self.rows.index(row), len(self.fed[last]) - self.shared)
            self.rows[self.rows.index(row)] = last
        self.rows.pop()
        self.cache.rows = len(self.rows)


def _pass(model: Model, segments: list[Segment], ids: list[int], pack: Pack, repeats: Repeats | None = None) -> Pass:
    positions = pack.places(model.device).slot[None] + pack.origins(model.device)
    return Pass(model, segments, [ids], {"position_ids": positions, "use_cache": False}, pack, repeats)


def _prefix(model: Model, ids: tuple[int, ...]) -> Prefix:
    if not ids:
        return {}
    kept = {} if model.prefixes is None else model.prefixes
    if ids not in kept:
        batch = PackedBatch(model, [0], (), len(ids))
        with torch.no_grad():
            for planned in batch.feed({0: ids}):
                planned.run(Hooks(model, []), read={})
        kept[ids] = {layer: (keys, values) for layer, (keys, values) in batch.cache.layers.items()}
    kept[ids] = kept.pop(ids)
    if len(kept) > _PREFIXES_KEPT:
        del kept[next(iter(kept))]
    return kept[ids]


def in_batches(
    model: Model,
    traces: Sequence[Trace],
    spans: Mapping[int, tuple[int, int]],
    work: Callable[[Batch], None],
    extra_bytes: int = 0,
    growing: Mapping[int, int] | None = None,
) -> None:
    """Call `work` on batches of rows, grouped by prefix and length, under the model's memory budget.

    A row's span is the first position that must be its own, and the length that it may reach. `extra_bytes` is what
    the work keeps for each token beside the cache. If memory runs out, the batch is halved and `work` starts it over.
    For rows that are still being written, `growing` has the length of each so far. `work` may then take further rows
    from a packed batch's `waiting`.
    """
    if spans and not model.has_weights:
        raise ProbesError("This needs the model's weights, and only a server has them. Load it with weights=True.")
    planned = {row: _planned(growing[row], length) if growing else length for row, (_, length) in spans.items()}
    with model.sharing(), model.without_dropout():
        for prefix, rows in _by_prefix(model, traces, spans, planned).items():
            bytes_a_token = model.cache_bytes + extra_bytes
            if prefix is None:
                bytes_a_token += _WIDTHS_A_TOKEN * model.width * model.dtype.itemsize
            most = len(rows)
            while rows:
                slots = planned[rows[0]] - len(prefix or ())
                cap = max(spans[row][1] for row in rows) - len(prefix or ()) if growing else slots
                size = min(most, len(rows), _rows_that_fit(model, slots * bytes_a_token, cap * bytes_a_token))
                waiting = rows[size:]
                if _fits(model, work, rows[:size], waiting, prefix, 0 if growing else slots):
                    rows = waiting
                    continue
                release(model.device)
                if size == 1:
                    raise ProbesError(
                        f"One trace of {slots:,} tokens does not fit on {model.device}. Lower model.chunk or "
                        "model.memory_gb, or use more devices with model.device_map=auto."
                    )
                most = size // 2
                log.warning("Out of memory; going on in batches of %d.", most)


def _planned(so_far: int, cap: int) -> int:
    return min(cap, so_far + _HEADROOM)


def _rows_that_fit(model: Model, planned_bytes: int, bytes_at_cap: int) -> int:
    count = model.rows_bytes // planned_bytes
    if model.device.type == "cpu":
        enough = _ENOUGH_ON_A_CPU * 4 // model.dtype.itemsize
        count = min(count, max(enough, model.rows_bytes // bytes_at_cap))
    return max(1, int(count))


def has_room(batch: Batch, rows: int, longest: int, cap: int) -> bool:
    """Whether the batch could go on for a while with so many rows, of this longest length and highest cap."""
    slots = _planned(longest, cap) - batch.shared
    return rows * with_room(slots) * batch.model.cache_bytes <= batch.model.rows_bytes


def _by_prefix(
    model: Model, traces: Sequence[Trace], spans: Mapping[int, tuple[int, int]], planned: Mapping[int, int]
) -> dict[tuple[int, ...] | None, list[int]]:
    """The rows that share each prefix, longest first and alike ones together. Under None they take the plain path."""
    prefixes = {row: traces[row].prompt_ids[: min(first, traces[row].start)] for row, (first, _) in spans.items()}
    sharers = Counter(prefixes.values())
    groups: dict[tuple[int, ...] | None, list[int]] = defaultdict(list)
    for row in sorted(spans, key=lambda row: (-planned[row], traces[row].prompt_ids)):
        prefix = prefixes[row]
        is_shared = sharers[prefix] > 1 or len(sharers) == 1 or prefix in (model.prefixes or ())
        if spans[row][1] > model.packed_up_to:
            groups[None].append(row)
        else:
            groups[prefix if is_shared and len(prefix) >= _WORTH_SHARING else ()].append(row)
    return groups


def _fits(
    model: Model,
    work: Callable[[Batch], None],
    rows: list[int],
    waiting: list[int],
    prefix: tuple[int, ...] | None,
    slots: int,
) -> bool:
    try:
        batch = PlainBatch(model, rows) if prefix is None else PackedBatch(model, rows, prefix, slots)
        batch.waiting = waiting
        work(batch)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return False
    return True
