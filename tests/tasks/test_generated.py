import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probes import ProbesError, make_problems
from probes.tasks.states import MOVES
from probes.text.equations import check_steps


def run_program(question):
    """Python itself, on the lines in whatever order lets them run."""
    *lines, last = question.split("\n")
    known = {}
    for _ in lines:
        for line in lines:
            name, value = line.split(" = ")
            if set(re.findall("[a-z]+", value)) <= set(known):
                known[name] = eval(value, {}, known)
    return known[last[len("print(") : -1]]


CUES = {
    "skip": "years old|minutes|seats|岁|分钟|座位",
    "/": "equal|平均",
    "*": "times|倍",
    "-": "fewer|short|loses|sells|gives away|少\\d|丢|卖",
    "+": "more|another|多\\d|买|送",
}


def read_story(question):
    value = None
    for sentence in re.split("[.。]", question):
        sign = next((sign for sign, cue in CUES.items() if re.search(cue, sentence)), None)
        for number in re.findall(r"\d+", sentence) if sign != "skip" else ():
            value = eval(f"{value} {sign} {number}") if sign else int(number)
    return value


def count_animals(question):
    heads, legs = map(int, re.findall(r"\d+", question))
    (rabbits,) = [r for r in range(heads + 1) if 4 * r + 2 * (heads - r) == legs]
    return rabbits if re.search("many rabbits|。兔", question) else heads - rabbits


def follow_states(question):
    state, *moves = question.split()
    for move in moves:
        state = MOVES[move][int(state)]
    return state


FAMILIES = [
    ("arithmetic", {}, run_program),
    ("arithmetic", {"distractors": 2, "order": "shuffled", "operators": "+-*/", "low": -20, "high": 99}, run_program),
    ("arithmetic", {"length": 9, "order": "grouped", "distractors": 1}, run_program),
    ("binding", {}, run_program),
    ("permutation", {"distractors": 1}, run_program),
    ("parallel", {}, run_program),
    ("word", {"distractors": 2}, read_story),
    ("word", {"language": "zh", "distractors": 1}, read_story),
    ("heads-and-legs", {}, count_animals),
    ("heads-and-legs", {"language": "zh"}, count_animals),
    ("states", {}, follow_states),
]


@pytest.mark.parametrize(("task", "options", "solve"), FAMILIES)
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), depth=st.integers(1, 9))
def test_an_independent_solver_gets_every_answer_from_the_text(task, options, solve, seed, depth):
    depth = 3 + depth % 2 if task == "heads-and-legs" else depth
    for problem in make_problems(task, depths=[depth], n=4, seed=seed, **options):
        for own in (problem, problem.twin):
            assert float(solve(own.question)) == float(own.answer)
            assert len(own.chain()) == (1 if task == "parallel" else depth)
            assert all(equation.holds for equation in check_steps(own.solution))
            for step in own.steps:
                assert own.solution[slice(*step.written)] == step.result
                for operand in step.operands:
                    assert operand.stated is None or own.question[slice(*operand.stated)] == operand.value
                    assert operand.written is None or own.solution[slice(*operand.written)] == operand.value
                    assert operand.step is None or own.steps[operand.step].result == operand.value
        ours, theirs = (re.split(r"(-?\d+)", own.question) for own in (problem, problem.twin))
        assert sum(a != b for a, b in zip(ours, theirs, strict=True)) == 1
        assert problem.answer != problem.twin.answer


@pytest.mark.parametrize(
    ("task", "options", "solve"), [f for f in FAMILIES if f[0] not in ("heads-and-legs", "states")]
)
def test_changing_any_link_changes_the_answer(task, options, solve):
    for problem in make_problems(task, depths=[5], n=6, **options):
        for operand in (o for index in problem.chain() for o in problem.steps[index].operands if o.stated):
            start, end = operand.stated
            other = (int(operand.value) + 1) % 5 if task == "permutation" else int(operand.value) + 1
            assert solve(problem.question[:start] + str(other) + problem.question[end:]) != float(problem.answer)


def test_a_larger_n_extends_a_smaller_one_and_seeds_differ():
    few, many = (make_problems(depths=[8], n=n) for n in (7, 30))
    assert many[:7] == few
    assert make_problems(depths=[2, 8], n=7)[7:] == few
    assert not {p.question for p in many} & {p.question for p in make_problems(depths=[8], n=30, seed=1)}


def test_answers_are_balanced_and_examples_are_never_problems():
    problems = make_problems(depths=[1, 6], n=100)
    assert set(Counter((p.depth, p.answer) for p in problems).values()) == {10}
    assert not {p.question for p in problems} & {e.question for group in problems[0].examples for e in group}


def test_questions_repeat_only_when_they_run_out_and_then_count_once():
    assert len({problem.question for problem in make_problems(depths=[1], n=40)}) == 40
    many = make_problems(depths=[1], n=200)
    assert len({problem.owner for problem in many}) == len({problem.question for problem in many}) < 70


def test_the_first_constant_is_the_answer_as_often_as_chance():
    problems = make_problems(depths=[2, 3, 4], n=100)
    by_luck = [problem for problem in problems if problem.shortcuts["first constant"] == problem.answer]
    assert Counter(problem.depth for problem in by_luck) == {2: 10, 3: 10, 4: 10}
    assert len({problem.answer for problem in by_luck}) == 10


@pytest.mark.parametrize(
    ("task", "options"), [family[:2] for family in (*FAMILIES[:2], *FAMILIES[3:5], *FAMILIES[6:8])]
)
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), length=st.integers(2, 6), data=st.data())
def test_a_shallow_twin_has_the_same_length_and_answer_with_fewer_steps_on_the_path(task, options, seed, length, data):
    depth = data.draw(st.integers(1, length - 1))
    for deep in make_problems(task, depths=[length], n=3, seed=seed, **options):
        shallow = deep.shallower(depth)
        assert (shallow.answer, shallow.twin.answer, shallow.owner) == (deep.answer, deep.twin.answer, deep.owner)
        assert (shallow.depth, len(shallow.chain()), shallow.length) == (depth, depth, length)
        assert len(re.findall("[\n.。]", shallow.question)) == len(re.findall("[\n.。]", deep.question))
        assert all(equation.holds for equation in check_steps(shallow.solution))
        if task != "word":
            assert run_program(shallow.question) == int(shallow.answer)
            assert run_program(shallow.twin.question) == int(shallow.twin.answer)
        if "operators" not in options and task != "word":
            operands = [sorted(re.findall(r"(?<=[-+] )\d|\[[\d, ]+\]", one.question)) for one in (deep, shallow)]
            assert operands[0] == operands[1]

        alone = deep.shallower(1, "alone")
        assert (alone.answer, alone.depth, alone.length) == (deep.answer, 1, 1)
        assert alone.steps[-1].rule == deep.steps[-1].rule
        assert task == "word" or run_program(alone.question) == int(deep.answer)
        assert deep.shallower(length).question == deep.question


def test_all_forms_of_a_chain_share_their_range_and_their_examples_of_mixed_kinds():
    for deep in make_problems(depths=[2, 3], n=40):
        whole = deep.shallower(deep.depth)
        twins = [deep.shallower(1, form) for form in ("anywhere", "last", "alone")]
        assert twins[1].question[-2] == deep.question[-2]
        for twin in twins:
            assert twin.examples == whole.examples
            assert all(0 <= int(value) <= 9 for value in twin.distractors)
        for group in whole.examples:
            assert twins[2].question not in [example.question for example in group]
            assert {example.depth == example.length for example in group[:4] if example.length > 1} == {True, False}


def test_the_needed_line_of_a_shallow_twin_takes_each_place_equally_often():
    twins = [problem.shallower(1) for problem in make_problems(depths=[3], n=30)]
    assert Counter(twin.question[-2] for twin in twins) == {"b": 10, "c": 10, "d": 10}


def test_the_fixed_length_form_changes_only_the_variable_asked_for():
    shallow, deep = make_problems(depths=[1, 6], n=1, length=6)
    assert shallow.question.removesuffix("print(b)") == deep.question.removesuffix("print(g)")


def test_permutation_steps_do_not_commute():
    def reordered(problem):
        tables = [eval(table) for table in re.findall(r"\[[\d, ]{5,}\]", problem.question)]
        return tables[0][tables[1][int(problem.steps[0].operands[0].value)]]

    assert sum(reordered(p) != int(p.answer) for p in make_problems("permutation", depths=[2], n=50)) > 25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "sums"}, "no task 'sums'"),
        ({"depths": [0]}, "depths cannot be 0"),
        ({"n": 10**9}, "n cannot be"),
        ({"depths": [5000]}, "1000"),
        ({"distractor": 1}, "no setting 'distractor'"),
        ({"operators": "+", "depths": [40]}, "Include both"),
        ({"low": 5, "high": 5}, "must be above"),
        ({"task": "heads-and-legs", "depths": [1]}, "depths 3 to 4"),
    ],
)
def test_bad_settings_are_explained(arguments, message):
    with pytest.raises(ProbesError, match=message):
        make_problems(**arguments)
