"""Have a server write the turns of many rows at once."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from probes.engine.generation.journal import Journal
from probes.engine.generation.sampling import GREEDY, Sampling
from probes.engine.generation.scripts import Row, state_of
from probes.engine.model.model import Model
from probes.records import ProbesError, digest

from .connection import RESUME
from .protocols import LLAMA_CPP, SGLANG, Order
from .server import Server

_FIRST_STRETCH, _LONGEST_STRETCH = 32, 2048
_LLAMA_CPP_STRETCH = 256
"""Room in its KV cache is set aside for the whole of a stretch, and its slots keep their prompts between requests."""


def check_sampling(model: Model, sampling: Sampling) -> None:
    """Refuse settings under which the model's server would sample from another distribution than we record."""
    has_both = sampling.temperature and sampling.top_k and sampling.top_p < 1
    if has_both and model.served and model.served["kind"] == SGLANG:
        raise ProbesError(
            "SGLang applies top_k and top_p jointly, where others take the nucleus of what top_k has left. Give one "
            f"alone, as in asking.temperature={sampling.temperature:g} asking.top_p={sampling.top_p:g}, or use vLLM."
        )


@dataclass
class ServerWriter:
    """Writes a model's traces on a server."""

    server: Server
    check: Callable[[], object] | None = None
    """To be called before the first request, where the check of the server's weights has been put off."""

    def write(self, model: Model, rows: dict[int, Row], sampling: Sampling, journal: Journal | None) -> None:
        """Carry each row's script through to its end."""
        if self.check and any(row.turn for row in rows.values()):
            self.check()
            self.check = None
        _write_on(self.server, model, rows, sampling, journal)


def _write_on(server: Server, model: Model, rows: dict[int, Row], sampling: Sampling, journal: Journal | None) -> None:
    """Each row has one request under way at a time. A server can't run our stop rules, so it writes a stretch, and
    what follows a stop is thrown away. The stretches double, so that is never over half of a long turn."""
    waiting = deque(row for row in rows.values() if row.turn)
    check_sampling(model, sampling)
    under_way: dict[Future[list[int]], Row] = {}
    failure = None
    # After a failure nothing more is asked, but what is under way is waited for and kept.
    while under_way or (waiting and not failure):
        while waiting and not failure and len(under_way) < server.served.slots:
            row = waiting.popleft()
            under_way[server.submit(_order(server, model, row, sampling))] = row
        for done in server.first_done(under_way):
            row = under_way.pop(done)
            error = done.exception() or _foreign_ids(model, done.result())
            if error:
                failure = error
                continue
            ids = done.result()
            before = row.chosen
            if ids:
                row.accept([(token, 0.0) for token in ids], ids[:-1], model.end_ids)
            else:
                row.cut_off()
            if row.turn:
                waiting.appendleft(row)  # while the server still has its cache
            if journal:
                journal.store.writing(state_of(rows, new=row.chosen - before))
                journal.store.checkpoint()
    if failure:
        raise failure


def _order(server: Server, model: Model, row: Row, sampling: Sampling) -> Order:
    assert row.turn
    known = list(row.completion.known)
    longest = _LLAMA_CPP_STRETCH if server.served.kind == LLAMA_CPP else _LONGEST_STRETCH
    stretch = min(max(_FIRST_STRETCH, row.taken), longest) if row.turn.until else longest
    return Order(
        known,
        most=min(stretch, row.limit - len(row.completion.ids)),
        sampling=GREEDY if row.turn.greedy else sampling,
        seed=int(digest(row.seed, len(known)), 16) % 2**31,
        ends=model.end_ids,
        banned=row.turn.banned,
        mid_character=model.vocabulary.ends_mid_character(known),
    )


def _foreign_ids(model: Model, ids: list[int]) -> ProbesError | None:
    """Nothing of such a reply is kept, or every later command would meet it again."""
    if all(map(model.has_token, ids)):
        return None
    return ProbesError(f"The server gave token ids that {model.name} lacks. Check that it serves that model. {RESUME}")
