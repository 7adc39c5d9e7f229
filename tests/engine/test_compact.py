"""Weights that stay in 16 bits, against the same weights in plain float32."""

import copy
import io

import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM

from probes.engine.cpu.kernel import Processor, processor
from probes.engine.cpu.panels import Panels
from probes.engine.hooks.readers import Reader
from probes.engine.load import load_model
from probes.engine.model.compact import CompactWeight, bytes_held
from probes.engine.runtime.replay import attribute

pytestmark = pytest.mark.skipif(not processor(), reason="the kernels don't run on this processor")
TARGETS = [processor(), Processor(lanes=8)]
IDS = torch.arange(3, 20)[None]


def whole_numbers(*shape):
    """Their products and sums are exact in float32, so that every order of summing gives the same bits."""
    return torch.randint(-9, 10, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


@pytest.mark.parametrize("target", TARGETS, ids=["own", "avx2"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_panels_multiply_as_their_matrix_does_either_way(target, dtype):
    weight = whole_numbers(333, 1088)  # a ragged last panel, and a short last block
    panels = Panels.of(weight, target)
    assert torch.equal(panels.matrix().float(), weight)
    for rows in (0, 1, 2, 3, 4, 5, 6, 31, 200):
        x, gradient = whole_numbers(1088, rows).T, whole_numbers(rows, 333)
        assert torch.equal(panels.times(x.to(dtype)), (x @ weight.T).to(dtype))
        assert torch.equal(panels.transposed_times(gradient.to(dtype)), (gradient @ weight).to(dtype))
    with pytest.raises(RuntimeError, match="1088 inputs"):
        panels.times(torch.zeros(1, 1024))


def test_the_arithmetic_is_float32s_and_the_same_in_any_batch():
    torch.manual_seed(0)
    weight, x = torch.randn(64, 2048).bfloat16().float(), torch.randn(100, 2048)
    panels = Panels.of(weight, processor())
    exact = x.double() @ weight.double().T
    assert (panels.times(x) - exact).norm() < 1e-6 * exact.norm()
    assert torch.equal(panels.times(x)[97:98], panels.times(x[97:98]))


def test_a_matrix_that_16_bits_cannot_hold_is_refused():
    weight = whole_numbers(100, 64)
    weight[-1, -1] = 1 + 2**-20
    assert Panels.of(weight, processor()) is None
    assert Panels.of(whole_numbers(100, 72), processor()) is None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compact")
    hf = tiny.build("qwen2", hidden_size=64, intermediate_size=128, tie_word_embeddings=True)
    for block in hf.model.layers:
        block.self_attn.q_proj.bias.data.normal_()
    hf.bfloat16().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def model(folder, monkeypatch):
    monkeypatch.setattr("probes.engine.model.compact._SMALLEST", 0)
    return load_model(folder, device="cpu")


@pytest.fixture
def plain(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def is_compact(model):
    return all(isinstance(weight, CompactWeight) for weight in model.network.parameters() if weight.ndim == 2)


def test_a_checkpoint_stays_in_16_bits_with_the_same_logits_and_fingerprint(model, plain):
    own = load_model(plain, tokenizer=tiny.tokenizer())
    torch.testing.assert_close(tiny.logits(model.network, range(20)), tiny.logits(plain, range(20)), atol=1e-4, rtol=0)
    assert (model.fingerprint, model.dtype, model.packed_up_to) == (own.fingerprint, torch.float32, own.packed_up_to)
    assert is_compact(model)
    assert bytes_held(model.network) < 0.51 * bytes_held(plain)
    with pytest.raises(IndexError):
        tiny.logits(model.network, [tiny.VOCABULARY])


def test_gradients_pass_through_frozen_weights_twice(model, plain):
    found = []
    for hf in (model.network, plain):
        hf.set_attn_implementation("eager")
        x = hf.requires_grad_(False).get_input_embeddings()(IDS).requires_grad_()
        (first,) = torch.autograd.grad(hf(inputs_embeds=x).logits.square().mean(), x, create_graph=True)
        found.append((first, *torch.autograd.grad(first.norm(), x)))
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)
    assert is_compact(model)


def test_attribution_gives_the_same_and_widens_nothing(model, plain):
    metric = Reader("logits", lambda logits, _: logits[:, 7], positions="predicting")
    found = []
    for one in (model, load_model(plain, tokenizer=tiny.tokenizer())):
        found.append(attribute(one, tiny.traces(3), metric, "resid_pre", lambda x, gradient, _: (x * gradient).sum(-1)))
    torch.testing.assert_close(*found, atol=2e-3, rtol=1e-3)
    assert is_compact(model)


def test_training_widens_the_weights_under_an_optimizer_that_already_has_them(model, plain):
    for hf in (model.network, plain):
        optimizer = torch.optim.SGD(hf.parameters(), lr=0.1)
        hf(IDS, labels=IDS).loss.backward()
        optimizer.step()
    torch.testing.assert_close(model.network.state_dict(), plain.state_dict())


def test_weights_can_be_copied_read_changed_and_saved(model, plain, tmp_path):
    torch.testing.assert_close(copy.deepcopy(model.network).state_dict(), plain.state_dict(), atol=0, rtol=0)
    file = io.BytesIO()
    torch.save(model.network.lm_head.weight, file)
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), plain.lm_head.weight)
    assert is_compact(model)

    for hf in (model.network, plain):
        hf.model.layers[1].self_attn.o_proj.weight.data[:, 16:32] = 0
    torch.testing.assert_close(tiny.logits(model.network, range(20)), tiny.logits(plain, range(20)), atol=1e-4, rtol=0)
    model.network.save_pretrained(tmp_path)
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(tmp_path).state_dict(), plain.state_dict())


def test_hf_has_only_ordinary_parameters(model):
    assert {type(weight) for weight in model.hf.parameters()} == {torch.nn.Parameter}


def test_an_adapter_is_merged_in_float32_and_the_rest_stays_compact(model, folder, plain, tmp_path):
    peft = pytest.importorskip("peft")
    tuned = peft.get_peft_model(plain, peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    tuned.save_pretrained(tmp_path)
    merged = load_model(folder, adapter=tmp_path, device="cpu").network
    torch.testing.assert_close(tiny.logits(merged, range(20)), tiny.logits(tuned, range(20)), atol=1e-3, rtol=0)
    assert isinstance(merged.model.layers[0].mlp.up_proj.weight, CompactWeight)
