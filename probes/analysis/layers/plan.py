"""What the layers' answer needs of a job, and the stages that give it."""

from collections.abc import Sequence
from dataclasses import replace

from probes.analysis.planning import WITH_GRADIENTS, ModePilot, Needs, Pilot, Stage, reasoning_mode
from probes.modes.asker import Asker
from probes.records.result import FEWEST_FOR_INTERVAL

from . import LayersOptions
from .measure_effects import variants
from .measure_halves import REACH, SCORED_TOKENS
from .measure_needed import SCREEN_REACH
from .measure_removal import CANDIDATES, RANDOM_ORDERS, most_removed
from .measure_rounding import ATTRIBUTED_TOKENS, FINER_FORMATS, MOST_FRAGILE
from .needed import FEWEST_TRACES, SCREENED_TRACES
from .smaller import problems_needed

MODES = ("think", "direct")
NEEDS = Needs(right=FEWEST_TRACES + 4, gold=True)
"""A few right traces compute no value that can be found."""

_AFTER_A_SKIP = 0.5
"""The share of the blocks that run again after one is skipped, on average."""


def settled(options: LayersOptions, asker: Asker) -> LayersOptions:
    """With the defaults that go by the model. Blocks are not removed from one under edits."""
    model = asker.model
    options = options.settled(model.n_parameters, model.device.type == "cpu")
    return replace(options, smaller=False) if model.edits and not options.export else options


def needs(options: LayersOptions) -> Needs:
    """To show that a removal is harmless takes more problems than the answer does."""
    return NEEDS._replace(problems=problems_needed(options.tolerance)) if options.wants_smaller else NEEDS


def stages(asker: Asker, modes: Sequence[str] | None, options: LayersOptions, pilot: Pilot) -> list[Stage]:
    """The screen, the confirmation, and any sweep of every edit."""
    model = asker.model
    options = settled(options, asker)
    seen = pilot[reasoning_mode(asker, asker.modes(modes, MODES))]
    with_control = 2 * seen.question_tokens + min(seen.output_tokens, options.reach or seen.output_tokens)
    blocks = min(options.leaders or model.n_layers, model.n_layers)
    traces = min(options.confirm_n or FEWEST_TRACES, len(asker.problems))
    screened = seen.question_tokens + min(seen.output_tokens, options.reach or SCREEN_REACH)
    which = "each block" if blocks == model.n_layers else f"the {blocks} leaders"
    found = [
        Stage(f"Screen {model.n_layers} layers by a backward pass", read=WITH_GRADIENTS * SCREENED_TRACES * screened),
        Stage(
            f"Skip {which} in {traces} right traces or more, and in their copying control",
            read=traces * with_control * (1 + blocks * _AFTER_A_SKIP),
        ),
    ]
    if options.sweeps:
        edits = len(variants(model, options.width(model.n_layers), bool(options.controls)))
        tokens = options.causal_n * with_control * edits * _AFTER_A_SKIP
        found.append(Stage(f"Try {edits} edits on up to {options.causal_n} traces a mode", read=tokens))
    return found + (_smaller_stages(asker, seen, pilot) if options.smaller else [])


def _smaller_stages(asker: Asker, seen: ModePilot, pilot: Pilot) -> list[Stage]:
    model = asker.model
    scale = model.work_scale
    output = max(1, min(seen.output_tokens, scale * REACH))
    traces = min(len(asker.problems) / 2, max(FEWEST_FOR_INTERVAL, scale * SCORED_TOKENS / output))
    a_pass = seen.example_tokens + traces * (seen.question_tokens + output)
    most = most_removed(model.n_layers)
    tried = model.n_layers + (most - 1) * (2 + min(scale * CANDIDATES, model.n_layers)) + most * (3 + RANDOM_ORDERS)
    parts = 2 * model.n_layers + MOST_FRAGILE * len(FINER_FORMATS)
    count = len(asker.problems)
    return [
        Stage(
            f"Remove up to {most} blocks, in a greedy order and in three others", read=tried * _AFTER_A_SKIP * a_pass
        ),
        Stage(
            f"Ask {count} problems anew without the first block, and again for each that is harmless",
            read=count * sum(one.question_tokens for one in pilot.values()),
            written=count * sum(one.output_tokens for one in pilot.values()),
        ),
        Stage(
            "Round each layer's attention and MLP alone, and score a recipe",
            read=(parts * _AFTER_A_SKIP + 2) * a_pass + WITH_GRADIENTS * scale * ATTRIBUTED_TOKENS,
        ),
    ]
