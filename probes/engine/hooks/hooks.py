"""Carry out readers and edits on the tokens of a forward pass."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from probes.engine.model.forward import Packed, attach, unembed
from probes.engine.model.model import Model
from probes.engine.model.sites import BY_HEAD, SITES
from probes.records import ProbesError, Trace

from .devices import Follower
from .edits import Edit
from .readers import Activation, Reader, Reading, Where, follows_text
from .targets import Targets

_LOGITS_AT_ONCE = 2**13
_WEIGHTS_AT_ONCE = 2**11
"""Elements of logits, and of attention pattern, that a reader is handed at a time, for each token of `model.chunk`."""


class AttentionView(Protocol):
    """What one layer's attention offers to readers and edits in a pass. The runtime supplies it."""

    query: Float[Tensor, "token head d"]
    value: Float[Tensor, "token kv_head d"]
    sums_values: bool

    def pattern(self, *args: Any, **options: Any) -> Float[Tensor, "query head key"]:
        """The weights of some queries of one row."""

    def attend_by(self, *args: Any, **options: Any) -> None:
        """Make those queries' output from other weights."""


class Watchable(Protocol):
    """A pass whose attention calls `watch` in each layer."""

    watch: Any


class Segment(NamedTuple):
    """The tokens of one row within a pass."""

    row: int
    """The index of its trace."""
    lane: int
    """Its index among the rows of the pass."""
    offset: int
    """The index of its first token in the pass."""
    positions: range


class _Chosen(NamedTuple):
    """Some positions of one segment."""

    segment: Segment
    positions: Sequence[int]
    first: int
    """The index of the first among all that its instrument has in this trace."""

    @property
    def tokens(self) -> slice | list[int]:
        """Their indices in the pass. A slice costs no transfer to the device."""
        shift = self.segment.offset - self.segment.positions.start
        if self.positions[-1] - self.positions[0] == len(self.positions) - 1:
            return slice(self.positions[0] + shift, self.positions[-1] + shift + 1)
        return [position + shift for position in self.positions]

    def split(self, size: int) -> list["_Chosen"]:
        """In parts of at most so many positions."""
        size = max(1, size)
        starts = range(0, len(self.positions), size)
        return [_Chosen(self.segment, self.positions[start : start + size], self.first + start) for start in starts]


class Hooks:
    """The readers and edits of one call, over its traces, beside any edits that stand on the model. `lengths` is for
    traces that are still growing, and `told_rows` is each trace's `where.row` if the call has only some of the
    user's list."""

    def __init__(
        self,
        model: Model,
        traces: Sequence[Trace],
        readers: Sequence[Reader] = (),
        edits: Sequence[Edit] = (),
        rows: Sequence[int] | None = None,
        lengths: Sequence[int] | None = None,
        told_rows: Sequence[int] | None = None,
    ) -> None:
        self.model = model
        self.readers = readers
        self.told_rows = range(len(traces)) if told_rows is None else told_rows
        self.edits: list[Edit] = [*model.edits, *edits] if traces else []
        self.instruments: list[Reader | Edit] = [*readers, *self.edits]
        self.layers = [instrument.layers_in(model) for instrument in self.instruments]
        rows = range(len(traces)) if rows is None else rows
        self.targets = Targets(model, traces, self.instruments, rows, lengths, self.told_rows)
        self.traces = self.targets.traces
        self.positions = self.targets.positions
        self.follows_writing = any(edit.follows_writing for edit in self.edits)
        self.changed: dict[int, dict[int, dict[tuple[int, int], Tensor]]] = {}
        """What users' functions gave, by row, position, and edit and layer. It is kept for the rows that are being
        written, whose tokens may go through the model again, so that no function is asked about one twice."""
        self.on_device: list[tuple[dict[tuple[int, int], Tensor], tuple[int, int]]] = []
        """Those entries of `changed` that this pass has made."""

        self.at_site: dict[tuple[str, int], list[int]] = defaultdict(list)
        self.heads: dict[tuple[int, int], list[int] | None] = {}
        for i in [*range(len(readers), len(self.instruments)), *range(len(readers))]:  # readers see the edited value
            instrument = self.instruments[i]
            for layer in self.layers[i]:
                self.at_site[instrument.site, layer].append(i)
                if isinstance(instrument, Edit):
                    self.heads[i, layer] = instrument.heads_in(model, layer)
        self.kept: dict[tuple[int, int], Float[Tensor, "layer position ..."]] = {}
        self.chosen: list[list[_Chosen]] = []
        self.wanted: list[tuple[str, int]] = []
        """The sites and layers that are hooked in the pass under way."""
        self.fired: set[tuple[str, int]] = set()
        self.for_lens: dict[int, Packed] = {}
        self.follower = Follower()

    def follow(self, row: int, ids: Sequence[int], pieces: Sequence[str]) -> None:
        """Tell users' functions what a row holds now. `pieces` is the text of each of its output tokens."""
        if not self.follows_writing:
            return
        length_before = len(self.traces[row].ids)
        kept = self.targets.follow(row, ids, pieces)
        for position in range(kept, length_before):
            self.changed.get(row, {}).pop(position, None)

    def read_range(self, row: int) -> tuple[int, int] | None:
        """The first and last position of a trace that anybody reads."""
        read = [chosen[row] for chosen in self.positions[: len(self.readers)] if chosen[row]]
        return (min(p[0] for p in read), max(p[-1] for p in read)) if read else None

    def first_edited(self, row: int) -> int | None:
        """The first position of a trace that any edit changes."""
        return min((chosen[row][0] for chosen in self.positions[len(self.readers) :] if chosen[row]), default=None)

    def logit_positions(self, rows: Sequence[int]) -> dict[int, Sequence[int]]:
        """By row, where any reader wants the logits."""
        readers = self.at_site.get(("logits", self.model.n_layers - 1), ())
        return {row: sorted(set().union(*(self.positions[i][row] for i in readers))) for row in rows}

    @contextmanager
    def attached(self, segments: list[Segment], blocks: range, watched: Watchable | None) -> Iterator[None]:
        """`watched` is None where the model runs its own attention."""
        self.chosen = [_choose(segments, positions) for positions in self.positions]
        wanted = [key for key, users in self.at_site.items() if key[1] in blocks and any(self.chosen[i] for i in users)]
        wanted = [key for key in wanted if key[0] != "logits"]  # they are made after the pass
        wanted.sort(key=lambda key: SITES.index(key[0]))  # hooks on one module fire in the order of attaching
        self.wanted = wanted
        self.fired.clear()
        self.for_lens.clear()
        with ExitStack() as stack:
            stack.callback(self._move_changes_to_cpu)
            for site, layer in wanted:
                self._attach(stack, site, layer, watched)
            yield
        for site, layer in wanted:
            if (site, layer) not in self.fired and site != "lens":
                raise ProbesError(f"{self.model.name} does not expose {site} in layer {layer}. Use another site.")

    def _attach(self, stack: ExitStack, site: str, layer: int, watched: Watchable | None) -> None:
        block = self.model.blocks[layer]
        entering: dict[int, Packed] = {}
        if site in ("resid_mid", "resid_post"):
            stack.enter_context(attach(block.ports["resid_pre"], partial(_remember, entering, layer)))
        if site == "lens":
            stack.enter_context(attach(block.ports["resid_post"], partial(_remember, self.for_lens, layer)))
        elif site == "resid_mid":
            stack.enter_context(attach(block.ports["attn_out"], partial(self._at_middle, layer, entering)))
        elif site in block.ports:
            stack.enter_context(attach(block.ports[site], partial(self._at_port, site, layer, entering)))
        elif site in ("pattern", "v"):
            is_edited = any(isinstance(self.instruments[i], Edit) for i in self.at_site[site, layer])
            if is_edited and (site == "v" or not watched):
                raise ProbesError(f"In {self.model.name}, {site} can be read but not edited. Edit z instead.")
            if watched:
                watched.watch = self._at_attention
            elif site == "pattern" and block.attention:
                stack.enter_context(block.attention.register_forward_hook(partial(self._at_eager, layer)))

    def _at_middle(self, layer: int, entering: dict[int, Packed], written: Packed) -> Packed:
        """A block keeps this residual to itself. It is the input plus what attention writes, so we edit the latter."""
        middle = entering[layer] + written
        edited = self._at_port("resid_mid", layer, entering, middle)
        return written if edited is middle else written + (edited - middle)

    def _at_port(self, site: str, layer: int, entering: dict[int, Packed], x: Packed) -> Packed:
        self.fired.add((site, layer))
        if site in BY_HEAD:
            x = x.unflatten(-1, (-1, self.model.blocks[layer].head_size))
        for i in self.at_site[site, layer]:
            instrument = self.instruments[i]
            if isinstance(instrument, Reader):
                for chosen in self.chosen[i]:
                    self._keep(i, layer, chosen, x[chosen.tokens])
                continue
            x = x.clone()
            for chosen in self.chosen[i]:
                tokens = chosen.tokens
                new = entering[layer][tokens] if instrument.is_skip else self._changed(i, layer, chosen, x[tokens])
                self._put(i, layer, x, tokens, new)
        return x.flatten(1)

    def _changed(self, i: int, layer: int, chosen: _Chosen, x: Activation) -> Activation:
        edit = self.targets.edits[i]
        row = chosen.segment.row
        if edit.source:
            theirs = self.targets.sources(i, row)[chosen.first : chosen.first + len(x)]
            from_layer = layer if edit.source.layer is None else edit.source.layer % self.model.n_layers
            return _like(x, edit.source.reading(self.told_rows[row]).at(from_layer, theirs), edit)
        if row not in self.changed or not self._is_remembered(edit, row):
            return self._call(edit, layer, row, chosen.positions, x)

        remembered = self.changed[row]
        seen = sum((i, layer) in remembered.get(position, ()) for position in chosen.positions)
        new = torch.zeros_like(x)
        for index, position in enumerate(chosen.positions[:seen]):
            earlier = remembered[position][i, layer][..., : x.shape[-1]]
            new[index, ..., : earlier.shape[-1]] = earlier  # a pattern has more keys by now
        if seen < len(x):
            new[seen:] = self._call(edit, layer, row, chosen.positions[seen:], x[seen:])
            for position, value in zip(chosen.positions[seen:], new[seen:].clone(), strict=True):
                of_position = remembered.setdefault(position, {})
                of_position[i, layer] = value
                self.on_device.append((of_position, (i, layer)))
        return new

    def _move_changes_to_cpu(self) -> None:
        """All of a pass's at once, since each transfer waits for the device."""
        by_device = defaultdict(list)  # a `device_map` spreads the layers over several
        for of_position, key in self.on_device:
            by_device[of_position[key].device].append((of_position, key))
        for entries in by_device.values():
            values = [of_position[key] for of_position, key in entries]
            joined = torch.cat([value.flatten() for value in values])
            parts = joined.cpu().split([value.numel() for value in values])
            for (of_position, key), value, part in zip(entries, values, parts, strict=True):
                of_position[key] = part.view(value.shape)
        self.on_device.clear()

    def _is_remembered(self, edit: Edit, row: int) -> bool:
        """Patterns grow with the square of a trace. On the packed path their rows are given room to finish instead."""
        assert self.targets.lengths
        is_packed = self.targets.lengths[row] <= self.model.packed_up_to
        return edit.has_own_change and not (edit.site == "pattern" and is_packed)

    def _call(self, edit: Edit, layer: int, row: int, positions: Sequence[int], x: Activation) -> Activation:
        assert edit.change
        where = Where(self.traces[row], self.told_rows[row], layer, torch.tensor(positions))
        with self.follower.beside(x):
            new = edit.change(x.to(torch.float32, copy=True), where)
        return _like(x, new, edit)

    def _put(self, i: int, layer: int, x: Tensor, tokens: slice | list[int], new: Activation) -> None:
        heads = self.heads[i, layer]
        if heads is None:
            x[tokens] = new
        for head in heads or ():
            x[tokens, head] = new[:, head]

    def _at_attention(self, layer: int, attention: AttentionView) -> None:
        self.fired |= {("v", layer), ("pattern", layer)}
        if "v" not in self.model.blocks[layer].ports:
            for i in self.at_site.get(("v", layer), ()):
                for chosen in self.chosen[i]:
                    self._keep(i, layer, chosen, attention.value[chosen.tokens])
        users = self.at_site.get(("pattern", layer), [])
        if len(users) == 1 and isinstance(self.instruments[users[0]], Reader):
            # A reader of every token has all the weights worked out anyway, and the layer's output can come from those.
            count = sum(len(chosen.positions) for chosen in self.chosen[users[0]])
            attention.sums_values = count == len(attention.query)
        for i in users:
            for whole in self.chosen[i]:
                segment = whole.segment
                length = max(len(self.traces[segment.row].ids), segment.positions.stop)
                for chosen in whole.split(_WEIGHTS_AT_ONCE * self.model.chunk // (length * self.model.n_heads)):
                    weights = self._pattern(layer, attention, chosen, length)
                    if i < len(self.readers):
                        self._keep(i, layer, chosen, weights)
                    else:
                        attention.attend_by(segment.lane, chosen.tokens, weights, chosen.positions[-1] + 1)

    def _pattern(
        self, layer: int, attention: AttentionView, chosen: _Chosen, length: int
    ) -> Float[Tensor, "q head key"]:
        """The weights of these queries, under all the edits that reach any of them."""
        row = chosen.segment.row
        reaching = []
        for i in self.at_site["pattern", layer]:
            edit = self.instruments[i]
            if isinstance(edit, Edit):
                positions = self.positions[i][row]
                first = bisect_left(positions, chosen.positions[0])
                stop = bisect_left(positions, chosen.positions[-1] + 1)
                if first < stop:
                    reaching.append((i, edit, _Chosen(chosen.segment, positions[first:stop], first)))
        # An edit's positions between ours are worked out too, so that it is handed one unbroken part of its own.
        queries = sorted(set(chosen.positions).union(*(part.positions for _, _, part in reaching)))
        index = {position: place for place, position in enumerate(queries)}

        hidden = None
        for i, edit, part in reaching:
            if edit.keys is not None:
                if hidden is None:
                    hidden = torch.zeros(len(queries), self.model.n_heads, length, dtype=torch.bool)
                places = [index[position] for position in part.positions]
                self._put(i, layer, hidden, places, hidden[places] | self._keys(i, part, length)[:, None])
        tokens = _Chosen(chosen.segment, queries, 0).tokens
        weights = attention.pattern(chosen.segment.lane, tokens, queries, length, hidden)
        for i, edit, part in reaching:
            if edit.keys is None:
                places = [index[position] for position in part.positions]
                self._put(i, layer, weights, places, self._changed(i, layer, part, weights[places]))
        return weights if len(queries) == len(chosen.positions) else weights[[index[p] for p in chosen.positions]]

    def _keys(self, i: int, queries: _Chosen, length: int) -> Bool[Tensor, "query key"]:
        """What a knockout hides from each of these queries."""
        row = queries.segment.row
        differ = follows_text(self.targets.edits[i].keys) and self.targets.lengths
        positions = queries.positions if differ else queries.positions[:1]
        hidden = torch.zeros(len(positions), length, dtype=torch.bool)
        for index, query in enumerate(positions):
            hidden[index, [key for key in self.targets.keys(i, row, query) if key < length]] = True
        return hidden

    def _at_eager(self, layer: int, _module: object, _args: object, output: tuple) -> None:
        for weights in [x for x in output[1:] if isinstance(x, Tensor) and x.ndim == 4][:1]:
            self.fired.add(("pattern", layer))
            by_token = weights.transpose(1, 2).flatten(0, 1)
            for i in self.at_site["pattern", layer]:
                for chosen in self.chosen[i]:
                    missing = len(self.traces[chosen.segment.row].ids) - weights.shape[-1]
                    self._keep(i, layer, chosen, torch.nn.functional.pad(by_token[chosen.tokens], (0, missing)))

    def read_logits(self, residual: Packed) -> None:
        """Give the pass just made to the readers of logits and of the lens."""
        last = self.model.n_layers - 1
        for i in self.at_site.get(("logits", last), ()):
            self._unembed(i, last, residual)
        for layer, of_layer in self.for_lens.items():
            for i in self.at_site["lens", layer]:
                self._unembed(i, layer, of_layer)

    def _unembed(self, i: int, layer: int, residual: Packed) -> None:
        """A few positions at a time, of as many rows as that takes."""
        most = max(1, _LOGITS_AT_ONCE * self.model.chunk // self.model.config.vocab_size)
        groups: list[list[_Chosen]] = []
        size = most
        for whole in self.chosen[i]:
            for part in whole.split(most):
                if size + len(part.positions) > most:
                    groups.append([])
                    size = 0
                groups[-1].append(part)
                size += len(part.positions)
        for group in groups:
            logits = unembed(self.model, torch.cat([residual[part.tokens] for part in group]))
            for chosen, of_part in zip(group, logits.split([len(part.positions) for part in group]), strict=True):
                self._keep(i, layer, chosen, of_part)

    def _keep(self, i: int, layer: int, chosen: _Chosen, x: Activation) -> None:
        row = chosen.segment.row
        reader = self.readers[i]
        value = x.float()
        if reader.reduce:
            # The residual goes on through the model, whatever a reader does to what it is given.
            value = (
                value.clone() if x.dtype == value.dtype and reader.site not in ("pattern", "lens", "logits") else value
            )
            with self.follower.beside(x):
                value = reader.reduce(value, Where(self.traces[row], row, layer, torch.tensor(chosen.positions)))
        if not isinstance(value, Tensor) or value.shape[:1] != x.shape[:1]:
            raise ProbesError(f"{reader} must return a tensor with one entry a position. Pool them afterwards.")
        if (i, row) not in self.kept:  # one block a reading: many small ones would fragment the heap
            shape = (len(self.layers[i]), len(self.positions[i][row]), *value.shape[1:])
            self.kept[i, row] = torch.zeros(shape, dtype=value.dtype)
        if value.shape[1:] != self.kept[i, row].shape[2:]:
            raise ProbesError(f"{reader} gives another shape in layer {layer}. Reduce it, or read such layers apart.")
        self.kept[i, row][self.layers[i].index(layer), chosen.first : chosen.first + len(value)] = value.cpu()

    def values(self, i: int, row: int) -> Float[Tensor, "layer position ..."]:
        """What reader `i` has kept of a trace."""
        return self.kept.get((i, row), torch.zeros(len(self.layers[i]), 0))

    def reading(self, i: int, row: int, pieces: list[str]) -> Reading:
        """The same with its labels. `pieces` is the text of each of the trace's tokens."""
        positions = list(self.positions[i][row])
        tokens = [pieces[position] for position in positions]
        return Reading(self.values(i, row), self.layers[i], positions, tokens, self.traces[row], self.readers[i].site)


def _like(x: Activation, new: object, edit: Edit) -> Activation:
    if not isinstance(new, Tensor) or new.shape != x.shape:
        raise ProbesError(f"{edit} must return a tensor of the shape that it is given.")
    return new.to(x)


def _remember(held: dict[int, Packed], layer: int, x: Packed) -> Packed:
    held[layer] = x
    return x


def tokens_at(segments: list[Segment], by_row: Mapping[int, Sequence[int]]) -> list[int]:
    """The indices in a pass of those of these positions that it has."""
    tokens = []
    for segment, positions, _ in _choose(segments, by_row):
        tokens += [segment.offset + position - segment.positions.start for position in positions]
    return tokens


def _choose(segments: list[Segment], by_row: Mapping[int, Sequence[int]]) -> list[_Chosen]:
    chosen = []
    for segment in segments:
        positions = by_row.get(segment.row, ())
        first = bisect_left(positions, segment.positions.start)
        stop = bisect_left(positions, segment.positions.stop)
        if first < stop:
            chosen.append(_Chosen(segment, positions[first:stop], first))
    return chosen
