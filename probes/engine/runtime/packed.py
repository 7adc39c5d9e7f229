"""Attention for rows packed end to end, after a shared prefix.

Every other layer of a transformer treats tokens one by one, so a batch can go through the model as one long
sequence with no padding. Only attention must know the rows. Each query attends to the prefix and to its own row
apart, and the parts are merged by their log-sum-exp, which is exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from probes.engine.cpu.decoding import can_decode, decode
from probes.engine.cpu.kernel import processor

from .attention import Attention, current
from .kernels import HIDDEN, Bias, Keys, Rule, attend_grouped, grouped_bias, queries_at_once, splits_keys
from .pack import Pack

Attended = tuple[Float[Tensor, "*token head d"], Float[Tensor, "*token head"]]
"""What attention to some of the keys gives, and its log-sum-exp."""
Hidden = Bool[Tensor, "row query key"]
Mask = Callable[[slice, int], Hidden]
"""For a block of each row's queries, and so many keys."""

_QUERIES_ON_A_CPU = 128
"""Given a mask, the kernel scores every key. A smaller block can be given fewer of the keys that lie ahead of it."""
_WORTH_A_PART = 2**16
"""Pairs of a query and a key, from which it is quicker to attend to them apart than to build their mask."""
_WORTH_SPLITTING = 2048
"""Keys, from which a GPU attends to them apart however few the queries, since with no mask it can split them."""
_DECODING_QUERIES = 16
"""With up to so many new tokens in the mean row, attention's time goes to reading the KV cache."""


def _out_of_sight(slots: Int[Tensor, "*query"], keys: int, window: int | None) -> Bool[Tensor, "*query key"]:
    """For queries at these slots, which of the keys at slots 0, 1, 2, ... they can't see."""
    key_slots = torch.arange(keys, device=slots.device)
    hidden = key_slots > slots[..., None]
    return hidden | (key_slots <= slots[..., None] - window) if window else hidden


def _merged(first: Attended, second: Attended) -> Attended:
    """Attention to two sets of keys together."""
    first_out, first_lse = first
    second_out, second_lse = second
    share_of_second = torch.sigmoid(second_lse - first_lse)[..., None]
    return torch.lerp(first_out.float(), second_out.float(), share_of_second), torch.logaddexp(first_lse, second_lse)


@dataclass(kw_only=True)
class _Packed(Attention):
    pack: Pack
    own: list[Keys]
    prefix: tuple[Keys, Keys] | None

    def unedited(self) -> Float[Tensor, "token head d"]:
        """Attention to the shared prefix and to each row's own tokens, merged by log-sum-exp."""
        out, lse = self._on_own_row()
        if self.prefix is not None:
            out, lse = _merged((out, lse), self._on_prefix(*self.prefix))
        return self.less_sinks(out.to(self.query.dtype), lse)

    def _on_own_row(self) -> Attended:
        pack = self.pack
        keys, values = self.own
        target = processor()
        is_decoding = len(self.query) <= _DECODING_QUERIES * len(pack.counts) and not torch.is_grad_enabled()
        if target and is_decoding and not self.rule.softcap and can_decode(self.query, keys, values, target):
            return decode(self.query, keys, values, pack.spans, self.rule.scale, self.window, target)

        query = pack.by_row(self.query)
        # Every query sees the slots that all rows had filled before this pass. In a long thought that is most of them.
        settled = 0 if self.window else min(pack.lengths)
        is_worth_splitting = settled >= _WORTH_SPLITTING and pack.counts != [1] and splits_keys(query)
        if settled * query.shape[1] < _WORTH_A_PART and not is_worth_splitting:
            out, lse = self._on_own_from(0, query, keys, values)
        else:
            on_settled = self._attend("settled", query, keys[:, :, :settled], values[:, :, :settled])
            on_rest = self._on_own_from(settled, query, keys[:, :, settled:], values[:, :, settled:])
            out, lse = _merged(on_settled, on_rest)
        return pack.by_token(out), pack.by_token(lse)

    def _on_own_from(self, first: int, query: Float[Tensor, "row query head d"], keys: Keys, values: Keys) -> Attended:
        """On keys that start at slot `first` of each row."""
        pack = self.pack
        if pack.counts == [1] and not self.window:
            return self._attend("own", query, keys, values)  # a lone token sees its whole row

        def mask(block: slice, count: int) -> Hidden:
            slots = pack.by_row(pack.places(query.device).slot)
            return _out_of_sight(slots[:, block] - first, count, self.window)

        return self._attend("own", query, keys, values, mask, keys_before=max(pack.lengths) - first)

    def _on_prefix(self, keys: Keys, values: Keys) -> Attended:
        pack = self.pack
        if self.window or pack.branch_points:
            (out,), (lse,) = self._attend("prefix", self.query[None], keys, values, self._prefix_mask)
            return out, lse
        # With no mask, tokens that are equal see the same.
        query = pack.repeats.distinct_only(self.query) if pack.repeats else self.query
        (out,), (lse,) = self._attend("prefix", query[None], keys, values)
        return (pack.repeats.for_every_token(out), pack.repeats.for_every_token(lse)) if pack.repeats else (out, lse)

    def _prefix_mask(self, block: slice, count: int) -> Hidden:
        device = self.query.device
        origins = self.pack.origins(device)
        positions = self.pack.places(device).slot + origins
        hidden = _out_of_sight(positions[None, block], count, self.window)
        if isinstance(origins, Tensor):  # a branch sees the prefix only up to where it left it
            hidden = hidden | _out_of_sight(origins[None, block] - 1, count, None)
        return hidden

    def _attend(
        self,
        part: str,
        query: Float[Tensor, "row query head d"],
        keys: Keys,
        values: Keys,
        mask: Mask | None = None,
        keys_before: int | None = None,
    ) -> Attended:
        """In as many blocks of queries as the budget needs. Where the last keys are the queries' own, `keys_before`
        is the most that come before those in any row."""
        count = query.shape[1]
        size = min(count, queries_at_once(self.pack.budget, query, values, self.rule))
        keeps_biases = size == count
        if keys_before is not None and query.is_cpu:
            size = min(size, _QUERIES_ON_A_CPU)

        def bias_of(block: slice, reach: int) -> Bias | None:
            if mask is None:
                return None
            groups = query.shape[2] // keys.shape[1]
            name = (part, block.start, size, self.window, groups, query.device)
            if name in self.pack.biases:
                return self.pack.biases[name]
            bias = grouped_bias(mask(block, reach), groups, query)
            if keeps_biases:
                self.pack.biases[name] = bias
            return bias

        if size == count:  # as in every step of generation, where each slice would cost
            return attend_grouped(query, keys, values, bias_of(slice(0, count), keys.shape[2]), self.rule)
        outs = []
        lses = []
        for start in range(0, count, size):
            block = slice(start, start + size)
            reach = None if keys_before is None else keys_before + block.stop  # no query sees past itself
            seen_keys = keys[:, :, :reach]
            bias = bias_of(block, seen_keys.shape[2])
            out, lse = attend_grouped(query[:, block], seen_keys, values[:, :, :reach], bias, self.rule)
            outs.append(out)
            lses.append(lse)
        return torch.cat(outs, dim=1), torch.cat(lses, dim=1)

    def seen(self, lane: int, stop: int, side: int) -> tuple[Keys, int]:
        """The prefix's, and then the row's own."""
        own = self.own[side][lane : lane + 1, :, : stop - self.pack.shared]
        return (own if self.prefix is None else torch.cat([self.prefix[side], own], dim=2)), 0

    def hide(self, scores: Float[Tensor, "head query key"], lane: int, positions: Sequence[int], first: int) -> None:
        """Later keys, and those past the sliding window."""
        # Without a window, only keys among the queries themselves can be hidden.
        start = 0 if self.window else positions[0]
        if positions[-1] - positions[0] < len(positions):
            queries = torch.arange(positions[0], positions[-1] + 1, device=scores.device)
        else:
            queries = torch.tensor(positions, device=scores.device)
        scores[..., start:] += _out_of_sight(queries - start, scores.shape[-1] - start, self.window) * HIDDEN


def packed_attention(
    module: nn.Module,
    query: Float[Tensor, "1 head token d"],
    key: Float[Tensor, "1 kv_head token d"],
    value: Float[Tensor, "1 kv_head token d"],
    attention_mask: None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Float[Tensor, "1 token head d"], None]:
    """What Hugging Face calls in each layer of a packed pass."""
    pack: Pack = current.get()
    layer = pack.layer_of[module]
    rows = len(pack.counts)
    query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))
    if pack.repeats:
        query, key, value = map(pack.repeats.for_every_token, (query, key, value))
    if pack.cache:
        held = pack.cache.of(layer, pack.slots, key, value)
        own = [of_all[pack.first : pack.first + rows, :, : pack.slots] for of_all in held]
    else:
        own = [x.new_zeros(rows, x.shape[1], pack.slots, x.shape[2]) for x in (key, value)]
    row, _column, slot = pack.places(key.device)
    for of_rows, new in zip(own, (key, value), strict=True):
        if rows == 1:  # a slice is quicker than an index
            of_rows[0, :, pack.lengths[0] :] = new.transpose(0, 1)
        else:
            of_rows[row, :, slot] = new
    attention = _Packed(
        query=query,
        value=value,
        rule=Rule(scaling or query.shape[-1] ** -0.5, softcap),
        window=sliding_window,
        sinks=s_aux,
        pack=pack,
        own=own,
        prefix=pack.prefix.get(layer),
    )
    if pack.watch:
        pack.watch(layer, attention)
    out = attention.output()
    return (pack.repeats.distinct_only(out) if pack.repeats else out)[None], None
