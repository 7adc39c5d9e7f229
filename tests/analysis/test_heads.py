from dataclasses import replace

import numpy as np
import planted
import pytest
import tiny
import torch

from probes import Asking, Problem, analyze_heads, load_model, make_problems
from probes.analysis.heads import measure_tracking as tracking
from probes.analysis.heads.conclude import conclude_beyond_copying
from probes.analysis.heads.measure_copying import with_words
from probes.analysis.heads.report_tracking import copying_sentence
from probes.analysis.heads.scores import SUMS, Heads, Scores, trackers
from probes.analysis.heads.sets import head_sets
from probes.engine.model.layout import Layout
from probes.engine.model.numbers import locate_numbers
from probes.modes.asker import Asker
from probes.records import Trace

BRIEF = Asking(examples=0)


@pytest.fixture(scope="module")
def result(planted_folder):
    return analyze_heads(load_model(planted_folder), planted.Lookup().problems(None, 200, 0), modes=["direct"], top=1)


def test_the_tracker_ranks_first_and_no_decoy_is_called_one(result):
    heads = result.tables["heads"]
    assert heads.loc[heads["significant"], ["layer", "head", "rank"]].values.tolist() == [
        [planted.LAYER, planted.TRACKER, 1]
    ]
    own = heads[heads["layer"] == planted.LAYER].set_index("head")
    assert own.loc[planted.TRACKER, ["score", "matched"]].tolist() == pytest.approx([1, 1], abs=1e-3)
    assert (own.loc[[planted.LATEST, planted.OFFSET], "score_low"] > 0.05).all()  # they would pass but for the control
    assert own["matched"].drop(planted.TRACKER).abs().max() < 1e-3
    assert own.loc[planted.DIGITS, "numbers"] > 0.5
    assert own.loc[planted.SINK, ["sink", "numbers"]].tolist() == pytest.approx([1, 0], abs=1e-3)


def test_only_the_tracker_s_ablation_breaks_the_task_and_patching_it_moves_the_answer(result):
    single = result.tables["ablation"].query("k == 1 and task == 'numbers'").set_index(["set", "edit"])
    assert (single.loc["top", "effect_low"] > 1).all()
    assert single.loc["random", ["effect", "intact"]].values.tolist() == [[pytest.approx(0, abs=1e-4), 1]] * 2
    assert (result.summary["patching"]["top"]["value"], result.summary["patching"]["random"]["value"]) == pytest.approx(
        (1, 0), abs=1e-3
    )
    heads = result.tables["heads"].dropna(subset="patched")
    assert heads["attribution"].tolist() == pytest.approx(
        heads["patched"].tolist(), abs=1e-2
    )  # the model is linear here
    assert heads.loc[heads["attribution"].idxmax(), "rank"] == 1
    assert result.summary["random_weights"]["significant"] == 0


def test_a_pure_copying_head_scores_as_well_on_words_and_the_output_does_not_follow_it(with_decoys):
    result = analyze_heads(with_decoys, planted.Lookup().problems(None, 60, 0), modes=["direct"], top=2)
    heads = result.tables["heads"].set_index(["layer", "head"]).loc[planted.LAYER, ["score", "words", "attribution"]]
    assert heads.loc[planted.TRACKER].tolist() == pytest.approx([1, 0, 1], abs=0.02)
    assert heads.loc[planted.COPIER].tolist() == pytest.approx([1, 1, 0], abs=0.02)
    left = result.summary["beyond_copying"]
    assert (left["heads"], left["top"][0]["head"]) == (1, planted.TRACKER)
    assert any("in right traces, 1 do so clearly better" in finding for finding in result.findings)


def test_nothing_is_left_of_heads_that_only_copy_and_wrong_traces_do_not_count():
    rng = np.random.default_rng(0)
    traces = [Trace(Problem(f"{i}?", "1", id=str(i)), str(i), correct=i < 30) for i in range(60)]
    on_words, on_numbers = rng.normal(0.5, 0.1, (2, 60, 12, len(SUMS)))
    on_numbers[30:, 7] += 1
    scores = [Scores(traces, sums, np.ones((60, len(SUMS)))) for sums in (on_numbers, on_words)]
    found = conclude_beyond_copying(Heads([0, 1, 2], 4, 3), *scores)
    assert (found.n, found.heads) == (30, 0)
    assert "in right traces, 0 do so clearly better" in copying_sentence(found)


def test_the_accuracy_of_the_scored_traces_is_given():
    model, problems = tiny.model("llama"), make_problems(depths=[2], n=8, distractors=1)
    traces = [Asker(model, problems, BRIEF).reference("think", problem) for problem in problems]
    graded = [
        replace(t, correct=verdict) for t, verdict in zip(traces, [True, False, False, False] + [None] * 4, strict=True)
    ]
    found = analyze_heads(model, graded, controls=False, asking=BRIEF).summary["accuracy"]
    assert (found["value"], found["n"]) == (0.25, 4)
    assert "accuracy" not in analyze_heads(model, graded[4:], controls=False, asking=BRIEF).summary


def worked(model, problems):
    asker = Asker(model, problems, BRIEF)
    return asker, [locate_numbers(Layout(model.vocabulary, asker.reference("think", problem))) for problem in problems]


def score_heads(asker, marked, **options):
    rows = tracking.Scoring(asker, marked, **options).read("")
    return Scores.from_rows(rows, [numbers.layout.trace for numbers in marked])


def test_a_trace_too_long_to_keep_its_attention_gets_the_same_scores(monkeypatch):
    asker, marked = worked(tiny.model("llama"), make_problems(depths=[3], n=8, distractors=1))
    kept = score_heads(asker, marked)
    monkeypatch.setattr(tracking, "MOST_KEPT", 0)
    # Its sums were saved under weights that were fitted to fewer traces, and must not be used again.
    score_heads(asker, marked[:5])
    assert score_heads(asker, marked).sums == pytest.approx(kept.sums, abs=1e-5)
    assert np.abs(kept.values("matched")).max() > 1e-3


def test_random_weights_give_false_discoveries_at_no_more_than_the_stated_rate():
    problems = make_problems(depths=[3], n=30, distractors=1)
    found = [
        trackers(score_heads(*worked(tiny.fresh(seed=seed, initializer_range=0.02), problems)))[1].any()
        for seed in range(20)
    ]
    assert sum(found) <= 3  # at a rate of 5%, more would come up once in 60 times


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_scores_equal_those_from_whole_attention_matrices(kind):
    model = replace(tiny.model(kind), chunk=32)
    asker, traces = worked(model, make_problems("word", depths=[2, 3], n=2, distractors=1))
    plain, weighted = [], []
    for numbers in traces:
        out = model.hf(torch.tensor([numbers.layout.trace.ids]), output_attentions=True, output_hidden_states=True)
        attention, sizes = torch.cat(out.attentions).flatten(0, 1).detach(), []
        for layer, cached in enumerate(out.past_key_values.layers):
            project = model.blocks[layer].ports["z"].module.weight
            writes = (project.T if kind == "llama" else project).unflatten(0, (4, -1))
            sizes.append((cached.values[0].repeat_interleave(4 // cached.values.shape[1], 0) @ writes).norm(dim=-1))
        residual = torch.cat(out.hidden_states[:-1]).norm(dim=-1).repeat_interleave(4, 0)
        for use in (use for use in numbers.uses if use.source != "final"):
            query, (needed,) = numbers.query(use), use.needed
            others = [
                t
                for t, v in zip(numbers.tokens, numbers.values, strict=True)
                if t.stop <= query + 1 and v != numbers.values[needed]
            ]
            for found, row in (
                (plain, attention[:, query]),
                (weighted, attention[:, query] * torch.cat(sizes) / residual[:, query, None]),
            ):
                found.append(
                    (row[:, numbers.tokens[needed]].sum(1) - sum(row[:, t].sum(1) for t in others) / len(others))
                    .detach()
                    .numpy()
                )
    scores = score_heads(asker, traces, weighted=True)
    assert scores.values("score") == pytest.approx(np.mean(plain, axis=0), abs=1e-5)
    assert scores.values("weighted") == pytest.approx(np.mean(weighted, axis=0), abs=1e-4)


def uses_of(numbers):
    def text(tokens):
        return "".join(numbers.layout.pieces[p] for p in tokens)

    return [(text(numbers.written(use)), text(numbers.tokens[use.needed[0]]), use.source) for use in numbers.uses]


def test_free_text_is_parsed_for_its_operands_and_keeps_them_when_put_in_words():
    model, question = tiny.model("llama"), "小明有1,250元，每个2.5元，剩下2个。"
    trace = Trace(Problem(question, "498"), text="1. 1250 / 2.5 = 500个\n2. 500 - 2 = 498个\n答案：498")
    numbers = locate_numbers(Layout(model.vocabulary, model.adopt([trace])[0]))
    expected = [
        ("1250", "1,250", "question"),
        ("2.5", "2.5", "question"),
        ("500", "500", "trace"),
        ("2", "2", "question"),
        ("498", "498", "final"),
    ]
    assert uses_of(numbers) == expected
    assert numbers.kinds.count("list marker") == 2
    words = with_words(model, numbers)
    assert not any(char.isdigit() for char in words.layout.text)
    assert [(a == b, source) for a, b, source in uses_of(words)] == [(True, source) for *_, source in expected]


def test_known_steps_are_followed_even_where_a_value_is_wrong_or_repeats():
    model, (problem,) = tiny.model("llama"), make_problems(depths=[2], n=1)
    start = problem.steps[0].written[0]
    text = problem.solution[:start] + "77" + problem.solution[start + 1 :]
    numbers = locate_numbers(Layout(model.vocabulary, model.adopt([Trace(problem, text=text)])[0]))
    assert uses_of(numbers)[-1] == (problem.steps[0].result, "77", "trace")


def test_random_sets_match_layers_and_borrow_only_when_they_must():
    heads = tracking.heads_of(tiny.model("llama"))
    for own in head_sets(heads, [4, 5, 6, 7, 0, 1], 1):
        if own.kind == "random":
            assert not set(own.members) & set([4, 5, 6, 7][: len(own.members)])
            assert own.borrowed == sum(heads.layer[list(own.members)] != 1) == (4 if len(own.members) == 4 else 0)
