"""Twins of a generated chain that differ from it at a chosen hop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from probes.records import Problem, seeded
from probes.records.problem import OPERAND, SAME_VALUE, STATED


@dataclass(frozen=True)
class Recipe:
    """How a chain was written, so that it can be written again with other operations."""

    start: int
    operations: Sequence[Any]
    answers: Sequence[int]
    """Every value must stay among these, so that a twin has the same number of tokens."""
    apply: Callable[[int, Any], int | None]
    """None where the operation doesn't come out even."""
    others: Callable[[int, Any], Sequence[Any]]
    """The operations that differ from one, on this value, in its operand alone."""
    write: Callable[[int, Sequence[Any], int], Problem]
    """Takes a start, the operations, and the hop whose value is to be stated outright. That is 0 for the start."""

    def __call__(self, hop: int, kind: str) -> Problem | None:
        """Hops count from 1."""
        own = self._values(self.start, self.operations)
        if own is None or not 1 <= hop <= len(self.operations):
            return None
        if kind == STATED:
            return self.write(self.start, self.operations, hop) if hop < len(self.operations) else None
        if kind == SAME_VALUE:
            return self._with_same_value(hop, own)
        for changed in self._changed(self.start, self.operations, hop):
            values = self._values(self.start, changed)
            if not values or values[-1] == own[-1]:
                continue
            if kind == OPERAND:
                return self._twin(self.start, changed)
            # The first change is the plain twin's, so that the two have the same value at this hop.
            for crossed in self._changed(self.start, changed, hop + 1):
                again = self._values(self.start, crossed)
                if again and again[-1] not in (own[-1], values[-1]):
                    return self._twin(self.start, crossed)
            return None
        return None

    def _twin(self, start: int, operations: Sequence[Any]) -> Problem:
        """It has twins of its own."""
        return replace(self.write(start, operations, 0), recipe=replace(self, start=start, operations=operations))

    def _values(self, start: int, operations: Sequence[Any]) -> list[int] | None:
        """The start, and the value after each hop. None if any is out of range."""
        values = [start]
        for operation in operations:
            value = self.apply(values[-1], operation)
            if value is None or value not in self.answers:
                return None
            values.append(value)
        return values

    def _changed(self, start: int, operations: Sequence[Any], hop: int) -> list[list[Any]]:
        """The chains that have another operand at this hop, in an order that is fixed but favours none."""
        values = self._values(start, operations[: hop - 1])
        if values is None or hop > len(operations):
            return []
        others = list(self.others(values[-1], operations[hop - 1]))
        seeded(start, str(operations), hop).shuffle(others)
        return [[*operations[: hop - 1], other, *operations[hop:]] for other in others]

    def _with_same_value(self, hop: int, own: list[int]) -> Problem | None:
        starts = [start for start in self.answers[:100] if start != self.start]
        seeded(self.start, str(self.operations)).shuffle(starts)
        for start, keeps_operand in product(starts, (False, True)):
            for operations in [self.operations] if keeps_operand else self._changed(start, self.operations, hop):
                values = self._values(start, operations)
                if values and values[hop] == own[hop]:
                    return self._twin(start, operations)
        return None
