"""A loaded model: its weights, where to hook them, and how much work to do at once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from huggingface_hub.errors import StrictDataclassError
from jaxtyping import Float
from torch import Tensor

from probes.records import ProbesError, Trace, digest

from .adopt import with_ids
from .bridges import as_bridge
from .checkpoint import check_room, filled_at_once, write_checkpoint
from .compact import widen
from .derive import (
    BlockMatrix,
    Recipe,
    formats_by_name,
    matrices_of,
    why_config_differs,
    why_logits_differ,
    with_rounded,
    without_blocks,
)
from .fingerprint import fingerprint
from .positions import locate
from .products import faster_forwards
from .rounding import RoundedLinear, count_weights
from .sites import BY_HEAD, Block, find_blocks, input_width
from .vocabulary import Vocabulary


@runtime_checkable
class StandingEdit(Protocol):
    """What a model needs of an `Edit`."""

    def layers_in(self, model: "Model") -> list[int]:
        """The layers that it reaches. It raises if the model lacks one."""

    def heads_in(self, model: "Model", layer: int) -> list[int] | None:
        """The same for a layer's heads."""


@runtime_checkable
class RemoteWriter(Protocol):
    """What writes in a model's stead."""

    def write(self, model: "Model", rows: Any, sampling: Any, journal: Any) -> None:
        """Carry each row's script through to its end."""


@dataclass(eq=False, repr=False)
class Model:
    """A decoder that has been checked, as `load_model` gives it."""

    network: Any
    """The Hugging Face model, which has no hook left on it between calls, and so none of `edits`."""
    vocabulary: Vocabulary
    blocks: list[Block]
    name: str
    memory: float
    """Bytes that a batch may take, beyond the weights."""
    chunk: int
    """Tokens in one forward pass."""
    revision: str | None = None
    files: Sequence[Any] = ()
    """The stamp of the checkpoint's files, if the weights are just as those have them."""
    packed_up_to: float = 0
    """The longest row for which the packed path was found exact. Longer rows take the plain path."""
    pads_up_to: float = 0
    """On the plain path, the width below which rows of different lengths can be written side by side."""
    can_trim: bool = False
    """Whether the last block's MLP can be run on only some of a pass's tokens."""
    takes_our_attention: bool = False
    """If not, the model's own eager attention runs."""
    edits: tuple[Any, ...] = ()
    """They are in force in all that this model does."""
    changes: tuple[str, ...] = ()
    """How its network was made from the one that was loaded, such as "without layers [3]"."""
    server: RemoteWriter | None = None
    """It writes whatever needs no edit."""
    served: dict[str, Any] | None = None
    """What a run records of the server."""
    has_weights: bool = True
    stated_config: dict[str, Any] | None = None
    """Its config.json, if it was loaded from one. Unlike the loaded config, that is the same in any `transformers`."""
    is_in_training: bool = False
    """If so, what it writes is measured whatever it is like."""
    prefixes: dict[tuple[int, ...], Any] | None = field(default=None, init=False)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {self.n_layers} layers × {self.n_heads} heads, {self.dtype}, {self.device})"

    @property
    def hf(self) -> Any:
        """The Hugging Face model, with ordinary parameters. Weights that were held in 16 bits are widened for good."""
        if self.edits:
            raise ProbesError(
                "Edits are hooks of ours, so `hf` would be the unedited model. If you want that, take it from the "
                "model that you called `edited` on."
            )
        if any(isinstance(module, RoundedLinear) for module in self.network.modules()):
            raise ProbesError("A quantised model has layers of ours. Save it, and load that with transformers.")
        for weight in self.network.parameters():
            widen(weight)
        return self.network

    def edited(self, edits: Sequence[Any]) -> "Model":
        """The same weights, with these edits in force in every analysis, generation and replay."""
        if not isinstance(edits, Sequence) or not all(isinstance(edit, StandingEdit) for edit in edits):
            raise ProbesError(f"Edits are a list of Edit, not {edits!r:.60}.")
        for edit in edits:
            for layer in edit.layers_in(self):
                edit.heads_in(self, layer)
        return self._changed(edits=(*self.edits, *edits))

    def without(self, layers: int | Iterable[int]) -> "Model":
        """The model with these blocks gone at every position, and the rest numbered anew. It shares the weights."""
        given = list(layers) if isinstance(layers, Iterable) else [layers]
        if not all(isinstance(layer, Integral) and -self.n_layers <= int(layer) < self.n_layers for layer in given):
            raise ProbesError(
                f"{self.name} has layers 0 to {self.n_layers - 1}, not {given!r:.60}. Choose among those."
            )
        removed = sorted({int(layer) % self.n_layers for layer in given})
        if not removed:
            return self._changed(changes=(*self.changes, "without layers []"), server=None, served=None)
        if not set(self.layers_with("z")) - set(removed):
            raise ProbesError(f"Without layers {removed}, {self.name} would have no attention. Keep one that has.")
        if self.edits or not self.has_weights:
            raise ProbesError("Blocks are removed from a model with weights and no edits. Edit the smaller one after.")
        kept = [block for layer, block in enumerate(self.blocks) if layer not in removed]
        try:
            smaller = self._derived(
                without_blocks(self.network, self.blocks, removed), kept, f"without layers {removed}"
            )
            reason = why_config_differs(smaller.network, self.network)
            with self.without_dropout(), smaller.without_dropout():
                reason = reason or why_logits_differ(self.network, self.blocks, smaller.network, removed, self.device)
        except (ValueError, IndexError, KeyError, NotImplementedError, StrictDataclassError) as error:
            reason = str(error).strip().partition("\n")[0]
        if reason:
            raise ProbesError(f"Layers {removed} can't be removed from {self.name}: {reason}. Use Edit.skip instead.")
        return smaller

    def quantized(self, recipe: Recipe) -> "Model":
        """The model with some of its `matrices` rounded to llama.cpp's formats. It shares all its other weights.

        A recipe is one format for them all, such as "Q4_0", or a dictionary of formats. Its keys are layers, pairs
        such as (3, "mlp") and (3, "attention"), or the names of modules."""
        if not self.has_weights:
            raise ProbesError("Only a server has this model's weights. Load it with weights=True.")
        formats = formats_by_name(recipe, self.matrices)
        said = f"quantised to {', '.join(sorted(set(formats.values())))} by recipe {digest(formats)[:8]}"
        return self._derived(with_rounded(self.network, formats), self.blocks, said)

    def _derived(self, network: Any, like: Sequence[Block], change: str) -> "Model":
        """The shortcuts that were checked on this model's blocks hold for their copies. A server has other weights."""
        blocks = [
            replace(new, returns_tuple=old.returns_tuple) for new, old in zip(find_blocks(network), like, strict=True)
        ]
        changes = (*self.changes, change)
        derived = replace(self, network=network, blocks=blocks, changes=changes, files=(), server=None, served=None)
        vars(derived)["_weights"] = digest(self._weights, change)
        return derived

    def save(self, folder: str | Path) -> Path:
        """Write a checkpoint that plain `transformers` loads to the same logits, in a new or empty folder."""
        if self.edits or not self.has_weights:
            raise ProbesError("A checkpoint can't hold edits, and needs the weights. Save the unedited model.")
        folder = Path(folder).expanduser()
        check_room(self.network, folder)
        with filled_at_once(folder) as waiting:
            write_checkpoint(self.network, self.vocabulary.tokenizer, waiting)
        return folder

    @cached_property
    def matrices(self) -> list[BlockMatrix]:
        """Those of its blocks that can be rounded."""
        return matrices_of(self.network, self.blocks)

    @property
    def alterations(self) -> tuple[str, ...]:
        """Its changes and standing edits, as the traces that it writes record them."""
        return (*self.changes, *(edit.description for edit in self.edits))

    def without_server(self) -> "Model":
        """The same model, writing by itself."""
        return self._changed(server=None, served=None) if self.server else self

    def _changed(self, **fields: Any) -> "Model":
        """The weights are not hashed again."""
        changed = replace(self, **fields)
        vars(changed)["_weights"] = self._weights
        return changed

    def positions(self, trace: Trace, name: str) -> list[int]:
        """The indices into `trace.ids` that a name such as `operands 2` or `answering` stands for."""
        return list(locate(self.vocabulary, trace if trace.prompt_ids else self.adopt([trace])[0], name))

    def adopt(self, traces: Sequence[Trace], must_fit: bool = True) -> list[Trace]:
        """The same traces, with this model's ids for any that were made elsewhere."""
        if not all(isinstance(trace, Trace) for trace in traces):
            raise ProbesError("Only traces can be replayed. Make them from problems with probes.ask, or read_traces.")
        adopted = [with_ids(self.vocabulary, trace) for trace in traces]
        if must_fit:
            for trace in adopted:
                self.check_fits(len(trace.ids), f"Trace {trace.id}")
        return adopted

    def bridge(self) -> Any:
        """A TransformerLens `TransformerBridge`, around a copy of the weights."""
        if self.edits:
            raise ProbesError("A bridge would not have this model's edits. Take it from the unedited model.")
        return as_bridge(self.network, self.vocabulary.tokenizer)

    @cached_property
    def config(self) -> Any:
        """That of the text model, which a multimodal config holds inside it."""
        return self.network.config.get_text_config()

    @property
    def n_layers(self) -> int:
        """Its blocks, whether or not they have attention."""
        return len(self.blocks)

    @cached_property
    def n_parameters(self) -> int:
        """Rounded ones included."""
        return count_weights(self.network)

    @cached_property
    def n_heads(self) -> int:
        """Query heads in a layer."""
        return self.config.num_attention_heads

    @cached_property
    def width(self) -> int:
        """Of the residual stream."""
        return self.config.hidden_size

    @cached_property
    def device(self) -> torch.device:
        """Where its input goes."""
        if not self.has_weights:
            return torch.device("cpu")
        embeddings = self.network.get_input_embeddings()
        if embeddings.weight.is_meta:  # it is offloaded, and comes to this device when it runs
            return torch.device(embeddings._hf_hook.execution_device)
        return embeddings.weight.device

    @cached_property
    def dtype(self) -> torch.dtype:
        """Of its weights."""
        return self.network.dtype

    @cached_property
    def context(self) -> int:
        """The most tokens that it can take."""
        return getattr(self.config, "max_position_embeddings", None) or 2**31

    @property
    def writing_context(self) -> int:
        """The longest trace that can be written. A server's context may be shorter than the model's."""
        return min(self.context, (self.served or {}).get("context") or self.context)

    def has_token(self, token: object) -> bool:
        """Whether this is an id of the model's vocabulary."""
        return isinstance(token, int) and 0 <= token < self.config.vocab_size

    @cached_property
    def cache_bytes(self) -> int:
        """The keys and values of one token."""
        widths = [self.n_key_heads(layer) * self.blocks[layer].head_size for layer in self.layers_with("z")]
        return 2 * sum(widths) * self.dtype.itemsize

    def n_key_heads(self, layer: int) -> int:
        """Fewer than `n_heads` under grouped-query attention."""
        groups = getattr(self.blocks[layer].attention, "num_key_value_groups", 1)
        return self.n_heads // groups

    @property
    def attention_bytes(self) -> float:
        """The part of `memory` for attention's masks and scores."""
        return self.memory / 4

    @property
    def rows_bytes(self) -> float:
        """The rest of it, for what each row keeps."""
        return self.memory - self.attention_bytes

    @cached_property
    def rescales_past(self) -> float:
        """The length past which the model rescales the positions of a whole row."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        limits = {"longrope": rope.get("original_max_position_embeddings"), "dynamic": self.context}
        return limits.get(rope.get("rope_type", "")) or math.inf

    @cached_property
    def can_resume(self) -> bool:
        """Whether a pass can start from a later block's input. In Gemma 4, later blocks use earlier ones' keys."""
        return not getattr(self.config, "num_kv_shared_layers", 0)

    @cached_property
    def end_ids(self) -> frozenset[int]:
        """Every id that the tokenizer, the config or the generation config calls an end."""
        owners = (self.vocabulary.tokenizer, self.config, getattr(self.network, "generation_config", None))
        named = [getattr(owner, "eos_token_id", None) for owner in owners]
        return frozenset(i for ids in named for i in (ids if isinstance(ids, list) else [ids]) if i is not None)

    @cached_property
    def forwards(self) -> dict[torch.nn.Module, Any]:
        """Faster forms of its linear layers, for this processor."""
        return faster_forwards(self.network)

    @cached_property
    def _weights(self) -> str:
        return fingerprint(self.network, self.files) if self.has_weights else digest(self.name, self.revision)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of its weights and standing edits."""
        return digest(self._weights, [edit.description for edit in self.edits]) if self.edits else self._weights

    @property
    def work_scale(self) -> int:
        """How many times a CPU's amount of work this device is given at once."""
        return 1 if self.device.type == "cpu" else 8

    @property
    def unit(self) -> int:
        """Traces in one unit of saved work: enough to fill batches, few enough that an interruption loses little."""
        return 64 if self.device.type == "cpu" and not self.server else 512

    @property
    def writing_unit(self) -> int:
        """Traces to write in one unit. A batch drains at each unit's end, and the journal saves tokens meanwhile."""
        return max(self.unit, 256)

    @cached_property
    def unit_tokens(self) -> float:
        """Tokens to replay in one unit of saved work: about a minute's worth, at two operations a weight."""
        operations = 1e13 if self.device.type == "cpu" else 2e15
        return operations / (2 * self.n_parameters)

    def layers_with(self, site: str) -> list[int]:
        """Those that have this site."""
        return [layer for layer, block in enumerate(self.blocks) if block.has(site)]

    def site_shape(self, site: str, layer: int) -> tuple[int, ...]:
        """Of one position's activation. A pattern has a further axis, for its trace's positions."""
        block = self.blocks[layer]
        if site == "pattern":
            return (self.n_heads,)
        if site in BY_HEAD:
            return (self.n_key_heads(layer) if site in ("k", "v") else self.n_heads, block.head_size)
        if site == "neurons":
            return (input_width(block.ports["neurons"].module),)
        return (self.config.vocab_size if site in ("lens", "logits") else self.width,)

    def output_weights(self, layer: int) -> Float[Tensor, "head d width"]:
        """What each head's output is multiplied by. Asking the projection itself works however it keeps its weights."""
        project: Any = self.blocks[layer].ports["z"].module
        size = input_width(project)
        with torch.no_grad(), self.without_dropout():
            basis = torch.eye(size + 1, size, dtype=self.dtype, device=self.device)  # the last row finds the bias
            written = project.forward(basis).float()
        return (written[:-1] - written[-1]).unflatten(0, (self.n_heads, -1))

    def check_fits(self, length: int, what: str) -> None:
        """Refuse a length past the context. `what` names the thing in the error."""
        if length > self.context:
            raise ProbesError(
                f"{what} needs {length:,} tokens, but the context of {self.name} is {self.context:,}. "
                "Use shorter problems, fewer worked examples (asking.examples), or a model with a longer context."
            )

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        """Put every module in eval mode for a while. Its owner may be training the model between our calls."""
        training = [module for module in self.network.modules() if module.training]
        for module in training:
            module.training = False
        try:
            yield
        finally:
            for module in training:
                module.training = True

    def check_can_write(self, length: int, what: str) -> None:
        """Refuse a length past the model's context, or its server's."""
        self.check_fits(length, what)
        if length > self.writing_context:
            raise ProbesError(
                f"{what} needs {length:,} tokens, but the server's context is {self.writing_context:,}. "
                "Start it with a longer context."
            )

    def forget(self) -> None:
        """Empty the prefix cache."""
        if self.prefixes:
            self.prefixes.clear()

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Prefix caching: keep the KV cache of recent prompt prefixes from one call to the next.

        The weights must not change meanwhile."""
        outer, self.prefixes = self.prefixes, {} if self.prefixes is None else self.prefixes
        try:
            yield
        finally:
            self.prefixes = outer
