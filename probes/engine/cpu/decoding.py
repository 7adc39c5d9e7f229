"""Attention for a step of decoding, which reads each row's keys and values once, and only as far as the row goes.

A block of slots comes from memory once, and then serves every query that shares it: each head of a group, and each
guessed token. The softmax is kept up from block to block, as in FlashAttention.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from .code import FLOAT, HALF_WORD, INDEX, LINE_BYTES, WORD, Array, Code, Value, Variable
from .kernel import Kernel, Processor

_BLOCK_SLOTS = 32
_HIDDEN = -1e30
_NO_WINDOW = 2**31 - 1
_NEGLIGIBLE = -60.0
"""A score so far below the best gets no weight, which keeps slow subnormal numbers out of the sums."""


def can_decode(query: Tensor, keys: Tensor, values: Tensor, target: Processor) -> bool:
    """Whether the kernel takes tensors of this type and layout."""
    size = query.shape[-1]
    is_alike = keys.shape == values.shape and keys.stride() == values.stride() and keys.dtype == values.dtype
    is_dense = keys.shape[3] == size and keys.stride()[2:] == (size, 1) and size % target.lanes == 0
    return query.is_cpu and is_alike and is_dense and keys.dtype in (torch.float32, torch.bfloat16)


def decode(
    query: Float[Tensor, "token head d"],
    keys: Float[Tensor, "row kv_head slot d"],
    values: Float[Tensor, "row kv_head slot d"],
    spans: Int[Tensor, "row 3"],
    scale: float,
    window: int | None,
    target: Processor,
) -> tuple[Float[Tensor, "token head d"], Float[Tensor, "token head"]]:
    """softmax(scale × q · k) · v in float32, and the scores' log-sum-exp. For each row, `spans` has the index of its
    first query, how many it has, and the slot of the first. A query sees its own slot and those before."""
    tokens, heads, size = query.shape
    rows, key_heads, _, _ = keys.shape
    scaled = (query.float() * scale).contiguous()
    out = torch.empty_like(scaled)
    lse = scaled.new_empty(tokens, heads)
    running = scaled.new_empty(tokens, heads, 2, target.lanes)
    group = heads // key_heads
    kernel = _kernel(target, size, keys.dtype, _heads_together(group, size, target))
    tensors = (scaled, keys, values, spans, out, lse, running)
    kernel(rows * key_heads, *tensors, key_heads, group, *keys.stride()[:2], window or _NO_WINDOW)
    return out, lse


def _heads_together(group: int, size: int, target: Processor) -> int:
    """As many heads of a group as have room for their sums in half the registers, which are twice the lanes."""
    most = max(1, target.lanes // (size // target.lanes))
    return max(count for count in range(1, min(most, 4) + 1) if group % count == 0)


@cache
def _kernel(target: Processor, size: int, dtype: torch.dtype, together: int) -> Kernel:
    element = FLOAT if dtype == torch.float32 else HALF_WORD
    return Kernel(partial(_write_attention, lanes=target.lanes, size=size, element=element, together=together), target)


@dataclass
class _Slots:
    """One head's keys or values in one row."""

    array: Array
    size: int
    lanes: int
    last: Value

    def at(self, slot: Value) -> list[Value]:
        """As vectors of float32. A slot past the row's end gives the last one, so nothing outside is read. The same
        slot of the next block is fetched meanwhile."""
        start = self.array + slot.at_most(self.last) * self.size
        for column in range(0, self.size, LINE_BYTES // (4 if self.array.element == FLOAT else 2)):
            start.prefetch(_BLOCK_SLOTS * self.size + column, level=1)
        vectors = [start.vector(column, self.lanes) for column in range(0, self.size, self.lanes)]
        if self.array.element == FLOAT:
            return vectors
        return [(vector.widened(WORD) << 16).bits_as(FLOAT) for vector in vectors]


@dataclass
class _Query:
    """A query, and its attention so far: the best score in every lane, the weights' total spread over the lanes, and
    the weighted sum of values."""

    query: Array
    best: Array
    total: Array
    out: Array
    lse: Array
    slot: Value


def _write_attention(
    code: Code,
    share: Value,
    query_at: Value,
    keys_at: Value,
    values_at: Value,
    spans_at: Value,
    out_at: Value,
    lse_at: Value,
    running_at: Value,
    key_heads: Value,
    group: Value,
    row_stride: Value,
    head_stride: Value,
    window: Value,
    *,
    lanes: int,
    size: int,
    element: Any,
    together: int,
) -> None:
    """A share is one key head of one row."""
    row = share // key_heads
    key_head = share % key_heads
    span = code.array(spans_at, INDEX) + row * 3
    first_token, count, first_slot = span[0], span[1], span[2]
    queries = count * group
    start = row * row_stride + key_head * head_stride
    keys = _Slots(code.array(keys_at, element) + start, size, lanes, first_slot + count - 1)
    values = _Slots(code.array(values_at, element) + start, size, lanes, keys.last)

    def query_of(index: Value) -> _Query:
        place = ((first_token + index // group) * key_heads + key_head) * group + index % group
        running = code.array(running_at, FLOAT) + place * 2 * lanes
        return _Query(
            query=code.array(query_at, FLOAT) + place * size,
            best=running,
            total=running + lanes,
            out=code.array(out_at, FLOAT) + place * size,
            lse=code.array(lse_at, FLOAT) + place,
            slot=first_slot + index // group,
        )

    with code.loop(0, queries) as index:
        query = query_of(index)
        query.best[0] = code.floats(_HIDDEN, lanes)
        query.total[0] = code.floats(0.0, lanes)
        for column in range(0, size, lanes):
            query.out[column] = code.floats(0.0, lanes)

    first_seen = (first_slot + 1 - window).at_least(0)
    with code.loop(first_seen, keys.last + 1, _BLOCK_SLOTS) as block, code.loop(0, queries, together) as index:
        heads = [query_of(index + head) for head in range(together)]
        weights = [code.scratch(FLOAT, _BLOCK_SLOTS) for _ in heads]
        _write_scores(code, heads, keys, block, window, weights)
        for head, scores in zip(heads, weights, strict=True):
            _write_softmax(code, head, scores, size, lanes)
        _write_sums(code, heads, values, block, weights)

    with code.loop(0, queries) as index:
        query = query_of(index)
        total = _over_lanes(query.total.vector(0, lanes), Value.__add__)
        for column in range(0, size, lanes):
            query.out[column] = query.out.vector(column, lanes) / total
        query.total[0] = total
        query.lse[0] = query.best[0] + code.call("llvm.log.f32", FLOAT, query.total[0].raw)


def _write_scores(code: Code, heads: list[_Query], keys: _Slots, block: Value, window: Value, out: list[Array]) -> None:
    """For some heads of one token, the score of each slot of the block."""
    lanes = keys.lanes

    def products(slot: Value, count: int) -> list[Value]:
        """For each head, a vector that so many slots share equally. A slot's lanes add up to its score."""
        if count > 1:
            halves = zip(products(slot, count // 2), products(slot + count // 2, count // 2), strict=True)
            return [_neighbours_added(left, right) for left, right in halves]
        sums = [code.floats(0.0, lanes) for _ in heads]
        for part, key in enumerate(keys.at(slot)):
            for i, head in enumerate(heads):
                sums[i] = code.multiply_add(head.query.vector(part * lanes, lanes), key, sums[i])
        return sums

    with code.loop(0, _BLOCK_SLOTS, lanes) as first:
        distance = (heads[0].slot - block - first).narrowed(WORD).repeated(lanes) - code.words(range(lanes))
        is_seen = (distance > -1) & (distance < window.narrowed(WORD).repeated(lanes))
        for scores, product in zip(out, products(block + first, lanes), strict=True):
            scores[first] = product.where(is_seen, _HIDDEN)


def _write_softmax(code: Code, query: _Query, scores: Array, size: int, lanes: int) -> None:
    """Turn a block's scores into weights, in place. What has been summed so far shrinks if the best score has risen."""
    firsts = range(0, _BLOCK_SLOTS, lanes)
    earlier_best = query.best.vector(0, lanes)
    best = earlier_best
    for first in firsts:
        best = best.at_least(scores.vector(first, lanes))
    best = _over_lanes(best, Value.at_least)
    query.best[0] = best

    shrink = _exp(code, earlier_best - best)
    for column in range(0, size, lanes):
        query.out[column] = query.out.vector(column, lanes) * shrink
    total = query.total.vector(0, lanes) * shrink
    for first in firsts:
        weights = _exp(code, scores.vector(first, lanes) - best)
        scores[first] = weights
        total = total + weights
    query.total[0] = total


def _write_sums(code: Code, heads: list[_Query], values: _Slots, block: Value, weights: list[Array]) -> None:
    """Add the block's weighted values to each head's output."""
    lanes = values.lanes
    columns = range(0, values.size, lanes)
    sums = [[Variable(code.floats(0.0, lanes)) for _ in columns] for _ in heads]
    with code.loop(0, _BLOCK_SLOTS) as slot:
        value = values.at(block + slot)
        for weights_of_head, sums_of_head in zip(weights, sums, strict=True):
            weight = weights_of_head[slot].repeated(lanes)
            for part, total in zip(value, sums_of_head, strict=True):
                total.set(code.multiply_add(weight, part, total.get()))
    for head, sums_of_head in zip(heads, sums, strict=True):
        for column, total in zip(columns, sums_of_head, strict=True):
            head.out[column] = head.out.vector(column, lanes) + total.get()


def _neighbours_added(left: Value, right: Value) -> Value:
    """The sum of each two neighbouring lanes of `left`, and then of `right`."""
    both = 2 * left.raw.type.count
    return left.shuffled(range(0, both, 2), right) + left.shuffled(range(1, both, 2), right)


def _over_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Every lane of the result is all the lanes combined."""
    lanes = vector.raw.type.count
    for bit in range(lanes.bit_length() - 1):
        vector = combine(vector, vector.shuffled([lane ^ 2**bit for lane in range(lanes)]))
    return vector


def _exp(code: Code, x: Value) -> Value:
    """For x ≤ 0. With x = n ln 2 + r, it is 2ⁿ times seven terms of the series for r, which is within ±0.35."""
    lanes = x.raw.type.count
    rounder = 1.5 * 2**23  # adding it leaves the nearest whole number in a float's last bits
    shifted = x * math.log2(math.e) + rounder
    n = shifted - rounder
    ln2_roughly = 355 / 512  # it has so few bits that its product with n is exact
    r = x - n * ln2_roughly - n * (math.log(2) - ln2_roughly)
    series = code.floats(1 / math.factorial(7), lanes)
    for power in reversed(range(7)):
        series = code.multiply_add(series, r, 1 / math.factorial(power))
    two_to_the_n = ((shifted.bits_as(WORD) + 127) << 23).bits_as(FLOAT)
    return code.floats(0.0, lanes).where(x < _NEGLIGIBLE, series * two_to_the_n)
