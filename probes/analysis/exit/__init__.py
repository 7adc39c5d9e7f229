"""Early exit: can this model stop thinking sooner, and by what rule? Each rule is set against a fixed cap of the same
mean cost, with its forced answers charged. It is chosen on one half of the problems, and scored on the other."""

from typing import Annotated

from pydantic import Field, PositiveInt

from probes.analysis.registry import Analysis
from probes.records import settings

PROBE_FILE = "exit_probe.csv"


@settings
class ExitOptions:
    """`tolerance` is the loss of accuracy that you will bear. A rule checks at the end of a step, at least `every`
    tokens after it last did: by default about an eighth of the median thought, and at most 256."""

    tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.02
    every: PositiveInt | None = None


ANALYSIS = Analysis(__name__, ExitOptions)
analyze_exit = ANALYSIS.function()
