"""Forced answers and resampling, each against a slow twin or an identity."""

from dataclasses import replace
from functools import cache

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from puppet import solver, take_over
from torch.testing import assert_close

from probes import Asking, Edit, ProbesError, Reader, ask, load_model, make_problems, replay
from probes.analysis.replays import ReadRequest, read, settling_request
from probes.engine.runtime.batch import PackedBatch
from probes.methods import Sampling, forcing, settling
from probes.methods.cuts import Cut, step_ends
from probes.methods.forcing import score_answers, write_answers
from probes.methods.resampling import resample
from probes.methods.settling import find_settling, search_settling
from probes.modes import closing
from probes.modes.asker import Asker
from probes.records import Trace
from probes.text.grading import NO_ANSWER, Grade, same_answer

QWEN = "{{ messages[0].content }}\nA:{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
PROBLEMS = make_problems(depths=[2], n=3)
BRIEF = Asking(examples=0)


@pytest.mark.parametrize("mode", ["think", "direct"])
def test_scores_equal_running_each_prefix_in_the_order_of_the_cuts(mode):
    model = tiny.model("llama")
    traces = ask(model, PROBLEMS[:2], mode, asking=BRIEF, worked=True)
    cuts = [Cut(trace, step_ends(model, trace)[step]) for step in (-1, 0) for trace in traces]
    scored = score_answers(model, cuts, [["3", "7"]] * len(cuts), asking=BRIEF, as_choices=True)
    for cut, logprobs in zip(cuts, scored, strict=True):
        call = model.vocabulary.encode("Answer: " if mode == "think" else " ")
        ids = cut.trace.prompt_ids + cut.trace.output_ids[: cut.kept] + call
        space, digit = tiny.logits(model.hf, ids)[-2:].log_softmax(-1)
        expected = space[ids[-1]] + digit[list(model.vocabulary.encode("37"))]
        assert logprobs.tolist() == pytest.approx(expected.tolist(), abs=1e-3)


def test_the_answer_forced_after_a_step_is_that_step_s_result(act):
    model = act(solver())
    (trace,) = ask(model, PROBLEMS[:1], asking=BRIEF)
    cuts = [Cut(trace, kept) for kept in step_ends(model, trace)[1:]]
    assert write_answers(model, cuts, asking=BRIEF) == [line.split()[-1] for line in trace.text.splitlines()[:-1]]


@given(st.integers(1, 400), st.data())
def test_the_search_finds_the_step_from_which_the_answer_stays(steps, data):
    settles = data.draw(st.integers(0, steps + 1))
    # An early guess that the model then gives up is not where it settles.
    guesses = [count for count in settling._spaced(steps) if count < settles][1:]

    agrees = {}
    found, wanted = settling._search(steps, agrees)
    while wanted:
        agrees |= {count: count >= settles or count in guesses for count in wanted}
        found, wanted = settling._search(steps, agrees)
    assert found == (settles if settles <= steps else None)


@cache
def thinking_traces():
    """Three short thoughts, with no final answer."""
    traces = ask(tiny.model("llama", 0, QWEN), PROBLEMS, "native", asking=Asking(max_tokens=12))
    return [replace(trace, opened="prompt") for trace in traces]


@pytest.fixture
def as_written(monkeypatch):
    """Random weights write nothing that the grader can read, so their answers are taken whole, and kept short."""
    monkeypatch.setattr(closing.AnswerCall, "read", lambda _, text: Grade(False, text, None))
    monkeypatch.setattr(closing, "ANSWER_CAP", 4)


def lead_of(model, cut):
    return forcing.answer_call(Asker(model, PROBLEMS), cut.trace).lead(cut.trace.output_ids[: cut.kept], cut.text)


def plainly_forced(model, cut):
    context = cut.trace.prompt_ids + cut.trace.output_ids[: cut.kept]
    context += lead_of(model, cut)
    text = ""
    for piece in model.vocabulary.pieces(tiny.greedy(model.hf, context, 4, model.end_ids), context):
        text += piece
        if text.count("}") > text.count("{"):
            break
    return text


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_answers_written_on_one_kv_cache_equal_writing_each_alone(kind, as_written):
    model = tiny.model(kind, 0, QWEN)
    first, second, third = thinking_traces()
    cuts = [Cut(first, 9), Cut(second, 0), Cut(third, 4), Cut(first, 2, "." * 30), Cut(second, 7), Cut(first, 5)]
    expected = [plainly_forced(model, cut) for cut in cuts]
    assert len(set(expected)) > 3
    assert write_answers(model, cuts) == expected
    # With room for one branch at a time, and with a closing that takes several passes.
    assert write_answers(replace(model, memory=1, chunk=32), cuts[::3]) == expected[::3]


def test_a_sampled_answer_does_not_depend_on_the_other_cuts(as_written):
    model = tiny.model("llama", 0, QWEN)
    cuts = [Cut(thinking_traces()[0], 6, sample=sample) for sample in range(3)]
    together = write_answers(model, cuts, sampling=Sampling(1.0))
    assert together == [write_answers(model, [cut], sampling=Sampling(1.0))[0] for cut in cuts]
    assert len(set(together)) == 3


def test_settling_keeps_its_answers_and_is_the_same_in_branches_and_in_rows(as_written):
    model = tiny.model("llama", 0, QWEN)
    ends = [0, 3, 5, 8, 10, 11]
    traces = thinking_traces()[:2]
    # The first has the answer that its last cut gives, so its draft is right there.
    final = plainly_forced(model, Cut(traces[0], 11))
    traces[0] = replace(traces[0], answer=final, text=final, answer_span=(0, len(final)), token_lengths=())
    found = search_settling(model, traces, [ends] * 2)
    for trace, settled in zip(traces, found, strict=True):
        assert [(forced.steps, forced.tokens) for forced in settled.forced] == list(enumerate(ends))[2:]
        for forced in settled.forced:
            assert forced.answer == plainly_forced(model, Cut(trace, forced.tokens))
    assert [forced.agrees for forced in found[0].forced[-2:]] == [False, True]
    assert find_settling(model, traces, [ends] * 2) == [5, None]
    unchanged = model.edited([Edit.scale("mlp_out", 1.0)])
    for in_rows, in_branches in zip(search_settling(unchanged, traces, [ends] * 2), found, strict=True):
        assert [forced[:3] for forced in in_rows.forced] == [forced[:3] for forced in in_branches.forced]


def test_settling_keeps_the_probability_that_forcing_gives():
    model = tiny.chatterer()
    traces = [trace for trace in ask(model, PROBLEMS, "native", asking=Asking(max_tokens=24)) if trace.steps()]
    ends = [step_ends(model, trace) for trace in traces]
    table = forcing.force_answers(model, traces).dropna(subset="probability").set_index(["id", "tokens"])
    compared = 0
    for trace, settled in zip(traces, search_settling(model, traces, ends), strict=True):
        for forced in [forced for forced in settled.forced if forced.probability]:
            assert forced.probability == pytest.approx(table.loc[(trace.id, forced.tokens), "probability"], abs=1e-4)
            compared += 1
    assert compared


def test_settling_in_a_shared_replay_reads_the_thought_only_once(monkeypatch):
    model = tiny.model("llama", 0, QWEN)
    monkeypatch.setattr(closing, "ANSWER_CAP", 4)
    monkeypatch.setattr(closing.AnswerCall, "read", lambda *_: NO_ANSWER)  # as its final one is, so all cuts are tried
    traces = thinking_traces()
    ends = [0, 3, 5, 8, 10, 11]
    (alone,) = search_settling(model, traces[:1], [ends])
    assert (alone.steps, len(alone.forced)) == (0, len(ends))
    reader = Reader("logits", positions="predicting")
    (readings,) = replay(model, traces, [reader])

    fed = []
    real_feed = PackedBatch.feed

    def feed(batch, tokens, **options):
        fed.extend(map(len, tokens.values()))
        return real_feed(batch, tokens, **options)

    monkeypatch.setattr(PackedBatch, "feed", feed)
    asker = Asker(model, PROBLEMS)
    requests = [ReadRequest(trace, trace.id, [reader], lambda reading: reading.values) for trace in traces]
    *values, saved = read(asker, "", [*requests, settling_request(asker, traces[0], ends)])
    assert saved == {"steps": 0, "forced": [forced._asdict() for forced in alone.forced]}
    assert_close(values, [reading.values for reading in readings], atol=1e-4, rtol=0)
    assert sum(fed) < sum(len(trace.ids) for trace in traces)


def test_the_model_opens_the_box_where_its_brace_and_a_minus_sign_are_one_token(monkeypatch):
    tokenizer = tiny.tokenizer(QWEN)
    tokenizer.add_tokens(["{-"])
    model = load_model(tiny.build(vocab_size=tiny.VOCABULARY + 1), tokenizer=tokenizer)
    cut = Cut(thinking_traces()[0], 3)
    ((scored,),) = score_answers(model, [cut], [["-x"]])
    call = lead_of(model, cut)
    answer = [tiny.VOCABULARY, *model.vocabulary.encode("x}")]
    context = [*cut.trace.prompt_ids, *cut.trace.output_ids[:3], *call]
    logprobs = tiny.logits(model.hf, context + answer[:2])[-3:].log_softmax(-1)
    assert scored == pytest.approx(float(logprobs[[0, 1, 2], answer].sum()), abs=1e-3)

    for said, read_as in [("{-\\frac{1}{2}} or 7", "-0.5"), (" 5 or {5}", None)]:
        take_over(monkeypatch, lambda prompt, output, seed, said=said: said[len(output.rpartition("boxed")[2]) :])
        assert write_answers(model, [cut]) == [read_as]


def test_greedy_resampling_gives_the_trace_back():
    model = tiny.model("llama")
    asking = Asking(examples=0, max_tokens=10)
    (trace,) = ask(model, PROBLEMS[:1], asking=asking)
    for again in resample(model, [Cut(trace, 0), Cut(trace, 4)], asking=asking):
        assert again.output_ids[: len(trace.output_ids)] == trace.output_ids


def test_resampling_goes_on_from_the_text_that_is_put_in(act):
    model = act(solver())
    (trace,) = ask(model, PROBLEMS[:1], asking=BRIEF)
    (resumed,) = resample(model, [Cut(trace, step_ends(model, trace)[-2], "c = 42\n")], asking=BRIEF)
    assert (trace.correct, resumed.correct, resumed.answer) == (True, False, "42")


@pytest.mark.parametrize("method", [write_answers, resample])
def test_a_cut_outside_its_trace_is_refused(method):
    model = tiny.model("llama")
    (trace,) = ask(model, PROBLEMS[:1], asking=BRIEF, worked=True)
    with pytest.raises(ProbesError, match="can't keep 999"):
        method(model, [Cut(trace, 999)])
    with pytest.raises(ProbesError, match="has no ids"):
        method(model, [Cut(Trace(trace.problem, text="So 5."), 0)])


def test_what_would_give_a_meaningless_number_is_refused():
    model = tiny.model("llama")
    (trace,) = ask(model, PROBLEMS[:1], "think", asking=BRIEF, worked=True)
    early = Cut(trace, step_ends(model, trace)[1])
    for positions in ("answering", "result 2"):
        edited = model.edited([Edit.ablate("mlp_out", positions=positions)])
        with pytest.raises(ProbesError, match="isn't known until"):
            score_answers(edited, [early], [["8"]], asking=BRIEF)
    with pytest.raises(ProbesError, match="a list of answers for each"):
        score_answers(model, [early], ["18"], asking=BRIEF)
    with pytest.raises(ProbesError, match="hold its answer already"):
        write_answers(model, [early, Cut(trace, len(trace.output_ids))], asking=BRIEF)
    with pytest.raises(ProbesError, match="no part 'thought'"):
        step_ends(model, trace, part="thought")
    with pytest.raises(ProbesError, match="not 'lines'"):
        step_ends(model, trace, "lines")
    for method in (resample, write_answers):
        with pytest.raises(ProbesError, match="Greedy samples"):
            method(model, [early, early._replace(sample=1)], asking=BRIEF)


def test_an_answer_is_scored_the_same_however_it_is_typed():
    model = tiny.model("llama")
    (trace,) = ask(model, PROBLEMS[:1], "think", asking=BRIEF, worked=True)
    ((plain, *others),) = score_answers(model, [Cut(trace, 0)], [["8", " 8", 8]], asking=BRIEF)
    assert others == [plain, plain]


@pytest.mark.parametrize(("forced", "agrees"), [("1+x", True), ("x+2", False), ("1", False), (None, False)])
def test_a_forced_answer_that_is_equal_as_maths_is_the_final_one(forced, agrees):
    assert same_answer(forced, "x+1") == agrees
