"""The log-probability of answers forced at points along traces. All the branches of a trace share its cache."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.special import logsumexp

from probes.engine.hooks.hooks import Hooks, Segment
from probes.engine.hooks.readers import resolve_positions
from probes.engine.model.forward import Packed, unembed
from probes.engine.model.model import Model
from probes.engine.model.vocabulary import shared_length
from probes.records import Trace

from .batch import PackedBatch, in_batches
from .branches import BranchBatch
from .passes import Batch

Ids = tuple[int, ...]


class Candidate(NamedTuple):
    ids: Ids
    followers: Int[np.ndarray, "token"] | None = None
    """The tokens of which one must come next. Without them, 18 would be credited with the probability of 180."""

    @property
    def stem(self) -> Ids:
        """What the model must read to score it."""
        return self.ids[:-1] if self.followers is None else self.ids

    def logprob(self, index: int, line: Float[np.ndarray, "vocabulary"]) -> float:
        """Of its token at `index`, or, just past its end, of its followers."""
        if index < len(self.ids):
            return float(line[self.ids[index]])
        assert self.followers is not None
        return float(logsumexp(line[self.followers[self.followers < len(line)]]))


class Branch(NamedTuple):
    cut: int
    """How many of the trace's ids come first."""
    lead: Ids
    """Written after the cut, and not scored."""
    answers: Sequence[Candidate]
    """Each is scored whole, after the lead."""


class _Feed(NamedTuple):
    """One text to put through the model. It serves every answer that differs from it only by one more token."""

    ids: Ids
    branch: int
    first: int
    """The position that predicts an answer's first token."""
    answers: list[int]


@torch.no_grad()
def score(
    model: Model, traces: Sequence[Trace], branches: Sequence[Sequence[Branch]]
) -> list[list[Float[np.ndarray, "answer"]]]:
    """For each branch of each trace, the log-probability of each of its answers."""
    for edit in model.edits:
        for positions in (edit.positions, edit.keys):
            if isinstance(positions, str):  # a part of the whole output is not where a branch has it, so is refused
                resolve_positions(model, traces[0].with_output(()), positions)
    found = [[np.zeros(len(branch.answers)) for branch in own] for own in branches]
    feeds = {row: list(_feeds(traces[row], own)) for row, own in enumerate(branches) if own}
    spans = {row: (min(f.first for f in own), max(len(f.ids) for f in own)) for row, own in feeds.items()}
    for row, (_, length) in spans.items():
        model.check_fits(length, f"Trace {traces[row].id} with a forced answer")
    hooks = Hooks(model, traces, rows=list(spans), lengths=[spans.get(row, (0, 0))[1] for row in range(len(traces))])

    def read(residual: Packed, fed: list[tuple[Segment, _Feed]]) -> None:
        """Add what a pass says of each answer's tokens."""
        wanted = []
        tokens = []
        for segment, feed in fed:
            for position in range(max(segment.positions.start, feed.first), segment.positions.stop):
                wanted.append((segment.row, feed, position - feed.first))
                tokens.append(segment.offset + position - segment.positions.start)
        if not wanted:
            return
        logprobs = unembed(model, residual[tokens]).log_softmax(-1).cpu().numpy()
        for (row, feed, index), line in zip(wanted, logprobs, strict=True):
            answers = branches[row][feed.branch].answers
            found[row][feed.branch][feed.answers] += [answers[answer].logprob(index, line) for answer in feed.answers]

    def rows_side_by_side(batch: Batch) -> None:
        for turn in zip_longest(*(feeds[row] for row in batch.rows)):
            now = {row: feed for row, feed in zip(batch.rows, turn, strict=True) if feed}
            for row, feed in now.items():
                batch.rewind(row, min(feed.first, shared_length(batch.fed[row], feed.ids)))
                if hooks.follows_writing:
                    prompt = traces[row].prompt_ids
                    hooks.follow(row, feed.ids, model.vocabulary.pieces(feed.ids[len(prompt) :], prompt))
            for planned in batch.feed({row: feed.ids[len(batch.fed[row]) :] for row, feed in now.items()}):
                read(planned.run(hooks), [(segment, now[segment.row]) for segment in planned.segments])

    def branches_side_by_side(batch: PackedBatch) -> None:
        points = {row: [_branch_point(traces[row], feed) for feed in feeds[row]] for row in batch.rows}
        for planned in batch.feed({row: traces[row].ids[batch.shared : max(points[row])] for row in batch.rows}):
            planned.run(hooks, read={})
        for row in batch.rows:
            trunk = batch.trunk(row, max(points[row]))
            endings = [feed.ids[point:] for point, feed in zip(points[row], feeds[row], strict=True)]
            longest = max(map(len, endings))
            at_once = max(1, model.chunk // longest)
            for first in range(0, len(endings), at_once):
                some = range(len(endings))[first : first + at_once]
                forks = BranchBatch(model)
                forks.sprout(trunk, {i: traces[row].ids[: points[row][i]] for i in some}, longest)
                for planned in forks.feed({i: endings[i] for i in some}):
                    fed = [(segment._replace(row=row), feeds[row][segment.row]) for segment in planned.segments]
                    read(planned.run(hooks), fed)

    def work(batch: Batch) -> None:
        for row in batch.rows:  # a batch that runs out of memory starts over
            for logprobs in found[row]:
                logprobs[:] = 0
        # Each pass reads every weight, so the way with fewer passes is the faster.
        has_more_branches = max(len(feeds[row]) for row in batch.rows) > len(batch.rows)
        if isinstance(batch, PackedBatch) and has_more_branches and not hooks.edits:
            branches_side_by_side(batch)
        else:
            rows_side_by_side(batch)

    in_batches(model, traces, spans, work)
    return found


def _branch_point(trace: Trace, feed: _Feed) -> int:
    """How many of its ids the trace has too, short of any whose logits are read."""
    return min(feed.first, shared_length(trace.ids, feed.ids))


def _feeds(trace: Trace, branches: Sequence[Branch]) -> Iterator[_Feed]:
    """Latest cut first, so that each branch only overwrites what no later one needs."""
    for index, (cut, lead, answers) in sorted(enumerate(branches), key=lambda pair: -pair[1].cut):
        context = trace.ids[:cut] + lead
        for stem in dict.fromkeys(answer.stem for answer in answers):
            served = [a for a, answer in enumerate(answers) if answer.stem == stem]
            yield _Feed(context + stem, index, len(context) - 1, served)
