"""No command loses what a model wrote or learnt, and no run mixes two models, sets of problems or versions of code."""

import json
import shutil
from pathlib import Path

import pytest
import releases

from probes import ProbesError, load_run
from probes.analysis import depth, layers
from probes.engine.generation import generate
from probes.jobs import models
from probes.modes import prompts
from probes.records import Problem, Result, Trace, code
from probes.runs.folder import RunFolder
from probes.runs.results import read_json
from probes.text.verdicts import graded

pytestmark = pytest.mark.usefixtures("undrawn")

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def sampled(tiny_folder):
    shutil.copytree(tiny_folder, "model")
    models.loaded.clear()
    asking = ["asking.examples=1", "asking.temperature=1", "asking.max_tokens=8"]
    return ["model.name=model", "depths=[1]", "n=3", "modes=[think]", *asking, "out=run"]


@pytest.fixture
def entropy(probes, sampled):
    return ["experiment=entropy", "entropy.controls=false", *sampled]


@pytest.fixture
def lookup(planted_folder):
    return [f"--config-dir={planted_folder}/conf", f"model.name={planted_folder}", "task=lookup", "modes=[direct]"]


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.*") if "work" not in path.parts}


def outputs(folder="run"):
    return {(trace.mode, trace.id): trace.output_ids for trace in load_run(folder).traces}


def forbid_writing(monkeypatch):
    monkeypatch.setattr(generate, "step", lambda *_: pytest.fail("The model was made to write."))


@pytest.mark.parametrize(
    "experiment",
    [
        ["experiment=entropy", "entropy.controls=false"],
        ["experiment=entropy", "entropy.controls=false", "conditions={short:[{do:skip,layers:[1]}]}"],
        ["experiment=capture"],
        ["experiment=write"],
    ],
    ids=["entropy", "conditions", "capture", "write"],
)
def test_other_code_measures_again_from_the_traces_alone(probes, sampled, monkeypatch, experiment):
    probes(*experiment, *sampled)
    traces = {path: path.read_bytes() for path in Path("run").rglob("traces.jsonl")}
    names = set(files_of("run"))
    shutil.rmtree("run/work")
    forbid_writing(monkeypatch)
    with releases.another():
        assert "measured again" in probes(*experiment, *sampled)
        assert load_run("run").info["code"] == code.our_code()
        assert "finished already" in probes(*experiment, *sampled)
    assert {path: path.read_bytes() for path in traces} == traces
    assert set(files_of("run")) == names


def test_thoughts_that_were_held_open_are_not_written_again(probes, sampled):
    command = ["experiment=budget", "budget.budgets=[0,6]", *sampled, "asking.max_tokens=null"]
    probes(*command)
    shutil.rmtree("run/work")
    with releases.another():
        printed = probes(*command)
    assert ("Forcing answers" in printed, "Thinking to the budget" in printed) == (True, False)


def test_a_run_with_no_work_grows_from_its_own_tokens(probes, entropy, monkeypatch):
    probes(*entropy)
    before = outputs()
    shutil.rmtree("run/work")
    # As on a server, or a GPU, the same seed now gives other tokens.
    monkeypatch.setattr(prompts, "digest", lambda *_: "ff")
    probes(*entropy, "n=4", "asking.max_tokens=12")
    after = outputs()
    assert {name: after[name][: len(ids)] for name, ids in before.items()} == before
    assert (len(after), max(map(len, after.values()))) == (4, 12)
    assert not Path("run/earlier-traces.jsonl").exists()


def test_a_trace_that_no_result_has_any_more_is_set_aside(tmp_path):
    traces = [Trace(Problem("?", "1", id=name), name, text=name) for name in "ab"]
    for kept in (traces, traces[:1], traces[:1]):
        with RunFolder(tmp_path, {}).opened() as folder:
            folder.add(Result("any", traces=kept))
            folder.finish()
    assert [line["text"] for line in read_json(tmp_path / "earlier-traces.jsonl", lines=True)] == ["b"]


def test_a_study_s_readings_stay_until_all_the_new_ones_are_whole(probes, lookup, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = [*lookup, "n=8", "out=run"]
    probes(*command)
    before = files_of("run")
    with releases.another():
        with monkeypatch.context() as patched:
            patched.setattr(layers.ANALYSIS.stage("conclude"), "conclude", interrupt)
            assert "Editing layers" in probes(*command, code=130)
        assert files_of("run") == before

        # It is killed among the moves that put the new files in place.
        replace = Path.replace
        with monkeypatch.context() as patched:
            moves = lambda path, to: interrupt() if to == Path("run/summary.json") else replace(path, to)  # noqa: E731
            patched.setattr(Path, "replace", moves)
            probes(*command, code=130)
        with pytest.raises(ProbesError, match="in the middle of taking new results"):
            load_run("run")
        probes(*command)
        run = load_run("run")
        assert {recorded["stamp"]["source"] for recorded in run.info["readings"].values()} == {code.our_code()}
    assert list(run.readings) == ["depth", "heads", "layers", "entropy"]


def test_the_stamp_covers_all_that_measures_and_no_prose(tmp_path, monkeypatch):
    shutil.copytree(Path(code.__file__).parents[1], tmp_path / "probes", ignore=shutil.ignore_patterns("analysis"))
    monkeypatch.setattr(code, "__file__", str(tmp_path / "probes/records/code.py"))
    stamps = [code.our_code.__wrapped__()]
    for name, added in [("text/steps.py", '\n"""Prose."""  # and a comment\n'), ("hooks/metrics.py", "\nx = 1\n")]:
        (path,) = tmp_path.rglob(name)
        path.write_text(path.read_text() + added)
        stamps.append(code.our_code.__wrapped__())
    assert stamps[0] == stamps[1] != stamps[2]


def test_a_user_s_conclusions_count_as_measuring_where_they_are_imported(tmp_path):
    for measure, counts in (("x = 1", False), ("from .conclude import top", True)):
        (tmp_path / "measure.py").write_text(measure)
        stamps = set()
        for top in (1, 2):
            (tmp_path / "conclude.py").write_text(f"top = {top}")
            stamps.add(code.code_in(tmp_path))
        assert len(stamps) == 1 + counts


def change_json(name, change):
    held = json.loads(Path(name).read_text())
    change(held)
    Path(name).write_text(json.dumps(held))


def swap_two_tokens(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["~"], vocabulary["^"] = vocabulary["^"], vocabulary["~"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda: change_json("model/config.json", lambda c: c["rope_parameters"].update(rope_theta=9.0)), "rope_theta"),
        (lambda: change_json("model/tokenizer.json", swap_two_tokens), "model tokenizer is"),
        (lambda: change_json("model/generation_config.json", lambda c: c.update(eos_token_id=7)), "end_ids"),
        (lambda: Path("model/chat_template.jinja").write_text("{{ messages[0].content }}"), "chat_template is"),
    ],
    ids=["config", "tokenizer", "end", "template"],
)
def test_a_model_that_has_changed_under_its_name_is_refused(probes, entropy, change, named):
    probes(*entropy)
    before = files_of("run")
    change()
    models.loaded.clear()
    assert named in probes(*entropy, code=1)
    assert named in probes(*entropy, "n=4", code=1)
    assert files_of("run") == before


def test_traces_of_another_prompt_are_not_pooled(probes, entropy, monkeypatch):
    probes(*entropy)
    monkeypatch.setattr(prompts, "_examples", lambda *_: [])
    with releases.another():
        assert "after another prompt" in probes(*entropy, code=1)


def test_a_file_whose_accepted_answers_have_changed_is_refused(probes, tiny_folder):
    command = ["experiment=depth", f"model.name={tiny_folder}", "task=file", "task.path=a.jsonl", "modes=[direct]"]
    Path("a.jsonl").write_text('{"question": "Who?", "answer": ["Ann", "Anne"]}\n')
    probes(*command)
    Path("a.jsonl").write_text('{"question": "Who?", "answer": ["Ann", "Annie"]}\n')
    assert "accepted is ('Anne',) there" in probes(*command, code=1)


def test_a_mended_grader_regrades_with_no_model_and_ends_as_a_fresh_run(probes, lookup, monkeypatch):
    def accuracy(folder):
        return load_run(folder).summary["depth"]["accuracy"]["direct"]["value"]

    command = [*lookup, "n=8"]
    probes(*command, "out=run")
    shutil.copytree("run", "by-command")
    saved = load_run("run")
    assert accuracy("run") == 1
    with releases.with_a_grader_that_inverts():
        probes(*command, "out=fresh")
        forbid_writing(monkeypatch)
        assert "8 of 8 verdicts changed" in probes(*command, "out=by-command")
        monkeypatch.setattr("probes.engine.load.check", lambda _: pytest.fail("A model was loaded."))
        assert "8 of 8 verdicts changed" in probes("experiment=report", "runs=[run]")
        assert "verdicts changed" not in probes("experiment=report", "runs=[run]")
    assert load_run("by-command").summary == load_run("fresh").summary
    assert (accuracy("run"), load_run("run").traces) == (0, load_run("fresh").traces)
    # Which traces were edited hung on the grades, so that result is whole as it was, and says so.
    kept = load_run("run").results["layers"]
    assert kept.summary == saved.summary["layers"]
    assert kept.findings[:-1] == saved.results["layers"].findings
    assert "earlier grades" in kept.findings[-1]


def test_the_shallow_twins_are_regraded_with_their_deep_problems(probes, sampled):
    command = ["experiment=depth", "depth.wordings=1", *sampled, "modes=[direct]", "depths=[1,2]"]
    probes(*command)
    before = load_run("run").summary
    with releases.with_a_grader_that_inverts():
        probes("experiment=report", "runs=[run]")
        probes(*command, "out=fresh")
    assert before != load_run("run").summary == load_run("fresh").summary


def test_a_file_of_traces_is_still_known_under_a_mended_grader(probes, tiny_folder):
    Path("log.jsonl").write_text('{"question": "1 + 1?", "answer": "2", "output": "It is 2."}\n')
    command = ["experiment=entropy", "entropy.controls=false", f"model.name={tiny_folder}", "traces=log.jsonl"]
    probes(*command)
    with releases.with_a_grader_that_inverts():
        assert "measured again" in probes(*command)
    Path("log.jsonl").write_text('{"question": "1 + 1?", "answer": "2", "output": "It is 3."}\n')
    assert "problems traces is" in probes(*command, code=1)


@pytest.mark.parametrize("name", ["run-format-1", "run-format-2"])
def test_a_release_s_traces_are_migrated_to_be_read_as_they_were(name):
    traces = load_run(DATA / name).traces
    assert {(trace.mode, trace.answer_follows) for trace in traces} == {("direct", ""), ("think", "Answer:")}
    assert [graded(trace) for trace in traces] == traces
    assert all(trace.steps()[0].positions[0] == len(trace.prompt_ids) for trace in traces)


def test_a_release_s_command_finds_its_folder_and_keeps_its_traces(probes, real, monkeypatch):
    """The folder's name is the one that format 2's release gave to this command."""
    command = ["model=smollm2-135m", "depths=[1,2]", "n=8", "asking.examples=2"]
    folder = Path("outputs/study-smollm2-135m-instruct-592d29")
    shutil.copytree(DATA / "run-format-2", folder)
    before = outputs(folder)
    monkeypatch.setattr(
        "probes.experiments.study._PARTS", {depth.ANALYSIS: {"wordings": 1, "routing": False, "grid": 0}}
    )
    forbid_writing(monkeypatch)
    monkeypatch.setattr("probes.jobs.models.load_model", lambda *_, **__: real)
    models.loaded.clear()
    probes(*command)
    models.loaded.clear()
    run = load_run(folder)
    assert (run.info["format"], list(run.results), outputs(folder)) == (3, ["depth"], before)
