import numpy as np
import pandas as pd
import planted
import pytest
import tiny
import torch

from probes import Asking, ProbesError, Reader, analyze_heads, analyze_layers, load_model, make_problems, replay
from probes.analysis.hops import measure_probes
from probes.analysis.layers import measure_residuals as oscillation
from probes.analysis.layers.conclude_residuals import Oscillating, conclude_oscillation
from probes.analysis.layers.effects import (
    CHANGE,
    COPYING,
    GRADIENT,
    PROBLEMS,
    UNEDITED,
    Effects,
    Variant,
    excess,
    middling,
    standout,
)
from probes.analysis.layers.measure import probe_layers
from probes.analysis.tidy import axis, tidy
from probes.engine.model.forward import unembed
from probes.engine.model.layout import Layout
from probes.modes.asker import Asker
from probes.records import Readings, Store
from probes.text.equations import find_calculations


@pytest.fixture(scope="module")
def result(planted_folder):
    return analyze_layers(
        load_model(planted_folder), planted.Lookup().problems(None, 150, 0), modes=["direct"], window=1
    )


def test_idle_blocks_have_no_effect_and_the_essential_one_ranks_first(result):
    table = result.tables["layers"]
    essential = (table["layer"] == planted.LAYER) & (table["component"] != "mlp")
    assert table.loc[~essential, ["effect", "kl"]].abs().max(axis=None) < 1e-5
    assert (table.loc[essential & (table["edit"] != "scale"), "effect"] > 1).all()
    assert set(zip(table["component"], table["edit"], strict=True)) == {
        (c, e) for c in ("block", "attention", "mlp") for e in ("skip", "mean", "scale")
    }
    window = result.summary["window"]["direct"]
    assert window["costliest"]["first"] == window["emergence"]["first"] == planted.LAYER
    assert (window["regenerated"]["skip"]["costliest"]["value"], window["regenerated"]["skip"]["other"]["value"]) == (
        -1,
        0,
    )


def test_a_layer_that_hurts_every_task_costs_most_but_has_no_excess(with_decoys):
    result = analyze_layers(with_decoys, planted.Lookup().problems(None, 30, 0), modes=["direct"], window=1)
    blocks = result.tables["layers"].query("component == 'block' and edit == 'skip'").set_index("layer")
    assert blocks["effect"].idxmax() == planted.LAST_LAYER
    assert blocks["excess"].tolist() == pytest.approx([0, 0, 1, 0], abs=0.1)
    assert result.summary["window"]["direct"]["costliest"]["first"] == planted.LAYER


def test_the_study_s_layers_lead_with_the_excess_over_copying(with_decoys):
    result = analyze_layers(with_decoys, planted.Lookup().problems(None, 30, 0), modes=["direct"], controls=False)
    assert result.findings[0].startswith(f"direct: beyond what it costs copying, skipping layer {planted.LAYER} ")


def test_one_window_stands_out_only_if_no_other_matches_it():
    rng = np.random.default_rng(0)

    def lead(costs):
        logprobs = np.zeros((2, 12, 5))
        logprobs[0, :, 1:] = -np.array(costs) + rng.normal(0, 0.1, (12, 4))
        logprobs[:, :, 1] = [[-30], [-10]]  # the first layer ruins both tasks, one of them by far more
        axes = [axis(task=[PROBLEMS, COPYING]), axis(id=range(12)), pd.DataFrame([UNEDITED, *map(Variant, range(4))])]
        rows = tidy(axes, logprob=logprobs, right=logprobs, kl=logprobs, copy_logprob=logprobs, token_kl=logprobs)
        rows["mode"] = "think"
        return standout(Readings({"edits": rows}, {"width": 1, "chance": 0.1}), "think")

    alone = lead([0, 0.2, 1.5, 0.2])
    assert (alone.first, alone.lead.low > 0) == (2, True)
    assert np.mean([lead([0, 1.5, 0.2, 1.5]).lead.low > 0 for _ in range(100)]) <= 0.08


def test_patching_and_probes_show_where_the_value_moves(result):
    followed = result.tables["residual_patching"].pivot(index="place", columns="layer", values="patched").round(2)
    assert followed.loc["changed operand"].tolist() == [1, 1, 1, 0]
    assert followed.loc["answering position"].tolist() == [0, 0, 0, 1]
    probes = result.tables["hops"].query("place == 'answer'")
    assert (probes["accuracy"] > 0.9).tolist() == [False, False, True, True]
    assert probes[["shuffled", "embedding"]].max(axis=None) < 0.2


@pytest.mark.parametrize("kind", ["gemma2", "granite", "gptj"])
def test_the_last_layer_s_lens_is_the_logits(kind):
    model, trace = tiny.model(kind), tiny.traces()[0]
    ((reading,),) = replay(model, [trace], [Reader("resid_post", layers=-1, positions="all")])
    torch.testing.assert_close(unembed(model, reading.values[0]), tiny.logits(model.hf, trace.ids), atol=1e-4, rtol=0)


def test_a_model_at_chance_is_not_measured():
    problems, asking = make_problems(depths=[2], n=10), Asking(examples=0, max_tokens=8)
    refused = analyze_layers(tiny.model("llama"), problems, reference=False, controls=False, asking=asking)
    assert "layers.reference=true" in refused.findings[0]
    replayed = analyze_layers(tiny.model("llama"), problems, controls=False, asking=asking)
    assert "not clearly above chance" in replayed.findings[1]
    assert "layers" not in refused.tables | replayed.tables


def test_no_edit_is_run_where_it_could_give_no_effect():
    model, problems, stages, store = tiny.model("llama"), make_problems(depths=[2], n=10), set(), Store()
    store.progress = lambda stage, *_: stages.add(stage)
    result = analyze_layers(
        model, problems, modes=["think"], asking=Asking(examples=0, max_tokens=8), store=store, smaller=False
    )
    assert "not clearly above chance on the 10 traces" in result.findings[1]
    assert [stage for stage in stages if stage.startswith(("Replaying think", "Editing"))] == ["Replaying think"]
    for analyze in (analyze_layers, analyze_heads):
        with pytest.raises(ProbesError, match=r"causal_n.*4"):
            analyze(model, problems, causal_n=3)


def test_the_excess_is_nothing_for_a_layer_that_hurts_copying_as_much():
    def effects(effect, margin):
        return Effects(None, [], np.tile(effect, (9, 1)), None, None, None, None, np.full(9, margin), None)

    assert [e.value for e in excess(effects([2.0, 1.0], 2.0), effects([4.0, 0.0], 4.0))] == [0, 0.5]


@pytest.mark.parametrize(
    ("by_cost", "other"), [([9, 5, 3, 7, 1], 3), ([9, 5, 0, 7, 1], 5), ([1, 0, 13, 7, 9], 7), ([0, 13], 13), ([], None)]
)
def test_the_window_to_compare_with_spares_the_first_and_last_block(by_cost, other):
    assert middling(by_cost, 3, 16) == other


def test_the_cap_on_probed_problems_keeps_the_deep_ones(monkeypatch):
    monkeypatch.setattr(measure_probes, "MOST_PROBLEMS", 48)
    asker = Asker(tiny.model("llama"), make_problems(depths=[1, 3], n=48), Asking(examples=0))
    assert probe_layers(asker, "think").groupby("hop")["id"].nunique().to_dict() == {1: 48, 2: 24, 3: 24}


def test_a_planted_oscillation_is_found_and_line_breaks_are_not(monkeypatch):
    model, rng = tiny.model("llama"), np.random.default_rng(0)
    asker = Asker(model, make_problems(depths=[5], n=20), Asking(examples=0))

    def signal(trace):
        text = Layout(model.vocabulary, trace).text[len(trace.prompt_ids) :]
        values = rng.normal(0, 0.1, (3, len(text)))
        values[0, [i for i, char in enumerate(text) if char == "\n"]] += 5  # line breaks
        values[1, [e.result.start for e in find_calculations(text) if e.holds]] += 5  # reasoning
        values[2, [e.result.start for e in find_calculations(text)]] += 5  # the layout of an equation, true or not
        return {CHANGE: values, GRADIENT: np.zeros_like(values)}

    monkeypatch.setattr(oscillation, "signals", lambda _, traces: list(map(signal, traces)))
    readings = oscillation.read_signals(asker, [asker.reference("think", problem) for problem in asker.problems])
    assert conclude_oscillation(readings).oscillating == [Oscillating(signal=CHANGE, layer=1)]
