"""Text to ids and back, with every token aligned to its characters."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int
from tokenizers.decoders import DecodeStream

from probes.records import ProbesError, digest
from probes.text.thinking import Format, Parts, split_thought

from .chat_template import ChatTemplate, Messages, Switches

_ROUND_TRIP = "two red hens\n三只"
_ALL_SORTS = "It's 12,345.6 or  x_1=\\frac{½}{É}.\r\n\n\t１２ OK?"
"""How this is cut shows how a tokenizer normalises and splits text."""


class Speller:
    """Turns tokens into text one at a time. A character that spans tokens comes with its last one."""

    def __init__(self, backend: Any, context: Sequence[int]) -> None:
        self.backend, self.stream = backend, DecodeStream(skip_special_tokens=False)
        for token in context[-8:]:
            self(token)

    def __call__(self, token: int) -> str:
        return self.stream.step(self.backend, token) or ""


class Vocabulary:
    def __init__(self, tokenizer: Any, marks: Format | None = None) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ProbesError("The tokenizer can't align tokens to text. Use one that has a tokenizer.json.")
        self.tokenizer = tokenizer
        self.marks = marks
        """The format of the model's thoughts, if its user has named one."""
        self.template = ChatTemplate(tokenizer, marks)
        self._matching: dict[str, Int[np.ndarray, "token"]] = {}
        back = "".join(self.pieces(self.encode(_ROUND_TRIP)))
        if back.strip() != _ROUND_TRIP:
            raise ProbesError(
                f"The tokenizer turns {_ROUND_TRIP!r} into {back!r}, so traces would be misread. "
                "Use the tokenizer that the model was published with."
            )

    def encode(self, text: str) -> tuple[int, ...]:
        """With no special token added."""
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def speller(self, context: Sequence[int] = ()) -> Speller:
        """Gives the text of each token that follows `context`."""
        return Speller(self.tokenizer.backend_tokenizer, context)

    def pieces(self, ids: Sequence[int], context: Sequence[int] = ()) -> list[str]:
        """The text of each token, as it reads after `context`. Joined, they are the whole text."""
        return list(map(self.speller(context), ids))

    @cached_property
    def every_piece(self) -> list[str]:
        """The text of each id on its own."""
        return self.tokenizer.backend_tokenizer.decode_batch([[i] for i in range(len(self.tokenizer))], False)

    @cached_property
    def _pieces_after_text(self) -> list[str]:
        """Each id is read after another, since alone it may lose its space."""
        one = list(self.encode("1"))
        texts = self.tokenizer.backend_tokenizer.decode_batch([[*one, i] for i in range(len(self.tokenizer))], False)
        return [text.partition("1")[2] for text in texts]

    def matching(self, pattern: str) -> Int[np.ndarray, "token"]:
        """The ids whose text, after other text, starts with a match of this regular expression."""
        if pattern not in self._matching:
            match = re.compile(pattern).match
            self._matching[pattern] = np.flatnonzero([bool(match(piece)) for piece in self._pieces_after_text])
        return self._matching[pattern]

    def continuation(self, context: Sequence[int], text: str) -> tuple[int, ...]:
        """Ids that spell `text` after `context`, cut as the two would be together where that keeps the context."""
        for anchor in ("".join(self.pieces(context[-4:])), "\n"):
            before, together = self.encode(anchor), self.encode(anchor + text)
            if together[: len(before)] == before:
                return together[len(before) :]
        return self.encode(text)

    def prompt(self, text: str, problem_at: int, chat: bool) -> tuple[tuple[int, ...], int]:
        """A prompt's ids, and the index of the token where the problem starts (never the first)."""
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        # A prompt from a log may spell out its first token already.
        spelled_out = tuple(encoded["input_ids"][:1]) == self._opening
        opening = () if chat or spelled_out else self._opening
        before = sum(end <= problem_at for _, end in encoded["offset_mapping"])
        ids = (*opening, *encoded["input_ids"])
        return ids, max(1, min(len(opening) + before, len(ids) - 1))

    @cached_property
    def _opening(self) -> tuple[int, ...]:
        """The first token, where the tokenizer puts one before plain text. Chat templates write their own."""
        first = self.tokenizer("a")["input_ids"][0]
        return (first,) if first == self.tokenizer.bos_token_id else ()

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Of what the `tokenizer` does, and of the `chat_template`, for a run to know them again."""
        described = json.loads(self.tokenizer.backend_tokenizer.to_str())["model"]
        merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in described.get("merges", ())]
        tokenizer = digest(self.tokenizer.get_vocab(), merges, self.encode(_ALL_SORTS), self._opening)
        return {"tokenizer": tokenizer, "chat_template": digest(self.template.source)}

    @property
    def has_chat(self) -> bool:
        """Whether the tokenizer has a chat template."""
        return bool(self.tokenizer.chat_template)

    @property
    def thinking(self) -> Format | None:
        """The format of the model's own thinking block, if it has one."""
        return self.template.thinking

    def split(self, output: str, opened: str | None = None) -> Parts:
        """An output's thought and reply. `opened` is that of its trace."""
        return split_thought(output, opened == "prompt", self.marks)

    def chat(self, messages: Messages, think: bool, switches: Switches | None = None) -> tuple[str, bool]:
        """The prompt for a reply, and whether it leaves a thought open."""
        return self.template.prompt(messages, think, switches)

    def ends_mid_character(self, ids: Sequence[int]) -> bool:
        """Whether the last tokens are only the first bytes of a character."""
        return self.tokenizer.backend_tokenizer.decode(list(ids[-8:]), False).endswith("\ufffd")


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    """How many ids two rows start with in common."""
    most = min(len(a), len(b))
    return most if list(a[:most]) == list(b[:most]) else next(i for i in range(most) if a[i] != b[i])
