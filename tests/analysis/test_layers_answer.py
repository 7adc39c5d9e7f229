"""The layers that the reasoning needs, tested as an answer."""

import numpy as np
import planted
import pytest
import tiny
import torch
from puppet import reciting

from probes import Asking, Edit, Problem, Reader, analyze_layers, ask, make_problems, replay
from probes.analysis.layers import measure_needed
from probes.analysis.layers.conclude_needed import _verdict
from probes.analysis.layers.effects import PROBLEMS, Setup, Variant
from probes.analysis.layers.measure_effects import edit_layers, scored_trace
from probes.analysis.layers.needed import needed_table
from probes.analysis.tidy import axis, tidy
from probes.methods import predicting, token_log_odds
from probes.methods.attribution import block_attribution
from probes.modes.asker import Asker


def answered(model, n=32, **options):
    return analyze_layers(model, planted.Lookup().problems(None, n, 0), modes=["direct"], controls=False, **options)


def test_the_planted_layer_is_named_and_the_one_that_ruins_everything_is_not(with_decoys):
    result = answered(with_decoys)
    answer = result.summary["answer"]
    assert (answer["status"], answer["named"]) == ("answered", [planted.LAYER])
    assert f"without layer {planted.LAST_LAYER} it can't even copy" in answer["text"]
    table = result.tables["needed"]
    assert table["lost"].tolist() == pytest.approx([0, 0, 0.9, 1], abs=0.05)
    assert table["difference"].tolist() == pytest.approx([0, 0, 0.9, 0], abs=0.05)


def test_only_the_screen_s_leaders_are_skipped_and_on_other_traces(with_decoys):
    result = answered(with_decoys, leaders=2)
    screen, confirmed = (result.readings.tables[name] for name in ("screen", "confirmed"))
    assert set(confirmed["layer"]) == {-1, planted.LAYER, planted.LAST_LAYER}
    assert set(screen["id"]).isdisjoint(confirmed["id"])
    assert confirmed["id"].nunique() >= 24
    assert result.summary["answer"]["named"] == [planted.LAYER]
    assert "layer_map" not in result.figures()


def test_a_screen_that_misses_is_mended_by_skipping_every_block(with_decoys, monkeypatch):
    def misleading(model, traces, metric):
        return [by_layer.flip(0) for by_layer in block_attribution(model, traces, metric)]

    monkeypatch.setattr(measure_needed, "block_attribution", misleading)
    assert answered(with_decoys, leaders=2).summary["answer"]["named"] == [planted.LAYER]


def test_too_few_traces_name_nothing_and_say_how_to_grow(with_decoys):
    for n, options, grow in [(12, {}, {"n": 2}), (32, {"confirm_n": 12}, {})]:
        answer = answered(with_decoys, n, **options).summary["answer"]
        assert (answer["status"], answer["named"]) == ("open", [])
        assert answer["grow"] == {"layers.confirm_n": 24} | grow


def test_random_weights_name_nothing():
    problems = make_problems(depths=[1], n=26)
    result = analyze_layers(tiny.model("llama"), problems, controls=False, asking=Asking(examples=0, max_tokens=4))
    assert (result.summary["answer"]["status"], result.summary["answer"]["named"]) == ("open", [])


def simulated(rng, breaks, breaks_copying, n=24, values=4):
    """Each skip breaks each value, and each copy, with its own chance."""

    def probability(chances, count):
        whole = rng.binomial(count, 1 - chances, (n, 12)) / count * rng.normal(1, 0.005, (n, 12))
        return rng.uniform(0.7, 1, (n, 1)) * np.pad(whole, [(0, 0), (1, 0)], constant_values=1)

    rows = tidy(
        [axis(id=range(n)), axis(layer=range(-1, 12))],
        probability=probability(breaks, values),
        copied_probability=probability(breaks_copying, 2 * values),
    )
    table = needed_table(rows.assign(task=PROBLEMS))
    setup = Setup(False, None, "", "", True, n, n * values, above_chance=True, can_copy=True)
    return _verdict(setup, table, 12), set(table.loc[table["needed"], "layer"])


def test_at_most_one_answer_in_twenty_is_wrong(monkeypatch):
    monkeypatch.setattr("probes.stats.inference._FLIPS", 2000)
    rng = np.random.default_rng(0)
    alike = np.array([0.95, 0.3, 0.1, 0.1, 0.05, 0.02, *[0] * 6])
    wrong = []
    found = []
    for run in range(200):
        excess = np.zeros(12)
        needed = {9, 10} if run % 2 else set()
        excess[list(needed)] = 0.2
        verdict, named = simulated(rng, alike + excess, alike)
        if verdict in ("some", "none"):
            wrong.append(bool(named - needed) or (verdict == "none" and bool(needed)))
        if needed:
            found.append(named == needed)
    assert np.mean(wrong) <= 0.05
    assert np.mean(found) > 0.85
    assert simulated(rng, np.eye(12)[0], np.eye(12)[0]) == ("none", set())


def test_a_block_s_attribution_is_the_slope_of_shrinking_what_it_adds():
    model, trace = tiny.model("llama"), tiny.traces()[0]
    metric = Reader("logits", token_log_odds, positions=predicting([len(trace.ids) - 1]))
    (added,) = block_attribution(model, [trace], metric)
    ((entering,), (leaving,)) = replay(model, [trace], [Reader("resid_pre"), Reader("resid_post")])

    def nudged(layer, step):
        def change(x, at):
            positions = at.positions.tolist()
            return x + step * (leaving.at(layer, positions) - entering.at(layer, positions))

        return replay(model, [trace], [metric], [Edit("resid_post", change, layers=layer)])[0][0].values.item()

    slopes = [(nudged(layer, 0.002) - nudged(layer, -0.002)) / 0.004 for layer in range(model.n_layers)]
    assert added.sum(1).tolist() == pytest.approx(slopes, rel=0.02, abs=0.01)


def test_a_pass_scores_algebra_and_numbers_and_the_divergence_at_every_token(act):
    model = act(reciting("So y = (x+1)^2 and 3 + 4 = 7.\nThen 7 is odd.\nAnswer: 9\n"))
    (trace,) = ask(model, [Problem("Why?", "9")], "free")
    asker = Asker(model, [trace])
    one = scored_trace(asker, trace)
    pieces = model.vocabulary.pieces(trace.ids)
    assert ["".join(pieces[target.start : target.stop]) for target in one.targets] == ["(x+1)^2", "7"]
    assert [(pieces[tokens.start], pieces[tokens.stop + 1]) for tokens in one.copied] == [("7", "i")]

    rows = edit_layers(asker, "test", [one], [], [Variant(1)])
    reader = Reader("logits", positions="predicting")
    before, after = (
        replay(model, [trace], [reader], edits)[0][0].values[0].log_softmax(-1) for edits in ([], [Edit.skip(1)])
    )
    first = len(trace.prompt_ids)
    divergence = (before.exp() * (before - after)).sum(-1)[: one.answer.stop - first]
    assert rows["token_kl"].tolist() == pytest.approx([0, divergence.mean().item()], abs=1e-4)
    of_written = after[range(len(after)), trace.output_ids]
    whole = torch.stack([of_written[target.start - first : target.stop - first].sum().exp() for target in one.targets])
    assert rows["probability"].iloc[1] == pytest.approx(whole.mean().item(), rel=1e-3)
