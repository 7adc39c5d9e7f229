"""Which layers carry a model's reasoning: the effect of skipping each block, on problems that the model solves.
And a smaller model: which blocks can really be removed, and which matrices rounded.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from probes.analysis.common import Enough
from probes.analysis.registry import Analysis
from probes.io.rows import read_text
from probes.records import ProbesError, settings

_MOST_FOR_CONTROLS = 10**9
"""Parameters. On two cores the controls of a larger model take hours."""


@settings
class LayersOptions:
    """The answer rests on skipping each block in `confirm_n` right traces, which is 24 to 48 unless given. With
    `leaders`, only that many blocks are skipped: those that a backward pass through other traces ranks first.

    The other effects are measured on up to `causal_n` problems a mode. Where the model solves too few, the reference
    solutions are replayed instead; `reference` forces or forbids that. In a thought, effects are on its first
    computations: those in its first `reach` tokens, if that is given. `controls` adds the other edits and components,
    the logit lens, linear probes, activation patching and oscillation. `windows` skips `window` adjacent blocks at a
    time too, and goes with `controls` unless given. `controls` is on by default, but for a model of over a billion
    parameters on a CPU.

    `smaller` finds what can be dropped within a loss of accuracy of `tolerance`, and a recipe of `bits` a weight. It is
    on unless `controls` is turned off. `text` is a file for the perplexity, and `export` a folder to save it in."""

    causal_n: Enough = 12
    window: Annotated[int, Field(ge=1, le=8)] = 3
    reference: bool | None = None
    reach: PositiveInt | None = None
    controls: bool | None = None
    windows: bool | None = None
    confirm_n: Enough | None = None
    leaders: PositiveInt | None = None
    smaller: bool | None = None
    tolerance: Annotated[float, Field(gt=0, le=1)] = 0.05
    bits: Annotated[float, Field(ge=3.4375, le=8.5)] = 4.5
    text: Path | None = None
    export: Path | None = None

    def __post_init__(self) -> None:
        if self.export and self.smaller is False:
            raise ProbesError("layers.export writes the smaller model. Leave layers.smaller unset.")
        if self.text and len(read_text(self.text).split()) < 2:
            raise ProbesError(f"{self.text} has too little text for a perplexity. Give a file of plain prose.")

    @property
    def wants_smaller(self) -> bool:
        """Whether removal and rounding are measured."""
        return bool(self.export) or (self.controls is not False if self.smaller is None else self.smaller)

    def width(self, n_layers: int) -> int:
        """How many adjacent blocks are skipped at a time, beside each alone."""
        wants_windows = self.controls if self.windows is None else self.windows
        return min(self.window, max(1, n_layers // 2)) if wants_windows else 1

    def settled(self, parameters: int, on_cpu: bool) -> "LayersOptions":
        """With the defaults that go by the model."""
        by_default = not on_cpu or parameters <= _MOST_FOR_CONTROLS
        return replace(
            self, smaller=self.wants_smaller, controls=by_default if self.controls is None else self.controls
        )

    @property
    def sweeps(self) -> bool:
        """Whether every block is edited in every mode, beside what the answer takes."""
        return bool(self.controls) or bool(self.windows) or self.leaders is None


ANALYSIS = Analysis(__name__, LayersOptions)
analyze_layers = ANALYSIS.function()
