"""`permutation` at one token a step, for the small models that `experiment=scaling` trains."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from random import Random
from typing import ClassVar

from probes.records import Operand, Problem, Step, settings

from .programs import digits
from .task import Generated, Page
from .twins import Recipe

STATES, LONGEST = 5, 12
MOVES = {"A": (1, 2, 3, 4, 0), "B": (1, 0, 2, 3, 4), "C": (2, 4, 1, 0, 3), "D": (0, 3, 4, 2, 1)}
"""A and B alone generate all 120 permutations. With many more moves, minutes of training get no further than depth
2."""


def _request() -> str:
    rules = [f"{move} turns n into {list(table)}[n]" for move, table in MOVES.items()]
    return f"Start from the number, and apply each letter in turn: {'; '.join(rules)}. What number is left at the end?"


def _apply(state: int, move: str) -> int:
    return MOVES[move][state]


def _other_moves(_state: int, move: str) -> list[str]:
    return [other for other in MOVES if other != move]


@settings
class States(Generated):
    """`3 A D B`: a state, then the permutations to apply to it. The worked solution is the state after each."""

    default_depths: ClassVar[tuple[int, ...]] = tuple(range(1, LONGEST + 1))

    def answers(self) -> range:
        """The states."""
        return range(STATES)

    def depth_range(self) -> range:
        """Up to the longest sequence of moves."""
        return range(1, LONGEST + 1)

    def make(self, depth: int, rng: Random, answer: int) -> Problem:
        """`depth` random moves, from the start that leads to `answer`."""
        moves, start = rng.choices(list(MOVES), k=depth), answer
        for move in reversed(moves):
            start = MOVES[move].index(start)
        # The twin has another first move, not another start: that is the first token, which can't be patched.
        other = rng.choice([move for move in MOVES if MOVES[move][start] != MOVES[moves[0]][start]])
        recipe = Recipe(start, moves, self.answers(), _apply, _other_moves, self._write)
        return replace(self._write(start, moves), twin=self._write(start, [other, *moves[1:]]), recipe=recipe)

    def _write(self, start: int, moves: Sequence[str], stated: int = 0) -> Problem:
        """The first `stated` moves are made beforehand."""
        start = reduce(_apply, moves[:stated], start)
        moves = moves[stated:]
        solution, steps, state, operand = Page(), list[Step](), start, Operand(str(start), (0, 1))
        for hop, move in enumerate(moves, 1):
            state = MOVES[move][state]
            written = solution.add(" {state}", state=state)["state"]
            steps.append(Step((operand,), str(state), written, move, statement=(2 * hop, 2 * hop + 1)))
            operand = Operand(str(state), step=len(steps) - 1)
        return Problem(
            " ".join([str(start), *moves]),
            str(state),
            len(moves),
            solution=solution.text,
            steps=tuple(steps),
            request=_request(),
            design="set",
            choices=digits(self.answers()),
            shortcuts={"last line": str(MOVES[moves[-1]][start])},
        )
