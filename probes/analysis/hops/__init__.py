"""Why one pass gives out: where each hop is computed, and what rescues the answers that fail."""

from typing import Annotated

from pydantic import Field

from probes.analysis.common import Enough
from probes.analysis.registry import Analysis
from probes.records import settings


@settings
class HopsOptions:
    """Each map patches up to `causal_n` pairs of problems, at up to `layers` evenly spaced layers and at every one in
    the band that attribution finds. Each rescue is scored on `rescue_n` held-out failures."""

    causal_n: Enough = 12
    layers: Annotated[int, Field(ge=2)] = 12
    rescue_n: Enough = 60


ANALYSIS = Analysis(__name__, HopsOptions, version=2)
analyze_hops = ANALYSIS.function()
