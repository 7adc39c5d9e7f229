"""The GPU's lines of code, run on a pretend one."""

from contextlib import nullcontext
from dataclasses import replace

import pretend
import pytest
import servers
import tiny
import torch
from torch.testing import assert_close
from transformers import Trainer, TrainingArguments

from probes import Asking, Edit, ProbesError, Reader, TrainingProbe, load_model, load_run, make_problems, replay
from probes.engine.generation import generate
from probes.engine.generation.sampling import Sampling
from probes.engine.generation.scripts import Request, Turn
from probes.engine.hooks.hooks import Hooks
from probes.engine.model.forward import unembed
from probes.engine.runtime import passes
from probes.engine.runtime.batch import PackedBatch

pytestmark = pytest.mark.usefixtures("undrawn")

LOGITS = Reader("logits")


@pytest.fixture
def gpu(monkeypatch):
    with pretend.gpu(monkeypatch) as mode:
        yield mode


def on_gpu(kind="llama", dtype=None, **changes):
    return load_model(tiny.build(kind, **changes), tokenizer=tiny.tokenizer(), device="cuda", dtype=dtype)


def written(model, traces, count, sampling=generate.GREEDY, edits=(), banned=()):
    def script(completion):
        yield Turn(banned=banned)

    requests = [Request(replace(t, output_ids=()), script, count, seed=int(t.id)) for t in traces]
    return [
        completion.ids
        for completion in generate.generate(model, requests, sampling, edits, logprobs=True, drafts=False)
    ]


def test_the_pretend_device_fails_where_a_real_one_would(gpu):
    there = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(3)
    with pytest.raises(TypeError, match="numpy"):
        (there * 2)[1:].numpy()
    gpu.reset()
    assert (there[[0, 1]].tolist(), gpu.transfers) == ([1, 1], 2)


@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "gpt_oss", "lfm2"])
def test_the_fused_kernel_gives_the_model_s_own_logits(gpu, kind):
    model, traces = replace(on_gpu(kind), chunk=16, memory=40_000), tiny.traces()
    gpu.reset()
    for trace, reading in zip(traces, replay(model, traces, [LOGITS])[0], strict=True):
        assert_close(reading.values[0], tiny.logits(tiny.build(kind), trace.ids)[trace.start :], atol=3e-4, rtol=1e-4)
    assert bool(gpu.fused) == (kind != "gemma2")  # the kernel can't cap scores


@pytest.mark.parametrize("capability", [7, 8])
def test_long_rows_decode_by_the_kernel_that_splits_keys_where_the_card_has_it(gpu, capability, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _=None: (capability, 5))
    monkeypatch.setattr("probes.engine.runtime.packed._WORTH_SPLITTING", 30)
    model, rows = on_gpu(dtype="float16"), {0: list(range(41)), 1: list(range(50, 98))}
    batch = PackedBatch(model, [0, 1], ())
    with torch.no_grad():
        for tokens in ({row: ids[:-1] for row, ids in rows.items()}, {row: ids[-1:] for row, ids in rows.items()}):
            (planned,) = batch.feed(tokens)
            residual = planned.run(Hooks(model, []))
        logits = unembed(model, residual).cpu()
    assert_close(logits, torch.stack([tiny.logits(tiny.build(), ids)[-1] for ids in rows.values()]), atol=0.03, rtol=0)
    assert gpu.split_keys == (40 if capability == 8 else 0)


def test_a_checkpoint_goes_straight_to_the_device(gpu, tiny_folder, monkeypatch):
    monkeypatch.delattr(torch.nn.Module, "_apply")  # by which a whole model is moved
    model = load_model(tiny_folder)
    assert (model.dtype, model.device) == (torch.bfloat16, pretend.DEVICE)
    assert all(map(pretend.is_there, [*model.hf.parameters(), *model.hf.buffers()]))


def test_a_card_without_bfloat16_is_neither_given_nor_advised_it(gpu, tiny_folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _=None: (7, 5))
    assert load_model(tiny_folder).dtype == torch.float32
    hf = tiny.build()
    hf.lm_head.weight.data *= 1e6
    with pytest.raises(ProbesError, match=r"overflows.*dtype=float32\.$"):
        load_model(hf, tokenizer=tiny.tokenizer(), device="cuda", dtype="float16")

    def full(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.nn.Module, "register_parameter", full)
    with pytest.raises(ProbesError, match="dtype=float16"):
        load_model(tiny_folder)


def test_patterns_are_not_rounded_in_bfloat16(gpu):
    model, trace = on_gpu("gpt2", "bfloat16", initializer_range=0.6), tiny.traces()[0]
    readers = [Reader(site, layers=1, positions="all") for site in ("q", "k", "pattern")]
    (q,), (k,), (pattern,) = replay(model, [trace], readers)
    scores = torch.einsum("qhd,khd->qhk", q.values[0].double(), k.values[0].double()) / 8**0.5
    scores += torch.full((len(trace.ids),) * 2, -torch.inf).triu(1)[:, None]
    assert_close(pattern.values[0], scores.softmax(-1).float(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_no_tensor_outgrows_the_memory_budget_on_a_long_trace(gpu, kind):
    model = replace(on_gpu(kind), memory=2**22, chunk=1024)
    trace = tiny.traces()[0].with_output(list(range(250)) * 8)
    gpu.reset()
    replay(model, [trace], [Reader("resid_post", layers=0, positions=[-1])])
    assert gpu.largest <= model.attention_bytes  # all its scores would be 64 MB


@pytest.mark.parametrize("steers", [False, True])
def test_a_step_makes_a_handful_of_transfers_whatever_the_rows_and_layers(gpu, steers):
    direction = torch.ones(32)
    edits = [Edit("resid_post", lambda x, _: x + direction)] if steers else []

    def in_ten_steps(rows, layers):
        model = on_gpu(num_hidden_layers=layers, dtype="bfloat16")
        counts = []
        for count in (2, 12):
            gpu.reset()
            written(model, tiny.traces(rows + 1)[:rows], count, Sampling(0.6, 0.95, 20), edits, banned=[256])
            counts.append(gpu.transfers)
        return counts[1] - counts[0]

    assert in_ten_steps(2, 2) == in_ten_steps(9, 5) <= 70 + 10 * steers  # one more saves what the edit gave


def test_samples_are_those_of_the_cpu_and_of_any_batch(gpu, monkeypatch):
    sampling, traces = Sampling(0.8, 0.9), tiny.traces()
    together = written(on_gpu(), traces, 8, sampling)
    assert together == [written(on_gpu(), [trace], 8, sampling)[0] for trace in traces]
    assert together == written(tiny.fresh(), traces, 8, sampling)


def test_a_reading_can_be_handed_to_an_edit(gpu):
    traces = tiny.traces()

    def steered(model):
        (readings,) = replay(model, traces, [Reader("resid_post", layers=1)])
        direction = readings[0].values[0].mean(0)
        edit = Edit("resid_post", lambda x, _: x - (x @ direction)[:, None] * direction / 100, layers=1)
        return replay(model, traces, [LOGITS], [edit])[0][0].values

    assert_close(steered(on_gpu()), steered(tiny.fresh()), atol=3e-4, rtol=1e-4)
    assert steered(on_gpu(dtype="bfloat16")).isfinite().all()


SMALL = ["asking.examples=1", "asking.max_tokens=24", "depths=[1,2]", "n=4"]


@pytest.mark.parametrize(
    "settings",
    [
        ["experiment=depth", "depth.wordings=1"],
        ["experiment=heads", "heads.causal_n=4", "heads.top=1"],
        ["experiment=layers", "layers.causal_n=4"],
        ["experiment=hops", "hops.causal_n=4", "n=20"],
        ["experiment=entropy", "entropy.unit=sentence"],
        ["experiment=faithfulness", "faithfulness.causal_n=4", "faithfulness.resamples=2"],
        ["experiment=budget", "budget.budgets=[0,8]", "asking.max_tokens=null"],
        ["experiment=strategies", "modes=[think,vote,tree,tools]", "n=2", "strategies.timed_n=1"],
        ["experiment=capture"],
        ["experiment=exit"],
    ],
    ids=lambda settings: settings[0],
)
def test_every_experiment_in_bfloat16_writes_tokens_that_the_cpu_finds_likely(gpu, probes, tiny_folder, settings):
    probes(f"model.name={tiny_folder}", "model.device=cuda", *SMALL, *settings, "out=run")
    run = load_run("run")
    assert (run.info["model"]["device"], run.info["model"]["dtype"], gpu.fused > 0) == ("cuda:0", "bfloat16", True)
    for trace in [trace for trace in run.traces if trace.mode == "think" and not trace.forced][:1]:
        logprobs = tiny.logits(tiny.build(), trace.ids)[len(trace.prompt_ids) - 1 : -1].log_softmax(-1)
        shortfall = logprobs.amax(-1) - logprobs[range(len(logprobs)), trace.output_ids]
        assert shortfall.max() < 0.3


@pytest.mark.parametrize("experiment", ["heads", "layers"])
def test_the_stages_that_need_a_model_to_succeed_run_too(gpu, probes, planted_folder, experiment):
    lookup = [f"--config-dir={planted_folder}/conf", f"model.name={planted_folder}", "task=lookup", "modes=[direct]"]
    probes(*lookup, "model.device=cuda", f"experiment={experiment}", "n=24", f"{experiment}.causal_n=6", "out=run")
    assert {"patching", "residual_patching"} & set(load_run("run").tables)


def test_a_server_is_checked_against_a_model_on_the_device(gpu, probes, tiny_folder):
    with servers.mock(tiny.build()) as mock:
        served = [f"model.name={tiny_folder}", "model.device=cuda", f"model.server={mock.url}"]
        probes("experiment=write", *served, *SMALL, "modes=[vote]", "n=1", "asking.max_tokens=8", "out=run")
    model = load_run("run").info["model"]
    assert (model["device"], model["server"]["agreement"]["same"] > 0.8) == ("cuda:0", True)


def test_the_training_callback_measures_a_model_on_the_device(gpu, tmp_path, monkeypatch):
    """The trainer's own steps can't run here, since gradients pass no tags on."""
    monkeypatch.setattr(torch.random, "fork_rng", lambda **_: nullcontext())
    hf = tiny.build()
    trainer = Trainer(hf, TrainingArguments(tmp_path, use_cpu=True), processing_class=tiny.tokenizer())
    hf.to("cuda", torch.bfloat16)
    asking = Asking(examples=1, max_tokens=8)
    probe = TrainingProbe(trainer, make_problems(depths=[1, 2], n=2), analyses=["depth", "entropy"], asking=asking)
    probe.on_train_begin(trainer.args, trainer.state, trainer.control)
    assert probe.result().origin["model"]["device"] == "cuda:0"
    assert gpu.fused > 0


@pytest.mark.parametrize("kind", ["llama", "lfm2"])
@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_running_out_of_memory_halves_the_batch_on_both_paths(monkeypatch, kind, error):
    model, traces, run = tiny.model(kind), tiny.traces(9), passes.Pass.run
    expected = written(model, traces, 5)
    most = 2

    def cramped(self, *args, **options):
        if len(self.segments) > most:
            raise error
        return run(self, *args, **options)

    monkeypatch.setattr(passes.Pass, "run", cramped)
    assert written(model, traces, 5) == expected
    most = 0
    with pytest.raises(ProbesError, match=r"does not fit.*model.chunk"):
        replay(model, traces, [LOGITS])


def test_weights_that_do_not_fit_say_what_to_set(monkeypatch, tiny_folder):
    def full(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.nn.Module, "register_parameter", full)
    with pytest.raises(ProbesError, match="device_map=auto"):
        load_model(tiny_folder)


def test_offloaded_weights_are_in_the_fingerprint(tiny_folder, tmp_path):
    from transformers import AutoModelForCausalLM

    where = {"model.embed_tokens": "cpu", "model.norm": "cpu", "model.rotary_emb": "cpu", "lm_head": "cpu"}
    where |= {"model.layers.0": "cpu", "model.layers.1": "disk", "model.layers.2": "cpu"}
    hf = AutoModelForCausalLM.from_pretrained(tiny_folder, device_map=where, offload_folder=tmp_path)
    offloaded = load_model(hf, tokenizer=tiny.tokenizer())
    assert hf.model.layers[1].mlp.up_proj.weight.is_meta
    assert offloaded.fingerprint == load_model(tiny_folder).fingerprint
