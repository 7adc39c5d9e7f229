"""Measure a model every so many steps while a `transformers.Trainer` trains it."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
import torch
from transformers import Trainer, TrainerCallback

from probes.analysis import training
from probes.analysis.registry import Analysis, find
from probes.analysis.training.measure import Measurement, readings_of
from probes.engine.load import load_model
from probes.engine.model.forward import replaced
from probes.engine.model.model import Model
from probes.modes.asking import Asking
from probes.records import ProbesError, Problem, Readings, Result, Store
from probes.records.readings import PROMPTS
from probes.runs.folder import RunFolder
from probes.runs.run import Run, load_run, read_info

from .parts import changes_since, responses

_WITHOUT_CONTROLS: dict[str, dict[str, Any]] = {
    "depth": {"wordings": 1, "routing": False},
    "entropy": {"controls": False},
    "heads": {"controls": False},
    "layers": {"controls": False},
}
"""The costly controls are for a finished model."""


class TrainingProbe(TrainerCallback):
    """Runs `analyses` on `problems` before training, after each `every` steps, and at the end.

        trainer.add_callback(probes.TrainingProbe(trainer, problems))

    `analyses` has names, or each name with its options. Each measurement is saved as a run under `out`, which is
    `probes` in the trainer's folder unless given, and its headline figures are logged through the trainer.
    `trained_depths` sets apart the accuracy past those. `thought_marks` and `memory_gb` are as in `load_model`.
    Training goes on, bit for bit, as it would have.
    """

    def __init__(
        self,
        trainer: Any,
        problems: Sequence[Problem],
        *,
        analyses: Sequence[str] | Mapping[str, Mapping[str, Any]] = ("depth", "entropy", "heads"),
        every: int = 100,
        modes: Sequence[str] | None = None,
        asking: Asking | None = None,
        trained_depths: Sequence[int] | None = None,
        out: str | Path | None = None,
        thought_marks: Sequence[str] | None = None,
        memory_gb: float | None = None,
    ) -> None:
        if not isinstance(trainer, Trainer) or trainer.processing_class is None:
            raise ProbesError("TrainingProbe takes a Trainer that has its tokenizer. Give that as processing_class.")
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise ProbesError("TrainingProbe needs whole weights, which FSDP and DeepSpeed split. Measure checkpoints.")
        if not isinstance(every, int) or every < 1:
            raise ProbesError(f"every counts steps, and cannot be {every!r}. Give a whole number from 1.")
        self._trainer = trainer
        self._problems = problems
        self._analyses = analyses_named(analyses)
        self._every = every
        self._modes = modes
        self._asking = asking
        self._trained_depths = trained_depths
        self.out = Path(out).expanduser() if out else Path(trainer.args.output_dir, "probes")
        self._loading: dict[str, Any] = {"thought_marks": thought_marks, "memory_gb": memory_gb}
        self._steps: list[int] = []
        self._told: set[str] = set()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Measure the starting point, or take up what was measured before the checkpoint."""
        if not state.is_world_process_zero:
            return
        # A training that resumes keeps what it measured up to its checkpoint.
        earlier = range(0, state.global_step + 1, self._every) if state.global_step else ()
        self._steps = [step for step in earlier if self._is_measured(step)]
        for step in self._steps:
            self._check_code(step)
        if not self._steps:
            self._measure(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Measure, if a measurement is due."""
        if state.is_world_process_zero and state.global_step % self._every == 0:
            self._measure(state.global_step)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Measure the last step, if that was not due."""
        # By `on_train_end` the trainer may have loaded its best weights, and closed its logs.
        is_last = control.should_training_stop and state.global_step not in self._steps
        if state.is_world_process_zero and is_last:
            self._measure(state.global_step)

    def result(self) -> Result:
        """Every measure against the step. `result().save(folder)` writes `training.csv` and the report."""
        if not self._steps:
            raise ProbesError("Nothing has been measured. Train first, and call this in the main process.")
        runs = {step: load_run(self._folder(step)) for step in self._steps}
        result = training.ANALYSIS.publish(self._readings(runs, self._trainer.state.log_history))
        last = runs[self._steps[-1]].info
        result.origin = {name: last[name] for name in ("config", "command", "model", "problems")}
        return result

    def _readings(self, runs: dict[int, Run], history: Sequence[dict[str, Any]] = ()) -> Readings:
        steps = {step: Measurement(run.results, run.traces) for step, run in runs.items()}
        readings = readings_of(steps, history, self._trained_depths)
        first_analysis, *_ = runs[max(runs)].readings.values()
        readings.tables[PROMPTS] = first_analysis.rows(PROMPTS)
        return readings

    def _folder(self, step: int) -> Path:
        return self.out / f"step-{step:06d}"

    def _is_measured(self, step: int) -> bool:
        return (self._folder(step) / "run.json").exists() and load_run(self._folder(step)).complete

    def _check_code(self, step: int) -> None:
        recorded = read_info(self._folder(step))["readings"]
        if any(recorded.get(analysis.name, {}).get("stamp") != analysis.stamp for analysis, _ in self._analyses):
            raise ProbesError(
                f"{self._folder(step)} was measured by other code or analyses, and its weights are gone, so later "
                f"steps can't be compared with it. Go back to that code, or move {self.out} away to measure from here."
            )

    def _measure(self, step: int) -> None:
        trainer = self._trainer
        with _undisturbed(trainer.model):
            model = load_model(trainer.model, tokenizer=trainer.processing_class, **self._loading)
            model.is_in_training = True
            results = self._analyse(model)
            results.append(self._changes(model))
            self._save(step, results)
            self._steps.append(step)
            self._log(step)

    def _analyse(self, model: Model) -> list[Result]:
        shared = {"modes": self._modes, "asking": self._asking, "store": self._store()}
        with model.sharing():
            return [analysis(model, self._problems, **shared, **options) for analysis, options in self._analyses]

    def _store(self) -> Store:
        """The analyses share one, so as to write traces once. What was told at an earlier step is not repeated."""
        store = Store()
        store.told = self._told
        return store

    def _changes(self, model: Model) -> Result:
        now = responses(model)
        start = self.out / "start.npz"
        if not self._steps:
            self.out.mkdir(parents=True, exist_ok=True)
            np.savez(start, **now)  # type: ignore[arg-type]
        with np.load(start) as before:
            return Result("changes", tables={"changes": changes_since(dict(before), now)})

    def _save(self, step: int, results: list[Result]) -> None:
        """With no report, so that training doesn't wait for figures. `experiment=report` draws one."""
        folder = self._folder(step)
        if folder.exists():  # this step has been trained again, and what the other weights wrote is kept
            earlier = self.out / "earlier"
            earlier.mkdir(exist_ok=True)
            folder.rename(earlier / f"{len(list(earlier.iterdir())) + 1}-{folder.name}")
        config: dict[str, Any] = {}
        for result in results:
            config |= result.origin.get("config", {})
        config["experiment"] = {"name": "training"}
        run = RunFolder(folder, config, "probes.TrainingProbe(...)")
        with run.opened():
            run.info |= {name: results[0].origin[name] for name in ("model", "problems")}
            for result in results:
                run.add(result)
            run.finish()

    def _log(self, step: int) -> None:
        table = training.ANALYSIS.conclude(self._readings({step: load_run(self._folder(step))})).training_table
        figures = {}
        for row in table.dropna(subset="value").itertuples():
            name = "/".join(filter(None, ["probes", row.mode, row.measure.replace(" ", "_")]))
            figures[name] = float(row.value)
        # TRL's own `log` would empty its running means into this entry, and any log clears the trainer's own due.
        control = self._trainer.control
        was_due = control.should_log
        Trainer.log(self._trainer, figures)
        control.should_log = was_due


def analyses_named(chosen: Sequence[str] | Mapping[str, Mapping[str, Any]]) -> list[tuple[Analysis, dict[str, Any]]]:
    """Each analysis with its checked options."""
    if isinstance(chosen, str) or not chosen:
        raise ProbesError(f"analyses cannot be {chosen!r}. Give a list of names, such as depth and entropy.")
    found = []
    for name in chosen:
        analysis = find(name)
        if not analysis or name in ("scaling", "training", "conditions"):
            raise ProbesError(f"There is no analysis {name!r} of one model. Choose such as depth, entropy or heads.")
        options = _WITHOUT_CONTROLS.get(name, {}) | dict(chosen[name] if isinstance(chosen, Mapping) else {})
        analysis.options(**options)
        found.append((analysis, options))
    return found


@contextmanager
def _undisturbed(trained: Any) -> Iterator[None]:
    """Put back all that measuring touches: the random generators, and whether each module is in training mode."""
    modes = {module: module.training for module in trained.modules()}
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    # Under mixed precision the trainer wraps the model's forward. We measure in the weights' own type.
    unwrapped = {trained: MethodType(type(trained).forward, trained)}
    gpus = {weight.device for weight in trained.parameters() if weight.is_cuda}
    try:
        with torch.random.fork_rng(devices=gpus), replaced(unwrapped, "forward"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for module, was_training in modes.items():
            module.training = was_training
