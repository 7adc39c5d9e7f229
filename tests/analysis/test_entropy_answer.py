"""Whether entropy warns of an error, and when the answer settles, tested as an answer."""

import re

import numpy as np
import pytest
import tiny
from puppet import END, solver

from probes import Asking, Problem, analyze_entropy, ask, make_problems
from probes.analysis.entropy import ANALYSIS
from probes.analysis.entropy.conclude_profiles import LENGTH_ALONE, MEAN_ENTROPY
from probes.analysis.entropy.conclude_warning import conclude_warning
from probes.records import Trace
from probes.stats.inference import auroc

THINKS = "{{ messages[0].content }}\nA:{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
PROBLEMS = [Problem(f"Add {a} and 7.", str(a + 7), id=str(a)) for a in range(20, 60)]
STATING, DOUBTING = "<think>\nHm.\n{a} + 7 = {b}.\n", "Sure?\n"


def slips_on_odd_numbers(prompt, output, seed):
    """It states its sum at once, but when forced gives it only after it has doubted."""
    a = int(re.search(r"\d+", prompt)[0])
    b = a + 7 + a % 2
    thought, made_to_answer, written = output.partition("\nThe final answer is \\boxed{")
    if made_to_answer:
        return f"{b if DOUBTING in thought else 0}}}"[len(written) :]
    return (STATING + DOUBTING + "Yes.\n</think>\n\\boxed{{{b}}}").format(a=a, b=b)[len(output) :] or END


def test_a_planted_warning_is_found_with_settling_beside_the_first_statement(act):
    model = act(slips_on_odd_numbers, THINKS)
    readings = ANALYSIS.measure(model, ask(model, PROBLEMS, "native"), controls=False, settle=True, forced_n=8)
    tokens = readings.tables["tokens"]
    is_wrong = tokens["id"].astype(int) % 2

    tokens["entropy"] += is_wrong
    result = ANALYSIS.publish(readings)
    answer = result.summary["answer"]
    assert (answer["status"], result.summary["warning"]["verdict"]) == ("answered", "warns")
    assert "on 20 wrong and 20 right traces" in answer["text"]
    stated = len(model.vocabulary.encode(STATING.format(a=20, b=27)))
    table = result.tables["thoughts"]
    assert table[["stated_tokens", "settled_tokens"]].values.tolist() == [[stated, stated + len(DOUBTING)]] * 8
    assert f"{1 - stated / table['tokens'][0]:.0%} comes after it is first stated" in answer["text"]
    forced = readings.tables["settling_answers"].query(f"id == '{table['id'][0]}'")
    assert (forced["answer"] == "0").tolist() == (forced["tokens"] <= stated).tolist()
    assert 0 < forced["agrees"].sum() < len(forced)

    tokens["entropy"] -= 2 * is_wrong
    assert "no useful warning" in ANALYSIS.publish(readings).summary["answer"]["text"]


def test_a_step_that_gives_the_final_digit_by_chance_does_not_state_the_answer(act):
    problems = make_problems(depths=[5], n=12)
    assert sum([step.result for step in problem.steps].count(problem.answer) > 1 for problem in problems) >= 3
    result = analyze_entropy(act(solver()), problems, modes=["think"], controls=False, settle=True)
    stated = result.summary["thought_settling"]["share_after_stated"]
    assert (stated["value"], 3 <= stated["n"] <= 9) == (0, True)


def test_random_weights_leave_the_question_open():
    problems = make_problems(depths=[1], n=8)
    result = analyze_entropy(tiny.model("llama"), problems, controls=False, asking=Asking(examples=0, max_tokens=6))
    assert result.summary["answer"]["status"] == "open"
    assert "needs 15 finished traces of each kind" in result.summary["answer"]["text"]


@pytest.mark.parametrize(("shift", "wrong_verdict"), [(0, "warns"), (0.954, "no use")])
def test_at_most_one_verdict_in_twenty_is_wrong_and_48_of_each_give_one(shift, wrong_verdict):
    """A shift of 0.954 is an AUROC of 0.75."""
    rng = np.random.default_rng(0)
    is_wrong = np.arange(96) % 2 == 1
    traces = [Trace(PROBLEMS[0], correct=not wrong) for wrong in is_wrong]
    verdicts = []
    for _ in range(60):
        area = auroc(rng.normal(shift * is_wrong), is_wrong, [1] * 96, range(96))
        verdicts.append(conclude_warning({MEAN_ENTROPY: area, LENGTH_ALONE: area}, traces).verdict)
    assert verdicts.count(wrong_verdict) <= 3
    assert "unclear" not in verdicts
