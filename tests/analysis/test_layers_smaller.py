"""What to drop and what to keep at higher precision, as advice."""

import json
from itertools import product

import numpy as np
import pandas as pd
import planted
import pytest
import tiny
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from probes import Asking, analyze_layers, ask, load_model, load_run, make_problems
from probes.analysis.layers import ANALYSIS
from probes.analysis.layers.smaller import choose_formats, choose_spared, is_within, mean_bits, problems_needed
from probes.records.formats import WEIGHT_FORMATS

IDLE, FRAGILE = 2, 1
ONLY_SMALLER = {"controls": False, "smaller": True, "modes": ["think"], "asking": Asking(examples=1, max_tokens=6)}


def analysed(is_planted):
    hf = tiny.build(num_hidden_layers=4, intermediate_size=64, initializer_range=0.05)
    hf.model.embed_tokens.weight.data *= 20  # so that no block matters more for coming first
    if is_planted:
        hf.model.layers[IDLE].self_attn.o_proj.weight.data[:] = 0
        hf.model.layers[IDLE].mlp.down_proj.weight.data[:] = 0
        # A neuron that never fires has huge weights, which leave the others no room in their blocks.
        mlp = hf.model.layers[FRAGILE].mlp
        mlp.up_proj.weight.data[[0, 32]] = 0
        mlp.down_proj.weight.data[:, [0, 32]] = 2
    model = load_model(hf, tokenizer=tiny.tokenizer())
    return analyze_layers(model, make_problems(depths=[1], n=16), bits=5, **ONLY_SMALLER)


def test_an_idle_block_and_a_fragile_matrix_are_both_named():
    result = analysed(is_planted=True)
    summary = result.summary
    matrix = f"model.layers.{FRAGILE}.mlp.down_proj"
    assert summary["removable"] == [IDLE]
    assert [part["matrix"] for part in summary["quantising"]["fragile"]] == [matrix]
    assert summary["recipe"][matrix] == "Q8_0"
    assert not any(name.startswith("model.layers.3") for name in summary["recipe"])
    cost, even = summary["quantising"]["mixed_cost"], summary["quantising"]["even_cost"]
    assert 4.9 < cost["bits"] <= 5
    assert cost["kl"]["value"] < even["kl"]["value"] / 3
    assert result.findings[0].startswith(f"Remove layer {IDLE}")
    assert result.findings[1].startswith(f"Keep layer {FRAGILE}'s MLP")


def test_random_weights_get_no_advice():
    result = analysed(is_planted=False)
    assert (result.summary["removable"], result.summary["quantising"]["fragile"]) == ([], [])
    assert "not clearly above chance" in result.findings[0]


def test_one_command_writes_the_report_the_checkpoint_and_the_recipe(probes, with_decoys, tmp_path, unrendered):
    """Of the planted model's four blocks, the first two do nothing."""
    folder = with_decoys.name
    command = [f"--config-dir={folder}/conf", f"model.name={folder}", "task=lookup", "modes=[direct]", "out=run"]
    command += ["experiment=layers", "layers.controls=false", "layers.smaller=true", "layers.tolerance=0.2"]
    printed = probes(*command)
    assert "What can be dropped? Remove layer 0" in printed
    run = load_run("run")
    assert run.summary["layers"]["removable"] == [0]
    assert run.tables["rewritten"]["change"].tolist() == [0]

    assert "checkpoint of 3 of the 4 blocks" in probes(*command, "layers.export=small")
    ids = run.traces[0].ids
    smaller = AutoModelForCausalLM.from_pretrained("small")
    torch.testing.assert_close(tiny.logits(smaller, ids), tiny.logits(with_decoys.hf, ids))
    assert json.loads((tmp_path / "small/config.json").read_text())["n_layer"] == 3
    assert "^blk\\.2\\.attn_qkv\\.weight=" in (tmp_path / "small/tensor-types.txt").read_text()
    (stage,) = yaml.safe_load((tmp_path / "small/llm-compressor.yaml").read_text()).values()
    assert "lm_head" in stage["quantization_modifiers"]["GPTQModifier"]["ignore"]
    refused = probes(*command, "layers.export=small", "out=other", code=1)
    assert "never written over" in refused
    assert "Loading" not in refused


def test_a_set_that_ruins_the_answers_is_refused_after_few_problems(with_decoys):
    two_that_matter = with_decoys.without([0, 1])
    problems = planted.Lookup().problems(None, 60, 0)
    result = analyze_layers(two_that_matter, problems, modes=["direct"], controls=False, smaller=True)
    (row,) = result.tables["rewritten"].itertuples()
    assert (result.summary["removable"], row.n) == ([], 24)
    assert row.change_high < -0.5
    assert result.findings[0].startswith("Nothing within a loss of 5 points")


def rewritten(rng, lost, won, n):
    change = rng.choice([-1, 1, 0], n, p=[lost, won, 1 - lost - won])
    rows = {"mode": "think", "family": range(n), "is_same": change == 0}
    return pd.DataFrame(rows | {"right": 1.0 * (change >= 0), "right_before": 1.0 * (change <= 0)})


def test_a_loss_past_the_tolerance_is_seldom_advised_and_a_harmless_set_mostly_is():
    rng = np.random.default_rng(0)
    n = problems_needed(0.05)
    assert np.mean([is_within(rewritten(rng, 0.08, 0.03, n), "think", 0.05, 0.1) for _ in range(150)]) <= 0.05
    assert np.mean([is_within(rewritten(rng, 0.01, 0.01, n), "think", 0.05, 0.1) for _ in range(50)]) > 0.75
    assert not is_within(rewritten(rng, 0, 0, 20), "think", 0.05, 0.1)


@settings(max_examples=25)
@given(st.lists(st.floats(0.001, 10), min_size=3, max_size=3), st.floats(3.5, 8.5))
def test_a_recipe_keeps_to_its_size_and_no_smaller_one_is_much_better(kls, bits):
    matrices = pd.DataFrame({"inputs": 256, "size": 256, "kl": kls, "layer": range(3), "component": "mlp"})

    def cost(formats):
        return sum(kl * WEIGHT_FORMATS[name].error for kl, name in zip(kls, formats, strict=True))

    chosen = choose_formats(matrices, bits)
    assert mean_bits(matrices["size"], chosen) <= bits + 1e-6
    # A greedy choice is the best there is for a budget that is one upgrade smaller.
    for other in product(WEIGHT_FORMATS, repeat=3):
        if np.mean([WEIGHT_FORMATS[name].bits for name in other]) <= bits - 2 / 3:
            assert cost(chosen) <= cost(other)


@pytest.mark.parametrize(("bits", "spared"), [(4.5, [7]), (4.9, [3, 7]), (4.2, [])])
def test_the_layers_that_are_spared_are_the_most_fragile_that_fit(bits, spared):
    matrices = pd.DataFrame({"layer": range(40), "component": "mlp", "size": 100, "kl": 1.0})
    matrices.loc[[3, 7], "kl"] = [5, 9]
    assert np.flatnonzero(choose_spared(matrices, bits)).tolist() == spared


def test_given_traces_are_no_baseline_for_a_removal(with_decoys):
    """A model that only guesses wrote them, so against those any removal would look harmless."""
    traces = ask(with_decoys.without([2]), planted.Lookup().problems(None, 40, 0), "direct")
    result = analyze_layers(with_decoys.without([0, 1]), traces, controls=False, smaller=True, tolerance=0.5)
    assert result.summary["removable"] == []
    assert result.tables["rewritten"]["change"].item() < -0.5


def test_a_mix_that_loses_to_one_format_everywhere_is_not_advised():
    readings = analysed(is_planted=True).readings
    scored = readings.tables["rounded"]
    readings.tables["rounded"] = scored.assign(recipe=scored["recipe"].map({"recipe": "even", "even": "recipe"}))
    assert set(ANALYSIS.publish(readings).summary["recipe"].values()) == {"Q4_0"}
