"""Write the smaller checkpoint, with its recipe for `llama-quantize` and for llm-compressor."""

import re
from collections.abc import Mapping
from pathlib import Path

import gguf
import yaml

from probes import ProbesError
from probes.methods import Model, check_is_empty, check_room, filled_at_once, write_checkpoint
from probes.records import Result

TENSOR_TYPES, COMPRESSOR_RECIPE = "tensor-types.txt", "llm-compressor.yaml"


def check(folder: Path, model: Model | None) -> None:
    """Before the model has loaded, and again before its long work."""
    check_is_empty(folder)
    if model:
        check_room(model.network, folder)
    if model and model.edits:
        raise ProbesError("A model under edits can't be exported. Leave conditions unset.")


def write(folder: Path, model: Model, result: Result) -> str:
    """Returns a sentence for the user. With nothing removable, the checkpoint is of the whole model."""
    removable = result.summary.get("removable", [])
    recipe = result.summary.get("recipe", {})
    smaller = model.without(removable) if removable else model
    check_room(smaller.network, folder)
    lines = tensor_types(recipe, smaller)
    with filled_at_once(folder) as waiting:
        write_checkpoint(smaller.network, smaller.vocabulary.tokenizer, waiting)
        if lines:
            (waiting / TENSOR_TYPES).write_text("".join(lines), encoding="utf-8")
        if recipe:
            modifier = {"targets": ["Linear"], "scheme": "W4A16", "ignore": ["lm_head", *result.summary["spare"]]}
            stages = {"quantization_stage": {"quantization_modifiers": {"GPTQModifier": modifier}}}
            (waiting / COMPRESSOR_RECIPE).write_text(yaml.safe_dump(stages, sort_keys=False), encoding="utf-8")
    files = [name for name in (TENSOR_TYPES, COMPRESSOR_RECIPE) if (folder / name).exists()]
    recipes = f", with {' and '.join(files)}" if files else ""
    return f"{folder} has the checkpoint of {smaller.n_layers} of the {model.n_layers} blocks{recipes}."


def tensor_types(recipe: Mapping[str, str], model: Model) -> list[str]:
    """The lines of a `--tensor-type-file`. There are none unless llama.cpp has a name for every matrix."""
    family = model.config.model_type.removesuffix("_text").replace("_", "")
    known = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known.get(family, gguf.MODEL_ARCH.LLAMA), model.n_layers)
    lines = []
    for module, format in recipe.items():
        name = names.get_name(module) or names.get_name(module.partition(".")[2])
        if not name:
            return []
        lines.append(f"^{re.escape(name)}\\.weight={format.lower()}\n")
    return lines
