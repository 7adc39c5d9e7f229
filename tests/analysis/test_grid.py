"""The fitted costs of a step are those that were planted."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from puppet import answering_if

from probes import Asking, Problem, analyze_depth, make_problems
from probes.analysis.depth.conclude_grid import grid_of, observed_effect
from probes.records import Step, Trace


def simulated(accuracy, seed, n=24):
    rng = np.random.default_rng(seed)
    rows = []
    for length in range(1, 5):
        for depth in range(1, length + 1):
            cell = {"family": [f"{length}-{index}" for index in range(n)], "depth": depth, "length": length}
            right = rng.random(n) < accuracy(depth, length)
            margin = 3 - 0.25 * (length - depth) - depth + rng.normal(size=n)
            rows.append(pd.DataFrame(cell | {"right": right * 1.0, "margin": margin}))
    return grid_of(pd.concat(rows))


def test_the_costs_of_a_step_cover_those_that_were_planted():
    def accuracy(depth, length):
        return 1 / (1 + np.exp(-2 + 0.3 * (length - depth) + 0.9 * depth))

    grids = [simulated(accuracy, seed) for seed in range(100)]
    planted = {"log_odds": {"off_path": 0.3, "on_path": 0.9}, "margin": {"off_path": 0.25, "excess": 0.75}}
    for measure, costs in planted.items():
        for name, truth in costs.items():
            found = [getattr(getattr(grid, measure), name) for grid in grids]
            assert np.mean([one.low <= truth <= one.high for one in found]) >= 0.9, (measure, name)


@pytest.mark.parametrize(
    ("problems", "varied", "cost"),
    [
        (make_problems("parallel", depths=[1, 2, 3], n=12), "length", "off_path"),
        (make_problems(length=3, n=12), "depth", "excess"),
    ],
)
def test_a_task_that_varies_only_one_of_the_two_tells_only_that(act, problems, varied, cost):
    model = act(answering_if(lambda depth, length, _: {"depth": depth, "length": length}[varied] == 1))
    result = analyze_depth(model, problems, modes=["direct"], wordings=1, asking=Asking(examples=0))
    costs = result.summary["step_costs"]["direct"]["log_odds"]
    assert (costs[cost]["low"] > 0, costs["on_path"]["value"]) == (True, None)
    assert any(f"only {varied} was varied" in finding for finding in result.findings)
    assert (result.summary["cause"], result.summary["answer"]["status"]) == ("undetermined", "open")


@pytest.mark.parametrize("per_step_of_depth", [0, -0.15])
def test_on_a_data_set_depth_is_told_from_the_count_of_steps(per_step_of_depth):
    rng = np.random.default_rng(0)
    traces = []
    for index in range(600):
        steps = int(rng.integers(2, 6))
        depth = max(1, steps - int(rng.integers(2)))
        problem = Problem("?" * int(rng.integers(50, 99)), "1", depth, str(index))
        right = rng.random() < 0.8 + per_step_of_depth * (depth - steps + 1) - 0.12 * (steps - 2)
        traces.append(Trace(replace(problem, steps=(Step((), "1"),) * steps), correct=bool(right)))
    found = observed_effect(traces)
    assert found.low < per_step_of_depth < found.high < per_step_of_depth + 0.15
