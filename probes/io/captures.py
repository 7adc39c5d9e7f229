"""A folder of captured activations, as it is read. It needs no torch."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from probes.records import ProbesError

ACTIVATIONS, ROWS, INFO = "activations.npy", "rows.parquet", "capture.json"


@dataclass(frozen=True, eq=False)
class Capture:
    activations: Float[np.ndarray, "row layer ..."] = field(repr=False)
    """A memory map, so only what is used is read."""
    rows: pd.DataFrame = field(repr=False)
    """For each row, its `trace`, `problem`, `mode`, `position`, `token`, `step`, `part`, `role` and `verdict`."""
    layers: list[int]
    site: str


def load_capture(folder: str | Path) -> Capture:
    """What `capture` wrote there. An unfinished one is refused, since the rows that it lacks would read as zeros."""
    folder = Path(folder).expanduser()
    try:
        info = json.loads((folder / INFO).read_bytes())
        if info["done"] == info["traces"]:
            activations = np.load(folder / ACTIVATIONS, mmap_mode="r")
            return Capture(activations, pd.read_parquet(folder / ROWS), info["layers"], info["site"])
    except (OSError, ValueError, KeyError) as error:
        raise ProbesError(f"{folder} holds no whole capture ({error}). Give a folder that capture wrote.") from None
    raise ProbesError(f"{folder} has {info['done']} of its {info['traces']} traces. Capture again to finish it.")
