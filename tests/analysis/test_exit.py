import numpy as np
import pandas as pd
import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

from probes import ProbesError, Problem, analyze_exit, ask, load_run, score_exits
from probes.analysis.exit.conclude import conclude
from probes.analysis.exit.report import answer
from probes.analysis.exit.scoring import ForcedThoughts
from probes.records import Readings


def table_of(thoughts, spacing=100, **columns):
    """Each thought is its answers, the last being its own. The gold is "7"."""
    rows = []
    for problem, answers in enumerate(thoughts):
        for place, said in enumerate(answers, 1):
            rows.append({"problem": problem, "sample": 0, "tokens": spacing * place, "answer": said})
    table = pd.DataFrame(rows)
    return table.assign(correct=table["answer"] == "7", **columns)


def test_known_values():
    table = table_of([["7", "7.0", "7", "7"], [None, None, "3", "3", "7", "7"]])
    table.loc[1, "correct"] = True
    found = score_exits(table).set_index(["rule", "setting"])
    # The rule spends 200 and 400 of 400 and 600, as a cap of 300 does, under which only the first is right.
    assert found.loc["agree", 2][["tokens_saved", "accuracy", "cap_accuracy", "change"]].tolist() == [
        0.4,
        0.5,
        0.5,
        -0.5,
    ]
    # 300 and 600 cost what a cap of 500 does.
    assert found.loc["agree", 3][["tokens_saved", "accuracy", "cap_accuracy"]].tolist() == pytest.approx([0.1, 1, 1])
    assert found.loc["agree", 16][["tokens_saved", "accuracy", "cap_accuracy"]].tolist() == [0, 1, 1]
    assert found.loc["hindsight"]["tokens_saved"].item() == 0.4
    assert set(range(2, 17)) <= set(found.loc["agree"].index)
    charged = score_exits(table.assign(cost=10)).set_index(["rule", "setting"])
    assert charged.loc["agree", 2]["tokens_saved"] == pytest.approx(1 - (220 + 440) / 1000)
    assert charged.loc["cap", 300]["tokens_saved"] == pytest.approx(1 - 620 / 1000)


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.sampled_from(["7", "3", None]), min_size=1, max_size=7), min_size=1, max_size=5),
    st.integers(2, 4),
)
def test_agreeing_equals_a_plain_loop_in_any_order_of_rows(thoughts, setting):
    expected = []
    for answers in thoughts:
        stop = len(answers)
        for count in reversed(range(setting, len(answers))):
            if answers[count - 1] and len(set(answers[count - setting : count])) == 1:
                stop = count
        expected.append((answers[stop - 1] == "7", 100 * stop + 5 * min(stop, len(answers) - 1)))
    shuffled = table_of(thoughts, cost=5).sort_values("tokens", ascending=False, kind="stable")
    found = ForcedThoughts(shuffled).outcome("agree", setting)
    assert sorted(zip(*found, strict=True)) == sorted(expected)


def test_a_table_from_a_spreadsheet_gives_the_same(tmp_path):
    table = table_of([["7", "7", None, "7"], ["3", "3", "7"]])
    table.assign(correct=table["correct"].map({True: "TRUE", False: "false "})).to_csv(tmp_path / "t.csv")
    pd.testing.assert_frame_equal(score_exits(pd.read_csv(tmp_path / "t.csv")), score_exits(table))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda table: table.drop(columns="sample"), "no column 'sample'"),
        (lambda table: table.assign(correct="maybe"), "true or false"),
        (lambda table: table.assign(correct=None), "true or false"),
        (lambda table: table.assign(tokens="1,000"), "as its tokens"),
        (lambda table: table.assign(probability=-0.3), "as its probability"),
        (lambda table: pd.concat([table, table]), "repeats a place"),
    ],
)
def test_a_bad_table_is_refused(change, said):
    with pytest.raises(ProbesError, match=said):
        score_exits(change(table_of([["7", "7", "7"]])))


def concluded(thoughts):
    table = table_of(thoughts, cost=5)
    table = table.assign(id=table["problem"], family=table["problem"], held_out=table["problem"] % 2 == 1)
    return conclude(Readings({"checks": table}, {"mode": "native", "every": 64, "tolerance": 0.02}))


def test_a_planted_rule_is_found():
    """Answers wander until each thought's own time, and then stay right."""
    times = np.random.default_rng(0).integers(0, 9, 200)
    found = concluded([[str(10 + place) if place < time else "7" for place in range(12)] for time in times])
    assert (found.verdict, found.stop, answer(found).status) == ("a rule", "agree 2 every 64", "answered")


def test_nothing_beats_a_cap_where_agreement_tells_nothing():
    """Answers are right from the fifth place on, and agree by chance before that."""
    verdicts = []
    for seed in range(6):
        early = np.random.default_rng(seed).choice(["1", "2"], (200, 4))
        found = concluded([[*own, *["7"] * 8] for own in early])
        verdicts.append((found.verdict, found.stop))
    assert set(verdicts) == {("a cap", "cap 500 every 64")}
    assert "Nothing beats a cap" in answer(found).text


def test_too_few_problems_get_no_advice():
    found = concluded([["7"] * 6] * 20)
    assert (found.stop, answer(found).status, answer(found).grow) == (None, "open", {"n": 5})


def test_the_advice_can_be_pasted_and_the_run_opens(act, tmp_path):
    def policy(prompt, output, seed):
        number = int(prompt.split()[-2].rstrip("?"))
        thought, closed, reply = output.partition("</think>")
        if closed:
            lines = thought.count("Hm")
            return (
                f"\n\nThe final answer is \\boxed{{{7 if lines > number % 5 else 10 + lines}}}"[len(reply) :]
                or "<|end_of_text|>"
            )
        return (("Hm" + "." * 60 + "\n") * 12 + "</think>")[len(output) :]

    model = act(policy, tiny.OPENS_A_THOUGHT)
    problems = [Problem(f"What is {number}?", "7", id=str(number)) for number in range(64)]
    result = analyze_exit(model, problems, every=1)
    stop = result.summary["stop"]
    assert f'stop="{stop}"' in result.summary["answer"]["text"]
    assert all(trace.correct and len(trace.output_ids) < 500 for trace in ask(model, problems[:5], "native", stop=stop))
    assert load_run(result.save(tmp_path / "run")).summary["exit"]["stop"] == stop
    assert (tmp_path / "run/figures/early_exit.png").exists()


def test_other_columns_change_nothing_and_the_last_row_is_the_final_one():
    table = table_of([["3", "3", "3", "7"], ["7", "7", "7"]])
    pd.testing.assert_frame_equal(score_exits(table.assign(id=range(7), family="qwen")), score_exits(table))
    table.loc[3, "tokens"] = 250
    assert score_exits(table).query("rule == 'full'")["accuracy"].item() == 1
