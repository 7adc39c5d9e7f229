"""Conclude and draw one run again, or compare many. No model is loaded."""

from pathlib import Path
from typing import Any

from probes.jobs.running import default_out
from probes.records import ProbesError
from probes.report.comparison import verdicts
from probes.report.page import write_comparison, write_report
from probes.report.tables import readable
from probes.runs.comparing import compare_runs
from probes.runs.concluding import conclude_run
from probes.runs.run import Run, run_folders

from .console import say, show, show_summary, show_table


def run(config: dict[str, Any]) -> None:
    """One run is rewritten in its own folder, unless there is another `out`."""
    folders = run_folders(config["runs"])
    out = Path(str(config["out"])).expanduser() if config["out"] else None
    in_place = len(folders) == 1 and (out is None or out.resolve() == folders[0].resolve())
    if out and not in_place and (out / "run.json").exists():
        raise ProbesError(f"{out} holds a run, whose report this would replace. Give another out.")
    if len(folders) > 1:
        show_comparison([conclude_run(folder) for folder in folders], out or default_out(config))
        return
    again = conclude_run(folders[0], in_place=in_place)
    for result in again.results.values():
        show(result)
    show_summary(again, write_report(again, out))


def show_comparison(runs: list[Run], out: Path) -> None:
    """Write it in `out`, and print its table."""
    result = compare_runs(runs)
    page = write_comparison(result, out)
    for verdict in verdicts(result):
        say(f"{verdict.question} {verdict.sentence}")
    show(result)
    show_table(*readable(result.tables["comparison"], []))
    say(f"\nReport: {page}")
