"""The answer to where one pass gives out names what was planted, and claims nothing that is not there."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import tiny
from puppet import answering_if, reciting

from probes import Asking, Problem, analyze_depth
from probes.analysis.depth import ANALYSIS, DepthOptions
from probes.analysis.depth.conclude_answer import judge
from probes.analysis.depth.conclude_cause import cause_of, paired_costs
from probes.analysis.depth.plan import plan_chains, stages
from probes.modes.asker import Asker
from probes.records import Store
from probes.tasks.chains import Arithmetic, Binding
from probes.tasks.supply import Supply

DATA_SET = [Problem(f"{i} and 1?", i + 1, 2 + i % 2, f"p{i}") for i in range(4)]
QUICK = {"modes": ["direct"], "controls": False, "asking": Asking(examples=0)}
PLAN = {"planned": True, "task": "arithmetic", "deepest": 8, "sized_by": "depth.cell_n", "size": 100}


def of_job(model, supply, **settings):
    problems = supply.task.problems(supply.depths or [2], supply.n or 2, seed=0)
    return ANALYSIS.publish(ANALYSIS.measure(model, problems, supply=supply, **QUICK | settings))


@pytest.mark.parametrize(
    ("can_answer", "cause", "held", "twin_form", "said"),
    [
        (lambda depth, length, _: depth <= 2, "depth", 2, "anywhere", "because of depth: among 3 steps"),
        (lambda depth, length, _: length == 1, "length", 1, "last", "would hide a cost of depth"),
        # Its twins are near chance, but for the few whose needed line is last.
        (lambda depth, length, last: length <= 3 or (depth == 1 and last), "both", 3, "last", "only the last"),
    ],
)
def test_a_planted_limit_and_cause_are_named_whatever_the_task(act, can_answer, cause, held, twin_form, said):
    result = analyze_depth(act(answering_if(can_answer)), DATA_SET, cell_n=40, **QUICK)
    summary = result.summary
    assert (summary["answer"]["status"], summary["cause"]) == ("answered", cause)
    assert said in summary["answer"]["text"]
    assert summary["limit"]["direct"]["low"] < held + 0.5 < summary["limit"]["direct"]["high"]
    assert (summary["one_pass"]["costs"]["twin_form"], summary["one_pass"]["costs"]["fall"]["n"]) == (twin_form, 40)
    assert [trace.problem for trace in result.traces] == DATA_SET
    assert len(result.tables["forms"]["wording"].unique()) == 1 + 3
    assert not summary["limit_at_length"]


def test_random_weights_claim_no_cause_and_end_the_pilot_at_once():
    result = analyze_depth(tiny.model("llama"), DATA_SET, **QUICK)
    assert (result.summary["one_pass"]["verdict"], result.summary["cause"]) == ("fails at one step", "undetermined")
    assert result.summary["answer"]["status"] == "answered"
    assert result.readings.tables["chains"]["depth"].tolist() == [1] * 30


def test_a_model_that_never_gives_out_is_answered_only_at_the_deepest_chain(act, monkeypatch):
    model = act(answering_if(lambda *_: True))
    monkeypatch.setattr("probes.analysis.depth.search.DEEPEST", 3)
    answer = of_job(model, Supply(Arithmetic(), n=20)).summary["answer"]
    assert (answer["status"], "does not give out by depth 3" in answer["text"]) == ("answered", True)
    answer = of_job(model, Supply(Arithmetic(), n=20, depths=[1])).summary["answer"]
    assert (answer["status"], answer["grow"]) == ("open", {"depths": [1, 2]})


def test_chains_that_a_shortcut_solves_give_no_limit(act):
    model = act(answering_if(lambda depth, *_: depth <= 2))
    summary = of_job(model, Supply(Binding(distractors=0), n=20, depths=[2, 3])).summary
    assert (summary["answer"]["status"], summary["cause"]) == ("open", "undetermined")
    assert "shortcut" in summary["answer"]["text"]


def test_outputs_with_no_answer_are_not_a_limit(act):
    def policy(prompt, *rest):
        return (reciting(" Hm\n") if "print(c)" in prompt else answering_if(lambda *_: True))(prompt, *rest)

    summary = of_job(act(policy), Supply(Arithmetic(), n=20, depths=[1, 2])).summary
    assert (summary["answer"]["status"], summary["one_pass"]["verdict"]) == ("open", "outputs hold no answer")


def test_given_sizes_are_obeyed_and_too_few_leave_the_answer_open(act):
    model = act(answering_if(lambda depth, *_: depth == 1))
    result = of_job(model, Supply(Arithmetic(), n=4, depths=[1, 2]), modes=["direct", "think"])
    assert Counter(result.readings.tables["chains"]["form"]) == {"whole": 4, "anywhere": 4, "alone": 4}
    assert (result.summary["answer"]["status"], result.summary["answer"]["grow"]) == ("open", {"n": 2})
    assert "a paired gain of" in result.summary["answer"]["text"]
    assert {trace.wording for trace in result.traces} == {0}
    grown = of_job(model, Supply(Arithmetic(), depths=[1, 2]), cell_n=5).summary["answer"]["grow"]
    assert grown == {"depth.cell_n": 10}


def test_shards_share_out_the_plan_and_the_pilot_is_asked_once(act):
    model = act(answering_if(lambda depth, *_: depth == 1))
    store = Store()
    options = DepthOptions(cell_n=10, controls=False)

    def planned(**shards):
        plan = plan_chains(Asker(model, DATA_SET, store=store, supply=Supply(**shards)), ["direct"], options)
        return [problem.id for problems in plan.problems.values() for problem in problems]

    (stage,) = stages(Asker(model, DATA_SET, store=store), ["direct"], options, {})
    saved = len(store.values)
    assert sorted(planned(shard=0, num_shards=2) + planned(shard=1, num_shards=2)) == sorted(planned())
    assert len(store.values) == saved
    assert stage.what.startswith(f"Ask {len(planned())} chains")


def simulated(rng, alone, twin, whole, n=100):
    """Readings of chains of two steps, with their twins, and of a few chains of three."""
    cells = [("alone", 1, alone, n), ("anywhere", 1, twin, n), ("whole", 2, whole, n), ("whole", 3, whole, 30)]
    rows = []
    for form, depth, accuracy, count in cells:
        for index in range(count):
            family = f"{max(2, depth)}-{index}"
            right = float(rng.random() < accuracy)
            rows.append(("direct", family, form, depth, 0, str(index % 10), right, True, ""))
    names = ["mode", "family", "form", "depth", "wording", "gold_answer", "right", "answered", "shortcuts"]
    table = pd.DataFrame(rows, columns=names)
    return judge(table[table["form"] != "anywhere"], table, PLAN)


def test_at_most_one_in_twenty_answers_is_wrong_over_simulated_runs(monkeypatch):
    monkeypatch.setattr("probes.stats.intervals.DRAWS", 200)
    truths = {
        (0.95, 0.95, 0.1): "depth",
        (0.7, 0.7, 0.35): "depth",
        (0.95, 0.35, 0.35): "length",
        (0.95, 0.6, 0.2): "both",
        (0.55, 0.55, 0.55): None,
    }
    rng = np.random.default_rng(0)
    is_right = []
    for accuracies, cause in truths.items():
        for _ in range(25):
            found = simulated(rng, *accuracies)
            if found.verdict in ("gives out", "holds throughout", "fails at one step"):
                is_right.append(found.cause == cause)
    assert len(is_right) >= 90  # of the 100 that have a cause
    assert np.mean(is_right) >= 0.95


def test_with_few_pairs_one_of_two_costs_is_seldom_named_alone():
    rng = np.random.default_rng(0)
    causes = []
    for _ in range(150):
        rows = []
        for form, accuracy in {"alone": 0.9, "anywhere": 0.65, "whole": 0.4}.items():
            rows += [
                {"family": i, "form": form, "wording": 0, "right": 1.0 * (rng.random() < accuracy)} for i in range(30)
            ]
        causes.append(cause_of(paired_costs(pd.DataFrame(rows), length=2)))
    assert causes.count("depth") + causes.count("length") <= 3  # without the margin, one run in twenty


@pytest.mark.parametrize(
    ("twin", "whole", "cause"),
    [(32, 28, "length"), (32, 8, "both"), (77, 20, "depth"), (77, 75, "undetermined")],
)
def test_a_cause_stands_alone_only_where_the_other_cost_is_shown_to_be_small(twin, whole, cause):
    # Of 80 problems, so many are right. The first three of the whole chains are right where their twins are not.
    right = {"alone": range(80), "anywhere": range(3, 3 + twin), "whole": range(whole)}
    rows = []
    for form, solved in right.items():
        rows += [{"family": index, "form": form, "wording": 0, "right": float(index in solved)} for index in range(80)]
    assert cause_of(paired_costs(pd.DataFrame(rows), length=2)) == cause
