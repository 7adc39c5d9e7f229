"""One pass through Hugging Face's own forward, over only the blocks that are needed."""

from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from probes.engine.model.forward import Packed, attach, attending, bypass, first_tensor, replaced, with_first_tensor
from probes.engine.model.model import Model

from .attention import Watched, current


class _Reached(Exception):
    """Ends a pass after the last block that anybody reads."""


class Reuse(NamedTuple):
    """An edit can't reach the tokens before it, so at those each MLP writes what it wrote in the unedited pass."""

    reached: list[int]
    """The other tokens of the pass."""
    written: dict[int, Packed]
    """By layer, for every token."""


def _only_at(mlp: nn.Module, tokens: Int[Tensor, "chosen"], elsewhere: Packed | None = None) -> Any:
    """Have an MLP work on just these tokens of a packed sequence. At the others it writes `elsewhere`, or nothing."""
    whole = mlp.forward

    def forward(x: Float[Tensor, "1 token width"]) -> Any:
        chosen = tokens.to(x.device)
        out = whole(x.index_select(1, chosen))
        written = first_tensor(out)
        rest = written.new_zeros(x.shape) if elsewhere is None else elsewhere[None].clone()
        return with_first_tensor(out, rest.index_copy_(1, chosen, written))

    return replaced({mlp: forward}, "forward")


def run_blocks(
    model: Model,
    ids: Int[Tensor, "row column"],
    inputs: dict[str, Any],
    blocks: range,
    residual: Packed | None = None,
    watched: Watched | None = None,
    only: list[int] | None = None,
    reuse: Reuse | None = None,
) -> Packed:
    """The output of the last of `blocks`. `residual` is the input of the first, unless that is block 0. If `only`
    names some tokens, the output is right only at those."""
    reached: list[Packed] = []

    def leave(x: Packed) -> Packed:
        reached.append(x)
        raise _Reached

    if not blocks:
        assert residual is not None
        return residual
    with ExitStack() as stack, suppress(_Reached):
        stack.enter_context(attending(model, watched.implementation if watched else "eager"))
        stack.enter_context(replaced(model.forwards, "forward"))
        stack.enter_context(attach(model.blocks[blocks[-1]].ports["resid_post"], leave))
        if only is not None and (mlp := model.blocks[blocks[-1]].mlp):
            stack.enter_context(_only_at(mlp, torch.tensor(only, device=model.device)))
        if reuse:
            tokens = torch.tensor(reuse.reached, device=model.device)
            for layer in blocks[:-1]:
                if mlp := model.blocks[layer].mlp:
                    stack.enter_context(_only_at(mlp, tokens, reuse.written[layer]))
        if residual is not None:
            stack.enter_context(bypass(model, blocks.start, residual, len(ids)))
        stack.callback(current.reset, current.set(watched))
        model.network(ids.to(model.device), **inputs)
    return reached[0]
