"""Each stage's progress and time left: a bar on a terminal, and a line now and then in a log."""

import time
from collections import deque

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from probes.records import Writing

from .console import clock, errors

_SECONDS_BETWEEN_LINES = 20
_RECENT_PASSES = 50


class Meter:
    def __init__(self) -> None:
        self.bar: Progress | None = None
        self._start("", 0)

    def _start(self, stage: str, total: int) -> None:
        self.close()
        self.stage = stage
        self.total = total
        self.done = 0
        self.under_way = 0
        self.tokens = 0
        self.began = time.monotonic()
        self.printed_at = self.began
        self.unit_began = self.began
        self.passes: deque[tuple[float, int]] = deque(maxlen=_RECENT_PASSES)
        """When each of the latest passes ended, and the stage's tokens by then."""

    def progress(self, stage: str, done: int, total: int, under_way: int = 0) -> None:
        """As `Store.progress`."""
        if not done:
            self._start(stage, total)
        self.done = done
        self.under_way = under_way
        self.unit_began = time.monotonic()
        elapsed = self.unit_began - self.began
        if done == total:
            self.close()
            written = f", {self.tokens:,} tokens at {self.tokens / elapsed:.1f} a second" if self.tokens else ""
            errors.print(f"{stage}: {total} in {clock(elapsed)}{written}", style="dim")
        else:
            self._show(done, f"about {clock(elapsed * (total - done) / done)} left" if done else "")

    def writing(self, state: Writing) -> None:
        """As `Store.writing`."""
        now = time.monotonic()
        self.tokens += state.new
        self.passes.append((now, self.tokens))
        then, tokens_then = self.passes[0]
        if now <= then:
            return
        rate = (self.tokens - tokens_then) / (now - then)
        seconds_a_pass = (now - then) / (len(self.passes) - 1)

        # The unit under way is timed by its own passes, and each later unit is taken to last as long as those so far.
        unit_left = passes_left(state) * seconds_a_pass
        started = self.done + self.under_way
        later_units = (now - self.began + unit_left) * (self.total - started) / max(1, started)
        bound = "about" if state.ended else "at most"
        ended = self.under_way * state.ended // (state.ended + state.growing)
        said = f"{self.tokens:,} tokens, {rate:.1f} a second, {bound} {clock(unit_left + later_units)} left"
        self._show(self.done + ended, said)

    def _show(self, done: int, detail: str) -> None:
        if errors.is_terminal:
            self.bar = self.bar or self._open_bar()
            self.bar.update(self.bar.task_ids[0], completed=done, detail=detail)
        elif detail and time.monotonic() - self.printed_at > _SECONDS_BETWEEN_LINES:
            self.printed_at = time.monotonic()
            errors.print(f"{self.stage}: {done} of {self.total}, {detail}")

    def _open_bar(self) -> Progress:
        bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=errors,
            transient=True,
            refresh_per_second=1,
        )
        bar.add_task(self.stage, total=self.total, detail="")
        bar.start()
        return bar

    def close(self) -> None:
        """Take the bar away."""
        if self.bar:
            self.bar.stop()
        self.bar = None


def passes_left(state: Writing) -> float:
    """A rough guess at the passes until the last growing trace ends. Until one has ended, only the cap is known.

    Lengths are skewed, so a trace is taken to have half its length still to go on average, exponentially spread. The
    longest of k such waits averages 1 + 1/2 + ... + 1/k times that.
    """
    if not state.ended:
        return state.room
    longest_of_all = sum(1 / k for k in range(1, state.growing + 1))
    return min(state.room, state.length / 2 * longest_of_all)
