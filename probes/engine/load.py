"""Load a model by hub name, from a folder, or from memory."""

import copy
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

import psutil
import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError
from pydantic import PositiveFloat, PositiveInt
from safetensors import SafetensorError, safe_open
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    modeling_utils,
)
from transformers.utils import logging as hf_logging

from probes.engine.generation.generate import generate
from probes.engine.generation.scripts import Completion, Request, Turn
from probes.engine.model.adapter import merge_adapter
from probes.engine.model.bridges import is_bridge, unwrapped
from probes.engine.model.compact import bytes_held, compact_layers, compacting
from probes.engine.model.dtypes import against_size, usual_dtype
from probes.engine.model.fingerprint import stamp
from probes.engine.model.forward import replaced
from probes.engine.model.model import Model
from probes.engine.model.multimodal import loader_for, text_model
from probes.engine.model.sites import find_blocks
from probes.engine.model.vocabulary import Vocabulary
from probes.engine.remote.agreement import on_server
from probes.engine.remote.server import Server
from probes.engine.runtime.check import check
from probes.engine.runtime.memory import is_out_of_memory
from probes.records import ProbesError, Problem, Trace, checked
from probes.text.thinking import own_format

_NO_BEARING = ("transformers_version", "dtype", "torch_dtype", "use_cache")
"""Keys of a config.json that change nothing in what we compute."""


@contextmanager
def _if_the_weights_fit() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        smaller = against_size(_device(None))
        raise ProbesError(
            f"The model does not fit in memory. Set model.{smaller}, or spread it with model.device_map=auto."
        ) from None


@checked
@_if_the_weights_fit()
def load_model(
    model: Any,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    adapter: str | Path | None = None,
    device: str | torch.device | None = None,
    device_map: str | dict[str, Any] | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | torch.dtype | None = None,
    trust_remote_code: bool = False,
    thought_marks: Sequence[str] | None = None,
    server: str | None = None,
    server_quantised: bool = False,
    weights: bool = True,
    memory_gb: PositiveFloat | None = None,
    chunk: PositiveInt | None = None,
) -> Model:
    """Load a decoder and check that it can be hooked.

    `model` is a hub name, a folder, a `TransformerBridge` or a Hugging Face model, which is put in eval mode and
    otherwise stays where and as it is, unless `device`, `dtype` or `adapter` say so. `memory_gb` is what a batch may
    take beyond the weights, and `chunk` the tokens in one forward pass; neither changes a result. `thought_marks`
    names the opening and closing marks of the model's thoughts, if they are in a format that we don't know.

    With `server`, the inference server at that URL writes. It must hold the same weights, unless
    `server_quantised` declares them a quantised copy. With `weights` off, writing is all that the model can do.
    """
    hf: Any
    files = []
    stated_config = None
    is_ours_on_cpu = False
    marks = own_format(thought_marks)
    hf_logging.disable_progress_bar()
    wanted = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    place = _device(device)
    if not weights and not (server and isinstance(model, str | os.PathLike)):
        raise ProbesError("weights=False needs a server, and a model's name or folder.")
    if server_quantised and not server:
        raise ProbesError("server_quantised is about a server's weights. Give a server, or leave it unset.")
    writer = connect(server, str(getattr(model, "name_or_path", model)), adapter) if server else None
    if writer and not weights:
        bare = load_without_weights(os.fspath(model), revision, trust_remote_code, thought_marks, tokenizer)
        return on_server(bare, writer, server_quantised)
    if is_bridge(model):
        tokenizer = tokenizer or model.tokenizer
        model = unwrapped(model)
    if isinstance(model, str | os.PathLike):
        name, where = os.fspath(model), {"revision": revision, "trust_remote_code": trust_remote_code}
        with explained(name):
            config, stated_config = _config(name, where)
            tokenizer = tokenizer or load_tokenizer(name, **where)
            is_ours_on_cpu = place.type == "cpu" and not device_map
            # With a map, each tensor goes to its device as it is read, and the host never holds the whole model.
            places = None if is_ours_on_cpu else device_map or {"": place}
            with _reading_tensor_by_tensor(), compacting() if is_ours_on_cpu else nullcontext():
                hf, report = loader_for(config).from_pretrained(
                    name, dtype=wanted or usual_dtype(place), device_map=places, output_loading_info=True, **where
                )
        if missing := sorted(report["missing_keys"]):
            raise ProbesError(
                f"{name} has no weights for {missing[0]}, which would be left random. Use a whole checkpoint."
            )
        hf = text_model(hf)
        cached = None if Path(name).is_dir() else try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(cached, str):
            revision = Path(cached).parent.name  # a branch moves; its commit doesn't
        files = stamp(Path(cached).parent if isinstance(cached, str) else Path(name))
    elif isinstance(model, torch.nn.Module) and hasattr(model, "config"):
        if revision or device_map:
            raise ProbesError("revision and device_map are for loading. Leave them unset for a model in memory.")
        hf = model
        if hasattr(hf, "peft_config") and hasattr(hf, "get_base_model"):
            hf = hf.get_base_model()  # its adapter layers stay in place
        hf = text_model(hf)
        hf = hf.to(place) if device else hf
        hf = hf.to(wanted) if wanted else hf
        name = hf.name_or_path or type(hf).__name__
        if tokenizer is None and not hf.name_or_path:
            raise ProbesError("A model built in memory needs its tokenizer: load_model(model, tokenizer=...).")
    else:
        raise ProbesError(f"Can't load a {type(model).__name__}. Give a hub name, a folder or a Hugging Face model.")
    if tokenizer is None or isinstance(tokenizer, str | os.PathLike):
        with explained(os.fspath(tokenizer or name)):
            tokenizer = load_tokenizer(tokenizer or name, trust_remote_code=trust_remote_code)
    if adapter:
        with explained(os.fspath(adapter)):
            hf = merge_adapter(hf, os.fspath(adapter))
        files = []
    if is_ours_on_cpu:
        compact_layers(hf)  # again, since to merge an adapter reads them all

    on_cuda = _home(hf).type == "cuda"
    memory = memory_gb * 2**30 if memory_gb else _batch_memory(hf)
    chunk = chunk or (4096 if on_cuda else 512)
    loaded = Model(hf.eval(), Vocabulary(tokenizer, marks), find_blocks(hf), name, memory, chunk, revision, files)
    loaded.stated_config = stated_config
    check(loaded)
    if loaded.vocabulary.template.needs_a_trial:
        loaded.vocabulary.template.was_seen_thinking = _opens_a_thought(loaded)
    return on_server(loaded, writer, server_quantised) if writer else loaded


def connect(url: str, model_name: str, adapter: object) -> Server:
    """A server that has answered. This comes before the weights, which take long to load."""
    if adapter:
        raise ProbesError("A server would write without the adapter. Merge it, and serve and name the merged model.")
    server = Server(url, model_name)
    _ = server.served
    return server


def load_tokenizer(name: str | os.PathLike[str], **where: Any) -> Any:
    """Where `mistral-common` is installed, Mistral's would by default load as a class that can't align its tokens."""
    return AutoTokenizer.from_pretrained(name, mistral_format=False, **where)


def load_without_weights(
    name: str,
    revision: str | None,
    trust_remote_code: bool,
    thought_marks: Sequence[str] | None,
    tokenizer: Any = None,
) -> Model:
    """A model's shape and tokenizer alone, for a server to write for."""
    where: dict[str, Any] = {"revision": revision, "trust_remote_code": trust_remote_code}
    with explained(name):
        config, stated_config = _config(name, where)
        vocabulary = Vocabulary(tokenizer or load_tokenizer(name, **where), own_format(thought_marks))
        with torch.device("meta"):
            hf = text_model(loader_for(config).from_config(config, trust_remote_code=trust_remote_code))
    with suppress(OSError):  # not every checkpoint has one
        hf.generation_config = GenerationConfig.from_pretrained(name, revision=revision)
    return Model(hf, vocabulary, find_blocks(hf), name, 0, 1, revision, has_weights=False, stated_config=stated_config)


def _config(name: str, where: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The config as it loads, and what its file says that bears on the model's outputs."""
    config = AutoConfig.from_pretrained(name, **where)
    if getattr(config, "is_encoder_decoder", False):
        raise ProbesError(f"{name} is an encoder-decoder. Load a causal language model.")
    stated, _ = PreTrainedConfig.get_config_dict(name, revision=where["revision"])
    return config, {key: value for key, value in stated.items() if key not in _NO_BEARING and not key.startswith("_")}


def _opens_a_thought(model: Model) -> bool:
    """Whether the model's likeliest first words, after a question, are the opening mark of a thought."""
    template = model.vocabulary.template
    assert template.mentioned
    prompt_ids, start = model.vocabulary.prompt(template.trial_prompt(), 0, chat=True)

    def script(_: Completion) -> Generator[Turn, None, None]:
        yield Turn()

    trace = Trace(Problem("", ""), prompt_ids=prompt_ids, start=start)
    (completion,) = generate(model, [Request(trace, script, most=len(template.mentioned.begin) + 2)])
    return completion.text.lstrip().startswith(template.mentioned.open)


def _home(hf: Any) -> torch.device:
    """The first weights may be offloaded, and then have no device."""
    return next((weight.device for weight in hf.parameters() if not weight.is_meta), torch.device("cpu"))


def _batch_memory(hf: Any) -> float:
    """In bytes. On a CPU it goes by the model, since a machine's free memory may not be this job's to take."""
    if _home(hf).type == "cuda":
        return torch.cuda.mem_get_info(_home(hf))[0] / 2
    held = bytes_held(hf)
    # Half as much again as the weights would take in float32, so that what 16 bits save goes to the batch.
    in_all = 1.5 * 4 * hf.num_parameters()
    return max(2 * 2**30, min(in_all - held, (psutil.virtual_memory().total - held) / 2))


def _device(asked: str | torch.device | None) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kind, _, index = str(asked or next(kind for kind in present if present[kind])).partition(":")
    if not present.get(kind) or (index and not index.isdigit()):
        have = ", ".join(kind for kind in present if present[kind])
        raise ProbesError(f"There is no device {asked!r} on this machine. Choose from: {have}.")
    return torch.device(f"{kind}:{index}" if index else kind)


@contextmanager
def _reading_tensor_by_tensor() -> Iterator[None]:
    """`transformers` maps a checkpoint's files into memory, where they stay beside the converted weights until all
    are loaded. It has no argument for the other way that safetensors can read, so we choose that for it."""

    def opened(*args: Any, **options: Any) -> Any:
        if "backend" in options:
            options["backend"] = "pread"
        return safe_open(*args, **options)

    with replaced({modeling_utils: opened}, "safe_open"):
        yield


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn whatever goes wrong in loading `name` into one line with its remedy."""
    if name.startswith((".", "/", "~")) and not Path(name).is_dir():
        raise ProbesError(f"There is no folder {name}. Give a model's folder or its hub name.")
    try:
        yield
    except ProbesError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        if is_out_of_memory(error):
            raise
        raise ProbesError(f"Can't load {name}: {_cause(name, error)}") from error


def _cause(name: str, error: BaseException) -> str:
    said = str(error).strip().split("\n")[0]
    if "trust_remote_code" in str(error):
        return "it runs code of its own. If you trust its authors, set trust_remote_code=true."
    if Path(name).is_dir():
        return f"the folder needs a config, weights and a tokenizer, as save_pretrained writes them. ({said})"
    if isinstance(error.__cause__, GatedRepoError):
        return "it is gated. Accept its licence on the hub, then run `hf auth login`."
    if isinstance(error.__cause__, RevisionNotFoundError):
        return "it has no such revision. Check the branch, tag or commit."
    if isinstance(error.__cause__, RepositoryNotFoundError):
        return "the hub has no such model, and it is not a folder. Check the spelling, or log in if it is private."
    if "connect" in said or "offline" in said:
        return (
            "it is not in the local cache, and the hub gave nothing. Check the name and the network, or give a folder."
        )
    return said


def untrained(model: Model, seed: int = 0) -> Model | None:
    """The same architecture and tokenizer with random weights: the null for anything that training is said to build.
    None if the device has no room for a second model."""
    try:
        with torch.random.fork_rng(), torch.device(model.device):
            torch.manual_seed(seed)
            hf = AutoModelForCausalLM.from_config(copy.deepcopy(model.network.config), dtype=model.dtype)
        return load_model(hf, tokenizer=model.vocabulary.tokenizer, memory_gb=model.memory / 2**30, chunk=model.chunk)
    except ProbesError:  # it has loaded once, so only memory can be lacking
        return None
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return None
