"""Ways into Hugging Face's own forward that leave no trace on the model: hooks, bypassed blocks, and the logits."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from probes.records import ProbesError

from .dtypes import against_overflow
from .model import Model
from .sites import Port, Third

Packed = Float[Tensor, "token width"]
Hook = Callable[[Packed], Packed]

PACKED_ATTENTION = "probes_packed"
"""The name under which the runtime registers its attention with Hugging Face."""


def first_tensor(value: Any) -> Tensor:
    """The activation, whether a module gives it alone or first in a tuple."""
    return value if isinstance(value, Tensor) else value[0]


def with_first_tensor(value: Any, tensor: Tensor) -> Any:
    """The same output, with another activation."""
    return tensor if isinstance(value, Tensor) else (tensor, *value[1:])


def _with_third(joint: Packed, third: Third, hook: Hook) -> Tensor:
    grouped = joint.unflatten(-1, (third.groups, -1)).clone()
    part = grouped[..., third.columns]
    grouped[..., third.columns] = hook(part.flatten(1).clone()).view_as(part)
    return grouped


def attach(port: Port, hook: Hook) -> Any:
    """Hook a port, whichever way its module passes tensors. Returns a handle to use in a `with`."""

    def through(x: Tensor) -> Tensor:
        flat = x.flatten(2).flatten(0, 1) if x.ndim > 2 else x
        if port.third:
            return _with_third(flat, port.third, hook).reshape(x.shape)
        return (hook(flat) if port.scale == 1 else hook(flat * port.scale) / port.scale).reshape(x.shape)

    def before(_: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        if args:
            return (through(args[0]), *args[1:]), kwargs
        return args, kwargs | {"hidden_states": through(kwargs["hidden_states"])}

    if port.is_input:
        return port.module.register_forward_pre_hook(before, with_kwargs=True)
    return port.module.register_forward_hook(lambda _, __, out: with_first_tensor(out, through(first_tensor(out))))


@contextmanager
def replaced(attributes: Mapping[Any, Any], name: str) -> Iterator[None]:
    """Shadow an attribute on some objects for a while."""
    before = [(vars(owner), vars(owner).get(name)) for owner in attributes]
    for owner, value in attributes.items():
        vars(owner)[name] = value
    try:
        yield
    finally:
        for held, value in before:
            held.pop(name) if value is None else held.update({name: value})


@contextmanager
def attending(model: Model, implementation: str) -> Iterator[None]:
    """Have the model use the attention of this name for a while."""
    before, model.config._attn_implementation_internal = model.config._attn_implementation, implementation
    try:
        yield
    finally:
        model.config._attn_implementation_internal = before


def bypass(model: Model, count: int, residual: Packed, rows: int = 1) -> Any:
    """Make the first `count` blocks only hand on `residual`, in the form in which they return their output."""
    batched = residual.unflatten(0, (rows, -1))
    outputs = {b.module: (batched, None, None) if b.returns_tuple else batched for b in model.blocks[:count]}
    return replaced({module: lambda *_, out=out, **__: out for module, out in outputs.items()}, "forward")


def unembed(model: Model, residual: Packed) -> Float[Tensor, "token vocabulary"]:
    """The logits of any residuals, by the model's own final norm, head and soft cap. This is also the logit lens."""
    zeros = torch.zeros(1, len(residual), dtype=torch.long, device=model.device)
    # Under our own attention's name no mask is built, which for so many positions would be large.
    is_ours = model.takes_our_attention
    with (
        attending(model, PACKED_ATTENTION if is_ours else "eager"),
        bypass(model, model.n_layers, residual.to(model.device, model.dtype)),
        replaced(model.forwards, "forward"),
    ):
        logits = model.network(zeros, use_cache=False, **{"position_ids": zeros} if is_ours else {}).logits[0].float()
    if not logits[:, 0].isfinite().all():
        raise ProbesError(
            f"{model.name} gave logits that are not finite in {model.dtype}. "
            f"If no edit caused that, load it with {against_overflow(model.device)}."
        )
    return logits
