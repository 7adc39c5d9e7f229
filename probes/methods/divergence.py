"""How far a changed model is from the original, along the original's own traces.

divergence = Divergence(model, traces)
lost = divergence.of(model.without([11]), from_layer=11)
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from probes.engine.hooks.metrics import entropy_of
from probes.engine.model.forward import attach, unembed
from probes.engine.model.model import Model
from probes.engine.model.rounding import matrix_of
from probes.engine.runtime.replay import frozen
from probes.engine.runtime.saved_pass import SavedPass
from probes.records import ProbesError, Trace

from .cuts import adopted

_LOGITS_AT_ONCE = 128
_UNSURE = 0.8
"""The tokens above this quantile of the original's entropy count as high-entropy ones."""
_FISHER_TOKENS = 384
_GROUP = 32


class Diverged(NamedTuple):
    """For each trace, means over its output tokens."""

    kl: Float[np.ndarray, "trace"]
    """Σ p log(p / q) in nats, with p the original's distribution and q the changed model's."""
    high_entropy_kl: Float[np.ndarray, "trace"]
    """The same at the fifth of all the tokens at which the original is least sure. NaN for a trace that has none."""
    same_token: Float[np.ndarray, "trace"]
    """Whether the two have the same likeliest token."""


class Divergence:
    """It holds every block's input at every token, so give it a few thousand tokens."""

    def __init__(self, model: Model, traces: Sequence[Trace]) -> None:
        self.model = model
        self.traces = adopted(model, traces)
        if model.edits or not all(trace.output_ids for trace in self.traces):
            raise ProbesError(
                "A divergence takes an unedited model, and traces with some output. For edits, use sweep."
            )
        self.saved = SavedPass(model, self.traces)
        self._original = torch.cat(self.saved.entering(model.n_layers))

    @torch.no_grad()
    def of(self, changed: Model, from_layer: int = 0, like: SavedPass | None = None) -> Diverged:
        """`changed` has the original's embeddings and head, and its blocks before `from_layer`, which are not run
        again. Or it has those blocks of another model, whose pass is `like`."""
        outputs = (like or self.saved).output_of(changed, from_layer)
        by_token = []
        parts = zip(self._original.split(_LOGITS_AT_ONCE), torch.cat(outputs).split(_LOGITS_AT_ONCE), strict=True)
        for original, other in parts:
            ours, theirs = unembed(self.model, torch.cat([original, other])).log_softmax(-1).chunk(2)
            kl = (ours.exp() * (ours - theirs)).nansum(-1).clamp(min=0)
            by_token.append(torch.stack([kl, entropy_of(ours), (ours.argmax(-1) == theirs.argmax(-1)).float()]).cpu())
        kls, entropies, is_same = torch.cat(by_token, dim=1)
        unsure = torch.where(entropies >= entropies.quantile(_UNSURE), kls, torch.nan)
        sizes = [len(output) for output in outputs]

        def by_trace(values: Float[Tensor, "token"]) -> Float[np.ndarray, "trace"]:
            return np.array([own.nanmean().item() for own in values.split(sizes)])

        return Diverged(kl=by_trace(kls), high_entropy_kl=by_trace(unsure), same_token=by_trace(is_same))


def block_influence(entering: Float[Tensor, "position width"], leaving: Float[Tensor, "position width"]) -> Tensor:
    """1 − the cosine of the residual before and after, at each position (Men et al. 2024)."""
    return 1 - torch.cosine_similarity(entering.float(), leaving.float(), dim=-1)


def rounding_attribution(model: Model, traces: Sequence[Trace]) -> dict[str, float]:
    """An estimate of the KL that rounding each of `model.matrices` would cost, up to one factor for them all:

        Σ over tokens t and weights (i, j) of g²(t, i) x²(t, j) s²(i, j)

    Here x is the matrix's input, and g the gradient at its output of the log-probability of a token that is drawn from
    the model, which makes the diagonal of the Fisher information. s is the largest weight of the 32 that are scaled
    together. It takes one backward pass over the start of each trace. Use it to choose, and report the real rounding.
    """
    modules = {matrix.name: model.network.get_submodule(matrix.name) for matrix in model.matrices}
    found = dict.fromkeys(modules, 0.0)

    def add(name: str, squared_inputs: Float[Tensor, "token group"], gradient: Float[Tensor, "1 token output"]) -> None:
        scales = matrix_of(modules[name]).unflatten(1, (-1, _GROUP)).abs().amax(-1).float().square()
        squared = gradient.flatten(0, -2).float().square()
        found[name] += ((squared @ scales) * squared_inputs).sum().item()

    def watch(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        squared = inputs[0].detach().flatten(0, -2).float().square().unflatten(1, (-1, _GROUP)).sum(-1)
        output.register_hook(partial(add, name, squared))

    generator = torch.Generator().manual_seed(0)
    for trace in adopted(model, traces):
        ids = (trace.ids[0], *trace.ids[trace.start :])[:_FISHER_TOKENS]
        with ExitStack() as stack, frozen(model), model.without_dropout(), torch.enable_grad():
            stack.enter_context(attach(model.blocks[0].ports["resid_pre"], lambda x: x.detach().requires_grad_()))
            for name, module in modules.items():
                stack.enter_context(module.register_forward_hook(partial(watch, name)))
            logits = model.network(torch.tensor([ids], device=model.device), use_cache=False).logits[0]
            logprobs = logits.float().log_softmax(-1)
            drawn = torch.multinomial(logprobs.detach().exp().cpu(), 1, generator=generator)
            logprobs.gather(1, drawn.to(logprobs.device)).sum().backward()
    return found
