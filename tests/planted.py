"""A model whose weights are set by hand, and its task: look a name up, as in `a=4 c=7 b=2 c:`."""

from dataclasses import replace
from pathlib import Path

import tiny
import torch
from transformers import AutoModelForCausalLM, GPT2Config

from probes.records import Operand, Problem, Step
from probes.tasks.task import Generated

NAMES, POSITIONS, LAYERS, LAYER = "abcdefgh", 64, 4, 2
SINK, OFFSET, LATEST, DIGITS, TRACKER, IDLE = range(6)
ONE, IS_DIGIT, PLACE, WRITTEN, KEY, QUERY, VALUE, OUT, JUNK = 64, 65, 66, 67, 68, 76, 84, 94, 104
COPIER, LAST_LAYER, FINAL, ANY_KEY = IDLE, LAYERS - 1, 114, 124
WORDS = ("cat", "tree", "ship", "lamp", "rain", "milk")
MODE = (
    "code: probes.modes.basic.direct\nsteps: none\nexamples: false\nwordings: {en: [{ask: '{question}', close: ''}]}\n"
)


class Lookup(Generated):
    """The name asked for is most often the latest, so that the decoys score well unless position is matched."""

    default_depths = (1,)

    def answers(self):
        return range(10)

    def make(self, depth, rng, answer):
        names = rng.sample(NAMES, 5)
        asked, values = rng.choice([*range(5), 4, 4, 4]), rng.sample([v for v in range(10) if v != answer], 6)
        gaps = [" " * rng.choice([1, 2, 2, 3]) for _ in names]

        def write(value):
            parts = [f"{name}={value if i == asked else values[i]}{gaps[i]}" for i, name in enumerate(names)]
            at = len("".join(parts[:asked])) + 3
            step = Step((Operand(str(value), (at, at + 1)),), str(value), statement=(at - 2, at + 1))
            return Problem(
                "#" + "".join(parts) + f"{names[asked]}:",
                value,
                depth,
                steps=(step,),
                design="set",
                choices=tuple("0123456789"),
            )

        return replace(write(answer), twin=write(values[5]))


def blank(hf):
    """Every weight is zero, and the norms only subtract the mean."""
    for name, weight in hf.named_parameters():
        weight.fill_(1000 if "ln_" in name and name.endswith("weight") else 0)


@torch.no_grad()
def save(folder, decoys=False):
    """Every block but one does nothing. That one has a head that does the task, and five that don't: two of them
    go by position. `decoys` adds those of `add_decoys`."""
    tokenizer, size = tiny.tokenizer(), 64
    tokenizer.add_tokens([f"{n}={v}" for n in NAMES for v in range(10)] + [f"{n}:" for n in NAMES])
    if decoys:
        tokenizer.add_tokens([f"{n}={word}" for n in NAMES for word in WORDS])
        tokenizer.add_tokens([f"{n}:{v}" for n in NAMES for v in range(10)])
    config = GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=POSITIONS,
        n_embd=6 * size,
        n_head=6,
        n_layer=LAYERS,
        n_inner=4,
        bos_token_id=256,
        eos_token_id=256,
        layer_norm_epsilon=1e6,
        tie_word_embeddings=False,
        scale_attn_weights=False,
    )
    hf, token = AutoModelForCausalLM.from_config(config), lambda text: tokenizer.encode(text)[0]
    blank(hf)
    words, places, head = hf.transformer.wte.weight, hf.transformer.wpe.weight, hf.lm_head.weight
    places[:, :POSITIONS], places[:, ONE], places[:, PLACE] = (
        torch.eye(POSITIONS),
        1,
        torch.arange(POSITIONS) / POSITIONS,
    )
    for i, name in enumerate(NAMES):
        words[token(f"{name}:"), QUERY + i] = 1
        for value in range(10):
            words[token(f"{name}={value}"), [IS_DIGIT, KEY + i, VALUE + value]] = 1
    for value in range(10):
        words[token(str(value)), WRITTEN], head[token(str(value)), OUT + value] = 1, 12
    head[token("\n"), WRITTEN] = 30
    for table in (words, places):
        table[:, -1] = -table.sum(1)  # so that the mean is zero

    attention = hf.transformer.h[LAYER].attn
    q, k, v = attention.c_attn.weight.view(-1, 3, 6, size).unbind(1)
    out = attention.c_proj.weight.view(6, size, -1)
    q[ONE, [SINK, LATEST, DIGITS], 0] = 30
    k[0, SINK, 0], k[IS_DIGIT, DIGITS, 0], k[IS_DIGIT, LATEST, 0], k[PLACE, LATEST, 0] = 1, 1, 30, 20
    for p in range(3, POSITIONS):
        q[p, OFFSET, p - 3], k[p - 3, OFFSET, p - 3] = 30, 1
    for i in range(len(NAMES)):
        q[QUERY + i, TRACKER, i], k[KEY + i, TRACKER, i] = 30, 1
    for value in range(10):
        v[VALUE + value, :, value] = 1
        out[:, value, JUNK + value], out[:, value, -1] = 1, -1
        out[TRACKER, value, JUNK + value], out[TRACKER, value, OUT + value] = 0, 1
    if decoys:
        add_decoys(hf, token)
    hf.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (Path(folder) / "modes").mkdir()
    (Path(folder) / "modes/direct.yaml").write_text(MODE)
    (Path(folder) / "conf/task").mkdir(parents=True)
    (Path(folder) / "conf/task/lookup.yaml").write_text("code: planted.Lookup\n")
    return folder


def add_decoys(hf, token):
    """A head that finds the name whether a number or a word follows it, and whose output is not used. And a last
    block that every answer passes through, whether it was looked up or only copied."""
    words, head = hf.transformer.wte.weight, hf.lm_head.weight
    for i, name in enumerate(NAMES):
        for value in (*range(10), *WORDS):
            words[token(f"{name}={value}"), ANY_KEY + i] = 1
        for value in range(10):
            words[token(f"{name}:{value}"), OUT + value] = 1  # the answer is stated, as in the copying control
    words[:, -1] = -words[:, :-1].sum(1)

    q, k, _ = hf.transformer.h[LAYER].attn.c_attn.weight.view(-1, 3, 6, 64).unbind(1)
    for i in range(len(NAMES)):
        q[QUERY + i, COPIER, i], k[ANY_KEY + i, COPIER, i] = 30, 1

    last = hf.transformer.h[LAST_LAYER].attn
    q, k, v = last.c_attn.weight.view(-1, 3, 6, 64).unbind(1)
    out = last.c_proj.weight.view(6, 64, -1)
    for p in range(POSITIONS):
        q[p, 0, p], k[p, 0, p] = 30, 1  # each position attends to itself
    for value in range(10):
        v[OUT + value, 0, value], v[ONE, 0, value] = 1, 0.5  # it also makes every digit likelier
        out[0, value, FINAL + value], out[0, value, -1] = 1, -1
        head[token(str(value)), OUT + value], head[token(str(value)), FINAL + value] = 0, 12
