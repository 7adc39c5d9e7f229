"""No result may depend on how the work is cut up, or on where it was interrupted."""

import itertools
from dataclasses import replace

import pandas as pd
import pytest
import tiny
import torch

import probes
from probes import Asking, Edit, ProbesError, Problem, Reader, ask, make_problems, replay
from probes.engine.generation import generate
from probes.engine.model.model import Model
from probes.modes.asker import Asker
from probes.records import Trace
from probes.runs import folder
from probes.runs.folder import RunFolder

PROBLEMS = make_problems(depths=[2], n=7)
BRIEF = Asking(examples=1, max_tokens=12, temperature=1.0)


def in_units(monkeypatch, call):
    """The call's result with units of 1, 3 and all. A replay has no units, so its batches are cut likewise."""
    model = tiny.model("llama")
    results = []
    for size in (1, 3, 1000):
        monkeypatch.setattr(Model, "unit", size)
        monkeypatch.setattr(Model, "writing_unit", size)
        results.append(call(replace(model, memory=size * 200 * model.cache_bytes)))
    return results


@pytest.mark.parametrize("mode", ["direct", "think", "vote", "tree", "perspectives"])
def test_an_edit_is_told_each_trace_s_place_in_the_whole_list(monkeypatch, mode):
    def call(model):
        told = set()

        def note(x, where):
            told.add((where.row, where.trace.problem.id))
            return x * (1 + where.row)

        asking = Asking(examples=0, max_tokens=3, temperature=1.0, samples=2)
        traces = ask(model, PROBLEMS[:4], mode, asking=asking, edits=[Edit("mlp_out", note, layers=1)])
        assert told == {(row, trace.problem.id) for row, trace in enumerate(traces)}
        return [trace.output_ids for trace in traces]

    one, three, whole = in_units(monkeypatch, call)
    assert one == three == whole


def test_patching_gives_each_problem_its_own_reading(monkeypatch):
    def last_of_prompt(trace):
        return [len(trace.prompt_ids) - 1]

    problems = [Problem(letter * 3, "1", id=letter) for letter in "abcdefg"]
    donors = ask(tiny.model("llama"), problems[::-1], "free", asking=Asking(max_tokens=1))
    assert len({trace.output_ids[0] for trace in donors}) > 1

    def call(model):
        (readings,) = replay(model, donors, [Reader("resid_post", layers=-1, positions=last_of_prompt)])
        patch = Edit.patch("resid_post", readings, layers=-1, positions=last_of_prompt)
        patched = ask(model, problems, "free", asking=Asking(max_tokens=1), edits=[patch])
        return [trace.output_ids[0] for trace in patched]

    assert in_units(monkeypatch, call) == [[trace.output_ids[0] for trace in donors]] * 3


def test_a_replay_does_not_depend_on_its_batches(monkeypatch):
    traces = ask(tiny.model("llama"), PROBLEMS, asking=BRIEF)
    edit = Edit("attn_out", lambda x, where: x * where.row, layers=0)

    def call(model):
        (readings,) = replay(model, traces, [Reader("logits")], [edit])
        return [reading.values for reading in readings]

    one, three, whole = in_units(monkeypatch, call)
    torch.testing.assert_close([one, three], [whole, whole], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("depth", {"wordings": 1}),
        ("heads", {"controls": False}),
        ("layers", {"controls": False, "causal_n": 4}),
        ("entropy", {}),
        ("faithfulness", {"causal_n": 1, "resamples": 1}),
        ("budget", {"budgets": [0, 6]}),
    ],
)
def test_no_analysis_depends_on_its_units(monkeypatch, name, options):
    items = PROBLEMS
    asking = Asking(examples=0, temperature=1.0, max_tokens=None if name == "budget" else 8)
    if name in ("heads", "entropy", "faithfulness"):
        asker = Asker(tiny.model("llama"), PROBLEMS, asking)
        items = [asker.reference("think", problem) for problem in PROBLEMS[: 4 if name == "faithfulness" else None]]
    if name == "layers":  # which measures only what a model can do
        monkeypatch.setattr("probes.analysis.layers.measure_effects.is_above_chance", lambda _: True)
    analyze = getattr(probes, f"analyze_{name}")
    *cut_up, whole = in_units(monkeypatch, lambda model: analyze(model, items, asking=asking, **options))
    assert whole.tables
    for result, table in itertools.product(cut_up, whole.tables):
        columns = whole.tables[table].columns.difference(["probabilities", "alternatives", "rank"])
        pd.testing.assert_frame_equal(result.tables[table][columns], whole.tables[table][columns], atol=1e-3)


def count_passes(monkeypatch, fail_at=None):
    real_step = generate.step
    passes = []

    def step(*arguments):
        if len(passes) == fail_at:
            raise RuntimeError("killed")
        passes.append(len(arguments[0].rows))
        real_step(*arguments)

    monkeypatch.setattr(generate, "step", step)
    return passes


@pytest.mark.parametrize("mode", ["free", "delay", "best", "perspectives"])
def test_a_trace_that_was_killed_half_way_goes_on_to_the_same_tokens(monkeypatch, tmp_path, mode):
    def run(path, fail_at=None):
        with monkeypatch.context() as patched, RunFolder(path, {}).opened() as store:
            passes = count_passes(patched, fail_at)
            asking = Asking(examples=0, max_tokens=20, temperature=1.0)
            return Asker(tiny.model("llama"), PROBLEMS[:3], asking, store).ask(mode), len(passes)

    monkeypatch.setattr(folder, "_CHECKPOINT_SECONDS", 0)
    unbroken, every_pass = run(tmp_path / "unbroken")
    with pytest.raises(RuntimeError, match="killed"):
        run(tmp_path / "broken", fail_at=10)
    resumed, later_passes = run(tmp_path / "broken")
    assert resumed == unbroken
    assert later_passes <= every_pass - 9
    assert not (tmp_path / "broken/work/unfinished.json").exists()


def test_a_high_cap_does_not_shrink_the_batch_and_rows_that_outgrow_memory_wait(monkeypatch):
    model = tiny.model("llama")
    monkeypatch.setattr("probes.engine.runtime.batch._HEADROOM", 4)
    asking = Asking(max_tokens=200)
    expected = ask(model, PROBLEMS, "free", asking=asking)
    passes = count_passes(monkeypatch)
    tight = replace(model, memory=len(PROBLEMS) * 80 * model.cache_bytes)
    assert ask(tight, PROBLEMS, "free", asking=asking) == expected
    assert passes[0] == len(PROBLEMS)
    assert any(later > earlier for earlier, later in itertools.pairwise(passes))  # the rows that waited


def test_traces_of_different_edits_are_not_pooled():
    model = tiny.model("llama")

    def under(*edits):
        return ask(model, PROBLEMS[:2], "direct", edits=edits)

    def scaled(factor):
        return Edit("mlp_out", lambda x, _: x * factor)

    assert under(Edit.skip(1))[0].edits == ("skip at resid_post, layers (1,), positions problem",)
    unlike = [
        (under(), under(Edit.skip(1))),
        (under(Edit.skip(0)), under(Edit.skip(1))),
        (under(scaled(0.5)), under(scaled(2))),
        (under(Edit.ablate("mlp_out", torch.zeros(32))), under(Edit.ablate("mlp_out", torch.ones(32).numpy()))),
    ]
    for first, second in unlike:
        for scorer in (model, None):
            with pytest.raises(ProbesError, match="Analyse each set apart"):
                probes.analyze_entropy(scorer, [first[0], second[1]])
    alike = [under(Edit.skip(1))[0], under(Edit.skip(1))[1]]
    assert probes.analyze_entropy(model, alike).tables["steps"]["id"].nunique() == 2


def test_an_edit_in_the_worked_examples_says_that_it_does_nothing():
    model = tiny.model("llama")
    traces = ask(model, PROBLEMS[:1], "direct")
    for call in (
        lambda edit: ask(model, PROBLEMS[:1], "direct", edits=[edit]),
        lambda edit: replay(model, traces, [Reader("logits")], [edit]),
    ):
        with pytest.raises(ProbesError, match="would do nothing"):
            call(Edit.skip(0, positions=[3, 4]))
        with pytest.warns(UserWarning, match="before trace.start"):
            call(Edit.skip(0, positions=[3, traces[0].start]))


@pytest.mark.parametrize("prompt", ["2 + 2?\n", "<|start|>2 + 2?\n"])
def test_a_logged_prompt_has_one_first_token(prompt):
    tokenizer = tiny.tokenizer()
    tokenizer.bos_token = "<|start|>"
    tokenizer.add_bos_token = True
    model = probes.load_model(tiny.build(), tokenizer=tokenizer)
    (trace,) = model.adopt([Trace(Problem("2 + 2?", "4"), text="4", source={"prompt": prompt})])
    assert ("".join(model.vocabulary.pieces(trace.prompt_ids)), trace.start) == ("<|start|>2 + 2?\n", 1)
