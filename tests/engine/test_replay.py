import copy
import random
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

from probes.engine.hooks.edits import Edit
from probes.engine.hooks.hooks import Hooks
from probes.engine.hooks.readers import Reader
from probes.engine.model.forward import unembed
from probes.engine.model.sites import EDITABLE
from probes.engine.runtime import batch
from probes.engine.runtime.replay import attribute, replay, sweep
from probes.engine.runtime.score import Branch, Candidate, score
from probes.records import ProbesError

EVERY = [*tiny.PACKED, *tiny.OTHERS]
LOGITS = Reader("logits")


def close(got, expected):
    assert_close(got, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", tiny.PACKED)
def test_common_architectures_take_the_packed_path(kind):
    assert tiny.model(kind).packed_up_to == float("inf")


@pytest.mark.parametrize("kind", EVERY)
@pytest.mark.parametrize(("chunk", "memory"), [(512, 1e9), (5, 1e9), (24, 1)])
def test_logits_equal_transformers_whatever_the_batch_and_chunk(kind, chunk, memory):
    model, traces = replace(tiny.model(kind), chunk=chunk, memory=memory), tiny.traces()
    for trace, reading in zip(traces, replay(model, traces, [LOGITS])[0], strict=True):
        close(reading.values[0], tiny.logits(model.hf, trace.ids)[trace.start :])


@pytest.mark.parametrize("kind", EVERY)
@pytest.mark.parametrize("positions", ["all", "output"])
def test_patterns_equal_transformers(kind, positions):
    model, traces = replace(tiny.model(kind), chunk=9), tiny.traces()
    for trace, reading in zip(traces, replay(model, traces, [Reader("pattern", positions=positions)])[0], strict=True):
        attentions = model.hf(torch.tensor([trace.ids]), output_attentions=True).attentions
        expected = torch.cat([weights for weights in attentions if weights is not None])
        close(reading.values, expected.transpose(1, 2)[:, reading.positions])


def plain_edit(model, trace, layer, change):
    def hook(_, args, out):
        x = (out if isinstance(out, torch.Tensor) else out[0]).clone()
        x[:, trace.start :] = change(args[0], x)[:, trace.start :]
        return x if isinstance(out, torch.Tensor) else (x, *out[1:])

    with model.blocks[layer].module.register_forward_hook(hook):
        return tiny.logits(model.hf, trace.ids)[trace.start :]


@pytest.mark.parametrize("kind", EVERY)
@pytest.mark.parametrize("chunk", [512, 6])
def test_a_resumed_sweep_equals_full_forward_passes(kind, chunk):
    model, traces = replace(tiny.model(kind), chunk=chunk), tiny.traces()
    cases = [(layer, Edit.skip(layer), lambda before, _: before) for layer in (2, 0, 1)]
    cases += [(1, Edit.scale("resid_post", 0.5, layers=1), lambda _, after: after / 2)]
    *found, clean = sweep(model, traces, LOGITS, [*([edit] for _, edit, _ in cases), []])
    for (layer, edit, change), values in zip(cases, found, strict=True):
        (replayed,) = replay(model, traces, [LOGITS], [edit])
        for row, trace in enumerate(traces):
            expected = plain_edit(model, trace, layer, change)
            close(values[row][0], expected)
            close(replayed[row].values[0], expected)
            close(clean[row][0], tiny.logits(model.hf, trace.ids)[trace.start :])
            assert not torch.allclose(values[row], clean[row], atol=1e-2)


@pytest.mark.parametrize("kind", [*tiny.PACKED, "granite", "olmo2", "bloom"])
def test_a_block_adds_just_its_attention_and_mlp(kind):
    model, traces = tiny.model(kind), tiny.traces()
    both = [Edit.ablate("attn_out", layers=1), Edit.scale("mlp_out", 0, layers=1)]
    for ablated, skipped in zip(*sweep(model, traces, LOGITS, [both, [Edit.skip(1)]]), strict=True):
        close(ablated, skipped)


def test_ablating_a_head_equals_zeroing_its_output_weights_under_grouped_queries():
    model, trace = tiny.model("llama"), tiny.traces()[0]
    cut = copy.deepcopy(model.hf)
    cut.model.layers[1].self_attn.o_proj.weight.data[:, 16:24] = 0
    with torch.no_grad():  # edits begin where the problem does
        past = model.hf(torch.tensor([trace.ids[: trace.start]])).past_key_values
        expected = cut(torch.tensor([trace.ids[trace.start :]]), past_key_values=past).logits
    close(replay(model, [trace], [LOGITS], [Edit.ablate("z", layers=1, heads=2)])[0][0].values, expected)


def test_patching_a_run_with_itself_changes_nothing_and_with_another_gives_that_one():
    model, trace = tiny.model("gpt2"), tiny.traces()[0]
    other = replace(trace, output_ids=trace.output_ids[::-1])
    residuals, logits = replay(model, [trace, other], [Reader("resid_post", layers=1), LOGITS])
    (patched,) = replay(model, [trace, trace], [LOGITS], [Edit.patch("resid_post", residuals, layers=1)])
    for got, expected in zip(patched, logits, strict=True):
        close(got.values, expected.values)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss", "gptj"])
def test_gradients_predict_a_small_real_edit(kind):
    model, traces = tiny.model(kind), tiny.traces()
    metric = Reader("logits", lambda x, _: x.log_softmax(-1)[:, 7], positions="output")
    predicted = attribute(model, traces, metric, "z", lambda z, gradient, _: (z * gradient).sum(-1))
    up, down = sweep(model, traces, metric, [[Edit.scale("z", 1 + e, layers=0, heads=1)] for e in (1e-3, -1e-3)])
    for row in range(len(traces)):
        assert_close(predicted[row][0, :, 1].sum(), (up[row] - down[row]).sum() / 2e-3, atol=0.03, rtol=0.02)
    assert all(weight.requires_grad and weight.grad is None for weight in model.hf.parameters())


@pytest.mark.parametrize("kind", [*tiny.PACKED, "gptj", "qwen3_5_text"])
@pytest.mark.parametrize(("rows", "every"), [(5, 5), (8, 99)], ids=["many branches", "many rows"])
def test_branches_equal_running_each_prefix(kind, rows, every):
    model, traces = replace(tiny.model(kind), chunk=16), tiny.traces(rows)
    answers = [
        Candidate((5,)),
        Candidate((6,), np.array([7, 8])),
        Candidate((6, 7)),
        Candidate((6, 8)),
        Candidate((9, 1, 2)),
    ]
    branches = [
        [Branch(cut, (3, 4)[: cut % 3], answers) for cut in range(len(t.prompt_ids), len(t.ids), every)] for t in traces
    ]
    for trace, own, found in zip(traces, branches, score(model, traces, branches), strict=True):
        for (cut, lead, _), got in zip(own, found, strict=True):
            for (ids, followers), value in zip(answers, got, strict=True):
                logprobs = tiny.logits(model.hf, trace.ids[:cut] + lead + ids).log_softmax(-1)[-len(ids) - 1 :]
                stops = 0 if followers is None else logprobs[-1, followers].logsumexp(0)
                assert value == pytest.approx(float(logprobs[range(len(ids)), ids].sum() + stops), abs=1e-3)


def alike_traces():
    """After their prefix they part at different tokens, and two are the very same."""
    first, *_ = tiny.traces()
    stem = (*first.ids, 1, 2, 3, 4, 5, 6)
    rows = [stem, stem, (*stem[:14], 7, *stem[15:]), (*stem[:17], 8, 9), (*stem[:14], 7, 7, 7)]
    return [replace(first, id=str(i), prompt_ids=ids[:13], output_ids=ids[13:]) for i, ids in enumerate(rows)]


@pytest.mark.parametrize("kind", [*tiny.PACKED, "gemma4_text"])
def test_tokens_that_rows_have_in_common_are_computed_once(kind):
    model, traces, seen = tiny.model(kind), alike_traces(), []
    with model.blocks[0].attention.register_forward_hook(lambda _, __, out: seen.append(out[0].shape[1])):
        (readings,) = replay(model, traces, [LOGITS])
    assert sum(seen) == len({trace.ids[:end] for trace in traces for end in range(1, len(trace.ids) + 1)})
    for trace, reading in zip(traces, readings, strict=True):
        close(reading.values[0], tiny.logits(model.hf, trace.ids)[trace.start :])


def test_equal_rows_are_still_edited_apart():
    model, traces = tiny.model(), alike_traces()
    by_row = Edit("mlp_out", lambda x, where: x * int(where.trace.id), layers=0)
    variants = [[], [by_row], [Edit.skip(1)]]
    for standing in (model, model.edited([by_row])):
        for edits, values in zip(variants, sweep(standing, traces, LOGITS, variants), strict=True):
            for trace, got in zip(traces, values, strict=True):
                close(got, replay(standing, [trace], [LOGITS], edits)[0][0].values)


def test_the_shared_prefix_is_computed_once_and_nothing_is_left_on_the_model():
    model, traces, seen = tiny.fresh(), tiny.traces()[:4], []
    with model.blocks[0].attention.register_forward_hook(lambda _, __, out: seen.append(out[0].shape[1])):
        replay(model, traces, [LOGITS, Reader("pattern")], [Edit.skip(1)])
    assert sum(seen) == 11 + sum(len(trace.ids) - 11 for trace in traces)
    assert model.prefixes is None
    assert model.config._attn_implementation == "eager"
    assert not any(m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in model.hf.modules())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ([Reader("residual")], []), "no site 'residual'"),
        (lambda: ([Reader("z", layers=3)], []), "layers 0 to 2"),
        (lambda: ([Reader("logits", layers=1)], []), "only after the last layer"),
        (lambda: ([Reader("z", positions=[999])], []), "has positions 0 to"),
        (lambda: ([Reader("z", lambda x, _: x.sum())], []), "one entry a position"),
        (lambda: ([LOGITS], [Edit.ablate("z", heads=4)]), "heads 0 to 3"),
        (lambda: ([LOGITS], [Edit.ablate("attn_out", heads=0)]), "at the site 'z'"),
        (lambda: ([LOGITS], [Edit("z", lambda x, _: x[0])]), "shape"),
        (lambda: ([LOGITS], [Edit.scale("z", float("nan"))]), "not finite in torch.float32"),
    ],
)
def test_bad_readers_and_edits_are_explained(make, message):
    with pytest.raises(ProbesError, match=message):
        replay(tiny.model("llama"), tiny.traces(), *make())


def test_ids_that_do_not_spell_the_text_are_refused():
    with pytest.raises(ProbesError, match="another tokenizer"):
        replay(tiny.model("llama"), [replace(tiny.traces()[0], text="7")], [LOGITS])


def test_a_real_model_equals_transformers(real):
    traces = tiny.traces(3)
    for trace, reading in zip(traces, replay(replace(real, chunk=16), traces, [LOGITS])[0], strict=True):
        assert_close(reading.values[0], tiny.logits(real.hf, trace.ids)[trace.start :], atol=1e-3, rtol=0)


def test_a_wide_pass_of_short_rows_equals_transformers():
    model = replace(tiny.model("llama"), chunk=16)
    rows = {row: [row + 1, 7, row + 2, 9] for row in range(20)}
    passes = list(batch.PackedBatch(model, list(rows), ()).feed(rows, last=True))
    assert [len(planned.ids[0]) for planned in passes] == [64, 16]
    with torch.no_grad():
        found = unembed(model, torch.cat([planned.run(Hooks(model, [])) for planned in passes]))
    expected = torch.cat([tiny.logits(model.hf, ids) for ids in rows.values()])
    assert_close(found, expected, atol=1e-4, rtol=0)


def long_traces():
    """Ragged, and long enough for several blocks of queries."""
    rng = random.Random(0)
    return [t.with_output([rng.randrange(256) for _ in range(700 - 150 * i)]) for i, t in enumerate(tiny.traces(3))]


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss"])
@pytest.mark.parametrize(("chunk", "memory"), [(300, 1e9), (2048, 1e9), (300, 4e5)])
def test_long_rows_equal_transformers_in_blocks_of_queries_and_with_settled_keys_apart(kind, chunk, memory):
    model, traces = replace(tiny.model(kind), chunk=chunk, memory=memory), long_traces()
    for trace, reading in zip(traces, replay(model, traces, [LOGITS])[0], strict=True):
        assert_close(reading.values[0], tiny.logits(model.hf, trace.ids)[trace.start :], atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", [*tiny.PACKED, "granite", "olmo2", "gemma4_text"])
def test_the_last_mlp_runs_only_where_logits_are_read(kind, monkeypatch):
    monkeypatch.setattr("probes.engine.runtime.passes._WORTH_TRIMMING", 4)
    model, traces, seen = tiny.model(kind), alike_traces(), []
    at_the_end = Reader("logits", positions=[-1])
    last_mlp_s_first_part = next(model.blocks[-1].mlp.children())
    with last_mlp_s_first_part.register_forward_pre_hook(lambda _, args: seen.append(args[0].numel() // model.width)):
        (readings,) = replay(model, traces, [at_the_end])
    assert 0 < sum(seen) <= len(traces) + 1  # one is the prefix's

    unedited, skipped = sweep(model, traces, at_the_end, [[], [Edit.skip(0)]])
    _, of_mlp = replay(model, traces, [at_the_end, Reader("mlp_out", layers=-1)])
    for row, trace in enumerate(traces):
        expected = tiny.logits(model.hf, trace.ids)[-1:]
        close(readings[row].values[0], expected)
        close(unedited[row][0], expected)
        close(skipped[row][0], plain_edit(model, trace, 0, lambda before, _: before)[-1:])
        assert of_mlp[row].values[0].norm(dim=-1).min() > 0


@pytest.mark.parametrize("kind", [*tiny.PACKED, "granite", "olmo2", "gemma4_text"])
def test_a_sweep_s_mlps_skip_the_tokens_before_an_edit_and_give_a_whole_pass_s_logits(kind, monkeypatch):
    monkeypatch.setattr("probes.engine.runtime.passes._WORTH_TRIMMING", 4)
    model, traces, seen = tiny.model(kind), alike_traces(), []
    late = {"layers": 0, "positions": lambda trace: [len(trace.ids) - 3]}
    sites = [site for site in EDITABLE if model.blocks[0].has(site) and (site != "v" or site in model.blocks[0].ports)]
    variants = [[Edit.scale(site, 0.3, **late)] for site in sites]
    variants += [[Edit.skip(1, positions=[-2]), Edit.scale("z", 3, **late)], [Edit.knock_out([1, 2], **late)]]
    *found, unedited = sweep(model, traces, LOGITS, [*variants, []])
    for edits, values in zip(variants, found, strict=True):
        (whole,) = replay(model, traces, [LOGITS], edits)
        for row in range(len(traces)):
            close(values[row], whole[row].values)
            assert not torch.equal(values[row], unedited[row])

    def tokens_through_an_mlp(variants):
        seen.clear()
        first_part = next(model.blocks[1].mlp.children())
        with first_part.register_forward_pre_hook(lambda _, args: seen.append(args[0].numel() // model.width)):
            sweep(model, traces, LOGITS, variants)
        return sum(seen)

    assert tokens_through_an_mlp(variants[:1]) - tokens_through_an_mlp([[]]) == 3 * len(traces)


@pytest.mark.parametrize("kind", EVERY)
def test_a_reader_of_every_pattern_leaves_the_logits_as_they_were_even_if_it_spoils_its_own(kind):
    model, traces = replace(tiny.model(kind), chunk=9), tiny.traces()
    spoiling = Reader("pattern", lambda pattern, _: pattern.zero_().sum(-1), positions="all")
    for trace, reading in zip(traces, replay(model, traces, [spoiling, LOGITS])[1], strict=True):
        close(reading.values[0], tiny.logits(model.hf, trace.ids)[trace.start :])


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_settled_keys_are_those_that_every_row_of_the_pass_has(kind):
    model, traces = replace(tiny.model(kind), chunk=2048), long_traces()
    rows = batch.PackedBatch(model, [0, 1, 2], traces[0].ids[:3])
    ids = [traces[0].ids[:3] + trace.ids[3:] for trace in traces]
    with torch.no_grad():
        for planned in rows.feed({0: ids[0][3:400], 1: ids[1][3:320], 2: ids[2][3:350]}):
            planned.run(Hooks(model, []))
        (planned,) = rows.feed({0: ids[0][400:656], 2: ids[2][350:353]})
        found = unembed(model, planned.run(Hooks(model, [])))
    expected = [tiny.logits(model.hf, ids[0][:656])[400:], tiny.logits(model.hf, ids[2][:353])[350:]]
    assert_close(found, torch.cat(expected), atol=1e-3, rtol=0)


def test_the_last_mlp_may_write_in_another_type_than_it_reads():
    model, trace = tiny.model("gpt2"), long_traces()[2]
    with torch.autocast("cpu", torch.bfloat16):
        ((trimmed,),) = replay(model, [trace], [Reader("logits", positions=[-1])])
        ((whole,),) = replay(replace(model, can_trim=False), [trace], [Reader("logits", positions=[-1])])
    assert_close(trimmed.values, whole.values, atol=0.1, rtol=0)
