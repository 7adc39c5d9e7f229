"""Write activations to disk as they come, with a table that labels each row. None is held after its pass."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
from filelock import FileLock, Timeout
from jaxtyping import Float
from pyarrow.parquet import ParquetWriter
from torch import Tensor

from probes.engine.hooks.metrics import nothing
from probes.engine.hooks.readers import Activation, Reader, Where
from probes.engine.model.model import Model
from probes.engine.runtime.replay import replay
from probes.io.captures import ACTIVATIONS, INFO, ROWS, Capture, load_capture
from probes.records import ProbesError, Trace, digest

from .cuts import adopted

Precision = Literal["float32", "float16"]

_LABELS = pa.schema(
    {"trace": "string", "problem": "string", "mode": "string", "position": "int32", "token": "string"}
    | {"step": "int32", "part": "string", "role": "string", "verdict": "string"}
)
_MOST_TOKENS_A_UNIT = 4096
"""Or a unit's traces would be as many as the memory budget allows, however small the model."""


def capture(
    model: Model, traces: Sequence[Trace], reader: Reader, folder: str | Path, *, dtype: Precision = "float32"
) -> Capture:
    """Write what a reader keeps of each trace to a folder, with a row for each position. Called again with the same
    arguments, it goes on where it stopped. It gives what `load_capture` does."""
    traces = adopted(model, traces)
    fill([CaptureWriter(model, traces, reader, Path(folder).expanduser(), dtype)])
    return load_capture(folder)


class CaptureWriter:
    """One reader's folder. To make one checks all that can be checked, and writes nothing."""

    def __init__(self, model: Model, traces: list[Trace], reader: Reader, folder: Path, dtype: Any) -> None:
        if not isinstance(reader, Reader):
            raise ProbesError("capture takes one Reader. Give each site a folder of its own.")
        name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
        if name not in ("float32", "float16"):
            raise ProbesError(f"dtype is float32 or float16, which NumPy can map, not {dtype!r}.")
        self.model = model
        self.traces = traces
        self.reader = reader
        self.folder = folder
        self.dtype = np.dtype(name)
        self.layers = reader.layers_in(model)
        reader.check_reaches(model, traces)
        self.positions = [np.array(reader.positions_in(model, trace), np.int32) for trace in traces]
        self.first_rows = list(accumulate(map(len, self.positions), initial=0))
        if not self.first_rows[-1]:
            raise ProbesError("The reader names no position in any of these traces. Choose other positions.")
        self.longest = max(len(trace.ids) for trace in traces)
        self.sample = self._first_row()
        self.done = 0
        """How many traces are written."""

    @property
    def size(self) -> int:
        """Of the activations, in bytes."""
        return self.first_rows[-1] * self.sample.nbytes

    def _first_row(self) -> Float[np.ndarray, "layer ..."]:
        """Only a trial tells what shape a user's function gives."""
        index = next(index for index, own in enumerate(self.positions) if len(own))
        trial = Reader(
            self.reader.site,
            lambda activation, at: self._kept(activation, at._replace(row=index)),
            layers=self.reader.layers,
            positions=self.positions[index][:1].tolist(),
        )
        ((reading,),) = replay(self.model, [self.traces[index]], [trial])
        return self._stored(reading.values[:, 0])

    def _kept(self, activation: Activation, at: Where) -> Activation:
        if self.reader.reduce:
            kept = self.reader.reduce(activation, at)
            if not isinstance(kept, Tensor) or kept.shape[:1] != activation.shape[:1]:
                raise ProbesError(
                    f"{self.reader} must return a tensor with one entry a position. Pool them afterwards."
                )
            return kept
        if self.reader.site == "pattern":
            return torch.nn.functional.pad(activation, (0, self.longest - activation.shape[-1]))
        return activation

    def _stored(self, values: Activation) -> Float[np.ndarray, "..."]:
        values = values.float().cpu()
        if self.dtype == np.float16 and (values.isfinite() & values.half().isinf()).any():
            raise ProbesError(
                f"{self.reader.site} has values past 65,504, which float16 can't hold. Capture it in float32."
            )
        return values.numpy().astype(self.dtype)

    def _info(self) -> dict[str, Any]:
        pairs = zip(self.traces, self.positions, strict=True)
        contents = [digest(trace.id, trace.ids, own.tolist()) for trace, own in pairs]
        return {
            "model": self.model.name,
            "fingerprint": self.model.fingerprint,
            "site": self.reader.site,
            "layers": self.layers,
            "dtype": self.dtype.name,
            "shape": [self.first_rows[-1], *self.sample.shape],
            "traces": len(self.traces),
            "contents": digest(contents),
            "done": self.done,
        }

    def open(self) -> None:
        """Take up what the folder has of this capture, or else begin it. The caller holds its lock."""
        self.info = self._info()
        if (self.folder / INFO).exists():
            self._take_up()
        elif others := [path.name for path in self.folder.iterdir() if not path.name.startswith(".")]:
            raise ProbesError(f"{self.folder} holds other files, such as {others[0]}. Give a new or empty folder.")

        needed = (self.first_rows[-1] - self.first_rows[self.done]) * self.sample.nbytes
        free = shutil.disk_usage(self.folder).free
        if needed > free:
            raise ProbesError(
                f"The capture needs {needed / 1e9:.3g} GB, and the disk has {free / 1e9:.3g} GB free. Choose fewer "
                "layers or positions, or dtype='float16'."
            )
        self.mark_done(self.done)
        if not self.done:
            np.lib.format.open_memmap(self.folder / ACTIVATIONS, "w+", self.dtype, tuple(self.info["shape"]))
        self._write_labels()  # a trace may have been graded again since

    def _take_up(self) -> None:
        held = json.loads((self.folder / INFO).read_bytes())
        differing = [key for key in self.info if key not in ("done", "model") and held.get(key) != self.info[key]]
        has_first_row = not differing and self.first_rows[held["done"]]
        # What a function does can't be told from outside, but what it gives can.
        if has_first_row and self.reader.reduce and not _are_close(self._mapped("r")[0], self.sample):
            differing = ["reader's function"]
        if differing:
            raise ProbesError(f"{self.folder} holds another capture: its {differing[0]} differs. Give another folder.")
        self.done = held["done"]

    def _mapped(self, mode: Literal["r", "r+"]) -> Any:
        return np.load(self.folder / ACTIVATIONS, mmap_mode=mode)

    def mark_done(self, count: int) -> None:
        """The first `count` traces are on disk."""
        if count > self.done:
            self._mapped("r+").flush()
        self.done = max(self.done, count)
        partial = self.folder / f".{INFO}"
        partial.write_text(json.dumps(self.info | {"done": self.done}, indent=1) + "\n", encoding="utf-8")
        partial.replace(self.folder / INFO)

    def _write_labels(self) -> None:
        partial = self.folder / f".{ROWS}"
        with ParquetWriter(partial, _LABELS) as writer:
            for trace, positions in zip(self.traces, self.positions, strict=True):
                if len(positions):
                    writer.write_table(pa.Table.from_pylist(_labels(self.model, trace, positions.tolist()), _LABELS))
        partial.replace(self.folder / ROWS)

    def reader_of(self, unit: range) -> Reader:
        """For a replay of the traces of these indices. It writes each pass's rows, and keeps nothing."""
        index_of = {id(self.traces[index]): index for index in unit}

        def write(activation: Activation, at: Where) -> Float[Tensor, "position"]:
            index = unit[at.row]
            values = self._stored(self._kept(activation, at._replace(row=index)))
            if values.shape[1:] != self.sample.shape[1:]:
                raise ProbesError(f"{self.reader} gives another shape in trace {at.trace.id}. Reduce it to one.")
            first = self.first_rows[index] + int(np.searchsorted(self.positions[index], int(at.positions[0])))
            # The map is opened anew each time, since the pages of one that stays open count as our memory.
            self._mapped("r+")[first : first + len(values), self.layers.index(at.layer)] = values
            return nothing(activation)

        return Reader(
            self.reader.site, write, layers=self.reader.layers, positions=lambda t: self.positions[index_of[id(t)]]
        )


def _are_close(ours: Float[np.ndarray, "..."], theirs: Float[np.ndarray, "..."]) -> bool:
    """As far as another batch can move them in 16 bits."""
    ours = np.nan_to_num(ours.astype(float))
    theirs = np.nan_to_num(theirs.astype(float))
    return bool(np.linalg.norm(ours - theirs) <= 0.05 * np.linalg.norm(ours))


def _labels(model: Model, trace: Trace, positions: list[int]) -> list[dict[str, Any]]:
    """A position of the prompt is in no step."""
    pieces = model.vocabulary.pieces(trace.ids)
    of_step = {}
    for number, step in enumerate(trace.steps()):
        for position in step.positions or ():
            of_step[position] = {"step": number, "part": step.part, "role": step.role}
    of_trace = {"trace": trace.id, "problem": trace.problem.id, "mode": trace.mode, "verdict": trace.verdict}
    rows = []
    for position in positions:
        of_token = {"position": position, "token": pieces[position], "part": "prompt"}
        rows.append(of_trace | of_token | of_step.get(position, {}))
    return rows


def fill(writers: Sequence[CaptureWriter], progress: Callable[[int, int], None] = lambda *_: None) -> None:
    """Write what these captures of the same traces lack, in one replay of each trace. `progress` is told how many
    traces are done, and how many are next."""
    model = writers[0].model
    traces = [replace(trace) for trace in writers[0].traces]  # each is known by its identity, even if given twice
    with ExitStack() as stack, model.sharing():
        for writer in writers:
            stack.enter_context(_locked(writer.folder))
            writer.traces = traces
            writer.open()
        for unit in _units(model, traces, min(writer.done for writer in writers)):
            progress(unit.start, len(unit))
            replay(model, traces[unit.start : unit.stop], [writer.reader_of(unit) for writer in writers])
            for writer in writers:
                writer.mark_done(unit.stop)
    progress(len(traces), 0)


def _locked(folder: Path) -> Any:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise ProbesError(f"Another capture is writing {folder}. Wait for it, or give another folder.") from None
    except OSError as error:
        raise ProbesError(f"Can't write in {folder}: {error.strerror}. Give another folder.") from None


def _units(model: Model, traces: Sequence[Trace], start: int) -> Iterator[range]:
    """An interruption loses only the unit under way."""
    most = min(model.unit_tokens, _MOST_TOKENS_A_UNIT * model.work_scale)
    tokens = 0
    for index in range(start, len(traces)):
        tokens += len(traces[index].ids) - traces[index].start
        if tokens >= most or index + 1 - start == model.unit or index + 1 == len(traces):
            yield range(start, index + 1)
            start = index + 1
            tokens = 0
