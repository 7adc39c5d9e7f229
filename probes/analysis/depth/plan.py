"""Which chains one pass is asked: the given ones with their twins, or chains that a pilot puts around the limit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from probes.analysis.planning import Needs, Pilot, Stage
from probes.modes.asker import Asker
from probes.records import Problem
from probes.tasks.chains import Arithmetic
from probes.tasks.task import ALONE, ANYWHERE, LAST, Generated

from . import DepthOptions
from .chains import CELL_N, DEEPEST, WHOLE
from .pilot import ChainPilot, usable_wordings
from .search import bracket, depths_that_fit

MODES = ("direct", "think")
NEEDS = Needs(gold=True)

_FAR_SHARE = 0.3
"""Of `cell_n`, for a cell that is clearly on one side of the limit."""
_ANSWER_TOKENS = 3


@dataclass(frozen=True)
class ChainPlan:
    asker: Asker
    problems: dict[str, list[Problem]]
    """This shard's, by form."""
    facts: dict[str, Any]
    """`planned` says whether a pilot chose the chains, `task` names their generator, `deepest` is the deepest that
    could have been asked, and `sized_by` is the setting that gives more of them."""


class _Cells(NamedTuple):
    near: set[int]
    """Depths at which the limit may lie."""
    far: set[int]
    compared: int | None
    """The length at which depth is told from length."""


def stages(asker: Asker, modes: Sequence[str] | None, options: DepthOptions, pilot: Pilot) -> list[Stage]:
    """All that `measure` will ask, but for the job's own problems in the first wording."""
    modes = asker.modes(modes, MODES, announce=False)
    one_pass = [mode for mode in modes if asker.mode(mode).one_pass]
    plan = plan_chains(asker, one_pass, options)
    chains = [problem for problems in plan.problems.values() for problem in problems]
    listed = []
    if chains:
        depths = ", ".join(map(str, sorted({problem.depth or 0 for problem in chains})))
        tokens = 0
        for mode in one_pass:
            for problem in chains:
                trace = plan.asker.prompt(mode, problem).trace
                tokens += len(trace.prompt_ids) - trace.start + _ANSWER_TOKENS
        what = f"Ask {len(chains):,} chains and shallow twins in one pass, at depths {depths}"
        # The margin reads each prompt again, and that of its twin.
        listed.append(Stage(what, read=tokens * (3 if options.controls else 1)))
    if options.controls:
        listed += _control_stages(asker, modes, options, pilot)
    return listed


def _control_stages(asker: Asker, modes: list[str], options: DepthOptions, pilot: Pilot) -> list[Stage]:
    listed = []
    for mode in modes:
        if mode not in pilot:
            continue
        count = len(asker.problems) * asker.samples(mode)
        read = count * pilot[mode].question_tokens
        if asker.mode(mode).one_pass:
            listed.append(Stage(f"Score the right answers in {mode}", read=2 * read))
        others = len(usable_wordings(asker, mode, options.wordings)) - 1
        if others and not asker.given:
            written = others * count * pilot[mode].output_tokens
            listed.append(Stage(f"Ask {mode} again in other words", read=others * read, written=written))
    return listed


def plan_chains(asker: Asker, one_pass: Sequence[str], options: DepthOptions) -> ChainPlan:
    """The pilot, if there is one, is of the first one-pass mode."""
    supply = asker.supply
    if asker.given or not one_pass or not options.grid or _are_set_by_user(asker, options):
        return _of_given(asker, options)

    own_task = supply.task if _has_twins(asker) else None
    task = own_task or Arithmetic()
    asking = asker.asking
    if not own_task and not isinstance(asking.examples, int):
        asking = replace(asking, examples=4)  # the user's are of another task
    first = task.problems([1], 1, asking.seed, "chain-pilot")
    own_asker = Asker(asker.model, first, asking, asker.store, asker.stamp)
    fitting = depths_that_fit(own_asker, task, one_pass[0], options.wordings)
    if not fitting:
        return _of_given(asker, options)

    pilot = ChainPilot(own_asker, task, one_pass[0], options.wordings)
    with asker.model.sharing():
        cells = _among(sorted({1, *supply.depths}), pilot) if own_task and supply.depths else _around(fitting, pilot)
        # Where the twins fail too, a cost of depth has little room to show in.
        needs_easier_form = cells.compared is not None and not pilot.trial(1, cells.compared).holds

    given_n = supply.n if own_task and not options.cell_n else None
    near_n = given_n or options.cell_n or CELL_N
    far_n = given_n or max(1, round(_FAR_SHARE * near_n))
    sizes = dict.fromkeys(cells.far, far_n) | dict.fromkeys(cells.near, near_n)
    problems = _problems(task, own_asker.asking.seed, sizes, cells.compared, needs_easier_form)
    facts = {
        "planned": True,
        "task": type(task).__name__.lower(),
        "deepest": fitting[-1],
        "sized_by": "n" if given_n else "depth.cell_n",
        "size": near_n,
    }
    return ChainPlan(own_asker, {form: supply.of_shard(listed) for form, listed in problems.items()}, facts)


def _has_twins(asker: Asker) -> bool:
    return all(problem.shallower for problem in asker.problems)


def _are_set_by_user(asker: Asker, options: DepthOptions) -> bool:
    """Whether the problems at hand are the very chains that the user wants a limit of."""
    supply = asker.supply
    if supply.task is None:
        return all(problem.design != "observed" and problem.depth for problem in asker.problems)
    if not _has_twins(asker):
        return bool(supply.depths)
    return bool(supply.depths and supply.n and not options.cell_n)


def _of_given(asker: Asker, options: DepthOptions) -> ChainPlan:
    """Each given chain with its twins. The chain is asked again, since it needs the same worked examples as they."""
    supply = asker.supply
    tested = sorted({1, *(supply.depths or (problem.depth for problem in asker.problems if problem.depth))})
    problems: dict[str, list[Problem]] = {WHOLE: [], ANYWHERE: [], ALONE: []}
    for chain in asker.problems if options.grid and not asker.given else ():
        if chain.shallower and chain.depth and chain.depth > 1:
            crossed = tested if options.controls and chain.depth <= options.grid else [1]
            problems[WHOLE].append(chain.shallower(chain.depth))
            problems[ANYWHERE] += [chain.shallower(depth) for depth in crossed if depth < chain.depth]
            problems[ALONE].append(chain.shallower(1, ALONE))
    deepest = min(DEEPEST, supply.task.depth_range()[-1]) if supply.task else DEEPEST
    facts = {"planned": False, "task": None, "deepest": deepest, "sized_by": "n", "size": None}
    return ChainPlan(asker, problems, facts)


def _around(possible: range, pilot: ChainPilot) -> _Cells:
    """The two depths that the pilot's limit lies between, and on each side enough to close its interval."""
    found = bracket(lambda depth: pilot.trial(depth).holds, possible)
    failed = found[-1]
    at_failed = pilot.trial(failed)
    if at_failed.is_clear and (at_failed.holds or failed == 1):
        return _Cells(near=set(), far={1, failed}, compared=None)

    compared = max(2, failed)
    held = compared - 1
    step = max(1, compared // 8)
    near = {1, held, compared}
    far = {held - step, compared + step}
    if not pilot.trial(held).is_clear:
        near.add(held - step)
        far.add(held // 2)
    if not at_failed.is_clear:
        near.add(compared + step)
        far.add(2 * compared)
    return _Cells(near & set(possible), far & set(possible), compared if compared in possible else None)


def _among(depths: list[int], pilot: ChainPilot) -> _Cells:
    """The user's depths, with most problems at the two that the pilot's limit lies between."""
    failed = bracket(lambda depth: pilot.trial(depth).holds, depths)[-1]
    at_failed = pilot.trial(failed)
    if len(depths) == 1 or (at_failed.is_clear and (at_failed.holds or failed == 1)):
        return _Cells(near=set(), far=set(depths), compared=None)
    place = max(1, depths.index(failed))
    return _Cells(near={1, depths[place - 1], depths[place]}, far=set(depths), compared=depths[place])


def _problems(
    task: Generated, seed: int, sizes: dict[int, int], compared: int | None, has_easier_form: bool
) -> dict[str, list[Problem]]:
    """By form. The one-line twins of the compared chains serve as the cell at depth 1."""
    problems: dict[str, list[Problem]] = {WHOLE: [], ANYWHERE: [], LAST: [], ALONE: []}
    for depth, n in sorted(sizes.items()):
        if depth == 1 and compared:
            continue
        for chain in task.problems([depth], n, seed, "chain"):
            assert chain.shallower
            problems[WHOLE].append(chain.shallower(depth))
            if depth == compared:
                problems[ANYWHERE].append(chain.shallower(1))
                problems[ALONE].append(chain.shallower(1, ALONE))
            if depth == compared and has_easier_form:
                problems[LAST].append(chain.shallower(1, LAST))
    return problems
