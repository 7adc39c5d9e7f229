"""Stop a chain of thought by a rule while the model writes it. A check forces an answer on the thought's own KV cache,
and takes it back unless the rule is met."""

from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import Any

from probes.engine.generation.scripts import Completion, Turn
from probes.engine.model.model import Model
from probes.records import ProbesError, Trace
from probes.text.growing import trace_so_far

from .asker import Writer
from .basic import Turns, is_finished
from .closing import AnswerCall
from .exits import AGREE, CAP, COLUMNS, PROBE, Checks, is_met, parse_rule, probe_scores, read_probe, signal
from .prompts import Prompt, finish

Stop = str | Callable[[Trace], Any]


class RuleFailed(ProbesError):
    """A user's rule raised an error. `traces` has all that was written by then; those under way are cut off."""

    traces: list[Trace]


class _OwnRule:
    """A user's function, which is asked after each token of one thought."""

    def __init__(self, function: Callable[[Trace], Any], call: AnswerCall, completion: Completion) -> None:
        self.function = function
        self.call = call
        self.completion = completion

    def is_due(self) -> bool:
        """Never in the middle of a character, or in the reply that follows a thought."""
        completion = self.completion
        thought, reply = completion.vocabulary.split(completion.text, self.call.trace.opened)
        if (thought and reply) or not completion.pieces[-1]:
            return False
        trace = trace_so_far(self.call.trace, completion.ids, completion.pieces)
        try:
            return bool(self.function(trace))
        except Exception as error:
            raise RuleFailed(
                f"The stop rule raised {error!r} in trace {trace.id}, after {len(completion.ids)} tokens. Mend it. "
                "This error's `traces` has what was written, which probes.resume can go on from."
            ) from error

    def check(self) -> Generator[Turn, None, bool]:
        """It has said to stop already."""
        yield from self.call.force(self.completion, scores=False)
        return True


class _NamedRule:
    """One of ours, along one thought."""

    def __init__(self, rule: Any, weights: Any, call: AnswerCall, completion: Completion) -> None:
        self.rule = rule
        self.weights = weights
        self.call = call
        self.completion = completion
        self.checks = Checks(call.trace, rule.every)
        self.values: list[Any] = []

    def is_due(self) -> bool:
        """Whether the newest token is a place to check."""
        return self.checks.is_due(self.completion.text, len(self.completion.ids))

    def _is_met(self, value: Any) -> bool:
        self.values.append(value)
        return bool(is_met(self.rule.name, self.rule.setting, signal(self.rule.name, self.values))[-1])

    def check(self) -> Generator[Turn, None, bool]:
        """Whether to stop. If so, the completion is left with the forced answer."""
        completion = self.completion
        kept = len(completion.ids)
        if self.rule.name not in (CAP, PROBE):
            forced = yield from self.call.force(completion, scores=self.rule.name != AGREE)
            stops = self._is_met(getattr(forced, COLUMNS[self.rule.name]))
            if not stops:
                completion.erase(len(completion.ids) - kept)
            return stops

        value = kept if self.rule.name == CAP else (yield from self._probe())
        stops = self._is_met(value)
        if stops:
            yield from self.call.force(completion, scores=False)
        return stops

    def _probe(self) -> Generator[Turn, None, float]:
        """The pass that this takes is one that the thought needs anyway, so its token is not charged."""
        completion = self.completion
        yield Turn(most=1, greedy=True, observes=True)
        (seen,) = completion.observed
        completion.erase(1)
        completion.erased -= 1
        return float(probe_scores(self.weights, seen.residual))


Watch = Callable[[AnswerCall, Completion], _OwnRule | _NamedRule]


def prepare(model: Model, stop: Stop) -> tuple[Model, Watch]:
    """Check a rule. Gives the model that is to write, which is not a server where the rule reads logits or residuals,
    and what follows each thought."""
    if callable(stop):
        return model, partial(_OwnRule, stop)
    rule = parse_rule(stop)
    if rule.name not in (AGREE, CAP):
        if not model.has_weights:
            raise ProbesError(f"The rule {rule.name} reads the model itself. Load its weights, or use agree or cap.")
        model = model.without_server()
    weights = read_probe(rule.file, model.width) if rule.file else None
    return model, partial(_NamedRule, rule, weights)


def write_until_stopped(watch: Watch, written: list[Trace], writer: Writer, prompts: list[Prompt]) -> list[Trace]:
    """A mode's code for an unaided mode. A closing may run past the cap, which is on what the model writes itself.
    `written` gathers the traces of every call, for the error of a rule that fails."""
    calls = []
    for prompt in prompts:
        opened = prompt.trace.opened or ("model" if prompt.mode.thinking else None)
        calls.append(AnswerCall(writer.model.vocabulary, prompt.wording, replace(prompt.trace, opened=opened)))
    roomy = [replace(prompt, most=prompt.most + call.room) for prompt, call in zip(prompts, calls, strict=True)]
    call_of = {id(prompt): call for prompt, call in zip(roomy, calls, strict=True)}
    begun: list[tuple[Prompt, Completion]] = []

    def script(prompt: Prompt, completion: Completion) -> Turns:
        begun.append((prompt, completion))
        call = call_of[id(prompt)]
        rule = watch(call, completion)
        cap = min(prompt.most - call.room, completion.most)
        latest_check = min(cap - 1, completion.most - call.room)
        has_finished = is_finished(prompt)

        def pauses(_: str) -> bool:
            return has_finished(completion.text) or (len(completion.ids) <= latest_check and rule.is_due())

        while True:
            yield Turn(pauses, most=cap - len(completion.ids))
            if completion.stop != "rule" or has_finished(completion.text):
                return
            if (yield from rule.check()):
                completion.stop = "rule"
                return

    try:
        traces = writer.traces(roomy, script)
    except RuleFailed as error:
        so_far = [*written, *(finish(prompt, completion) for prompt, completion in begun)]
        error.traces = [replace(trace, edits=writer.model.edited(writer.edits).alterations) for trace in so_far]
        raise
    written += traces
    return traces
