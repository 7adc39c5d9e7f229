"""Measures on inputs whose right value can be worked out on paper, so that a wrong sign or axis fails."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny
import torch

from probes import Asking, Edit, Problem, Reader, make_problems, replay
from probes.analysis.budget.conclude import conclude as conclude_budget
from probes.analysis.common import is_held_out
from probes.analysis.depth.conclude_curve import conclude_curves
from probes.analysis.depth.conclude_routing import conclude_routing
from probes.analysis.entropy.conclude_profiles import sharpness
from probes.analysis.heads.conclude import conclude_focus
from probes.analysis.heads.conclude_interventions import conclude_ablation
from probes.analysis.heads.conclude_tracking import conclude_concentration, conclude_tracking
from probes.analysis.heads.measure_copying import induction_scores
from probes.analysis.heads.measure_tracking import heads_of
from probes.analysis.heads.scores import SUMS, Heads, Scores
from probes.analysis.layers.conclude_residuals import conclude_emergence, conclude_oscillation
from probes.analysis.layers.effects import CHANGE, GRADIENT, REAL, SCRAMBLED, SKIPPING, Variant
from probes.analysis.layers.measure import steering
from probes.analysis.layers.measure_effects import edit_layers, scored_trace
from probes.analysis.layers.measure_residuals import signals
from probes.analysis.tidy import about, axis, tidy
from probes.modes.asker import Asker
from probes.records import Readings, Trace, seeded

TRACES = [Trace(Problem(f"{i}?", "1", 1, str(i)), str(i), correct=True) for i in range(40)]
HEADS = 12  # three layers of four


def scores_of(traces, score):
    """Scores in which every sum of each trace is `score(trace)`, a value for each head."""
    sums = np.array([score(trace) for trace in traces], dtype=float)[..., None].repeat(len(SUMS), axis=2)
    return Scores(traces, sums, np.ones((len(traces), len(SUMS))))


def test_concentration_is_the_held_out_share_of_the_heads_chosen_on_the_other_half():
    def score(trace):
        values = np.zeros(HEADS)
        values[[1, 5, 9, 10]] = [0.6, 0.3, 0.1, -5] if is_held_out(trace.problem) else [0.2, 0.9, 0.1, 0]
        return values

    found = conclude_concentration(Heads([0, 1, 2], 4, 3), {"numbers": scores_of(TRACES, score)})
    assert found.concentration_table["share"].tolist() == pytest.approx([0.3, 0.9] + [1] * 10)
    numbers = found.concentration["numbers"]
    assert (numbers.heads, numbers.share.value) == (1, pytest.approx(0.3))
    assert numbers.band_start.value == pytest.approx(0.5 / 3)


def test_focus_is_lost_in_wrong_traces_and_in_one_pass_and_a_cut_off_trace_counts_for_neither():
    kinds = [{"correct": True}, {"correct": False}, {"correct": False, "stop": "length"}]
    thinking = [replace(trace, **kinds[i % 3]) for i, trace in enumerate(TRACES)]
    levels = {"right": 0.8, "wrong": 0.5, "cut off": -9}

    def of_head_3(level):
        return np.eye(HEADS)[3] * level

    def add(scores):
        return conclude_focus([3], scores).focus

    by_verdict = add({"think": scores_of(thinking, lambda trace: of_head_3(levels[trace.verdict]))})
    assert by_verdict["wrong"].value == pytest.approx(-0.3)
    by_mode = add(
        {"think": scores_of(TRACES, lambda _: of_head_3(0.8)), "direct": scores_of(TRACES, lambda _: of_head_3(0.1))}
    )
    assert by_mode["direct"].value == pytest.approx(-0.7)


def test_sharpness_is_each_kind_of_token_s_entropy_less_the_one_pass_answer_s():
    columns = ["entropy", "part", "class", "result", "final", "answer"]
    thinking = [
        (2.0, "thought", "word", False, False, False),
        (9.0, "thought", "layout", False, False, False),
        (0.5, "thought", "digit", True, False, False),
        (9.0, "reply", "word", False, False, False),
        (0.25, "reply", "digit", False, True, True),
    ]
    direct = [(9.0, "reply", "layout", False, True, False), (1.0, "reply", "digit", False, True, True)]

    def table(rows):
        return pd.concat(pd.DataFrame(rows, columns=columns).assign(family=name, mode="") for name in "abcde")

    gaps = sharpness(table(thinking), "thought", table(direct))
    found = {where: gap.value for where, gap in gaps.items()}
    assert found == {"inside steps": 1.0, "at steps' results": -0.5, "at the final answer": -0.75}


def through_blocks(hf, ids):
    """The logits, and each block's input and output, on plain `transformers`."""
    passed = []
    handles = [
        block.register_forward_hook(lambda _, inputs, output: passed.append((inputs[0], output)))
        for block in hf.model.layers
    ]
    logits = hf(torch.tensor([ids])).logits[0]
    for handle in handles:
        handle.remove()
    return logits, passed


def test_both_oscillation_signals_equal_their_formulas_on_plain_transformers():
    model = tiny.model("llama")
    asker = Asker(model, make_problems(depths=[2], n=1), Asking(examples=0))
    trace = asker.reference("think", asker.problems[0])  # its last token is its last number
    (found,) = signals(asker, [trace])
    logits, passed = through_blocks(model.hf, trace.ids)
    output = slice(len(trace.prompt_ids), None)
    for layer, (entering, leaving) in enumerate(passed):
        change = (leaving - entering).norm(dim=-1) / entering.norm(dim=-1)
        assert found["residual change"][layer] == pytest.approx(change[0, output].tolist(), rel=1e-3)
        (gradient,) = torch.autograd.grad(logits[-2].log_softmax(-1)[trace.ids[-1]], entering, retain_graph=True)
        product = (gradient * entering).sum(-1).abs()[0, output]
        assert found["gradient × activation"][layer] == pytest.approx((product / product.mean()).tolist(), abs=1e-3)


def test_steering_moves_the_one_pass_mean_onto_the_thinking_one():
    model = tiny.model("llama")
    problems = [problem for problem in make_problems(depths=[2], n=8) if not is_held_out(problem)]
    asker = Asker(model, problems, Asking(examples=0))
    slow = [asker.reference("think", problem) for problem in problems]
    quick = [asker.reference("direct", problem) for problem in problems]

    def mean_residual(traces, edits=()):
        (readings,) = replay(model, traces, [Reader("resid_post", layers=1, positions="predicting")], edits)
        return torch.cat([reading.values[0] for reading in readings]).mean(0)

    edits = steering(asker, slow, quick, most=8)(1, 1)
    assert not torch.allclose(mean_residual(quick), mean_residual(slow), atol=0.1)
    torch.testing.assert_close(mean_residual(quick, edits), mean_residual(slow), atol=1e-4, rtol=0)


def test_compounded_accuracy_is_that_of_one_step_to_the_power_of_depth():
    traces = [
        Trace(Problem(f"{i}?", str(i % 10), depth, f"{depth}-{i}"), f"{depth}-{i}", "think", correct=i < 8)
        for depth in (1, 3)
        for i in range(10)
    ]
    facts = {"modes": ["think"], "one_pass": [], "one_token_answers": 1, "chains": {"planned": False}}
    assert conclude_curves(Readings({}, facts, traces)).depth_table["compounded"].tolist() == pytest.approx(
        [0.8, 0.512]
    )


def test_a_router_that_reads_the_one_pass_answer_pays_for_it():
    quick = [replace(trace, mode="direct", output_ids=(0,) * 2, correct=False) for trace in TRACES]
    slow = [replace(trace, mode="think", output_ids=(0,) * 10) for trace in TRACES]
    signals = about(quick).assign(confidence=np.arange(40.0), residual=list(np.eye(40)))
    routers = conclude_routing(Readings({"confidence": signals}, {"routed": ["direct", "think"]}, quick + slow)).routing
    assert (routers["confidence"].tokens.value, routers["depth"].tokens.value) == (12, 10)


def test_halves_that_rank_the_heads_in_opposite_orders_correlate_at_minus_one():
    scores = scores_of(TRACES, lambda trace: np.arange(HEADS) * (1 if is_held_out(trace.problem) else -1))
    assert conclude_tracking(Heads([0, 1, 2], 4, 3), scores, 1, {}).split_half.value == pytest.approx(-1)


def test_induction_is_attention_to_what_followed_the_same_token():
    model = tiny.model("llama")
    found = induction_scores(Asker(model, [TRACES[0].problem]), heads_of(model)).query("sequence == 0")
    first = seeded("induction", 0).sample(range(tiny.VOCABULARY), 25)
    ids = first + first[1:]
    attention = torch.cat(model.hf(torch.tensor([ids]), output_attentions=True).attentions).flatten(0, 1)
    on_followers = [attention[:, query, ids.index(ids[query]) + 1] for query in range(25, len(ids))]
    assert found["induction"].tolist() == pytest.approx(torch.stack(on_followers).mean(0).tolist(), abs=1e-5)


def test_the_excess_of_ablation_is_the_top_heads_cost_less_the_mean_of_the_random_sets():
    sets = axis(set=["top", "random", "random"], draw=[0, 0, 1], fall=[5.0, 1.0, 3.0])
    same = {"task": "numbers", "edit": "mean", "k": 1, "borrowed": 0, "intact": 0, "intact_on_copies": 0}
    rows = tidy([about(TRACES), sets]).assign(fall_on_copies=1.0, **same)
    assert conclude_ablation(rows, top=1).ablation.excess.value == 3


def test_kl_is_from_the_unedited_distribution_to_the_edited_one():
    model = tiny.model("llama")
    asker = Asker(model, make_problems(depths=[1], n=1), Asking(examples=0))
    trace = asker.reference("direct", asker.problems[0])
    reader = Reader("logits", positions=[-2])
    unedited, edited = (
        replay(model, [trace], [reader], edits)[0][0].values.flatten() for edits in ([], [Edit.skip(1)])
    )
    rows = edit_layers(asker, "", [scored_trace(asker, trace)], [], [Variant(1)])
    expected = torch.distributions.kl_divergence(
        *(torch.distributions.Categorical(logits=x) for x in (unedited, edited))
    )
    assert rows["kl"].tolist() == pytest.approx([0, float(expected)], abs=1e-4)


def test_a_target_settles_after_the_last_layer_at_which_it_is_not_first():
    traces = [replace(trace, problem=replace(trace.problem, depth=1 + i % 2)) for i, trace in enumerate(TRACES)]
    ranks = np.array([[[9, 1, 1, 1] if trace.depth == 1 else [9, 1, 2, 1]] for trace in traces])
    axes = [about(traces), axis(target=[0]), axis(layer=range(4))]
    tables = {"lens": tidy(axes, rank=ranks, probability=1 / ranks), "influence": tidy(axes, influence=ranks)}
    found = conclude_emergence(Readings(tables, {"width": 1}), "imported", np.ones((40, 4)))
    assert (found.layers_per_step.value, found.first) == (pytest.approx(2), 1)


def test_flattening_is_the_height_that_peaks_lose_when_steps_are_skipped():
    peak_in_each_step = np.array([0, 0, 1, 0] * 3, dtype=float)
    tokens = axis(token_id=[0] * 12, step=np.repeat(range(3), 4))
    signal = np.array([1, 0, 0.5])[:, None, None, None] * peak_in_each_step
    axes = [axis(version=[REAL, SCRAMBLED, SKIPPING]), axis(id="abcd"), axis(layer=[0]), tokens]
    row = conclude_oscillation(tidy(axes, **{CHANGE: signal, GRADIENT: signal})).oscillation_table.iloc[0]
    height = 0.75 / peak_in_each_step.std()
    assert row[["once", "control", "height", "flattening"]].tolist() == pytest.approx([1, 0, height, height / 2])


def test_waiting_is_compared_with_the_cut_thought_at_the_same_budget():
    answers = np.array([[["0", "1"], ["0", "1" if i < 10 else "0"]] for i in range(40)], dtype=object)
    table = tidy([about(TRACES), axis(rule=["cut", "wait"]), axis(budget=[0, 9])], answer=answers, tokens=np.array(1))
    found = conclude_budget(Readings({"answers": table}, {"mode": "think"}, TRACES))
    assert (found.gain_from_budget.value, found.gain_from_waiting.value) == (1, -0.75)
