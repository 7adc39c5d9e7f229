"""How many chains the answer needs, from a pilot on the chains that choose the heads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probes.analysis.common import replayed_tokens
from probes.analysis.planning import WITH_GRADIENTS, Needs, Pilot, Stage, reasoning_first
from probes.modes.asker import Asker

from . import HeadsOptions
from .chains import WorkedChains, worked_chains
from .measure_ablation import FEW, Ablator
from .measure_tracking import Scoring, heads_of
from .rule import NAMED, broken_shares, chosen, excess_broken, is_needed
from .scores import Scores
from .sets import DRAWS_A_CHAIN, head_sets

MODES = ("think", "direct")
NEEDS = Needs()

SCORED = 32
"""Held-out chains that confirm the heads, unless `causal_n` is given. They are also enough for an ablation that the
pilot shows to be plainly harmful."""
ABLATED = 128
"""Otherwise, on this many an interval seldom holds both `NEEDED` and `NOT_NEEDED`."""
EXTRAS_N = 12
"""Held-out chains for the dearer controls, unless `causal_n` is given."""
OWN_TRACES = 8
OWN_TOKENS = 600
"""Without `controls`, this many of the model's own traces are scored, as far as this many tokens of output."""
SHOWN_TOKENS = 2000
"""Read for the report's viewer, in all."""


class Sizes(NamedTuple):
    held_out: int
    """Chains to ablate the heads on."""
    later_layers: float = 1.0
    """The share of the layers that an ablation runs again, or 0 if the pilot expects none."""
    gets_steps_right: bool = True
    """False if the pilot saw the model get none right, so that no ablation could break one."""


def modes_of(asker: Asker, modes: Sequence[str] | None) -> list[str]:
    """The main one comes first: the first that writes steps, or else the first."""
    return reasoning_first(asker, asker.modes(modes, MODES))


def sizes(chains: WorkedChains, options: HeadsOptions) -> Sizes:
    """By an ablation on a few of the choosing chains."""
    least = options.causal_n or SCORED
    if not chains.choosing:
        return Sizes(least, later_layers=0)
    heads = heads_of(chains.asker.model)
    rows = Scoring(chains.asker, chains.choosing).read("Scoring heads on chains")
    candidates = chosen(Scores.from_rows(rows, [numbers.layout.trace for numbers in chains.choosing]))
    if not candidates:
        return Sizes(least, later_layers=0)
    later_layers = 1 - heads.layer[candidates].min() / heads.shape["n_layers"]
    if options.causal_n:
        return Sizes(least, later_layers)

    tried = Ablator(chains.asker, chains.choosing).named("Trying the ablation", chains.choosing[-FEW:], candidates)
    if not len(broken_shares(tried, NAMED)):
        return Sizes(least, later_layers=0, gets_steps_right=False)
    return Sizes(SCORED if is_needed(excess_broken(tried)) else ABLATED, later_layers)


def stages(asker: Asker, modes: Sequence[str] | None, options: HeadsOptions, pilot: Pilot) -> list[Stage]:
    """What is left to do after the pilot."""
    main, *others = modes_of(asker, modes)
    chains = worked_chains(asker, main)
    with asker.model.sharing():
        size = sizes(chains, options)
    held_out = chains.held_out(options.causal_n or SCORED)
    tokens = float(np.mean([replayed_tokens(numbers.layout.trace) for numbers in held_out] or [0]))
    every = len(chains.choosing) + len(held_out)

    scored = len(held_out) + every
    planned = [Stage(f"Score every head on {every} worked chains, with numbers and with words", scored * tokens)]
    if size.later_layers:
        ablated = min(size.held_out, len(held_out)) if chains.is_fixed else size.held_out
        passes = ablated * (1 + (1 + DRAWS_A_CHAIN) * size.later_layers)
        planned.append(Stage(f"Ablate the tracking heads, and random ones, on {ablated} chains", passes * tokens))
        passes = FEW * (WITH_GRADIENTS + 1 + options.top * size.later_layers)
        planned.append(Stage(f"Rank heads by a backward pass, and ablate the first {options.top}", passes * tokens))
    if options.controls:
        heads = heads_of(asker.model)
        sets = len(head_sets(heads, range(len(heads)), options.top))
        passes = every + min(options.causal_n or EXTRAS_N, len(held_out)) * (3 * sets + 16) * (size.later_layers or 1)
        planned.append(Stage("Ablate and patch rising numbers of heads, and score random weights", passes * tokens))

    count = len(asker.problems) if options.controls else min(OWN_TRACES, len(asker.problems))
    own = 0.0
    for mode in [main, *others] if options.controls else [main]:
        if mode in pilot:
            output = pilot[mode].output_tokens if options.controls else min(pilot[mode].output_tokens, OWN_TOKENS)
            own += count * (pilot[mode].question_tokens + output)
    planned.append(
        Stage(f"Score the heads on the model's own traces of {count} problems", own + min(own, SHOWN_TOKENS))
    )
    return planned
