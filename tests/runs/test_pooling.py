from types import SimpleNamespace

import pandas as pd

from probes.records import Problem, Trace
from probes.report.tables import readable
from probes.runs.pooling import rank_arms, verdicts_of


def run_of(rights, seed=0, question="What is {}?"):
    traces = []
    for number, right in enumerate(rights):
        problem = Problem(question.format(number), "A", id=str(number))
        traces.append(Trace(problem, "A", mode="direct", correct=right))
    return SimpleNamespace(traces=traces, config={"seed": seed})


def verdict(arms):
    return verdicts_of(rank_arms(arms), len(arms))["direct"]


def test_a_model_that_was_asked_harder_problems_too_is_ranked_on_those_in_common():
    weak = run_of([True] * 70 + [False] * 30)
    strong = run_of([True] * 95 + [False] * 105)
    assert verdict({"weak": [weak], "strong": [strong]}).startswith("strong is better than weak: strong scores 95%")


def test_a_seed_that_clearly_loses_leaves_the_verdict_open():
    base = [run_of([True] * 50 + [False] * 50)]
    tuned = [run_of([True] * 100, seed) for seed in range(3)]
    assert verdict({"base": base, "tuned": tuned}).startswith("tuned is better")
    failed = run_of([True] * 20 + [False] * 80, seed=3)
    assert verdict({"base": base, "tuned": [*tuned, failed]}).endswith("with one of its seeds it clearly loses.")


def test_logs_without_prompts_are_told_apart_by_their_ids():
    assert rank_arms({"log": [run_of([True, False] * 20, question="")]})["n"].item() == 40


def test_a_setting_is_not_rounded():
    table = pd.DataFrame({"train.learning_rate": [1e-4, 2e-4], "accuracy": [0.123, 0.5]})
    assert readable(table, [])[1] == [["0.0001", "0.12"], ["0.0002", "0.50"]]
