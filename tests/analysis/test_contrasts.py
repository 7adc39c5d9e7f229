"""The matched weights, against a plain loop and a dense regression."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import tiny
from scipy.sparse.linalg import cg

from probes import Asking, make_problems, read_traces
from probes.analysis.heads import contrasts as candidates
from probes.analysis.heads.contrasts import contrasts
from probes.analysis.heads.measure_tracking import numbers_of
from probes.analysis.heads.scores import CONTRASTS
from probes.modes.asker import Asker


def slow_candidates(numbers, most):
    for index, use in enumerate(numbers.uses):
        query = numbers.query(use)
        earlier = [n for n, tokens in enumerate(numbers.tokens) if tokens[-1] <= query]
        seen = [n for n in reversed(earlier) if numbers.kinds[n] != "list marker"]
        needed = [n for n in seen if n in use.needed]
        others = [n for n in seen if numbers.values[n] not in [numbers.values[m] for m in use.needed]][:most]
        setting = candidates._setting(numbers, use)
        for recency, number in enumerate(seen):
            if needed and others and number in needed + others:
                kind = numbers.kinds[number]
                tokens = numbers.tokens[number]
                yield {
                    "number": number,
                    "weight": 1 / len(needed) if number in needed else -1 / len(others),
                    "source": use.source,
                    "comparison": str((numbers.layout.trace.id, index, len(tokens))),
                    "distance": str((setting, query - tokens[-1], len(tokens))),
                    "recency": str((setting, recency)),
                    "in_kind": str((setting, kind, sum(numbers.kinds[n] == kind for n in seen[:recency]))),
                    "value": str(numbers.values[number]),
                }


@pytest.mark.parametrize("most", [10, 64])
def test_matched_weights_are_the_residual_of_a_dense_regression(most, monkeypatch):
    monkeypatch.setattr(candidates, "IN_VIEW", most)
    problems = make_problems("word", depths=[2, 4], n=12, distractors=1)
    asker = Asker(tiny.model("llama"), problems, Asking(examples=0))
    traces = [asker.reference("think", problem) for problem in problems]
    rows = [
        {"prompt": "Add 12 and 30, less 5.\n", "output": "1. 12 + 30 = 42\n2. 42 - 5 = 37\n3. 37 + 12 = 49"},
        {"prompt": "Say hello.\n", "output": "Hello."},
    ]
    traces += Asker(asker.model, read_traces([row | {"answer": 49} for row in rows])).given["imported"]
    marked = numbers_of(asker, traces)

    found, _ = contrasts(marked)
    slow = pd.DataFrame([row for numbers in marked for row in slow_candidates(numbers, most)])
    fast = pd.concat([contrast.candidates for contrast in found])
    assert fast["number"].tolist() == slow["number"].tolist()
    assert fast["weight"].tolist() == slow["weight"].tolist()

    counted = slow[slow["source"] != "final"]
    design = pd.get_dummies(counted.drop(columns=["number", "weight", "source"])).to_numpy(float)
    is_needed = (counted["weight"] > 0).to_numpy(float)
    expected = is_needed - design @ np.linalg.lstsq(design, is_needed)[0]
    matched = np.concatenate([contrast.weights[:, CONTRASTS.index("matched")] for contrast in found])
    assert np.abs(expected).max() > 0.1
    assert matched[counted.index] == pytest.approx(expected, abs=1e-6)


def test_the_regression_takes_no_more_steps_on_a_longer_thought(monkeypatch):
    """Each use sees the latest eight values, and needs one of them."""
    steps = []
    monkeypatch.setattr(candidates, "cg", partial(cg, callback=steps.append))

    def steps_for(uses):
        rng = np.random.default_rng(0)
        use, recency = np.divmod(np.arange(8 * uses), 8)
        rows = pd.DataFrame({"use": use, "recency": recency, "distance": recency, "recency_in_kind": recency})
        rows["value"] = use + 7 - recency
        rows["weight"] = np.where(recency == rng.integers(8, size=uses)[use], 1, -1)
        steps.clear()
        candidates._match(rows.assign(trace=0, tokens=1, setting=0, kind=0))
        return len(steps)

    assert steps_for(1000) < 3 * steps_for(100)
