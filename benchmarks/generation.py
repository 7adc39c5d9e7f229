"""Greedy generation: worked steps for 32 chains, where the solution is a draft, and 32 GSM8K problems with none."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool
from torch import Tensor

import probes
from probes.modes.basic import answered
from probes.modes.prompts import Prompt, make_prompt
from probes.modes.templates import load_mode

from . import llama_writer
from .one_pass import Ids, reused
from .setting import MEDIUM, SMALL, Setting, Work, Workload, operations

N, MOST = 32, 128


@dataclass(frozen=True)
class Generation:
    model: str
    task: str
    asking: probes.Asking

    def prompts(self, setting: Setting) -> list[Prompt]:
        which: dict[str, Any] = {"path": setting.gsm8k} if self.task == "gsm8k" else {"depths": [4]}
        words, problems = setting.vocabulary(self.model), probes.make_problems(self.task, n=N, **which)
        return [make_prompt(words, self.asking, load_mode("think"), problem) for problem in problems]

    def ours(self, setting: Setting) -> Work:
        model, prompts = setting.ours(self.model), self.prompts(setting)

        def run(_: None) -> list[tuple[int, ...]]:
            return [trace.output_ids for trace in probes.ask(model, [p.problem for p in prompts], asking=self.asking)]

        def needed(outputs: list[tuple[int, ...]]) -> float:
            own = [
                range(p.trace.start, len(p.trace.ids) + len(ids) - 1) for p, ids in zip(prompts, outputs, strict=True)
            ]
            return operations(model, [range(prompts[0].trace.start), *own], sum(map(len, outputs)))

        return Work(run, needed=needed)

    def _generate(self, setting: Setting, batches: tuple[int, ...], **lookup: int) -> Work:
        """The examples' cache is reused. Rows are sorted by length, and each stops by the same rule as ours."""
        hf, words, prompts = setting.hf(self.model), setting.vocabulary(self.model), self.prompts(setting)
        order, done = sorted(range(N), key=lambda i: len(prompts[i].trace.ids)), answered(prompts[0])
        shared, end = prompts[0].trace.start, words.tokenizer.eos_token_id

        def batch(rows: list[tuple[int, ...]], cache: Any) -> list[tuple[int, ...]]:
            width, lengths = max(map(len, rows)), dict[int, int]()
            checked = [0] * len(rows)
            padded = [[*row[:shared], *[-1] * (width - len(row)), *row[shared:]] for row in rows]
            ids = torch.tensor(padded, device=setting.device)

            def stop(so_far: Ids, _: object) -> Bool[Tensor, "row"]:
                for i, written in enumerate(so_far[:, width:].tolist()):
                    # With prompt lookup a step brings several tokens, of which any may be the last.
                    for length in range(checked[i] + 1, len(written) + 1):
                        is_last = written[length - 1] == end or done(words.tokenizer.decode(written[:length]))
                        if is_last and i not in lengths:
                            lengths[i] = length
                    checked[i] = len(written)
                return torch.tensor([i in lengths for i in range(len(rows))], device=setting.device)

            how = {"max_new_tokens": MOST, "do_sample": False, "pad_token_id": end, "stopping_criteria": [stop]}
            how |= {"past_key_values": cache(len(rows)), "attention_mask": (ids >= 0).long(), **lookup}
            written = hf.generate(ids.clamp(min=0), **how)[:, width:]
            return [tuple(own[: lengths.get(i)]) for i, own in enumerate(written.tolist())]

        def run(size: int) -> list[tuple[int, ...]]:
            rows = [prompts[i].trace.ids for i in order]
            cache = reused(hf, torch.tensor([rows[0][:shared]], device=setting.device))
            outputs = [ids for first in range(0, N, size) for ids in batch(rows[first : first + size], cache)]
            return [outputs[order.index(i)] for i in range(N)]

        return Work(run, batches)

    def tuned(self, setting: Setting) -> Work:
        return self._generate(setting, (32, 16))

    def prompt_lookup(self, setting: Setting) -> Work:
        """`transformers` drafts from the prompt for one row at a time."""
        return self._generate(setting, (1,), prompt_lookup_num_tokens=8)

    def llama_cpp(self, setting: Setting) -> Work:
        """It has no stop rule like ours, so it is told how long each reply is."""
        model, prompts = setting.ours(self.model), self.prompts(setting)
        traces = probes.ask(model, [prompt.problem for prompt in prompts], asking=self.asking)
        asked = [trace.prompt_ids for trace in traces]
        counts = [len(trace.output_ids) for trace in traces]
        stack = ExitStack()
        write = stack.enter_context(llama_writer.writing(model, "F32", N, context=sum(map(len, asked)) + sum(counts)))
        return Work(lambda _: write(asked, counts), close=stack.close, is_served=True)

    def workload(self) -> Workload:
        compiled = [self.llama_cpp] if llama_writer.PROGRAM.exists() else []
        return Workload(self.ours, [self.tuned, *compiled, self.prompt_lookup])


WORKED = Generation(MEDIUM, "arithmetic", probes.Asking(max_tokens=MOST)).workload()
FREE = Generation(SMALL, "gsm8k", probes.Asking(examples=5, max_tokens=MOST)).workload()
