"""Write other endings for finished traces: cut one short, and run a short script from there."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

from probes.engine.hooks.hooks import Hooks
from probes.engine.hooks.readers import Reader, Reading
from probes.engine.model.model import Model
from probes.engine.runtime.branches import BranchBatch
from probes.engine.runtime.pack import Prefix
from probes.engine.runtime.replay import replay, replay_onto_trunks
from probes.records import Trace

from . import generate as generation
from .sampling import GREEDY, Sampling
from .scripts import Completion, Request, Row, Script, Turn


class Ending(NamedTuple):
    kept: int
    """How many of the trace's output tokens come first."""
    script: Script
    """It goes on from them, and erases none of them. What it returns is kept."""
    most: int
    """The most tokens that it holds after the kept ones."""
    seed: int = 0


@dataclass(eq=False)
class Tree:
    """A trace and its endings. They are written in waves, so that a search can choose each wave by those before."""

    trace: Trace
    reach: int
    """The most output tokens that any ending keeps."""
    room: int
    """The most tokens that any ending has after those that it keeps."""
    next_wave: Callable[[Mapping[int, Any]], dict[int, Ending]]
    """From `written`, the endings to write next, each under a number of its own. There are none at the end."""
    written: dict[int, Any] = field(default_factory=dict)
    """What each ending's script returned."""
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
    under_way: dict[Tree, list[int]] = {tree: [] for tree in trunks}

    def start(tree: Tree, endings: dict[int, Ending]) -> None:
        most = 1 + max(ending.most for ending in endings.values())
        stems = {}
        for number, ending in islice(endings.items(), batch.room_for(most)):
            name = next(names)
            rows[name] = _branch(model, tree, number, ending)
            under_way[tree].append(name)
            # The last token that it has must go through the model again, for its logits.
            stems[name] = rows[name].completion.known[:-1][: len(tree.trace.prompt_ids) + ending.kept]
        if stems:
            batch.sprout(trunks[tree], stems, most)

    while under_way:
        for tree, own in list(under_way.items()):
            if not own and (endings := tree.unwritten()):
                start(tree, endings)
            elif not own:
                del under_way[tree]
        if rows and all(row.turn for row in rows.values()):
            generation.step(batch, no_hooks, rows, sampling, False)
        for own in under_way.values():
            for name in [name for name in own if not rows[name].turn]:
                own.remove(name)
                del rows[name]
                batch.drop(name)


def _branch(model: Model, tree: Tree, number: int, ending: Ending) -> Row:
    trace = tree.trace
    most = min(ending.kept + ending.most, model.context - len(trace.prompt_ids))
    completion = Completion(model, trace, max(0, most))

    def script() -> Generator[Turn, None, None]:
        completion.write(trace.output_ids[: ending.kept])
        tree.written[number] = yield from ending.script(completion)

    row = Row(completion, script(), ending.seed, drafts=True, journal=None)
    row.advance()
    return row


def write_in_rows(model: Model, trees: Sequence[Tree], sampling: Sampling = GREEDY) -> None:
    """The same with one row for each tree, which writes its endings one after another, all under the first one's seed.
    It works under edits, on a server and on the plain path. Where the cuts go backward, a trace is read only once."""

    def script(tree: Tree, completion: Completion) -> Generator[Turn, None, None]:
        held = 0
        while wave := tree.unwritten():
            for number, ending in wave.items():
                completion.erase(len(completion.ids) - min(held, ending.kept))
                completion.write(tree.trace.output_ids[len(completion.ids) : ending.kept])
                held = ending.kept
                tree.written[number] = yield from ending.script(completion)

    requests = []
    for tree in trees:
        first, *_ = tree.unwritten().values()
        blank = replace(tree.trace, output_ids=())
        requests.append(Request(blank, partial(script, tree), tree.reach + tree.room, first.seed))
    if requests:
        generation.generate(model, requests, sampling)
