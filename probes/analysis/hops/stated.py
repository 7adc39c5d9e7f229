"""A problem beside the twins that state its middle value, and the tokens in which they differ from it."""

from dataclasses import dataclass
from itertools import chain

from probes.analysis.twins import located, why_unpaired
from probes.methods import Model, shared_length
from probes.modes.asker import Asker
from probes.records import Problem, Trace
from probes.records.problem import STATED


@dataclass(frozen=True)
class StatedMiddle:
    """The middle value is the one that the last step starts from. Each trace ends in its own gold answer."""

    own: Trace
    stated: Trace
    """The twin that states it: `b = 7` in place of `b = a + 3`."""
    donor: Trace
    """The same with another last step, so that a patch from it can carry the value, but never the answer."""
    sham: Trace
    """The same as `stated`, with another value."""
    step: range
    """The tokens of `own` that the stated value replaces, and the one that ends them."""
    value: range
    """The tokens that replace them, in the other three."""


def stated_middle(asker: Asker, mode: str, problem: Problem) -> StatedMiddle | None:
    """None unless the task can write the three twins, they line up with each other, and the steps are in order."""
    last = len(problem.chain())
    sources = (problem, problem.twin_at(last), problem.twin_at(last - 1))
    if not any(step.rule or step.operands[1:] for step in problem.steps):
        # A value that is only handed on is the answer. No other last step exists, and only the start can change it.
        sources = (problem, problem, problem.twin_at(1))
    twins = [source and source.twin_at(last - 1, STATED) for source in sources]
    if not all(twins):
        return None
    own = asker.reference(mode, problem)
    stated, donor, sham = (asker.reference(mode, twin) for twin in twins if twin)
    same_examples = own.ids[: own.start - 1] == stated.ids[: own.start - 1]
    if why_unpaired(asker.model, stated, donor) or why_unpaired(asker.model, stated, sham) or not same_examples:
        return None

    # The value may happen to be spelt as the tokens that it replaces. The sham shows where it stands all the same.
    after_value = shared_length(stated.prompt_ids[::-1], sham.prompt_ids[::-1])
    last_of_value = len(stated.prompt_ids) - after_value - 1
    opening = min(shared_length(own.prompt_ids, stated.prompt_ids), last_of_value)
    ending = min(shared_length(own.prompt_ids[::-1], stated.prompt_ids[::-1]), after_value)
    # A model often sums a statement up at the token that ends it. It is taken too, unless it answers or is a step.
    (answering,) = located(asker.model, own, "answering")
    if ending and len(own.prompt_ids) - ending < answering and stated.prompt_ids[-ending] == donor.prompt_ids[-ending]:
        ending -= 1
    step = range(max(opening, own.start), len(own.prompt_ids) - ending)
    value = range(opening, len(stated.prompt_ids) - ending)
    if not (step and value and _is_in_order(asker.model, own, step)):
        return None
    return StatedMiddle(own, stated, donor, sham, step, value)


def _is_in_order(model: Model, own: Trace, step: range) -> bool:
    """Whether the middle step's tokens have seen the chain before them. Where they are in its statement, they must
    not have seen the last step either, or the donor's would hold the donor's answer."""
    *earlier, middle, last = (located(model, own, f"statement {hop}") for hop in range(1, len(own.problem.chain()) + 1))
    if set(middle).isdisjoint(step):
        return True
    before = [*located(model, own, "operands 1"), *chain(*earlier)]
    return max(before, default=0) < step.stop and min(last, default=step.stop) >= step.start
