"""Weights that stay in the checkpoint's 16 bits on a CPU, while the arithmetic is float32's.

With few rows a product's time goes to reading its weights, so half the bytes are twice the speed, and half the memory.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from probes.engine.cpu.kernel import processor
from probes.engine.cpu.panels import Panels

_SMALLEST = 2**16
"""Weights in a layer, below which the call costs more than the product."""
_FACTS = {"shape", "ndim", "dtype", "layout", "device", "is_cpu", "is_cuda", "is_meta", "requires_grad", "grad"}
_QUERIES = {"size", "dim", "numel", "nelement", "element_size", "is_floating_point", "requires_grad_", "__len__"}
"""The attributes and methods of a tensor that don't touch its values."""
_ONE_AT_A_TIME = "HF_DEACTIVATE_ASYNC_LOAD"


class CompactWeight(nn.Parameter):
    """A parameter whose values are in `panels`. It serves a linear layer or an embedding from there. Any other use,
    such as reading, saving or training it, first turns it into an ordinary parameter, in place and for good."""

    panels: Panels

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is functional.linear and len(args) > 1 and isinstance(args[1], cls):
            return linear(*args, **kwargs)
        if function is functional.embedding and _is_frozen(args[1]) and kwargs.get("max_norm") is None:
            return _embedding(*args)
        if _touches_values(function):
            _widen_among([*args, *kwargs.values()])
            return function(*args, **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Parameter:
        if id(self) not in memo:
            memo[id(self)] = nn.Parameter(values_of(self), self.requires_grad)
        return memo[id(self)]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return nn.Parameter(values_of(self), self.requires_grad).__reduce_ex__(protocol)


def _touches_values(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        return getattr(function.__self__, "__name__", "") not in _FACTS
    return name not in _QUERIES


def _is_frozen(weight: Tensor) -> bool:
    """Whether it is compact, and no gradient is wanted for it."""
    return isinstance(weight, CompactWeight) and not (torch.is_grad_enabled() and weight.requires_grad)


def values_of(weight: Tensor, first_rows: int | None = None) -> Tensor:
    """A weight's values, which leaves a compact one as it is. Of that, only the first rows may be asked for."""
    if not isinstance(weight, CompactWeight):
        return weight.detach()
    narrow = weight.panels.rows(torch.arange(first_rows)) if first_rows else weight.panels.matrix()
    return narrow.to(weight.dtype)


def _compact(weight: Any) -> None:
    """Make a matrix compact in place, if that loses nothing and this processor gains by it."""
    target = processor()
    if not target or type(weight) is not nn.Parameter or not weight.is_cpu or weight.numel() < _SMALLEST:
        return
    if weight.dtype != torch.float32 and (weight.dtype != torch.bfloat16 or target.has_tiles):
        return
    panels = Panels.of(weight.detach(), target)
    if panels:
        # It keeps its shape, in no memory. If anything reads that behind our back, it gets no plausible number.
        weight.data = weight.new_full((1, 1), torch.nan).expand(weight.shape)
        weight.__class__ = CompactWeight
        vars(weight)["panels"] = panels


def _has_a_matrix(module: nn.Module) -> bool:
    return type(module) is nn.Linear or isinstance(module, nn.Embedding)


def compact_layers(hf: nn.Module) -> None:
    """Make compact every matrix of a model that can be."""
    for module in filter(_has_a_matrix, hf.modules()):
        _compact(module.weight)


def widen(weight: Tensor) -> None:
    """Make a compact weight an ordinary parameter again, in place."""
    if isinstance(weight, CompactWeight):
        with torch.inference_mode(False):
            values = values_of(weight)
        del weight.panels
        weight.__class__ = nn.Parameter  # type: ignore[assignment]
        weight.data = values


def _widen_among(arguments: Any) -> None:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            _widen_among(argument)
        else:
            widen(argument)


def bytes_held(hf: nn.Module) -> int:
    """What a model's weights take in memory."""
    total = 0
    for weight in hf.parameters():
        total += weight.numel() * (2 if isinstance(weight, CompactWeight) else weight.element_size())
    return total


@contextmanager
def compacting() -> Iterator[None]:
    """Make each matrix compact as `from_pretrained` hands it to its layer, so that the whole model is never wide."""

    def on_arrival(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        if name == "weight" and _has_a_matrix(module):
            _compact(weight)

    before = os.environ.get(_ONE_AT_A_TIME)
    os.environ[_ONE_AT_A_TIME] = "1"  # or threads would read ahead, and widen all that they read
    try:
        with nn.modules.module.register_module_parameter_registration_hook(on_arrival):
            yield
    finally:
        if before is None:
            del os.environ[_ONE_AT_A_TIME]
        else:
            os.environ[_ONE_AT_A_TIME] = before


def linear(x: Float[Tensor, "*token input"], weight: Any, bias: Tensor | None = None) -> Float[Tensor, "*token output"]:
    """`functional.linear`, for a compact weight."""
    if not _is_frozen(weight) or x.dtype != weight.dtype or torch.is_autocast_enabled("cpu"):
        widen(weight)
        return functional.linear(x, weight, bias)
    if torch.is_grad_enabled() and x.requires_grad:
        out = _Product.apply(x, weight.panels, False)
    else:
        out = weight.panels.times(x)
    return out if bias is None else out + bias


class _Product(torch.autograd.Function):
    """`x @ matrix.T`, with a gradient for `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, panels: Panels, transposed: bool) -> Tensor:
        """With `transposed` it is `x @ matrix`, which is the gradient of the other."""
        ctx.panels = panels
        ctx.transposed = transposed
        return panels.transposed_times(x) if transposed else panels.times(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        """It has a gradient in its turn."""
        return _Product.apply(gradient, ctx.panels, not ctx.transposed), None, None


def _embedding(ids: Int[Tensor, "*token"], weight: CompactWeight) -> Float[Tensor, "*token width"]:
    if ((ids < 0) | (ids >= weight.panels.outputs)).any():
        raise IndexError("index out of range in self")
    return weight.panels.rows(ids).to(weight.dtype)
