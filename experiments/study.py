"""Depth, heads, layers and entropy on the same traces, without the costlier controls that each has when run alone."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from probes.analysis import Analysis, depth, entropy, heads, layers
from probes.jobs.job import Job
from probes.records import AwaitsMerge, Result

_PARTS: dict[Analysis, dict[str, Any]] = {
    depth.ANALYSIS: {"wordings": 3, "routing": False, "controls": False},
    heads.ANALYSIS: {"controls": False},
    layers.ANALYSIS: {"controls": False, "causal_n": 8, "reach": 512},
    entropy.ANALYSIS: {"controls": False, "settle": True},
}


def run(job: Job) -> Iterator[Result]:
    """`experiment=study`."""
    _ = job.items  # before the model, since bad problems are quicker to find
    with job.model.sharing():
        _replay_once(job)
        for analysis, options in _PARTS.items():
            with suppress(AwaitsMerge):  # a shard still does its share of the later parts
                yield job.analyze(analysis, **options)
    job.folder.pool()


def _replay_once(job: Job) -> None:
    """Serve every analysis's readers in one replay of each trace. Each then finds its readings in the store."""
    from probes.analysis.replays import read

    requests = []
    for analysis, options in _PARTS.items():
        asker = analysis.asker(job.model, job.items, job.asking, job.folder, job.supply)
        with suppress(AwaitsMerge):
            requests += analysis.requests(asker, job.shared.modes, **options)
    read(asker, "Taking readings", requests)
