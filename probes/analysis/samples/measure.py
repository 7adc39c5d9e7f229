"""The traces are all that there is to read."""

from collections.abc import Sequence
from itertools import chain

from probes.analysis.registry import NoOptions
from probes.modes.asker import Asker
from probes.records import Readings, Trace


def measure(asker: Asker, modes: Sequence[str] | None, options: NoOptions) -> Readings:
    """The model only writes them."""
    usual = "native" if asker.model.vocabulary.thinking else "think"
    return Readings(traces=list(chain.from_iterable(map(asker.ask, asker.modes(modes, [usual])))))


def measure_without_model(traces: list[Trace], options: NoOptions) -> Readings:
    """They are given."""
    return Readings(traces=traces)
