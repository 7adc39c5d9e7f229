"""Forcing, resuming and stopping, each against a slow twin or an identity."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import servers
import tiny
from puppet import END, reciting, solver

from probes import Asking, Edit, ProbesError, Problem, analyze_exit, ask, force_answers, load_model, read_traces, resume
from probes import make_problems as generated
from probes.analysis.exit.scoring import ForcedThoughts
from probes.methods.cuts import Cut, step_ends
from probes.methods.forcing import answer_call, score_answers
from probes.modes.asker import Asker
from probes.modes.exits import ExitRule, is_met, signal
from probes.text.verdicts import graded

PROBLEMS = [Problem(f"What is {number}?", "12"[number % 2], id=f"p{number}") for number in range(12)]
SAMPLED = Asking(examples=0, temperature=1, max_tokens=40)
BRIEF = Asking(examples=0)


@cache
def thoughts(mode="native"):
    return ask(tiny.chatterer(), PROBLEMS, mode, asking=SAMPLED)


def after(model, ids):
    return tiny.logits(model.hf, list(ids))[-1].softmax(-1).double()


def plainly_forced(model, trace, kept):
    """One token at a time on plain `transformers`: the text, and the probability of each way to end it."""
    encode = model.vocabulary.encode
    call = answer_call(Asker(model, [trace.problem]), trace)
    context = [*trace.prompt_ids, *trace.output_ids[:kept], *call.lead(trace.output_ids[:kept])]
    text = ""
    entropy = 0.0
    while len(text) < 24 and not (text and call.turn.until(text)):
        probabilities = after(model, context + list(encode(text)))
        entropy -= float((probabilities * probabilities.log()).sum())
        text += model.vocabulary.pieces([int(probabilities.argmax())])[0]
    graded = call.read(text)
    if not graded.answer or (call.in_box and "}" not in text):
        return graded.answer, math.nan, entropy, len(context) - len(trace.prompt_ids) - kept + len(text)

    def chance_of(stated):
        ids = encode(stated)
        return math.prod(float(after(model, context + list(ids[:i]))[ids[i]]) for i in range(len(ids)))

    stated = text if call.in_box else text[: graded.span[1]]
    probability = chance_of(stated)
    if not call.in_box:
        probability -= sum(chance_of(stated + mark + digit) for mark in ("", ".") for digit in "12")
    return graded.answer, probability, entropy, len(context) - len(trace.prompt_ids) - kept + len(text)


@pytest.mark.parametrize("mode", ["native", "free"])
def test_forced_answers_equal_forcing_each_alone_in_branches_and_in_rows(mode):
    model = tiny.chatterer()
    traces = [replace(trace, opened=None) if mode == "free" else trace for trace in thoughts()[:3]]
    traces = [replace(trace, mode=mode) for trace in traces]
    table = force_answers(model, traces, at=lambda _: [0, 9, 31])
    assert table[["id", "tokens"]].values.tolist() == [[trace.id, kept] for trace in traces for kept in (0, 9, 31)]
    expected = [plainly_forced(model, trace, kept) for trace in traces for kept in (0, 9, 31)]
    answers, probabilities, entropies, costs = zip(*expected, strict=True)
    assert np.isfinite(probabilities).sum() >= 4
    in_rows = force_answers(model.edited([Edit.scale("mlp_out", 1.0)]), traces, at=lambda _: [0, 9, 31])
    one_at_a_time = force_answers(replace(model, memory=1, chunk=16), traces, at=lambda _: [0, 9, 31])
    for found in (table, in_rows, one_at_a_time):
        assert found["answer"].fillna("").tolist() == [answer or "" for answer in answers]
        assert found["cost"].tolist() == list(costs)
        np.testing.assert_allclose(found["probability"], probabilities, rtol=2e-3)
        np.testing.assert_allclose(found["entropy"], entropies, rtol=2e-3)


def test_18_is_not_given_the_probability_of_18_point_5(real):
    output = "It is 18.5.\nYes, it is 18.5.\nAnswer: 18.5"
    (trace,) = read_traces([{"question": "Repeat the answer: 18.5", "answer": "18.5", "output": output}])
    (trace,) = real.adopt([trace])
    cut = Cut(trace, step_ends(real, trace)[-1])
    ((whole, start),) = np.exp(score_answers(real, [cut], [["18.5", "18"]]))
    assert start < 0.5 * whole


def test_places_are_steps_or_evenly_spaced(act):
    model = act(solver())
    (trace,) = ask(model, generated(depths=[2], n=1), asking=BRIEF)
    table = force_answers(model, [trace], asking=BRIEF)
    assert table["tokens"].tolist() == step_ends(model, trace)
    assert table["answer"].tolist()[1:] == [line.split()[-1] for line in trace.text.splitlines()[:-1]]
    assert table["correct"].iloc[-1]
    last = table["tokens"].max()
    assert force_answers(model, [trace], 10, asking=BRIEF)["tokens"].tolist() == [*range(0, last, 10), last]


def test_forcing_and_resuming_go_through_a_server():
    model = tiny.chatterer()
    traces = thoughts()[:2]
    greedy = Asking(temperature=0, max_tokens=20)
    with servers.mock(model.hf) as server:
        served = load_model(model.hf, tokenizer=model.vocabulary.tokenizer, server=server.url)
        table = force_answers(served, traces, 16)
        forced_by = len(server.bodies)
        resumed = resume(served, traces, 9, text="1\n", asking=greedy)
        assert len(server.bodies) > forced_by >= len(table)
    here = force_answers(model, traces, 16)
    assert table.drop(columns=["probability", "entropy"]).equals(here.drop(columns=["probability", "entropy"]))
    np.testing.assert_allclose(table["probability"], here["probability"], rtol=2e-3)
    assert resumed == resume(model, traces, 9, text="1\n", asking=greedy)


def test_resuming_equals_writing_on_from_the_cut_and_its_text():
    model = tiny.chatterer()
    traces = thoughts()[:2]
    edit = Edit.scale("mlp_out", 0.0, positions="output")
    plain, edited = (
        resume(model, traces, [3, 11], text="7?", asking=Asking(temperature=0, max_tokens=24), edits=edits)
        for edits in ((), [edit])
    )
    for trace, kept, new in zip(traces, (3, 11), plain, strict=True):
        given = trace.output_ids[:kept] + model.vocabulary.encode("7?")
        assert new.output_ids == given + tuple(tiny.greedy(model.hf, trace.prompt_ids + given, 24 - len(given)))
        assert (new.forced, new.source["kept"], new.source["resumed_from"]) == ((kept, kept + 1), kept, trace.id)
    assert [trace.text for trace in edited] != [trace.text for trace in plain]
    assert {trace.edits for trace in edited} == {(edit.description,)}


def test_resumed_samples_differ_and_are_told_apart():
    resumed = resume(tiny.chatterer(), thoughts()[:1], lambda _: [2, 5], samples=3, asking=SAMPLED)
    assert [trace.source["kept"] for trace in resumed] == [2, 2, 2, 5, 5, 5]
    assert all(len({getattr(trace, name) for trace in resumed}) == 6 for name in ("id", "sample", "text"))


def test_a_resumed_trace_does_not_keep_the_verdict_of_its_log(act):
    model = act(reciting("So\nAnswer: 4"))
    (given,) = read_traces([{"question": "2 + 3?", "answer": "5", "output": "So\nAnswer: 5", "correct": True}])
    (resumed,) = resume(model, [given], 3)
    assert (given.correct, resumed.answer, resumed.correct) == (True, "4", False)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda model, traces: resume(model, traces, 999), "can't keep 999"),
        (lambda model, traces: resume(model, traces, -1), "can't keep -1"),
        (lambda model, traces: resume(model, traces, 0.5), "whole number"),
        (lambda model, traces: resume(model, traces, [1]), "1 places for 12 traces"),
        (lambda model, traces: resume(model, traces, 1, samples=2, asking=Asking(temperature=0)), "temperature"),
        (lambda model, traces: resume(model, traces, 30, asking=Asking(max_tokens=20)), "Raise asking.max_tokens"),
        (lambda model, traces: force_answers(model, traces, lambda _: [1, 999]), "can't keep 999"),
        (lambda model, traces: force_answers(model, traces, 0), "at cannot be 0"),
        (lambda model, traces: force_answers(model, traces[0]), "list of traces"),
        (lambda model, traces: ask(model, PROBLEMS, "native", stop="agree"), "no rule"),
        (lambda model, traces: ask(model, PROBLEMS, "native", stop="confidence 90"), "never stop"),
        (lambda model, traces: ask(model, PROBLEMS, "native", stop="probe 1 with none.csv"), "exit_probe.csv"),
        (lambda model, traces: ask(model, PROBLEMS, "direct", stop="cap 4"), "writes by itself"),
    ],
)
def test_bad_input_is_refused_before_the_model_writes(call, said, monkeypatch):
    traces = thoughts()
    monkeypatch.setattr("probes.engine.generation.generate.step", lambda *_: pytest.fail("The model wrote."))
    with pytest.raises(ProbesError, match=said):
        call(tiny.chatterer(), traces)


@cache
def exits():
    return analyze_exit(tiny.chatterer(), thoughts(), every=3)


@pytest.mark.parametrize(
    ("name", "setting"), [("agree", 2), ("confidence", 0.1), ("entropy", 3), ("probe", 0.3), ("cap", 20)]
)
def test_a_rule_run_live_stops_where_the_table_said(name, setting, tmp_path):
    result = exits()
    result.tables["exit_probe"].to_csv(tmp_path / "probe.csv")
    rule = ExitRule(name, setting, 3, str(tmp_path / "probe.csv") if name == "probe" else None)
    live = ask(tiny.chatterer(), PROBLEMS, "native", asking=SAMPLED, stop=str(rule))
    checks = result.readings.rows("checks")
    column = {"agree": "answer", "confidence": "probability", "cap": "tokens"}.get(name, name)
    stops = set()
    for whole, stopped in zip(thoughts(), live, strict=True):
        rows = checks[checks["id"] == whole.id]
        if name == "probe" and not rows["held_out"].all():
            continue  # the table has another fold's probe
        met = rows[:-1][is_met(name, setting, signal(name, rows[column].tolist()))[:-1]]
        if met.empty:
            assert (stopped.output_ids, stopped.stop) == (whole.output_ids, whole.stop)
        else:
            row = met.fillna({"answer": ""}).iloc[0]
            assert stopped.output_ids[: stopped.forced[0]] == whole.output_ids[: row["tokens"]]
            assert (stopped.answer or "", stopped.correct, stopped.stop) == (row["answer"], row["correct"], "rule")
            stops.add(row["tokens"])
        assert stopped.cost == ForcedThoughts(rows).outcome(name, setting).tokens.item()
    assert len(stops) >= 2


def test_a_function_sees_the_trace_so_far_and_stops_it():
    def after_two_steps(trace):
        assert trace.steps()[-1].positions[-1] == len(trace.ids) - 1
        return len(trace.steps()) > 2

    model = tiny.chatterer()
    stopped = ask(model, PROBLEMS[:3], "native", asking=SAMPLED, stop=after_two_steps)
    for whole, trace in zip(thoughts(), stopped, strict=False):
        kept = trace.forced[0]
        assert trace.output_ids[:kept] == whole.output_ids[: whole.steps()[2].tokens.start + 1]
        assert "</think>" in trace.text
        assert trace.answer == plainly_forced(model, whole, kept)[0]


def test_a_rule_leaves_the_reply_alone(act):
    text = "So.\n</think>\nIt is\nwhat\nit is: \\boxed{1}"
    model = act(reciting(text), tiny.OPENS_A_THOUGHT)
    for stop in ("cap 8", lambda trace: len(trace.output_ids) >= 8):
        (trace,) = ask(model, PROBLEMS[:1], "native", stop=stop)
        assert (trace.text, trace.correct) == (text + END, True)


def test_a_rule_that_raises_loses_nothing():
    model = tiny.chatterer()
    with pytest.raises(ProbesError, match=r"raised ZeroDivisionError.* after 20 tokens") as raised:
        ask(model, PROBLEMS[:3], "native", asking=SAMPLED, stop=lambda trace: 0 / (20 - len(trace.output_ids)))
    for whole, kept in zip(thoughts(), raised.value.traces, strict=False):
        assert kept.cut_off
        assert kept.output_ids == whole.output_ids[: len(kept.output_ids)]
    assert max(len(trace.output_ids) for trace in raised.value.traces) == 20
    assert len(resume(model, raised.value.traces, lambda trace: len(trace.output_ids), asking=SAMPLED)) == 3


def test_a_rule_that_raises_late_keeps_the_earlier_units_too(monkeypatch):
    monkeypatch.setattr(type(tiny.chatterer()), "writing_unit", 1)
    with pytest.raises(ProbesError) as raised:
        ask(tiny.chatterer(), PROBLEMS[:3], "native", asking=SAMPLED, stop=lambda trace: 0 / (trace.id != "p2"))
    assert raised.value.traces[:2] == thoughts()[:2]


def test_a_closing_mark_of_several_tokens_is_never_doubled():
    tokenizer = tiny.tokenizer(tiny.OPENS_A_THOUGHT.replace("think", "reason"))
    tokenizer.add_tokens([".</"])
    hf = tiny.build(vocab_size=tiny.VOCABULARY + 1)
    model = load_model(hf, tokenizer=tokenizer, thought_marks=["<reason>", "</reason>"])
    blank = Asker(model, PROBLEMS).prompt("native", PROBLEMS[0]).trace
    text = "So.\nIt is 1.</reason>\\boxed{1}"
    (trace,) = model.adopt([graded(replace(blank, text=text, output_ids=model.vocabulary.encode(text)))])
    last = step_ends(model, trace)[-1]
    call = answer_call(Asker(model, PROBLEMS), trace)
    for kept, stop in ((last, ""), (last + 1, "."), (last + 3, ".")):
        ids = trace.output_ids[:kept]
        assert "".join(model.vocabulary.pieces(ids + call.lead(ids))).startswith(f"So.\nIt is 1{stop}</reason>\nThe")
