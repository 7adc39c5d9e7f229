"""Hold each thought open to the largest budget, and force an answer at each budget under each rule."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Any

import pandas as pd

from probes.analysis.common import identity
from probes.analysis.tidy import about
from probes.methods.cuts import Cut
from probes.methods.forcing import write_answers
from probes.modes.asker import Asker
from probes.modes.prompts import ANSWER_CAP
from probes.modes.steering import hold_open
from probes.records import ProbesError, Readings, Trace

from . import CUT, WAIT, BudgetOptions

log = logging.getLogger(__name__)

_SHORT_BUDGETS = (0, 16, 32, 64, 128, 192)


def measure(asker: Asker, modes: Sequence[str] | None, options: BudgetOptions) -> Readings:
    """The table `answers` has a row for each trace, rule and budget: the `tokens` spent, and the `answer`."""
    mode = _mode(asker, modes)
    budgets = sorted(set(options.budgets or _usual_budgets(asker, mode)))
    prompts = []
    for problem in asker.problems:
        for sample in range(asker.samples(mode)):
            prompts.append(replace(asker.prompt(mode, problem, sample=sample), most=budgets[-1]))
    longest_prompt = max(len(prompt.trace.prompt_ids) for prompt in prompts)
    asker.model.check_can_write(longest_prompt + budgets[-1] + 2 * ANSWER_CAP, "The largest budget")
    asker.announce([mode], most=budgets[-1])
    asker.store.tell_once(log.info, f"The budgets are {', '.join(map(str, budgets))} tokens.")

    traces = asker.write("Thinking to the budget", prompts, hold_open)
    saved = asker.each(
        "Forcing answers",
        traces,
        key=lambda trace: (identity(trace), trace.id, budgets),
        work=lambda unit: _answers(asker, unit, budgets),
        size=asker.model.unit // 2,
    )
    answers = pd.DataFrame(chain(*saved), columns=["id", "rule", "budget", "tokens", "answer"])
    return Readings({"answers": about(traces).merge(answers, on="id")}, {"mode": mode}, traces)


def _mode(asker: Asker, modes: Sequence[str] | None) -> str:
    usual = "native" if asker.model.vocabulary.thinking else "think"
    mode, *others = asker.modes(modes, [usual], announce=False)
    if others or asker.given or not asker.mode(mode).unaided or asker.asking.max_tokens:
        raise ProbesError(
            "Budgets take problems and one plain thinking mode, such as think or native, and no asking.max_tokens."
        )
    return mode


def _usual_budgets(asker: Asker, mode: str) -> Sequence[int]:
    """None, then seven that double up to a quarter of the model's cap, since every thought is held open that long.
    A model that is not known to write at length gets budgets that suit a few worked steps."""
    cap = asker.advice.usage(asker.mode(mode).thinking).max_tokens or 0
    largest = min(cap, asker.model.writing_context) // 4
    if largest <= _SHORT_BUDGETS[-1]:
        return _SHORT_BUDGETS
    return [0, *(largest // 2**halvings for halvings in range(7))]


def _answers(asker: Asker, traces: list[Trace], budgets: list[int]) -> list[list[list[Any]]]:
    """For each trace, its rows of `answers`."""
    # Many rules and budgets cut a trace at the same place, and share one forced answer.
    cuts = {}
    spent = {}
    for trace, rule, budget in product(traces, (CUT, WAIT), budgets):
        # The first forced token is our "Wait": left alone, the model would have stopped there.
        available = trace.forced[0] if rule == CUT and trace.forced else len(trace.output_ids)
        tokens = min(budget, available)
        spent[trace.id, rule, budget] = tokens
        cuts[trace.id, tokens] = Cut(trace, tokens)
    answers = dict(zip(cuts, write_answers(asker.model, list(cuts.values()), asking=asker.asking), strict=True))

    rows: dict[str, list[list[Any]]] = {trace.id: [] for trace in traces}
    for (name, rule, budget), tokens in spent.items():
        rows[name].append([name, rule, budget, tokens, answers[name, tokens]])
    return list(rows.values())
