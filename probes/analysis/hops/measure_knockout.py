"""Attention knockout: which lines of the question the answering position needs, and in which layers."""

from collections import Counter
from collections.abc import Callable
from itertools import chain, pairwise, product

import numpy as np
import pandas as pd

from probes import Edit, sweep
from probes.analysis.common import FEWEST
from probes.analysis.tidy import about, axis, tidy
from probes.analysis.twins import located
from probes.methods import Model
from probes.modes.asker import Asker
from probes.records import Problem, Trace

from .terms import AN_EXAMPLE, OFF_THE_PATH, START

_MOST_WINDOWS = 4


def knock_out_lines(asker: Asker, mode: str, problems: list[Problem]) -> pd.DataFrame:
    """A row for each problem, line and window of layers, with the change in the gold answer's
    log-probability, in nats, when the answering position can't attend to that line."""
    model = asker.model
    traces = [asker.reference(mode, problem) for problem in problems]
    if len(traces) < FEWEST or not model.takes_our_attention:
        return pd.DataFrame()
    lines_of = {trace.id: _lines(model, trace) for trace in traces}
    counts = Counter(chain(*lines_of.values()))
    lines = [line for line, count in counts.items() if count == len(lines_of)]
    having = model.layers_with("pattern")
    bounds = np.linspace(0, len(having), min(_MOST_WINDOWS, len(having)) + 1).round().astype(int)
    windows = [having[first:stop] for first, stop in pairwise(bounds)]
    if not lines:
        return pd.DataFrame()

    def keys(line: str) -> Callable[[Trace], list[int]]:
        return lambda trace: lines_of[trace.id][line]

    def work(unit: list[Trace]) -> list[list[float]]:
        edits = {}
        for line, window in product(lines, windows):
            edits[line, window[0]] = Edit.knock_out(keys(line), layers=window, positions="answering")
        effects = sweep(model, unit, edits, each=True)["effect"].to_numpy()
        return effects.reshape(len(edits), len(unit)).T.tolist()

    saved = asker.each("Knocking out lines", traces, lambda trace: (trace.ids, lines, windows), work, size=12)
    by_window = axis(first=[window[0] for window in windows], last=[window[-1] for window in windows])
    effects = np.array(saved).reshape(len(traces), len(lines), len(windows))
    return tidy([about(traces), axis(line=lines), by_window], effect=effects)


def _lines(model: Model, trace: Trace) -> dict[str, list[int]]:
    """The positions of each line on the path to the answer, and of a control that is off it."""
    names = [f"statement {hop}" for hop in range(1, len(trace.problem.chain()) + 1)]
    statements = {name: positions for name in names if (positions := located(model, trace, name))}
    if not statements:
        return {}
    stated = set(chain(*statements.values()))

    # The last line asks the question, and is left out.
    n_lines = len(trace.problem.question.strip().split("\n")) - 1
    every_line = [model.positions(trace, f"line {number}") for number in range(1, n_lines + 1)]
    others = [line for line in every_line if stated.isdisjoint(line)]

    lines = {}
    start = set(located(model, trace, "operands 1")) - stated
    with_start = [line for line in others if not start.isdisjoint(line)]
    if start:
        lines[START] = with_start[0] if with_start else sorted(start)
    off_the_path = [line for line in others if line not in with_start]
    size = len(next(iter(statements.values())))
    return lines | statements | _control(trace, off_the_path, size)


def _control(trace: Trace, off_the_path: list[list[int]], size: int) -> dict[str, list[int]]:
    """The last of the lines nearest in size to a statement. Failing that, as many tokens of a worked example."""
    if off_the_path:
        return {OFF_THE_PATH: min(reversed(off_the_path), key=lambda line: abs(len(line) - size))}
    if trace.start > size:
        return {AN_EXAMPLE: list(range(trace.start - size, trace.start))}
    return {}
