"""Find the depths worth spending problems on."""

from collections.abc import Callable, Sequence
from functools import cache

from probes.analysis.common import accuracy, chance
from probes.methods import Model
from probes.modes.asker import Asker
from probes.modes.asking import Asking
from probes.records import Store
from probes.stats.limit import halfway
from probes.tasks.task import Generated

from .chains import DEEPEST

_PER_DEPTH = 20


def bracket(holds: Callable[[int], bool], possible: Sequence[int]) -> list[int]:
    """Go twice as far along the depths until one fails, and bisect back. The first depth that fails and the one
    before it are the last two of those returned. If none fails, they are the depths that were tried."""
    tried = [0]
    while holds(possible[tried[-1]]):
        if tried[-1] == len(possible) - 1:
            return [possible[index] for index in tried]
        tried.append(min(2 * tried[-1] + 1, len(possible) - 1))
    if len(tried) == 1:
        return [possible[0]]

    held, failed = tried[-2:]
    while failed - held > 1:
        middle = (held + failed) // 2
        if holds(possible[middle]):
            held = middle
        else:
            failed = middle
    return [possible[held], possible[failed]]


def around_cliff(holds: Callable[[int], bool], possible: range) -> list[int]:
    """The depths on both sides of the first that fails, with an anchor at each end."""
    found = bracket(holds, possible)
    failed = found[-1]
    if holds(failed):
        return found
    held = found[0]
    step = max(1, failed // 8)
    near = {possible[0], held - step, held, failed, failed + step, 2 * failed}
    return sorted(depth for depth in near if depth in possible)


def depths_that_fit(asker: Asker, task: Generated, mode: str, wordings: int = 1) -> range:
    """The task's depths, up to 64, whose prompts leave room for an output in each wording."""

    def fits(depth: int) -> bool:
        (problem,) = task.problems([depth], 1, asker.asking.seed, "search")
        prompts = [asker.prompt(mode, problem, wording) for wording in range(wordings)]
        prompt = max(prompts, key=lambda prompt: len(prompt.trace.prompt_ids))
        context = asker.model.writing_context
        # A thinking model's cap may be its whole context, which no prompt would leave free.
        has_own_cap = asker.advice.usage(prompt.mode.thinking).max_tokens is not None
        room = min(prompt.most, context // 2) if has_own_cap else prompt.most
        return len(prompt.trace.prompt_ids) + room <= context

    possible = task.depth_range()
    deepest = min(DEEPEST, possible[-1])
    while deepest >= possible[0] and not fits(deepest):
        deepest = deepest * 3 // 4
    return range(possible[0], deepest + 1)


def search_depths(model: Model, task: Generated, mode: str, asking: Asking, store: Store) -> list[int]:
    """The search has problems of its own, so that the curve isn't measured on those that chose its depths."""

    def asker_at(depth: int) -> Asker:
        return Asker(model, task.problems([depth], _PER_DEPTH, asking.seed, "search"), asking, store)

    @cache
    def holds(depth: int) -> bool:
        asker = asker_at(depth)
        return accuracy(asker.ask(mode)).value >= halfway(chance(asker.problems))

    first = task.depth_range()[0]
    asker = asker_at(first)
    asker.announce([mode])
    return around_cliff(holds, depths_that_fit(asker, task, mode) or range(first, first + 1))
