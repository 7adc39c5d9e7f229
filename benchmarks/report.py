"""python -m benchmarks.report RUN: the size of a report of 500 long thoughts, and the time that it takes to open.

Each thought is four of the run's own, end to end, with their measured tokens.
"""

import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

import probes
from probes.report.page import write_report
from probes.runs.run import Run

THOUGHTS = 500
JOINED = 4


def with_long_thoughts(run: Run) -> Run:
    """The same results, with other traces for the viewer."""
    tables = run.results["entropy"].tables
    thoughts = [trace for trace in run.traces if trace.thought_end]
    of_mode = {name: tables[name][tables[name]["mode"] == thoughts[0].mode] for name in ("tokens", "steps")}
    by_id = {name: dict(list(table.groupby("id"))) for name, table in of_mode.items()}
    rng = np.random.default_rng(0)
    traces = []
    rows: dict[str, list[pd.DataFrame]] = {"tokens": [], "steps": []}
    for number in range(THOUGHTS):
        parts = [thoughts[index] for index in rng.choice(len(thoughts), JOINED, replace=False)]
        ids = tuple(token for part in parts for token in part.output_ids)
        text = "".join(part.text for part in parts)
        traces.append(replace(parts[0], id=f"long-{number}", text=text, output_ids=ids, token_lengths=()))
        steps_before = 0
        for part in parts:
            for name, listed in rows.items():
                own = by_id[name][part.id]
                listed.append(own.assign(id=f"long-{number}", step=own["step"] + steps_before))
            steps_before += len(by_id["steps"][part.id])
    assert run.readings  # they name the run's own traces, and so are read first
    run.traces = traces
    tables.update({name: pd.concat(listed, ignore_index=True) for name, listed in rows.items()})
    return run


def seconds_to_open(report: Path) -> float:
    """Until the list and the first trace are drawn: the median of three."""
    times = []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(3):
            page = browser.new_page()
            start = time.perf_counter()
            page.goto(report.as_uri())
            page.wait_for_selector("#viewer[data-address]")
            times.append(time.perf_counter() - start)
    return float(np.median(times))


def main(folder: str) -> None:
    run = with_long_thoughts(probes.conclude_run(folder))
    with tempfile.TemporaryDirectory() as scratch:
        report = write_report(run, Path(scratch))
        tokens = len(run.tables["tokens"])
        print(f"{tokens:,} tokens: {report.stat().st_size / 1e6:.1f} MB, open in {seconds_to_open(report):.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
