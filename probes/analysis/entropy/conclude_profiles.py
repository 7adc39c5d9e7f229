"""Every figure here is a mean over problems of each problem's mean. Entropy is in nats."""

from dataclasses import dataclass

import pandas as pd

from probes.analysis.common import AMOUNT, SHARE, over_problems, working_part
from probes.analysis.tidy import cells, stacked
from probes.analysis.typed import Merged
from probes.records import Estimate, Trace
from probes.records.trace import REPLY, RIGHT, THOUGHT, WRONG
from probes.stats.inference import auroc, auroc_lead
from probes.stats.intervals import mean
from probes.text.roles import ROLES
from probes.text.steps import DELIMITERS, Unit

from .conclude_tokens import TRACE, content

WRONG_ANSWER = "a wrong answer"
MEAN_ENTROPY = "mean entropy"
LENGTH_ALONE = "length alone"

_LAST_STEP = 15
_FORK_QUANTILE = 0.8
_STEPS_AROUND = 2
_SIGNALS = {
    MEAN_ENTROPY: "mean_entropy",
    "highest entropy": "max_entropy",
    "entropy of results": "result_entropy",
    LENGTH_ALONE: "tokens",
}


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Of a thought, or of a reply."""

    mean: Estimate
    results: Estimate
    """At first computations."""
    restatements: Estimate
    computations: dict[str, int]
    """How many numbers are `first` computations, and how many are `restated`."""
    by_class: dict[str, Estimate]
    by_verdict: dict[str, Estimate]


@dataclass(frozen=True, kw_only=True)
class ModeProfile:
    headline: Merged[Profile]
    part: str
    """The one that the headline is of: where the mode reasons."""
    parts: dict[str, Profile]


def profiles(
    tokens: dict[str, pd.DataFrame], traces: dict[str, list[Trace]]
) -> tuple[dict[str, ModeProfile], pd.DataFrame]:
    """Each mode's means, and a table of them by class of token, place, step and role."""
    modes = {}
    tables = []
    for mode, of_mode in tokens.items():
        parts = {}
        for part in (THOUGHT, REPLY):
            in_part = of_mode[of_mode["part"] == part]
            if len(in_part):
                parts[part] = _profile(in_part)
                tables.append(_profile_table(mode, part, in_part))
        working = working_part(traces[mode])
        headline = working if working in parts else next(iter(parts))
        modes[mode] = ModeProfile(headline=parts[headline], part=headline, parts=parts)
    return modes, stacked(tables)


def _profile(tokens: pd.DataFrame) -> Profile:
    return Profile(
        mean=over_problems(content(tokens), "entropy", AMOUNT),
        results=over_problems(tokens[tokens["result"]], "entropy", AMOUNT),
        restatements=over_problems(tokens[tokens["restated"]], "entropy", AMOUNT),
        computations={"first": _count_numbers(tokens, "result"), "restated": _count_numbers(tokens, "restated")},
        by_class={kind: over_problems(cell, "entropy", AMOUNT) for kind, cell in tokens.groupby("class")},
        by_verdict={
            verdict: over_problems(cell, "entropy", AMOUNT) for verdict, cell in content(tokens).groupby("verdict")
        },
    )


def _count_numbers(tokens: pd.DataFrame, column: str) -> int:
    """A number may take several tokens in a row."""
    starts_a_run = tokens[column] & ~tokens.groupby("id")[column].shift(fill_value=False)
    return int(starts_a_run.sum())


def _profile_table(mode: str, part: str, tokens: pd.DataFrame) -> pd.DataFrame:
    """A fork is a token in the top fifth by entropy."""
    tokens = tokens.assign(fork=tokens["entropy"] > tokens["entropy"].quantile(_FORK_QUANTILE))
    counted = content(tokens).assign(step=lambda rows: rows["step_in_part"])
    views = {
        "class": tokens,
        "place": content(tokens),
        "step": counted[~counted["final"] & (counted["step"] <= _LAST_STEP)],
        "role": content(tokens),
    }
    rows = []
    for by, view in views.items():
        for (value, verdict), cell in view.groupby([by, "verdict"]):
            entropy = over_problems(cell, "entropy", AMOUNT)
            row = {"mode": mode, "part": part, "by": by, "value": str(value), "verdict": verdict, "n": entropy.n}
            rows.append(row | cells(entropy=entropy, forks=over_problems(cell, "fork", SHARE)))
    return pd.DataFrame(rows)


def roles(steps: pd.DataFrame) -> dict[str, Estimate]:
    """A role's share is (tokens in its steps) / (tokens in the thought). `steps` has one part of one mode."""
    tokens = steps.pivot_table("tokens", [*TRACE, "family"], "role", "sum").reindex(columns=ROLES).fillna(0)
    shares = tokens.div(tokens.sum(axis=1), axis=0).reset_index()
    return {role: over_problems(shares, role, SHARE) for role in ROLES}


def sharpness(tokens: pd.DataFrame, part: str, one_pass: pd.DataFrame) -> dict[str, Estimate]:
    """Entropy at some kind of token while thinking, less that of the one-pass answer to the same problem.

    The claim is that thinking raises it inside steps, while their results and the final answer get sharper. The steps
    are those of one `part`; the final answer is always in the reply.
    """
    base = one_pass[one_pass["answer"]].groupby("family")["entropy"].mean()
    thinking = tokens[tokens["part"] == part]
    kinds = {
        "inside steps": content(thinking[~thinking["result"] & ~thinking["final"]]),
        "at steps' results": thinking[thinking["result"]],
        "at the final answer": tokens[tokens["answer"]],
    }
    gaps = {}
    for where, rows in kinds.items():
        differences = rows.groupby("family")["entropy"].mean() - base
        gaps[where] = mean(differences.dropna())
    return gaps


def warnings(tokens: pd.DataFrame, steps: pd.DataFrame) -> dict[str, dict[str, Estimate]]:
    """The AUROC by what is predicted, and then by signal. Length alone is the baseline."""
    return {WRONG_ANSWER: _of_wrong_answers(tokens), "the first wrong step": _of_first_wrong_steps(steps)}


def _of_wrong_answers(tokens: pd.DataFrame) -> dict[str, Estimate]:
    """The chance that a wrong trace has more of the signal than a right one of the same depth."""
    traces = _signals(tokens)
    wrong = traces["verdict"] == WRONG
    return {name: auroc(traces[column], wrong, traces["depth"], traces["family"]) for name, column in _SIGNALS.items()}


def lead_over_length(tokens: pd.DataFrame) -> Estimate:
    """Mean entropy's AUROC for a wrong answer, less that of length alone."""
    traces = _signals(tokens)
    wrong = traces["verdict"] == WRONG
    return auroc_lead(traces["mean_entropy"], traces["tokens"], wrong, traces["depth"], traces["family"])


def _signals(tokens: pd.DataFrame) -> pd.DataFrame:
    """A row for each trace that is right or wrong."""
    graded = tokens[tokens["verdict"].isin([RIGHT, WRONG])]
    of_content = graded["entropy"].where(graded["class"] != "layout")
    graded = graded.assign(entropy=of_content, of_results=of_content.where(graded["result"]))
    return graded.groupby(TRACE).agg(
        mean_entropy=("entropy", "mean"),
        max_entropy=("entropy", "max"),
        result_entropy=("of_results", "mean"),
        tokens=("entropy", "size"),
        verdict=("verdict", "first"),
        depth=("depth", "first"),
        family=("family", "first"),
    )


def _of_first_wrong_steps(steps: pd.DataFrame) -> dict[str, Estimate]:
    """The chance that the first wrong step has more of the signal than a sound step of its own trace."""
    checked = steps[(steps["equations"] > 0) & (steps["first_wrong"] | ~steps["wrong"])]
    checked = checked[checked.groupby(TRACE)["first_wrong"].transform("any")]
    wrong = checked["first_wrong"]
    return {name: auroc(checked[column], wrong, checked["id"], checked["family"]) for name, column in _SIGNALS.items()}


@dataclass(frozen=True, kw_only=True)
class Delimiter:
    """The probability of a token that ends a step."""

    at_ends: Estimate
    inside: Estimate
    """The highest that it gets anywhere inside a step."""


def delimiter(tokens: pd.DataFrame, unit: Unit) -> Delimiter | None:
    """A step ends at the first delimiter of those that trail it: the second newline of a blank line decides nothing."""
    tokens = tokens[~tokens["final"]]
    by_step = [tokens[column] for column in (*TRACE, "step")]
    position = tokens["position"]
    last_with_text = position.where(tokens["token"].str.strip() != "").groupby(by_step).transform("max")
    is_trailing_delimiter = (position >= last_with_text) & tokens["token"].str.contains(DELIMITERS[unit])
    end = position.where(is_trailing_delimiter).groupby(by_step).transform("min")

    at_ends = over_problems(tokens[position == end], "p_delimiter", SHARE)
    if not at_ends.n:
        return None
    before_end = tokens[end.isna() | (position < end)]
    highest = before_end.groupby(["family", *TRACE, "step"], as_index=False)["p_delimiter"].max()
    return Delimiter(at_ends=at_ends, inside=over_problems(highest, "p_delimiter", SHARE))


def around_corrections(steps: pd.DataFrame) -> pd.DataFrame:
    """Entropy, and the gold answer's probability if it was forced, by `offset` from a step that turns back."""
    turns = steps.loc[steps["correction"], [*TRACE, "step"]]
    pairs = steps.merge(turns, on=TRACE, suffixes=("", "_of_turn"))
    offsets = pairs["step"] - pairs["step_of_turn"]
    rows = []
    for offset, cell in pairs[offsets.abs() <= _STEPS_AROUND].groupby(offsets):
        entropy = over_problems(cell, "mean_entropy", AMOUNT)
        row = {"offset": offset, "n": entropy.n, **cells(entropy=entropy)}
        if "p_gold" in cell:
            row |= cells(p_gold=over_problems(cell, "p_gold", SHARE))
        rows.append(row)
    return pd.DataFrame(rows)
