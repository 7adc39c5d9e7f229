"""Pool the seeds of each arm of a comparison, and say which arm is the more accurate.

An arm is the runs that differ in their seed alone. A question counts once, however many seeds have asked it.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import pandas as pd
from scipy import stats

from probes.analysis.tidy import cells
from probes.analysis.words import in_mode, in_points, to_settle
from probes.records import Estimate
from probes.stats.intervals import Z, gain, pool, proportion

from .run import Run

Arms = dict[str, list[Run]]
"""By name, in the order in which they were given."""


def _answers(runs: Sequence[Run]) -> pd.DataFrame:
    """A row for each graded trace in the first wording. Problems about one program are one `family`."""
    rows = []
    for run in runs:
        first_of: dict[str, str] = {}
        for trace in run.traces:
            if trace.correct is not None and not trace.wording:
                question = f"{trace.problem.question or trace.problem.id}\n{trace.gold}"
                family = first_of.setdefault(trace.problem.owner, question)
                rows.append((run.config["seed"], trace.mode, trace.depth, question, family, float(trace.correct)))
    return pd.DataFrame(rows, columns=["seed", "mode", "depth", "question", "family", "right"])


def _difference(ours: pd.DataFrame, theirs: pd.DataFrame, z: float = Z) -> Estimate:
    """In accuracy, on the questions that both were asked."""
    by_question = ours.groupby("question").agg(right=("right", "mean"), family=("family", "first"))
    differences = (by_question["right"] - theirs.groupby("question")["right"].mean()).dropna()
    return gain(pool(differences, by_question.loc[differences.index, "family"]), z)


def _by_mode(arms: Arms) -> dict[str, dict[str, pd.DataFrame]]:
    found: dict[str, dict[str, pd.DataFrame]] = {}
    for label, runs in arms.items():
        for mode, rows in _answers(runs).groupby("mode", sort=False):
            found.setdefault(mode, {})[label] = rows
    return found


def paired_with_first(arms: Arms) -> pd.DataFrame:
    """Each arm's accuracy, less that of the first one that was asked the same problems."""
    rows = []
    for mode, answers in _by_mode(arms).items():
        paired = set()
        for base, label in combinations(answers, 2):
            change = _difference(answers[label], answers[base])
            if _share_problems(change, answers[label], answers[base]) and label not in paired:
                paired.add(label)
                rows.append({"run": label, "against": base, "mode": mode, "n": change.n, **cells(difference=change)})
    return pd.DataFrame(rows)


def _share_problems(change: Estimate, ours: pd.DataFrame, theirs: pd.DataFrame) -> bool:
    """A few questions in common, as two tasks may have by chance, stand for neither."""
    return 2 * change.n > min(ours["family"].nunique(), theirs["family"].nunique())


def _on_shared_questions(answers: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """An arm that was asked easier problems too would otherwise rank too high. A few in common stand for none."""
    asked = [set(own["question"]) for own in answers.values()]
    shared = set.intersection(*asked)
    if 2 * len(shared) <= min(map(len, asked)):
        return answers
    return {label: own[own["question"].isin(shared)] for label, own in answers.items()}


def rank_arms(arms: Arms) -> pd.DataFrame:
    """For each mode, the arms from the most accurate down, each with its `lead` over the next on the same problems.
    `is_clear` allows for their having been put in order, by Bonferroni's correction over all pairs."""
    rows = []
    for mode, all_answers in _by_mode(arms).items():
        answers = _on_shared_questions(all_answers)
        accuracy = {label: proportion(own["right"], own["family"]) for label, own in answers.items()}
        order = sorted(accuracy, key=lambda label: -accuracy[label].value)
        z = stats.norm.isf(0.025 / max(1, len(order) * (len(order) - 1) // 2))
        for label, following in zip(order, [*order[1:], None], strict=True):
            row: dict[str, Any] = {"mode": mode, "run": label, "seeds": len(arms[label]), "n": accuracy[label].n}
            row |= cells(accuracy=accuracy[label])
            if following and set(answers[label]["question"]) == set(answers[following]["question"]):
                row |= _lead(answers[label], answers[following], z)
            rows.append(row)
    return pd.DataFrame(rows)


def _lead(ours: pd.DataFrame, theirs: pd.DataFrame, z: float) -> dict[str, Any]:
    """Its interval is over problems. Where a seed trains a model of its own, one may clearly lose all the same."""
    lead = _difference(ours, theirs)
    seeds_differ = any(_difference(of_seed, theirs).high < 0 for _, of_seed in ours.groupby("seed"))
    is_clear = _difference(ours, theirs, z).low > 0 and not seeds_differ
    return cells(lead=lead) | {"pairs": lead.n, "is_clear": is_clear, "seeds_differ": seeds_differ}


def verdicts_of(ranking: pd.DataFrame, n_arms: int) -> dict[str, str]:
    """By mode: which arm is better, by how much, and how sure that is."""
    verdicts = {}
    for mode, rows in ranking.groupby("mode", sort=False) if len(ranking) else ():
        best, *others = rows.to_dict("records")
        accuracy = Estimate(best["accuracy"], best["accuracy_low"], best["accuracy_high"], best["n"])
        if not others and n_arms == 1:
            verdicts[mode] = f"They differ only in their seed. Pooled, accuracy is {accuracy:.0%} (n={accuracy.n})."
        elif others:
            verdicts[mode] = _verdict(mode, best, others[0], len(rows))
    return verdicts


def _verdict(mode: str, best: dict[str, Any], second: dict[str, Any], count: int) -> str:
    scores = (
        f"{best['run']} scores {best['accuracy']:.0%} {in_mode(mode)}, and {second['run']} {second['accuracy']:.0%}"
    )
    if pd.isna(best.get("lead")):
        return f"That can't be told: {scores}, but on different problems. Give them the same task and seed."
    lead = Estimate(best["lead"], best["lead_low"], best["lead_high"], int(best["pairs"]))
    seeds = f" over {best['seeds']} seeds" if best["seeds"] > 1 else ""
    among = f", the next of {count}" if count > 2 else ""
    measured = f"a lead of {in_points(lead)} on the same {lead.n} problems{seeds}"
    if best["is_clear"]:
        return f"{best['run']} is better than {second['run']}{among}: {scores}, {measured}."
    if best["seeds_differ"]:
        return f"None is clearly best: {scores}, {measured}; but with one of its seeds it clearly loses."
    unsure = "which is too little for the best of so many" if lead.low > 0 else to_settle(lead)
    return f"None is clearly best: {scores}, {measured}; {unsure}."


def pooled_curve(name: str, tables: list[pd.DataFrame], runs: Sequence[Run]) -> pd.DataFrame:
    """One curve for the seeds of an arm. Accuracy is pooled over their problems. Any other curve is their mean, and
    has no interval."""
    if len(tables) == 1:
        return tables[0]
    answers = _answers(runs).dropna(subset="depth")
    if name == "compared_depth" and len(answers):
        rows = []
        for (mode, depth), own in answers.groupby(["mode", "depth"], sort=False):
            accuracy = proportion(own["right"], own["family"])
            rows.append({"mode": mode, "depth": depth, "n": accuracy.n, **cells(accuracy=accuracy)})
        return pd.DataFrame(rows).assign(layers=tables[0]["layers"].max())
    table = pd.concat(tables)
    by = [column for column in ("mode", "depth", "relative_depth", "layers") if column in table]
    values = [column for column in ("accuracy", "score", "effect") if column in table]
    return table.groupby(by, sort=False, as_index=False).agg({"n": "sum"} | dict.fromkeys(values, "mean"))
