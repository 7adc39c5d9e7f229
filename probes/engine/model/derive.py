"""Other networks on the same weights: one with some blocks removed, or with some matrices rounded."""

import copy
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from probes.records import ProbesError
from probes.records.formats import WEIGHT_FORMATS

from .rounding import RoundedLinear
from .sites import Block

Recipe = str | Mapping[Any, str]

_LISTS_OF_LAYERS = ("moe_layers", "mlp_only_layers", "full_attn_idxs")
"""Settings that name layers. Any other list with an entry for each layer is taken to be by layer."""
_FIRST_LAYERS = ("max_window_layers", "first_k_dense_replace")
"""Settings that count the first so many layers."""
_NOT_BY_LAYER = ("eos_token_id", "architectures")
_OWN_NUMBER = ("layer_idx", "layer_number")


class BlockMatrix(NamedTuple):
    name: str
    """Its module's, in the Hugging Face model."""
    layer: int
    component: str
    """`attention` or `mlp`."""
    outputs: int
    inputs: int


def _sharing_copy(network: Any) -> Any:
    """New modules and a new config, around the very same tensors."""
    shared = [*network.parameters(), *network.buffers()]
    for module in network.modules():  # what `device_map` has put aside
        hook = getattr(module, "_hf_hook", None)
        shared += [getattr(one, "weights_map", None) for one in getattr(hook, "hooks", [hook])]
    return copy.deepcopy(network, {id(held): held for held in shared if held is not None})


def without_blocks(network: Any, blocks: Sequence[Block], layers: Collection[int]) -> Any:
    """The rest are numbered anew, and the config's settings by layer are kept in step."""
    kept = [layer for layer in range(len(blocks)) if layer not in layers]
    first = next(name for name, module in network.named_modules() if module is blocks[0].module)
    derived = _sharing_copy(network)
    stack = derived.get_submodule(first.rpartition(".")[0])
    for layer in sorted(layers, reverse=True):
        del stack[layer]
    for layer, block in enumerate(stack):
        for module in block.modules():
            vars(module).update({name: layer for name in _OWN_NUMBER if vars(module).get(name) is not None})

    config = derived.config.get_text_config()
    for name, value in list(vars(config).items()):
        is_list = isinstance(value, list | tuple)
        if is_list and name in _LISTS_OF_LAYERS:
            vars(config)[name] = [kept.index(layer) for layer in value if layer in kept]
        elif is_list and len(value) == len(blocks) and name not in _NOT_BY_LAYER:
            vars(config)[name] = [value[layer] for layer in kept]
        elif name in _FIRST_LAYERS and isinstance(value, int):
            vars(config)[name] = sum(layer < value for layer in kept)
    config.num_hidden_layers = len(kept)
    return derived


def why_config_differs(derived: Any, original: Any) -> str | None:
    """A checkpoint is built again from its config. So a setting that goes by a layer's number in a way that we don't
    know would give another model. What differs in the original too, as an adapter does, is not of our making."""
    differences = _differences(derived)
    if differences:
        known = {_unnumbered(name) for name in _differences(original)}
        differences = [name for name in differences if _unnumbered(name) not in known]
    return f"its config can't say how {differences[0]} would change" if differences else None


@torch.no_grad()
def why_logits_differ(
    whole: Any, blocks: Sequence[Block], smaller: Any, removed: Sequence[int], device: torch.device
) -> str | None:
    """From those of the whole model, with each removed block's input handed on as its output."""

    def hand_on(_: Any, args: tuple, kwargs: dict, output: Any) -> Any:
        entering = args[0] if args else kwargs["hidden_states"]
        return entering if isinstance(output, Tensor) else (entering, *output[1:])

    ids = torch.arange(1, 9, device=device)[None]
    with ExitStack() as stack:
        for layer in removed:
            stack.enter_context(blocks[layer].module.register_forward_hook(hand_on, with_kwargs=True))
        expected = whole(ids, use_cache=False).logits.float()
        found = smaller(ids, use_cache=False).logits.float()
    return (
        None if torch.allclose(found, expected, atol=1e-3) else "its other blocks depend on their numbers, or on those"
    )


def _unnumbered(name: str) -> str:
    return ".".join(part for part in name.split(".") if not part.isdigit())


def _differences(network: Any) -> list[str]:
    with torch.device("meta"):
        rebuilt = type(network)(copy.deepcopy(network.config))
    ours = _described(network)
    theirs = _described(rebuilt)
    return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]


def _described(network: Any) -> dict[str, Any]:
    """The shape of each weight, and each plain setting of each block's modules."""
    described: dict[str, Any] = {
        name: weight.shape for name, weight in network.named_parameters(remove_duplicate=False)
    }
    for path, module in network.named_modules():
        if any(part.isdigit() for part in path.split(".")):
            for name, value in vars(module).items():
                if isinstance(value, int | float | str) and name != "training" and not name.startswith("_"):
                    described[f"{path}.{name}"] = value
    return described


def matrices_of(network: Any, blocks: Sequence[Block]) -> list[BlockMatrix]:
    """The linear layers of each block's attention and MLP whose rows divide into a format's blocks. The experts and
    router of a mixture are not among them."""
    names = {module: name for name, module in network.named_modules()}
    found = []
    for layer, block in enumerate(blocks):
        for component, owner in (("attention", block.attention), ("mlp", block.mlp)):
            is_mixture = hasattr(owner, "experts")
            for module in owner.modules() if owner and not is_mixture else ():
                shape = _shape(module)
                if shape and shape[1] % 32 == 0:
                    found.append(BlockMatrix(names[module], layer, component, *shape))
    return found


def _shape(module: nn.Module) -> tuple[int, int] | None:
    if type(module) is nn.Linear or isinstance(module, RoundedLinear):
        return module.out_features, module.in_features
    return (module.nf, module.nx) if isinstance(module, Conv1D) else None


def formats_by_name(recipe: Recipe, matrices: Sequence[BlockMatrix]) -> dict[str, str]:
    """Each matrix's format. Where two keys take in one matrix, the later holds."""
    if not isinstance(recipe, str | Mapping) or not recipe:
        raise ProbesError("A recipe is a format such as 'Q4_0', or a dictionary such as {(3, 'mlp'): 'Q8_0'}.")
    formats = {}
    for key, given in ({"": recipe} if isinstance(recipe, str) else recipe).items():
        name = str(given).upper()
        if name not in WEIGHT_FORMATS:
            raise ProbesError(f"There is no format {given!r}. Choose from {', '.join(WEIGHT_FORMATS)}.")
        named = [matrix for matrix in matrices if _takes_in(key, matrix)]
        if not named:
            raise ProbesError(
                f"The recipe's {key!r} names no matrix that can be rounded. Give a layer, a pair such as (3, 'mlp'), "
                "or a module's name. Its rows must divide by 32."
            )
        for matrix in named:
            if matrix.inputs % WEIGHT_FORMATS[name].block:
                raise ProbesError(
                    f"{name} needs rows that divide by {WEIGHT_FORMATS[name].block}, and {matrix.name} has "
                    f"{matrix.inputs}. Use Q4_0, Q5_0 or Q8_0 there."
                )
            formats[matrix.name] = name
    return formats


def _takes_in(key: Any, matrix: BlockMatrix) -> bool:
    if key in ("", matrix.layer, matrix.component, (matrix.layer, matrix.component)):
        return True
    return isinstance(key, str) and f"{matrix.name}.weight.".startswith(f"{key}.")


def with_rounded(network: Any, formats: Mapping[str, str]) -> Any:
    """`formats` is by the name of a linear layer."""
    derived = _sharing_copy(network)
    for name, format in formats.items():
        layer = derived.get_submodule(name)
        if any(weight.is_meta for weight in layer.parameters()):
            raise ProbesError(f"{name} is offloaded, and can't be rounded. Give the model more devices.")
        derived.set_submodule(name, RoundedLinear(layer, format))
    return derived
