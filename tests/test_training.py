"""Run as a program, this file is one of several processes that train together."""

import copy
import gc
import math
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import releases
import tiny
import torch
import trl
from peft import get_peft_model
from torch.testing import assert_close
from transformers import Trainer, TrainerCallback, set_seed
from trl.trainer.utils import add_fused_lm_head

from probes import Asking, ProbesError, TrainingProbe, TrainingSet, ask, load_model, load_run, make_problems
from probes.analysis import scaling, training
from probes.records import Readings
from probes.training import tuning
from probes.training.data import Lengths
from probes.training.parts import changes_since, lora_config, matched_ranks, responses
from probes.training.passes import PassPlan, plan_passes, shorten_passes
from probes.training.scratch import IGNORED

ASKING = Asking(examples=1, max_tokens=8)
MEASURED = make_problems(depths=[1, 2], n=2)
TAUGHT = make_problems(depths=[1], n=8, seed=1)
SMALL = ["experiment=train", "depths=[1,2]", "n=4", "asking.max_tokens=8", "train.problems=16", "train.batch=8"]
SMALL += ["train.steps=4", "train.every=2", "train.analyses=[depth]"]


class Listener(TrainerCallback):
    def __init__(self):
        self.logs = []

    def on_log(self, args, state, control, logs=None, **_):
        self.logs.append((state.global_step, dict(logs)))


def trained(folder, method, probed, lora=True):
    """With dropout, so that a draw from any generator would show. TRL turns on activation checkpointing."""
    set_seed(0)
    model = tiny.fresh(attention_dropout=0.2)
    data = TrainingSet(model, TAUGHT, apart_from=MEASURED, asking=ASKING)
    listener = Listener()
    arguments = {"output_dir": folder, "max_steps": 5, "per_device_train_batch_size": 4, "learning_rate": 1e-2}
    arguments |= {"use_cpu": True, "bf16": False, "logging_steps": 2, "save_strategy": "no", "disable_tqdm": True}
    shared = {"model": model.hf, "processing_class": model.vocabulary.tokenizer, "callbacks": [listener]}
    shared["peft_config"] = lora_config(matched_ranks(model, "all", 2)) if lora else None
    if method == "grpo":
        config = trl.GRPOConfig(**arguments, num_generations=2, max_completion_length=4)

        def reward(completion_ids, **_):
            return [float(sum(ids) % 3) for ids in completion_ids]

        trainer = trl.GRPOTrainer(**shared, args=config, train_dataset=data.prompts, reward_funcs=reward)
    else:
        trainer = trl.SFTTrainer(**shared, args=trl.SFTConfig(**arguments), train_dataset=data.supervised)
    probe = TrainingProbe(trainer, MEASURED, every=2, asking=ASKING, analyses=["depth", "entropy"], trained_depths=[1])
    if probed:
        trainer.add_callback(probe)
    trainer.train()
    assert model.hf.is_gradient_checkpointing
    return trainer, probe, listener.logs


def assert_training_is_the_same(folder, method, lora):
    plain, _, plain_logs = trained(folder, method, probed=False, lora=lora)
    watched, probe, logs = trained(folder, method, probed=True, lora=lora)
    for (name, expected), got in zip(
        plain.model.state_dict().items(), watched.model.state_dict().values(), strict=True
    ):
        assert torch.equal(expected, got), name

    def own(entries):
        return [(step, entry["loss"], entry.get("reward")) for step, entry in entries if "loss" in entry]

    assert own(logs) == own(plain_logs) != []
    return watched, probe, logs


@pytest.mark.parametrize(("method", "lora"), [("steps", False), ("grpo", True)])
def test_the_callback_leaves_training_bit_for_bit_and_logs_through_the_trainer(tmp_path, method, lora):
    trainer, probe, logs = assert_training_is_the_same(tmp_path, method, lora)
    assert [step for step, entry in logs if "probes/think/accuracy" in entry] == [0, 2, 4, 5]
    last = load_run(probe.out / "step-000005")
    model = load_model(trainer.model, tokenizer=tiny.tokenizer())
    assert [t.output_ids for t in last.traces if t.mode == "think"] == [
        t.output_ids for t in ask(model, MEASURED, asking=ASKING)
    ]
    changes = probe.result().tables["training_changes"].groupby("step")["change"]
    assert (changes.max()[0], changes.min()[5] > 0) == (0, True)
    if lora:
        saved = load_run(probe.result().save(tmp_path / "saved"))
        assert {"reward", "entropy", "limit at a fixed length"} <= set(saved.tables["training"]["measure"])


def test_so_it_does_in_several_processes(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", __file__, tmp_path]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    assert len(list(tmp_path.glob("probes/step-*/run.json"))) == 4


@pytest.mark.parametrize(("kind", "shares_prefix"), [("llama", True), ("gpt2", True), ("granite", False)])
def test_shortened_passes_give_the_logprobs_and_gradients_of_each_row_alone(kind, shares_prefix):
    """Padded on both sides, as GRPO's rows are."""
    rows = [(5, 6, 7, 8, 9, 10, 11), (5, 6, 7, 20, 21, 22), (5, 6, 7, 8, 30, 31, 32, 33)]
    hf = tiny.build(kind)
    expected = []
    for ids in rows:
        logprobs = hf(torch.tensor([ids])).logits[0, -3:-1].log_softmax(-1)
        expected.append(logprobs[[0, 1], ids[-2:]])
    gradients = torch.autograd.grad(torch.cat(expected).sum(), list(hf.parameters()))

    ids = torch.tensor([(0, *rows[0], 0), (*rows[1], 0, 0, 0), (0, *rows[2])])
    is_taught = torch.isin(ids, torch.tensor([row[-2:] for row in rows]))
    sizes = []
    hf.get_input_embeddings().register_forward_hook(lambda _, given, __: sizes.append(given[0].numel()))
    add_fused_lm_head(hf)
    shorten_passes(hf, shares_prefix)
    labels = ids.where(is_taught, IGNORED)
    output = hf(input_ids=ids, attention_mask=(ids > 0).long(), labels=labels, fused_lm_head=True)
    assert sizes == [3 + 4 + 3 + 5 if shares_prefix else ids.numel()]
    assert torch.equal(output.label_mask, is_taught[:, 1:])
    assert_close(output.log_probs[is_taught[:, 1:]], torch.cat(expected), atol=1e-4, rtol=0)
    assert_close(torch.autograd.grad(output.log_probs.sum(), list(hf.parameters())), gradients, atol=1e-3, rtol=1e-3)


def test_a_step_in_little_memory_has_the_gradient_of_a_plain_one(tmp_path):
    def first_step(memory):
        model = replace(tiny.fresh(), memory=memory)
        data = TrainingSet(
            model, TAUGHT + make_problems(depths=[3], n=4), apart_from=MEASURED, asking=Asking(examples=2)
        )
        settings = {"method": "steps", "parts": "all", "rank": 2, "steps": 1, "every": 1, "depths": None, "problems": 8}
        settings |= {"batch": 12, "learning_rate": None, "generations": 2, "shuffle_rewards": False, "scratch": None}
        options = training.TrainOptions(**settings, analyses=[])
        folder = SimpleNamespace(path=tmp_path, progress=lambda *_: None)
        trainer = tuning.make_trainer(model, data, options, folder, seed=0)
        if memory == math.inf:
            model.network.forward = model.network.forward.__wrapped__
        trainer.train()
        logged = trainer.state.log_history[0]
        return trainer.args.gradient_accumulation_steps, [logged["loss"], logged["grad_norm"]]

    passes, plain = first_step(math.inf)
    more_passes, shortened = first_step(2**23)
    assert 1 == passes < more_passes < 12
    assert shortened == pytest.approx(plain, rel=1e-4)


def test_rows_are_joined_only_where_that_is_exact_and_recomputed_only_where_one_would_not_fit():
    lengths = Lengths(longest=40, shared=30, scored=3)
    assert plan_passes(tiny.model("llama"), lengths, 32, on_cuda=False) == PassPlan(32, True, False)
    assert plan_passes(replace(tiny.model("llama"), memory=1), lengths, 32, on_cuda=False) == PassPlan(1, True, True)
    for kind in ("mistral", "lfm2"):  # a sliding window, and a convolution
        assert not plan_passes(tiny.model(kind), lengths, 32, on_cuda=False).shares_prefix


def test_only_the_output_is_taught_and_nothing_that_is_measured():
    model = tiny.model()
    twins = [MEASURED[0].twin, MEASURED[-1].shallower(1)]
    data = TrainingSet(model, [*MEASURED, *twins, *TAUGHT], apart_from=MEASURED, asking=ASKING)
    assert data.problems == TAUGHT
    (worked,) = ask(model, TAUGHT[:1], asking=ASKING, worked=True)
    row = data.supervised[0]
    assert row["input_ids"] == [*worked.ids, 256]
    assert row["labels"] == [IGNORED] * len(worked.prompt_ids) + [*worked.output_ids, 256]
    assert tuple(tiny.tokenizer()(data.prompts[0]["prompt"])["input_ids"]) == worked.prompt_ids
    with pytest.raises(ProbesError, match="also measured on"):
        TrainingSet(model, MEASURED, apart_from=MEASURED)


@pytest.mark.parametrize(
    ("mode", "text", "reward"),
    [
        ("think", "Answer: {gold}<|end_of_text|>", 1),
        ("think", "Answer: {gold}\n\nAnswer: 77\n", 1),  # measuring would have stopped at the first
        ("think", "Answer: 77<|end_of_text|>", 0),
        ("think", "b = 1 + 1 = {gold}", 0),  # cut off
        ("think", "<think>Answer: {gold}<|end_of_text|>", 0),
        ("think", "", 0),
        ("think", "x" * 40 + "Answer: {gold}<|end_of_text|>", 0),  # past its cap
        ("direct", " {gold}\n", 1),
        ("direct", " 77, no, {gold}\n", 0),
    ],
)
def test_the_reward_is_the_verdict_that_measuring_would_give(mode, text, reward):
    model = tiny.model()
    data = TrainingSet(model, TAUGHT, mode, apart_from=MEASURED, asking=Asking(examples=1, max_tokens=40))
    ids = model.vocabulary.encode(text.format(gold=TAUGHT[3].answer))
    assert data.reward(completion_ids=[ids], row=[3], prompts=["unused"]) == [reward]


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_parts_have_matched_parameters_and_only_the_chosen_ones_change(kind):
    counts = {}
    for parts in ("all", "mlp", "attention"):
        model = tiny.fresh(kind)
        before = responses(model)
        tuned = get_peft_model(model.hf, lora_config(matched_ranks(model, parts, 8)))
        free = [weight for weight in tuned.parameters() if weight.requires_grad]
        counts[parts] = sum(map(torch.numel, free))
        for weight in free:
            weight.data += 0.1
        moved = changes_since(before, responses(load_model(tuned, tokenizer=tiny.tokenizer()))).query("change > 0")
        assert set(moved["part"]) == ({"mlp", "attention"} if parts == "all" else {parts})
    assert counts == pytest.approx(dict.fromkeys(counts, counts["all"]), rel=0.01)


def test_a_planted_change_is_found_in_its_layer_at_its_size():
    model = tiny.fresh()
    before = responses(model)
    for weight in model.blocks[1].mlp.parameters():
        weight.data *= 1.25
    moved = changes_since(before, responses(model)).query("change > 0")
    assert moved.values.tolist() == [[1, "mlp", pytest.approx(0.25)]]


@pytest.mark.parametrize("learnt", [0.0, 0.6])
def test_a_gain_at_the_trained_depths_is_not_taken_for_one_past_them(learnt):
    rng = np.random.default_rng(0)
    problems = pd.DataFrame({"mode": "think", "id": range(120), "family": range(120), "depth": [1, 2] * 60})
    rows = problems.merge(pd.DataFrame({"step": [0, 10]}), how="cross").assign(tokens=9, cut_off=False, corrections=0)
    rows["right"] = 1.0 * (rng.random(len(rows)) < 0.2 + learnt * ((rows["step"] == 10) & (rows["depth"] == 1)))
    change = training.ANALYSIS.conclude(Readings({"answers": rows}, {"trained_depths": [1]})).change["think"]
    assert (change["accuracy at the trained depths"].low > 0) == bool(learnt)
    assert change["accuracy past the trained depths"].low < 0 < change["accuracy past the trained depths"].high


@pytest.mark.usefixtures("unrendered")
@pytest.mark.usefixtures("undrawn")
def test_an_interrupted_training_resumes_to_the_same_weights(probes, monkeypatch):
    command = [*SMALL, "train.scratch={layers:1,width:16}"]
    probes(*command, "out=whole")
    steps = []

    def interrupt(self, args, state, control, **_):
        steps.append(state.global_step)
        if steps == [1, 2, 3]:
            raise KeyboardInterrupt

    monkeypatch.setattr(tuning._Progress, "on_step_end", interrupt)
    probes(*command, "out=resumed", code=130)
    with releases.another():
        assert "measured by other code" in probes(*command, "out=resumed", code=1)
    probes(*command, "out=resumed")
    assert steps == [1, 2, 3, 3, 4]
    whole, resumed = (load_run(name).tables["training"].dropna(subset="n") for name in ("whole", "resumed"))
    pd.testing.assert_frame_equal(whole, resumed)
    assert load_model("whole/model").fingerprint == load_model("resumed/model").fingerprint

    # Not even by other code, or where the run was stopped while it drew its report.
    saved = Path("resumed/model/model.safetensors")
    written_at = saved.stat().st_mtime_ns
    Path("resumed/run.json").write_text(
        Path("resumed/run.json").read_text().replace('"complete": true', '"complete": false')
    )
    with releases.another():
        assert "finished already" in probes(*command, "out=resumed")
    assert (steps, saved.stat().st_mtime_ns, load_run("resumed").complete) == ([1, 2, 3, 3, 4], written_at, True)


@pytest.mark.usefixtures("undrawn")
def test_each_job_of_a_sweep_starts_from_the_untrained_weights(probes, tiny_folder):
    settings = [f"model.name={tiny_folder}", "train.rank=null", "train.learning_rate=0.01", "asking.examples=1"]
    probes("-m", *SMALL, *settings, "train.method=answers,grpo", "out=sweep")
    starts = [load_run(path).info["model"]["fingerprint"] for path in Path("sweep").glob("*/steps/step-000000")]
    assert starts == [load_model(tiny_folder).fingerprint] * 2


@pytest.mark.usefixtures("undrawn")
def test_what_is_saved_after_training_on_an_adapter_has_both(probes, tiny_folder):
    command = [*SMALL, f"model.name={tiny_folder}", "asking.examples=1", "train.learning_rate=0.01", "train.every=4"]
    probes(*command, "out=first")
    probes(*command, "model.adapter=first/adapter", "train.parts=mlp", "out=second")
    first = responses(load_model(tiny_folder, adapter="first/adapter"))
    moved = changes_since(first, responses(load_model("second/model")))
    reported = load_run("second").tables["training_changes"].query("step == 4")
    assert moved["change"].tolist() == pytest.approx(reported["change"].tolist(), abs=1e-5)


def test_shuffled_rewards_are_the_same_rewards_in_another_order():
    data = type("Data", (), {"reward": staticmethod(lambda row, **_: list(map(float, row)))})
    state = type("State", (), {"global_step": 3})
    shuffled = tuning._shuffled(data, 0)(trainer_state=state, row=range(16))
    assert shuffled != sorted(shuffled) == list(range(16))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (["train.parts=mlp", "train.rank=null"], "matched through LoRA"),
        (["train.shuffle_rewards=true"], "Only train.method=grpo"),
        (["train.method=grpo", "train.batch=12"], "multiple of train.generations"),
        (["train.analyses=[dept]"], "no analysis 'dept'"),
        (["task=gsm8k"], "generated task"),
    ],
)
def test_bad_settings_are_refused_before_a_model_loads(probes, setting, message):
    assert message in probes("experiment=train", "model.name=./absent", *setting, code=1)


def test_the_callback_needs_the_trainer_s_tokenizer(tmp_path):
    arguments = trl.SFTConfig(tmp_path, use_cpu=True, bf16=False)
    with pytest.raises(ProbesError, match="processing_class"):
        TrainingProbe(Trainer(copy.deepcopy(tiny.build()), arguments), MEASURED)


@pytest.mark.usefixtures("undrawn")
def test_a_looped_model_is_one_block_run_again_and_no_model_is_trained_twice(probes, one_worker):
    small = ["scaling.layers=[1,2]", "scaling.seeds=1", "scaling.steps=80", "scaling.width=16", "depths=[2]", "n=4"]
    command = ["experiment=scaling", "scaling.looped=true", "modes=[direct]", *small, "out=run"]
    probes(*command)
    weights = {path: path.stat().st_mtime_ns for path in Path("run/models").rglob("*.safetensors")}
    with releases.another():
        assert "measured again" in probes(*command)
    assert {path: path.stat().st_mtime_ns for path in weights} == weights
    for name, is_looped in (("passes2", True), ("layers2", False)):
        first, second = load_model(f"run/models/direct-{name}-seed0").hf.transformer.h
        assert all(map(torch.equal, first.parameters(), second.parameters())) == is_looped
    _, stacked, looped = load_run("run").tables["scaling"]["block_parameters"]
    assert stacked == 2 * looped


@pytest.mark.parametrize("follows", ["passes", "parameters"])
def test_the_limit_is_seen_to_follow_what_it_was_planted_to(follows):
    rows = []
    for seed in range(4):
        for layers, looped in [(1, False), (2, False), (4, False), (2, True), (4, True)]:
            limit = 1 + (1 if looped and follows == "parameters" else layers) + seed % 2
            model = {"mode": "direct", "layers": layers, "seed": seed, "looped": looped}
            for depth in range(1, 8):
                cell = {"depth": depth, "right": float(depth <= limit), "width": 8, "block_parameters": 1}
                rows += [model | cell | {"family": f"{depth}-{i}", "gold": str(i)} for i in range(4)]
    found = scaling.ANALYSIS.conclude(Readings({"answers": pd.DataFrame(rows)})).looping["direct"]
    expected = (2, 0) if follows == "passes" else (0, 2)
    assert (found.from_passes.value, found.from_parameters.value) == pytest.approx(expected)


if __name__ == "__main__":
    last_trainer, *_ = assert_training_is_the_same(Path(sys.argv[1]), "steps", lora=True)
    assert last_trainer.accelerator.num_processes == 2
    gc.freeze()  # for a quick exit
