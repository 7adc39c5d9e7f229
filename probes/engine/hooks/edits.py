"""Edits: small printable descriptions of what to do to an activation."""

import hashlib
import uuid
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from probes.engine.model import positions as places
from probes.engine.model.model import Model
from probes.engine.model.sites import BY_HEAD, EDITABLE, from_hook_name
from probes.records import ProbesError, Trace

from .direction import Direction
from .readers import Activation, Hooked, Indices, Positions, Reading, Where, as_indices, as_positions, follows_text

Heads = int | Iterable[int] | Iterable[tuple[int, int]] | None


@dataclass(frozen=True)
class Edit(Hooked):
    """Replaces an activation by `change(activation, where)`. Nothing before the problem's start is ever edited."""

    change: Callable[[Activation, Where], Activation] | None = field(default=None, repr=False)
    """None, at `resid_post`, hands the block's input on in place of its output."""
    _: KW_ONLY
    heads: Heads = None
    """The heads that take the change: the same in each layer, or (layer, head) pairs."""
    name: str = "change"
    keys: Positions | None = field(default=None, repr=False)
    """Set by `knock_out`."""
    source: "_Source | None" = field(default=None, repr=False)
    """Set by `patch`."""
    _sites: ClassVar[tuple[str, ...]] = EDITABLE

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_heads()
        if self.heads is not None and self.site not in BY_HEAD:
            raise ProbesError(f"There are no heads at {self.site}. Edit heads at the site 'z', or at q, k, v, pattern.")
        if self.change is None and self.site != "resid_post" and self.keys is None and self.source is None:
            raise ProbesError(f"An edit at {self.site} needs a function that gives the new activation.")

    def _settle_heads(self) -> None:
        """As a tuple of numbers or of pairs. Pairs give the layers too."""
        listed: list[Any] = list(self.heads) if isinstance(self.heads, Iterable) else [self.heads]
        sizes = {len(head) if getattr(head, "ndim", isinstance(head, list | tuple)) else 0 for head in listed}
        if sizes <= {0}:
            object.__setattr__(self, "heads", None if self.heads is None else as_indices(listed, "heads"))
            return
        if sizes != {2}:
            raise ProbesError(f"heads cannot be {listed!r:.60}. Give numbers, or (layer, head) pairs.")
        pairs = sorted({(int(layer), int(head)) for layer, head in listed})
        layers = tuple(sorted({layer for layer, _ in pairs}))
        if self.layers not in (None, layers):
            raise ProbesError("(layer, head) pairs name their layers. Leave layers unset.")
        object.__setattr__(self, "heads", tuple(pairs))
        object.__setattr__(self, "layers", layers)

    def heads_in(self, model: Model, layer: int) -> list[int] | None:
        """The heads that it changes in a layer. None is all of them."""
        if not isinstance(self.heads, tuple):
            return None
        pairs = [head if isinstance(head, tuple) else (layer, head) for head in self.heads]
        heads = [head for of_layer, head in pairs if of_layer % model.n_layers == layer]
        count = model.n_key_heads(layer) if self.site in ("k", "v") else model.n_heads
        if not all(0 <= head < count for head in heads):
            raise ProbesError(f"{model.name} has heads 0 to {count - 1} at {self.site}, not {heads}.")
        return heads

    def layers_in(self, model: Model) -> list[int]:
        """As a reader's. A vector that does not fit one of them is refused too."""
        layers = super().layers_in(model)
        if isinstance(self.change, _Affine) and self.site != "pattern":
            for layer in layers:
                self.change.check_fits(self.site, layer, model.site_shape(self.site, layer))
        return layers

    @property
    def is_skip(self) -> bool:
        """Whether it hands a block's input on as its output."""
        return self.change is None and self.keys is None and self.source is None

    @property
    def has_own_change(self) -> bool:
        """Whether `change` is a user's function, which may count or keep what it is shown."""
        return self.change is not None and not isinstance(self.change, _Affine)

    @property
    def follows_writing(self) -> bool:
        """Whether any part of it goes by the text so far, and so is to see only the tokens that a trace keeps."""
        return self.has_own_change or follows_text(self.positions) or follows_text(self.keys)

    def positions_in(self, model: Model, trace: Trace, length: int | None = None) -> Sequence[int]:
        """Those that it names, less the worked examples and the first token."""
        asked = super().positions_in(model, trace, length)
        editable = asked[bisect_left(asked, trace.start) :]
        if len(editable) == len(asked) or (editable and isinstance(self.positions, str)):
            return editable
        may_name_more = length and callable(self.positions)
        if not editable and not may_name_more:
            raise ProbesError(
                f"This edit would do nothing: its positions in trace {trace.id} end at {asked[-1]}, and the problem "
                f"starts at {trace.start}. Worked examples are never edited. Count positions from trace.start."
            )
        warnings.warn("Some of an edit's positions lie before trace.start, and are not edited.", stacklevel=1)
        return editable

    @cached_property
    def description(self) -> str:
        """What a trace records of the edit. Edits that may differ have different descriptions."""
        name = _mark_of(self.change) if self.name == "change" else self.name
        if self.source:
            name += f" from {self.source.description}"
        said = f"{name} at {self.site}"
        if self.layers is not None:
            said += f", layers {self.layers}"
        if self.heads is not None:
            said += f", heads {self.heads}"
        if self.keys is not None:
            said += f", keys {_describe(self.keys)}"
        return f"{said}, positions {_describe(self.positions)}"

    @classmethod
    def skip(cls, layers: Indices, **where: Any) -> "Edit":
        """Hand each of these blocks' input on as its output."""
        return cls("resid_post", layers=layers, name="skip", **where)

    @classmethod
    def scale(cls, site: str, factor: float, **where: Any) -> "Edit":
        """Multiply the activation."""
        return cls(site, _Affine(factor, 0.0), name=f"scale by {factor}", **where)

    @classmethod
    def ablate(cls, site: str, value: Tensor | float = 0.0, **where: Any) -> "Edit":
        """Put `value` (zero, or a mean) at every position."""
        tensor = torch.as_tensor(value)
        name = f"ablate to {value if isinstance(value, int | float) else _hash_of([tensor])}"
        return cls(site, _Affine(0.0, tensor), name=name, **where)

    @classmethod
    def add(cls, site: str, vector: Direction | Tensor, **where: Any) -> "Edit":
        """Add a vector at every position. A `Direction` has one for each of its layers, which are the default."""
        if isinstance(vector, Direction):
            has_layers = where.get("layers") is not None or from_hook_name(site)
            where = where if has_layers else where | {"layers": vector.layers}
            offset: Direction | Tensor = vector
            values = vector.values
            name = f"add {_hash_of([values])} of layers {vector.layers}"
        else:
            try:
                offset = values = torch.as_tensor(vector).detach().float()
            except (TypeError, ValueError, RuntimeError):
                raise ProbesError(f"Edit.add takes a vector or a direction, not {vector!r:.60}.") from None
            name = f"add {_hash_of([values])}"
        if not values.isfinite().all():
            raise ProbesError("The vector holds NaN or infinity. Give one of finite numbers.")
        edit = cls(site, _Affine(1.0, offset, is_vector=True), name=name, **where)
        if edit.site == "pattern":
            raise ProbesError("No vector fits a pattern, whose size is its trace's. Use Edit.knock_out, or add at z.")
        # The residual stream is one space wherever it is read. Other sites only happen to be as wide.
        is_alike = isinstance(vector, Direction) and vector.site.partition("_")[0] == edit.site.partition("_")[0]
        if isinstance(vector, Direction) and not is_alike:
            raise ProbesError(f"The direction is of {vector.site}, not of {edit.site}. Add it at {vector.site}.")
        return edit

    @classmethod
    def knock_out(cls, keys: Positions, **where: Any) -> "Edit":
        """Stop the edit's positions from attending to `keys`, before the softmax."""
        return cls("pattern", keys=as_positions(keys), name="knock out", **where)

    @classmethod
    def patch(cls, site: str, readings: Sequence[Reading], from_layer: int | None = None, **where: Any) -> "Edit":
        """Put in the activations that `replay` read from other traces: reading i into trace i. Named positions are
        lined up by their name, and any others place for place. `from_layer` takes them from another layer or site."""
        if not isinstance(readings, Sequence) or not all(isinstance(reading, Reading) for reading in readings):
            raise ProbesError("Edit.patch takes one reader's readings, as in `(readings,) = replay(...)`.")
        edit = cls(site, source=_Source(readings, from_layer), name="patch", **where)
        if from_layer is None:
            for reading in readings:
                reading.check_is_of(edit.site)
        return edit


@dataclass(frozen=True, eq=False)
class _Affine:
    """factor × activation + offset. It has no state, so it may be run on guessed tokens too."""

    factor: float
    offset: Direction | Tensor | float
    is_vector: bool = False
    """If so, one number does not stand for a whole vector."""

    def __call__(self, activation: Activation, at: Where) -> Activation:
        scaled = activation * self.factor if self.factor else torch.zeros_like(activation)
        return scaled + self._offset_in(at.layer)

    def _offset_in(self, layer: int) -> Tensor | float:
        return self.offset.at(layer) if isinstance(self.offset, Direction) else self.offset

    def check_fits(self, site: str, layer: int, shape: tuple[int, ...]) -> None:
        """Refuse an offset that can't be added to one position's activation of this shape."""
        given = tuple(torch.as_tensor(self._offset_in(layer)).shape)
        padded = (1,) * (len(shape) + 1 - len(given)) + given
        broadcasts = len(padded) == len(shape) + 1 and all(
            a in (1, b) for a, b in zip(padded, (1, *shape), strict=True)
        )
        if not broadcasts or (self.is_vector and padded[-1] != shape[-1]):
            raise ProbesError(
                f"The vector has the shape {given}, but {site} has the shape {shape} in this model. Give one of that "
                "width; for a vector a layer, give a direction."
            )


@dataclass(frozen=True, eq=False)
class _Source:
    readings: Sequence[Reading]
    layer: int | None

    @property
    def description(self) -> str:
        """A hash of the values that are patched in."""
        hashed = _hash_of(reading.values for reading in self.readings)
        return hashed if self.layer is None else f"layer {self.layer} of {hashed}"

    def reading(self, row: int) -> Reading:
        """The one for the trace of this index."""
        if row >= len(self.readings):
            raise ProbesError(f"There are {len(self.readings)} readings, and more traces. Give one for each, in order.")
        return self.readings[row]

    def counterparts(self, model: Model, row: int, name: str, positions: Sequence[int]) -> Sequence[int]:
        """For each of a trace's edited positions, the one in the other trace that it is patched from."""
        other = self.reading(row).trace
        if name in places.RANGES or other is None:
            return positions
        theirs = places.locate(model.vocabulary, other, name)
        if len(theirs) != len(positions):
            raise ProbesError(
                f"{name!r} is {len(theirs)} tokens in trace {other.id}, and {len(positions)} in the one that it is "
                f"patched into. Patch at 'end of {name}', or choose traces that match."
            )
        return theirs


def _describe(positions: Positions) -> str:
    if callable(positions):
        return _mark_of(positions)
    return positions if isinstance(positions, str) else str(as_indices(positions, "positions"))


def _hash_of(tensors: Iterable[Tensor]) -> str:
    state = hashlib.blake2b(digest_size=4)
    for tensor in tensors:
        state.update(tensor.detach().float().cpu().contiguous().numpy().data)
    return state.hexdigest()


_marks: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def _mark_of(function: Any) -> str:
    """What a function does can't be told from outside, so two of them are never taken for the same."""
    name = getattr(function, "__name__", type(function).__name__)
    mark = f"{name} #{uuid.uuid4().hex[:6]}"
    with suppress(TypeError):  # a callable that can't be a weak key is marked afresh for each edit
        return _marks.setdefault(function, mark)
    return mark
