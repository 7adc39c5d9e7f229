"""python -m benchmarks.reading RUN [WORK ...] [--thoughts N]: what reading a run's thoughts, and forcing answers along
them, costs in plain passes over their tokens.

The plain pass is our own fastest: every block, and the log-probability of each output token. The model is the run's.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import probes
from probes.analysis import entropy, heads
from probes.analysis.replays import ReadRequest, read, settling_request
from probes.engine.hooks.metrics import logprob
from probes.engine.model.model import Model
from probes.methods.cuts import Cut, step_ends
from probes.methods.forcing import score_answers, write_answers
from probes.methods.settling import search_settling
from probes.records import Store, Trace

from .measure import once


def plain_pass(model: Model, traces: list[Trace]) -> None:
    probes.replay(model, traces, [logprob(model, "output")])


def reading(model: Model, traces: list[Trace], settles: bool = False) -> None:
    """Every head's score, and the entropy at every token."""
    store = Store()
    requests: list[ReadRequest] = []
    for analysis in (heads.ANALYSIS, entropy.ANALYSIS):
        asker = analysis.asker(model, traces, None, store)
        requests += analysis.requests(asker, None, controls=False)
    if settles:
        requests += [settling_request(asker, trace, step_ends(model, trace)) for trace in traces]
    read(asker, "Reading", requests)


def _every_step(model: Model, traces: list[Trace]) -> list[Cut]:
    cuts = []
    for trace in traces:
        cuts += [Cut(trace, kept) for kept in step_ends(model, trace)]
    return cuts


def scoring_every_step(model: Model, traces: list[Trace]) -> None:
    cuts = _every_step(model, traces)
    score_answers(model, cuts, [[cut.trace.gold] for cut in cuts], as_choices=True)


def writing_every_step(model: Model, traces: list[Trace]) -> None:
    write_answers(model, _every_step(model, traces))


def settling(model: Model, traces: list[Trace]) -> None:
    search_settling(model, traces, [step_ends(model, trace) for trace in traces])


WORK: dict[str, Callable[[Model, list[Trace]], Any]] = {
    "reading": reading,
    "reading-and-settling": partial(reading, settles=True),
    "settling": settling,
    "scoring-every-step": scoring_every_step,
    "writing-every-step": writing_every_step,
}


def _warm_up(model: Model, traces: list[Trace]) -> None:
    """Hashing the weights and our code, and spelling the vocabulary, are done once however many thoughts there are."""
    _ = model.fingerprint, model.vocabulary.matching("")
    for analysis in (heads.ANALYSIS, entropy.ANALYSIS):
        analysis.requests(analysis.asker(model, traces[:1], None, None), None, controls=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(WORK)}; by default, all")
    parser.add_argument("--thoughts", type=int, help="only the first so many")
    given = parser.parse_args()
    chosen = {name: WORK[name] for name in given.work or WORK}

    run = probes.load_run(given.run)
    traces = [trace for trace in run.traces if trace.thought_end and trace.answer][: given.thoughts]
    model = probes.load_model(run.config["model"]["name"])
    _warm_up(model, traces)
    tokens = sum(len(trace.output_ids) for trace in traces)
    print(f"{len(traces)} traces of {tokens:,} output tokens, with {len(_every_step(model, traces))} cuts\n")

    print("| Work | Time | In plain passes |")
    print("|---|---|---|")
    plain, *_ = once(partial(plain_pass, model, traces), str(model.device))
    print(f"| plain pass | {plain:.1f} s | 1 |", flush=True)
    for name, work in chosen.items():
        seconds, *_ = once(partial(work, model, traces), str(model.device))
        print(f"| {name} | {seconds:.1f} s | {seconds / plain:.2f} |", flush=True)


if __name__ == "__main__":
    main()
