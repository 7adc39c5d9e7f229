"""How well the rules for roles agree with model-made labels of R1 distills' thoughts (Bogdan et al. 2025).

python -m benchmarks.roles sentences.jsonl [--set-aside]

The labels are of 40 thoughts on ten maths problems, from interp-reasoning/thought-anchors.com. The four problems whose
names have the lowest SHA-256 are set aside, and the rules were developed on the other six.
"""

import argparse
import hashlib
import json
from bisect import bisect_right
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import cohen_kappa_score

from probes.records import Problem, Trace
from probes.text.roles import CHECK, COMPUTE, CONCLUDE, PLAN, SET_UP

ROLE_OF_TAG = {
    "problem_setup": SET_UP,
    "fact_retrieval": SET_UP,
    "plan_generation": PLAN,
    "active_computation": COMPUTE,
    "self_checking": CHECK,
    "uncertainty_management": CHECK,
    "result_consolidation": CONCLUDE,
    "final_answer_emission": CONCLUDE,
}
MAIN_ROLES = [SET_UP, PLAN, COMPUTE, CHECK]
_PROBLEMS_SET_ASIDE = 4


def read_thoughts(path: Path, set_aside: bool) -> list[dict[str, Any]]:
    """The thoughts on one side of the split. The problems whose names have the lowest SHA-256 are set aside."""
    thoughts = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    problems = sorted(set(map(_problem, thoughts)), key=lambda name: hashlib.sha256(name.encode()).digest())
    aside = problems[:_PROBLEMS_SET_ASIDE]
    return [thought for thought in thoughts if (_problem(thought) in aside) == set_aside]


def _problem(thought: dict[str, Any]) -> str:
    return thought["trace"].rpartition("/")[2]


def label_and_role(thoughts: list[dict[str, Any]]) -> pd.DataFrame:
    """A row for each labelled sentence. Its `role` is that of the step which holds its middle character."""
    rows = []
    for thought in thoughts:
        text = "\n".join(sentence["text"] for sentence in thought["sentences"])
        steps = Trace(Problem("", ""), text=text, thought_span=(0, len(text))).steps("sentence")
        ends = [step.span[1] for step in steps]
        start = 0
        for sentence in thought["sentences"]:
            step = steps[bisect_right(ends, start + len(sentence["text"]) // 2)]
            (tag,) = sentence["tags"]
            row = {"problem": _problem(thought), "text": sentence["text"], "tag": tag}
            rows.append(row | {"label": ROLE_OF_TAG[tag], "role": step.role})
            start += len(sentence["text"]) + 1
    return pd.DataFrame(rows)


def kappa(sentences: pd.DataFrame) -> float:
    """Cohen's kappa over the sentences labelled with a main role. Any other role from the rules is a miss."""
    scored = sentences[sentences["label"].isin(MAIN_ROLES)]
    return cohen_kappa_score(scored["label"], scored["role"])


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--set-aside", action="store_true", help="score the problems that rules are not tuned on")
    arguments = parser.parse_args()
    sentences = label_and_role(read_thoughts(arguments.labels, arguments.set_aside))
    print(pd.crosstab(sentences["label"], sentences["role"]))
    print(f"Main roles: kappa {kappa(sentences):.3f} on {sentences['label'].isin(MAIN_ROLES).sum()} sentences")
    for problem, of_problem in sentences.groupby("problem"):
        print(f"  {problem}: {kappa(of_problem):.3f}")
    overall = cohen_kappa_score(sentences["label"], sentences["role"])
    print(f"All roles: kappa {overall:.3f} on {len(sentences)} sentences")


if __name__ == "__main__":
    _main()
