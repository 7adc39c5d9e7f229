"""Write other endings for finished traces: cut one short, put in a few tokens, and let the model take one turn."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, islice
from typing import NamedTuple

from probes.engine.hooks.hooks import Hooks
from probes.engine.hooks.readers import Reader, Reading
from probes.engine.model.model import Model
from probes.engine.runtime.branches import BranchBatch
from probes.engine.runtime.pack import Prefix
from probes.engine.runtime.replay import replay, replay_onto_trunks
from probes.records import Trace

from . import generate as generation
from .sampling import GREEDY, Sampling
from .scripts import Completion, Request, Row, Turn

Script = Generator[Turn, None, None]


class Ending(NamedTuple):
    kept: int
    """How many of the trace's output tokens come first."""
    lead: tuple[int, ...]
    """What is put in after them."""
    turn: Turn
    """What the model then writes. It must have a `most`."""
    seed: int = 0

    @property
    def most(self) -> int:
        """Tokens after the kept ones."""
        assert self.turn.most
        return len(self.lead) + self.turn.most


@dataclass(eq=False)
class Tree:
    """A trace and its endings. They are written in waves, so that a search can choose each wave by those before."""

    trace: Trace
    reach: int
    """The most output tokens that any ending keeps."""
    room: int
    """The most tokens that any ending has after those that it keeps."""
    next_wave: Callable[[Mapping[int, str]], dict[int, Ending]]
    """From `written`, the endings to write next, each under a number of its own. There are none at the end."""
    written: dict[int, str] = field(default_factory=dict)
    """The text of the model's turn in each ending."""
    wave: dict[int, Ending] = field(default_factory=dict)

    def unwritten(self) -> dict[int, Ending]:
        """What is left of this wave, or else the next one."""
        if self.wave.keys() <= self.written.keys():
            self.wave = self.next_wave(self.written)
        return {number: ending for number, ending in self.wave.items() if number not in self.written}


def can_branch(model: Model, tree: Tree) -> bool:
    """Whether a tree's endings can share their trace's KV cache. An edit may treat each of them differently."""
    longest = max(len(tree.trace.ids), len(tree.trace.prompt_ids) + tree.reach + tree.room)
    return not model.server and not model.edits and longest <= model.packed_up_to


def write_endings(
    model: Model,
    traces: Sequence[Trace],
    trees: Mapping[int, Tree],
    sampling: Sampling = GREEDY,
    readers: Sequence[Reader] = (),
) -> list[list[Reading]]:
    """Fill in each tree's `written`. `trees` is by index into `traces`. One pass over a trace gives the KV cache for
    all its endings, and serves the `readers` too, whose readings are returned as `replay` returns them."""
    branching = {row: tree for row, tree in trees.items() if can_branch(model, tree)}
    write_in_rows(model, [tree for row, tree in trees.items() if row not in branching], sampling)
    if not branching:
        return replay(model, traces, readers) if readers else []

    def grow(trunks: Mapping[int, Prefix]) -> None:
        _write_in_branches(model, {branching[row]: trunk for row, trunk in trunks.items()}, sampling)

    lengths = {row: len(tree.trace.prompt_ids) + tree.reach for row, tree in branching.items()}
    return replay_onto_trunks(model, traces, readers, lengths, grow)


def _write_in_branches(model: Model, trunks: Mapping[Tree, Prefix], sampling: Sampling) -> None:
    """A row for each ending. A tree starts more as soon as those that it has under way are whole."""
    batch = BranchBatch(model)
    no_hooks = Hooks(model, [])
    names = count()
    rows: dict[int, Row] = {}
    under_way: dict[Tree, dict[int, int]] = {tree: {} for tree in trunks}  # each row's ending, by its number

    def start(tree: Tree, endings: dict[int, Ending]) -> None:
        most = 1 + max(ending.most for ending in endings.values())
        stems = {}
        for number, ending in islice(endings.items(), batch.room_for(most)):
            name = next(names)
            rows[name] = _branch(model, tree.trace, ending)
            under_way[tree][name] = number
            # The last token that it has must go through the model again, for its logits.
            stems[name] = rows[name].completion.known[:-1][: len(tree.trace.prompt_ids) + ending.kept]
        if stems:
            batch.sprout(trunks[tree], stems, most)

    while under_way:
        for tree, numbers in list(under_way.items()):
            if not numbers and (endings := tree.unwritten()):
                start(tree, endings)
            elif not numbers:
                del under_way[tree]
        if rows and all(row.turn for row in rows.values()):
            generation._step(batch, no_hooks, rows, sampling, False)
        for tree, numbers in under_way.items():
            for name in [name for name in numbers if not rows[name].turn]:
                tree.written[numbers.pop(name)] = rows.pop(name).completion.turn
                batch.drop(name)


def _branch(model: Model, trace: Trace, ending: Ending) -> Row:
    most = min(ending.kept + ending.most, model.context - len(trace.prompt_ids))
    completion = Completion(model, trace, max(0, most))

    def script() -> Script:
        completion.write(trace.output_ids[: ending.kept] + ending.lead)
        yield ending.turn

    row = Row(completion, script(), ending.seed, drafts=True, journal=None)
    row.advance()
    return row


def write_in_rows(model: Model, trees: Sequence[Tree], sampling: Sampling = GREEDY) -> None:
    """The same with one row for each tree, which writes its endings one after another, all under the first one's seed.
    It works under edits, on a server and on the plain path. Where the cuts go backward, a trace is read only once."""

    def script(tree: Tree, completion: Completion) -> Script:
        held = 0
        while wave := tree.unwritten():
            for number, ending in wave.items():
                completion.erase(len(completion.ids) - min(held, ending.kept))
                completion.write(tree.trace.output_ids[len(completion.ids) : ending.kept] + ending.lead)
                held = ending.kept
                yield ending.turn
                tree.written[number] = completion.turn

    requests = []
    for tree in trees:
        first, *_ = tree.unwritten().values()
        blank = replace(tree.trace, output_ids=())
        requests.append(Request(blank, partial(script, tree), tree.reach + tree.room, first.seed))
    if requests:
        generation.generate(model, requests, sampling)
