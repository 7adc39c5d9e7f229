"""What the entropy's answer needs of a job, and the stages that give it."""

from collections.abc import Sequence

from probes.analysis.planning import Needs, Pilot, Stage, reasoning_mode
from probes.modes.asker import Asker

from . import MODES, EntropyOptions
from .conclude_warning import FEWEST_OF_EACH

NEEDS = Needs(right=FEWEST_OF_EACH, wrong=FEWEST_OF_EACH, of_each=48)
"""On 48 of each, an AUROC's interval seldom holds both 0.5 and 0.75, so there is nearly always a verdict."""

_FORCED_TOKENS = 60
"""About what the closings and answers of one trace's cuts come to."""


def stages(asker: Asker, modes: Sequence[str] | None, options: EntropyOptions, pilot: Pilot) -> list[Stage]:
    """One pass through every trace, and one more through those in which answers are forced."""
    chosen = asker.modes(modes, MODES)
    counts = {mode: len(asker.problems) * asker.samples(mode) for mode in chosen}
    tokens = sum(counts[mode] * pilot[mode].tokens for mode in chosen)
    found = [Stage(f"Read the entropy of {sum(counts.values())} traces", read=tokens)]

    main = reasoning_mode(asker, chosen)
    passes = options.controls + options.settles
    if passes and not asker.mode(main).one_pass:
        count = min(counts[main], options.forced_n or counts[main])
        tokens = passes * count * (pilot[main].tokens + _FORCED_TOKENS)
        found.append(Stage(f"Force answers along {count} traces", read=tokens))
    return found
