"""A few one-pass answers, on problems of their own, that say which chains are worth asking."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from probes.analysis.common import accuracy, chance
from probes.modes.asker import Asker
from probes.records import Problem, Trace, digest
from probes.stats.limit import halfway
from probes.tasks.task import Generated

_ROUNDS = (20, 40)
"""A cell gets the second number of problems only if the first leaves it in doubt."""


def usable_wordings(asker: Asker, mode: str, wordings: int) -> list[int]:
    """A mode with one wording and no examples would only repeat itself, which would read as robustness."""
    if asker.given:
        return list(range(wordings))
    prompts = [asker.prompt(mode, asker.problems[0], index).trace.prompt_ids for index in range(wordings)]
    return [index for index in range(wordings) if prompts[index] not in prompts[:index]]


def ask_in_wordings(asker: Asker, mode: str, problems: Sequence[Problem], wordings: int, label: str) -> list[Trace]:
    """Each problem in one of the wordings. That goes by its family, so a chain and its twins get the same one, in any
    shard and at any n."""
    if not problems:
        return []
    usable = usable_wordings(asker, mode, wordings)
    prompts = []
    for problem in problems:
        wording = usable[int(digest("wording", problem.owner), 16) % len(usable)]
        prompts += [asker.prompt(mode, problem, wording, sample) for sample in range(asker.samples(mode))]
    longest = max(prompts, key=lambda prompt: len(prompt.trace.prompt_ids))
    asker.model.check_can_write(len(longest.trace.prompt_ids) + 1, f"The prompt of {longest.problem.id}")

    prompts.sort(key=lambda prompt: prompt.trace.wording)  # so that a batch shares its worked examples
    prompts = [replace(prompt, row=row) for row, prompt in enumerate(prompts)]
    spec = asker.mode(mode)
    return asker.write(f"Asking {mode}{label}", prompts, partial(spec.function(), **spec.options))


@dataclass(frozen=True)
class Trial:
    """How one cell of the pilot stands to the accuracy that is halfway from chance to 100%."""

    holds: bool
    is_clear: bool


@dataclass
class ChainPilot:
    """It asks a cell when that is first wanted. The store keeps the answers, so a second pilot costs nothing."""

    asker: Asker
    task: Generated
    mode: str
    wordings: int
    _trials: dict[tuple[int, int], Trial] = field(default_factory=dict)

    def trial(self, depth: int, length: int | None = None) -> Trial:
        """Of whole chains of this depth, or of their twins among `length` steps."""
        cell = (depth, length or depth)
        if cell not in self._trials:
            self._trials[cell] = self._try(*cell)
        return self._trials[cell]

    def _try(self, depth: int, length: int) -> Trial:
        label = f", in a pilot at depth {depth}" if depth == length else ", in a pilot of shallow twins"
        for n in _ROUNDS:
            chains = self.task.problems([length], n, self.asker.asking.seed, "chain-pilot")
            problems = [chain.shallower(depth) for chain in chains if chain.shallower]
            right = accuracy(ask_in_wordings(self.asker, self.mode, problems, self.wordings, label))
            bar = halfway(chance(problems))
            is_clear = not right.low <= bar <= right.high
            if is_clear:
                break
        return Trial(holds=right.value >= bar, is_clear=is_clear)
