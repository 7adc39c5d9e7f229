"""python -m benchmarks.lengths [ANALYSIS ...]: how each analysis grows from a thought of 3,200 tokens to 32,000.

The model is tiny, so that our own work is what shows. Attention has to grow with the square of the length, and so its
time is counted apart: that of the kernel, and of building patterns and handing them to their readers.
"""

import multiprocessing
import random
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import probes
from probes.analysis import health
from probes.analysis.heads.measure_tracking import Scoring, numbers_of
from probes.analysis.layers.effects import Variant
from probes.analysis.layers.measure_effects import edit_layers, scored_trace
from probes.engine.hooks import hooks
from probes.engine.model.model import Model
from probes.engine.runtime import packed
from probes.modes.asker import Asker
from probes.records import Trace

from .measure import once
from .setting import Setting

SHORT, LONG = 3_200, 32_000
_SAMPLED = probes.Asking(temperature=1.0)
"""Greedy, random weights would never write an end token."""
QUESTION = "A shop has 12 completions and 30 pads. How many things are there?"


class Cost(NamedTuple):
    seconds: float
    """Outside attention."""
    in_attention: float
    megabytes: float


def thoughts(model: Model, length: int) -> list[Trace]:
    """Two thoughts of sums, each on the result of the one before."""
    rows = []
    for seed in range(2):
        rng = random.Random(seed)
        lines = []
        value = 12
        tokens = 0
        while tokens < length:
            added = rng.randint(1, 99)
            lines.append(f"Then {value} + {added} = {value + added}.\n")
            value += added
            tokens += len(model.vocabulary.encode(lines[-1]))
        output = f"<think>\n{''.join(lines)}</think>\nAnswer: 42"
        rows.append({"prompt": f"{QUESTION}{' ' * seed}\n", "output": output, "answer": 42, "depth": 1})
    return probes.read_traces(rows)


def write(model: Model, traces: list[Trace]) -> None:
    """As many tokens as a thought has, under the stop rule of a mode that writes steps."""
    length = len(model.vocabulary.encode(traces[0].text))
    asking = probes.Asking(max_tokens=length, temperature=1.0, examples=0)
    endless = replace(model)
    vars(endless)["end_ids"] = frozenset()
    (trace,) = probes.ask(endless, [traces[0].problem], "think", asking=asking)
    assert len(trace.output_ids) == length


def edit_each_layer(model: Model, traces: list[Trace]) -> None:
    """`analyze_layers` makes no edits in a model that solves nothing. These are its edits, on every result."""
    asker = Asker(model, traces)
    scored = [scored_trace(asker, trace) for trace in asker.given["imported"]]
    edit_layers(asker, "", scored, [], [Variant(layer) for layer in range(model.n_layers)])


def score_heads(model: Model, traces: list[Trace]) -> None:
    """`analyze_heads` reads whole traces only beside its dear controls. This is that reading alone."""
    asker = Asker(model, traces)
    Scoring(asker, numbers_of(asker, asker.given["imported"])).read("")


ANALYSES: dict[str, Callable[[Model, list[Trace]], Any]] = {
    "writing": write,
    "depth": partial(probes.analyze_depth, wordings=1),
    "heads": score_heads,
    "layers": partial(probes.analyze_layers, controls=False, reference=False),
    "layer-edits": edit_each_layer,
    "entropy": partial(probes.analyze_entropy, controls=False, settle=True),
    "faithfulness": partial(probes.analyze_faithfulness, causal_n=1, resamples=1, asking=_SAMPLED),
    "health": health.ANALYSIS,
}


def cost(name: str, length: int) -> Cost:
    in_attention = 0.0

    def time_apart(owner: Any, method: str) -> None:
        real = getattr(owner, method)

        def timed(*args: Any) -> Any:
            nonlocal in_attention
            began = time.perf_counter()
            result = real(*args)
            in_attention += time.perf_counter() - began
            return result

        setattr(owner, method, timed)

    time_apart(packed._Packed, "unedited")
    time_apart(hooks.Hooks, "_at_attention")
    model = replace(Setting(model="tiny").ours(), memory=2**27)
    ANALYSES[name](model, thoughts(model, 200))  # so that imports are not timed
    traces = thoughts(model, length)
    in_attention = 0.0
    seconds, megabytes, _ = once(partial(ANALYSES[name], model, traces), "cpu")
    return Cost(seconds - in_attention, in_attention, megabytes)


def main() -> None:
    print(f"| Analysis | {SHORT:,} tokens | {LONG:,} tokens | Time grows | Memory grows | Attention, apart |")
    print("|---|---|---|---|---|---|")
    for name in sys.argv[1:] or ANALYSES:
        costs = []
        for length in (SHORT, LONG):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                costs.append(process.submit(cost, name, length).result())
        short, long = costs
        cells = [f"{one.seconds:.2f} s, {one.megabytes:,.0f} MB" for one in costs]
        cells += [f"{long.seconds / short.seconds:.1f}×", f"{long.megabytes / max(1, short.megabytes):.1f}×"]
        print(f"| {name} | {' | '.join(cells)} | {short.in_attention:.1f} s, {long.in_attention:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
