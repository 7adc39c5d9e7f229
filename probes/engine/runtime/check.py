"""Check a model as it loads: that its hooks fire, and which of the engine's shortcuts give its own logits."""

import logging
import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from probes.engine.hooks.hooks import Hooks, Watchable
from probes.engine.hooks.readers import Reader
from probes.engine.model.dtypes import against_overflow
from probes.engine.model.forward import attending, unembed
from probes.engine.model.model import Model
from probes.engine.model.sites import Block
from probes.records import ProbesError, Problem, Trace

from .batch import PackedBatch
from .blocks import run_blocks
from .memory import is_out_of_memory
from .plain import PlainBatch

log = logging.getLogger(__name__)

Logits = Float[Tensor, "token vocabulary"]
Ids = tuple[int, ...]


@torch.no_grad()
def check(model: Model) -> None:
    """Refuse a model that can't be hooked, and set which paths it takes."""
    ids = tuple(torch.randint(model.config.vocab_size, (12,), generator=torch.Generator().manual_seed(0)).tolist())
    with ExitStack() as stack, attending(model, "eager"):
        for block in model.blocks:
            stack.enter_context(block.module.register_forward_hook(partial(_note_form, block)))
        expected = model.network(torch.tensor([ids], device=model.device), use_cache=False).logits[0].float()
        earlier = model.network(torch.tensor([ids[:6]], device=model.device), use_cache=False).logits[0].float()
    if not expected.isfinite().all():
        raise ProbesError(f"{model.name} overflows in {model.dtype}. Load it with {against_overflow(model.device)}.")
    if not _close(model, earlier, expected[:6]):
        raise ProbesError(f"{model.name} looks at later tokens, so it is not a decoder. Load a causal language model.")

    model.takes_our_attention = (
        model.network._supports_attention_backend or model.network._can_set_attn_implementation()
    )
    if model.takes_our_attention and _why_not(model, partial(_whole, model, ids), expected):
        model.takes_our_attention = False
    if not model.takes_our_attention and not _close(model, _whole(model, ids), expected):
        raise ProbesError(f"The last block of {model.name} does not lead to its logits, so it can't be hooked.")

    model.packed_up_to = model.rescales_past
    reason = _why_not_packed(model, ids, expected)
    if reason:
        model.packed_up_to = 0
        log.warning("%s takes the plain path, which is slower: %s.", model.name, reason)
    else:
        model.can_trim = not _why_not(model, partial(_trimmed, model, ids, [4, 11]), expected[[4, 11]])
    if model.packed_up_to < model.context:
        # Llama 4 scales its queries by their column, which padding would shift, from this one on.
        model.pads_up_to = getattr(model.config, "floor_scale", math.inf)
        if _why_not(model, partial(_padded, model, ids), expected[8:10]):
            model.pads_up_to = 0


def _note_form(block: Block, _module: Any, _args: Any, output: Any) -> None:
    block.returns_tuple = not isinstance(output, Tensor)


def _close(model: Model, got: Logits, expected: Logits) -> bool:
    tolerance = 1e-3 if model.dtype.itemsize >= 4 else 0.1
    return bool((got - expected).norm() <= tolerance * expected.norm())


def _why_not(model: Model, attempt: Callable[[], Logits], expected: Logits) -> str | None:
    try:
        got = attempt()
    except (RuntimeError, TypeError, ValueError, KeyError, IndexError, AttributeError) as error:
        if is_out_of_memory(error):
            raise
        return f"it fails ({type(error).__name__}: {error})"
    return None if _close(model, got, expected) else "it gives other logits"


def _whole(model: Model, ids: Ids) -> Logits:
    trace = Trace(Problem("", ""), prompt_ids=ids)
    hooks = Hooks(model, [trace], [Reader("z", lambda z, _: z[:, 0, 0]), Reader("resid_post")])
    (planned,) = PlainBatch(model, [0]).feed({0: ids}, last=True)
    return unembed(model, planned.run(hooks))


def _trimmed(model: Model, ids: Ids, tokens: list[int]) -> Logits:
    (planned,) = PackedBatch(model, [0], ()).feed({0: ids}, chunk=len(ids), last=True)
    blocks = range(model.n_layers)
    residual = run_blocks(model, torch.tensor([ids]), planned.inputs, blocks, None, planned.watched, tokens)
    return unembed(model, residual[tokens])


def _padded(model: Model, ids: Ids) -> Logits:
    """A row that is padded beside a longer one, and goes on after that has been dropped."""
    batch = PlainBatch(model, [0, 1])
    last_of_each = []
    for tokens in ({0: ids[::-1], 1: ids[:8]}, {0: ids[:1], 1: ids[8:9]}, {1: ids[9:10]}):
        (planned,) = batch.feed(tokens)
        last_of_each.append(planned.run(Hooks(model, []))[-1])
    return unembed(model, torch.stack(last_of_each[1:]))


def _why_not_packed(model: Model, ids: Ids, expected: Logits) -> str | None:
    config = model.config
    kinds = getattr(config, "layer_types", None)
    if not set(kinds or ()) <= {"full_attention", "sliding_attention"} or len(model.layers_with("z")) < model.n_layers:
        return "not every layer is full or sliding attention"
    if not model.takes_our_attention:
        return "its attention can't be replaced"

    windows: dict[int, int | None] = {}

    def two_ragged_rows_after_a_prefix() -> Logits:
        batch = PackedBatch(model, [0, 1], ids[:3])
        hooks = _Windows(model, windows)
        for planned in batch.feed({0: ids[:2:-1][:4], 1: ids[3:8]}):
            planned.run(hooks)
        return unembed(model, torch.cat([planned.run(hooks) for planned in batch.feed({1: ids[8:]})]))

    reason = _why_not(model, two_ragged_rows_after_a_prefix, expected[8:])
    if reason:
        return f"with packed attention {reason}"
    # This text is too short to feel a window, so compare the windows that attention was told with the config's.
    window = getattr(config, "sliding_window", None)
    promised = [window if not kinds or kinds[i] == "sliding_attention" else None for i in range(model.n_layers)]
    if [windows.get(i, -1) or None for i in range(model.n_layers)] != [size or None for size in promised]:
        return "its attention is not told its window"
    return None


class _Windows(Hooks):
    def __init__(self, model: Model, seen: dict[int, int | None]) -> None:
        super().__init__(model, [])
        self.seen = seen

    def attached(self, segments: Any, blocks: range, watched: Watchable | None) -> Any:
        """Note the window that each layer's attention is told."""
        assert watched
        watched.watch = lambda layer, told: self.seen.update({layer: told.window})
        return super().attached(segments, blocks, watched)
