"""What the layers' answer needs of a job, and the stages that give it."""

from collections.abc import Sequence

from probes.analysis.planning import WITH_GRADIENTS, Needs, Pilot, Stage, reasoning_mode
from probes.modes.asker import Asker

from . import LayersOptions
from .measure_effects import variants
from .measure_needed import SCREEN_REACH
from .needed import FEWEST_TRACES, SCREENED_TRACES

MODES = ("think", "direct")
NEEDS = Needs(right=FEWEST_TRACES + 4, gold=True)
"""A few right traces compute no value that can be found."""

_AFTER_A_SKIP = 0.5
"""The share of the blocks that run again after one is skipped, on average."""


def stages(asker: Asker, modes: Sequence[str] | None, options: LayersOptions, pilot: Pilot) -> list[Stage]:
    """The screen, the confirmation, and any sweep of every edit."""
    model = asker.model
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
        edits = len(variants(model, options.window, options.controls))
        tokens = options.causal_n * with_control * edits * _AFTER_A_SKIP
        found.append(Stage(f"Try {edits} edits on up to {options.causal_n} traces a mode", read=tokens))
    return found
