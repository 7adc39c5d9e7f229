"""What a benchmark is run on, and the form that every workload takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig
from transformers.utils.logging import disable_progress_bar

import probes
from probes.engine.model.model import Model
from probes.engine.model.vocabulary import Vocabulary
from probes.training.scratch import small_tokenizer

SMALL, MEDIUM, REAL_SIZE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))
SHAPES: dict[str, dict[str, Any]] = {
    "8b": {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256},
    "tiny": {
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "vocab_size": 320,
    },
}
"""Models with random weights, which need no network."""


def word_tokenizer() -> Any:
    """It cuts our chains about as a real tokenizer does."""
    return small_tokenizer([f" {word}" for word in "abcdefghijklmnopqrstuvwxyz=+-"])


@dataclass
class Setting:
    only: list[str] | None = None
    """Workloads by name, or the tables `rates`, `cache` and `growth`."""
    sides: list[str] | None = None
    """Of `rates`, if not all."""
    repeats: int = 3
    patience: float = 1.25
    """A peer's run is given up once it has taken this many times as long as the fastest peer's so far."""
    device: str = "cpu"
    dtype: str = "float32"
    model: str | None = None
    """In place of each workload's own: a hub name, a folder, or `8b` or `tiny` for random weights."""
    gsm8k: str | None = None
    """A local copy of its test split."""

    def name(self, usual: str) -> str:
        return self.model or usual

    def vocabulary(self, usual: str = SMALL) -> Vocabulary:
        if self.model in SHAPES:
            return Vocabulary(word_tokenizer())
        return Vocabulary(AutoTokenizer.from_pretrained(self.name(usual)))

    def hf(self, usual: str = SMALL, attention: str = "sdpa") -> Any:
        disable_progress_bar()
        how = {"dtype": getattr(torch, self.dtype), "attn_implementation": attention}
        if self.model not in SHAPES:
            return AutoModelForCausalLM.from_pretrained(self.name(usual), **how).to(self.device).eval()
        torch.manual_seed(0)
        with torch.device(self.device):
            config = LlamaConfig(max_position_embeddings=65536, **SHAPES[self.model])
            return AutoModelForCausalLM.from_config(config, **how).eval()

    def ours(self, usual: str = SMALL, is_compact: bool = True) -> Model:
        """A model that is handed over in memory keeps its weights as they are, and so they are not compact."""
        if is_compact and self.model not in SHAPES:
            model = probes.load_model(self.name(usual), device=self.device, dtype=getattr(torch, self.dtype))
        else:
            model = probes.load_model(self.hf(usual), tokenizer=self.vocabulary(usual).tokenizer)
        _ = model.fingerprint  # as an experiment does when it loads a model
        return model

    def bridge(self) -> Any:
        from transformer_lens.model_bridge.sources import build_bridge_from_module

        hf = self.hf(attention="eager")
        return build_bridge_from_module(hf, type(hf).__name__, hf_config=hf.config, dtype=hf.dtype, device=self.device)

    def nnsight(self, attention: str = "sdpa") -> Any:
        from nnsight import NNsight

        return NNsight(self.hf(attention=attention))


class Work(NamedTuple):
    """One side of a workload, loaded and ready."""

    run: Callable[[Any], Any]
    """Given a batch size, returns the answers."""
    batches: Sequence[int | None] = (None,)
    trial: Callable[[Any], Any] | None = None
    """A cheaper part of the work, on which to choose the batch size."""
    needed: Callable[[Any], float] | None = None
    """Given the answers, the floating-point operations that the job can't do without."""
    close: Callable[[], Any] = lambda: None
    is_served: bool = False
    """The work is then done in another process, whose memory we don't measure."""


Side = Callable[[Setting], Work]


class Workload(NamedTuple):
    ours: Side
    peers: Sequence[Side]
    """The likeliest to be fastest comes first. `tuned` is `transformers` with a prefix cache reused by hand."""


def operations(model: Model, spans: Sequence[range], read: int, blocks: int | None = None) -> float:
    """Of putting these spans of positions through some blocks, for the logits at `read` of them. At the others, the
    last block needs to give only keys and values."""
    weights = sum(weight.numel() for weight in model.blocks[0].module.parameters() if weight.ndim > 1)
    positions, blocks = [p for span in spans for p in span], model.n_layers if blocks is None else blocks
    whole = 2 * weights + 4 * model.width * (fmean(positions) + 1)
    keys_and_values = 2 * model.width * model.cache_bytes / model.n_layers / model.dtype.itemsize
    spared = (len(positions) - read) * (whole - keys_and_values) * bool(blocks)
    return len(positions) * blocks * whole - spared + 2 * read * model.width * model.config.vocab_size
