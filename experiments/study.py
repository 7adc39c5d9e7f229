"""Depth, heads, layers and entropy on the same traces: each one's answer, without the costlier extras that it has when
run alone."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from probes.analysis import Analysis, depth, entropy, heads, layers, samples
from probes.jobs.job import Job
from probes.records import AwaitsMerge, Result

_PARTS: dict[Analysis, dict[str, Any]] = {
    depth.ANALYSIS: {"controls": False, "routing": False},
    heads.ANALYSIS: {"controls": False},
    layers.ANALYSIS: {"controls": False, "leaders": 12, "reach": 384},
    entropy.ANALYSIS: {"controls": False, "settle": True, "forced_n": 24},
}


def run(job: Job) -> Iterator[Result]:
    """`experiment=study`. A model that has a thinking block is asked with it on."""
    if job.config["model"]["name"] is None:
        yield from _without_model(job)
        return
    parts = {analysis: options | _given(job, analysis) for analysis, options in _PARTS.items()}
    job.check(parts)
    from probes.jobs.planning import plan_job  # it imports torch

    with job.model.sharing():
        plan_job(job, parts, modes=["direct", "native"] if job.model.vocabulary.thinking else None)
        _replay_once(job, parts)
        for analysis, options in parts.items():
            with suppress(AwaitsMerge):  # a shard still does its share of the later parts
                yield job.analyze(analysis, **options)
    job.folder.pool()


def _without_model(job: Job) -> Iterator[Result]:
    """What a log tells by itself."""
    result = job.analyze(samples.ANALYSIS)
    yield result
    if any(trace.source.get("logprobs") for trace in result.traces):
        yield job.analyze(entropy.ANALYSIS)


def _given(job: Job, analysis: Analysis) -> dict[str, Any]:
    return {key: value for key, value in job.config.get(analysis.name, {}).items() if value is not None}


def _replay_once(job: Job, parts: dict[Analysis, dict[str, Any]]) -> None:
    """Serve every analysis's readers in one replay of each trace. Each then finds its readings in the store."""
    from probes.analysis.replays import read

    requests = []
    for analysis, options in parts.items():
        asker = analysis.asker(job.model, job.items, job.asking, job.folder, job.supply)
        with suppress(AwaitsMerge):
            requests += analysis.requests(asker, job.shared.modes, **options)
    read(asker, "Taking readings", requests)
