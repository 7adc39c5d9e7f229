"""The rules for an early exit from a chain of thought: where they look, and when they stop. A table of forced answers
and a model that is writing go by this one definition. It needs no torch."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from probes.records import ProbesError, Trace
from probes.text.grading import same_answer
from probes.text.growing import NewestStep

AGREE, CONFIDENCE, ENTROPY, PROBE, CAP = "agree", "confidence", "entropy", "probe", "cap"
COLUMNS = {AGREE: "answer", CONFIDENCE: "probability", ENTROPY: "entropy", PROBE: "probe", CAP: "tokens"}
"""What each rule goes by, in a table of forced answers."""
ENTROPY_WINDOW = 3

_SPELLING = re.compile(
    rf"(?P<name>{'|'.join(COLUMNS)}) (?P<setting>\d+(?:\.\d+)?)(?: every (?P<every>[1-9]\d*))?(?: with (?P<file>.+))?"
)


class ExitRule(NamedTuple):
    name: str
    setting: float
    every: int = 1
    """The fewest tokens from one check to the next. A check is always at the end of a step."""
    file: str | None = None
    """The probe's weights."""

    def __str__(self) -> str:
        said = f"{self.name} {np.format_float_positional(self.setting, trim='-')}"
        said += f" every {self.every}" if self.every > 1 else ""
        return f"{said} with {self.file}" if self.file else said


def parse_rule(text: str) -> ExitRule:
    """The inverse of `str`."""
    match = _SPELLING.fullmatch(text.strip())
    if not match or bool(match["file"]) != (match["name"] == PROBE):
        raise ProbesError(
            f"stop={text!r} is no rule. Give one such as 'agree 3', 'confidence 0.9 every 64', 'entropy 0.1', "
            "'cap 512' or 'probe 0.8 with exit_probe.csv', or a function of the trace so far."
        )
    rule = ExitRule(match["name"], float(match["setting"]), int(match["every"] or 1), match["file"])
    if rule.name == CONFIDENCE and rule.setting > 1:
        raise ProbesError(f"stop={text!r} would never stop. Give the confidence as a probability, such as 0.9.")
    if rule.name == AGREE and (rule.setting < 1 or rule.setting % 1):
        raise ProbesError(f"stop={text!r} must count answers in a row. Give a whole number, such as 3.")
    return rule


def signal(name: str, values: Sequence[Any]) -> Float[np.ndarray, "check"]:
    """What a rule holds against its setting at each check of one thought, from its column's values up to there.

    `agree` counts the equal answers in a row, and `entropy` takes the range of the last three values."""
    if name == AGREE:
        runs = np.zeros(len(values))
        for check, answer in enumerate(values):
            if isinstance(answer, str):
                runs[check] = runs[check - 1] + 1 if check and same_answer(answer, values[check - 1]) else 1
        return runs
    numbers = pd.Series(values, dtype=float)
    if name == ENTROPY:
        window = numbers.rolling(ENTROPY_WINDOW)
        numbers = window.max() - window.min()
    return numbers.to_numpy()


def is_met(name: str, setting: float, signals: Float[np.ndarray, "check"]) -> Bool[np.ndarray, "check"]:
    """Whether the rule stops at each check. It never does at NaN."""
    return signals <= setting if name == ENTROPY else signals >= setting


class Checks:
    """Tells where in one thought a rule looks: at the first end of a step that is `every` tokens after the last
    check. It goes by the text so far alone, so it finds the same places in a finished trace as in a growing one."""

    def __init__(self, trace: Trace, every: int) -> None:
        self.step = NewestStep(trace)
        self.every = every
        self.last_tokens = 0
        self.last_step: int | None = None

    def is_due(self, output: str, tokens: int) -> bool:
        """To be asked once after each token."""
        if tokens < self.last_tokens + self.every or not output[-1:].isspace():
            return False
        self.step.follow(output)
        if self.step.follows_thought or not self.step.may_end or len(self.step.before) == self.last_step:
            return False
        self.last_tokens = tokens
        self.last_step = len(self.step.before)
        return True


def checked_places(trace: Trace, every: int) -> list[int]:
    """How many output tokens a finished trace had at each check."""
    checks = Checks(trace, every)
    places = []
    characters = 0
    for tokens, length in enumerate(trace.token_lengths[:-1], 1):
        characters += length
        if checks.is_due(trace.text[:characters], tokens):
            places.append(tokens)
    return places


def probe_scores(weights: Mapping[str, Any], residuals: Float[np.ndarray, "check width"]) -> Float[np.ndarray, "check"]:
    """`weights` is the table `exit_probe`, whose last row is the bias."""
    *by_feature, bias = weights["weight"]
    return residuals @ np.array(by_feature) + bias


def read_probe(file: str, width: int) -> pd.DataFrame:
    """The table `exit_probe` of a run, which must be of a model of this width."""
    try:
        weights = pd.read_csv(Path(file).expanduser(), usecols=["weight"], dtype=float)
    except (OSError, ValueError) as error:
        raise ProbesError(
            f"Can't read a probe from {file} ({error}). Give the path of a run's exit_probe.csv."
        ) from None
    if len(weights) != width + 1 or weights["weight"].isna().any():
        raise ProbesError(f"{file} is no probe of a model {width} wide. Run experiment=exit on this model.")
    return weights
