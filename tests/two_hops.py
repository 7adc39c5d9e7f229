"""Four models whose weights are set by hand, and their task: a chain of facts, as in `f:3>1 ... g:1>4 ... @3fg?`.

Three of them fail at two hops, each in its own way. Two of those give the very same wrong answers.
"""

from pathlib import Path

import planted
import tiny
import torch
from transformers import AutoModelForCausalLM, GPT2Config

from probes import Hop, HopTask

VALUES, RELATIONS, LAYERS, HEAD = "0123456", "fg", 8, 32
ONE, SINK, START, ASK, WRITTEN = range(5)
RELATION, FACT_RELATION = 5, 7
BEFORE, AFTER, VALUE, INPUT, OUT = (9 + len(VALUES) * index for index in range(5))
FETCH = 2
"""The block in which the second step fetches the middle value. It is used in the next."""
LATE = 5
"""In the model that runs out of layers, the first block whose input has the middle value."""


class Facts(HopTask):
    values = tuple(VALUES)
    most_hops = 2

    def hop(self, number, before, rng):
        after = dict(zip(VALUES, rng.sample(VALUES, len(VALUES)), strict=True))
        facts = {value: f"{RELATIONS[number]}:{value}>{after[value]}" for value in VALUES}
        return Hop(facts[before], [after[before]], after[before], among="".join(facts.values()))

    def question(self, start, numbers):
        return f"@{start}|" + "".join(RELATIONS[number] for number in numbers) + "?"


class Wiring:
    """Each block has two heads and no MLP. A head that matches nothing rests on the first token, and writes nothing."""

    def __init__(self, hf):
        self.hf = hf
        self.used = [0] * LAYERS

    def head(self, block, rest, moves):
        attention = self.hf.transformer.h[block].attn
        index = self.used[block]
        self.used[block] += 1
        q, k, v = attention.c_attn.weight.view(-1, 3, 2, HEAD)[:, :, index].unbind(1)
        out = attention.c_proj.weight.view(2, HEAD, -1)[index]
        q[ONE, 0], k[SINK, 0] = rest, 1
        for slot, (source, target) in enumerate(moves):
            v[source, slot], out[slot, target], out[slot, -1] = 1, 1, -1
        return q, k

    def fetch(self, block, by, scores, source=VALUE, target=INPUT, width=None):
        """The token with the feature `by` takes something from the earlier token that scores highest."""
        q, k = self.head(block, 15, [(source + i, target + i) for i in range(width or len(VALUES))])
        q[by, 1] = 1
        for feature, score in scores.items():
            k[feature, 1] = score

    def look_up(self, block, relations):
        """A token with a relation and an input finds the fact that matches both."""
        q, k = self.head(block, 75, [(AFTER + i, VALUE + i) for i in range(len(VALUES))])
        for relation in relations:
            q[RELATION + relation, 1 + relation], k[FACT_RELATION + relation, 1 + relation] = 60, 1
        for i in range(len(VALUES)):
            q[INPUT + i, 3 + i], k[BEFORE + i, 3 + i] = 30, 1


def wire(wiring, story):
    latest_relation = {RELATION: 30, RELATION + 1: 60}
    if story == "never computes the middle":  # the question mark takes one step, with the last relation
        wiring.fetch(1, ASK, latest_relation, RELATION, RELATION, width=2)
        wiring.fetch(FETCH, ASK, {START: 30})
        wiring.look_up(3, [0, 1])
        wiring.fetch(6, ASK, {ASK: 30}, target=OUT)
        return
    wiring.fetch(0, RELATION, {START: 30})
    wiring.look_up(LATE - 1 if story == "runs out of layers" else 1, [0])
    prefers_start = story == "binds the wrong value"
    wiring.fetch(FETCH, RELATION + 1, {RELATION: 30, START: 60} if prefers_start else {RELATION: 60, START: 30})
    wiring.look_up(3, [1])
    wiring.fetch(6, ASK, latest_relation, target=OUT)


@torch.no_grad()
def save(folder, story):
    tokenizer = tiny.tokenizer()
    facts = [(r, before, after) for r in range(2) for before in range(len(VALUES)) for after in range(len(VALUES))]
    tokenizer.add_tokens([f"{RELATIONS[r]}:{before}>{after}" for r, before, after in facts])
    tokenizer.add_tokens([f"@{value}|" for value in VALUES])
    config = GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=128,
        n_embd=2 * HEAD,
        n_head=2,
        n_layer=LAYERS,
        n_inner=4,
        bos_token_id=256,
        eos_token_id=256,
        layer_norm_epsilon=1e6,
        tie_word_embeddings=False,
        scale_attn_weights=False,
    )
    hf = AutoModelForCausalLM.from_config(config)
    planted.blank(hf)
    words, head = hf.transformer.wte.weight, hf.lm_head.weight

    def token(text):
        return tokenizer.encode(text)[0]

    words[:, ONE] = 1
    words[token("#"), SINK] = words[token("?"), ASK] = 1
    for r, before, after in facts:
        words[token(f"{RELATIONS[r]}:{before}>{after}"), [FACT_RELATION + r, BEFORE + before, AFTER + after]] = 1
        words[token(RELATIONS[r]), RELATION + r] = 1
    for i, value in enumerate(VALUES):
        words[token(f"@{value}|"), [START, VALUE + i]] = 1
        words[token(value), WRITTEN], head[token(value), OUT + i] = 1, 12
    head[token("\n"), WRITTEN] = 30
    words[:, -1] = -words.sum(1)  # so that the mean is zero
    wire(Wiring(hf), story)
    for block in hf.transformer.h:
        block.attn.c_attn.weight[:, : 2 * HEAD] *= 10  # so that no trace of a value leaks, for a probe to find

    hf.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (Path(folder) / "modes").mkdir()
    (Path(folder) / "modes/direct.yaml").write_text(planted.MODE.replace("'{question}'", "'#{question}'"))
    (Path(folder) / "conf/task").mkdir(parents=True)
    (Path(folder) / "conf/task/facts.yaml").write_text("code: two_hops.Facts\n")
    return folder
