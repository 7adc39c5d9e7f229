from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from probes import ProbesError, Problem, analyze_samples, compare, load_run, read_traces
from probes.records import Trace
from probes.stats.sampling import pass_at_k, vote_at_k


@given(st.lists(st.sampled_from(["right", "a", "b", "c", None]), min_size=1, max_size=9), st.data())
def test_pass_at_k_and_the_vote_equal_trying_every_draw(answers, data):
    k = data.draw(st.integers(1, len(answers)))
    passes = []
    votes = []
    for drawn in combinations(answers, k):
        counts = Counter(filter(None, drawn))
        leaders = [answer for answer in counts if counts[answer] == max(counts.values())]
        passes.append("right" in drawn)
        votes.append(1 / len(leaders) if "right" in leaders else 0)
    wrong = [answers.count(answer) for answer in "abc" if answer in answers]
    assert pass_at_k(len(answers), answers.count("right"), k) == pytest.approx(np.mean(passes))
    assert vote_at_k(len(answers), answers.count("right"), wrong, k) == pytest.approx(np.mean(votes))


def test_a_vote_of_thousands_neither_overflows_nor_underflows():
    assert vote_at_k(4000, 1000, [1000, 3], 1) == pytest.approx(0.25)
    assert vote_at_k(4000, 200, [200, 3], 2048) == pytest.approx(0.5)


def test_a_vote_merges_equal_maths_and_a_cut_off_trace_abstains():
    outputs = ["\\boxed{2x}", "\\boxed{2x}", "\\boxed{x+1}", "\\boxed{1+x}", "\\boxed{\\frac{2x+2}{2}}"]
    rows = [{"question": "So?", "answer": "2x", "output": output} for output in outputs]
    result = analyze_samples(read_traces([*rows, {**rows[0], "output": "<think>2x, or", "finish_reason": "length"}]))
    table = result.tables["samples"].set_index("k")
    assert table["vote"][[1, 6]].tolist() == pytest.approx([1 / 3, 0])
    assert table["pass_at_k"][[1, 2, 6]].tolist() == pytest.approx([1 / 3, 0.6, 1])
    summary = result.summary
    shares = [summary[name]["value"] for name in ("accuracy", "cut_off", "accuracy_bound")]
    assert (shares, summary["accuracy"]["n"]) == (pytest.approx([1 / 3, 1 / 6, 1 / 2]), 1)
    assert (summary["unit"], summary["length"]["right"]["value"]) == ("characters", len(outputs[0]))


def test_a_log_alone_is_reported(probes):
    path = tiny.shared("gsm8k/model-solutions-first-300.jsonl")
    printed = probes("model.name=null", f"traces={path}", "n=40", "out=run")
    run = load_run("run")
    assert f"is {np.mean([trace.correct for trace in run.traces]):.2f} [" in printed
    assert "which pool 6b_finetuning (" in printed
    assert run.tables["samples"]["k"].tolist() == [1, 2, 3, 4]
    assert (run.folder / "figures/samples.png").exists()


def written(verdicts, length, samples=1):
    traces = []
    for number, correct in enumerate(verdicts):
        problem = Problem(f"{number}?", "1", id=str(number))
        traces += [Trace(problem, correct=correct, prompt_ids=(0,), output_ids=(0,) * (length + number))] * samples
    return traces


def test_compare_pairs_by_problem_whatever_the_order_and_the_samples():
    ours = written([True] * 8 + [False] * 2, length=30, samples=3)
    others = written([True] * 5 + [False] * 7, length=10)
    found = compare(ours, others[::-1])
    assert (found.accuracy.value, found.accuracy.n, found.length.value) == (pytest.approx(0.3), 10, 20)
    assert compare(others, ours).accuracy.high == pytest.approx(-found.accuracy.low)
    unchanged = compare(ours, ours).accuracy
    assert unchanged.low < unchanged.value == 0 < unchanged.high
    with pytest.raises(ProbesError, match="share no problem"):
        compare(ours[:3], others[1:])
    with pytest.raises(ProbesError, match="another problem on each side"):
        compare(ours, [replace(others[0], problem=Problem("Else?", "1", id="0"))])
    with pytest.raises(ProbesError, match="one mode"):
        compare([*ours, replace(ours[0], mode="direct")], others)
