"""The problems that the answer rests on: short interleaved chains, whose worked steps are replayed.

On these the needed number is known and is not the latest, words can stand for the numbers, and a pass is cheap. None of
that holds for a long thought in prose.
"""

from collections.abc import Sequence
from dataclasses import replace

from probes.analysis.common import in_turn, is_held_out
from probes.methods import TraceNumbers
from probes.modes.asker import Asker
from probes.modes.asking import Asking
from probes.records import Problem
from probes.tasks.chains import Arithmetic
from probes.tasks.task import Generated

from .contrasts import contrasts
from .measure_tracking import count_uses, numbers_of
from .scores import LEAST_LEFT

CHOOSING = 16
_DEPTHS = (2, 3)
_ONE_PASS_DEPTHS = (1, 2)
_ARITHMETIC = Arithmetic(distractors=1, order="shuffled")
"""With its lines in order, position alone would tell which operand of the question each step needs. No head could then
be shown to track those."""


def worked_chains(asker: Asker, mode: str) -> "WorkedChains":
    """Of the job's own task if that makes such chains, and otherwise of arithmetic. The text alone decides."""
    one_pass = asker.mode(mode).one_pass
    if all(_is_chain(problem, one_pass) for problem in asker.problems):
        can_replay = one_pass or asker.mode(mode).steps == "worked"
        of_job = WorkedChains(asker, mode if can_replay else "think", asker.supply.task)
        if one_pass or _position_does_not_tell(of_job.choosing):
            return of_job
    return WorkedChains(asker, "think", _ARITHMETIC)


class WorkedChains:
    """Chains of a task, in two halves. With no task, they are the asker's own problems."""

    def __init__(self, asker: Asker, mode: str, task: Generated | None) -> None:
        supply = asker.supply
        self.mode = mode
        self.are_the_jobs = task is not _ARITHMETIC
        asking = asker.asking
        if not self.are_the_jobs and not isinstance(asking.examples, int):
            asking = replace(asking, examples=Asking().examples)  # the user's own are of another task
        self.asker = Asker(asker.model, asker.problems, asking, asker.store, asker.stamp)

        self._task = task or _ARITHMETIC
        self._depths = self._usual_depths(self._task)
        self._fixed: list[Problem] | None = None
        """All the problems, if the user has settled how many there are."""
        if not task:
            self._fixed = asker.problems
        elif supply.task and supply.n:
            self._fixed = self._drawn(supply.depths or self._depths, supply.n)
        else:
            self._depths = supply.depths if supply.task and supply.depths else self._depths[:1]
        self.choosing = self._half(False, CHOOSING)

    @property
    def is_fixed(self) -> bool:
        """Whether `n` sets their number, so that the plan can add none."""
        return self._fixed is not None

    def held_out(self, count: int) -> list[TraceNumbers]:
        """That many, or all that there are if their number is fixed. A larger count extends a smaller one."""
        return self._half(True, count)

    def _usual_depths(self, task: Generated) -> Sequence[int]:
        wanted = _ONE_PASS_DEPTHS if self.asker.mode(self.mode).one_pass else _DEPTHS
        return [depth for depth in wanted if depth in task.depth_range()] or task.depth_range()[:1]

    def _drawn(self, depths: Sequence[int], n: int) -> list[Problem]:
        return self._task.problems(depths, n, self.asker.asking.seed, split="heads")

    def _half(self, held_out: bool, count: int) -> list[TraceNumbers]:
        # A problem's half goes by a hash, so more than twice as many are drawn.
        problems = self._fixed or self._drawn(self._depths, 3 * count // len(self._depths) + CHOOSING)
        of_half = [problem for problem in in_turn(problems) if is_held_out(problem) == held_out]
        fitting = filter(self._fits, of_half if self.is_fixed else of_half[:count])
        traces = [self.asker.reference(self.mode, problem) for problem in fitting]
        return [numbers for numbers in numbers_of(self.asker, traces) if count_uses(numbers)]

    def _fits(self, problem: Problem) -> bool:
        model = self.asker.model
        prompt = self.asker.prompt(self.mode, problem)
        worked = model.vocabulary.continuation(prompt.trace.prompt_ids, prompt.worked(model.vocabulary))
        return len(prompt.trace.prompt_ids) + len(worked) <= model.context


def _is_chain(problem: Problem, one_pass: bool) -> bool:
    """A one-pass answer has no steps to replay, and fetches from the question alone."""
    is_generated = problem.design != "observed" and bool(problem.steps)
    return is_generated and (one_pass or bool(problem.solution and problem.distractors))


def _position_does_not_tell(chains: list[TraceNumbers]) -> bool:
    """Which number is needed, whether it is in the question or in the steps."""
    if not chains:
        return False
    _, left = contrasts(chains)
    return all(share > LEAST_LEFT for share in left.values())
