"""Which layers carry a model's reasoning: the effect of skipping each block, on problems that the model solves."""

from typing import Annotated

from pydantic import Field, PositiveInt

from probes.analysis.common import Enough
from probes.analysis.registry import Analysis
from probes.records import settings


@settings
class LayersOptions:
    """The answer rests on skipping each block in `confirm_n` right traces, which is 24 to 48 unless given. With
    `leaders`, only that many blocks are skipped: those that a backward pass through other traces ranks first.

    The other effects are measured on up to `causal_n` problems a mode. Where the model solves too few, the reference
    solutions are replayed instead; `reference` forces or forbids that. In a thought, effects are on its first
    computations: those in its first `reach` tokens, if that is given. `controls` adds the other edits and components,
    the logit lens, linear probes, activation patching and oscillation. `windows` skips `window` adjacent blocks at a
    time too, and goes with `controls` unless given."""

    causal_n: Enough = 12
    window: Annotated[int, Field(ge=1, le=8)] = 3
    reference: bool | None = None
    reach: PositiveInt | None = None
    controls: bool = True
    windows: bool | None = None
    confirm_n: Enough | None = None
    leaders: PositiveInt | None = None

    @property
    def sweeps(self) -> bool:
        """Whether every block is edited in every mode, beside what the answer takes."""
        return self.controls or bool(self.windows) or self.leaders is None


ANALYSIS = Analysis(__name__, LayersOptions)
analyze_layers = ANALYSIS.function()
