"""Linear probes for each hop's value, on worked solutions. The layers analysis fits them too.

The residuals are too large to save, so a reading is whether a probe got a problem right.
"""

from collections.abc import Collection
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from probes import Reader, replay
from probes.analysis.common import identity, is_held_out
from probes.analysis.tidy import about, axis, stacked, tidy
from probes.analysis.twins import located
from probes.methods import Model, untrained
from probes.methods.probing import predict_labels
from probes.modes.asker import Asker
from probes.records import Problem, Trace
from probes.text.numbers import find_numbers

from .terms import FEWEST_PROBLEMS

MOST_PROBLEMS = 400
_Residuals = dict[int, Float[np.ndarray, "layer width"]]
"""By the problem's index, for those whose trace has the position."""


class ProbeSite(NamedTuple):
    """Where to look for one hop's value."""

    hop: int
    place: str
    """What the tables call it."""
    position: str
    """The name of one position."""


def probe_hops(
    asker: Asker,
    mode: str,
    problems: list[Problem],
    sites: list[ProbeSite],
    residual: str,
    layers: list[int],
    baselines: bool = False,
) -> pd.DataFrame:
    """A row for each site, problem and layer. The `label` is the value's last digit, which keeps the classes few on any
    task. `right` is 1 where the probe reads it, and `written` where the positive control does. `baselines` adds the
    same probe on `shuffled` labels, a model with `random_weights`, the `embedding` and the `operands` alone."""
    model = asker.model
    problems = problems[:MOST_PROBLEMS]
    if len(problems) < FEWEST_PROBLEMS:
        return pd.DataFrame()
    traces = [asker.reference(mode, problem) for problem in problems]
    names = {site.position for site in sites}

    def work(_: list[str]) -> list[list[dict[str, Any]]]:
        real = _residuals(model, traces, names, residual, layers)
        written = _where_written(asker, mode, problems, {site.hop for site in sites}, residual, layers)
        others = {}
        if baselines:
            others["embedding"] = _residuals(model, traces, names, "resid_pre", [0])
            if random_model := untrained(model):
                others["random_weights"] = _residuals(random_model, traces, names, residual, layers)

        @cache
        def control(hop: int, rows: tuple[int, ...]) -> list[Any]:
            if not all(row in written[hop] for row in rows):
                return [False]
            return _reads([written[hop][row] for row in rows], [problems[row] for row in rows], hop)

        found = []
        for hop, place, position in sites:
            rows = tuple(row for row in real[position] if hop <= len(problems[row].chain()))
            asked = [problems[row] for row in rows]
            if len(asked) < FEWEST_PROBLEMS or len(set(map(is_held_out, asked))) < 2:
                continue
            features = [real[position][row] for row in rows]
            right = {"right": _reads(features, asked, hop), "written": control(hop, rows)}
            if baselines:
                right["shuffled"] = _reads(features, asked, hop, shuffled=True)
                right["operands"] = _reads(operand_features(asked, hop)[:, None], asked, hop)
                right["random_weights"] = [None]
            for name, of_other in others.items():
                right[name] = _reads([of_other[position][row] for row in rows], asked, hop)
            found.append({"hop": hop, "place": place, "rows": list(rows), "right": right})
        return [found]

    key = (mode, [identity(trace) for trace in traces], sites, residual, layers, baselines)
    (saved,) = asker.each("Probing hops", [mode], lambda _: key, work)
    tables = []
    for probed in saved:
        by_problem = about([traces[row] for row in probed["rows"]]).assign(hop=probed["hop"], place=probed["place"])
        by_problem["label"] = _labels([problems[row] for row in probed["rows"]], probed["hop"])
        arrays = {name: np.array(values, dtype=float) for name, values in probed["right"].items()}
        tables.append(tidy([by_problem, axis(layer=layers)], **arrays))
    return stacked(tables)


def _labels(problems: list[Problem], hop: int) -> Int[np.ndarray, "problem"]:
    return np.array([int(problem.steps[problem.chain()[hop - 1]].result[-1]) for problem in problems])


def _reads(features: ArrayLike, problems: list[Problem], hop: int, shuffled: bool = False) -> list[list[bool]]:
    """By problem and layer, whether a probe that was fitted on other problems is right."""
    labels = _labels(problems, hop)
    if shuffled:
        labels = np.random.default_rng(0).permutation(labels)
    predicted = predict_labels(
        np.asarray(features), labels, [problem.family or problem.question for problem in problems]
    )
    return (predicted == labels[:, None]).tolist()


def _residuals(
    model: Model, traces: list[Trace], names: Collection[str], residual: str, layers: list[int]
) -> dict[str, _Residuals]:
    readers = [Reader(residual, layers=layers, positions=partial(located, model, name=name)) for name in names]
    found = {}
    for name, readings in zip(names, replay(model, traces, readers), strict=True):
        found[name] = {row: reading.values[:, 0].numpy() for row, reading in enumerate(readings) if reading.positions}
    return found


def _where_written(
    asker: Asker, mode: str, problems: list[Problem], hops: set[int], residual: str, layers: list[int]
) -> dict[int, _Residuals]:
    """By hop, the residuals at the token where its value is written, and so where the model has it for certain. That
    is in the worked solution or, with none, in the question, if the hop's last operand is its value."""
    has_solutions = all(problem.solution for problem in problems)
    traces = [asker.reference("think" if has_solutions else mode, problem) for problem in problems]
    names = {hop: f"end of result {hop}" if has_solutions else f"end of operands {hop}" for hop in hops}
    by_name = _residuals(asker.model, traces, names.values(), residual, layers)

    def is_written(problem: Problem, hop: int) -> bool:
        steps = [problem.steps[index] for index in problem.chain()[hop - 1 : hop]]
        return has_solutions or any(step.operands[-1].value == step.result for step in steps)

    found = {}
    for hop, name in names.items():
        found[hop] = {row: values for row, values in by_name[name].items() if is_written(problems[row], hop)}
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
