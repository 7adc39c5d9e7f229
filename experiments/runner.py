"""Run one job, and show it in the terminal."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from probes.analysis.registry import Analysis
from probes.jobs.running import carry_out, default_out
from probes.jobs.schema import refuse_idle_settings
from probes.records import ProbesError
from probes.records.errors import resolve
from probes.runs.folder import RunFolder

from .console import say, show, show_plan, show_summary
from .meter import Meter


def run(config: dict[str, Any], command: str) -> None:
    """An experiment that has `runs` works on other runs' folders; any other is carried out in a folder of its own."""
    refuse_idle_settings(config, command)
    experiment = resolve(config["experiment"]["code"])
    if config.get("conditions") and (not isinstance(experiment, Analysis) or config["num_shards"] > 1):
        raise ProbesError("conditions needs one analysis and no shards. Give one, such as experiment=depth.")
    if "runs" in config:
        experiment(config)
    else:
        run_in(RunFolder(Path(str(config["out"] or default_out(config))).expanduser(), config, command))


def run_in(folder: RunFolder, shards: Iterable[Path] = ()) -> None:
    """With a meter of its progress, each result as it comes, and the summary."""
    meter = Meter()
    folder.progress = meter.progress  # type: ignore[method-assign]
    folder.writing = meter.writing  # type: ignore[method-assign]
    try:
        finished = carry_out(folder, show, shards, show_plan)
    finally:
        meter.close()
    if finished.complete:
        show_summary(finished, folder.path / "report.html")
    elif finished.config.get("plan"):
        say("Leave out plan=true to carry it out. The pilot is not asked again.")
    else:
        shard = finished.config["shard"]
        say(f"Shard {shard} is done. When all are: probes experiment=merge 'runs=[{folder.path},...]'")
