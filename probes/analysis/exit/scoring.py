"""What each rule for an early exit would have saved and lost, from a table of forced answers. It needs no model."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from probes.analysis.tidy import cells
from probes.modes.exits import AGREE, CAP, COLUMNS, CONFIDENCE, ENTROPY, PROBE, is_met, signal
from probes.records import Estimate, ProbesError
from probes.stats.intervals import gain, pool, proportion, ratios
from probes.text.grading import same_answer

FULL, HINDSIGHT = "full", "hindsight"
SETTINGS: dict[str, list[float]] = {
    AGREE: [*range(2, 17), 20, 24, 32],
    CONFIDENCE: [0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
    ENTROPY: [0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 1, 2],
    PROBE: [0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1],
}

_NEEDED = ("problem", "sample", "tokens", "answer", "correct")
_MOST_CAPS = 512
_SHOWN_CAPS = 32
_VERDICTS = {"true": 1.0, "1": 1.0, "1.0": 1.0, "false": 0.0, "0": 0.0, "0.0": 0.0}


class ExitOutcome(NamedTuple):
    """Of one way to stop: each problem's mean over its samples."""

    right: Float[np.ndarray, "problem"]
    tokens: Float[np.ndarray, "problem"]


def score_exits(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each `rule` and `setting`, from a table like that of `force_answers` in which each sample's last row is
    its own final answer. It needs `problem`, `sample`, `tokens`, `answer` and `correct`. `cost` is charged if it is
    there, and `probability`, `entropy` and `probe` each add a rule.

    `tokens_saved` is a share of the full thoughts' tokens. `cap_accuracy` is that of a fixed cap of the same mean cost.
    `gain` is `accuracy` less that, and `change` is `accuracy` less the full thoughts'. Each has a 95% confidence
    interval over problems. The rules `cap`, `hindsight` and `full` are there to read the others against.
    """
    thoughts = ForcedThoughts(table)
    return pd.DataFrame(thoughts.row(rule, setting) for rule, setting in thoughts.rules())


class ForcedThoughts:
    """A table of forced answers, sample by sample."""

    def __init__(self, table: pd.DataFrame) -> None:
        table = _checked(table)
        table = _up_to_final(table.assign(thought=table.groupby(["problem", "sample"], sort=False).ngroup()))
        self.rows = table.sort_values(["thought", "tokens"], kind="stable", ignore_index=True)
        thought = self.rows["thought"].to_numpy()
        self.first = np.flatnonzero(np.diff(thought, prepend=-1))
        self.last = np.append(self.first[1:], len(thought)) - 1
        self.problems = self.rows["problem"].to_numpy()[self.first]
        self.tokens = self.rows["tokens"].to_numpy(float)
        self.right = self.rows["correct"].to_numpy(float)
        self.cost = self.rows["cost"].to_numpy(float, copy=True)
        self.cost[self.last] = 0  # a final answer is not forced
        self.cost_so_far = pd.Series(self.cost).groupby(thought).cumsum().to_numpy()
        self.full = self._outcome(self.last, self.cost)
        self._signals: dict[str, Float[np.ndarray, "row"]] = {}

    def rules(self) -> Iterator[tuple[str, float]]:
        """Each rule that the table has the column for, with each setting; then what they are read against."""
        for rule, settings in SETTINGS.items():
            if rule == AGREE or (COLUMNS[rule] in self.rows and self.rows[COLUMNS[rule]].notna().any()):
                yield from ((rule, setting) for setting in settings)
        yield from ((CAP, cap) for cap in self._caps(_SHOWN_CAPS))
        yield HINDSIGHT, np.nan
        yield FULL, np.nan

    def row(self, rule: str, setting: float) -> dict[str, Any]:
        """Of the table that `score_exits` gives."""
        return {"rule": rule, "setting": setting, "n": len(self.full.right), **cells(**self.estimates(rule, setting))}

    def estimates(self, rule: str, setting: float) -> dict[str, Estimate]:
        """By the names of that table's columns."""
        outcome = self.outcome(rule, setting)
        capped = outcome.right if rule == CAP else self._capped_at_cost(outcome.tokens.mean())
        (saved,) = ratios((self.full.tokens - outcome.tokens)[:, None], self.full.tokens[:, None])
        return {
            "tokens_saved": saved._replace(high=float(np.minimum(saved.high, 1))),
            "accuracy": proportion(outcome.right),
            "cap_accuracy": proportion(capped),
            "gain": gain(outcome.right - capped),
            "change": gain(outcome.right - self.full.right),
        }

    def outcome(self, rule: str, setting: float) -> ExitOutcome:
        """A rule that goes by forced answers pays for all up to its stop. A cap and a probe pay only for the last."""
        if rule == FULL:
            return self.full
        if rule == HINDSIGHT:
            return self._outcome(self._settled(), self.cost)
        meets = is_met(rule, setting, self._signal(rule))
        meets[self.last] = True
        stops = np.minimum.reduceat(np.where(meets, np.arange(len(meets)), len(meets)), self.first)
        return self._outcome(stops, self.cost if rule in (CAP, PROBE) else self.cost_so_far)

    def _outcome(self, stops: Int[np.ndarray, "thought"], cost: Float[np.ndarray, "row"]) -> ExitOutcome:
        pooled = pool(np.column_stack([self.right[stops], self.tokens[stops] + cost[stops]]), self.problems)
        return ExitOutcome(*pooled.T)

    def _signal(self, rule: str) -> Float[np.ndarray, "row"]:
        if rule not in self._signals:
            values = self.rows[COLUMNS[rule]].tolist()
            each = [signal(rule, values[first : last + 1]) for first, last in zip(self.first, self.last, strict=True)]
            self._signals[rule] = np.concatenate(each)
        return self._signals[rule]

    def _settled(self) -> Int[np.ndarray, "thought"]:
        """The first place from which the forced answer is the final one, if to stop there costs less than to go on."""
        answers = self.rows["answer"].tolist()
        stops = self.last.copy()
        for thought, (first, last) in enumerate(zip(self.first, self.last, strict=True)):
            row = last
            while row > first and same_answer(answers[row - 1], answers[last]):
                row -= 1
            if self.tokens[row] + self.cost[row] < self.tokens[last]:
                stops[thought] = row
        return stops

    def _caps(self, most: int) -> list[float]:
        """The places of the table, or so many that are spread as those are."""
        places = np.delete(self.tokens, self.last)
        if len(np.unique(places)) > most:
            places = np.quantile(places, np.linspace(0, 1, most), method="lower")
        return np.unique(places).tolist()

    @cached_property
    def _under_caps(self) -> list[ExitOutcome]:
        return [*(self.outcome(CAP, cap) for cap in self._caps(_MOST_CAPS)), self.full]

    def _capped_at_cost(self, tokens: float) -> Float[np.ndarray, "problem"]:
        """Accuracy under the cap of this mean cost. Between two caps, it is that of using each part of the time."""
        if tokens >= self.full.tokens.mean() * (1 - 1e-12):
            return self.full.right
        costs = np.array([outcome.tokens.mean() for outcome in self._under_caps])
        above = int(np.argmax(costs >= tokens))
        if not above:
            return self._under_caps[0].right
        share = (tokens - costs[above - 1]) / (costs[above] - costs[above - 1])
        return (1 - share) * self._under_caps[above - 1].right + share * self._under_caps[above].right


def _up_to_final(table: pd.DataFrame) -> pd.DataFrame:
    """Where the forced rows come in order, a sample's last row is its final one, even if some place lies past its end.
    In a table that is out of order, the one with most tokens is."""
    forced = table[table.duplicated("thought", keep="last")]
    steps = forced.groupby("thought")["tokens"].diff().dropna()
    if steps.empty or (steps < 0).any():
        return table
    return table[table["tokens"] <= table.groupby("thought")["tokens"].transform("last")]


def _checked(table: Any) -> pd.DataFrame:
    """With answers as text or None, and numbers as numbers."""
    if not isinstance(table, pd.DataFrame) or table.empty:
        raise ProbesError("score_exits takes a pandas table with some rows, such as force_answers gives.")
    if missing := [name for name in _NEEDED if name not in table]:
        raise ProbesError(f"The table has no column {missing[0]!r}. It needs {', '.join(_NEEDED)}.")
    table = table.reset_index(drop=True).assign(cost=table["cost"].fillna(0).to_numpy() if "cost" in table else 0)
    for name in ("problem", "sample", "tokens"):
        if table[name].isna().any():
            raise ProbesError(f"Row {table[name].isna().argmax()} has no {name}. Fill it in, or leave its sample out.")
    for name in {"tokens", "cost", "probability", "entropy", "probe"} & set(table):
        numbers = pd.to_numeric(table[name], errors="coerce")
        is_bad = numbers.isna() & table[name].notna()
        if name != "probe":
            is_bad |= (numbers < 0) | (numbers > (1 if name == "probability" else np.finfo(float).max))
        if is_bad.any():
            raise ProbesError(f"Row {is_bad.argmax()} has {table[name][is_bad.argmax()]} as its {name}. Mend it.")
        table[name] = numbers

    answers = [None if pd.isna(answer) else str(answer).strip() or None for answer in table["answer"]]
    table["answer"] = pd.Series(answers, dtype=object)
    right = table["correct"].map(lambda verdict: _VERDICTS.get(str(verdict).strip().lower())).astype(float)
    right[table["correct"].isna() & table["answer"].isna()] = 0
    if right.isna().any():
        row = right.isna().argmax()
        raise ProbesError(f"Row {row} has {table['correct'][row]!r} as `correct`. Grade each answer as true or false.")
    keys = ["problem", "sample", "tokens"]
    is_repeated = table.duplicated(keys) & (table["tokens"] < table.groupby(keys[:-1])["tokens"].transform("max"))
    if is_repeated.any():
        raise ProbesError(
            f"Row {is_repeated.argmax()} repeats a place of its sample. Give each trace a `sample` of its own, and "
            "score one mode at a time."
        )
    return table.assign(correct=right)
