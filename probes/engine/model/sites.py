"""Where each site lies in a Hugging Face model, as told by TransformerLens's adapter for its architecture.

We take the map and hook the model's own modules, rather than wrap it in a `TransformerBridge`. The bridge
replaces attention with an eager one and changes the model in place; this way the model stays as the user gave it.
"""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import nn

from probes.records import ProbesError

EDITABLE = ("resid_pre", "q", "k", "v", "pattern", "z", "attn_out", "resid_mid", "neurons", "mlp_out", "resid_post")
"""In the order in which a block computes them."""
SITES = (*EDITABLE, "lens", "logits")
BY_HEAD = ("q", "k", "v", "pattern", "z")

HOOK_NAMES = {site: f"attn.hook_{site}" if site in BY_HEAD else f"hook_{site}" for site in EDITABLE}
HOOK_NAMES["neurons"] = "mlp.hook_post"
"""TransformerLens's name for each site, within a block."""

_SIDE_BY_SIDE = {"gpt2": "c_attn", "phi3": "qkv_proj"}
_HEAD_BY_HEAD = {"gpt_neox": "query_key_value", "bloom": "query_key_value"}
"""The architectures that make q, k and v in one layer, by how its output is laid out."""


class Third(NamedTuple):
    """The part of a joint layer's output that is q, k or v: the same columns of each of its `groups`."""

    groups: int
    columns: slice


class Port(NamedTuple):
    """The input or output of a module."""

    module: nn.Module
    is_input: bool
    scale: float = 1.0
    """What the block multiplies it by before adding it to the residual."""
    third: Third | None = None


@dataclass
class Block:
    module: nn.Module
    attention: nn.Module | None
    mlp: nn.Module | None
    ports: dict[str, Port]
    head_size: int = 0
    has_middle: bool = False
    """Whether the MLP reads what attention has written. In some architectures the two run side by side."""
    returns_tuple: bool = False

    def has(self, site: str) -> bool:
        """Whether this site can be read here."""
        if site == "resid_mid":
            return self.has_middle
        return site in self.ports or site == "lens" or (site in ("pattern", "v") and "z" in self.ports)

    def is_inside_mlp(self, site: str) -> bool:
        """Whether this site lies on a part of the MLP, as its neurons do."""
        if site not in self.ports or self.mlp is None:
            return False
        module = self.ports[site].module
        return module is not self.mlp and module in self.mlp.modules()


def from_hook_name(name: str) -> tuple[str, int] | None:
    """The site and layer of a name such as `blocks.3.attn.hook_z`."""
    match = re.fullmatch(r"blocks\.(\d+)\.(.+)", name)
    sites = [site for site, hook in HOOK_NAMES.items() if match and hook == match[2]]
    return (sites[0], int(match[1])) if match and sites else None


def find_blocks(hf: Any) -> list[Block]:
    """Each block, with the modules at which its sites lie. An unknown architecture is refused."""
    from transformer_lens.factories.architecture_adapter_factory import ArchitectureAdapterFactory
    from transformer_lens.model_bridge.sources._bridge_builder import build_bridge_config_from_hf

    name = type(hf).__name__
    if getattr(hf.config, "is_encoder_decoder", False) or hf.get_output_embeddings() is None:
        raise ProbesError(f"{name} is not a decoder with a language-model head. Load a causal language model.")
    if any(type(module).__module__.startswith("transformer_lens") for module in hf.modules()):
        raise ProbesError("A TransformerBridge has rewired this model. Pass the bridge itself.")
    try:
        config = build_bridge_config_from_hf(hf.config, name, name, hf.dtype)
        mapping: Any = ArchitectureAdapterFactory.select_architecture_adapter(config).component_mapping
        template = mapping["blocks"]
        modules = list(hf.get_submodule(template.name))
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise ProbesError(
            f"TransformerLens has no map of hook points for {name}. Choose an architecture that it supports."
        ) from error
    blocks = [_block(module, template, hf.config.get_text_config()) for module in modules]
    if not any(block.has("z") for block in blocks):
        raise ProbesError(f"{name} has no attention heads that can be hooked. Choose a transformer decoder.")
    return blocks


def _block(module: nn.Module, template: Any, config: Any) -> Block:
    aliases = {"hook_attn_out": "attn.hook_out", "hook_mlp_out": "mlp.hook_out", "hook_z": "attn.o.hook_in"}
    aliases |= {name: target for name, target in template.hook_aliases.items() if name in aliases}
    aliases["hook_neurons"] = "mlp.out.hook_in"
    ports = {"resid_pre": Port(module, True), "resid_post": Port(module, False)}
    for name, target in aliases.items():
        *path, side = target.split(".")
        found = _follow(module, template, path)
        if found is not None:
            scale = getattr(config, "residual_multiplier", 1.0) if name.endswith("_out") else 1.0
            ports[name.removeprefix("hook_")] = Port(found, side == "hook_in", scale)

    block = Block(module, _follow(module, template, ["attn"]), _follow(module, template, ["mlp"]), ports)
    block.has_middle = "hook_resid_mid" in template.hook_aliases and "attn_out" in ports
    if "z" in ports and block.attention is not None:
        block.head_size = input_width(ports["z"].module) // config.num_attention_heads
        ports |= _projections(block, config)
    return block


def input_width(linear: Any) -> int:
    """Of a linear layer, whichever way it keeps its weights."""
    return getattr(linear, "in_features", None) or linear.weight.shape[0]  # GPT-2's own layer has it transposed


def _projections(block: Block, config: Any) -> dict[str, Port]:
    """q and k are taken as their layers give them, before any norm or rotation, as in TransformerLens."""
    attention: Any = block.attention
    heads = config.num_attention_heads
    size = block.head_size
    if config.model_type in _HEAD_BY_HEAD:
        joint = getattr(attention, _HEAD_BY_HEAD[config.model_type])
        thirds = [Third(heads, slice(place * size, (place + 1) * size)) for place in range(3)]
        return {site: Port(joint, False, third=third) for site, third in zip("qkv", thirds, strict=True)}
    if config.model_type in _SIDE_BY_SIDE:
        joint = getattr(attention, _SIDE_BY_SIDE[config.model_type])
        keys_at = heads * size
        values_at = keys_at + getattr(config, "num_key_value_heads", heads) * size
        columns = {"q": slice(0, keys_at), "k": slice(keys_at, values_at), "v": slice(values_at, None)}
        return {site: Port(joint, False, third=Third(1, part)) for site, part in columns.items()}

    layers = {site: getattr(attention, f"{site}_proj", None) for site in "qkv"}
    layers["v"] = getattr(attention, "v_norm", None) or layers["v"]  # what the heads really sum
    if getattr(layers["q"], "out_features", None) != heads * size:  # it makes a gate too, as in Qwen3.5
        del layers["q"]
    return {site: Port(layer, False) for site, layer in layers.items() if layer is not None}


def _follow(module: nn.Module, template: Any, path: list[str]) -> nn.Module | None:
    """The module at a TransformerLens path, or None where this block lacks it (as in hybrid models)."""
    try:
        for part in path:
            template = template.submodules[part]
            module = module.get_submodule(template.name or "")
    except (KeyError, AttributeError):
        return None
    return module if template.name else None
