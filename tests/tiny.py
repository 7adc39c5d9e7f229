"""Tiny models built in memory, and the slow, obvious twins of the engine, on plain `transformers`."""

import functools
import random
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from probes.engine.load import load_model
from probes.records import Problem, Trace

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPECIAL = ["<|end_of_text|>", "<think>", "</think>", "<|start|>", "<|channel|>", "<|message|>", "<|end|>"]
VOCABULARY = 256 + len(SPECIAL)

_ROTARY = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
_SIZED = _ROTARY | {"head_dim": 8}
_HYBRID = _SIZED | {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
PACKED = {
    "llama": _SIZED,
    "qwen2": _ROTARY,
    "qwen3": _SIZED,
    "mistral": _SIZED | {"sliding_window": 7},
    "gemma2": _SIZED | {"sliding_window": 7, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gpt_neox": {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4},
    "gpt2": {"n_embd": 32, "n_head": 4},
    "gpt_oss": _SIZED | {"sliding_window": 7, "num_local_experts": 4, "num_experts_per_tok": 2},
}
OTHERS = {
    "granite": _ROTARY | {"residual_multiplier": 0.5, "logits_scaling": 2.0},
    "olmo2": _ROTARY,
    "gptj": {"n_embd": 32, "n_head": 4, "rotary_dim": 4},
    "bloom": {"hidden_size": 32, "n_head": 4},
    "qwen3_5_text": _HYBRID,
    "qwen3_next": _HYBRID
    | {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
        "shared_expert_intermediate_size": 16,
    },
    "llama4_text": _SIZED
    | {"intermediate_size_mlp": 48, "num_local_experts": 2, "attention_chunk_size": 8, "no_rope_layers": [1, 0, 1]},
    "lfm2": _ROTARY | {"layer_types": ["conv", "full_attention", "conv"], "block_auto_adjust_ff_dim": False},
    "gemma4_text": _SIZED
    | {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 7,
        "global_head_dim": 16,
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": VOCABULARY,
    },
    "phi3": _ROTARY
    | {
        "original_max_position_embeddings": 32,
        "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4},
    },
}


def shared(name):
    path = Path(__file__).parents[2] / "shared" / "data" / name
    if not path.exists():
        pytest.skip("../shared/data is absent")
    return path


def tokenizer(chat_template=None):
    """One token a byte."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({char: i for i, char in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=SPECIAL[0], chat_template=chat_template)


def build(kind="llama", seed=0, **changes):
    torch.manual_seed(seed)
    ids = {"bos_token_id": None, "eos_token_id": 256, "pad_token_id": None}
    common = {"vocab_size": VOCABULARY, "num_hidden_layers": 3, "max_position_embeddings": 4096}
    config = AutoConfig.for_model(kind, **ids | common | {"initializer_range": 0.2} | (PACKED | OTHERS)[kind] | changes)
    hf = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    assert hf.num_parameters() < 500_000, "a misspelt key has left the model at full size"
    return hf


def fresh(kind="llama", seed=0, chat_template=None, **changes):
    return load_model(build(kind, seed, **changes), tokenizer=tokenizer(chat_template))


model = functools.cache(fresh)


def traces(count=5, prefix=11, seed=0):
    """Random ids of ragged lengths, all but the last after one prefix."""
    rng = random.Random(seed)

    def ids(n):
        return tuple(rng.randrange(256) for _ in range(n))

    heads = [ids(prefix)] * (count - 1) + [ids(3)]
    return [
        Trace(
            Problem("", ""),
            str(i),
            prompt_ids=head + ids(rng.randint(1, 12)),
            output_ids=ids(rng.randint(2, 20)),
            start=len(head),
        )
        for i, head in enumerate(heads)
    ]


@torch.no_grad()
def logits(hf, ids):
    return hf(torch.tensor([ids]), use_cache=False).logits[0]


def greedy(hf, ids, count, ends=()):
    written = []
    while len(written) < count and not set(written[-1:]) & set(ends):
        written.append(int(logits(hf, [*ids, *written])[-1].argmax()))
    return written


OPENS_A_THOUGHT = "{{ messages[0].content }}\nA:<think>\n"


@functools.cache
def chatterer():
    """Random weights that write only short lines of small numbers, so that thoughts have steps and answers are read."""
    hf = build("llama", 1, initializer_range=0.3)
    digits, others = (tokenizer().encode(text) for text in ("12", "}\n."))
    # The first feature says that a digit has just been written. No block writes it, and it makes another less likely.
    embeddings = hf.get_input_embeddings().weight.data
    embeddings[:, 0] = -6
    embeddings[digits, 0] = 6
    for block in hf.model.layers:
        block.self_attn.o_proj.weight.data[0] = 0
        block.mlp.down_proj.weight.data[0] = 0
    head = torch.nn.Linear(32, VOCABULARY)
    head.weight.data = 0.4 * hf.lm_head.weight.data
    head.weight.data[:, 0] = 0
    head.weight.data[digits, 0] = -2.5
    head.bias.data[:] = -30
    head.bias.data[digits + others] = torch.tensor([0, 0, 0.7, 0, -0.5])
    hf.lm_head = head
    return load_model(hf, tokenizer=tokenizer(OPENS_A_THOUGHT))
