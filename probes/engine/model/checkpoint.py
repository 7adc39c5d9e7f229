"""Write a network as a checkpoint for plain `transformers`, a shard at a time, so that no weight is held twice."""

import copy
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from probes.records import ProbesError

from .compact import CompactWeight, values_of
from .fingerprint import offloaded
from .rounding import RoundedLinear

_SHARD_BYTES = 2**29


class _Stored(NamedTuple):
    size: int
    """In bytes, at most."""
    values: Callable[[], Tensor]


def check_is_empty(folder: Path) -> None:
    """Refuse a place that holds anything."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ProbesError(f"{folder} is not an empty folder, and is never written over. Give a new or empty one.")


def check_room(network: Any, folder: Path) -> None:
    """Refuse a folder that isn't empty, or whose disk can't hold the checkpoint."""
    check_is_empty(folder)
    needed = sum(stored.size for stored in _tensors(network).values())
    free = shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.exists())).free
    if needed > free:
        raise ProbesError(
            f"The checkpoint takes {needed / 1e9:.3g} GB, and the disk of {folder} has {free / 1e9:.3g} GB free. "
            "Make room, or give a folder elsewhere."
        )


@contextmanager
def filled_at_once(folder: Path) -> Iterator[Path]:
    """Gives a place to write in. Its files move into `folder` when all are there, or else are removed."""
    check_is_empty(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        waiting = Path(mkdtemp(prefix=".unfinished-", dir=folder))
    except OSError as error:
        raise ProbesError(f"Can't write in {folder}: {error.strerror}. Give another folder.") from None
    try:
        yield waiting
        for path in sorted(waiting.iterdir(), key=lambda path: path.name == "config.json"):
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(waiting)


def write_checkpoint(network: Any, tokenizer: Any, folder: Path) -> None:
    """A tensor is stored in bfloat16 where that loses nothing. The config's dtype is the one that we compute in."""
    if hasattr(network, "peft_config") or any("lora_" in name for name, _ in network.named_parameters()):
        raise ProbesError("The model has an adapter that is not merged. Load it with adapter=, which merges it.")
    # To save moves and reads a model's own weights, and changes its config. One with none stands in for it.
    with torch.device("meta"):
        empty = type(network)(copy.deepcopy(network.config)).to(network.dtype)
    empty.generation_config = copy.deepcopy(network.generation_config)

    shards = list(_shards(_tensors(network)))
    files: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        tensors = {name: _narrowed(stored.values()) for name, stored in shard.items()}
        empty.save_pretrained(folder / "shard", state_dict=tensors, max_shard_size="1000GB")
        name = f"model-{number:05}-of-{len(shards):05}.safetensors" if shards[1:] else "model.safetensors"
        (folder / "shard/model.safetensors").rename(folder / name)
        with safe_open(folder / name, "pt") as saved:
            files |= dict.fromkeys(saved.keys(), name)
    for path in (folder / "shard").iterdir():
        path.rename(folder / path.name)
    (folder / "shard").rmdir()
    if shards[1:]:
        size = sum((folder / name).stat().st_size for name in set(files.values()))
        index = {"metadata": {"total_size": size}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1), encoding="utf-8")
    tokenizer.save_pretrained(folder)


def _tensors(network: Any) -> dict[str, _Stored]:
    """A tied weight is stored once, under its first name."""
    tensors = {}
    seen = set()
    for name, weight in network.state_dict(keep_vars=True).items():
        if id(weight) not in seen:
            seen.add(id(weight))
            size = weight.numel() * (2 if isinstance(weight, CompactWeight) else weight.element_size())
            tensors[name] = _Stored(
                size, partial(offloaded, network, name) if weight.is_meta else partial(values_of, weight)
            )
    for name, module in network.named_modules():
        if isinstance(module, RoundedLinear):
            tensors[f"{name}.weight"] = _Stored(module.codes.numel() * module.dtype.itemsize, partial(_as_laid, module))
    return tensors


def _as_laid(module: RoundedLinear) -> Tensor:
    return module.weight.T if module.is_transposed else module.weight


def _narrowed(values: Tensor) -> Tensor:
    values = values.cpu().contiguous()
    if values.dtype != torch.float32:
        return values
    narrow = values.bfloat16()
    return narrow if torch.equal(narrow.float(), values) else values


def _shards(tensors: dict[str, _Stored]) -> Iterator[dict[str, _Stored]]:
    shard: dict[str, _Stored] = {}
    for name, stored in tensors.items():
        shard[name] = stored
        if sum(held.size for held in shard.values()) >= _SHARD_BYTES:
            yield shard
            shard = {}
    if shard:
        yield shard
