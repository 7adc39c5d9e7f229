"""The one entry that the Python function, the experiment, the report and the comparison all go through."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pydantic

from probes.modes.asking import Asking
from probes.records import ProbesError, Readings, Result, Store, digest
from probes.records.code import code_in, our_code
from probes.records.errors import explained
from probes.records.readings import PROMPTS
from probes.records.result import plain
from probes.tasks.supply import Supply

from .common import in_modes, prompt_rows
from .conditions import UNEDITED
from .typed import restore, summary_of, tables_of, without_index
from .words import provenance

if TYPE_CHECKING:
    from probes.engine.model.model import Model
    from probes.modes.asker import Asker

    from .replays import ReadRequest

log = logging.getLogger(__name__)

_entries: dict[str, Analysis] = {}


@dataclass(frozen=True)
class NoOptions:
    pass


@dataclass(frozen=True)
class Analysis:
    """A folder whose `__init__.py` has `ANALYSIS = Analysis(__name__)`, beside three modules:

    - `measure.py`: `measure(asker, modes, options)` runs the model, and returns `Readings`.
    - `conclude.py`: `conclude(readings)` returns a frozen dataclass of estimates and tables.
    - `report.py`: `sentences(found)` says what that means, and `FIGURES` draw it.

    One that answers a question also has `QUESTION` and `answer(found)` in its `report.py`. One that sizes its own work
    has a `plan.py`, whose `stages(asker, modes, options, pilot)` runs any pilot of its own and lists what is to come.
    One with the option `export` has an `export.py`, with `check(folder, model)` and `write(folder, model, result)`.

    Each is imported only when it is used, so concluding and reporting never import torch.
    """

    package: str
    options: type = NoOptions
    """A dataclass of the analysis's own settings."""
    version: int = 1
    """Raise it when the readings change their meaning or their columns. Older ones are then never used."""
    needs_model: bool = True
    """If not, `measure.py` also has `measure_without_model(traces, options)`."""

    def __post_init__(self) -> None:
        holder = find(self.name) if self.package != _built_in(self.name) else None
        if holder and holder.package != self.package:
            raise ProbesError(f"{holder.package} is already the analysis {self.name}. Give your folder another name.")
        _entries[self.name] = self

    @property
    def name(self) -> str:
        """Its folder's."""
        return self.package.rpartition(".")[2]

    def stage(self, name: str) -> ModuleType:
        """The module `measure`, `conclude` or `report`."""
        return import_module(f"{self.package}.{name}")

    @property
    def has_plan(self) -> bool:
        """Whether it sizes its own work."""
        return find_spec(f"{self.package}.plan") is not None

    @cached_property
    def stamp(self) -> dict[str, Any]:
        """Which code measures. It is saved with the readings, and is in the key of every unit of work."""
        source = our_code()
        if self.package != _built_in(self.name):
            source = digest(source, code_in(Path(import_module(self.package).__path__[0])))
        return {"package": self.package, "version": self.version, "source": source}

    def measure(
        self,
        model: Model | None,
        problems: Sequence[Any],
        *,
        modes: Sequence[str] | None = None,
        asking: Asking | None = None,
        store: Store | None = None,
        supply: Supply | None = None,
        **options: Any,
    ) -> Readings:
        """Check the arguments, and take the readings. A job gives the `supply` of its problems."""
        with explained(f"analyze_{self.name}"):
            asking = _checked_asking(problems=problems, modes=modes, asking=asking, store=store)
        chosen = self.options(**options)
        if model is None and not self.needs_model:
            readings = self.stage("measure").measure_without_model(in_modes(problems, modes), chosen)
        else:
            asker = self.asker(model, problems, asking, store, supply)
            readings = self.stage("measure").measure(asker, modes, chosen)
            readings.traces = readings.traces or list(asker.made.values())
            asker.store.pool()
            if asker.model.server and not asker.given:
                readings.facts["server"] = asker.model.served
            readings.tables[PROMPTS] = prompt_rows(readings.traces, asker.model.vocabulary.pieces)
            if asker.too_long:
                readings.facts["too_long"] = asker.too_long
        # As a run folder would give them back, so that no conclusion depends on where its readings came from.
        readings.facts = plain(readings.facts)
        readings.tables = {name: without_index(table) for name, table in readings.tables.items() if len(table.columns)}
        return readings

    def requests(self, asker: Asker, modes: Sequence[str] | None, **options: Any) -> list[ReadRequest]:
        """The readers that `measure` will want on unedited traces, so that one replay can serve several analyses."""
        declare = getattr(self.stage("measure"), "requests", None)
        return declare(asker, modes, self.options(**options)) if declare else []

    def asker(
        self,
        model: Model | None,
        problems: Sequence[Any],
        asking: Asking | None,
        store: Store | None,
        supply: Supply | None = None,
    ) -> Asker:
        """What `measure.py` is handed. Its work is saved under this analysis's stamp."""
        from probes.engine.model.model import Model
        from probes.modes.asker import Asker

        if not isinstance(model, Model):
            raise ProbesError(f"analyze_{self.name}: model cannot be {model!r:.80}. Give what load_model returns.")
        return Asker(model, problems, asking, store, stamp=self.stamp, supply=supply)

    def check_export(self, model: Model | None, options: dict[str, Any]) -> None:
        """Refuse a folder that can't take what `export` would write."""
        if options.get("export"):
            self.stage("export").check(Path(options["export"]).expanduser(), model)

    def export(self, model: Model, result: Result, options: dict[str, Any]) -> None:
        """Write what the option `export` asks for, if it is given."""
        if options.get("export"):
            log.info(self.stage("export").write(Path(options["export"]).expanduser(), model, result))

    def regrade(self, readings: Readings) -> bool:
        """Bring readings in line with their traces' new grades, with no model, and say whether that could be done.
        An analysis that can has a `regrade` in its `conclude.py`."""
        own = getattr(self.stage("conclude"), "regrade", None)
        return bool(own and own(readings))

    def conclude(self, readings: Readings) -> Any:
        """The typed result of these readings."""
        return self.stage("conclude").conclude(readings)

    def publish(self, readings: Readings) -> Result:
        """Conclude, and derive from the typed result the sentences, summary and tables that users see."""
        found = self.conclude(readings)
        summary = summary_of(found)
        report = self.stage("report")
        answer = report.answer(found) if hasattr(report, "answer") else None
        if answer:
            summary["answer"] = plain({key: value for key, value in answer._asdict().items() if value is not None})
        findings = [*provenance(readings.facts, summary), *report.sentences(found)]
        return Result(self.name, findings, summary, tables_of(found), readings.traces, readings, self.stamp)

    def typed(self, result: Result) -> Any:
        """The typed result that a published one was derived from, without its `Detail` fields."""
        kind = inspect.signature(self.stage("conclude").conclude, eval_str=True).return_annotation
        return restore(kind, result.summary, result.tables)

    def __call__(
        self, model: Model | None, problems: Sequence[Any], *, conditions: Any = None, **settings: Any
    ) -> Result:
        if conditions is not None:
            if settings.get("export"):
                raise ProbesError("A model under conditions can't be exported. Leave one of the two unset.")
            measure_each = CONDITIONS.stage("measure").measure_each
            readings, results = measure_each(model, conditions, lambda edited: self(edited, problems, **settings))
            return replace(CONDITIONS.publish(readings), conditions=results, origin=results[UNEDITED].origin)
        from .origin import origin_of

        self.check_export(model, settings)
        result = self.publish(self.measure(model, problems, **settings))
        options = {name: value for name, value in settings.items() if name not in ("modes", "asking", "store")}
        asking = settings.get("asking") or Asking()
        result.origin = origin_of(self.name, model, len(problems), asking, plain(asdict(self.options(**options))))
        if model:
            self.export(model, result, settings)
        return result

    def function(self) -> Callable[..., Result]:
        """The analysis as a function `analyze_NAME`, whose signature lists its options."""

        def analyze(model: Model | None, problems: Sequence[Any], **settings: Any) -> Result:
            return self(model, problems, **settings)

        *shared, _supply, _options = inspect.signature(self.measure).parameters.values()
        shared.append(inspect.signature(self.__call__).parameters["conditions"])
        options = inspect.signature(self.options).parameters.values()
        bare = [parameter.replace(annotation=parameter.empty) for parameter in (*shared, *options)]
        analyze.__signature__ = inspect.Signature(bare, return_annotation=Result)  # type: ignore[attr-defined]
        analyze.__name__ = f"analyze_{self.name}"
        analyze.__qualname__ = analyze.__name__
        analyze.__module__ = self.package
        analyze.__doc__ = f"{import_module(self.package).__doc__}\n\n{inspect.getdoc(self.options)}"
        return analyze


@pydantic.validate_call(config={"arbitrary_types_allowed": True})
def _checked_asking(
    problems: Sequence[Any], modes: Sequence[str] | None, asking: Asking | None, store: Store | None
) -> Asking | None:
    return asking


def _built_in(name: str) -> str:
    return f"{__package__}.{name}"


def find(name: str) -> Analysis | None:
    """The analysis of this name: one that has been imported, or one of the package's own."""
    if name not in _entries and name.isidentifier():
        spec = find_spec(_built_in(name))
        if spec and spec.submodule_search_locations:
            import_module(spec.name)
    return _entries.get(name)


def from_report(name: str, kind: str, default: Any = ()) -> Any:
    """What an analysis's `report.py` defines under the name `kind`, such as `FIGURES`."""
    analysis = find(name)
    return getattr(analysis.stage("report"), kind, default) if analysis else default


CONDITIONS = Analysis(_built_in("conditions"))
