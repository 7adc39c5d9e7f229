"""Save raw activations, having first said how much room they will take."""

import shutil
from collections.abc import Iterator
from typing import Any

import pandas as pd
from pydantic import PositiveFloat

from probes.engine.hooks.readers import Reader
from probes.jobs.job import Job
from probes.methods.capturing import CaptureWriter, Precision, fill
from probes.modes.asker import Asker
from probes.records import ProbesError, Result, checked

from .console import say


def run(job: Job) -> Iterator[Result]:
    """`experiment=capture`."""
    yield capture(job, **job.options)


@checked
def capture(
    job: Job, sites: list[str], layers: list[int] | int | None, positions: Any, dtype: Precision, max_gb: PositiveFloat
) -> Result:
    """What `probes.capture` writes, in a folder for each site, if they all fit."""
    if job.shared.num_shards > 1:
        raise ProbesError("capture can't be sharded. Split it by seed or depths instead.")
    readers = {site: Reader(site, layers=layers, positions=positions) for site in sites}
    items = job.items
    asker = Asker(job.model, items, job.asking, job.folder)
    for reader in readers.values():
        reader.layers_in(job.model)
    traces = [trace for mode in asker.modes(job.shared.modes, ["think"]) for trace in asker.ask(mode)]

    # They wait here until all are there, so that those of two versions of our code are never mixed.
    waiting = job.folder.path / "work" / f"activations-{job.folder.code}"
    writers = [CaptureWriter(job.model, traces, reader, waiting / site, dtype) for site, reader in readers.items()]
    sizes = [writer.size / 1e9 for writer in writers]
    say(f"Capturing {', '.join(readers)} of {len(traces)} traces: {sum(sizes):.3g} GB.")
    free = shutil.disk_usage(job.folder.path).free / 1e9
    limits = {"capture.max_gb": max_gb} | ({} if waiting.exists() else {"the free disk": free})
    for name, limit in limits.items():
        if sum(sizes) > limit:
            raise ProbesError(
                f"{sum(sizes):.3g} GB is more than {name} ({limit:.3g} GB). Choose fewer capture.layers, "
                "capture.positions or problems."
            )

    job.folder.write_info()
    fill(writers, lambda done, under_way: job.folder.progress("Capturing", done, len(traces), under_way))
    job.folder.results_path.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(job.folder.results_path / "activations", ignore_errors=True)  # of a command that was interrupted
    waiting.rename(job.folder.results_path / "activations")

    table = pd.DataFrame({"site": list(readers), "folder": [f"activations/{site}" for site in readers], "gb": sizes})
    finding = (
        f"Saved {', '.join(readers)} for {len(traces)} traces in activations/ ({sum(sizes):.3g} GB). "
        "probes.load_capture opens each site's folder."
    )
    return Result("capture", [finding], {"gb": sum(sizes)}, {"activations": table}, traces)
