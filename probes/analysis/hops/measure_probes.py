"""Linear probes for each hop's value, on worked solutions. The layers analysis fits them too.

The residuals are too large to save, so a reading is whether a probe got a problem right.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from probes import Reader, replay
from probes.analysis.common import identity, is_held_out
from probes.analysis.tidy import about, axis, stacked, tidy
from probes.analysis.twins import located
from probes.methods import Model, untrained
from probes.methods.probing import predict_labels
from probes.modes.asker import Asker
from probes.records import Problem, Step, Trace, digest
from probes.text.numbers import find_numbers

from .terms import ANSWERING, FEWEST_PROBLEMS

MOST_PROBLEMS = 400
Position = str | Callable[[Trace], list[int]]
"""The name of one position, or a function that gives it where a trace has it."""
_Residuals = dict[int, Float[np.ndarray, "layer width"]]
"""By the problem's index, for those whose trace has the position."""


class ProbeSite(NamedTuple):
    """Where to look for one hop's value."""

    hop: int
    """Counted from 1. 0 is each problem's last."""
    place: str
    """What the tables call it."""
    position: Position


AT_THE_ANSWER = ProbeSite(0, ANSWERING, ANSWERING)
"""On problems that the model solves, a value that it has computed and has not yet written: the positive control."""


def probe_hops(
    asker: Asker,
    mode: str,
    problems: list[Problem],
    sites: list[ProbeSite],
    residual: str,
    layers: list[int],
    baselines: bool = False,
) -> pd.DataFrame:
    """A row for each site, problem and layer. The `label` is the value, or a number's last digit, which keeps the
    classes few. `right` is 1 where the probe reads it. `baselines` adds the same probe on `shuffled` labels, a model
    with `random_weights`, the `embedding` and the `operands` alone.

    Problems with the same operands up to the hop are one `family`, and share a fold and a half. Otherwise a probe
    would learn the value of those operands by heart, and seem to read what the model never computed.
    """
    model = asker.model
    problems = problems[:MOST_PROBLEMS]
    if len(problems) < FEWEST_PROBLEMS:
        return pd.DataFrame()
    traces = [asker.reference(mode, problem) for problem in problems]
    positions = list(dict.fromkeys(site.position for site in sites))

    def work(_: list[str]) -> list[list[dict[str, Any]]]:
        real = _residuals(model, traces, positions, residual, layers)
        others = {}
        if baselines:
            others["embedding"] = _residuals(model, traces, positions, "resid_pre", [0])
            if random_model := untrained(model):
                others["random_weights"] = _residuals(random_model, traces, positions, residual, layers)

        found = []
        for hop, place, position in sites:
            rows = [row for row in real[position] if hop <= len(problems[row].chain())]
            asked = [problems[row] for row in rows]
            if len(asked) < FEWEST_PROBLEMS or len({is_held_out(_cut_at(problem, hop)) for problem in asked}) < 2:
                continue
            features = [real[position][row] for row in rows]
            right: dict[str, list[Any]] = {"right": _reads(features, asked, hop)}
            if baselines:
                right["shuffled"] = _reads(features, asked, hop, shuffled=True)
                right["operands"] = _reads(operand_features(asked, hop)[:, None], asked, hop)
                right["random_weights"] = [None]
            for name, of_other in others.items():
                right[name] = _reads([of_other[position][row] for row in rows], asked, hop)
            found.append({"hop": hop, "place": place, "rows": rows, "right": right})
        return [found]

    key = (mode, [identity(trace) for trace in traces], [site[:2] for site in sites], residual, layers, baselines)
    (saved,) = asker.each("Probing hops", [mode], lambda _: key, work)
    tables = []
    for probed in saved:
        cut = [_cut_at(problems[row], probed["hop"]) for row in probed["rows"]]
        by_problem = about([traces[row] for row in probed["rows"]]).assign(
            family=[problem.family for problem in cut],
            held_out=[is_held_out(problem) for problem in cut],
            hop=probed["hop"],
            place=probed["place"],
            label=[problem.answer for problem in cut],
        )
        arrays = {name: np.array(values, dtype=float) for name, values in probed["right"].items()}
        tables.append(tidy([by_problem, axis(layer=layers)], **arrays))
    return stacked(tables)


def _cut_at(problem: Problem, hop: int) -> Problem:
    """All that a probe needs of the chain up to a hop: its label as the answer, and what settles that as the family."""
    steps: list[Step] = [problem.steps[index] for index in problem.chain()[: hop or None]]
    value = steps[-1].result
    settled_by = [(step.rule, [operand.value for operand in step.operands]) for step in steps]
    # A value that is only handed on has no operands to be learnt from, and would leave its class out of every fold.
    is_handed_on = all(not rule and operands == [value] for rule, operands in settled_by)
    family = (problem.family or problem.question) if is_handed_on else digest(settled_by)
    return Problem("", value[-1] if find_numbers(value) else value, family=family)


def _reads(features: ArrayLike, problems: list[Problem], hop: int, shuffled: bool = False) -> list[list[bool]]:
    """By problem and layer, whether a probe that was fitted on other operands is right."""
    cut = [_cut_at(problem, hop) for problem in problems]
    labels = np.array([problem.answer for problem in cut])
    if shuffled:
        labels = np.random.default_rng(0).permutation(labels)
    predicted = predict_labels(np.asarray(features), labels, [problem.family for problem in cut])
    return (predicted == labels[:, None]).tolist()


def _residuals(
    model: Model, traces: list[Trace], positions: Collection[Position], residual: str, layers: list[int]
) -> dict[Position, _Residuals]:
    readers = []
    for position in positions:
        where = partial(located, model, name=position) if isinstance(position, str) else position
        readers.append(Reader(residual, layers=layers, positions=where))
    found = {}
    for position, readings in zip(positions, replay(model, traces, readers), strict=True):
        found[position] = {row: one.values[:, 0].numpy() for row, one in enumerate(readings) if one.positions}
    return found


def operand_features(problems: list[Problem], hop: int) -> Float[np.ndarray, "problem feature"]:
    """What the question states of the chain up to this hop, as signed sizes and as categories."""
    table = pd.DataFrame(_stated(problem, hop) for problem in problems)
    return table.fillna(0).assign(constant=1.0).to_numpy(float)


def _stated(problem: Problem, hops: int) -> dict[str, float]:
    features = {}
    for hop, index in enumerate(problem.chain()[:hops]):
        step = problem.steps[index]
        # A step's rule stands for its later operands, since the entry that a lookup uses is already its result.
        operands = step.operands[:1] if step.rule else step.operands
        given = [operand.value for operand in operands if operand.step is None]
        features[f"{hop} {step.rule}"] = 1.0
        for place, number in enumerate(find_numbers("; ".join([*given, step.rule]))):
            features[f"{hop}.{place}"] = float(number.value)
            features[f"{hop}.{place}={number.value}"] = 1.0
    return features
