"""Attention that also hands back its log-sum-exp, by a fused kernel where there is one."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from probes.engine.model.dtypes import has_bfloat16

Keys = Float[Tensor, "row kv_head slot d"]
Queries = Float[Tensor, "row kv_head query d"]
Bias = Float[Tensor, "row 1 query slot"]
Part = tuple[Queries, Float[Tensor, "row kv_head query"]]

HIDDEN = -1e30
"""Finite, so that a query that sees nothing of one part gives that part no weight, rather than NaN."""
_ALIGNMENT = 16
"""CUDA's kernel wants each row of the bias to start on a multiple of this many elements."""
_LARGEST_FLASH_HEAD = 256


class Rule(NamedTuple):
    """How a layer turns a query and a key into a score."""

    scale: float
    softcap: float | None = None


def scores_of(query: Queries, keys: Keys, rule: Rule) -> Float[Tensor, "row kv_head query slot"]:
    """In float32 from the start. A product in bfloat16 would round each score, which a fused kernel never does."""
    scores = (query.float() * rule.scale) @ keys.float().mT
    return torch.tanh(scores / rule.softcap) * rule.softcap if rule.softcap else scores


def is_fused(query: Tensor, value: Tensor, rule: Rule) -> bool:
    """Neither kernel caps scores, or has a gradient through the log-sum-exp."""
    size = query.shape[-1]
    if rule.softcap or torch.is_grad_enabled() or size != value.shape[-1]:
        return False
    return query.is_cpu or (query.is_cuda and size % 8 == 0)


def splits_keys(query: Tensor) -> bool:
    """Whether CUDA's flash kernel takes these queries, where they have no mask. With few queries it shares a row's
    keys among the GPU's processors, which the other kernel leaves idle."""
    if not query.is_cuda or query.dtype.itemsize != 2 or query.shape[-1] > _LARGEST_FLASH_HEAD or torch.version.hip:
        return False
    return torch.backends.cuda.is_flash_attention_available() and has_bfloat16(query.device)  # the same cards


def grouped_bias(hidden: Bool[Tensor, "row query slot"], groups: int, like: Tensor) -> Bias:
    """What to add to the scores in `attend_grouped`, in the form that the device's kernel takes."""
    hidden = hidden[:, None, :, None].expand(-1, -1, -1, groups, -1).flatten(2, 3)
    if not like.is_cuda:
        return torch.where(hidden, HIDDEN, 0.0)
    slots = hidden.shape[-1]
    padded = like.new_zeros(*hidden.shape[:-1], slots + -slots % _ALIGNMENT)
    return padded[..., :slots].masked_fill_(hidden, max(HIDDEN, torch.finfo(like.dtype).min))


def attend(query: Queries, keys: Keys, values: Keys, bias: Bias | None, rule: Rule) -> Part:
    """softmax(q · k + bias) · v, and the log-sum-exp of the scores, by which two parts can be merged."""
    if not is_fused(query, values, rule):
        if torch.is_grad_enabled():
            # The scores are worked out again on the way back, so that no layer's are kept meanwhile.
            return checkpoint(_explicit, query, keys, values, bias, rule, use_reentrant=False, preserve_rng_state=False)
        return _explicit(query, keys, values, bias, rule)
    if query.is_cpu:
        on_cpu = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return on_cpu(query, keys, values, attn_mask=bias, scale=rule.scale)
    if bias is None and splits_keys(query):
        flash = torch.ops.aten._scaled_dot_product_flash_attention
        out, lse, *_ = flash(query.contiguous(), keys, values, scale=rule.scale)
        return out, lse
    for_each_head = None if bias is None else bias.expand(*query.shape[:3], -1)
    on_cuda = torch.ops.aten._scaled_dot_product_efficient_attention
    out, padded_lse, *_ = on_cuda(query.contiguous(), keys, values, for_each_head, True, scale=rule.scale)
    return out, padded_lse[..., : query.shape[2]]


def _explicit(query: Queries, keys: Keys, values: Keys, bias: Bias | None, rule: Rule) -> Part:
    scores = scores_of(query, keys, rule)
    if bias is not None:
        scores = scores + bias
    return scores.softmax(-1).to(values.dtype) @ values, scores.logsumexp(-1)


def attend_grouped(
    query: Float[Tensor, "row query head d"], keys: Keys, values: Keys, bias: Bias | None, rule: Rule
) -> tuple[Float[Tensor, "row query head d"], Float[Tensor, "row query head"]]:
    """The query heads of a group are stacked as further queries, so keys are never repeated. The bias has a row for
    each query and head of a group."""
    groups = query.shape[2] // keys.shape[1]
    stacked = query.unflatten(2, (-1, groups)).transpose(1, 2).flatten(2, 3)
    out, lse = attend(stacked, keys, values, bias, rule)
    out = out.unflatten(2, (-1, groups)).transpose(1, 2).flatten(2, 3)
    lse = lse.unflatten(2, (-1, groups)).transpose(1, 2).flatten(2, 3)
    return out, lse


def queries_at_once(budget: float, query: Float[Tensor, "row query head d"], values: Keys, rule: Rule) -> int:
    """How many queries of each row can attend to these slots within a budget of bytes."""
    rows, _, heads, _ = query.shape
    groups = heads // values.shape[1]
    # A mask and its bias for each head of a group; and where they are explicit, three copies of the scores.
    bytes_a_slot = 5 * groups + (0 if is_fused(query, values, rule) else 12 * heads)
    return max(1, int(budget // (rows * values.shape[2] * bytes_a_slot)))
