"""Does the model need some heads? Replay worked chains without them, and see which steps go wrong."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain, product

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from probes import Edit, Reader, replay
from probes.analysis.common import identity
from probes.analysis.replays import Arrays
from probes.analysis.tidy import about, axis, stacked, tidy
from probes.methods import FINAL, Logits, TraceNumbers, Where, predicting, token_outcome
from probes.methods.ablation import (
    Means,
    estimate_mean_ablation,
    in_own_heads,
    mean_ablation,
    mean_activations,
    resample_ablation,
)
from probes.methods.sweeps import sweep_positions
from probes.modes.asker import Asker
from probes.records import digest

from .measure_tracking import heads_of
from .scores import NUMBERS, SINGLE
from .sets import HeadSet, described, named_sets

FEW = 8
"""Chains that give the means; that the pilot and the backward pass run on; and that single heads are ablated on."""
_IN_A_UNIT = 8


class Ablator:
    """Ablates heads at every position of a chain. Means and resampled values come from the first few `donors`, which
    are chains of the choosing half. `task` says whether they hold numbers or words."""

    def __init__(self, asker: Asker, donors: list[TraceNumbers], task: str = NUMBERS) -> None:
        self.asker = asker
        self.heads = heads_of(asker.model)
        self.task = task
        self.donors = [numbers.layout.trace for numbers in donors[:FEW]]
        self.context = digest([identity(trace) for trace in self.donors])

    @cached_property
    def means(self) -> Means:
        """Of each head's output."""

        def work(_: list[str]) -> list[Arrays]:
            means = mean_activations(self.asker.model, self.donors, ["z"])
            return [{str(layer): mean.numpy() for (_, layer), mean in means.items()}]

        (saved,) = self.asker.each("Taking the heads' means", [self.context], lambda context: context, work)
        return {("z", int(layer)): torch.tensor(mean) for layer, mean in saved.items()}

    def named(self, stage: str, chains: list[TraceNumbers], named: Sequence[int]) -> pd.DataFrame:
        """`rows` for the named heads together, and for random sets that match them by layer."""
        return self.rows(stage, chains, lambda name: named_sets(self.heads, named, name))

    def singly(self, chains: list[TraceNumbers], leaders: Sequence[int]) -> pd.DataFrame:
        """`rows` for each of these heads alone."""
        sets = [HeadSet(SINGLE, (head,), draw=head) for head in leaders]
        return self.rows("Ablating single heads", chains, lambda _: sets)

    def rows(
        self,
        stage: str,
        chains: list[TraceNumbers],
        sets_of: Callable[[str], list[HeadSet]],
        edits: Sequence[str] = ("mean",),
    ) -> pd.DataFrame:
        """A row for each chain, set and edit, with the columns of `_harm`. `sets_of` takes a chain's id."""
        sets = {numbers.layout.trace.id: sets_of(numbers.layout.trace.id) for numbers in chains}

        def key(numbers: TraceNumbers) -> object:
            trace = numbers.layout.trace
            return identity(trace), trace.id, self._measured(numbers), sets[trace.id], edits, self.context

        def work(unit: list[TraceNumbers]) -> list[Arrays]:
            traces = [numbers.layout.trace for numbers in unit]
            whole_layers = [self._edit(name, unit) for name in edits]
            variants = []
            for of_each, edit in product(zip(*(sets[trace.id] for trace in traces), strict=True), whole_layers):
                variants.append([in_own_heads(edit, [self.heads.pairs(one.members) for one in of_each])])
            outcomes = sweep_positions(self.asker.model, traces, variants, self._reader(unit, token_outcome))
            return [_harm(numbers, self._measured(numbers), of) for numbers, of in zip(unit, outcomes, strict=True)]

        _ = self.means  # a stage of its own, which can't be saved from inside another
        tables = []
        for numbers, harm in zip(chains, self.asker.each(stage, chains, key, work, _IN_A_UNIT), strict=True):
            trace = numbers.layout.trace
            cases = tidy([described(self.heads, sets[trace.id]), axis(edit=edits)])
            tables.append(tidy([about([trace]).assign(task=self.task), cases], **dict(sorted(harm.items()))))
        return stacked(tables)

    def estimates(self, chains: list[TraceNumbers]) -> pd.DataFrame:
        """A row for each chain and head, with the `fall` of its mean ablation as one backward pass estimates it."""
        means = self.means

        def work(unit: list[TraceNumbers]) -> list[Arrays]:
            traces = [numbers.layout.trace for numbers in unit]
            changes = estimate_mean_ablation(self.asker.model, traces, "z", means, self._reader(unit, _where_right))
            return [{"fall": -change.ravel()} for change in changes]

        def key(numbers: TraceNumbers) -> object:
            return identity(numbers.layout.trace), self._measured(numbers), self.context

        saved = self.asker.each("Ranking heads by a backward pass", chains, key, work, _IN_A_UNIT)
        by_chain = about([numbers.layout.trace for numbers in chains])
        return tidy([by_chain, self.heads.axis()], fall=np.stack([kept["fall"] for kept in saved]))

    def _edit(self, name: str, unit: list[TraceNumbers]) -> Edit:
        if name == "mean":
            return mean_ablation("z", self.means)
        picks = [int(digest(numbers.layout.trace.id), 16) % len(self.donors) for numbers in unit]
        (donors,) = replay(self.asker.model, [self.donors[pick] for pick in picks], [Reader("z")])
        return resample_ablation("z", donors)

    def _measured(self, numbers: TraceNumbers) -> list[int]:
        """A word that stands for a result can't be worked out, so with words only copies are measured."""
        results = predicting(chain(*numbers.results)) if self.task == NUMBERS else []
        return sorted({*_copies(numbers), *results})

    def _reader(self, unit: list[TraceNumbers], reduce: Callable[[Logits, Where], Tensor]) -> Reader:
        measured = {numbers.layout.trace.id: self._measured(numbers) for numbers in unit}
        return Reader("logits", reduce, positions=lambda trace: measured[trace.id])


def _where_right(logits: Logits, at: Where) -> Float[Tensor, "position"]:
    """The log-probability of each token that the model would write, and zero for the others."""
    return token_outcome(logits, at).prod(1)


def _copies(numbers: TraceNumbers) -> list[int]:
    """The positions that predict a number which is fetched from earlier."""
    return predicting(chain(*map(numbers.written, numbers.uses)))


def _steps(numbers: TraceNumbers, measured: list[int]) -> list[list[int]]:
    """For each step, which of the measured positions predict its operands and its result. The final answer's copy is
    no step, and a one-pass answer is one."""
    final = predicting(chain(*(numbers.written(use) for use in numbers.uses if use.source == FINAL)))
    ends = predicting(result.stop for result in numbers.results)
    steps: dict[int, list[int]] = {}
    for index, position in enumerate(measured):
        if position not in final:
            steps.setdefault(bisect_right(ends, position), []).append(index)
    return list(steps.values())


def _harm(numbers: TraceNumbers, measured: list[int], outcomes: Float[np.ndarray, "variant position 2"]) -> Arrays:
    """Only what the unedited model, the first variant, gets right can be harmed.

    `fall` is in those tokens' summed log-probability, in nats, and `intact` is 1 if all are still the likeliest. Both
    are also given for only the numbers that are copied. A step is right if all its numbers are the likeliest.
    """
    logprob = outcomes[..., 0]
    is_likeliest = outcomes[..., 1] > 0
    fall = (logprob[0] - logprob[1:]) * is_likeliest[0]
    is_intact = is_likeliest[1:] >= is_likeliest[0]
    is_copy = np.isin(measured, _copies(numbers))
    step_is_right = np.stack([is_likeliest[:, step].all(1) for step in _steps(numbers, measured)], axis=1)
    harm = {
        "fall": fall.sum(1),
        "intact": is_intact.all(1),
        "fall_on_copies": fall[:, is_copy].sum(1),
        "intact_on_copies": is_intact[:, is_copy].all(1),
        "steps_right": np.full(len(fall), step_is_right[0].sum()),
        "steps_broken": (step_is_right[0] & ~step_is_right[1:]).sum(1),
    }
    return {name: values.astype(float) for name, values in harm.items()}
