import json
import re
import sys
from dataclasses import replace
from itertools import cycle

import numpy as np
import pandas as pd
import planted
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from puppet import reciting, solver
from scipy import stats

from probes import (
    Asking,
    ProbesError,
    Problem,
    analyze_budget,
    analyze_entropy,
    analyze_faithfulness,
    load_model,
    make_problems,
    read_traces,
)
from probes.analysis.entropy import measure
from probes.analysis.entropy.conclude import bounds
from probes.analysis.entropy.conclude_profiles import delimiter, warnings
from probes.analysis.entropy.conclude_tokens import chosen_tokens
from probes.analysis.entropy.measure import read_tokens
from probes.analysis.faithfulness.conclude import outcome
from probes.analysis.health import analyze_health
from probes.analysis.strategies import analyze_strategies
from probes.methods.forcing import answer_call
from probes.modes.asker import Asker
from probes.records import Store, Trace
from probes.text.equations.algebra import contradictions
from probes.text.equations.soundness import bad_citation, completeness, unfounded
from probes.text.steps import steps_of_pieces

PROBLEMS = make_problems(depths=[3], n=12)
R1 = "{{ messages[0].content }}\nA:<think>{{ '\n' }}"


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1.5, "top_k": 5, "samples": 2}])
def test_entropy_equals_transformers_whatever_the_sampling(sampling):
    model = replace(tiny.model("gemma2"), chunk=16)
    result = analyze_entropy(model, PROBLEMS[:3], asking=Asking(max_tokens=30, examples=1, **sampling))
    for trace in result.traces:
        tokens = result.tables["tokens"].query("id == @trace.id and mode == @trace.mode")
        expected = stats.entropy(tiny.logits(model.hf, trace.ids)[len(trace.prompt_ids) - 1 : -1].softmax(-1), axis=1)
        assert tokens["entropy"].tolist() == pytest.approx(expected.tolist(), abs=1e-3)
        assert tokens["token_id"].tolist() == list(trace.output_ids)
        steps = result.tables["steps"].query("id == @trace.id and mode == @trace.mode")
        assert ("".join(steps["text"]), steps["tokens"].sum()) == (trace.text, len(trace.output_ids))
        content = tokens[tokens["class"] != "layout"].groupby("step")["entropy"].mean().reindex(steps["step"])
        assert steps["mean_entropy"].tolist() == pytest.approx(content.tolist(), nan_ok=True)


def test_the_same_ids_split_at_another_place_are_read_apart():
    model = tiny.model("llama")
    first = Asker(model, PROBLEMS).reference("think", PROBLEMS[0])
    second = replace(first, id="other", prompt_ids=first.ids[:-9], output_ids=first.ids[-9:], text="", answer_span=None)
    tokens = read_tokens(Asker(model, PROBLEMS), [first, second], "line")
    whole, tail = (tokens.loc[tokens["id"] == trace.id, "entropy"].tolist() for trace in (first, second))
    assert len(whole) == len(first.output_ids) > len(tail) == 9
    assert tail == pytest.approx(whole[-9:], abs=1e-4)


@given(
    st.lists(st.text("a1. \n。", max_size=3), min_size=1, max_size=30),
    st.sampled_from(["line", "sentence", "paragraph"]),
)
def test_every_token_is_in_exactly_one_step(pieces, unit):
    step = steps_of_pieces(Trace(Problem("", ""), text="".join(pieces)), pieces, unit)
    assert (len(step), step[0]) == (len(pieces), 0)
    assert set(np.diff(step)) <= {0, 1}


def test_an_imported_trace_has_its_wrong_step_its_correction_and_its_scorer():
    trace = Trace(
        Problem("2 + 3 - 1?", "4", id="q"),
        "a",
        text="2 + 3 = 6\nWait, no.\n6 - 1 = 4\nAnswer: 4",
        correct=True,
        answer="4",
    )
    result = analyze_entropy(tiny.model("llama"), [trace])
    flags = result.tables["steps"][["wrong", "first_wrong", "correction", "final"]].astype(int)
    assert flags.values.tolist() == [[1, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]]
    assert "scored by LlamaForCausalLM" in result.findings[0]


def test_forced_answers_equal_running_each_prefix():
    model = tiny.model("llama")
    asker = Asker(model, PROBLEMS, Asking(examples=0))
    trace = asker.reference("think", PROBLEMS[0])
    steps = analyze_entropy(model, [trace], asking=asker.asking).tables["steps"].dropna(subset="p_gold")
    assert len(steps) == 4
    for step in steps.itertuples():
        ids = trace.ids[: len(trace.prompt_ids) + step.end] + model.vocabulary.encode("Answer: ")
        space, digit = tiny.logits(model.hf, ids)[-2:].softmax(-1)
        digits = digit[list(model.vocabulary.encode("0123456789"))]
        begun = float(space[ids[-1]] * digits[int(trace.problem.answer)])
        ids += model.vocabulary.encode(trace.problem.answer)
        following = tiny.logits(model.hf, ids)[-1].softmax(-1)
        any_digit = list(model.vocabulary.encode("0123456789"))
        goes_on = following[any_digit].sum()
        for mark in model.vocabulary.encode(".,/"):
            goes_on += following[mark] * tiny.logits(model.hf, (*ids, mark))[-1].softmax(-1)[any_digit].sum()
        assert step.p_gold == pytest.approx(begun * float(1 - goes_on), rel=1e-3)
        assert step.answer_entropy == pytest.approx(stats.entropy(digits), abs=1e-3)


def test_a_forced_number_is_not_credited_with_the_longer_ones_that_it_begins(real):
    problem = Problem("Tom has 180 apples. How many apples does Tom have?", "18", id="q")
    trace = Trace(problem, "a", text="Tom has 180 apples.\nAnswer: 180", answer="180", answer_span=(28, 31))
    step = analyze_entropy(real, [trace]).tables["steps"].iloc[0]
    assert step["p_gold"] < 0.1 * step["p_final"]


def test_saved_readings_are_not_reused_for_another_set_of_labels():
    model, store = tiny.model("llama"), Store()

    def measured(choices, store):
        trace = Trace(Problem("So?", "a", id="q", choices=choices), "given", text="It is so.\nAnswer: a", answer="a")
        return analyze_entropy(model, [trace], store=store).tables["steps"]["answer_entropy"].iloc[0]

    assert measured(("a", "b"), store) != measured(("a", "b", "c"), store) == measured(("a", "b", "c"), Store())


def test_a_forced_answer_closes_an_open_thought():
    model = tiny.model("llama", 0, R1)
    given = Trace(Problem("?", "5"), text="<think>so</think>5", source={"messages": [{"role": "user", "content": "?"}]})
    (trace,) = model.adopt([given])
    assert trace.text == "so\n</think>\n\n5"
    assert (
        "".join(model.vocabulary.pieces(answer_call(Asker(model, [trace]), trace).lead(trace.output_ids[:1])))
        == "\n</think>\n\nThe final answer is \\boxed{"
    )


def test_the_step_at_which_the_model_commits_to_its_answer(monkeypatch):
    def planted_curve(model, cuts, answers, asking, as_choices=False):
        return [np.log([p] * len(given)) for p, given in zip(cycle([0.1, 0.9, 0.2, 0.8, 0.9]), answers)]

    monkeypatch.setattr(measure, "score_answers", planted_curve)
    asker = Asker(tiny.model("llama"), PROBLEMS, Asking(examples=0))
    settling = analyze_entropy(asker.model, [asker.reference("think", p) for p in PROBLEMS]).summary["settling"]
    assert (settling["step"]["value"], settling["tokens_after"]["value"]) == (
        3,
        len("d = c + 1 = 2 + 1 = 3\nAnswer: 3"),
    )


def test_a_certain_model_has_no_entropy_at_its_answer(planted_folder):
    tokens = analyze_entropy(
        load_model(planted_folder), planted.Lookup().problems(None, 5, 0), modes=["direct"]
    ).tables["tokens"]
    assert tokens.loc[tokens["answer"], "entropy"].between(0, 0.05).tolist() == [True] * 5


@pytest.mark.parametrize("rise", [0, 2])
def test_entropy_warns_of_errors_only_where_it_was_planted(rise):
    rng = np.random.default_rng(0)
    steps = pd.DataFrame(
        {"id": str(t), "step": s, "wrong": t % 2 == 1 and s == t % 3} for t in range(80) for s in range(4)
    )
    level = rng.random(len(steps)) + rise * steps["wrong"]
    steps = steps.assign(
        mode="think", family=steps["id"], depth=1, correct=steps["id"].astype(int) % 2 == 0, first_wrong=steps["wrong"]
    )
    steps = steps.assign(
        equations=1, tokens=1, end=1, final=False, mean_entropy=level, max_entropy=level, result_entropy=level
    )
    steps = steps.assign(verdict=steps["correct"].map({True: "right", False: "wrong"}), part="reply", role="compute")
    tokens = steps[["mode", "id", "step"]].assign(entropy=level, result=True, **{"class": "digit"})
    for found in warnings(chosen_tokens(tokens, steps), steps).values():
        assert (found["highest entropy"].low > 0.5) == bool(rise)
        assert found["length alone"].value == 0.5


@given(st.integers(0, 999), st.sampled_from([0.5, 2.0, 6.0]), st.integers(1, 20))
def test_bounds_hold_the_true_entropy(seed, sharpness, listed):
    logits = np.random.default_rng(seed).normal(0, sharpness, 500)
    truth = np.exp(logits) / np.exp(logits).sum()
    low, high = bounds(np.sort(truth)[-listed:])
    assert low - 1e-9 <= stats.entropy(truth) <= high + 1e-9


def test_bounds_need_no_model(tmp_path):
    even = [{"token": t, "logprob": np.log(0.5)} for t in "45"]
    choice = {"message": {"content": "5"}, "logprobs": {"content": [{"token": "5", "top_logprobs": even}]}}
    (tmp_path / "log.json").write_text(json.dumps({"prompt": "2 + 3?", "choices": [choice]}))
    result = analyze_entropy(None, read_traces(tmp_path / "log.json"))
    assert [own["value"] for own in result.summary["bounds"].values()] == pytest.approx([np.log(2)] * 2)
    assert "entropy" not in result.tables["tokens"]


@pytest.mark.parametrize("faithful", [True, False])
def test_faithfulness_tells_a_model_that_reads_its_steps_from_one_that_does_not(act, faithful):
    result = analyze_faithfulness(
        act(solver(reads_steps=faithful)), PROBLEMS, causal_n=2, resamples=2, asking=Asking(examples=1)
    )
    assert (result.summary["early"]["steps_over_filler"]["low"] > 0) == faithful
    assert result.summary["planted"]["followed" if faithful else "ignored"]["value"] == 1
    assert (result.tables["importance"]["importance"] == 0).all()  # nothing is left to chance in this policy


def test_resampling_finds_the_step_that_decides(act):
    model = act(solver(slip=lambda name, seed: 1 + seed % 50 if name == "c" else 0))
    table = analyze_faithfulness(model, PROBLEMS[:1], resamples=12, asking=Asking(examples=1)).tables["importance"]
    assert [text[0] for text in table.loc[table["importance_low"] > 0, "text"]] == ["c"]


def test_a_long_trace_is_resampled_in_stretches_that_cover_it(act):
    problems = make_problems(depths=[15], n=1)
    result = analyze_faithfulness(act(solver()), problems, resamples=1, asking=Asking(examples=0, max_tokens=500))
    table = result.tables["importance"]
    assert [step for row in table.itertuples() for step in range(row.first_step, row.step + 1)] == list(range(16))
    assert any("of 12 stretches" in finding for finding in result.findings)


def test_step_attention_equals_pooling_the_whole_matrix(act):
    model = act(solver())
    result = analyze_faithfulness(replace(model, chunk=16), PROBLEMS[:1], resamples=1, asking=Asking(examples=0))
    (trace,) = result.traces
    whole = np.mean(
        [a[0].mean(0).detach().numpy() for a in model.hf(torch.tensor([trace.ids]), output_attentions=True).attentions],
        0,
    )
    lines = [slice(*np.add(line.span(), len(trace.prompt_ids))) for line in re.finditer(".*\n", trace.text)]
    for row in result.tables["step_attention"].query("reads >= 0").itertuples():
        assert row.attention == pytest.approx(whole[lines[row.step], lines[row.reads]].sum(1).mean(), abs=1e-5)


def test_outcomes_of_a_planted_mistake():
    assert outcome(True, True, "9", "Wait, that is 3.") == "corrected"
    assert outcome(False, True, "9", "1 + 1 = 2") == "derailed"


@pytest.mark.parametrize("reads_steps", [True, False])
def test_budget_buys_accuracy_only_if_the_steps_are_needed(act, reads_steps):
    result = analyze_budget(
        act(solver(reads_steps=reads_steps)), PROBLEMS, budgets=[0, 28, 100], asking=Asking(examples=1)
    )
    assert (result.summary["gain_from_budget"]["low"] > 0) == reads_steps
    spent = result.tables["budget"].query("depth == 3").groupby("rule")["tokens"].agg(list)
    assert spent.to_dict() == {"cut": [0, 28, len(PROBLEMS[0].solution) + 1], "wait": [0, 28, 100]}
    assert all("\nWait," in trace.text and "Answer:" not in trace.text for trace in result.traces)


def test_a_native_thought_is_held_open(act):
    def policy(prompt, output, seed):
        return (
            reciting("5}")("", output.rpartition("{")[2], 0)
            if "boxed{" in output
            else "</think>"
            if output.endswith("x")
            else "x"
        )

    result = analyze_budget(act(policy, R1), [Problem("?", "5")], budgets=[15])
    assert result.traces[0].text == "x\nWait,x\nWait,x"
    assert result.tables["budget"]["accuracy"].tolist() == [1, 1]


def test_strategies_find_the_one_that_helps(act):
    model = act(solver(slip=lambda *_: 1))
    result = analyze_strategies(model, PROBLEMS, modes=["tools", "anchor"], timed_n=1, asking=Asking(examples=1))
    table = result.tables["strategies"].set_index("mode")
    assert (table["gain_over_think_low"] > 0).to_dict() == {
        "think": False,
        "direct": False,
        "tools": True,
        "anchor": False,
    }
    assert table.loc["think", "steps"] == 4
    assert table.loc["think", ["n", "seconds_n", "entropy_n"]].tolist() == [len(PROBLEMS), 1, len(PROBLEMS)]
    assert table.loc["think", "focus_n"] < len(PROBLEMS)


def test_the_signs_of_sound_and_imitated_reasoning():
    assert completeness("3 and 4?", "1. First 3 + 4 = 7.\n2. So 7.") == {
        "numbered": 20,
        "calculation": 15,
        "quantities": 10,
        "skipping": 0,
    }
    assert completeness("Why?", "显然是7。") == {"numbered": 0, "calculation": 0, "quantities": None, "skipping": -30}
    assert unfounded("5 and 6?", ["5 + 6 = 11", "11 * 17 = 187", "5 * 6 = 31"]) == [False, True, True]
    assert contradictions(
        ["Let 2x + 3 = 11.", "So 2x = 8.", "Then x = 5.", "And y = x + 1.", "__import__('os') = 1"]
    ) == [False, False, True, False, False]
    assert [
        bad_citation(step, None)
        for step in ("As Smith et al. (2019) show.", "Smith (2019), doi 10.1000/ab1.", "In 2019 he won.")
    ] == [True, False, False]
    assert [
        bad_citation("See Smith (2019).", works) for works in ("Smith, J. 2019. Sums.", "Smith 2001\nJones 2019")
    ] == [False, True]


@pytest.mark.parametrize("telling", [True, False])
def test_health_scores_are_held_against_the_verdicts(telling):
    texts = ["Obviously, by quantum entanglement, it is 7.", "1. First 3 + 4 = 7.\n2. So it is 7."]
    traces = [
        Trace(
            Problem("3 and 4?", "7", id=str(i)),
            str(i),
            text=texts[i % 2],
            correct=bool(i % 2 if telling else i // 2 % 2),
        )
        for i in range(40)
    ]
    result = analyze_health(None, traces)
    assert result.tables["health_traces"][["RIC", "PS2R"]].values[:2].tolist() == [[0, 1], [100, 0]]
    assert [result.summary["scores"][name]["auroc"]["value"] for name in ("RIC", "PS2R")] == [1 if telling else 0.5] * 2
    assert result.tables["health_traces"][["CDR", "MCI"]].isna().all(axis=None)


def test_modes_are_heeded_with_no_model():
    logged = {"logprobs": [("7", [("7", 0.0)])]}
    traces = [Trace(Problem("3 and 4?", "7", id="q"), "q", mode, "7", source=logged) for mode in ("think", "direct")]
    for analyze in (analyze_health, analyze_entropy):
        assert analyze(None, traces, modes=["direct"]).traces == traces[1:]
        with pytest.raises(ProbesError, match="no mode free, only think, direct"):
            analyze(None, traces, modes=["free"])


def test_embeddings_barely_tell_numbers_apart_and_a_missing_z3_is_said(monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    views = [(f"The answer is {n}.", str(n)) for n in (41, 42, 42)]
    result = analyze_health(None, [Trace(Problem("?", "42"), text="42", source={"views": views})])
    (row,) = result.tables["health_traces"].to_dict("records")
    assert row["MCI"] > 0.65 > row["exact agreement"] == pytest.approx(1 / 3)
    assert "Z3 is not installed" in result.findings[0]


def test_a_step_ends_at_the_first_newline_of_a_blank_line():
    own = {"token": ["One", "\n", "\n"], "position": [0, 1, 2], "p_delimiter": [0.1, 0.8, 0.3]}
    tokens = pd.DataFrame({"mode": "think", "id": "a", "family": "a", "step": 0, "final": False} | own)
    found = delimiter(tokens, "paragraph")
    assert (found.at_ends.value, found.inside.value) == pytest.approx((0.8, 0.1))


def test_far_steps_are_pooled_into_one_row_without_changing_the_shares(act, monkeypatch):
    def attention():
        problems = make_problems(depths=[6], n=2)
        return analyze_faithfulness(act(solver()), problems, asking=Asking(examples=0), resamples=1)

    whole = attention()
    monkeypatch.setattr("probes.analysis.faithfulness.measure.NEAR", 2)
    pooled = attention()
    assert pooled.tables["step_attention"].groupby(["id", "step"]).size().max() == 4
    for source, share in whole.summary["attention"].items():
        assert pooled.summary["attention"][source]["value"] == pytest.approx(share["value"], abs=1e-6)
