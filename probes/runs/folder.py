"""A run folder, being written: a Store on disk that belongs to one config and one live process."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from probes.records import AwaitsMerge, ProbesError, Result, Store, Trace
from probes.records.code import our_code

from .disk import PARTIAL, read_json, write, write_json
from .growth import check_growth, keep_turned_on
from .migration import FORMAT
from .replacing import next_folder, replace_results, settle
from .results import set_aside, write_readings, write_results, write_traces
from .run import Run, read_info
from .settings import changes, difference, flatten
from .work import copy_units, read_units, write_unit

MODEL_IDENTITY = ("dtype", "fingerprint", "config", "tokenizer", "chat_template", "end_ids")
"""The facts in which two models must agree to be one and the same."""

_PACKAGES = ("reasoning-probes", "torch", "transformers", "transformer-lens", "numpy", "scipy", "pandas")
_CLAIMS = ("model", "problems", "files", "server", "plan")
_CHECKPOINT_SECONDS = 30
_UNFINISHED = "work/unfinished.json"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes out of a folder, which is whole by the time that the caller gets it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / ".lock").acquire(timeout=0)
    except Timeout:
        raise ProbesError(f"Another run is writing {path}. Wait for it, or give another out.") from None
    except OSError as error:
        raise ProbesError(f"Can't write in {path}: {error.strerror}. Give another out.") from None
    with lock:
        if (path / "run.json").exists():
            settle(path)
        yield


class RunFolder(Store):
    """Nothing is written until there is work to keep, so a command that fails at once leaves nothing in the way.

    Results that are there already stay as they are, beside the new work, until all the new ones are whole. Their
    traces are never written again, and never lost.
    """

    def __init__(self, path: Path, config: dict[str, Any], command: str = "") -> None:
        super().__init__()
        self.path = path
        self.code = our_code()
        self.info: dict[str, Any] = {"format": FORMAT, "complete": False, "config": config, "command": command}
        self.info |= {"code": self.code, "results": {}, "rows": {}, "readings": {}, "traces": 0}
        self.earlier: dict[str, Any] | None = None
        """The run.json that is on disk, for as long as it is another than `info`."""
        self.is_growing = False
        self.results_path = path
        """Where new results are written."""
        self.traces: dict[tuple[str, str], Trace] = {}
        self._of_conditions: list[Trace] = []
        self._saved_at = time.monotonic()

    @contextmanager
    def opened(self) -> Iterator["RunFolder"]:
        """Lock the folder, refuse it if it holds another run, and take up what it holds of this one."""
        with locked(self.path):
            try:
                self._resume()
                yield self
            except BaseException:  # whatever stops a run, what the model has written so far is kept
                self._write_unfinished()
                raise
            finally:
                if not (self.path / "run.json").exists():
                    (self.path / ".lock").unlink(missing_ok=True)
                    with suppress(OSError):
                        self.path.rmdir()

    def _resume(self) -> None:
        self.info["versions"] = {name: version(name) for name in _PACKAGES}
        if not (self.path / "run.json").exists():
            self._refuse_other_files()
            return
        held = Run(self.path, read_info(self.path), {})
        keep_turned_on(held.config, self.info["config"])
        changed = changes(held.config, self.info["config"])
        check_growth(held, changed)
        self.earlier = held.info
        self.is_growing = bool(changed)
        self.info |= {name: held.info[name] for name in _CLAIMS if name in held.info}
        self.written = list(held.traces)
        for path in sorted(self.path.glob("conditions/*/run.json")):
            self.written += Run(path.parent, read_info(path.parent), {}).traces
        if held.info["results"]:
            self.results_path = next_folder(self.path)
        self._take_work()
        with suppress(ProbesError):  # without it, the traces that were under way are simply written again
            self.unfinished = read_json(self.path / _UNFINISHED)

    def _refuse_other_files(self) -> None:
        for path in self.path.iterdir():
            if not path.name.startswith(".") and path.suffix != PARTIAL:
                raise ProbesError(
                    f"{self.path} holds other files, such as {path.name}. Give a new or empty folder as out."
                )

    def copy_work(self, shards: Iterable[Path]) -> None:
        """Into this folder, so that it can resume and grow without them."""
        for shard in shards:
            self.write_info()
            copy_units(shard, self.path)
        self._take_work()

    def _take_work(self) -> None:
        for unit in read_units(self.path):
            for key, value in unit.items():
                # Only the tokens of a trace that went on under a higher cap are saved twice.
                if not isinstance(value, list) or len(value) >= len(self.values.get(key, ())):
                    self.values[key] = value

    def claim(self, name: str, facts: dict[str, Any], fixed: Iterable[str]) -> None:
        """Record what the run stands on, refusing if any `fixed` fact differs from what the folder has on record."""
        held = self.info.get(name, {})
        compared = [key for key in fixed if key in held]
        old = flatten({key: held[key] for key in compared})
        new = flatten({key: facts.get(key) for key in compared})
        if changed := difference(old, new, prefix=f"{name} "):
            raise ProbesError(
                f"{self.path} was made from something else of the same name: {changed}. Give another out."
            )
        self.info[name] = facts

    def save(self, values: dict[str, Any]) -> None:
        """Keep a finished unit of work on disk."""
        self.write_info()
        super().save(write_unit(self.path, values))
        self._write_unfinished()

    def checkpoint(self) -> None:
        """Keep the traces that are under way, unless that was done lately."""
        if time.monotonic() - self._saved_at >= _CHECKPOINT_SECONDS:
            self._write_unfinished()

    def _write_unfinished(self) -> None:
        if any(self.unfinished.values()):
            self.write_info()
            write(self.path / _UNFINISHED, json.dumps(self.unfinished))
        elif self.values:  # a folder that was refused has not been read, and is left as it is
            (self.path / _UNFINISHED).unlink(missing_ok=True)
        self._saved_at = time.monotonic()

    def pool(self) -> None:
        """A shard stops here."""
        if self.info["config"].get("num_shards", 1) > 1:
            raise AwaitsMerge

    def add(self, result: Result) -> None:
        """Write a result with its traces and readings. run.json goes last, and so names only what is whole."""
        if self.results_path == self.path:
            self.earlier = None
            self.write_info()
        if result.traces:
            self.traces |= {(trace.mode, trace.id): trace for trace in result.traces}
            write_traces(self.results_path, list(self.traces.values()))
            self.info["traces"] = len(self.traces)
        for of_condition in result.conditions.values():
            self._of_conditions += of_condition.traces
        if result.readings:
            recorded = write_readings(self.results_path, result.name, result.readings)
            self.info["readings"][result.name] = {"stamp": result.stamp, **recorded}
        write_results(self.results_path, self.info, [result])
        self.write_info()

    def take_over(self) -> None:
        """The results that were added are all that there will be. They replace any that the folder had."""
        if self.results_path != self.path:
            set_aside(self.path, self.written, kept=[*self.traces.values(), *self._of_conditions])
            replace_results(self.path, self.info)
        self.results_path = self.path
        self.earlier = None
        self.write_info()

    def await_merge(self) -> None:
        """Mark a shard as having done its share."""
        self.info["awaits_merge"] = True
        self.take_over()

    def finish(self) -> None:
        """Mark the run as complete."""
        self.info["complete"] = True
        self.take_over()

    def write_info(self) -> None:
        """Unless run.json still describes an earlier state of the run."""
        if not self.earlier:
            write_json(self.path / "run.json", self.info)
