from collections import Counter
from dataclasses import replace

import pytest
import tiny
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from probes.engine.generation.drafts import PromptLookup
from probes.engine.generation.generate import generate
from probes.engine.generation.sampling import Sampling
from probes.engine.generation.scripts import Request, Turn
from probes.engine.hooks.edits import Edit
from probes.engine.hooks.readers import Reader
from probes.engine.runtime.pack import Cache
from probes.engine.runtime.replay import replay
from probes.records import ProbesError, Problem, Trace


def once(**turn):
    def script(completion):
        yield Turn(**turn)

    return script


def prompts(count=5):
    return [replace(trace, output_ids=()) for trace in tiny.traces(count)]


@pytest.mark.parametrize("kind", [*tiny.PACKED, *tiny.OTHERS])
def test_greedy_tokens_equal_transformers_whatever_the_draft(kind):
    model, traces = tiny.model(kind), prompts()
    caps = [24, 3, 40, 17, 9]
    expected = [tiny.greedy(model.hf, t.prompt_ids, cap, model.end_ids) for t, cap in zip(traces, caps, strict=True)]
    spoil = [lambda ids: (), lambda ids: ids, lambda ids: [*ids[:4], 0, 1, *ids[5:]], lambda ids: ids[::-1] * 9]
    for draft, chunk, memory in zip(spoil, (512, 512, 7, 30), (1e9, 1e9, 1e9, 1), strict=True):
        requests = [Request(t, once(draft=draft(e)), cap) for t, e, cap in zip(traces, expected, caps, strict=True)]
        assert [
            completion.ids for completion in generate(replace(model, chunk=chunk, memory=memory), requests)
        ] == expected


def test_a_right_draft_takes_few_passes():
    model, trace, passes = tiny.model("llama"), prompts()[0], []
    expected = tiny.greedy(model.hf, trace.prompt_ids, 40)
    with model.blocks[0].attention.register_forward_hook(lambda *_: passes.append(1)):
        (completion,) = generate(model, [Request(trace, once(draft=expected), 40)])
    assert completion.ids == expected
    assert len(passes) == 3  # the prefix, and two windows of draft


@pytest.mark.parametrize("kind", ["mistral", "gpt2", "gptj"])
def test_scripts_write_erase_and_branch(kind):
    model, trace = tiny.model(kind), prompts()[0]

    def script(opening):
        def run(completion):
            completion.write(opening)
            yield Turn(most=4)
            completion.erase(2)
            completion.write([9, 9])
            yield Turn(most=3)

        return run

    openings = [[1, 2, 3, 4, 5], [1, 2], [], [1, 2, 7]]
    for opening, completion in zip(
        openings, generate(model, [Request(trace, script(o), 50) for o in openings]), strict=True
    ):
        middle = [*opening, *tiny.greedy(model.hf, [*trace.prompt_ids, *opening], 2), 9, 9]
        assert completion.ids == middle + tiny.greedy(model.hf, [*trace.prompt_ids, *middle], 3)
        assert completion.forced == [*range(len(opening)), len(opening) + 2, len(opening) + 3]


def test_generation_under_an_edit_is_greedy_under_that_edit():
    model, traces, edits = tiny.model("gemma2"), prompts(), [Edit.skip(1)]
    completions = generate(model, [Request(trace, once(), 10) for trace in traces], edits=edits)
    written = [
        replace(trace, output_ids=tuple(completion.ids)) for trace, completion in zip(traces, completions, strict=True)
    ]
    (best,) = replay(model, written, [Reader("logits", lambda x, _: x.argmax(-1), positions="predicting")], edits)
    assert [reading.values[0].tolist() for reading in best] == [completion.ids for completion in completions]
    assert [completion.ids for completion in completions] != [
        tiny.greedy(model.hf, trace.prompt_ids, 10) for trace in traces
    ]


def test_a_sample_depends_on_its_seed_alone():
    model, sampling = tiny.model("llama"), Sampling(1.0, 0.9, 50)
    requests = [Request(trace, once(), 12, seed) for trace in prompts(3) for seed in (1, 2)]
    together = [completion.ids for completion in generate(model, requests, sampling)]
    drafted = [replace(request, script=once(draft=ids)) for request, ids in zip(requests, together, strict=True)]
    assert [generate(model, [request], sampling)[0].ids for request in drafted] == together
    assert together[0] != together[1]


def test_sampling_follows_the_distribution_that_transformers_would_draw_from():
    logits = expected = torch.randn(1, 30, generator=torch.Generator().manual_seed(0)) * 2
    for warp in (TemperatureLogitsWarper(0.7), TopKLogitsWarper(10), TopPLogitsWarper(0.9)):
        expected = warp(None, expected)
    counts = Counter(Sampling(0.7, 0.9, 10).choose(logits.expand(2000, -1), [i / 2000 for i in range(2000)]).tolist())
    assert [counts[i] / 2000 for i in range(30)] == pytest.approx(expected.softmax(-1)[0].tolist(), abs=1e-3)


def test_it_stops_on_an_end_id_that_only_the_generation_config_names():
    model, trace = tiny.fresh(), prompts()[0]
    expected = tiny.greedy(model.hf, trace.prompt_ids, 3)
    model.hf.generation_config.eos_token_id = [256, expected[-1]]
    (completion,) = generate(model, [Request(trace, once(), 20)])
    assert (completion.ids, completion.stop) == (expected, "end")


def test_the_context_caps_the_output_and_refuses_a_longer_prompt():
    model, trace = tiny.fresh("gpt2", max_position_embeddings=30), prompts()[0]
    (completion,) = generate(model, [Request(trace, once(), 99)])
    assert (len(trace.prompt_ids) + len(completion.ids), completion.stop) == (30, "length")
    with pytest.raises(ProbesError, match=r"context of .* is 30"):
        generate(model, [Request(replace(trace, prompt_ids=(1,) * 30), once(), 5)])


def test_a_real_model_equals_transformers(real):
    head = "Count in words, as far as you can go, and do not stop.\n"
    ids = [real.vocabulary.prompt(head + text, len(head), chat=False) for text in ("one, two,", "ten, eleven, twelve,")]
    draft = real.vocabulary.encode(" three, four, six, seven")
    requests = [Request(Trace(Problem("", ""), prompt_ids=p, start=start), once(draft=draft), 8) for p, start in ids]
    assert [completion.ids for completion in generate(real, requests)] == [
        tiny.greedy(real.hf, p, 8, real.end_ids) for p, _ in ids
    ]


@pytest.mark.parametrize("kind", ["llama", "mistral"])
@pytest.mark.parametrize("worth_copying", [0, 1024])
def test_rows_write_the_same_whether_they_share_the_prefix_or_copy_it(kind, worth_copying, monkeypatch):
    monkeypatch.setattr("probes.engine.runtime.batch._WORTH_COPYING", worth_copying)
    model, traces, caps = tiny.model(kind), prompts()[:4], [1, 30, 6, 12]
    with model.sharing():  # so that the second call gets the prefix that the first one copied
        for _ in range(2):
            completions = generate(
                model, [Request(trace, once(), cap) for trace, cap in zip(traces, caps, strict=True)]
            )
            for trace, cap, completion in zip(traces, caps, completions, strict=True):
                assert completion.ids == tiny.greedy(model.hf, trace.prompt_ids, cap, model.end_ids)


def test_an_echo_goes_further_the_longer_it_has_held_and_the_cheaper_a_guess_is():
    said = list(range(30))
    assert PromptLookup().propose([*said, 99, 10], 20, least_chance=0.06) == (11, 12, 13)
    assert PromptLookup().propose([*said, 99, 10], 20, least_chance=0.5) == ()
    assert PromptLookup().propose([*said, *said[:11]], 20, least_chance=0.5) == (11, 12)
    assert PromptLookup().propose([*said, *said[:11]], 5, least_chance=0.06) == (11, 12, 13, 14, 15)
    assert PromptLookup().propose([*said, 99], 20, least_chance=0.06) == ()


@pytest.mark.parametrize("edits", [[], [Edit.skip(1)]], ids=["plain", "edited"])
def test_waiting_rows_take_the_places_of_those_that_end_and_write_the_same(edits, monkeypatch):
    monkeypatch.setattr("probes.engine.runtime.batch._rows_that_fit", lambda *_: 3)
    model, sampling, passes = tiny.model("llama"), Sampling(1.0), []
    requests = []
    for trace in prompts()[:4]:
        for most in (30, 2, 5):
            requests.append(Request(trace, once(most=most, banned=[256]), 30, seed=len(requests)))
    with model.blocks[0].attention.register_forward_hook(lambda *_: passes.append(1)):
        together = generate(model, requests, sampling, edits, drafts=False)
    assert [one.ids for one in together] == [generate(model, [one], sampling, edits)[0].ids for one in requests]
    assert len(passes) < 90  # four batches in turn would take 120


def test_a_cache_that_has_grown_for_fewer_rows_makes_room_for_more():
    cache = Cache(rows=1, slots=0)
    keys, _ = cache.of(0, 100, *torch.zeros(2, 1, 2, 8))
    keys.normal_()
    cache.make_room(rows=3, longest=20)
    assert cache.layers[0][0].shape == (3, 2, 36, 8)
    assert torch.equal(cache.layers[0][0][0, :, :20], keys[0, :, :20])
