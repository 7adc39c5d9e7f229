"""Answering at once, after steps, or freely."""

import re
from collections.abc import Callable, Generator, Sequence

from probes.engine.generation.scripts import Completion, Turn
from probes.records import Problem, Trace
from probes.text.spelling import is_expression, is_label
from probes.text.thinking import split_thought

from .asker import Writer
from .prompts import ANSWER_CAP, Prompt, steps_of

Turns = Generator[Turn, None, None]

NUMBER_DONE = re.compile(r"\d(?:[^\d.,/]|[.,/]\D)|\S[^\n]*\n")
_LABEL_DONE = re.compile(r"\w[^\n]*[\n.。]")
_EXPRESSION_DONE = re.compile(r"\w[^\n]*(?:\n|\.\s|。| [a-z]{3,} )|\A[^A-Za-z]*\d\W*=")
"""The end of its line or sentence, a word after it, or an equals sign that would go on to work it out."""


def answer_turn(problem: Problem, draft: Sequence[int] = ()) -> Turn:
    """Ends as soon as one answer is whole, so that the model can't work anything out first."""
    if problem.symbolic or is_expression(problem.answer):
        done = _EXPRESSION_DONE
    else:
        done = _LABEL_DONE if is_label(problem.answer) else NUMBER_DONE
    return Turn(done.search, ANSWER_CAP, draft)


def answered(prompt: Prompt) -> Callable[[str], bool]:
    """Whether an output of steps has given its answer. The rule does not apply inside a thought."""
    marks = (re.escape(prompt.wording.prefix) or "$^") + ("|####|[Tt]he answer is" if prompt.by_example else "")
    done = re.compile(rf"(?:{marks})[^\n]*\w[^\n]*\n" + (r"|\S[ \t]*\n\n" if prompt.by_example else ""))

    def check(text: str) -> bool:
        if "\n" not in text[-8:]:
            return False
        reply = split_thought(text, prompt.trace.opened == "prompt", prompt.own_marks).reply
        return reply is not None and done.search(text, reply[0]) is not None

    return check


def draft(prompt: Prompt, completion: Completion) -> tuple[int, ...]:
    """The worked solution, where the model is likely to write just that."""
    likely = prompt.mode.one_pass or (prompt.problem.solution and prompt.problem.design != "observed")
    return (
        completion.vocabulary.continuation(completion.prompt_ids, prompt.worked(completion.vocabulary))
        if likely
        else ()
    )


def direct(writer: Writer, prompts: list[Prompt]) -> list[Trace]:
    """Answer at once, or after filler."""

    def script(prompt: Prompt, completion: Completion) -> Turns:
        if prompt.mode.steps == "filler":
            completion.write(
                steps_of(completion.vocabulary, prompt.mode, prompt.wording, prompt.problem)
                + prompt.wording.close.rstrip()
            )
        yield answer_turn(prompt.problem, draft(prompt, completion)[len(completion.ids) :])

    return writer.traces(prompts, script)


def is_finished(prompt: Prompt) -> Callable[[str], bool]:
    """Whether the mode would stop at this output. A free reply goes on until the model itself stops."""
    return (lambda _: False) if prompt.mode.function() is free else answered(prompt)


def write_steps(prompt: Prompt, completion: Completion) -> Turns:
    """Go on from whatever the completion holds, as the mode would."""
    done = is_finished(prompt)
    if done(completion.text):
        completion.stop = "rule"
        return
    yield Turn(
        lambda new: "\n" in new[-8:] and done(completion.text), draft=draft(prompt, completion)[len(completion.ids) :]
    )


def think(writer: Writer, prompts: list[Prompt], **_: object) -> list[Trace]:
    """Write a chain of thought, up to the answer."""
    return writer.traces(prompts, write_steps)


def free(writer: Writer, prompts: list[Prompt]) -> list[Trace]:
    """Write until the model itself stops."""

    def script(_: Prompt, __: Completion) -> Turns:
        yield Turn()

    return writer.traces(prompts, script)
