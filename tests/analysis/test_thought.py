import re

import pytest
from puppet import END, reciting

from probes import Asking, Problem, analyze_depth, analyze_entropy, analyze_heads, ask
from probes.analysis.depth.search import search_depths
from probes.analysis.health import analyze_health
from probes.analysis.layers.measure_effects import scored_trace
from probes.analysis.layers.measure_residuals import without_reply
from probes.engine.model.layout import Layout
from probes.engine.model.numbers import locate_numbers
from probes.methods.cuts import step_ends
from probes.modes.asker import Asker
from probes.records import Store
from probes.tasks.chains import Arithmetic

QWEN = "{{ messages[0].content }}\nA:{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
PROBLEMS = [Problem(f"Add {a} and 7, then 100.", str(a + 107), id=str(a)) for a in range(20, 26)]
OPENING = "<think>\nThe problem says to add.\n{a} plus 7 is {b}.\nThen {b} + 100 = {c}.\n"
CHECKING = "Let me check: {a} + 7 = {b}.\nAnd {b} + 100 = {c}.\n"
REPLY = "</think>\n{a} + 7 = {b}, so \\boxed{{{c}}}"


def filled(template, a):
    return template.format(a=a, b=a + 7, c=a + 107)


def thinker(forced=lambda thought: re.findall(r"\d+|$", thought)[-2:][0], rambles=()):
    """Thinks the same way about every problem. Made to answer, it gives `forced(the thought so far)`."""

    def policy(prompt, output, seed):
        a = int(re.search(r"\d+", prompt)[0])
        thought, made_to_answer, written = output.partition("\nThe final answer is \\boxed{")
        if made_to_answer:
            return (forced(thought) + "}")[len(written) :]
        text = filled(OPENING + CHECKING * (99 if a in rambles else 1) + REPLY, a)
        return text[len(output) :] or END

    return policy


def test_a_planted_settling_step_and_the_share_after_it(act):
    model = act(thinker(lambda thought: max(re.findall(r"\d+", thought), key=int, default="0")), QWEN)
    result = analyze_entropy(model, PROBLEMS, modes=["native"], controls=False, settle=True)
    before, whole = (len(model.vocabulary.encode(filled(text, 20))) for text in (OPENING, OPENING + CHECKING))
    table = result.tables["thoughts"]
    assert set(zip(table["settled_steps"], table["settled_tokens"], table["tokens"], strict=True)) == {
        (4, before, whole)
    }
    assert result.summary["thought_settling"]["share_after"]["value"] == pytest.approx(1 - before / whole)
    steps = result.tables["steps"].query("id == '20' and part == 'thought'")
    assert steps["role"].tolist() == ["set-up", "set-up", "compute", "compute", "check", "check"]
    assert result.summary["roles"]["check"]["value"] == pytest.approx(1 - before / whole)


def test_a_thought_that_never_gives_its_answer_does_not_settle(act):
    result = analyze_entropy(act(thinker(lambda _: "1"), QWEN), PROBLEMS, modes=["native"], controls=False, settle=True)
    assert result.summary["thought_settling"]["settles"]["value"] == 0
    assert result.summary["thought_settling"]["share_after"]["value"] is None


def test_entropy_heads_and_layers_read_a_thought_s_first_computations(act):
    model = act(thinker(), QWEN)
    traces = ask(model, PROBLEMS, "native")
    layout = Layout(model.vocabulary, traces[0])
    opening_ends = len(traces[0].prompt_ids) + len(model.vocabulary.encode(filled(OPENING, 20)))

    def spelled(numbers):
        assert all(tokens.stop <= opening_ends for tokens in numbers)
        return ["".join(layout.pieces[position] for position in tokens) for tokens in numbers]

    marks = locate_numbers(layout)
    assert spelled([marks.written(use) for use in marks.uses]) == ["20", "7", "27", "100"]
    assert analyze_heads(model, traces, controls=False).summary["part"] == "thought"
    asker = Asker(model, traces)
    assert spelled(scored_trace(asker, traces[0]).targets) == ["27", "127"]
    assert spelled(scored_trace(asker, traces[0], reach=50).targets) == ["27"]

    result = analyze_entropy(model, traces, controls=False)
    tokens, summary = result.tables["tokens"], result.summary["modes"]["native"]
    first = tokens[tokens["result"]]
    assert first.loc[first["id"] == "20", "token"].sum() == "27127"
    assert summary["results"]["value"] == pytest.approx(first["entropy"].mean())
    assert summary["computations"] == {"first": 12, "restated": 12}
    assert summary["parts"]["reply"]["computations"] == {"first": 0, "restated": 6}
    content = tokens[(tokens["part"] == "thought") & (tokens["class"] != "layout")]
    assert summary["mean"]["value"] == pytest.approx(content["entropy"].mean())


def test_a_cut_off_trace_is_a_miss_but_never_a_wrong_trace(act):
    model = act(thinker(rambles=(20, 21)), QWEN)
    traces = ask(model, PROBLEMS, "native", asking=Asking(max_tokens=400))
    depth = analyze_depth(model, traces)
    assert depth.tables["depth"][["accuracy", "accuracy_bound"]].values.tolist() == [pytest.approx([4 / 6, 1])]
    assert any("2 of 6 traces were cut off, 2 of them in a loop" in said for said in depth.findings)

    entropy = analyze_entropy(model, traces, controls=False, settle=True)
    assert set(entropy.tables["entropy"]["verdict"]) == {"right", "cut off"}
    assert entropy.summary["auroc"]["a wrong answer"]["length alone"]["value"] is None
    assert len(entropy.tables["thoughts"]) == 4
    assert analyze_health(None, traces).summary["scores"]["RIC"]["length_auroc"]["value"] is None


def test_a_run_of_direct_and_native_is_replayed_in_both(act):
    model = act(thinker(), QWEN)
    traces = ask(model, PROBLEMS, "direct") + ask(model, PROBLEMS, "native")
    assert set(analyze_depth(model, traces, routing=False).summary["accuracy"]) == {"direct", "native"}


def test_faithfulness_and_oscillation_keep_to_the_thought(act):
    model = act(thinker(), QWEN)
    (trace,) = ask(model, PROBLEMS[:1], "native")
    thought = model.vocabulary.encode(filled(OPENING + CHECKING, 20))
    assert step_ends(model, trace)[-1] == len(thought)
    assert without_reply(model, trace).output_ids == thought


def test_the_search_for_depths_has_room_though_the_cap_fills_the_context(act):
    model = act(reciting("<think>\nHm.\n</think>\n"), QWEN)
    assert search_depths(model, Arithmetic(), "native", Asking(), Store()) == [1, 2]
