"""Readers: small printable descriptions of what to keep of an activation, and the readings that they give."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Float, Int
from torch import Tensor

from probes.engine.model import positions as places
from probes.engine.model.model import Model
from probes.engine.model.sites import SITES, from_hook_name
from probes.records import ProbesError, Trace

Activation = Float[Tensor, "position ..."]
Positions = str | Sequence[int] | Callable[[Trace], Iterable[int]]
Indices = int | Iterable[int] | None


class Where(NamedTuple):
    """What a chunk of activation belongs to."""

    trace: Trace
    row: int
    """The trace's index in the list that was given."""
    layer: int
    positions: Int[Tensor, "position"]
    """Indices into `trace.ids`, rising. They are on the CPU."""


def as_indices(given: Any, what: str = "layers") -> tuple[int, ...] | None:
    """A number or several, as a tuple. `what` names them in an error."""
    if given is None:
        return None
    try:
        return tuple(map(int, given)) if isinstance(given, Iterable) else (int(given),)
    except (TypeError, ValueError):
        raise ProbesError(f"{what} cannot be {given!r:.60}. Give a number, or a list of them.") from None


def as_positions(positions: Positions) -> Positions:
    """A name is checked. Indices become a tuple, since an iterator would serve only the first trace."""
    if isinstance(positions, str) and positions not in places.RANGES:
        places.parse(positions)
    if isinstance(positions, str | range) or callable(positions):
        return positions
    return as_indices(positions, "positions") or ()


def follows_text(positions: Positions | None) -> bool:
    """Whether they must be looked for again after each token that a model writes."""
    return callable(positions) or places.names_steps(positions)


def resolve_positions(model: Model, trace: Trace, positions: Positions, length: int | None = None) -> Sequence[int]:
    """Rising. `length` is how long the trace may still grow."""
    if isinstance(positions, str):
        return places.locate(model.vocabulary, trace, positions, length)
    length = length or len(trace.ids)
    given = positions(trace) if callable(positions) else positions
    chosen = sorted({int(p) + len(trace.ids) if p < 0 else int(p) for p in given})
    if chosen and not 0 <= chosen[0] <= chosen[-1] < length:
        raise ProbesError(f"Trace {trace.id} has positions 0 to {length - 1}, not {chosen[0]} to {chosen[-1]}.")
    return chosen


@dataclass(frozen=True)
class Hooked:
    site: str
    """One of ours, or a TransformerLens hook name, which gives the layer too."""
    _: KW_ONLY
    layers: Indices = None
    """Every layer that has the site, unless given. Negative numbers count from the end."""
    positions: Positions = "problem"
    """A name such as `output`, `operands 2` or `answering`; or indices into `trace.ids`, as a list or a function of
    the trace."""
    _sites: ClassVar[tuple[str, ...]] = SITES

    def __post_init__(self) -> None:
        hooked = from_hook_name(str(self.site))
        if hooked and self.layers is not None:
            raise ProbesError(f"{self.site} names its layer. Leave layers unset, or use the site {hooked[0]!r}.")
        if hooked:
            object.__setattr__(self, "site", hooked[0])
            object.__setattr__(self, "layers", hooked[1])
        if self.site not in self._sites:
            raise ProbesError(f"{type(self).__name__} has no site {self.site!r}. Choose from {', '.join(self._sites)}.")
        if self.site == "logits" and self.layers is not None:
            raise ProbesError("Logits come only after the last layer. Leave layers unset, or read the site 'lens'.")
        object.__setattr__(self, "layers", as_indices(self.layers))
        object.__setattr__(self, "positions", as_positions(self.positions))

    def layers_in(self, model: Model) -> list[int]:
        """Rising, and counted from the start. One that lacks the site is refused."""
        if self.site == "logits":
            return [model.n_layers - 1]
        having = model.layers_with(self.site)
        if not having:
            raise ProbesError(f"{model.name} has no {self.site} in any layer. Choose another site.")
        wanted = as_indices(self.layers)
        layers = having if wanted is None else sorted({i + model.n_layers if i < 0 else i for i in wanted})
        if not layers or not set(layers) <= set(having):
            span = f"layers {having[0]} to {having[-1]}" if len(having) == model.n_layers else f"layers {having}"
            raise ProbesError(f"{model.name} has {self.site} in {span}, not in {wanted}. Choose among those.")
        return layers

    def positions_in(self, model: Model, trace: Trace, length: int | None = None) -> Sequence[int]:
        """Rising. `length` is how long the trace may still grow."""
        return resolve_positions(model, trace, self.positions, length)

    def check_reaches(self, model: Model, traces: Sequence[Trace]) -> None:
        """Some traces may lack a role, but not all."""
        if traces and places.names_steps(self.positions) and not any(self.positions_in(model, t) for t in traces):
            roles = sorted({step.role for trace in traces for step in trace.steps()})
            raise ProbesError(
                f"None of these {len(traces)} traces has a step for {self.positions!r}. Their steps' roles are "
                f"{', '.join(roles) or 'none'}: choose one of those, or give more traces."
            )


@dataclass(frozen=True)
class Reader(Hooked):
    """Keeps `reduce(activation, where)` of a site: one entry a position. Without `reduce`, the activation itself.

    After the position axis, `q` and `z` have head and d, `k` and `v` have kv_head and d, `pattern` has head and key
    (every position of the trace), `neurons` has the MLP's width, `lens` and `logits` have the vocabulary, and the
    other sites have the model's width. All are given in float32.
    """

    reduce: Callable[[Activation, Where], Activation] | None = field(default=None, repr=False)


def check_site(site: str) -> None:
    """For a method that is given its layers apart, or takes them all."""
    reader = Reader(site)
    if reader.site != site:
        raise ProbesError(f"{site} names a layer, and this takes a site alone. Give {reader.site!r}.")


@dataclass(frozen=True)
class Reading:
    """What one reader kept of one trace."""

    values: Float[Tensor, "layer position ..."]
    layers: list[int]
    positions: list[int]
    tokens: list[str]
    """The text at each position."""
    trace: Trace | None = field(default=None, repr=False, compare=False)
    site: str | None = None

    @cached_property
    def _index(self) -> dict[int, int]:
        return {position: i for i, position in enumerate(self.positions)}

    def check_is_of(self, site: str) -> None:
        """Many sites have the same width, so the wrong one would give a number."""
        if self.site not in (None, site):
            raise ProbesError(f"These readings are of {self.site}, and the edit is at {site}. Read them at {site}.")

    def at(self, layer: int, positions: Iterable[int]) -> Activation:
        """The values of one layer, at these positions of the trace."""
        try:
            return self.values[self.layers.index(layer), [self._index[position] for position in positions]]
        except (KeyError, ValueError):
            raise ProbesError(
                f"The reading lacks layer {layer} or some of the positions asked of it. "
                "Read the layers and positions that you patch. Unless those are named, the traces must line up."
            ) from None
