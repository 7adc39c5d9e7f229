"""The traces along which a smaller model is compared with the whole one. Blocks and formats are chosen on a few of one
half of the problems, and scored on a few of the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from probes.analysis.common import identity, is_held_out, spread
from probes.analysis.tidy import about
from probes.methods.divergence import Divergence
from probes.modes.asker import Asker
from probes.records import Trace, digest
from probes.records.result import FEWEST_FOR_INTERVAL

SCORED_TOKENS = 384
"""Output tokens in each half, on a CPU. A GPU takes eight times as many."""
REACH = 256
"""The most of them in one trace, likewise."""


@dataclass
class Half:
    """Some traces, and the divergence along them. The unedited pass is made only if the store lacks something."""

    asker: Asker
    traces: list[Trace]

    @cached_property
    def divergence(self) -> Divergence:
        """From the whole model."""
        return Divergence(self.asker.model, self.traces)

    @cached_property
    def key(self) -> str:
        """For the store."""
        return digest([identity(trace) for trace in self.traces])

    def rows(self, diverged: dict[str, Any], **labels: Any) -> pd.DataFrame:
        """A row for each trace, from the fields of a `Diverged`."""
        return about(self.traces).assign(**labels, **diverged)


def halves(asker: Asker, traces: Sequence[Trace]) -> tuple[Half, Half] | None:
    """The choosing and the held-out one, with right and wrong traces alike. None if either has no trace."""
    scale = asker.model.work_scale
    found = []
    for is_wanted in (False, True):
        taken: list[Trace] = []
        for trace in spread([one for one in traces if one.output_ids and is_held_out(one.problem) == is_wanted]):
            if len(taken) >= FEWEST_FOR_INTERVAL and sum(len(one.output_ids) for one in taken) >= scale * SCORED_TOKENS:
                break
            taken.append(trace.with_output(trace.output_ids[: scale * REACH]))
        found.append(Half(asker, taken))
    choosing, held_out = found
    return (choosing, held_out) if choosing.traces and held_out.traces else None
