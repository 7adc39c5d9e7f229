"""What an analysis returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from .errors import resolve
from .readings import Readings
from .trace import Trace

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Number = Annotated[float, BeforeValidator(lambda saved: math.nan if saved is None else saved)]
"""Strict JSON has null in the place of NaN."""

FEWEST_FOR_INTERVAL = 6
"""With fewer problems than this, no interval of a mean can be trusted to cover."""


class Estimate(NamedTuple):
    """A figure, its 95% confidence interval, and the number of problems behind it. What can't be estimated is NaN."""

    value: Number
    low: Number
    high: Number
    n: int

    def __format__(self, spec: str) -> str:
        if math.isnan(self.value):
            return "not measured"
        spec = spec.replace(".", "z.") or "z.2f"  # no negative zero
        if math.isnan(self.low):
            return f"{self.value:{spec}} ({self.why_no_interval})"
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    @property
    def why_no_interval(self) -> str:
        """In words, for one that has no confidence interval."""
        return "too few for an interval" if self.n < FEWEST_FOR_INTERVAL else "too few or too alike for an interval"

    def within(self, least: float, most: float) -> Estimate:
        """Cut to what the quantity can be, which costs the interval no coverage."""
        value, low, high = (bound if math.isnan(bound) else float(min(max(bound, least), most)) for bound in self[:3])
        return Estimate(value, low, high, self.n)

    def columns(self, name: str) -> dict[str, float]:
        """As cells of a table row: `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def plain(value: Any) -> Any:
    """`value` as strict JSON would give it back: estimates as objects, and None for NaN."""
    if isinstance(value, Estimate):
        value = value._asdict()
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass
class Result:
    name: str
    findings: list[str] = field(default_factory=list)
    """Plain sentences, written from the numbers."""
    summary: dict[str, Any] = field(default_factory=dict)
    """Headline figures, each with its interval."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    traces: list[Trace] = field(default_factory=list)
    readings: Readings | None = field(default=None, compare=False)
    """What it was concluded from."""
    stamp: dict[str, Any] | None = field(default=None, compare=False)
    """Which code measured those."""
    origin: dict[str, Any] = field(default_factory=dict, compare=False)
    """The model and the settings, for `save`."""
    conditions: dict[str, Result] = field(default_factory=dict, compare=False)
    """Where an analysis was run under named edits, its own result under each."""

    def save(self, folder: str | Path) -> Path:
        """Write it to a new folder as a run, with its report."""
        return resolve("probes.report.saving.save")(self, Path(folder).expanduser())

    def figures(self) -> dict[str, Figure]:
        """The report's figures by name, as matplotlib objects to restyle."""
        return resolve("probes.report.page.figures")(self)

    def __repr__(self) -> str:
        return "\n".join([f"{self.name} (tables: {', '.join(self.tables)})", *(f"  {f}" for f in self.findings)])

    def _repr_html_(self) -> str:
        """A notebook calls this. The drawing code loads only then."""
        return resolve("probes.report.page.fragment")(self)
