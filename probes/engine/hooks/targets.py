"""Which positions of each trace a call's readers and edits reach, kept up to date while a trace grows."""

import warnings
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from probes.engine.model.model import Model
from probes.engine.model.positions import is_newest_among, names_steps
from probes.engine.model.vocabulary import shared_length
from probes.records import Trace
from probes.text.growing import NewestStep, trace_so_far

from .edits import Edit
from .readers import Reader, follows_text, resolve_positions


class Targets:
    """An instrument is known by its index `i`, and a trace by its `row`.

    `lengths` is how long each trace may still grow, if they do. `told_rows` is each trace's `where.row`.
    """

    def __init__(
        self,
        model: Model,
        traces: Sequence[Trace],
        instruments: Sequence[Reader | Edit],
        rows: Sequence[int],
        lengths: Sequence[int] | None,
        told_rows: Sequence[int],
    ) -> None:
        self.model = model
        self.traces = list(traces)
        self.lengths = lengths
        self.edits = {i: edit for i, edit in enumerate(instruments) if isinstance(edit, Edit)}
        self.positions: list[dict[int, Sequence[int]]] = [{} for _ in instruments]
        self._others: list[dict[int, Sequence[int]]] = [{} for _ in instruments]
        """By row, the keys that an edit knocks out, or the positions that it patches from."""
        self._later_keys: dict[tuple[int, int], dict[int, Sequence[int]]] = defaultdict(dict)
        """By edit, row and query, the keys that a function named when that query was the newest token."""
        self._newest_steps = {row: NewestStep(traces[row]) for row in rows}
        for row in rows:
            length = lengths[row] if lengths else None
            for i, instrument in enumerate(instruments):
                self.positions[i][row] = instrument.positions_in(model, traces[row], length)
            for i, edit in self.edits.items():
                if edit.keys is not None:
                    self._others[i][row] = resolve_positions(model, traces[row], edit.keys, length)
                elif edit.source and isinstance(edit.positions, str):
                    ours = self.positions[i][row]
                    self._others[i][row] = edit.source.counterparts(model, told_rows[row], edit.positions, ours)

    def keys(self, i: int, row: int, query: int) -> Sequence[int]:
        """What a knockout hides from one position."""
        return self._later_keys[i, row].get(query, self._others[i][row])

    def sources(self, i: int, row: int) -> Sequence[int]:
        """For each position that a patch reaches, the one in the other trace that it is taken from."""
        return self._others[i].get(row, self.positions[i][row])

    def follow(self, row: int, ids: Sequence[int], pieces: Sequence[str]) -> int:
        """The trace now has these `ids`, and its output these `pieces` of text. Each function that chooses positions
        is asked about each new token, with the trace up to it. Returns how many ids are as they were."""
        trace = self.traces[row]
        kept = shared_length(trace.ids, ids)

        def up_to(end: int) -> Trace:
            count = end - len(trace.prompt_ids)
            return trace_so_far(trace, ids[len(trace.prompt_ids) : end], pieces[:count])

        choosing = {
            i: edit for i, edit in self.edits.items() if follows_text(edit.positions) or follows_text(edit.keys)
        }
        for i, edit in choosing.items():
            if follows_text(edit.positions):
                earlier = self.positions[i][row]
                self.positions[i][row] = list(earlier[: bisect_left(earlier, kept)])
        for end in range(kept + 1, len(ids) + 1) if choosing else ():
            so_far = up_to(end)
            for i, edit in choosing.items():
                self._ask_about_newest(i, edit, row, so_far)
        self.traces[row] = up_to(len(ids))
        return kept

    def _ask_about_newest(self, i: int, edit: Edit, row: int, so_far: Trace) -> None:
        assert self.lengths
        newest = len(so_far.ids) - 1
        if edit.keys is not None and follows_text(edit.keys):
            # Keys lie in the past, where steps are known as they are in a finished trace.
            length = None if names_steps(edit.keys) else self.lengths[row]
            self._later_keys[i, row][newest] = resolve_positions(self.model, so_far, edit.keys, length)
        if not follows_text(edit.positions):
            return
        edited = self.positions[i][row]
        assert isinstance(edited, list)
        if isinstance(edit.positions, str):
            self._newest_steps[row].follow(so_far.text)
            edited += [newest] if is_newest_among(edit.positions, self._newest_steps[row]) else []
            return
        named = set(resolve_positions(self.model, so_far, edit.positions, self.lengths[row]))
        if any(len(so_far.prompt_ids) <= position < newest for position in named.difference(edited)):
            too_late = "An edit's function names a position only after the model has gone past it, too late to edit it."
            warnings.warn(too_late, stacklevel=1)
        if newest in named:
            edited.append(newest)
