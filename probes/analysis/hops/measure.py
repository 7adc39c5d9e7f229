"""Find the depth that holds and the next one. Map the hops of both, and try to rescue the failures of the second."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, product

import numpy as np
import pandas as pd

from probes.analysis.common import FEWEST, accuracy, by_depth, chance, is_held_out, require_gold
from probes.analysis.tidy import about, stacked
from probes.analysis.twins import check_twins_line_up, located
from probes.modes.asker import Asker
from probes.records import ProbesError, Problem, Readings, Trace
from probes.records.problem import STATED
from probes.stats.limit import halfway

from . import HopsOptions
from .measure_knockout import knock_out_lines
from .measure_patching import count_hops, map_hops, map_middle
from .measure_probes import AT_THE_ANSWER, ProbeSite, probe_hops
from .measure_rescue import Outcome, rescue, unedited
from .stated import StatedMiddle, stated_middle
from .terms import ANSWERING, LAST_STATEMENT, MIDDLE_STEP

_CHOOSING_SHARE = 0.4
"""Failures that layers are chosen on, for each one that they are scored on."""
_DRAWN_A_FAILURE = 10
_PROBED_A_FAILURE = 2.5
_AT_ONCE = 48
_MOST_TOKENS_PROBED = 24
_ANSWERING_UNEDITED = "Finding solved and failed problems"


def measure(asker: Asker, modes: Sequence[str] | None, options: HopsOptions) -> Readings:
    """Where one pass holds, only solved problems are patched and probed. Where it fails, all are patched, and only
    the failures are probed."""
    one_pass, with_steps = _modes(asker, modes)
    twinned = [(problem, twin) for problem in asker.problems if (twin := problem.twin_at(1))]
    check_twins_line_up(asker, one_pass, twinned)
    traces = asker.ask(one_pass)
    reported = list(asker.made.values())
    # Which depths are measured depends on the accuracy over all problems.
    asker.store.pool()
    groups = {depth: of_depth for depth, of_depth in by_depth(traces).items() if depth}
    working, failing = _depths(groups)
    n_layers = asker.model.n_layers
    layers = sorted(set(np.linspace(0, n_layers - 1, options.layers).round().astype(int).tolist()))
    most = options.causal_n

    tables: dict[str, list[pd.DataFrame]] = {"maps": [], "middle": [], "knockouts": [], "probes": []}
    for depth in filter(None, (working, failing)):
        chosen = [trace.problem for trace in groups[depth] if not trace.sample and (trace.correct or depth == failing)]
        tables["maps"].append(map_hops(asker, one_pass, chosen, layers, most, both_right=depth == working))
        tables["middle"].append(map_middle(asker, one_pass, chosen, layers, most))
        tables["knockouts"].append(knock_out_lines(asker, one_pass, chosen[:most]))
    if with_steps:  # writing is compared on the deeper problems, which it is there to solve
        deepest = [trace.problem for trace in groups[failing or working or min(groups)] if not trace.sample]
        tables["maps"].append(map_hops(asker, with_steps, deepest, layers, most, both_right=False))

    n_probed = round(_PROBED_A_FAILURE * options.rescue_n)
    deeper = _problems_at(asker, failing, options) if failing else []
    shallower = _problems_at(asker, working, options) if working else _one_step_twins(deeper[:n_probed])
    solved = _answered(asker, one_pass, shallower[:n_probed], right=True, most=n_probed)
    failed = _answered(asker, one_pass, deeper, right=False, most=n_probed)
    of_solved = _probe(asker, one_pass, solved, [AT_THE_ANSWER, *_sites(asker, one_pass, solved if working else [])])
    is_control = of_solved.get("hop", pd.Series(dtype=int)) == AT_THE_ANSWER.hop
    tables["control"] = [of_solved[is_control]]
    tables["probes"] += [of_solved[~is_control], _probe(asker, one_pass, failed, _sites(asker, one_pass, failed))]

    failures = _failures(asker, one_pass, deeper, options.rescue_n)
    tables["rescues"] = [rescue(asker, [case for case, _ in failures], layers)]
    tables["failures"] = [_failure_rows(failures)]
    tables["answers"] = [about(traces).assign(right=[bool(trace.correct) for trace in traces])]
    facts = {
        "one_pass": one_pass,
        "with_steps": with_steps,
        "working": working,
        "failing": failing,
        "n_layers": n_layers,
        "can_state": bool(_one_step_twins(deeper[:FEWEST])),
    }
    return Readings({name: stacked(parts) for name, parts in tables.items()}, facts, reported)


def _modes(asker: Asker, modes: Sequence[str] | None) -> tuple[str, str | None]:
    if asker.given:
        raise ProbesError("hops writes twins of each problem, which traces don't give. Give a task, or problems.")
    require_gold(asker.problems, "Hops need")
    if not all(problem.steps and problem.depth for problem in asker.problems):
        raise ProbesError(
            "These problems don't say where their hops are stated. Use a task such as task=permutation, or write your "
            "own as a probes.HopTask."
        )
    chosen = asker.modes(modes, ("direct", "think"))
    one_pass = [mode for mode in chosen if asker.mode(mode).one_pass]
    with_steps = [mode for mode in chosen if asker.mode(mode).steps == "worked" and not asker.mode(mode).thinking]
    if len(one_pass) != 1 or len(with_steps) > 1 or len(one_pass + with_steps) < len(chosen):
        raise ProbesError("hops takes one one-pass mode, and at most one of worked steps. Give modes=[direct,think].")
    return one_pass[0], with_steps[0] if with_steps else None


def _depths(groups: dict[int, list[Trace]]) -> tuple[int | None, int | None]:
    """The deepest depth up to which accuracy holds, halfway from chance to 100%, and the next tested one."""
    bar = halfway(chance([trace.problem for trace in chain(*groups.values())]))
    working = None
    for depth, traces in groups.items():
        if accuracy(traces).value < bar:
            return working, depth
        working = depth
    return working, None


def _problems_at(asker: Asker, depth: int, options: HopsOptions) -> list[Problem]:
    """Each question once. A job's task makes as many as the probes and rescues need; otherwise they are those given."""
    task = asker.supply.task
    problems = [problem for problem in asker.problems if problem.depth == depth]
    if task:
        problems = task.problems([depth], _DRAWN_A_FAILURE * options.rescue_n, asker.asking.seed, "hops")
    by_question: dict[str, Problem] = {}
    for problem in problems:
        by_question.setdefault(problem.question, problem)
    return list(by_question.values())


def _one_step_twins(problems: list[Problem]) -> list[Problem]:
    twins = (problem.twin_at(len(problem.chain()) - 1, STATED) for problem in problems)
    return [twin for twin in twins if twin]


def _answered(asker: Asker, mode: str, problems: list[Problem], *, right: bool, most: int) -> list[Problem]:
    """The first problems that the model gets right, or else wrong."""
    found: list[Problem] = []
    waiting = iter(problems)
    while len(found) < most and (batch := list(islice(waiting, _AT_ONCE))):
        answered = unedited(asker, _ANSWERING_UNEDITED, [asker.reference(mode, problem) for problem in batch])
        found += [problem for problem, outcome in zip(batch, answered, strict=True) if outcome.right == right]
    return found[:most]


def _cases(asker: Asker, mode: str, problems: list[Problem]) -> Iterator[StatedMiddle]:
    return filter(None, (stated_middle(asker, mode, problem) for problem in problems))


def _failures(asker: Asker, mode: str, problems: list[Problem], n: int) -> list[tuple[StatedMiddle, Outcome]]:
    """The first `n` held-out problems that the model gets wrong, and some of the other half."""
    failures = []
    for held_out, wanted in ((False, max(FEWEST, round(_CHOOSING_SHARE * n))), (True, n)):
        cases = _cases(asker, mode, [problem for problem in problems if is_held_out(problem) == held_out])
        found: list[tuple[StatedMiddle, Outcome]] = []
        while len(found) < wanted and (batch := list(islice(cases, min(_AT_ONCE, wanted)))):
            answered = unedited(asker, _ANSWERING_UNEDITED, [case.own for case in batch])
            found += [(case, outcome) for case, outcome in zip(batch, answered, strict=True) if not outcome.right]
        failures += found[:wanted]
    return failures


def _failure_rows(failures: list[tuple[StatedMiddle, Outcome]]) -> pd.DataFrame:
    """What a report needs to show a case, and how many answers a guess has to choose from."""
    problems = [case.own.problem for case, _ in failures]
    return about([case.own for case, _ in failures]).assign(
        question=[problem.question for problem in problems],
        stated_question=[case.stated.problem.question for case, _ in failures],
        gold=[problem.answer for problem in problems],
        said=[outcome.said for _, outcome in failures],
        choices=[len(problem.choices) for problem in problems],
    )


def _probe(asker: Asker, mode: str, problems: list[Problem], sites: list[ProbeSite]) -> pd.DataFrame:
    return probe_hops(asker, mode, problems, sites, "resid_pre", list(range(asker.model.n_layers)))


def _sites(asker: Asker, mode: str, problems: list[Problem]) -> list[ProbeSite]:
    """For each hop's value, at the end of every statement and at the answering position. The middle value is also
    looked for at each token from the end of its step on."""
    model = asker.model
    hops = range(1, count_hops(problems) + 1)
    places = {f"statement {hop}": f"end of statement {hop}" for hop in hops} | {ANSWERING: ANSWERING}
    sites = [ProbeSite(hop, place, places[place]) for hop, place in product(hops, places)]
    cases = list(_cases(asker, mode, problems))
    steps = {case.own.id: case.step for case in cases}

    def after_step(offset: int, trace: Trace) -> list[int]:
        """The step's last token but one is its own last, and the last one ends it."""
        if trace.id not in steps:
            return []
        position = max(steps[trace.id].start, steps[trace.id].stop - 2) + offset
        return [position] if position < located(model, trace, ANSWERING)[0] else []

    def in_last_statement(offset: int, trace: Trace) -> list[int]:
        statement = located(model, trace, f"statement {hops[-1]}")[offset : offset + 1]
        return [position for position in statement if trace.id in steps and position >= steps[trace.id].stop]

    for offset in range(_MOST_TOKENS_PROBED if steps else 0):
        place = f"{MIDDLE_STEP} + {offset}" if offset else MIDDLE_STEP
        sites.append(ProbeSite(hops[-1] - 1, place, partial(after_step, offset)))
    # Other lines may stand between the two steps, and then no one offset from the first lands on the second.
    if any(start > case.step.stop for case in cases for start in in_last_statement(0, case.own)):
        for offset in range(_MOST_TOKENS_PROBED):
            sites.append(ProbeSite(hops[-1] - 1, f"{LAST_STATEMENT} + {offset}", partial(in_last_statement, offset)))
    return sites
