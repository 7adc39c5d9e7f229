"""Accuracy by depth in each mode (`direct` and `think` unless given), and the depth at which each gives out."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from probes.analysis.registry import Analysis
from probes.records import settings
from probes.tasks.task import MAX_N


@settings
class DepthOptions:
    """One-pass chains are asked in `wordings` wordings and sets of examples. Where a pilot plans them, there are
    `cell_n` (100) to a cell near the limit. `controls` adds the margin, and repeats every curve in each wording.
    `routing` tries routers between a one-pass mode and a thinking one. Where the chains are given, one of up to `grid`
    steps is also asked at each shallower tested depth, and a longer one at depth 1. `grid=0` asks the given problems
    and no others."""

    wordings: Annotated[int, Field(ge=1, le=5)] = 3
    routing: bool = True
    grid: NonNegativeInt = 8
    cell_n: Annotated[int, Field(ge=1, le=MAX_N)] | None = None
    controls: bool = True


ANALYSIS = Analysis(__name__, DepthOptions)
analyze_depth = ANALYSIS.function()
