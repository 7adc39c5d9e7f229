"""A pilot sizes a job, and the plan comes before the long work."""

import json
import re
import shlex

import puppet
import pytest
import tiny

from probes import Asking, Problem, load_run
from probes.analysis.planning import Needs
from probes.jobs import sizing
from probes.jobs.sizing import TaskPilot, choose_problems, traces_needed
from probes.modes.asker import Asker
from probes.records import Store, Trace
from probes.tasks.chains import Arithmetic
from probes.tasks.files import File

pytestmark = pytest.mark.usefixtures("undrawn")

NEEDS = Needs(right=28, wrong=15, of_each=48)


@pytest.fixture
def lookup(planted_folder):
    return [f"--config-dir={planted_folder}/conf", f"model.name={planted_folder}", "task=lookup", "modes=[direct]"]


def pilot_of(model, task, **asking):
    store = Store()
    return TaskPilot(task, Asking(**asking), lambda problems, asking: Asker(model, problems, asking, store))


def sums(tmp_path, count):
    rows = [{"question": f"Is it {i}?", "answer": i, "depth": 1 + i % 2} for i in range(count)]
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return File(path=tmp_path / "sums.jsonl", depth="depth")


def answering(is_right, preamble=""):
    def policy(prompt, output, seed):
        number = int(re.findall(r"Is it (\d+)", prompt)[-1])
        return f"{preamble}Answer: {number if is_right(number, seed) else -1}\n"[len(output) :] or puppet.END

    return policy


def test_chains_are_deepened_until_the_model_errs_often(act):
    def errs_from_depth_4(prompt, output, seed):
        depth = prompt.rpartition("\n\n")[2].count("=") - 1
        return puppet.solver(slip=lambda *_: 20 * (depth >= 4))(prompt, output, seed)

    pilot = pilot_of(act(errs_from_depth_4), Arithmetic(), examples=1, max_tokens=200)
    chosen = choose_problems(pilot, "think", NEEDS, None, 16)
    assert chosen == {"depths": [2, 4], "n": 48}
    asked = Arithmetic().problems(chosen["depths"], chosen["n"], 0)
    assert {problem.id for problem in asked}.isdisjoint(problem.id for problem in pilot.problems([2, 4]))


def test_an_easy_data_set_gives_its_harder_problems_and_the_pilot_has_its_own(act, tmp_path, monkeypatch):
    task = sums(tmp_path, 601)
    monkeypatch.setattr(sizing, "_TOO_EASY", 0.5)
    pilot = pilot_of(act(answering(lambda number, _: number % 4 != 1)), task)
    chosen = choose_problems(pilot, "free", NEEDS, None, 16)
    assert chosen["depths"] == [2]
    asked = task.problems([2], chosen["n"], 0)
    assert sum(int(problem.answer) % 4 == 1 for problem in asked) >= 15
    assert {problem.id for problem in asked}.isdisjoint(problem.id for problem in pilot.problems([2]))


def test_a_small_data_set_is_sampled_several_times(act, tmp_path):
    pilot = pilot_of(act(answering(lambda number, _: number % 2)), sums(tmp_path, 20), temperature=1)
    chosen = choose_problems(pilot, "free", NEEDS, None, 16)
    assert chosen["n"] == 20
    assert chosen["samples"] * 10 >= 48


def test_the_pilot_s_cap_grows_until_most_traces_end(act, tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_FIRST_CAP", 8)
    traces = pilot_of(act(answering(lambda *_: True, "Hm. " * 4)), sums(tmp_path, 12)).ask("free", None)
    assert {trace.verdict for trace in traces} == {"right"}


@pytest.mark.parametrize(
    ("right", "tokens", "expected"),
    [
        (0, 10, (0, 0)),
        (12, 10, (28, 32)),
        (6, 10, (96, 96)),
        (9, 10, (112, 112)),
        (6, 5000, (56, 72)),
        (11, 5000, (180, 256)),
    ],
)
def test_how_many_traces_are_needed(right, tokens, expected):
    """Long traces get only what the answers must have, and a model that never errs is not asked until it does."""
    traces = [Trace(Problem("?", i), correct=i < right, prompt_ids=(0,), output_ids=(0,) * tokens) for i in range(12)]
    assert expected[0] <= traces_needed(traces, NEEDS) <= expected[1]


def test_plan_true_stops_after_the_plan_and_leaves_the_size_open(probes, lookup):
    printed = probes(*lookup, "plan=true", "out=run")
    assert re.search(r"Plan: about \d+ s.*Ask \d+ problems in direct.*Screen 4 layers.*entropy", printed, re.DOTALL)
    assert not load_run("run").results
    printed = probes(*lookup, "experiment=layers", "plan=true", "n=5", "out=small")
    assert "Ask 5 problems in direct" in printed
    probes(*lookup, "n=5", "out=run")
    assert len(load_run("run").traces) == 5
    assert "plan=true is for" in probes(*lookup, "experiment=hops", "plan=true", code=1)


def test_a_planned_run_answers_and_its_shards_give_the_same(probes, with_decoys):
    folder = with_decoys.name
    layers = [f"--config-dir={folder}/conf", f"model.name={folder}", "task=lookup", "modes=[direct]"]
    layers += ["experiment=layers", "layers.controls=false"]
    printed = probes(*layers, "out=whole")
    whole = load_run("whole")
    assert whole.summary["layers"]["answer"]["status"] == "answered"
    assert printed.index("Plan:") < printed.index(whole.summary["layers"]["answer"]["text"])
    assert whole.results["layers"].findings[0] not in printed

    for shard in (0, 1):
        probes(*layers, f"shard={shard}", "num_shards=2", f"out=shard{shard}")
    probes("experiment=merge", "runs=[shard0,shard1]", "out=merged")
    assert [trace.to_json() for trace in load_run("merged").traces] == [trace.to_json() for trace in whole.traces]

    probes(*layers, "n=12", "out=few")
    assert load_run("few").summary["layers"]["answer"]["status"] == "open"
    (command,) = re.findall(r"^ +probes (.*)$", probes(*layers, "n=12", "out=few"), re.MULTILINE)
    assert "grows" in probes(*shlex.split(command))
    assert load_run("few").summary["layers"]["answer"]["named"] == [2]


def test_the_study_has_a_thinking_model_think(probes, act, tmp_path):
    template = "{{ messages[0].content }}\nA:{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
    act(puppet.reciting("<think>\nHm.\n</think>\n1"))
    tiny.build().save_pretrained("thinker")
    tiny.tokenizer(template).save_pretrained("thinker")
    printed = probes("model.name=thinker", "depths=[1]", "n=2", "asking.examples=1", "plan=true")
    assert "Ask 2 problems in native" in printed
    assert "in think" not in printed
