"""Plan a job before its long work: settle its problems, list its stages, and estimate their time."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from probes import Reader, replay
from probes.analysis.common import grouped, require_gold
from probes.analysis.planning import JobPlan, Needs, Pilot, Stage, reasoning_mode
from probes.analysis.words import listed
from probes.engine.model.model import Model
from probes.methods import token_logprob
from probes.modes.asker import Asker
from probes.modes.asking import Asking
from probes.records import Problem, Trace, seeded

from .job import Job, Parts, StopsAtPlan
from .sizing import PILOT_N, TaskPilot, choose_problems, summed_up

_TIMED_TOKENS = 256
_TIMED_ROWS = 32
_WRITING_OVERHEAD = 1.5
"""A step also attends to its KV cache, and a batch is not full to its end."""


def plan_job(job: Job, parts: Parts, modes: Sequence[str] | None = None) -> None:
    """Run the pilot and show the plan. What is chosen is kept in the run folder, and is never chosen again. `modes` are
    taken if the user has given none."""
    is_new = "problems" not in job.folder.info
    job.show_plan(_plan(job, parts, modes))
    if job.given.plan:
        if is_new:  # nothing has been asked of them, so the user is still free to choose others
            job.folder.info.pop("plan", None)
            job.folder.info.pop("problems")
        raise StopsAtPlan


def _plan(job: Job, parts: Parts, modes: Sequence[str] | None) -> JobPlan:
    plans = [analysis.stage("plan") for analysis in parts]
    first, *_ = parts

    def asker_of(items: Sequence[Problem | Trace], asking: Asking) -> Asker:
        return first.asker(job.model, items, asking, job.folder, job.supply)

    needs = _needs(parts)
    is_open = not (job.given.traces or {"plan", "problems"} & set(job.folder.info))
    if is_open:
        job.keep_plan(_choose(job, TaskPilot(job.task, job.asking, asker_of), needs, plans[0].MODES, modes))
    asker = asker_of(job.items, job.asking)
    _check_golds(asker.problems, needs)
    asked = asker.modes(job.shared.modes, plans[0].MODES)
    pilot = _pilot(job, asker, asked)

    stages = [] if asker.given else [_asking(asker, mode, pilot) for mode in asked]
    for analysis, options in parts.items():
        own = analysis.asker(job.model, job.items, job.asking, job.folder, job.supply)
        stages += analysis.stage("plan").stages(own, job.shared.modes, analysis.options(**options), pilot)
    to_read, to_write = _seconds_a_token(job.model, asker.prompt(asked[0], asker.problems[0]).trace)
    on_server = bool(job.model.server)
    seconds = [stage.read * to_read + (0 if on_server else stage.written * to_write) for stage in stages]
    return JobPlan(pilot, stages, seconds, on_server)


def _needs(parts: Parts) -> Needs:
    """The most that any of these analyses needs of each kind."""
    each = []
    for analysis, options in parts.items():
        plan = analysis.stage("plan")
        each.append(plan.needs(analysis.options(**options)) if hasattr(plan, "needs") else plan.NEEDS)
    return Needs(
        right=max(needs.right for needs in each),
        wrong=max(needs.wrong for needs in each),
        of_each=max(needs.of_each for needs in each),
        problems=max(needs.problems for needs in each),
        gold=any(needs.gold for needs in each),
    )


def _check_golds(problems: Sequence[Problem], needs: Needs) -> None:
    if needs.gold:
        require_gold(problems, "Accuracy needs")


def _choose(
    job: Job, pilot: TaskPilot, needs: Needs, usual: Sequence[str], modes: Sequence[str] | None
) -> dict[str, Any]:
    given = job.given
    chosen: dict[str, Any] = {"modes": list(modes)} if modes and not given.modes else {}
    if given.n or given.depths == "auto" or not needs.right:
        return chosen
    problems = pilot.problems(given.depths)
    _check_golds(problems, needs)
    asker = pilot.asker_of(problems, job.asking)
    mode = reasoning_mode(asker, asker.modes(given.modes or modes, usual, announce=False))
    return chosen | choose_problems(pilot, mode, needs, given.depths, job.config["experiment"]["n"])


def _pilot(job: Job, asker: Asker, modes: Sequence[str]) -> Pilot:
    """Traces that are there already serve as one, and so do those of a job that is hardly larger than a pilot."""
    held = asker.given or grouped(job.folder.written, lambda trace: trace.mode)
    is_small = len(asker.problems) <= 2 * PILOT_N or job.shared.depths == "auto"
    pilot = {}
    for mode in modes:
        if mode in held:
            traces = held[mode]
        elif is_small:
            traces = asker.ask(mode)
        else:
            of_task = TaskPilot(job.task, job.asking, lambda items, asking: Asker(job.model, items, asking, job.folder))
            traces = of_task.ask(mode, job.shared.depths)  # type: ignore[arg-type]
        pilot[mode] = summed_up(traces)
    return pilot


def _asking(asker: Asker, mode: str, pilot: Pilot) -> Stage:
    samples = asker.samples(mode)
    count = len(asker.problems) * samples
    what = f"Ask {len(asker.problems):,} problems in {mode}"
    depths = sorted({problem.depth for problem in asker.problems if problem.depth})
    if depths:
        what += f", at depth{'s' if depths[1:] else ''} {listed(depths)}"
    if samples > 1:
        what += f", {samples} times each"
    return Stage(what, read=count * pilot[mode].question_tokens, written=count * pilot[mode].output_tokens)


def _seconds_a_token(model: Model, like: Trace) -> tuple[float, float]:
    """To read one in bulk, and to write one. A pass of one token for each row of a batch stands for a step."""

    def timed(count: int) -> float:
        rng = seeded("pace", count)
        ids = [rng.choice(like.prompt_ids) for _ in range(min(count, model.context - 1))]
        trace = replace(like, prompt_ids=like.prompt_ids[:1], start=1).with_output(ids)
        began = time.perf_counter()
        replay(model, [trace], [Reader("logits", token_logprob, positions="predicting")])
        return (time.perf_counter() - began) / len(ids)

    timed(_TIMED_ROWS)  # the first pass sets up what later ones use
    return timed(model.work_scale * _TIMED_TOKENS), _WRITING_OVERHEAD * timed(model.work_scale * _TIMED_ROWS)
