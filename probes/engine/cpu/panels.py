"""Matrix products with weights that stay in bfloat16, laid out in the order in which they are read.

A bfloat16 is the top half of a float32, so a shift or a mask widens it exactly. A 32-bit word holds the weights of two
neighbouring inputs for one output. A panel holds a few vectors' worth of outputs, with the words of one pair of inputs
side by side. The kernel multiplies a block of a panel by a few rows at a time, with all the sums in registers, and
meanwhile has the next block read from memory. Each sum is taken in the same order, however many rows there are.
"""

import threading
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from .code import FLOAT, HALF_WORD, INDEX, LINE_BYTES, WORD, Array, Code, Value, Variable
from .kernel import Kernel, Processor

_TILE_ROWS = 6
"""Their sums fill three quarters of the registers."""
_BLOCK_PAIRS = 512
_BLOCK_ROWS = 96
"""So many rows stay in a core's cache while the panels go by."""
_SHARES_A_THREAD = 4
_LINE = LINE_BYTES // 4
"""Words in a line of the cache."""
_spare = threading.local()
"""Room for transposed panels. To have the system hand out new memory would take far longer than to fill it."""


def panel_width(target: Processor) -> int:
    """Outputs in a panel. AVX-512 has twice the registers of AVX2, and each is twice as wide."""
    return 64 if target.lanes == 16 else 16


@dataclass(frozen=True)
class Panels:
    """A matrix of `outputs` × `inputs` weights. The last panel is filled up with zeros."""

    words: Int[Tensor, "panel pair width"]
    outputs: int
    target: Processor

    @property
    def inputs(self) -> int:
        """A multiple of the panels' width."""
        return 2 * self.words.shape[1]

    @staticmethod
    def of(weight: Float[Tensor, "output input"], target: Processor) -> "Panels | None":
        """None if 16 bits can't hold every weight exactly, or the inputs don't fill whole panels."""
        outputs, inputs = weight.shape
        width = panel_width(target)
        if inputs % width:
            return None
        words = _in_large_pages(-(-outputs // width), inputs // 2, width)
        for panel, part in zip(words, weight.split(width), strict=True):
            narrow = part.to(torch.bfloat16).contiguous()
            if narrow is not part and not torch.equal(narrow.to(part.dtype), part):
                return None
            panel[:, : len(part)] = narrow.view(torch.int32).T
            panel[:, len(part) :] = 0
        return Panels(words, outputs, target)

    def rows(self, outputs: Int[Tensor, "*output"]) -> Float[Tensor, "*output input"]:
        """The weights of these outputs, in bfloat16."""
        width = self.words.shape[2]
        return self.words[outputs // width, :, outputs % width].contiguous().view(torch.bfloat16)

    def matrix(self) -> Float[Tensor, "output input"]:
        """All the weights, in bfloat16."""
        return self.words.mT.contiguous().flatten(0, 1)[: self.outputs].view(torch.bfloat16)

    def times(self, x: Float[Tensor, "*token input"]) -> Float[Tensor, "*token output"]:
        """`x @ matrix.T`, summed in float32."""
        if x.shape[-1] != self.inputs or not x.is_cpu:
            raise RuntimeError(f"Can't multiply {tuple(x.shape)} on {x.device} by a layer of {self.inputs} inputs.")
        in_pairs = x.dtype == torch.bfloat16 and self.target.multiplies_bfloat16
        given = (x if in_pairs else x.float()).contiguous()
        rows = x.numel() // self.inputs
        panels, pairs, width = self.words.shape
        out = given.new_empty(*x.shape[:-1], panels * width)
        parts = min(panels, _SHARES_A_THREAD * torch.get_num_threads())
        shares = -(-rows // _BLOCK_ROWS) * parts
        _product(self.target, in_pairs)(shares, given, self.words, out, rows, pairs, panels, parts)
        if self.outputs < panels * width:
            out = out[..., : self.outputs].contiguous()
        return out.to(x.dtype)

    def transposed_times(self, x: Float[Tensor, "*token output"]) -> Float[Tensor, "*token input"]:
        """`x @ matrix`. The transposed panels are made for the occasion, which takes as long as a few rows do."""
        panels, pairs, width = self.words.shape
        if len(getattr(_spare, "words", ())) < self.words.numel():
            _spare.words = _in_large_pages(self.words.numel())
        words = _spare.words[: self.words.numel()].view(self.inputs // width, -1, width)
        _transposition(self.target)(panels, self.words, words, pairs, panels)
        if self.outputs < panels * width:
            x = torch.nn.functional.pad(x, (0, panels * width - self.outputs))
        return Panels(words, self.inputs, self.target).times(x)


def _in_large_pages(*shape: int) -> Int[Tensor, "*shape"]:
    """Unlike torch, numpy asks the system for large pages, which are quicker to hand out and to read through."""
    size = int(np.prod(shape))
    room = np.empty(size + _LINE, dtype=np.int32)
    start = -room.ctypes.data // room.itemsize % _LINE
    return torch.from_numpy(room[start : start + size].reshape(shape))


@cache
def _product(target: Processor, in_pairs: bool) -> Kernel:
    return Kernel(partial(_write_product, target=target, in_pairs=in_pairs), target)


@cache
def _transposition(target: Processor) -> Kernel:
    return Kernel(partial(_write_transposition, width=panel_width(target)), target)


def _write_product(
    code: Code,
    share: Value,
    x_at: Value,
    words_at: Value,
    out_at: Value,
    rows: Value,
    pairs: Value,
    panels: Value,
    parts: Value,
    *,
    target: Processor,
    in_pairs: bool,
) -> None:
    """A share is one block of rows, by one of so many `parts` of the panels. With `in_pairs`, the rows and the output
    are in bfloat16."""
    width = panel_width(target)
    first_row = share // parts * _BLOCK_ROWS
    count = (rows - first_row).at_most(_BLOCK_ROWS)
    tiles = (count + (_TILE_ROWS - 1)) // _TILE_ROWS
    part = share % parts
    words_a_pair = 1 if in_pairs else 2
    x_stride = pairs * words_a_pair
    x = code.array(x_at, WORD) + first_row * x_stride
    out = code.array(out_at, HALF_WORD if in_pairs else FLOAT) + first_row * panels * width
    totals = code.scratch(FLOAT, _BLOCK_ROWS * width)

    with code.loop(part * panels // parts, (part + 1) * panels // parts) as panel:
        with code.loop(0, count * width, target.lanes) as index:
            totals[index] = code.floats(0.0, target.lanes)
        with code.loop(0, pairs, _BLOCK_PAIRS) as first_pair, code.loop(0, tiles) as tile:
            length = (pairs - first_pair).at_most(_BLOCK_PAIRS)
            block = code.array(words_at, WORD) + (panel * pairs + first_pair) * width
            # Each tile has its part of the next block fetched, so that the reading never pauses.
            pace = (tiles + (width - 1)) // tiles
            ahead = block + length * width + tile * length * pace
            row = tile * _TILE_ROWS
            rows_of_tile = [x + (row + i) * x_stride + first_pair * words_a_pair for i in range(_TILE_ROWS)]
            for height in range(1, _TILE_ROWS + 1):
                with code.when((count - row).at_most(_TILE_ROWS).equals(height)):
                    work = _Tile(rows_of_tile[:height], block, length, ahead, pace)
                    _write_tile(code, work, totals + row * width, target, in_pairs)
        with code.loop(0, count) as row, code.loop(0, width, target.lanes) as column:
            total = totals.vector(row * width + column, target.lanes)
            out[(row * panels + panel) * width + column] = _rounded_to_bfloat16(total) if in_pairs else total


@dataclass
class _Tile:
    """A few rows, and a block of `length` pairs from a panel. For each pair, `pace` words of `ahead` are fetched."""

    rows: list[Array]
    block: Array
    length: Value
    ahead: Array
    pace: Value


def _write_tile(code: Code, tile: _Tile, totals: Array, target: Processor, in_pairs: bool) -> None:
    """Add the tile's products to `totals`."""
    lanes = target.lanes
    width = panel_width(target)
    columns = range(0, width, lanes)
    sums = [[Variable(code.floats(0.0, lanes)) for _ in columns] for _ in tile.rows]
    multiply_add = code.multiply_add_pairs if in_pairs else code.multiply_add

    def add_products(weights: list[Value], place: Value) -> None:
        for row, sums_of_row in zip(tile.rows, sums, strict=True):
            factor = row[place].repeated(lanes).bits_as(FLOAT)
            for weight, total in zip(weights, sums_of_row, strict=True):
                total.set(multiply_add(factor, weight, total.get()))

    lines = width // _LINE
    with code.loop(0, tile.length) as pair:
        for line in range(lines):
            tile.ahead.prefetch(pair * tile.pace + tile.pace * line // lines, level=2)
        words = [tile.block.vector(pair * width + column, lanes) for column in columns]
        if in_pairs:
            add_products(words, pair)
        else:
            add_products([(word << 16).bits_as(FLOAT) for word in words], pair * 2)
            words = [tile.block.vector(pair * width + column, lanes, again=True) for column in columns]
            add_products([(word & -(2**16)).bits_as(FLOAT) for word in words], pair * 2 + 1)

    for row, sums_of_row in enumerate(sums):
        for column, total in zip(columns, sums_of_row, strict=True):
            totals[row * width + column] = totals.vector(row * width + column, lanes) + total.get()


def _rounded_to_bfloat16(floats: Value) -> Value:
    """To the nearest, and from half way to the even one."""
    lanes = floats.raw.type.count
    bits = floats.bits_as(WORD)
    rounded = bits + 0x7FFF + ((bits >> 16) & 1)
    return rounded.bits_as(HALF_WORD, 2 * lanes).shuffled(range(1, 2 * lanes, 2))


def _write_transposition(
    code: Code, panel: Value, source_at: Value, target_at: Value, pairs: Value, panels: Value, *, width: int
) -> None:
    """A share is one panel of the source. Two outputs by two inputs are 64 bits in both layouts, with the middle two
    weights exchanged. So a square of `width` weights is a square of half as many such units, to be transposed."""
    side = width // 2
    with code.loop(0, pairs // side) as square:
        source = code.array(source_at, INDEX) + (panel * pairs + square * side) * side
        target = code.array(target_at, INDEX) + (square * panels + panel) * side * side
        with code.loop(0, side) as row:
            for column in range(0, side, 2):
                first, second = (source.vector(row + (column + i) * side, 1) for i in range(2))
                weights = first.shuffled([0, 1], second).bits_as(HALF_WORD, 8)
                target[row * side + column] = weights.shuffled([0, 2, 1, 3, 4, 6, 5, 7])
