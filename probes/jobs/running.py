"""Carry out one job in its folder, from its config to its report."""

import logging
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from probes.analysis import samples
from probes.analysis.registry import Analysis
from probes.records import AwaitsMerge, ProbesError, Result, digest
from probes.records.errors import resolve
from probes.runs.concluding import rewrite
from probes.runs.disk import write_json
from probes.runs.folder import RunFolder
from probes.runs.migration import naming_settings
from probes.runs.run import Run, load_run

from .job import Job, ShowPlan, StopsAtPlan
from .schema import makes_its_model

log = logging.getLogger(__name__)

Show = Callable[[Result], None]


def slug(text: object) -> str:
    """As part of a file's name."""
    return re.sub(r"[^\w.]+", "-", str(text)).strip("-.")


def default_out(config: dict[str, Any]) -> Path:
    """The same settings give the same folder, so the same command resumes."""
    name = config["experiment"]["name"]
    model = [] if "runs" in config or makes_its_model(config) else [Path(str(config["model"]["name"])).name.lower()]
    return Path("outputs", slug("-".join([name, *model, digest(naming_settings(config))[:6]])))


def carry_out(
    folder: RunFolder, show: Show = lambda _: None, shards: Iterable[Path] = (), show_plan: ShowPlan = lambda _: None
) -> Run:
    """The run of the folder's config. Each result goes to `show` as it comes, and the work of any `shards` becomes the
    folder's own. A shard's run is left incomplete, and so is one that stops at its plan."""
    job = Job(folder.info["config"], folder, show_plan)
    experiment = resolve(job.config["experiment"]["code"])
    if isinstance(experiment, Analysis):
        folder.info["code"] = experiment.stamp["source"]
    if job.given.plan and not _has_plan(job, experiment):
        raise ProbesError(
            "plan=true is for the study, depth, heads, layers and entropy, with a model and no conditions. "
            "For the cost of another job, give --fetch."
        )
    exports = isinstance(experiment, Analysis) and job.options.get("export") and job.given.num_shards == 1
    if exports:
        _check_export(job, experiment)
    run = _in_its_folder(job, experiment, show, shards)
    if exports and run.complete:
        experiment.export(job.model, run.results[experiment.name], job.options)
    return run


def _check_export(job: Job, analysis: Analysis) -> None:
    folder = Path(job.options["export"]).expanduser().resolve()
    if job.config.get("conditions") or job.folder.path.resolve().is_relative_to(folder):
        raise ProbesError("An export takes a folder of its own, and no conditions. Give another export, or out.")
    analysis.check_export(None, job.options)


def _in_its_folder(job: Job, experiment: Any, show: Show, shards: Iterable[Path]) -> Run:
    folder = job.folder
    with folder.opened():
        job.take_up_plan()
        job.claim_files()
        if _is_finished(folder):
            return _conclude_again(job, show)
        folder.copy_work(shards)
        try:
            for result in _results(job, experiment):
                _save_conditions(result, folder)
                folder.add(result)
                show(result)
        except StopsAtPlan:
            if folder.values:
                folder.write_info()
            return Run(folder.path, folder.info, {})
        except AwaitsMerge:
            folder.await_merge()
            return load_run(folder.path)
        from probes.report.page import write_report  # it imports matplotlib, which a refusal need not wait for

        folder.take_over()
        write_report(load_run(folder.path), finishing=True)
        folder.finish()
        return load_run(folder.path)


def _results(job: Job, experiment: Any) -> Iterable[Result]:
    """An experiment's code is an analysis, or a function that takes the job and yields results."""
    if not isinstance(experiment, Analysis):
        return experiment(job)
    if not _has_plan(job, experiment):
        results = [job.analyze(experiment, **job.options)]
        is_of_a_log = job.config["model"]["name"] is None and experiment is not samples.ANALYSIS
        return [*results, job.analyze(samples.ANALYSIS)] if is_of_a_log else results
    job.check({experiment: job.options})
    from .planning import plan_job  # it imports torch

    experiment.check_export(job.model, job.options)
    with job.model.sharing():
        plan_job(job, {experiment: job.options})
        return [job.analyze(experiment, **job.options)]


def _has_plan(job: Job, experiment: Any) -> bool:
    if job.config.get("conditions") or job.config["model"]["name"] is None:
        return False
    return experiment.has_plan if isinstance(experiment, Analysis) else job.name == "study"


def _save_conditions(result: Result, folder: RunFolder) -> None:
    if result.conditions:
        from probes.report.saving import save_conditions

        # Any that are there are of a command that was interrupted, and their traces are in this result.
        shutil.rmtree(folder.results_path / "conditions", ignore_errors=True)
        save_conditions(result, folder.results_path)


def _is_finished(folder: RunFolder) -> bool:
    """Whether there is nothing left to measure."""
    earlier = folder.earlier
    if not earlier:
        return False
    if "train" in earlier["config"] and any((folder.path / name).exists() for name in ("adapter", "model")):
        if not earlier["results"]:
            raise ProbesError(f"{folder.path} holds trained weights, which this would replace. Give another out.")
        return True  # its earlier steps' weights are gone, so it can't be measured again
    if not earlier["complete"]:
        return False
    if folder.is_growing:
        log.info("%s grows: only what it lacks is done.", folder.path)
        return False
    if earlier["code"] != folder.info["code"]:
        log.info("%s was measured by other code. It is measured again, on the traces that it has.", folder.path)
        return False
    return True


def _conclude_again(job: Job, show: Show) -> Run:
    """The code that concludes and draws may have changed since."""
    from probes.report.page import write_report

    job.verify()
    path = job.folder.path
    for condition in sorted(path.glob("conditions/*/run.json")):
        write_report(rewrite(condition.parent))
    finished = rewrite(path)
    write_report(finished, finishing=True)
    if not finished.complete:
        finished.info["complete"] = True
        write_json(path / "run.json", finished.info)
    for result in finished.results.values():
        show(result)
    log.info("This run was finished already.")
    return finished
