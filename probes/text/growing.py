"""The steps of an output that is still being written, as far as they can be known from the text so far."""

import re
from collections.abc import Sequence
from dataclasses import replace

from probes.records import Trace

from .roles import RoleContext, role_after
from .steps import before_open_block, sentences_of, split_steps
from .thinking import Parts, own_format, split_thought

_LINE_ENDED = re.compile(r"\S[^\S\n]*\n\s*\Z")


def _parts(trace: Trace, text: str) -> Parts:
    return split_thought(text, trace.opened == "prompt", own_format(trace.source.get("thought_marks")))


def trace_so_far(trace: Trace, ids: Sequence[int], pieces: Sequence[str]) -> Trace:
    """What a user's function is shown of a trace that has these output tokens by now. It has no answer yet."""
    text = "".join(pieces)
    return replace(
        trace,
        output_ids=tuple(ids),
        text=text,
        token_lengths=tuple(map(len, pieces)),
        thought_span=_parts(trace, text).thought,
        answer=None,
        answer_span=None,
        correct=None,
    )


class NewestStep:
    """Follows the line that is being written. Finished ones are not split or read again."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._start_over()

    def _start_over(self) -> None:
        self.before = ""
        """The text of the finished steps."""
        self.text = ""
        self.follows_thought = False
        self._context = RoleContext()

    def follow(self, output: str) -> None:
        """The output is now this. It may have lost tokens, too."""
        thought, reply = _parts(self.trace, output)
        if not output.startswith(self.before) or (self.follows_thought and not (thought and reply)):
            self._start_over()
        if thought and reply and not self.follows_thought:
            self.before = output[: thought[1]]
            self.follows_thought = True
            self._context = RoleContext()

        rest = output[len(self.before) :]
        for start, end in split_steps(rest[: len(before_open_block(rest)) + 1])[:-1]:
            _, self._context = role_after(sentences_of(rest[start:end]), self._context)
            self.before += rest[start:end]
        self.text = output[len(self.before) :]

    @property
    def may_end(self) -> bool:
        """Whether the step ends here, unless more white space follows."""
        return _LINE_ENDED.search(self.text) is not None and before_open_block(self.text) == self.text

    @property
    def role(self) -> str:
        """By its words so far."""
        return role_after(sentences_of(self.text), self._context)[0]
