"""Batched generation. Each row follows a script, which may write tokens of its own between the model's."""

import random
import warnings
from collections import defaultdict
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from probes.engine.hooks import metrics
from probes.engine.hooks.edits import Edit
from probes.engine.hooks.hooks import Hooks
from probes.engine.model.forward import unembed
from probes.engine.model.model import Model
from probes.engine.model.vocabulary import shared_length
from probes.engine.runtime.batch import PackedBatch, has_room, in_batches
from probes.engine.runtime.passes import Batch
from probes.engine.runtime.replay import replay
from probes.records import Trace

from .journal import Choice, Journal
from .sampling import GREEDY, Sampling
from .scripts import Completion, Observation, Request, Row, state_of

_LOGITS_AT_ONCE = 128
_CHEAP_TOKENS = 16
"""A pass of so few tokens spends its time reading the weights, so the fewer rows it has, the less likely a guess
need be to pay."""
_WIDTHS_OF_CONTEXT = 6
"""A block has about 12 × width² weights, so attention takes as many operations over 6 × width tokens."""


@torch.no_grad()
def generate(
    model: Model,
    requests: Sequence[Request],
    sampling: Sampling = GREEDY,
    edits: Sequence[Edit] = (),
    logprobs: bool = False,
    drafts: bool = True,
    journal: Journal | None = None,
) -> list[Completion]:
    """What each request wrote. Unless a server writes, that depends on no batch, draft or interruption."""
    traces = [request.trace for request in requests]
    for trace in traces:
        model.check_fits(len(trace.prompt_ids) + 1, f"The prompt of problem {trace.id}")
    server = None if edits or model.edits else model.server
    context = model.writing_context if server else model.context
    lengths = [min(len(r.trace.prompt_ids) + r.most, context) for r in requests]
    told_rows = [i if request.row is None else request.row for i, request in enumerate(requests)]
    hooks = Hooks(model, traces, edits=edits, lengths=lengths, told_rows=told_rows)
    journal = journal and journal.of_writer(model.served if server else None, sampling, logprobs)
    rows: dict[int, Row] = {}
    for i, request in enumerate(requests):
        completion = Completion(model, request.trace, max(0, lengths[i] - len(request.trace.prompt_ids)))
        # The plain path can't take a wrong guess back, and an edit that follows the text is never shown one.
        can_draft = drafts and lengths[i] <= model.packed_up_to and not hooks.follows_writing
        rows[i] = Row(completion, request.script(completion), request.seed, can_draft, journal)
        rows[i].advance()
        rows[i].recall(model)

    if server:
        server.write(model, rows, sampling, journal)
        if logprobs:
            _score_here(model, traces, [row.completion for row in rows.values()])

    hooks.changed = {i: {} for i in rows}
    must_finish = any(edit.has_own_change and edit.site == "pattern" for edit in hooks.edits)

    def work(batch: Batch) -> None:
        most = len(batch.rows)
        if isinstance(batch, PackedBatch):
            _share_openings(batch, hooks, rows, batch.rows)
        while True:
            for i in [i for i in reversed(batch.rows) if rows[i].turn is None]:  # so that no finished row is moved
                batch.drop(i)
                hooks.changed.pop(i, None)
            # How long a trace will be is not known beforehand. Rows that no longer fit wait for a later batch.
            while not must_finish and len(batch.rows) > 1 and batch.cache_bytes() > model.rows_bytes:
                batch.drop(min(reversed(batch.rows), key=lambda i: len(batch.fed[i])))  # the cheapest to read again
            if not batch.rows:
                return
            newcomers = []
            if isinstance(batch, PackedBatch) and not must_finish:
                newcomers = _refill(batch, hooks, rows, most)
            # Not before the prompts have gone in, since fresh rows can share more than their prefix.
            if isinstance(batch, PackedBatch) and batch.cache.layers and not batch.waiting:
                batch.absorb_prefix()
            before = _written(rows)
            # Newcomers' prompts go in apart, or attention would pad every other row to their length.
            step(batch, hooks, {i: rows[i] for i in newcomers or batch.rows}, sampling, logprobs)
            if journal:
                journal.store.writing(state_of(rows, new=_written(rows) - before))
                journal.store.checkpoint()

    while waiting := [i for i, row in rows.items() if row.turn]:
        spans = {i: (len(traces[i].prompt_ids) - 1, lengths[i]) for i in waiting}
        so_far = {i: len(traces[i].prompt_ids) + len(rows[i].completion.ids) for i in waiting}
        in_batches(model, traces, spans, work, growing=None if must_finish else so_far)
    _warn_of_idle_edits(hooks, rows)
    return [row.completion for row in rows.values()]


def _warn_of_idle_edits(hooks: Hooks, rows: dict[int, Row]) -> None:
    """An edit may wait for something that a model never writes. The traces are kept, but they are unedited ones."""
    for i, edit in hooks.targets.edits.items():
        # A row's last token is chosen, and never read.
        reached = [row for row, positions in hooks.positions[i].items() if positions]
        if rows and not any(hooks.positions[i][row][0] < len(rows[row].completion.known) - 1 for row in reached):
            warnings.warn(f"The edit {edit.description} reached no token of these {len(rows)} traces.", stacklevel=1)


def _score_here(model: Model, traces: list[Trace], completions: list[Completion]) -> None:
    """Servers differ in whether their log-probabilities come before the temperature, so we take our own."""
    written = [trace.with_output(completion.ids) for trace, completion in zip(traces, completions, strict=True)]
    (readings,) = replay(model, written, [metrics.logprob(model, "output")])
    for completion, reading in zip(completions, readings, strict=True):
        completion.logprobs = reading.values[0].tolist()
        for index in completion.forced:
            completion.logprobs[index] = 0.0


def _written(rows: dict[int, Row]) -> int:
    return sum(row.chosen for row in rows.values())


def _refill(batch: PackedBatch, hooks: Hooks, rows: dict[int, Row], most: int) -> list[int]:
    """Continuous batching: waiting rows take the places of those that have ended, up to `most` in all. Returns them."""
    newcomers: list[int] = []
    while batch.waiting and len(batch.rows) + len(newcomers) < most:
        if rows[batch.waiting[0]].turn is None:  # it ended before memory ran out, and the batch was started over
            del batch.waiting[0]
            continue
        together = [rows[i].completion for i in (*batch.rows, *newcomers, batch.waiting[0])]
        longest = max(len(completion.known) for completion in together)
        cap = max(len(completion.prompt_ids) + completion.most for completion in together)
        if not has_room(batch, len(together), longest, cap):
            break
        newcomers.append(batch.waiting.pop(0))
    if newcomers:
        batch.admit(newcomers)
        _share_openings(batch, hooks, rows, newcomers)
    return newcomers


def _share_openings(batch: PackedBatch, hooks: Hooks, rows: dict[int, Row], newcomers: list[int]) -> None:
    """New rows of one problem (samples, or branches of a trace) copy what they have in common from its longest."""
    if hooks.edits:
        return
    families: dict[tuple[int, ...], list[int]] = defaultdict(list)
    known = {i: rows[i].completion.known[:-1] for i in batch.rows}
    new = set(newcomers)
    for i in sorted(batch.rows, key=lambda i: (i in new, -len(known[i]))):  # a row that has been fed comes first
        families[rows[i].completion.prompt_ids].append(i)
    shared = [family for family in families.values() if len(family) > 1]
    for planned in batch.feed({eldest: known[eldest][batch.shared :] for eldest, *_ in shared if eldest in new}):
        planned.run(hooks, read={})
    for eldest, *others in shared:
        for i in new.intersection(others):
            batch.fork(eldest, i, shared_length(batch.fed[eldest], known[i]))


def step(batch: Batch, hooks: Hooks, rows: dict[int, Row], sampling: Sampling, logprobs: bool) -> None:
    """Feed each row what is new to it and its guess at what follows, and take one token or more from each."""
    model = batch.model
    tokens = {}
    guesses = {}
    firsts = {}
    for i in rows:
        completion = rows[i].completion
        fed = batch.fed[i]
        firsts[i] = len(completion.known) - 1
        sure = min(completion.intact, len(fed))
        batch.rewind(i, min(firsts[i], sure + shared_length(completion.known[sure:], fed[sure:])))
        completion.intact = len(completion.known)
        hooks.follow(i, completion.known, completion.pieces)
        # A guessed token costs its products, and its attention to all that came before.
        cost = 1 + len(completion.known) / (_WIDTHS_OF_CONTEXT * model.width)
        guesses[i] = rows[i].guess(completion.known, least_chance=cost * len(rows) / _CHEAP_TOKENS)
        tokens[i] = [*completion.known[len(fed) :], *guesses[i]]

    read = {i: range(firsts[i], len(batch.fed[i]) + len(tokens[i])) for i in rows}
    wanted: list[tuple[int, int]] = []
    residuals = []
    for planned in batch.feed(tokens):
        residual = planned.run(hooks, read=read)
        for i, _, offset, positions in planned.segments:
            choosing = range(max(positions.start, firsts[i]), positions.stop)
            wanted += [(i, position) for position in choosing]
            end = offset + len(positions)
            residuals.append(residual[end - len(choosing) : end].clone())

    chosen: dict[int, list[Choice]] = defaultdict(list)
    observed: dict[int, list[Observation]] = defaultdict(list)
    observing = {i for i, row in rows.items() if row.turn and row.turn.observes}
    for part, residual in enumerate(torch.cat(residuals).split(_LOGITS_AT_ONCE)):
        places = wanted[part * _LOGITS_AT_ONCE :][: len(residual)]
        logits = unembed(model, residual)
        choices = _choose(logits, [(rows[i], position) for i, position in places], sampling, logprobs)
        for (i, _), choice in zip(places, choices, strict=True):
            chosen[i].append(choice)
        lines = [line for line, (i, _) in enumerate(places) if i in observing]
        for line, seen in zip(lines, _observe(residual, logits, lines), strict=True):
            observed[places[line][0]].append(seen)
    for i, choices in chosen.items():
        rows[i].accept(choices, guesses[i], model.end_ids, observed[i])


def _observe(
    residual: Float[Tensor, "token width"], logits: Float[Tensor, "token vocabulary"], lines: list[int]
) -> list[Observation]:
    if not lines:
        return []
    residuals = residual[lines].float().cpu().numpy()
    logprobs = logits[lines].log_softmax(-1).cpu().numpy()
    return [Observation(*pair) for pair in zip(residuals, logprobs, strict=True)]


def _choose(
    logits: Float[Tensor, "token vocabulary"], places: list[tuple[Row, int]], sampling: Sampling, logprobs: bool
) -> list[Choice]:
    """A token for each row and position. All of them cross between the host and the device together."""
    totals = logits.logsumexp(-1) if logprobs else None
    banned = []
    greedy = []
    for line, (row, _) in enumerate(places):
        assert row.turn
        greedy.append(row.turn.greedy)
        banned += [line * logits.shape[1] + token for token in row.turn.banned]
    if banned:
        logits = logits.flatten().index_fill(0, torch.tensor(banned, device=logits.device), -torch.inf).view_as(logits)
    # A draw goes by the row's own seed and position, so it is the same in any batch.
    draws = [random.Random(f"{row.seed}/{position}").random() for row, position in places if sampling.temperature]
    picks = sampling.choose(logits, draws)
    if sampling.temperature and any(greedy):
        picks = torch.where(torch.tensor(greedy, device=logits.device), logits.argmax(-1), picks)
    scores = [0.0] * len(picks) if totals is None else (logits.gather(1, picks[:, None])[:, 0] - totals).tolist()
    return list(zip(picks.tolist(), scores, strict=True))
