"""A direction in activation space, by layer, and its files."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import gguf
import torch
from jaxtyping import Float
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from probes.records import ProbesError


@dataclass(frozen=True, eq=False)
class Direction:
    """A steering vector for each of some layers. Multiply or negate it to set its strength, and give it to
    `Edit.add`."""

    values: Float[Tensor, "layer ..."] = field(repr=False)
    layers: list[int]
    site: str
    architecture: str = ""
    """The `model_type` of the model that it came from."""

    def __mul__(self, factor: float) -> "Direction":
        return replace(self, values=self.values * factor)

    __rmul__ = __mul__

    def __neg__(self) -> "Direction":
        return self * -1

    def at(self, layer: int) -> Float[Tensor, "..."]:
        """Its vector in one layer."""
        if layer not in self.layers:
            raise ProbesError(f"The direction has layers {self.layers}, not {layer}. Choose among those.")
        return self._vectors[self.layers.index(layer)]

    @cached_property
    def _vectors(self) -> tuple[Tensor, ...]:
        """They are made once, so that each crosses to a device once."""
        return self.values.unbind()

    def random(self, seed: int = 0) -> "Direction":
        """The control: a random direction, of the same norm in each layer."""
        ours = self.values.flatten(1)
        noise = torch.randn(ours.shape, generator=torch.Generator().manual_seed(seed))
        scaled = noise * (ours.norm(dim=1) / noise.norm(dim=1))[:, None]
        return replace(self, values=scaled.view_as(self.values))

    def save(self, path: str | Path) -> Path:
        """As `.safetensors`, or as `.gguf`, which is a control vector for llama.cpp."""
        path = Path(path).expanduser()
        if path.suffix not in (".safetensors", ".gguf") or not path.parent.is_dir():
            raise ProbesError(
                f"Can't save a direction as {path}. Give a .safetensors or .gguf in a folder that exists."
            )
        if path.suffix == ".gguf":
            self._save_control_vector(path)
        else:
            about = {"site": self.site, "layers": json.dumps(self.layers), "architecture": self.architecture}
            save_file({"direction": self.values.contiguous()}, path, about)
        return path

    def _save_control_vector(self, path: Path) -> None:
        """llama.cpp adds `direction.N` to the output of block N, counting from 0, and has none for that first one."""
        blocks = [layer - (self.site == "resid_pre") for layer in self.layers]
        if self.site not in ("resid_pre", "resid_post") or min(blocks) < 1:
            raise ProbesError(
                f"llama.cpp can't add at {self.site} in layers {self.layers}. Take the direction at resid_post, in "
                "layers from 1 up."
            )
        writer = gguf.GGUFWriter(path, "controlvector")
        writer.add_string("controlvector.model_hint", self.architecture or "llama")
        writer.add_uint32("controlvector.layer_count", len(blocks))
        for block, vector in zip(blocks, self.values, strict=True):
            writer.add_tensor(f"direction.{block}", vector.float().numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def load_direction(path: str | Path) -> Direction:
    """One that was saved as safetensors."""
    try:
        with safe_open(Path(path).expanduser(), "pt") as saved:
            about = saved.metadata() or {}
            layers = json.loads(about["layers"])
            return Direction(saved.get_tensor("direction"), layers, about["site"], about["architecture"])
    except (OSError, SafetensorError, KeyError) as error:
        raise ProbesError(f"{path} holds no direction ({error}). Give a .safetensors that one was saved as.") from None
