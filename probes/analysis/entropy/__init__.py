"""Entropy at each token and step of a trace, and whether it warns of errors.

With no model, traces whose logs hold top log-probabilities give bounds on entropy.
"""

from probes.analysis.common import Enough
from probes.analysis.registry import Analysis
from probes.records import settings
from probes.text.steps import Unit

MODES = ("think", "direct")


@settings
class EntropyOptions:
    """A step is a `unit` of text. `controls` also forces an answer after each step. `settle` finds where the answer
    settles, and goes with `controls` unless given. Answers are forced in `forced_n` traces, or in all."""

    unit: Unit = "line"
    controls: bool = True
    settle: bool | None = None
    forced_n: Enough | None = None

    @property
    def settles(self) -> bool:
        """Whether settling is looked for."""
        return self.controls if self.settle is None else self.settle


ANALYSIS = Analysis(__name__, EntropyOptions, needs_model=False)
analyze_entropy = ANALYSIS.function()
