"""Three published results, reproduced with the package's public names alone."""

import re
from importlib.resources import files
from pathlib import Path
from random import Random
from typing import Any

import pandas as pd
import torch

import probes
from probes import Edit, Reader

GPT2 = "openai-community/gpt2"
DEEPER = "HuggingFaceTB/SmolLM2-360M-Instruct"
_REPEATED = 40
_NAMES = ("Mary", "John", "Tom", "James", "Dan", "Sarah", "Amy", "Paul", "Laura", "Mark", "Anna", "David")
_SENTENCES = (
    "When {} and {} went to the store, {} gave a drink to",
    "After {} and {} got to the station, {} handed a ticket to",
    "While {} and {} were at the office, {} passed a note to",
    "Then {} and {} went to the garden, and {} gave a ring to",
)


def _traces(prompts: list[str], outputs: list[str]) -> list[Any]:
    return probes.read_traces(
        [{"prompt": prompt, "output": text} for prompt, text in zip(prompts, outputs, strict=True)]
    )


def induction_scores(model: Any, sequences: int = 8) -> pd.DataFrame:
    """On random words said twice: each head's mean attention from a word to the one that followed it the first time."""
    words = [piece for piece in model.vocabulary.pieces(range(1000, 20_000)) if re.fullmatch(" [a-z]{3,}", piece)]
    texts = ["".join(Random(seed).sample(words, _REPEATED)) for seed in range(sequences)]

    def on_follower(pattern: torch.Tensor, where: Any) -> torch.Tensor:
        return pattern[range(len(pattern)), :, where.positions - _REPEATED + 1]

    traces = _traces([f"<|endoftext|>{text}" for text in texts], texts)
    (readings,) = probes.replay(model, traces, [Reader("pattern", on_follower, positions="output")])
    scores = torch.cat([reading.values for reading in readings], dim=1).mean(1)
    return pd.DataFrame(scores).rename_axis(index="layer", columns="head").stack().rename("score").reset_index()


def name_movers(model: Any, count: int = 32) -> pd.DataFrame:
    """Wang et al.'s path patching to the logits. At the last position, one head writes what it would in a sentence of
    three other names, and every later head what it wrote before. The metric is the indirect object's logit less the
    subject's."""
    rng = Random(0)
    prompts = []
    unrelated = []
    objects = []
    subjects = []
    for index in range(count):
        indirect, subject, *others = rng.sample(_NAMES, 5)
        sentence = _SENTENCES[index // 2 % len(_SENTENCES)]
        opening = (indirect, subject) if index % 2 else (subject, indirect)
        prompts.append(sentence.format(*opening, subject))
        unrelated.append(sentence.format(*others))
        objects.append(f" {indirect}")
        subjects.append(f" {subject}")

    traces = _traces(prompts, subjects)
    (own,) = probes.replay(model, traces, [Reader("z", positions="predicting")])
    (other,) = probes.replay(model, _traces(unrelated, subjects), [Reader("z", positions="predicting")])
    edits = {}
    for layer in range(model.n_layers):
        frozen = Edit.patch("z", own, layers=range(layer, model.n_layers), positions="predicting")
        for head in range(model.n_heads):
            edits[layer, head] = [frozen, Edit.patch("z", other, heads=[(layer, head)], positions="predicting")]
    return probes.sweep(model, traces, edits, "output", against=_traces(prompts, objects), names=["layer", "head"])


def layer_robustness(model: Any) -> pd.DataFrame:
    """Lad et al.'s measure: the share of a text's tokens at which the likeliest next token stays what it was, when one
    layer is deleted, or swapped with the next."""
    text = (files("probes.conf") / "data/plain-text.txt").read_text(encoding="utf-8").replace("\n", " ")
    first, space, rest = text.partition(" ")
    traces = _traces([first], [space + rest])
    reader = Reader("logits", lambda logits, _: logits.argmax(-1), positions="predicting")

    def likeliest(changed: Any) -> torch.Tensor:
        ((reading,),) = probes.replay(changed, traces, [reader])
        return reading.values[0]

    def swap(layer: int) -> None:
        for ours, theirs in zip(blocks[layer].parameters(), blocks[layer + 1].parameters(), strict=True):
            ours.data, theirs.data = theirs.data, ours.data

    whole = likeliest(model)
    changed = {("deleted", layer): likeliest(model.without([layer])) for layer in range(model.n_layers)}
    blocks = next(module for module in model.hf.modules() if isinstance(module, torch.nn.ModuleList))
    for layer in range(model.n_layers - 1):
        swap(layer)
        changed["swapped", layer] = likeliest(model)
        swap(layer)
    rows = [(*name, len(whole), float((ids == whole).float().mean())) for name, ids in changed.items()]
    return pd.DataFrame(rows, columns=["change", "layer", "n", "same"])


_MEASURES = {
    "induction": (induction_scores, GPT2),
    "name_movers": (name_movers, GPT2),
    "layers_gpt2": (layer_robustness, GPT2),
    "layers_deeper": (layer_robustness, DEEPER),
}


def measure_missing(folder: Path) -> None:
    """Write each table that the folder lacks."""
    folder.mkdir(exist_ok=True)
    for name, (measure, model) in _MEASURES.items():
        if not (folder / f"{name}.csv").exists():
            measure(probes.load_model(model)).to_csv(folder / f"{name}.csv", index=False)


def load(folder: Path) -> dict[str, pd.DataFrame]:
    """The tables by name."""
    return {name: pd.read_csv(folder / f"{name}.csv") for name in _MEASURES}
