"""Round a matrix to one of llama.cpp's formats, on its own device.

Q4_0, Q5_0 and Q8_0 give the very values that llama.cpp does. The others give values that the format can hold, by a
shorter search for each group's scale than llama.cpp's, and so with about its error.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from gguf.quants import IQ4_NL
from jaxtyping import Float, Int8
from torch import Tensor, nn

from .compact import values_of
from .products import product

Groups = Float[Tensor, "row group weight"]
PerGroup = Float[Tensor, "row group 1"]

_SUPER_BLOCK = 256
_WEIGHTS_AT_ONCE = 2**18
"""On a CPU, so that a search's temporaries stay in the cache."""


class Rounded(NamedTuple):
    """weight = code × scale + offset."""

    codes: Int8[Tensor, "row group weight"]
    scales: PerGroup
    offsets: PerGroup | None = None


def _inverse(scales: Tensor) -> Tensor:
    return torch.where(scales == 0, 0, 1 / scales)


def _in_16_bits(scales: Tensor) -> Tensor:
    return scales.half().float()


def _largest(groups: Groups) -> PerGroup:
    """In size, with its sign."""
    return groups.gather(-1, groups.abs().argmax(-1, keepdim=True))


def _plain(rows: Float[Tensor, "row input"], bits: int) -> Rounded:
    groups = rows.unflatten(1, (-1, 32))
    half = 2 ** (bits - 1)
    if bits == 8:
        scales = groups.abs().amax(-1, keepdim=True) / (half - 1)
        scaled = groups * _inverse(scales)
        codes = scaled.sign() * (scaled.abs() + 0.5).floor()
    else:
        scales = _largest(groups) / -half
        codes = (groups * _inverse(scales) + (half + 0.5)).trunc().clamp(0, 2 * half - 1) - half
    return Rounded(codes.to(torch.int8), _in_16_bits(scales))


def _as_multiples(values: PerGroup, size: int, lowest: int, highest: int) -> PerGroup:
    """A super-block holds its groups' scales as whole multiples of one 16-bit number."""
    blocks = values.view(len(values), -1, _SUPER_BLOCK // size)
    unit = _in_16_bits(_largest(blocks) / (lowest or highest))
    return ((blocks * _inverse(unit)).round().clamp(lowest, highest) * unit).view_as(values)


def _symmetric(
    rows: Float[Tensor, "row input"], size: int, nearest: Callable[[Tensor], Tensor], ends: list[float], most: int
) -> Rounded:
    """Try each of `ends` as the code of a group's largest weight, and keep the least-squares scale that errs least."""
    groups = rows.unflatten(1, (-1, size))
    relative = groups * _inverse(_largest(groups))
    scales = torch.zeros_like(groups[..., :1])
    most_explained = torch.zeros_like(scales)
    for end in ends:
        codes = nearest(relative * end)
        overlap = (codes * groups).sum(-1, keepdim=True)
        fitted = overlap * _inverse(codes.square().sum(-1, keepdim=True))
        is_better = overlap * fitted > most_explained
        scales = torch.where(is_better, fitted, scales)
        most_explained = torch.where(is_better, overlap * fitted, most_explained)
    scales = _as_multiples(scales, size, -most, most - 1)
    return Rounded(nearest(groups * _inverse(scales)).to(torch.int8), scales)


def _with_offsets(rows: Float[Tensor, "row input"], bits: int) -> Rounded:
    """The same with a least-squares line, whose offset may not be above zero."""
    groups = rows.unflatten(1, (-1, 32))
    top = 2**bits - 1
    lowest = groups.amin(-1, keepdim=True).clamp(max=0)
    relative = (groups - lowest) * _inverse(groups.amax(-1, keepdim=True) - lowest)
    mean = groups.mean(-1, keepdim=True)
    scales = torch.zeros_like(mean)
    offsets = lowest
    least_error = torch.full_like(mean, torch.inf)
    for stretch in (-0.6, -0.3, 0, 0.3, 0.6):
        codes = (relative * (top + stretch)).round().clamp(max=top)
        mean_code = codes.mean(-1, keepdim=True)
        centred = codes - mean_code
        slope = (centred * groups).sum(-1, keepdim=True) * _inverse(centred.square().sum(-1, keepdim=True))
        intercept = (mean - slope * mean_code).clamp(max=0)
        error = (codes * slope + intercept - groups).square().sum(-1, keepdim=True)
        is_better = error < least_error
        scales = torch.where(is_better, slope, scales)
        offsets = torch.where(is_better, intercept, offsets)
        least_error = torch.minimum(error, least_error)
    scales = _as_multiples(scales, 32, 0, 63)
    offsets = -_as_multiples(-offsets, 32, 0, 63)
    codes = ((groups - offsets) * _inverse(scales)).round().clamp(0, top)
    return Rounded(codes.to(torch.int8), scales, offsets)


def _whole_numbers(half: int) -> Callable[[Tensor], Tensor]:
    return lambda scaled: scaled.round().clamp(-half, half - 1)


def _in_codebook(scaled: Tensor) -> Tensor:
    """Halfway between two levels is a multiple of a half, so a table by halves finds the nearest."""
    levels = torch.tensor(IQ4_NL.kvalues, dtype=torch.float32, device=scaled.device)
    centres = torch.arange(-256, 256, device=scaled.device) / 2 + 0.25
    table = levels[(centres[:, None] - levels).abs().argmin(1)]
    return table[(2 * scaled + 256).clamp(0, 511).long()]


_ROUNDERS: dict[str, Callable[[Float[Tensor, "row input"]], Rounded]] = {
    "Q4_0": lambda rows: _plain(rows, 4),
    "Q5_0": lambda rows: _plain(rows, 5),
    "Q8_0": lambda rows: _plain(rows, 8),
    "Q3_K": lambda rows: _symmetric(rows, 16, _whole_numbers(4), [-3.7, -4, -4.3], 32),
    "IQ4_XS": lambda rows: _symmetric(rows, 32, _in_codebook, [-121, -127, -133, 113, 120], 32),
    "Q4_K": lambda rows: _with_offsets(rows, 4),
    "Q5_K": lambda rows: _with_offsets(rows, 5),
    "Q6_K": lambda rows: _symmetric(rows, 16, _whole_numbers(32), [-31.1, -31.5, -32, -32.4], 128),
}


def matrix_of(module: nn.Module) -> Float[Tensor, "output input"]:
    """A linear layer's weights. GPT-2's own layer has them transposed."""
    if isinstance(module, RoundedLinear):
        return module.weight
    weight = values_of(module.weight)  # type: ignore[arg-type]
    return weight if isinstance(module, nn.Linear) else weight.T


class RoundedLinear(nn.Module):
    """A linear layer with its weights rounded. It holds a byte a weight, and multiplies them out for each call."""

    codes: Tensor
    scales: Tensor
    offsets: Tensor | None

    def __init__(self, layer: nn.Module, format: str) -> None:
        super().__init__()
        matrix = matrix_of(layer)
        self.format = format
        self.out_features, self.in_features = matrix.shape
        self.dtype = matrix.dtype
        self.is_transposed = getattr(layer, "is_transposed", not isinstance(layer, nn.Linear))
        self.bias = layer.bias
        rows_at_once = max(1, _WEIGHTS_AT_ONCE // self.in_features) if matrix.is_cpu else len(matrix)
        parts = [_ROUNDERS[format](rows.float().contiguous()) for rows in matrix.split(rows_at_once)]
        for name, of_parts in zip(Rounded._fields, zip(*parts, strict=True), strict=True):
            self.register_buffer(name, None if of_parts[0] is None else torch.cat(of_parts), persistent=False)

    @property
    def weight(self) -> Float[Tensor, "output input"]:
        """The rounded values."""
        values = self.codes * self.scales
        if self.offsets is not None:
            values += self.offsets
        return values.flatten(1).to(self.dtype)

    def forward(self, x: Float[Tensor, "*token input"]) -> Float[Tensor, "*token output"]:
        """As the layer's own."""
        if torch.is_grad_enabled():
            return nn.functional.linear(x, self.weight, self.bias)  # type: ignore[arg-type]
        out = product(x.reshape(-1, self.in_features).contiguous(), self.weight).view(*x.shape[:-1], -1)
        return out if self.bias is None else out + self.bias  # type: ignore[operator]

    def extra_repr(self) -> str:
        """For printing."""
        return f"{self.in_features}, {self.out_features}, {self.format}"


def count_weights(module: nn.Module) -> int:
    """Its parameters, and the weights of its rounded layers."""
    rounded = [part.codes for part in module.modules() if isinstance(part, RoundedLinear)]
    return sum(weights.numel() for weights in (*module.parameters(), *rounded))
