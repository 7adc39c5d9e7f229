"""A trainer's passes: how many rows each takes, and how they do less for the same loss and gradients.

TRL asks a model for the log-probability of each label. On a CPU it builds logits at every position for that, and each
row has its own copy of the worked examples, which are most of its tokens.
"""

from dataclasses import dataclass, fields
from functools import wraps
from typing import Any

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from probes.engine.model.model import Model

from .data import Lengths
from .parts import matrices
from .scratch import IGNORED

Ids = Int[Tensor, "row column"]
Mask = Bool[Tensor, "row column"]

_KEPT_A_FEATURE = 1.5
"""Values that a block keeps for the way back, for each input and output of its matrices."""
_LEAST_WIDTHS = 24
"""The same in residuals, for a block whose matrices we can't list, such as a mixture's experts."""
_COPIES_OF_LOGITS = 3
_LONGEST_JOINED = 4096
"""Tokens in rows that are joined into one. Attention scores every pair of them, though it masks most."""


@dataclass(frozen=True)
class PassPlan:
    """How one step's batch goes through the model."""

    rows: int
    """In each pass. The gradients of a step's passes are added up."""
    shares_prefix: bool
    recomputes: bool
    """Whether activations are worked out again on the way back, and not kept."""


def plan_passes(model: Model, lengths: Lengths, batch: int, on_cuda: bool) -> PassPlan:
    """As many rows as divide `batch` and fit in `model.memory`. A CPU recomputes only if one row would not fit."""
    window = getattr(model.config, "sliding_window", None) or model.context
    # The packed path is exact where only attention mixes tokens. A mask of ours would know of no window, and a
    # mixture's balancing loss counts every row's tokens.
    can_join = lengths.longest <= min(model.packed_up_to, window) and not hasattr(model.config, "output_router_logits")
    shares_prefix = can_join and 2 * lengths.shared >= lengths.longest
    shared = lengths.shared if shares_prefix else 0

    features = sum(matrix.edges for matrix in matrices(model)) / model.n_layers
    a_block = max(_KEPT_A_FEATURE * features, _LEAST_WIDTHS * model.width)

    def fits(rows: int, recomputes: bool) -> bool:
        tokens = shared + rows * (lengths.longest - shared)
        if shares_prefix and rows > 1 and tokens > _LONGEST_JOINED:
            return False
        a_token = a_block + model.n_layers * model.width if recomputes else a_block * model.n_layers
        logits = _COPIES_OF_LOGITS * rows * lengths.scored * model.config.vocab_size
        return tokens * a_token * model.dtype.itemsize + logits * torch.float32.itemsize <= model.memory

    recomputes = on_cuda or not fits(1, recomputes=False)
    fitting = [rows for rows in range(1, batch + 1) if batch % rows == 0 and fits(rows, recomputes)]
    return PassPlan(max(fitting, default=1), shares_prefix, recomputes)


def shorten_passes(network: Any, shares_prefix: bool) -> None:
    """Wrap the forward that a TRL trainer has given a model, so that it builds logits only where there is a label. If
    `shares_prefix`, the tokens that all rows start with also go through the model once."""
    whole = network.forward

    @wraps(whole)
    def forward(*args: Any, **inputs: Any) -> Any:
        if not inputs.get("fused_lm_head"):
            return whole(*args, **inputs)
        labels = inputs.pop("labels")
        targets = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED)
        is_scored = targets != IGNORED
        is_wanted = is_scored
        if shares_prefix:
            joined, is_kept = _joined(inputs["input_ids"], inputs["attention_mask"].bool(), is_scored, network.dtype)
            inputs |= joined
            is_wanted = is_scored[is_kept][None]

        def keep_scored(_module: object, _args: object, output: Any) -> None:
            states = output.last_hidden_state
            output.last_hidden_state = states[is_wanted.to(states.device)][None]

        with network.base_model.register_forward_hook(keep_scored):
            output = whole(*args, **inputs, shift_labels=targets[is_scored][None])
        return _in_their_places(output, is_scored[:, :-1])

    network.forward = forward


def _joined(ids: Ids, is_real: Mask, is_scored: Mask, dtype: torch.dtype) -> tuple[dict[str, Tensor], Mask]:
    """The inputs for one row that has the shared prefix and then the rest of each row, and which tokens it has.
    Each token sees the prefix and its own row."""
    positions = is_real.cumsum(1) - 1
    rows = torch.arange(len(ids), device=ids.device)[:, None].expand_as(ids)
    before_any_label = int(positions[is_scored].min())
    starts = torch.stack([row[real][:before_any_label] for row, real in zip(ids, is_real, strict=True)])
    shared = (starts == starts[0]).all(0).cumprod(0).sum()

    is_kept = is_real & ((positions >= shared) | (rows == 0))
    position = positions[is_kept]
    row = rows[is_kept]
    is_visible = (position <= position[:, None]) & ((position < shared) | (row == row[:, None]))
    bias = torch.zeros_like(is_visible, dtype=dtype).masked_fill_(~is_visible, torch.finfo(dtype).min)
    inputs = {"input_ids": ids[is_kept][None], "position_ids": position[None], "attention_mask": bias[None, None]}
    return inputs, is_kept


def _in_their_places(output: Any, is_scored: Mask) -> Any:
    """TRL's output, with each value of a scored token back in its row and column, and zero elsewhere."""
    for name in (field.name for field in fields(output)):
        values = getattr(output, name)
        if isinstance(values, Tensor) and values.ndim == 2:
            spread = values.new_zeros(is_scored.shape).masked_scatter(is_scored.to(values.device), values)
            setattr(output, name, spread)
    return output
