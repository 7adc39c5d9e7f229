from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import planted
import pytest
import tiny
import torch
import two_hops

import probes
from probes.analysis.hops import ANALYSIS, measure_rescue
from probes.analysis.hops.conclude_cause import Rescue, Sighting, cause_of, rescues_of, sighting_of, untested_depths
from probes.analysis.hops.conclude_errors import kinds_of
from probes.analysis.hops.deadline import Deadline, deadline_of
from probes.analysis.hops.measure_probes import ProbeSite, probe_hops
from probes.analysis.hops.stated import stated_middle
from probes.analysis.hops.terms import BACK_PATCH, PATCH, START_HIDDEN, TEXT
from probes.modes.asker import Asker
from probes.records import Estimate, Readings
from probes.runs.run import load_run


def hops_of(story, folder):
    model = probes.load_model(two_hops.save(folder, story))
    problems = probes.make_problems(two_hops.Facts, n=80)
    return probes.analyze_hops(model, problems, modes=["direct"], rescue_n=30, layers=3, causal_n=8)


def test_a_model_whose_middle_value_comes_too_late_runs_out_of_layers(tmp_path):
    result = hops_of("runs out of layers", tmp_path)
    found = result.summary
    assert found["cause"] == "runs out of layers"
    assert found["deadline"] == {"first": two_hops.FETCH + 1, "last": two_hops.FETCH + 1}
    assert found["middle_when_failing"]["layer"] == two_hops.LATE
    assert [name for name, rescue in found["rescues"].items() if not rescue["mends"]] == [START_HIDDEN]
    assert "needs the middle value by layer 3, and the model has it only at 5" in found["answer"]["text"]
    assert found["case"]["said"] != found["case"]["gold"] == found["case"]["said_under"][PATCH]

    patched = result.tables["hops_rescue"].query("intervention == @PATCH")
    assert (patched["rescued"] > 0.9).tolist() == (patched["layer"] <= 3).tolist()
    assert (patched["sham_high"] < 0.3).all()
    assert len(result.figures()["hops_rescue"].axes) == 2


@pytest.mark.parametrize("story", ["binds the wrong value", "never computes the middle"])
def test_two_models_with_the_same_wrong_answers_are_told_apart(story, tmp_path):
    result = hops_of(story, tmp_path)
    errors = result.tables["hops_errors"].set_index("kind")["share"]
    assert errors["the last step, taken on the start"] == 1
    assert (result.summary["cause"], result.summary["answer"]["status"]) == (story, "answered")


def test_a_sound_model_is_cleared_and_its_middle_value_is_found(tmp_path):
    found = hops_of("holds", tmp_path).summary
    assert (found["cause"], found["rescues"]) == ("holds", {})
    assert (found["middle_when_working"]["is_found"], found["middle_when_working"]["layer"]) == (True, 2)
    # Only layers 0, 4 and 7 were asked for. Those between are patched where the map changes.
    assert [hop["read"]["value"] for hop in found["hops"]] == pytest.approx([1, 3], abs=0.01)
    assert found["later_by"]["direct, depth 2"]["low"] > 1.9


def test_the_patch_is_the_donor_s_state_with_the_rest_of_the_step_masked():
    model = tiny.model("llama")
    asker = Asker(model, probes.make_problems(depths=[2], n=6), probes.Asking(examples=1))
    case = next(filter(None, (stated_middle(asker, "direct", problem) for problem in asker.problems)))
    pieces = model.vocabulary.pieces(case.own.ids)
    assert "".join(pieces[position] for position in case.step) == case.own.problem.question.split("\n")[1][4:] + "\n"
    assert case.donor.gold != case.own.gold == case.stated.gold != case.sham.gold

    (edits,) = measure_rescue._supply(model)([case], [measure_rescue.Attempt(1)], False)
    ((patched,),) = probes.replay(model, [case.own], [probes.Reader("logits", positions="answering")], edits)

    hf = tiny.build("llama")
    size = len(case.own.ids) - 1
    taken = list(case.step[-len(case.value) :])
    mask = torch.full((size, size), -torch.inf).triu(1)
    mask[taken[0] :, case.step.start : taken[0]] = -torch.inf
    donor = hf(torch.tensor([case.donor.ids]), output_hidden_states=True).hidden_states[1]

    def edit(block, args, kwargs):
        hidden = args[0].clone()
        if block is hf.model.layers[1]:
            hidden[0, taken] = donor[0, list(case.value)]
        return (hidden, *args[1:]), kwargs | {"attention_mask": mask[None, None]}

    for block in hf.model.layers[1:]:
        block.register_forward_pre_hook(edit, with_kwargs=True)
    torch.testing.assert_close(patched.values[0, 0], tiny.logits(hf, case.own.ids[:size])[-1], atol=1e-4, rtol=1e-4)


def test_a_probe_can_t_learn_the_value_of_some_operands_by_heart():
    """Random weights hold the operands, and never their sum. Folded by problem, a probe reads it all the same."""
    problems = probes.make_problems(depths=[2], n=300, high=4, max_operand=2)
    asker = Asker(tiny.model("llama"), problems, probes.Asking(examples=0))
    rows = probe_hops(asker, "direct", problems, [ProbeSite(1, "step", "end of statement 1")], "resid_pre", [2])
    assert rows["family"].nunique() == len({problem.question.split("c =")[0] for problem in problems})
    assert rows["right"].mean() < 0.4

    traces = [asker.reference("direct", problem) for problem in problems]
    (states,) = probes.replay(
        asker.model, traces, [probes.Reader("resid_pre", layers=2, positions="end of statement 1")]
    )
    by_problem = probes.fit_probe(np.stack([one.values[0, 0] for one in states]), rows["label"], range(300))
    assert by_problem["accuracy"].item() > 0.6


def test_it_names_the_planted_layer(planted_folder, tmp_path):
    model = probes.load_model(planted_folder)
    result = probes.analyze_hops(model, planted.Lookup().problems(None, 60, 0), modes=["direct"])
    (hop,) = result.summary["hops"]
    assert (hop["read"]["value"], hop["arrives"]["value"]) == pytest.approx((planted.LAYER,) * 2, abs=0.05)
    knockouts = result.tables["hops_knockout"].query("line == 'statement 1'")
    assert knockouts.query("cost > 0.1")["first"].tolist() == [planted.LAYER]
    assert result.summary["cause"] == "holds"
    probed = result.tables["hops_probes"].query("place == 'answering'")
    assert (probed["probe"] > 0.8).tolist() == [layer > planted.LAYER for layer in range(planted.LAYERS)]

    run = probes.load_run(result.save(tmp_path / "run"))
    assert (run.complete, run.summary["hops"]) == (True, result.summary)
    assert {"depth", "hop", "layer", "place", "effect"} <= set(run.tables["hops_map"])
    assert result.figures()["hops_map"].axes[0].images
    with pytest.raises(probes.ProbesError, match="holds a run already"):
        result.save(tmp_path / "run")


@pytest.mark.usefixtures("one_worker", "undrawn")
def test_a_trained_model_s_hops_go_layer_by_layer(probes):
    small = ["scaling.layers=[4]", "scaling.seeds=1", "scaling.steps=600", "modes=[direct]", "depths=[2]", "n=4"]
    probes("experiment=scaling", *small, "out=trained")
    model = "model.name=trained/models/direct-layers4-seed0"
    probes(
        "experiment=hops",
        model,
        "task=states",
        "depths=[4]",
        "modes=[direct]",
        "n=150",
        "hops.causal_n=80",
        "hops.rescue_n=8",
        "out=run",
    )
    summary = load_run("run").summary["hops"]
    assert summary["working"] == 4
    assert summary["later_by"]["direct, depth 4"]["low"] > 0


def mapped(read, layers, depth):
    rng = np.random.default_rng(0)
    rows = []
    for family, (hop, block), layer in product(range(20), enumerate(read, 1), layers):
        about = {"id": family, "family": family, "mode": "direct", "depth": depth, "hop": hop, "layer": layer}
        about["gap"] = 4 + family / 20
        for place, holds in (("changed operand", layer <= block), ("answering", layer > block)):
            rows.append(about | {"place": place, "moved": about["gap"] * holds + rng.normal(0, 0.02)})
    maps = pd.DataFrame(rows)
    facts = {"one_pass": "direct", "working": 1, "failing": 2, "n_layers": 24, "can_state": True}
    return ANALYSIS.conclude(Readings({"answers": maps.assign(right=False), "maps": maps}, facts))


def test_an_interval_holds_only_blocks_that_exist():
    first, last = mapped([0, 23], range(24), depth=2).hops
    assert (first.read.low, last.read.high) == (0, 23)


@pytest.mark.parametrize("block", [16, 17, 18, 19])
def test_a_block_between_patched_layers_is_given_as_the_range(block):
    (hop,) = mapped([block], [0, 8, 16, 20, 23], depth=1).hops
    for found in (hop.read, hop.arrives):
        assert (found.low, found.high) == pytest.approx((16, 19), abs=0.1)
    (hop,) = mapped([block], range(24), depth=1).hops
    assert (hop.read.low, hop.read.high) == pytest.approx((block, block), abs=0.1)


def test_the_order_of_hops_is_given_at_the_depth_that_fails():
    assert mapped([13, 16], range(24), depth=2).later_by["direct, depth 2"].value == pytest.approx(3, abs=0.1)


def test_few_problems_are_not_taken_for_a_failure(planted_folder):
    result = probes.analyze_hops(
        probes.load_model(planted_folder), planted.Lookup().problems(None, 3, 0), modes=["direct"]
    )
    assert (result.summary["working"], result.summary["failing"]) == (1, None)


def test_random_weights_show_no_story():
    problems = probes.make_problems(depths=[2], n=24)
    result = probes.analyze_hops(tiny.model("llama"), problems, asking=probes.Asking(examples=1), causal_n=8)
    assert not any(rescue["mends"] for rescue in result.summary["rescues"].values())
    assert result.summary["cause"] in ("can't tell", "fails the last step")
    assert (result.summary["hops"], result.summary["control"]) == ([], None)


def test_a_wrong_answer_is_of_every_kind_that_it_fits():
    problem = next(p for p in probes.make_problems(depths=[3], n=9) if len({step.result for step in p.steps}) == 3)
    first = problem.steps[0].result
    assert kinds_of(problem, "77") == {"none of these"}
    assert kinds_of(problem, None) == {"no answer"}
    assert kinds_of(replace(problem, distractors=(first,), shortcuts={"last line": first}), first) == {
        "an earlier value of the chain",
        "the last step, taken on the start",
        "a value off the path",
    }


@pytest.mark.usefixtures("unrendered")
def test_conditions_from_config_are_compared_in_pairs(probes, planted_folder):
    conditions = "{no_tracker:[{do:ablate,site:z,heads:[[2,4]]}],no_idle:[{do:ablate,site:z,heads:[[2,5]]}]}"
    lookup = [f"--config-dir={planted_folder}/conf", f"model.name={planted_folder}", "task=lookup", "modes=[direct]"]
    probes(*lookup, "experiment=depth", f"conditions={conditions}", "depth.wordings=1", "out=run")
    change = load_run("run").summary["conditions"]["change"]
    assert change["no_tracker"]["direct"]["high"] < -0.5
    assert change["no_idle"]["direct"]["value"] == 0
    assert 'id="example"' in Path("run/report.html").read_text(encoding="utf-8")
    assert not any(trace.edits for trace in load_run("run").traces)
    ablated = load_run("run/conditions/no_tracker")
    assert ablated.tables["depth"]["accuracy"].item() < 0.3
    assert all("heads ((2, 4),)" in trace.edits[0] for trace in ablated.traces)


def test_an_intervention_that_only_shakes_the_answer_mends_nothing():
    def mends(seed, share):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame({"family": range(60), "held_out": True, "intervention": START_HIDDEN, "place": ""})
        rows = rows.assign(layer=0, source=None, rescued=rng.random(60) < share, sham=0.0)
        return rescues_of(rows, None, guess=1 / 4)[START_HIDDEN].mends

    assert sum(mends(seed, 1 / 4) for seed in range(60)) <= 4
    assert all(mends(seed, 0.7) for seed in range(20))


def test_a_deadline_between_patched_layers_is_a_range():
    rows = pd.DataFrame({"intervention": PATCH, "held_out": False, "layer": [0, 8, 12, 16], "rescued": [1, 1, 0, 0]})
    assert deadline_of(rows, 24) == Deadline(first=8, last=11)
    assert deadline_of(rows.assign(rescued=0), 24) is None


def test_the_best_of_many_probes_finds_nothing_in_noise():
    def sighting(seed, from_layer):
        rng = np.random.default_rng(seed)
        problems = pd.DataFrame({"id": range(80), "family": range(80), "held_out": np.arange(80) % 2 == 1})
        cells = pd.DataFrame(product(range(12), "abcd"), columns=["layer", "place"])
        rows = problems.assign(label=np.arange(80) % 5).merge(cells, how="cross")
        is_there = (rows["layer"] >= from_layer) & (rows["place"] == "c")
        return sighting_of(rows.assign(right=rng.random(len(rows)) < np.where(is_there, 0.8, 0.2)))

    assert {(found.is_found, found.layer, found.place) for found in map(sighting, range(5), [7] * 5)} == {
        (True, 7, "c")
    }
    assert not any(sighting(seed, 99).is_found for seed in range(20))


def rescue(share):
    found = Estimate(share, max(0, share - 0.1), share + 0.1, 60)
    return Rescue(layer=0, source=None, place="", rescued=found, sham=found, gain=found, mends=share > 0.2)


def seen(layer=None, is_absent=False):
    accuracy = Estimate(0.5, 0.4, 0.6, 40)
    return Sighting(
        is_found=bool(layer), is_absent=is_absent, layer=layer or 0, place="", accuracy=accuracy, chance=0.1
    )


@pytest.mark.parametrize(
    ("shares", "failing", "working", "cause"),
    [
        ({}, seen(19), None, "runs out of layers"),
        ({}, seen(14), None, "can't tell"),
        ({}, seen(is_absent=True), seen(9), "never computes the middle"),
        ({}, seen(is_absent=True), seen(is_absent=True), "can't tell"),
        ({}, seen(), None, "can't tell"),
        ({}, None, None, "can't tell"),
        ({PATCH: 0}, seen(19), None, "can't tell"),
        ({START_HIDDEN: 0.3}, seen(is_absent=True), None, "never computes the middle"),
        ({START_HIDDEN: 0.5, BACK_PATCH: 0.7}, None, None, "runs out of layers"),
        ({TEXT: 0.1, PATCH: 0.1}, seen(19), None, "fails the last step"),
    ],
)
def test_the_rule(shares, failing, working, cause):
    rescues = {name: rescue(share) for name, share in ({TEXT: 0.8, PATCH: 0.7} | shares).items()}
    assert cause_of(rescues, Deadline(first=12, last=14), failing, working) == cause


def test_a_missing_middle_value_names_no_cause_across_an_untested_depth():
    rescues = {TEXT: rescue(0.8), PATCH: rescue(0.7)}
    evidence = (rescues, Deadline(first=12, last=14), seen(is_absent=True), seen(9))
    assert cause_of(*evidence, untested_depths(2, 3)) == "never computes the middle"
    assert cause_of(*evidence, untested_depths(2, 4)) == "can't tell"


def test_a_faint_value_is_not_called_absent_once_its_best_place_is_set_aside():
    problems = pd.DataFrame({"id": range(200), "family": range(200), "held_out": np.arange(200) >= 100})
    problems = problems.assign(label=np.arange(200) % 10, layer=0)
    is_right = problems["id"] % 100 < np.where(problems["held_out"], 30, 40)
    rows = pd.concat([problems.assign(place="faint", right=is_right), problems.assign(place="none", right=False)])
    found = sighting_of(rows)
    assert (found.is_found, found.is_absent) == (False, False)


def test_a_longer_number_that_begins_as_the_gold_does_is_wrong():
    model = tiny.model("llama")
    four, five, newline = (model.vocabulary.encode(text)[-1] for text in "45\n")
    assert measure_rescue._outcome(model, [four, newline], [four]) == (True, "4")
    assert measure_rescue._outcome(model, [four, five], [four]) == (False, "45")
    assert measure_rescue._outcome(model, [five, newline], [four]) == (False, "5")


def cases_of(task, **settings):
    asker = Asker(
        tiny.model("llama"), probes.make_problems(task, depths=[2], n=24, **settings), probes.Asking(examples=0)
    )
    return [case for problem in asker.problems if (case := stated_middle(asker, "direct", problem))]


@pytest.mark.parametrize("task", ["binding", "permutation", "states", "word"])
def test_the_patched_tokens_are_the_same_in_the_donor_and_the_sham_has_another_answer(task):
    cases = cases_of(task)
    assert len(cases) >= 8
    for case in cases:
        assert case.stated.gold == case.own.gold != case.sham.gold
        assert case.stated.ids[: case.value.stop] == case.donor.ids[: case.value.stop]


def test_shuffled_programs_are_rescued_only_where_their_lines_are_in_order():
    cases = cases_of("permutation", order="shuffled")
    assert cases
    assert all(case.own.problem.question.endswith("[b]\nprint(c)") for case in cases)
    assert all("[a]\nc = " in case.own.problem.question for case in cases)


def test_the_last_line_of_another_chain_is_not_taken_for_the_last_step():
    for problem in probes.make_problems(depths=[2], n=20, distractors=1):
        *_, last_line, asking = problem.question.split("\n")
        is_asked = asking == f"print({last_line[0]})"
        kinds = kinds_of(problem, problem.shortcuts["last line"])
        assert ("the last step, taken on the start" in kinds) == is_asked
