"""Where a model is unsure, and whether that warns of an error. All from the tables of tokens and steps."""

import numpy as np
import pandas as pd

from ...records import Estimate, Result
from ...records.trace import verdicts
from ...stats.inference import auroc
from ...stats.intervals import NOTHING, mean
from ...text.steps import DELIMITERS, Unit
from ..common import in_words

_LAST_STEP = 15
TRACE = ["mode", "id"]


def over_problems(rows: pd.DataFrame, column: str) -> Estimate:
    return mean(rows[column].astype(float), rows["family"]) if len(rows) else NOTHING


def with_verdicts(tokens: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    """The tokens that the model chose, each with its step's facts."""
    facts = steps[[*TRACE, "step", "family", "depth", "correct", "final", "end"]]
    joined = tokens.dropna(subset="entropy").merge(facts, on=[*TRACE, "step"])
    return joined.assign(verdict=verdicts(joined["correct"]))


def add_profiles(result: Result, mode: str, tokens: pd.DataFrame) -> None:
    """Layout tokens are listed as a class, and left out of every other mean, which they would only dilute."""
    tokens = tokens.assign(fork=tokens["entropy"] > tokens["entropy"].quantile(0.8))
    content = tokens[tokens["class"] != "layout"]
    views = {"class": tokens, "place": content, "step": content[~content["final"] & (content["step"] <= _LAST_STEP)]}
    rows = [
        {"mode": mode, "by": by, "value": str(value), "verdict": right, "n": (own := over_problems(cell, "entropy")).n}
        | own.columns("entropy")
        | over_problems(cell, "fork").columns("forks")
        for by, view in views.items()
        for (value, right), cell in view.groupby([by, "verdict"])
    ]
    levels = {name: over_problems(cell, "entropy") for name, cell in tokens.groupby("class")}
    by_verdict = {name: over_problems(cell, "entropy") for name, cell in content.groupby("verdict")}
    on_results, overall = over_problems(tokens[tokens["result"]], "entropy"), over_problems(content, "entropy")
    summary = {"mean": overall, "results": on_results, "by_class": levels, "by_verdict": by_verdict}
    result.add(
        f"{mode}: mean token entropy is {overall:.3f} nats (n={overall.n}), and {on_results:.3f} on steps' results. "
        + ", ".join(
            f"{name.capitalize() if not i else name} traces {own:.3f} (n={own.n})"
            for i, (name, own) in enumerate(by_verdict.items())
        )
        + ".",
        f"{mode}, by kind of token: {', '.join(f'{name} {own:.3f}' for name, own in levels.items())}.",
        modes=result.summary.get("modes", {}) | {mode: summary},
    )
    result.extend("entropy", pd.DataFrame(rows))


def add_step_ends(result: Result, tokens: pd.DataFrame, unit: Unit) -> None:
    """The delimiter's probability where a step does end, against the highest that it gets anywhere inside one. A step
    ends at the first delimiter of those that trail it: the second newline of a blank line decides nothing."""
    steps = tokens[~tokens["final"]]
    step, position = [steps[name] for name in (*TRACE, "step")], steps["position"]
    trailing = position >= position.where(steps["token"].str.strip() != "").groupby(step).transform("max")
    end = position.where(trailing & steps["token"].str.contains(DELIMITERS[unit])).groupby(step).transform("min")
    inside = steps[~(position >= end)].groupby(["family", *TRACE, "step"], as_index=False)["p_delimiter"].max()
    ends = {
        "at_ends": over_problems(steps[position == end], "p_delimiter"),
        "inside": over_problems(inside, "p_delimiter"),
    }
    if ends["at_ends"].n:
        result.add(
            f"The step delimiter has probability {ends['at_ends']} where a step ends. Its highest inside a step "
            f"averages {ends['inside']}.",
            delimiter=ends,
        )


def add_sharpness(result: Result, mode: str, thinking: pd.DataFrame, quick: str, direct: pd.DataFrame) -> None:
    """The claim that thinking raises entropy inside steps, while their ends and the final answer get sharper."""
    base = direct[direct["answer"]].groupby("family")["entropy"].mean()
    parts = {
        "inside steps": thinking[~thinking["result"] & ~thinking["final"] & (thinking["class"] != "layout")],
        "at steps' results": thinking[thinking["result"]],
        "at the final answer": thinking[thinking["answer"]],
    }
    gaps = {name: mean((own.groupby("family")["entropy"].mean() - base).dropna()) for name, own in parts.items()}
    said = [
        f"{gap:+.2f} {name} ({in_words(gap, 'higher', 'lower', 'no clear difference')})" for name, gap in gaps.items()
    ]
    rows = [{"where": name, "n": gap.n, **gap.columns("difference")} for name, gap in gaps.items() if gap.n]
    result.add(
        f"Against {quick}'s answer to the same problem, entropy in {mode} is {', '.join(said)}.",
        tables={"sharpness": pd.DataFrame(rows)},
        sharpness=gaps,
    )


def add_warnings(result: Result, tokens: pd.DataFrame, steps: pd.DataFrame) -> None:
    """Wrong answers are compared with right ones of the same depth, and a first wrong step with the sound ones of
    its own trace. Length alone is the bar to beat."""
    graded = tokens.dropna(subset="correct")
    content = graded.assign(entropy=graded["entropy"].where(graded["class"] != "layout"))
    traces = (
        content.assign(on_results=content["entropy"].where(content["result"]))
        .groupby(TRACE)
        .agg(
            **{
                "mean entropy": ("entropy", "mean"),
                "highest entropy": ("entropy", "max"),
                "entropy of results": ("on_results", "mean"),
            },
            **{
                "length alone": ("entropy", "size"),
                "correct": ("correct", "first"),
                "depth": ("depth", "first"),
                "family": ("family", "first"),
            },
        )
    )
    sound = steps[(steps["equations"] > 0) & (steps["first_wrong"] | ~steps["wrong"])]
    sound = sound[sound.groupby(TRACE)["first_wrong"].transform("any")]
    names = {
        "mean entropy": "mean_entropy",
        "highest entropy": "max_entropy",
        "entropy of results": "result_entropy",
        "length alone": "tokens",
    }
    found = {
        "a wrong answer": {
            name: auroc(traces[name], ~traces["correct"].astype(bool), traces["depth"], traces["family"])
            for name in names
        },
        "the first wrong step": {
            name: auroc(sound[c], sound["first_wrong"], sound["id"], sound["family"]) for name, c in names.items()
        },
    }
    rows = [
        {"predicts": what, "signal": name, "n": e.n, **e.columns("auroc")}
        for what, own in found.items()
        for name, e in own.items()
    ]
    for what, own in found.items():
        if np.isnan(own["length alone"].value):
            result.add(f"Whether entropy warns of {what} can't be told: that needs right and wrong ones to compare.")
        else:
            result.add(f"AUROC for {what}: {', '.join(f'{name} {e}' for name, e in own.items())}.")
    result.add(tables={"warnings": pd.DataFrame(rows).dropna(subset="auroc")}, auroc=found)


def add_corrections(result: Result, steps: pd.DataFrame) -> None:
    turns = steps.loc[steps["correction"], [*TRACE, "step"]]
    near = (
        steps.merge(turns, on=TRACE, suffixes=("", "_turn"))
        .eval("offset = step - step_turn")
        .query("-2 <= offset <= 2")
    )
    rows = [
        {"offset": offset, "n": (own := over_problems(cell, "mean_entropy")).n, **own.columns("entropy")}
        | (over_problems(cell, "p_gold").columns("p_gold") if "p_gold" in cell else {})
        for offset, cell in near.groupby("offset")
    ]
    result.add(
        f"{len(turns)} of {len(steps)} steps are self-corrections.",
        tables={"corrections": pd.DataFrame(rows)},
        corrections=len(turns),
    )
