"""What an experiment is handed: its settings, and its model and problems when it asks for them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from probes.analysis.common import problems_of
from probes.analysis.planning import JobPlan
from probes.analysis.registry import Analysis
from probes.io.rows import read_text
from probes.io.traces import read_traces
from probes.modes.asking import Asking
from probes.records import ProbesError, Problem, Result, Trace, digest
from probes.records.errors import resolve
from probes.runs.folder import RunFolder
from probes.runs.run import Run, load_run
from probes.runs.settings import difference, flatten
from probes.tasks.supply import Supply
from probes.tasks.task import Generated, choose
from probes.text.verdicts import changed_verdicts, regraded

from .schema import TRACE_KEYS, shared_keys

if TYPE_CHECKING:
    from probes.engine.model.model import Model

log = logging.getLogger(__name__)


class _Selection(NamedTuple):
    problems: list[Problem]
    traces: list[Trace]
    """All that the config gives, of whichever problems."""
    facts: dict[str, Any]
    """What run.json records of them."""


Parts = Mapping[Analysis, dict[str, Any]]
"""The analyses of a job, each with its options."""
ShowPlan = Callable[[JobPlan], None]


class StopsAtPlan(Exception):
    """The job was asked only for its plan, which has been shown."""


class Job:
    def __init__(self, config: dict[str, Any], folder: RunFolder, show_plan: ShowPlan = lambda _: None) -> None:
        self.config = config
        self.folder = folder
        self.show_plan = show_plan
        self.given = shared_keys(config)
        self.name: str = config["experiment"]["name"]
        if "seed" in config["asking"]:
            raise ProbesError("There is no setting 'asking.seed'. Give seed, which covers samples too.")
        self.asking = Asking(**config["asking"], seed=self.given.seed)
        self.shared = self.given
        """The keys that experiments share: as they were given, or else as the plan chose them."""

    def keep_plan(self, chosen: dict[str, Any]) -> None:
        """Go by what a pilot chose, wherever the user has given nothing."""
        self.folder.info["plan"] = chosen
        given = self.given
        self.shared = replace(
            given,
            n=given.n or chosen.get("n"),
            depths=given.depths or chosen.get("depths"),
            modes=given.modes or chosen.get("modes"),
        )
        if self.asking.samples == 1:
            self.asking = replace(self.asking, samples=chosen.get("samples", 1))

    def take_up_plan(self) -> None:
        """That of the run in the folder, once it is open."""
        if "plan" in self.folder.info:
            self.keep_plan(self.folder.info["plan"])

    def check(self, parts: Parts) -> None:
        """Refuse bad options and problems, which are quicker to find than a model is to load."""
        for analysis, options in parts.items():
            analysis.options(**options)
        if self.given.traces or "problems" in self.folder.info:
            _ = self.items
        elif self.given.depths != "auto":
            self.task.problems(self.given.depths, self.given.n or 1, self.given.seed)

    @property
    def options(self) -> dict[str, Any]:
        """The keys under the experiment's own name."""
        return self.config.get(self.name, {})

    @cached_property
    def task(self) -> Any:
        """What makes the problems."""
        return resolve(self.config["task"]["code"])(**{k: v for k, v in self.config["task"].items() if k != "code"})

    @cached_property
    def supply(self) -> Supply:
        """For an analysis that asks problems of its own. A run whose `n` was planned keeps those as it grows."""
        keys = self.given
        task = self.task if not keys.traces and isinstance(self.task, Generated) else None
        n = None if "n" in self.folder.info.get("plan", {}) else keys.n
        depths = None if keys.depths == "auto" else keys.depths
        return Supply(task, n, depths, keys.shard, keys.num_shards)

    @cached_property
    def model(self) -> "Model":
        """With its server, if it has one. The folder is refused if it was made with another."""
        from .models import model_for  # it imports torch

        return model_for(self.config, self.folder, self.asking)

    @cached_property
    def items(self) -> list[Problem] | list[Trace]:
        """This shard's problems, or its traces where the config gives some."""
        keys = self.shared
        problems, traces, facts = self._select()
        if not keys.traces and keys.n and len(problems) < keys.n:
            log.warning("The task has only %d such problems, not n=%d.", len(problems), keys.n)
        self._check_problems(problems)
        if self.folder.is_growing and "problems" in self.folder.info:
            self._check_growth(problems)
            self.folder.info["problems"] = facts
        self.folder.claim("problems", facts, fixed=("contents", "traces"))
        if len(problems) < keys.num_shards:
            raise ProbesError(f"{len(problems)} problems can't fill {keys.num_shards} shards. Lower num_shards.")
        in_shard = problems[keys.shard :: keys.num_shards]
        names = {problem.id for problem in in_shard}
        return [trace for trace in traces if trace.problem.id in names] if keys.traces else in_shard

    def _select(self) -> _Selection:
        keys = self.shared
        if keys.depths == "auto" and (keys.traces or not isinstance(self.task, Generated)):
            raise ProbesError("depths=auto needs a task that generates problems. Leave depths unset.")
        depths = self._search() if keys.depths == "auto" else keys.depths
        if keys.traces:
            name = keys.traces.name
            traces = self._traces(keys.traces)
            problems = problems_of(traces)
            self._check_supply(problems, depths)
            problems = choose(problems, depths, keys.n or len(problems), keys.seed)
        else:
            name = self.config["task"]["code"].rpartition(".")[2].lower()
            traces = []
            problems = self.task.problems(depths, keys.n or self.config["experiment"]["n"], keys.seed)

        asked_or_shown = list(problems)
        for groups in {id(problem.examples): problem.examples for problem in problems}.values():
            for group in groups:
                asked_or_shown += group
        texts = [(problem.question, problem.answer, problem.depth, problem.solution) for problem in asked_or_shown]
        facts = {"name": name, "count": len(problems), "contents": digest(texts, [])}
        if traces:
            facts["traces"] = digest([_as_given(trace) for trace in traces])
        return _Selection(problems, traces, facts)

    def _check_problems(self, problems: list[Problem]) -> None:
        """Those that the run has traces of must be as they were."""
        held = {trace.problem.id: trace.problem for trace in self.folder.written}
        for problem in problems:
            changed = problem.id in held and difference(_as_posed(held[problem.id]), _as_posed(problem))
            if changed:
                raise ProbesError(
                    f"{self.folder.path} was made from something else of the same name: in problem {problem.id}, "
                    f"{changed}. Give another out."
                )

    def _check_growth(self, problems: list[Problem]) -> None:
        """The run's own problems must be as they were, and all among the new ones."""
        assert self.folder.earlier
        grown = ("n", "depths", "modes")
        config = self.config | {key: value for key, value in self.folder.earlier["config"].items() if key in grown}
        as_it_was = Job(config, self.folder)
        as_it_was.take_up_plan()
        earlier = as_it_was._select()
        self.folder.claim("problems", earlier.facts, fixed=("contents", "traces"))
        dropped = {problem.id for problem in earlier.problems} - {problem.id for problem in problems}
        if dropped:
            raise ProbesError(
                f"{self.folder.path} holds another run, and these settings leave out {len(dropped)} of its "
                f"{len(earlier.problems)} problems: n is {as_it_was.shared.n} there, and depths "
                f"{as_it_was.shared.depths}. "
                "Give another out, or raise n and keep those depths."
            )

    def _check_supply(self, problems: list[Problem], depths: Sequence[int] | None) -> None:
        """Given traces can't be added to, so more of them than there are must not pass for all that was asked."""
        path, n = self.shared.traces, self.shared.n
        there = {problem.depth for problem in problems}
        missing = sorted(set(depths or ()) - there)
        if missing:
            listed = ", ".join(map(str, sorted(there - {None}))) or "none"  # type: ignore[type-var]
            raise ProbesError(
                f"{path} has no traces of depth {missing[0]}; its depths are {listed}. "
                "Change depths, or leave traces unset to ask anew."
            )
        supply = sum(depths is None or problem.depth in depths for problem in problems)
        if n and n > supply:
            raise ProbesError(
                f"{path} has traces of {supply} such problems, not n={n}. "
                "Leave n unset to use them all, or leave traces unset to ask anew."
            )
        if n and n < supply:
            log.warning("With traces, n counts problems in all: using %d of the %d in %s.", n, supply, path)

    def claim_files(self) -> None:
        """Refuse the folder if a mode, the notes or the bibliography has been rewritten under the same name."""
        folders = [self.asking.templates, Path(str(self.config["model"]["name"])) / "modes"]
        paths = [path for folder in folders if folder for path in sorted(folder.glob("*.yaml"))]
        paths += [
            Path(str(name))
            for name in (self.asking.options.get("notes"), *map(self.options.get, ("bibliography", "text")))
            if name
        ]
        hashes = {path.name: digest(read_text(path)) for path in paths}
        recorded = self.folder.info.get("files", {})
        # A run may grow by a new file of a new mode. Any other new file may replace a mode that the run has used.
        added_modes = set(self.shared.modes or ()) - self._earlier_modes() if self.folder.is_growing else set()
        checked = [name for name in hashes if Path(name).stem not in added_modes]
        if "files" in self.folder.info:
            self.folder.info["files"] = dict.fromkeys(checked) | recorded
        self.folder.claim("files", hashes, fixed=(*checked, *recorded))

    def _earlier_modes(self) -> set[str]:
        assert self.folder.earlier
        earlier = Run(self.folder.path, self.folder.earlier, {})
        return set(earlier.config.get("modes") or (trace.mode for trace in earlier.traces))

    def verify(self) -> None:
        """Refuse a finished folder if its problems or weights have changed under the same name."""
        if "problems" in self.folder.info and self.shared.depths != "auto":
            _ = self.items
        if "model" in self.folder.info:
            _ = self.model

    def _search(self) -> list[int]:
        from probes.analysis.depth.search import search_depths

        return search_depths(self.model, self.task, (self.shared.modes or ["direct"])[0], self.asking, self.folder)

    def analyze(self, analysis: Analysis, **options: Any) -> Result:
        """Run one analysis on this job's problems or traces, and say who wrote those."""
        # The options and problems come before the model, since bad ones are quicker to find.
        analysis.options(**options)
        items = self.items
        has_model = analysis.needs_model or self.config["model"]["name"] is not None
        if not has_model and self.shared.num_shards > 1:
            raise ProbesError("With no model there is no long work to share out. Leave num_shards at 1.")
        model = self.model if has_model else None
        shared: dict[str, Any] = {"modes": self.shared.modes, "asking": self.asking, "store": self.folder}
        if self.config.get("conditions"):
            return analysis(model, items, conditions=self.config["conditions"], **shared, **options)
        author = self._source and self._source.info.get("model")
        server = self._server_of(author, model) if model and author else None
        readings = analysis.measure(model, items, supply=self.supply, **shared, **options)

        if server:
            readings.facts["server"] = server
        elif model and author and not self._is_our_model(author):
            readings.facts["given_traces"] = {"author": author["name"], "scorer": model.name}
        elif model and self.shared.traces and not self._source:
            readings.facts["given_traces"] = {"author": None, "scorer": model.name}
        return analysis.publish(readings)

    def _is_our_model(self, author: dict[str, Any]) -> bool:
        ours = self.folder.info["model"]
        return all(author[key] == ours.get(key) for key in ("fingerprint", "config", "tokenizer") if key in author)

    def _server_of(self, author: dict[str, Any], model: "Model") -> dict[str, Any] | None:
        """The server that wrote the given traces, if it held this model."""
        from probes.engine.remote.agreement import agreement

        server = author.get("server")
        if not server or "sample" not in server:
            return server if self._is_our_model(author) else None
        is_quantised = server["quantised"] or self.config["model"]["server_quantised"]
        try:
            found = agreement(model, server["sample"], server["name"], is_quantised)
        except ProbesError:
            if author["name"] == model.name:
                raise
            return None  # the user means to score one model's traces with another
        return {"kind": server["kind"], "name": server["name"], "agreement": found}

    @cached_property
    def _source(self) -> Run | None:
        """The run that `traces` names, if it names one."""
        path = self.shared.traces
        folder = path.parent if path and path.name == "traces.jsonl" and (path.parent / "run.json").exists() else path
        return load_run(folder) if folder and folder.is_dir() else None

    def _traces(self, path: Path) -> list[Trace]:
        if self._source is None:
            return read_traces(path, **{key: self.config["task"].get(key) for key in TRACE_KEYS})
        theirs, ours = (flatten(config["asking"], "asking") for config in (self._source.config, self.config))
        temperatures = (theirs["asking.temperature"], ours["asking.temperature"])
        if temperatures == (0, None):  # greedy traces are continued greedily, thoughts too
            self.asking = replace(self.asking, temperature=0.0)
            ours["asking.temperature"] = 0
        elif temperatures == (None, 0) and not any(trace.opened for trace in self._source.traces):
            theirs["asking.temperature"] = 0
        if changed := difference(theirs, ours):
            raise ProbesError(f"The traces in {path} were asked another way: {changed}. Give the same settings.")
        if not self._source.traces:
            raise ProbesError(f"The run {path} has no traces yet. Finish it first.")
        traces = [regraded(trace) for trace in self._source.traces]
        if count := changed_verdicts(self._source.traces, traces):
            self.folder.tell_once(log.warning, f"{path} is graded again: {count} of {len(traces)} verdicts changed.")
        return traces


def _as_given(trace: Trace) -> list[Any]:
    """Without what our grader makes of it."""
    logged = {key: trace.source.get(key) for key in ("prompt", "messages", "logprobs", "correct")}
    return [trace.mode, trace.id, trace.text, trace.ids, trace.stop, logged]


def _as_posed(problem: Problem) -> dict[str, Any]:
    posed = {
        name: getattr(problem, name) for name in ("question", "answer", "accepted", "choices", "solution", "depth")
    }
    return posed | {"twin": problem.twin and problem.twin.question}
