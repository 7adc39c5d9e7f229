import pytest
import tiny
import two_hops

import probes
from probes import Hop, HopTask
from probes.analysis.twins import located
from probes.methods import Layout, locate_numbers
from probes.modes.asker import Asker
from probes.tasks.task import ALONE


class Colleagues(HopTask):
    values = ("Ann", "Bob", "Dan", "Eve", "Joe")
    relations = ("boss", "aide", "chef", "host")

    def hop(self, number, before, rng):
        ring = rng.sample(self.values, len(self.values))
        other = dict(zip(ring, ring[1:] + ring[:1], strict=True))
        facts = {name: f"The {self.relations[number]} of {name} is {other[name]}." for name in self.values}
        return Hop(facts[before], [other[before]], other[before], among=" ".join(facts.values()))

    def question(self, start, numbers):
        return "Who is " + "".join(f"the {self.relations[number]} of " for number in reversed(numbers)) + start + "?"


def solved(problem):
    """From the text alone."""
    *relations, name = problem.question.rpartition("Who is the ")[2].removesuffix("?").split(" of ")
    for relation in reversed(relations):
        name = problem.question.partition(f"The {relation.removeprefix('the ')} of {name} is ")[2][:3]
    return name


@pytest.mark.parametrize("seed", range(2))
def test_every_twin_of_a_chain_of_facts_has_the_answer_that_its_text_gives(seed):
    problems = probes.make_problems(Colleagues, depths=[1, 2, 3], n=5, seed=seed)
    assert sorted(problem.answer for problem in problems[:5]) == list(Colleagues.values)
    for problem in problems:
        depth = problem.depth
        changed = [problem.twin, *(problem.twin_at(hop) for hop in range(1, depth + 1))]
        shallow = [problem.shallower(1), problem.shallower(1, ALONE)]
        same = [problem.twin_at(hop, kind) for hop in range(1, depth) for kind in ("stated", "same value")]
        crossed = [problem.twin_at(hop, "crossed") for hop in range(1, depth)]
        assert all(solved(one) == one.answer for one in [problem, *changed, *shallow, *same, *crossed])
        assert {one.answer for one in shallow + same} == {problem.answer}
        assert problem.answer not in {one.answer for one in changed + crossed}
        assert [(one.depth, one.length) for one in shallow] == [(1, depth), (1, 1)]


@pytest.mark.parametrize("task", ["arithmetic", "permutation", "word", "states"])
def test_a_stated_twin_leaves_only_the_later_hops(task):
    for problem in probes.make_problems(task, depths=[3], n=8):
        stated = problem.twin_at(2, "stated")
        (last,) = (stated.steps[index] for index in stated.chain())
        assert (stated.answer, stated.depth) == (problem.answer, 1)
        assert stated.question[slice(*last.operands[0].stated)] == problem.steps[problem.chain()[1]].result
        assert stated.question[-8:] == problem.question[-8:] or task == "states"


def test_named_positions_and_the_values_that_heads_track_follow_from_the_hops():
    model = tiny.model("llama")
    (problem,) = probes.make_problems(Colleagues(), depths=[2], n=1)
    first, second = (step.result for step in problem.steps)
    trace = Asker(model, [problem], probes.Asking(examples=0)).reference("think", problem)
    pieces = model.vocabulary.pieces(trace.ids)

    def text(name):
        return "".join(pieces[position] for position in located(model, trace, name))

    assert text("statement 2") == f"The aide of {first} is {second}."
    assert (text("operands 2"), text("result 1")) == (second, first)
    layout = Layout(model.vocabulary, trace)
    values = locate_numbers(layout)
    assert len(values.uses) == 5
    for use in values.uses:
        assert layout.text[use.at :].startswith(layout.text[slice(*values.spans[use.needed[0]])])


@pytest.mark.usefixtures("unrendered")
def test_depth_and_heads_take_such_a_task(probes, tmp_path):
    folder = two_hops.save(tmp_path / "model", "never computes the middle")
    facts = [f"--config-dir={folder}/conf", f"model.name={folder}", "task=facts", "modes=[direct]"]
    assert "because of depth" in probes(*facts, "experiment=depth", "depth.cell_n=40", "depth.controls=false")
    # Blocks 0, 2 and 6 fetch; the first head of block 3 finds the fact.
    assert "L3H0" in probes(*facts, "experiment=heads", "depths=[1]", "n=60", "heads.controls=false")


def test_twins_that_do_not_line_up_are_named_with_the_reason():
    class Uneven(Colleagues):
        values = ("A", "Bo", "Dan", "Evie", "Joseph")

        def hop(self, number, before, rng):
            after = rng.choice(self.values)
            return Hop(f"All go to {after}.", [after], after)

    with pytest.raises(probes.ProbesError, match=r"In d1-0, one has the tokens .* equally many tokens"):
        probes.analyze_hops(tiny.model("llama"), probes.make_problems(Uneven, depths=[1], n=6))


@pytest.mark.parametrize(
    ("hop", "said"),
    [
        (lambda before, after: Hop(f"{before} is {after}.", [after], "Zed"), "one of the task's values"),
        (lambda before, after: Hop(f"Go to {after}.", ["Zed"], after), "'Zed' is not in its statement"),
        (lambda before, after: Hop(f"Go to {after}.", [after], after, among="Stay."), "is not in `among`"),
    ],
)
def test_a_hop_that_is_misstated_is_refused(hop, said):
    class Misstated(Colleagues):
        def hop(self, number, before, rng):
            return hop(before, rng.choice(self.values))

    with pytest.raises(probes.ProbesError, match=said):
        probes.make_problems(Misstated, depths=[2], n=1)


def test_a_passage_that_gives_the_middle_value_away_is_refused():
    class Telling(Colleagues):
        def hop(self, number, before, rng):
            whole = super().hop(number, before, rng)
            return Hop(whole.statement, whole.operands, whole.value)

    with pytest.raises(probes.ProbesError, match="gives that value away"):
        probes.make_problems(Telling, depths=[2], n=1)
