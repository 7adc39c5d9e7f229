"""Download what a command needs, for nodes with no network, and estimate what it will cost."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM

from probes.engine.download import download
from probes.engine.model.vocabulary import Vocabulary
from probes.jobs.job import Job
from probes.jobs.schema import makes_its_model
from probes.methods.embedding import EMBEDDER
from probes.modes.makers import advice_from
from probes.modes.prompts import Prompt, make_prompt
from probes.modes.templates import load_mode
from probes.records import Trace
from probes.runs.folder import RunFolder
from probes.text.thinking import own_format

from .console import say, show_table
from .sweep import plan

_REPLAYS = {"depth": 1, "heads": 5, "entropy": 2, "study": 2, "faithfulness": 10, "budget": 3, "strategies": 3}
"""Roughly how many times an experiment puts each trace through the model, apart from edits of layers."""
_EDITS_A_LAYER = {"study": 1, "layers": 16, "heads": 1}
_USUAL_THOUGHT = 2000


def fetch(arguments: list[str]) -> int:
    """`probes --fetch`. Returns the exit status."""
    rows, total, models = [], 0.0, dict[str, Any]()
    for folder, config in plan(arguments).jobs.items():
        name = config["experiment"]["name"]
        if "runs" in config or makes_its_model(config) or config["model"]["name"] is None:
            continue
        if (key := repr(config["model"])) not in models:
            models[key] = download(
                **{k: config["model"][k] for k in ("name", "revision", "adapter", "trust_remote_code")}
            )
        if name == "health":
            download(EMBEDDER)
        architecture, tokenizer = models[key]
        with torch.device("meta"):
            size = AutoModelForCausalLM.from_config(
                architecture, trust_remote_code=config["model"]["trust_remote_code"]
            ).num_parameters()
        job = Job(config | {"depths": None} if config.get("depths") == "auto" else config, RunFolder(folder, config))
        tokens = _tokens(
            job,
            Vocabulary(tokenizer, own_format(job.config["model"]["thought_marks"])),
            architecture.get_text_config().num_hidden_layers,
        )
        total += 2 * size * tokens
        rows.append(
            [
                folder.name,
                f"{size / 1e6:,.0f}M",
                str(len(job.items)),
                f"{tokens:,.0f}",
                f"{2 * size * tokens / 1e12:,.1f}",
            ]
        )
    show_table(["job", "parameters", "problems", "tokens", "TFLOP"], rows)
    say(
        f"\nEverything is in the local cache; set HF_HUB_OFFLINE=1 on the nodes. Roughly {total / 1e12:,.0f} "
        "TFLOP in all,"
    )
    say(
        f"or {total / 1e11 / 3600:.2g} hours at 100 GFLOP/s (two CPU cores), if traces are as long as the "
        f"worked solutions, and a thought has {_USUAL_THOUGHT:,} tokens."
    )
    say("A pilot may choose more problems, and depth and heads add chains of their own. plan=true counts those too.")
    return 0


def _written(vocabulary: Vocabulary, prompt: Prompt) -> int:
    if prompt.mode.thinking:
        return min(prompt.most, _USUAL_THOUGHT)
    if prompt.problem.solution or prompt.mode.one_pass:
        return len(vocabulary.encode(prompt.worked(vocabulary)))
    return min(prompt.most, _USUAL_THOUGHT)


def _tokens(job: Job, vocabulary: Vocabulary, layers: int) -> float:
    lengths = []
    advice = advice_from(str(job.config["model"]["name"]), {}, thinks=vocabulary.thinking is not None)
    for item in job.items:
        if isinstance(item, Trace):
            lengths.append(len(vocabulary.encode(item.problem.question + item.text)))
            continue
        modes = [
            load_mode(name, [job.asking.templates] if job.asking.templates else [])
            for name in job.shared.modes or ("direct", "think")
        ]
        prompts = [make_prompt(vocabulary, job.asking, mode, item, advice=advice) for mode in modes]
        written = [_written(vocabulary, prompt) for prompt in prompts]
        lengths.append(sum(written) + sum(len(p.trace.prompt_ids) - p.trace.start for p in prompts))
    replays = _REPLAYS.get(job.name, 2) * job.options.get("wordings", 1) * job.asking.samples
    edited = min(len(lengths), job.options.get("causal_n", 8)) * _EDITS_A_LAYER.get(job.name, 0) * layers / 2
    return sum(lengths) * (replays + edited / len(lengths))
