from dataclasses import replace

import numpy as np
import pytest
import tiny

from probes import make_problems
from probes.analysis.common import is_held_out, paired
from probes.analysis.hops.measure_probes import operand_features
from probes.engine.model.layout import Layout
from probes.engine.model.numbers import locate_numbers
from probes.methods.probing import predict_labels
from probes.modes.asker import Asker
from probes.records import Trace


def uses_and_results(problem, before):
    model = tiny.model("llama")
    trace = Asker(model, [problem]).reference("think", problem)
    span, text = tuple(at + len(before) for at in trace.answer_span), before + trace.text
    numbers = locate_numbers(
        Layout(model.vocabulary, replace(trace, text=text, output_ids=model.vocabulary.encode(text), answer_span=span))
    )
    uses = [(use.at - len(before), [numbers.values[i] for i in use.needed], use.source) for use in numbers.uses]
    return uses, [tokens.start - len(before) for tokens in numbers.results]


@pytest.mark.parametrize("task", ["arithmetic", "binding", "permutation", "word"])
@pytest.mark.parametrize("before", ["Steps:\n", "Plan: take 99 steps.\nWorking\n"])
def test_a_heading_before_the_steps_changes_no_use(task, before):
    (problem,) = make_problems(task, depths=[3], n=1)
    uses, results = uses_and_results(problem, before)
    assert (uses, results) == uses_and_results(problem, "")
    assert len(uses) > len(results) == len(problem.steps)


def test_the_operands_probe_can_add_but_is_not_told_a_lookup_s_result():
    sums = make_problems("arithmetic", depths=[2], n=200)
    features, answers = operand_features(sums, 2), np.array([int(problem.answer) for problem in sums])
    assert features @ np.linalg.lstsq(features, answers)[0] == pytest.approx(answers, abs=1e-6)
    lookups = make_problems("permutation", depths=[2], n=200)
    answers = np.array([int(problem.answer) for problem in lookups])
    predicted = predict_labels(operand_features(lookups, 2)[:, None], answers, [problem.id for problem in lookups])
    assert (predicted[:, 0] == answers).mean() < 0.35


def test_one_program_asked_at_several_depths_is_split_and_resampled_as_one():
    problems = make_problems("permutation", length=4, n=20)
    programs = {(problem.question.rpartition("print")[0], is_held_out(problem), problem.owner) for problem in problems}
    assert (len(problems), len(programs)) == (80, 20)
    traces, depths = [Trace(problem) for problem in problems], [problem.depth for problem in problems]
    assert paired(traces, traces, depths, [0] * 80).tolist() == [2.5] * 20
    assert paired(traces[:20], traces, [0] * 20, depths).tolist() == [-1] * 20
