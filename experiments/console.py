"""What a run shows in the terminal."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from probes.analysis.planning import JobPlan
from probes.analysis.words import provenance
from probes.records import Result
from probes.runs.run import Run

_out = Console(markup=False, highlight=False, soft_wrap=True, emoji=False)
errors = Console(markup=False, highlight=False, soft_wrap=True, emoji=False, stderr=True)


def say(text: str) -> None:
    """On standard output."""
    _out.print(text)


def complain(text: str) -> None:
    """On standard error."""
    errors.print(f"error: {text}", style="red")


def show(result: Result) -> None:
    """A result's findings. One that has an answer leaves them to the report, and is heard in the summary."""
    if "answer" in result.summary:
        return
    _out.print(f"\n{result.name.capitalize()}", style="bold")
    for finding in result.findings:
        _out.print(f"- {finding}")


def show_plan(plan: JobPlan) -> None:
    """What the pilot saw, and each stage with its time."""
    total = f"about {clock(sum(plan.seconds))} on this machine"
    _out.print(f"\nPlan: {total}{', and the time that the server takes' if plan.on_server else ''}", style="bold")
    for mode, seen in plan.pilot.items():
        _out.print(f"  The pilot in {mode}: {seen.accuracy:.0%} right, {seen.output_tokens:,.0f} tokens a trace.")
    for stage, seconds in zip(plan.stages, plan.seconds, strict=True):
        _out.print(f"  {clock(seconds):>7}  {stage.what}")
    _out.print()


def clock(seconds: float) -> str:
    """A span of time, in the unit that suits it."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def show_summary(run: Run, report: Path) -> None:
    """What the report opens with, and where it is."""
    from probes.report.summary import summary_of

    summary = summary_of(run)
    _out.print(f"\nSummary: {summary.setting}", style="bold")
    for sentence in _provenance(run):
        _out.print(sentence)
    for answer in summary.answers:
        _out.print(f"- {answer.question} {answer.sentence}")
        if answer.command:
            _out.print(f"    {answer.command}")
    for warning in summary.warnings:
        _out.print(f"! {warning.text}", style="yellow")
        if warning.remedy:
            _out.print(f"    {warning.remedy}")
    _out.print(f"\nReport: {report}")


def _provenance(run: Run) -> list[str]:
    """Who wrote the traces, for the results whose findings were not shown."""
    sentences: list[str] = []
    for name, recorded in run.info["readings"].items():
        if "answer" in run.summary[name]:
            sentences += provenance(recorded["facts"], {})
    return list(dict.fromkeys(sentences))


def show_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """With every cell as plain text."""
    table = Table(*(Column(Text(heading), overflow="fold") for heading in headings), box=None)
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=None if _out.is_terminal else 240).print(table)


class Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """A warning stands out, and other notes are dim."""
        errors.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else "dim")
