"""The same float32 matrix products, in the form that a CPU takes fastest. The choice never rests on a timing, so a
machine always repeats its own results."""

from functools import cache, partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from . import compact

Matrix = Float[Tensor, "row inner"]

_FEW_ROWS = range(2, 49)
"""With so few tokens, a kernel spends its time repacking the weights, unless they stand on the left."""
_SMALLEST = 2**15
"""Weights in a layer, below which the call costs more than the product."""
_LARGE = 2**22
"""Weights in a layer, from which they no longer stay in a core's cache."""
_UNPACKED_ROWS = 3
"""Up to here, MKL on Intel's processors reads the weights once, as they lie, which nothing beats."""
_SLICE = 32
"""Outputs in one slice of a layer's weights."""
_SLICED_ROWS = 128
"""With more rows, slices gain nothing."""


def _capabilities() -> dict[str, Any]:
    return getattr(torch.cpu, "get_capabilities", dict)()  # absent from older versions of torch


@cache
def _is_amd() -> bool:
    return bool(_capabilities().get("sse4a"))  # only AMD has SSE4a


@cache
def _is_amd_avx512() -> bool:
    return bool(_capabilities().get("avx512_f")) and _is_amd()


@cache
def _is_intel_avx512() -> bool:
    return bool(_capabilities().get("avx512_f")) and not _is_amd()


def _has_onednn() -> bool:
    return bool(torch.backends.mkldnn.enabled and torch.backends.mkldnn.is_available())


def _by_onednn(left: Matrix, right: Matrix) -> Float[Tensor, "left right"]:
    return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")


def uses_onednn() -> bool:
    """Torch's usual kernel, MKL, leaves AVX-512 unused on AMD's processors, where oneDNN is twice as fast. On Intel's,
    MKL is the faster, but for a few rows by a large layer."""
    return _is_amd_avx512() and _has_onednn()


def product(left: Matrix, right: Matrix) -> Float[Tensor, "left right"]:
    """`left @ right.T`, with no gradient."""
    if left.is_cpu and left.dtype == torch.float32 and uses_onednn():
        return _by_onednn(left, right)
    return left @ right.T


def _few_rows(rows: Matrix, weight: Matrix) -> Float[Tensor, "row outer"]:
    """`rows @ weight.T`, for the few tokens of a step of generation."""
    if _is_intel_avx512() and _has_onednn() and weight.numel() >= _LARGE and weight.dtype == torch.float32:
        return rows @ weight.T if len(rows) <= _UNPACKED_ROWS else _by_onednn(rows, weight)
    return product(weight, rows).T.contiguous()


def _by_slices(x: Float[Tensor, "1 row inner"], weight: Matrix) -> Float[Tensor, "1 row outer"]:
    """`x @ weight.T`, as a batch of products. On AMD's processors MKL gives a lone row to one thread, and for more rows
    repacks all the weights through memory. Thin slices are shared among the threads, and stay in a core's cache."""
    slices = weight.view(-1, _SLICE, weight.shape[1])
    by_slice = torch.bmm(x.expand(slices.shape[0], -1, -1), slices.mT)
    return by_slice.transpose(0, 1).reshape(1, -1, weight.shape[0])


def _can_slice(weight: Matrix) -> bool:
    is_whole = weight.shape[0] % _SLICE == 0 and weight.is_contiguous()
    return _is_amd() and not uses_onednn() and is_whole and weight.dtype == torch.float32


def _forward(linear: nn.Linear, x: Float[Tensor, "*token inner"]) -> Float[Tensor, "*token outer"]:
    weight = linear.weight
    if isinstance(weight, compact.CompactWeight):
        return compact.linear(x, weight, linear.bias)
    if torch.is_grad_enabled():
        return nn.Linear.forward(linear, x)
    # The packed path gives one sequence. In a step of generation even a reshape is a cost worth sparing.
    if x.ndim == 3 and x.shape[0] == 1 and 0 < x.shape[1] <= _SLICED_ROWS and _can_slice(weight):
        out = _by_slices(x, weight)
    else:
        rows = x.reshape(-1, x.shape[-1]).contiguous()
        multiply = _few_rows if len(rows) in _FEW_ROWS else product
        out = multiply(rows, weight).view(*x.shape[:-1], linear.out_features)
    return out if linear.bias is None else out.add_(linear.bias)


def faster_forwards(hf: Any) -> dict[nn.Module, Any]:
    """Another `forward` for each plain linear layer on the CPU."""
    plain = (module for module in hf.modules() if type(module) is nn.Linear and "forward" not in vars(module))
    return {m: partial(_forward, m) for m in plain if m.weight.is_cpu and m.weight.numel() >= _SMALLEST}
