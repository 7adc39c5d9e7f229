"""A hash of a model's weights, so that a run is never resumed with other ones."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import cached_assets_path

from probes.records import ProbesError, digest

from .compact import values_of

_WORTH_REMEMBERING = 2**27
"""Parameters. Fewer are hashed in well under a second."""


def stamp(folder: Path) -> list[tuple[str, int, int]]:
    """The path, size and time of change of each file of weights in a checkpoint's folder."""
    files = sorted([*folder.glob("*.safetensors"), *folder.glob("*.bin")])
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_ctime_ns) for file in files]


def fingerprint(hf: Any, files: Sequence[Any] = ()) -> str:
    """`files` is the stamp of the checkpoint, if the weights are just as it has them. Their hash is then remembered."""
    if not files or hf.num_parameters() < _WORTH_REMEMBERING:
        return _hash(hf)
    # Each tensor's first row goes in the key too. It costs nothing, and covers the dtype and the tensors' names.
    key = digest(files, _hash(hf, first_rows=1))
    with suppress(OSError, ValueError):
        remembered = _note(key).read_text(encoding="ascii")
        if re.fullmatch(r"[0-9a-f]{24}", remembered):
            return remembered
    found = _hash(hf)
    with suppress(OSError):  # a cluster's cache may be read-only
        _note(key).write_text(found, encoding="ascii")
    return found


def _note(key: str) -> Path:
    return cached_assets_path("reasoning-probes", subfolder="fingerprints") / key


def offloaded(hf: Any, name: str) -> torch.Tensor:
    """Weights that `device_map` has put aside are held by a hook of accelerate's, on their module or one above."""
    parts = name.split(".")
    for depth in reversed(range(len(parts))):
        hook = getattr(hf.get_submodule(".".join(parts[:depth])), "_hf_hook", None)
        for one in getattr(hook, "hooks", [hook]):
            if getattr(one, "weights_map", None) is not None:
                return one.weights_map[".".join(parts[depth:])]
    raise ProbesError(f"The model's {name} has no values. Load it from a checkpoint.")


def _hash(hf: Any, first_rows: int | None = None) -> str:
    """Of each tensor's row sums, which any training changes. They are sums of the bits taken as integers, so that
    they are the same on every device."""
    state = hashlib.blake2b(digest_size=12)
    for name, tensor in hf.state_dict(keep_vars=True).items():
        state.update(name.encode())
        if tensor.is_meta:
            tensor = offloaded(hf, name)
        if not tensor.numel():
            continue
        bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
        rows = torch.atleast_2d(values_of(tensor, first_rows)).view(bits).flatten(0, -2)[:first_rows]
        for part in rows.split(4096):
            if part.is_cpu:  # numpy widens as it adds, where torch first makes a wider copy
                sums = part.numpy().sum(-1, dtype=np.int64)
            else:
                sums = part.sum(-1, dtype=torch.int64).cpu().numpy()
            state.update(sums.tobytes())
    return digest(state.hexdigest(), str(hf.dtype))
