"""Chains of arithmetic that stay in a range, built backward from the answer so that answers can be balanced."""

from random import Random
from typing import Any, NamedTuple

from probes.records import ProbesError

_TRIES = 2000


class Link(NamedTuple):
    """One value of a chain, and how it comes from the one before. A chain's first link has no operator."""

    operator: str
    operand: Any
    values: tuple[int, int]
    """In the problem and in its twin, which differs only in the chain's first value."""

    @property
    def rule(self) -> str:
        """The operation as a question states it, such as `-3`."""
        return "" if self.operand is None else f"{self.operator}{self.operand}"


def apply(value: int, operator: str, operand: int) -> int:
    """`value operator operand`, where a division rounds down."""
    return {"+": value + operand, "-": value - operand, "*": value * operand, "/": value // operand}[operator]


def exact_step(value: int, link: Link) -> int | None:
    """What a link makes of this value. None for a division that leaves a remainder."""
    return None if link.operator == "/" and value % link.operand else apply(value, link.operator, link.operand)


def walk(
    rng: Random, depth: int, answer: int, values: range, operators: str, operands: range, may_cancel: bool = False
) -> list[Link]:
    """Every step is one-to-one, so changing any link changes the answer."""
    moves = [(sign, k) for sign in operators for k in operands if k > (sign in "*/")]
    near = [v for v in range(answer - 3, answer + 4) if v != answer and v in values]
    for attempt in range(_TRIES):
        links, pair = list[Link](), (answer, rng.choice(near if attempt < 20 else values))
        while len(links) < depth and pair[0] != pair[1]:
            earlier = {move: before for move in moves if (before := _undo(pair, *move, values))}
            # Two steps that cancel would make the chain shallower than it looks.
            if links and not may_cancel:
                earlier = {move: before for move, before in earlier.items() if before != links[-1].values} or earlier
            if not earlier:
                break
            # The operator is drawn first, or those with fewer possible operands would hardly appear.
            sign = rng.choice(sorted({sign for sign, _ in earlier}))
            move = rng.choice([move for move in earlier if move[0] == sign])
            links.append(Link(*move, pair))
            pair = earlier[move]
        if len(links) == depth:
            return [Link("", None, pair), *reversed(links)]
    raise ProbesError(
        f"No chain of {depth} steps of {operators!r} ends at {answer} and stays within {values[0]} to {values[-1]}. "
        "Include both + and - in task.operators, or widen task.low and task.high."
    )


def _undo(pair: tuple[int, int], sign: str, operand: int, values: range) -> tuple[int, int] | None:
    first, second = (apply(value, {"+": "-", "-": "+", "*": "/", "/": "*"}[sign], operand) for value in pair)
    exact = sign != "*" or (first * operand, second * operand) == pair
    return (first, second) if exact and first in values and second in values else None
