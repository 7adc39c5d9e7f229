"""Our models as llama.cpp reads them, and its server on loopback for the tests."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import gguf
import torch
import urllib3

from probes.engine.model.compact import values_of
from probes.engine.model.model import Model

SERVER = Path(os.environ.get("LLAMA_SERVER") or Path(sys.prefix, "llama/bin/llama-server"))
"""`make llama` installs conda-forge's build, which uses no AVX."""


def write_gguf(model: Model, path: Path, quantised: Any = None, embeddings_too: bool = False) -> None:
    """A Llama-shaped model with SmolLM2's tokenizer."""
    config = model.config
    tokenizer = model.vocabulary.tokenizer
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    special = set(tokenizer.added_tokens_decoder)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(tokenizer))]
    )
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.network.named_parameters():
        weight = values_of(weight)
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, and transformers halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        is_converted = quantised and weight.ndim == 2 and (embeddings_too or "embed" not in name)
        kind = quantised if is_converted else gguf.GGMLQuantizationType.F32
        data = gguf.quants.quantize(weight.to(torch.float32).numpy(), kind)
        writer.add_tensor(str(names.get_name(name, try_suffixes=(".weight",))), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(
    model: Model,
    folder: Path,
    slots: int | None,
    context: int,
    threads: int,
    quantised: Any = None,
    control_vector: Path | None = None,
) -> Iterator[str]:
    """Gives the server's URL. Each of its `slots` holds `context` tokens, in float32 like ours. With no `slots`,
    it has its default ones, which share that many."""
    weights = folder / "model.gguf"
    write_gguf(model, weights, quantised)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {
        "--model": weights,
        "--host": "127.0.0.1",
        "--port": port,
        "--parallel": slots or -1,
        "--ctx-size": (slots or 1) * context,
        "--threads": threads,
        "--cache-type-k": "f32",
        "--cache-type-v": "f32",
        "--cache-ram": 0,
        "--flash-attn": "off",  # it would round the keys and values to 16 bits
    }
    if control_vector:
        options["--control-vector"] = control_vector
    command = [str(SERVER), *(str(word) for option in options.items() for word in option)]
    url = f"http://127.0.0.1:{port}"
    with (folder / "server.log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            _wait_until_ready(process, url)
            yield url
        finally:
            process.kill()
            weights.unlink()


def _wait_until_ready(process: subprocess.Popen, url: str) -> None:
    while process.poll() is None:
        with suppress(urllib3.exceptions.HTTPError):
            if urllib3.request("GET", f"{url}/health", retries=False).status == 200:
                return
        time.sleep(0.1)
    raise RuntimeError("llama-server has stopped. See server.log, beside the weights.")
