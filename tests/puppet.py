"""Policies that stand in for a model's choice of token, so that modes and analyses meet known behaviour.

A policy takes the prompt, the output so far and a seed, and gives the text that it would write next.
"""

import random
import re
from functools import cache

from probes.engine.generation import generate

END = "<|end_of_text|>"


def take_over(monkeypatch, policy):
    # Both are asked again at every token of every row.
    @cache
    def spelled(vocabulary, ids):
        return "".join(vocabulary.pieces(ids))

    @cache
    def first_token(vocabulary, text):
        return vocabulary.encode(text)[0]

    def step(batch, hooks, rows, sampling, logprobs):
        vocabulary = batch.model.vocabulary
        for i in batch.rows:
            row = rows[i]
            said = policy(spelled(vocabulary, row.completion.prompt_ids), row.completion.text, row.seed)
            options = [(said, 0.0)] if isinstance(said, str) else said
            choices = [(first_token(vocabulary, text), logprob) for text, logprob in options]
            row.accept([next(c for c in choices if c[0] not in row.turn.banned)], (), batch.model.end_ids)

    monkeypatch.setattr(generate, "step", step)


def reciting(text):
    return lambda prompt, output, seed: text[len(output) :] or END


def solver(slip=lambda name, seed: 0, reads_steps=True):
    """Works an arithmetic chain a line at a time, off by `slip`. If it `reads_steps`, it trusts what is written."""

    def policy(prompt, output, seed):
        program = re.findall(
            r"^(\w) = (\w)(?: ([-+]) (\d))?$", prompt.rpartition("print(")[0].rpartition("\n\n")[2], re.MULTILINE
        )
        *lines, partial = (prompt.rpartition("\n")[2] + output).split("\n")
        written = {line[0]: int(re.findall(r"-?\d+$", line)[0]) for line in lines if re.fullmatch(r"\w = .*\d", line)}
        true = {}
        for name, parent, sign, operand in program:
            true[name] = true[parent] + int(sign + operand) if sign else int(parent)
        known, todo = written if reads_steps else true, [line for line in program if line[0] not in written]
        if partial.startswith("A") or not todo:
            wanted = f"Answer: {[0, *known.values()][-1]}\n"
        else:
            name, parent, sign, operand = todo[0]
            result = known[parent] + int(sign + operand) + slip(name, seed) if sign else None
            wanted = f"{name} = {parent}" + (
                f" {sign} {operand} = {known[parent]} {sign} {operand} = {result}\n" if sign else "\n"
            )
        return wanted[len(partial) :] if wanted.startswith(partial) else "\n"

    return policy


def answering_if(can_answer):
    """Answers a program at once. It guesses unless `can_answer(depth, length, whether the last line is asked)`."""

    @cache
    def answer(prompt, seed):
        program, _, rest = prompt.rpartition("print(")
        values = {}
        depths = {}
        for name, parent, operation in re.findall(r"(\w+) = (\w+)(.*)", program.rpartition("print(")[2]):
            values[name] = eval(parent + operation, {}, values)
            depths[name] = depths.get(parent, -1) + 1
        asked = rest.partition(")")[0]
        if asked in values and can_answer(depths[asked], len(values) - 1, asked == list(values)[-1]):
            return values[asked]
        return random.Random(seed).randrange(10)

    return lambda prompt, output, seed: f" {answer(prompt, seed)}\n"[len(output) :] or END
