"""Removing blocks, rounding matrices and saving, each against plain `transformers`, `gguf` or llama.cpp."""

import copy
import shutil
import subprocess
from dataclasses import replace

import gguf
import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from benchmarks import llama
from probes import Asking, Edit, ProbesError, Reader, ask, load_model, make_problems, replay
from probes.analysis.layers.export import tensor_types
from probes.engine.model import checkpoint
from probes.engine.model.compact import CompactWeight, values_of
from probes.engine.model.rounding import RoundedLinear
from probes.methods.divergence import Divergence, SavedPass, rounding_attribution
from probes.records.formats import WEIGHT_FORMATS

QUANTIZE = llama.SERVER.with_name("llama-quantize")
FAMILIES = [kind for kind in tiny.PACKED | tiny.OTHERS if kind != "gemma4_text"]


def bypassed(hf, blocks, ids):
    """The whole model's logits, with these blocks' input handed on."""

    def hand_on(_, args, kwargs, output):
        entering = args[0] if args else kwargs["hidden_states"]
        return entering if torch.is_tensor(output) else (entering, *output[1:])

    handles = [block.module.register_forward_hook(hand_on, with_kwargs=True) for block in blocks]
    logits = tiny.logits(hf, ids)
    for handle in handles:
        handle.remove()
    return logits


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_model_without_a_block_replays_writes_and_saves_as_the_block_s_bypass(kind, tmp_path):
    model = tiny.model(kind)
    smaller = model.without([0])
    traces = tiny.traces(2)
    before = tiny.logits(model.hf, traces[0].ids)
    (readings,) = replay(smaller, traces, [Reader("logits", positions="all")])
    loaded = AutoModelForCausalLM.from_pretrained(smaller.save(tmp_path / "new"), attn_implementation="eager")
    for trace, reading in zip(traces, readings, strict=True):
        expected = bypassed(model.hf, model.blocks[:1], trace.ids)
        assert_close(reading.values[0], expected, atol=1e-3, rtol=0)
        assert_close(tiny.logits(loaded, trace.ids), expected, atol=1e-3, rtol=0)
    (written,) = ask(smaller, make_problems(depths=[1], n=1), asking=Asking(examples=0, max_tokens=3))
    assert list(written.output_ids) == tiny.greedy(loaded, written.prompt_ids, 3, model.end_ids)
    assert written.edits == ("without layers [0]",)
    assert {id(weight) for weight in smaller.network.parameters()} < {id(weight) for weight in model.hf.parameters()}
    assert (model.n_layers, smaller.n_layers, smaller.fingerprint == model.fingerprint) == (3, 2, False)
    assert torch.equal(tiny.logits(model.hf, traces[0].ids), before)


def test_layers_with_no_rotation_are_kept_in_step(tmp_path, monkeypatch):
    monkeypatch.setitem(tiny.OTHERS, "smollm3", tiny.PACKED["qwen2"] | {"no_rope_layers": [1, 0, 1]})
    monkeypatch.setattr(checkpoint, "_SHARD_BYTES", 20_000)
    model = tiny.fresh("smollm3")
    loaded = AutoModelForCausalLM.from_pretrained(model.without(0).save(tmp_path))
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert loaded.config.no_rope_layers == [0, 1]
    ids = tiny.traces()[0].ids
    assert_close(tiny.logits(loaded, ids), bypassed(model.hf, model.blocks[:1], ids), atol=1e-3, rtol=0)


def test_what_can_t_be_done_is_refused(tmp_path, monkeypatch):
    model = tiny.model("llama")
    by_number = tiny.fresh("gpt2", scale_attn_by_inverse_layer_idx=True)
    for call, said in [
        (lambda: tiny.model("gemma4_text").without([0]), "can't be removed"),
        (lambda: by_number.without([0]), "can't be removed"),
        (lambda: model.without([3]), "layers 0 to 2"),
        (lambda: model.without([0, 1, 2]), "no attention"),
        (lambda: model.edited([Edit.skip(1)]).without([0]), "no edits"),
        (lambda: model.quantized("Q4"), "no format 'Q4'"),
        (lambda: model.quantized("Q4_K"), "divide by 256"),
        (lambda: model.quantized({7: "Q4_0"}), "names no matrix"),
    ]:
        with pytest.raises(ProbesError, match=said):
            call()
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ProbesError, match="never written over"):
        model.save(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    with pytest.raises(ProbesError, match="Make room"):
        model.save(tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_real_model_is_saved_in_16_bits_and_its_weights_are_never_widened(tmp_path):
    model = load_model(tiny.REAL)
    compact = [weight for weight in model.network.parameters() if isinstance(weight, CompactWeight)]
    smaller = model.without([11])
    loaded = AutoModelForCausalLM.from_pretrained(smaller.save(tmp_path))
    assert all(isinstance(weight, CompactWeight) for weight in compact)
    assert (tmp_path / "model.safetensors").stat().st_size < 2.01 * smaller.network.num_parameters()
    ids = tiny.traces()[0].ids
    assert_close(tiny.logits(loaded, ids), tiny.logits(smaller.network, ids), atol=1e-3, rtol=0)


def by_gguf(matrix, name):
    kind = gguf.GGMLQuantizationType[name]
    return torch.tensor(gguf.dequantize(gguf.quantize(matrix.detach().numpy(), kind), kind))


@pytest.mark.parametrize("name", WEIGHT_FORMATS)
def test_rounding_has_the_size_and_error_that_are_tabled(name):
    torch.manual_seed(0)
    layer = torch.nn.Linear(512, 128)
    layer.weight.data.normal_()[0] = 0
    rounded = RoundedLinear(layer, name).weight
    weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    assert WEIGHT_FORMATS[name][:2] == (8 * size / weights, weights)
    assert (rounded - layer.weight).square().mean().item() == pytest.approx(WEIGHT_FORMATS[name].error, rel=0.12)
    if name.endswith("_0"):
        assert torch.equal(rounded, by_gguf(layer.weight, name))


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_quantised_model_equals_one_whose_weights_gguf_has_rounded(kind, tmp_path):
    model = tiny.model(kind)
    rounded = model.quantized({"attention": "Q8_0", (1, "attention"): "q4_0"})
    twin = copy.deepcopy(model.hf)
    for matrix in model.matrices:
        weight = twin.get_submodule(matrix.name).weight.data
        weight = weight.T if kind == "gpt2" else weight
        if matrix.component == "attention":
            weight[:] = by_gguf(weight.contiguous(), "Q4_0" if matrix.layer == 1 else "Q8_0")
    assert rounded.n_parameters == model.n_parameters
    trace = tiny.traces()[0]
    expected = tiny.logits(twin, trace.ids)
    ((reading,),) = replay(rounded, [trace], [Reader("logits", positions="all")])
    assert_close(reading.values[0], expected, atol=1e-3, rtol=0)
    assert (expected - tiny.logits(model.hf, trace.ids)).abs().max() > 0.01
    saved = AutoModelForCausalLM.from_pretrained(rounded.without(2).save(tmp_path))
    assert_close(tiny.logits(saved, trace.ids), tiny.logits(rounded.without(2).network, trace.ids), atol=1e-3, rtol=0)


def test_llama_quantize_follows_a_recipe_to_our_error(tmp_path):
    if not QUANTIZE.exists():
        pytest.skip("llama-quantize is not installed")
    shape = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_key_value_heads": 1}
    hf = tiny.build(num_hidden_layers=1, tie_word_embeddings=True, **shape)
    model = load_model(hf, tokenizer=tiny.tokenizer())
    recipe = dict(
        zip(
            [matrix.name for matrix in model.matrices],
            ["Q5_0", "Q8_0", "Q3_K", "IQ4_XS", "Q6_K", "Q5_K", "Q4_K"],
            strict=True,
        )
    )
    (tmp_path / "types.txt").write_text("".join(tensor_types(recipe, model)))
    llama.write_gguf(model, tmp_path / "whole.gguf")
    command = [QUANTIZE, "--tensor-type-file", "types.txt", "whole.gguf", "small.gguf", "Q4_K_M"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    whole, small = ({t.name: t for t in gguf.GGUFReader(tmp_path / f"{n}.gguf").tensors} for n in ("whole", "small"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    rounded = model.quantized(recipe)
    for module, name in recipe.items():
        tensor = small[f"{names.get_name(module)}.weight"]
        theirs = np.square(gguf.dequantize(tensor.data, tensor.tensor_type) - whole[tensor.name].data).mean()
        ours = (rounded.network.get_submodule(module).weight - values_of(hf.get_submodule(module).weight)).square()
        assert (tensor.tensor_type.name, ours.mean().item()) == (name, pytest.approx(theirs, rel=0.12))


@pytest.mark.parametrize(("kind", "chunk"), [("llama", 512), ("mistral", 8), ("qwen3_5_text", 512)])
def test_a_divergence_that_resumes_equals_two_plain_passes(kind, chunk):
    model = replace(tiny.model(kind), chunk=chunk)
    traces = tiny.traces()
    divergence = Divergence(model, traces)
    last_gone = model.without([2])
    cases = [
        (last_gone, 2, None),
        (model.quantized({1: "Q4_0"}), 1, None),
        (model.without([0, 2]), 0, SavedPass(last_gone, traces)),
        (last_gone.quantized({1: "Q4_0"}), 1, SavedPass(last_gone, traces)),
    ]
    for changed, layer, like in cases:
        kls = []
        entropies = []
        for trace in traces:
            read = slice(len(trace.prompt_ids) - 1, -1)
            p, q = (tiny.logits(one.network, trace.ids)[read].log_softmax(-1) for one in (model, changed))
            kls.append((p.exp() * (p - q)).sum(-1))
            entropies.append(-(p.exp() * p).sum(-1))
        found = divergence.of(changed, layer, like)
        bar = torch.cat(entropies).quantile(0.8) - 1e-5
        np.testing.assert_allclose(found.kl, [kl.mean() for kl in kls], rtol=2e-3)
        unsure = [kl[entropy >= bar].mean() for kl, entropy in zip(kls, entropies, strict=True)]
        np.testing.assert_allclose(found.high_entropy_kl, unsure, rtol=2e-3)


def test_the_attribution_of_rounding_follows_the_real_kl():
    model = tiny.fresh(intermediate_size=64)
    traces = tiny.traces(24)
    divergence = Divergence(model, traces)
    attributed = rounding_attribution(model, traces)
    real = [divergence.of(model.quantized({name: "Q4_0"})).kl.mean() for name in attributed]
    assert np.corrcoef(np.log(real), np.log(list(attributed.values())))[0, 1] > 0.85
    assert all(weight.requires_grad and weight.grad is None for weight in model.hf.parameters())
