"""A run that grows does only what is missing, and equals a fresh one."""

import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import tiny

from probes import Asking, Edit, load_run, make_problems
from probes.analysis import replays
from probes.engine.generation import generate
from probes.modes.asker import Asker
from probes.runs.settings import changes

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture
def lookup(planted_folder):
    return [f"--config-dir={planted_folder}/conf", f"model.name={planted_folder}", "task=lookup", "modes=[direct]"]


@pytest.fixture
def noise(tiny_folder):
    return [f"model.name={tiny_folder}", "experiment=entropy", "asking.examples=1", "asking.temperature=1"]


@pytest.fixture
def written(monkeypatch):
    """Has an entry for each token that the model chooses."""
    tokens = []
    real_step = generate.step

    def step(batch, hooks, rows, *others):
        before = generate._written(rows)
        real_step(batch, hooks, rows, *others)
        tokens.extend([None] * (generate._written(rows) - before))

    monkeypatch.setattr(generate, "step", step)
    return tokens


@pytest.fixture
def replayed(monkeypatch):
    """Has each trace that is replayed for the analyses' readers."""
    traces = []
    real_replay = replays.replay

    def replay(model, unit, readers):
        traces.extend(unit)
        return real_replay(model, unit, readers)

    monkeypatch.setattr(replays, "replay", replay)
    return traces


def assert_equal_runs(grown, fresh):
    grown, fresh = load_run(grown), load_run(fresh)
    assert grown.complete
    assert [trace.to_json() for trace in grown.traces] == [trace.to_json() for trace in fresh.traces]
    assert grown.info["problems"] == fresh.info["problems"]
    assert list(grown.tables) == list(fresh.tables)
    for name, table in fresh.tables.items():
        columns = table.columns.difference(["rank", "alternatives"])  # rounding breaks their ties
        pd.testing.assert_frame_equal(grown.tables[name][columns], table[columns], atol=1e-3)


def test_the_study_replays_each_trace_once_and_grows_by_the_new_ones_alone(probes, lookup, replayed):
    def times_replayed():
        # The layers' copying control has traces of its own, under the same ids.
        asked = {(trace.id, trace.ids) for trace in load_run("run").traces}
        return Counter(trace.id for trace in replayed if (trace.id, trace.ids) in asked)

    probes(*lookup, "n=10", "out=run")
    assert set(load_run("run").tables) >= {"depth", "heads", "layers", "tokens"}
    assert times_replayed() == dict.fromkeys((f"d1-{index}" for index in range(10)), 1)
    replayed.clear()
    assert "Asking direct: 6 in" in probes(*lookup, "n=16", "out=run")
    assert times_replayed() == dict.fromkeys((f"d1-{index}" for index in range(10, 16)), 1)
    probes(*lookup, "n=16", "out=fresh")
    assert_equal_runs("run", "fresh")


@pytest.mark.parametrize("experiment", ["heads", "layers"])
def test_stages_that_choose_across_problems_choose_again(probes, lookup, experiment):
    small = [
        f"experiment={experiment}",
        f"{experiment}.causal_n=4",
        *(["heads.top=1"] if experiment == "heads" else []),
    ]
    for arguments in (["n=14", "out=run"], ["n=22", "out=run"], ["n=22", "out=fresh"]):
        probes(*lookup, *small, *arguments)
    assert {"ablation", "windows"} & set(load_run("run").tables)
    assert_equal_runs("run", "fresh")


def test_more_depths_and_modes_and_a_higher_cap_write_no_token_twice(probes, noise, written):
    small = [*noise, "entropy.controls=false", "depths=[2]", "n=3", "modes=[think]", "asking.max_tokens=8"]
    large = [*small, "depths=[1,2]", "n=4", "modes=[direct,think]", "asking.max_tokens=20"]
    probes(*small, "out=run")
    assert any(trace.cut_off for trace in load_run("run").traces)
    probes(*large, "out=run")
    in_two_goes = len(written)
    written.clear()
    probes(*large, "out=fresh")
    assert in_two_goes == len(written)
    assert_equal_runs("run", "fresh")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("n=2", "leave out 1 of its 3 problems"),
        ("depths=[1,3]", "leave out 3 of its 3 problems"),
        ("modes=[direct]", "modes is ['think'] there"),
        ("asking.max_tokens=4", "asking.max_tokens is 8 there"),
        ("seed=1", "seed is 0 there"),
        ("depths=[2,900]", "context of"),
    ],
)
def test_a_change_that_is_no_growth_leaves_the_run_as_it_was(probes, noise, change, message):
    small = [*noise, "entropy.controls=false", "depths=[2]", "n=3", "modes=[think]", "asking.max_tokens=8", "out=run"]
    probes(*small)
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    assert message in probes(*small, change, code=1)
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before


def test_a_run_stays_whole_while_it_grows(probes, lookup, monkeypatch):
    probes(*lookup, "experiment=entropy", "n=4", "out=run")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(replays, "replay", interrupt)
        probes(*lookup, "experiment=entropy", "n=8", "out=run", code=130)
    run = load_run("run")
    assert (run.complete, run.config["n"], len(run.traces)) == (True, 4, 4)
    assert "Asking" not in probes(*lookup, "experiment=entropy", "n=8", "out=run")


def test_a_file_whose_problems_have_changed_does_not_grow(probes, tiny_folder):
    arguments = [f"model.name={tiny_folder}", "experiment=entropy", "task=file", "task.path=a.csv", "modes=[direct]"]
    Path("a.csv").write_text("question,answer\n1 + 1?,2\n1 + 2?,3\n")
    probes(*arguments, "n=1", "out=run")
    Path("a.csv").write_text("question,answer\n5 + 1?,6\n5 + 2?,7\n")
    assert "something else of the same name" in probes(*arguments, "n=2", "out=run", code=1)


def test_a_run_grows_by_a_new_file_of_a_mode_but_not_by_one_that_replaces_a_mode(probes, noise):
    arguments = [*noise, "entropy.controls=false", "depths=[1]", "n=2", "asking.templates=modes", "out=run"]
    Path("modes").mkdir()
    probes(*arguments, "modes=[direct]")
    Path("modes/quick.yaml").write_text("like: direct")
    probes(*arguments, "modes=[direct,quick]")
    Path("modes/direct.yaml").write_text("like: filler")
    assert "something else of the same name" in probes(*arguments, "modes=[direct,quick]", "n=3", code=1)


def test_only_the_settings_that_were_changed_count_as_changed():
    config = {"model": {"name": "a"}, "asking": {"temperature": None}, "modes": ["think"], "outliers": {"z": 1}}
    held = config
    assert list(changes(held, config | {"modes": ["think", "native"], "out": "there"})) == ["modes"]
    assert list(changes(held, config | {"outliers": {"z": 3}})) == ["outliers.z"]


def test_a_merged_run_grows_without_its_shards(probes, lookup):
    arguments = [*lookup, "experiment=entropy"]
    probes("-m", *arguments, "n=6", "num_shards=2", "shard=0,1", "out=shards")
    probes("experiment=merge", "runs=[shards]", "out=run")
    shutil.rmtree("shards")
    assert "Asking direct: 2 in" in probes(*arguments, "n=8", "out=run")


def test_traces_under_one_edit_are_not_taken_for_another_s():
    asker = Asker(tiny.model("llama"), make_problems(depths=[1], n=2), Asking(examples=0, max_tokens=8))
    first, second = (asker.ask("think", edits=[Edit.skip(layer)], label=" edited") for layer in (0, 1))
    assert [trace.output_ids for trace in first] != [trace.output_ids for trace in second]
