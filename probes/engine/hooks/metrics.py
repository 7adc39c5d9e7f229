"""Readers of the logits that score a trace. A metric's value is the sum of what it reads."""

from collections.abc import Iterable

import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes.engine.model.model import Model
from probes.records import Trace

from .readers import Activation, Positions, Reader, Where, resolve_positions

Logits = Float[Tensor, "position vocabulary"]


def predicting(tokens: Iterable[int]) -> list[int]:
    """The logits at one position belong to the token at the next."""
    return [position - 1 for position in tokens]


def next_ids(at: Where, like: Tensor) -> Int[Tensor, "position"]:
    """The token that the trace has after each of these positions, on the device of `like`."""
    ids = at.trace.ids
    return torch.tensor([ids[position + 1] for position in at.positions.tolist()], device=like.device)


def token_logprob(logits: Logits, at: Where) -> Float[Tensor, "position"]:
    """Of the token that the trace has next, in nats."""
    chosen = logits.gather(1, next_ids(at, logits)[:, None])[:, 0]
    return chosen - logits.logsumexp(-1)


def token_log_odds(logits: Logits, at: Where) -> Float[Tensor, "position"]:
    """log p / (1 − p), of the token that the trace has next. Unlike log p, it has a gradient where p is near 1."""
    ids = next_ids(at, logits)[:, None]
    return logits.gather(1, ids)[:, 0] - logits.scatter(1, ids, -torch.inf).logsumexp(-1)


def entropy_of(logits: Logits) -> Float[Tensor, "position"]:
    """−Σ p log p of the raw distribution, in nats."""
    logprobs = logits.log_softmax(-1).clamp_(min=-1e4)  # or a barred token would give 0 × inf
    return -logprobs.exp().mul_(logprobs).sum(-1)


def logprob(model: Model, of: Positions) -> Reader:
    """The log-probability of each token at these positions. Nothing predicts a trace's first token."""

    def before_each(trace: Trace) -> list[int]:
        return predicting(position for position in resolve_positions(model, trace, of) if position)

    return Reader("logits", token_logprob, positions=before_each)


def token_outcome(logits: Logits, at: Where) -> Float[Tensor, "position 2"]:
    """The next token's log-probability, and whether it is the likeliest."""
    is_likeliest = logits.argmax(-1) == next_ids(at, logits)
    return torch.stack([token_logprob(logits, at), is_likeliest.float()], dim=1)


def nothing(activation: Activation) -> Float[Tensor, "position"]:
    """What a reader returns when it keeps its findings itself."""
    return activation.new_zeros(len(activation))
