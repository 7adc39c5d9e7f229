import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import planted
import pytest
import tiny
from submitit.core.utils import UncompletedJobError
from transformers import AutoModelForCausalLM

from probes import load_run, merge_runs
from probes.experiments.sweep import plan
from probes.jobs import models
from probes.report.page import figures
from probes.runs.comparing import compare_runs

pytestmark = pytest.mark.usefixtures("undrawn")

TESTS = Path(__file__).parents[1]


@pytest.fixture
def lookup(planted_folder):
    return [f"--config-dir={planted_folder}/conf", f"model.name={planted_folder}", "task=lookup", "modes=[direct]"]


@pytest.fixture
def small(tiny_folder):
    return [
        f"model.name={tiny_folder}",
        "experiment=depth",
        "depth.wordings=1",
        "depths=[1,2]",
        "n=4",
        "asking.max_tokens=8",
    ]


def assert_same(folder, expected, atol=0.0):
    ours, theirs = load_run(folder), load_run(expected)
    assert ours.complete
    assert [trace.to_json() for trace in ours.traces] == [trace.to_json() for trace in theirs.traces]
    assert list(ours.tables) == list(theirs.tables)
    for name, table in theirs.tables.items():
        pd.testing.assert_frame_equal(ours.tables[name], table, check_exact=not atol, **{"atol": atol} if atol else {})


def test_a_run_killed_at_random_points_ends_as_an_unbroken_one(probes, lookup):
    arguments, rng = [*lookup, "experiment=layers", "n=70", "layers.causal_n=12"], random.Random(0)
    probes(*arguments, "out=unbroken")
    for how in (signal.SIGINT, signal.SIGKILL):
        wanted = len(list(Path("broken/work").glob("*.npz"))) + rng.randint(2, 3)
        command = [Path(sys.executable).with_name("probes"), *arguments, "out=broken"]
        with subprocess.Popen(
            command,
            env=os.environ | {"PYTHONPATH": str(TESTS)},
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
        ) as process:
            while len(list(Path("broken/work").glob("*.npz"))) < wanted and process.poll() is None:
                time.sleep(0.005)
            time.sleep(rng.random() / 50)
            process.send_signal(how)
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (130 if how == signal.SIGINT else -9)
        assert not load_run("broken").complete
    assert "Asking direct: " not in probes(*arguments, "out=broken")
    assert_same("broken", "unbroken")


def test_a_finished_run_is_not_redone_unless_what_it_stood_on_has_changed(probes, tiny_folder):
    shutil.copytree(tiny_folder, "model")
    Path("a.csv").write_text("question,answer\n1 + 1?,2\n")
    arguments = ["experiment=depth", "model.name=model", "task=file", "task.path=a.csv", "modes=[direct]"]
    probes(*arguments)
    again = probes(*arguments)
    assert ("finished already" in again, "Asking" in again) == (True, False)
    tiny.build(seed=1).save_pretrained("model")
    models.loaded.clear()
    assert "model fingerprint is" in probes(*arguments, code=1)
    Path("a.csv").write_text("question,answer\n1 + 2?,3\n")
    assert "in problem row-1, question is '1 + 1?' there" in probes(*arguments, code=1)


@pytest.mark.parametrize(
    ("name", "changed"),
    [("modes/quick.yaml", "like: filler"), ("shown.csv", "question,answer\n2 + 2?,5\n")],
)
def test_a_rewritten_mode_or_example_is_not_served_stale(probes, small, name, changed):
    Path("modes").mkdir()
    Path("modes/quick.yaml").write_text("like: direct")
    Path("shown.csv").write_text("question,answer\n2 + 2?,4\n")
    Path("a.csv").write_text("question,answer\n1 + 1?,2\n")
    arguments = [
        *small[:3],
        "task=file",
        "task.path=a.csv",
        "task.examples=shown.csv",
        "asking.templates=modes",
        "modes=[quick]",
        "out=run",
    ]
    probes(*arguments)
    assert "finished already" in probes(*arguments, "model.dtype=float32")
    Path(name).write_text(changed)
    assert "something else of the same name" in probes(*arguments, code=1)


def test_a_job_that_the_launcher_loses_is_reported(probes, small, monkeypatch):
    def lose(*_):
        raise UncompletedJobError("Job 7 has not produced any output\nand more")

    monkeypatch.setattr("probes.experiments.sweep.run_hydra", lose)
    printed = probes("-m", *small, "seed=0,1", code=1)
    assert ("lost a job: Job 7" in printed, printed.count("has not finished")) == (True, 2)


def test_merged_shards_give_the_unsharded_study(probes, lookup):
    arguments = [*lookup, "n=18", "asking.temperature=3"]
    probes(*arguments, "out=whole")
    probes("-m", *arguments, "num_shards=3", "shard=0,1,2", "out=shards")
    assert "Shard 1 is missing" in probes("experiment=merge", "runs=[shards/shard-0,shards/shard-2]", code=1)
    printed = probes("experiment=merge", "runs=[shards]", "out=merged")
    assert not re.search("Asking|Reading entropy|Scoring answers", printed)
    assert_same("merged", "whole", atol=1e-3)
    assert merge_runs(["shards"], out="merged").summary == load_run("merged").summary


def test_a_sweep_gives_each_job_what_it_would_give_alone_and_goes_past_a_failure(probes, small, tiny_folder):
    models.loaded.clear()
    sampled = [*small[1:], "asking.temperature=1"]
    printed = probes("-m", "seed=0,1", f"model.name=./nowhere,{tiny_folder}", *sampled, "out=sweep", code=1)
    assert (printed.count(f"Loading {tiny_folder}"), printed.count("failed: There is no folder")) == (1, 2)
    first, second = sorted(path.parent for path in Path("sweep").glob("*/run.json"))
    assert not set("=,") & set(second.name)
    probes(small[0], *sampled, "seed=1", "out=alone")
    assert_same(second, "alone")
    assert pd.read_csv("sweep/comparison.csv")["seed"].tolist() == [0, 1]
    assert compare_runs(["sweep"]).tables["compared_depth"]["run"].nunique() == 1
    probes(*small, "task=binding", "out=other")
    assert "not one of models or seeds alone" in probes("experiment=report", f"runs=[{first},other]")


def test_a_comparison_sees_an_option_that_one_run_set_and_names_a_whole_window():
    plain, marked = (load_run(TESTS / "data/run-format-1") for _ in range(2))
    marked.config["asking"]["options"] = {"marker": "dashes"}
    marked.summary["layers"]["window"]["think"]["costliest"] |= {"first": 4, "width": 3}
    result = compare_runs([plain, marked])
    assert "They differ in asking.options.marker" in result.findings[1]
    assert result.tables["comparison"]["asking.options.marker"].tolist() == ["unset", "dashes"]
    assert result.tables["comparison"]["think_costliest"][1] == "layers 4 to 6"


def test_a_comparison_pairs_models_and_spreads_seeds(probes, lookup, planted_folder):
    shutil.copytree(planted_folder, "checkpoint-10")
    shutil.copytree(planted_folder, "checkpoint-20")
    broken = AutoModelForCausalLM.from_pretrained(planted_folder)
    broken.transformer.h[planted.LAYER].attn.c_proj.weight.data.zero_()
    broken.save_pretrained("checkpoint-10")
    swept = "model.name=checkpoint-10,checkpoint-20"
    probes("-m", lookup[0], *lookup[2:], swept, "experiment=depth", "depth.wordings=1", "seed=0,1", "out=sweep")
    runs = [load_run(path.parent) for path in sorted(Path("sweep").glob("*/run.json"))]
    before, after = np.reshape([run.summary["depth"]["accuracy"]["direct"]["value"] for run in runs], (2, 2))
    compared = compare_runs(runs)
    tables = compared.tables
    assert tables["paired"]["difference"].tolist() == pytest.approx([(after - before).mean()])
    assert tables["paired"]["n"].item() == sum(len(run.traces) for run in runs[:2])
    assert compared.summary["verdicts"]["direct"].startswith("checkpoint-20 is better than checkpoint-10: ")
    assert list(tables["comparison"])[:3] == ["folder", "seed", "model.name"]
    assert len(tables["compared_depth"]) == 2
    twice = compare_runs([runs[0], load_run(runs[0].folder)])
    assert twice.summary["verdicts"]["direct"].startswith("None is clearly best")
    assert "on different problems" in compare_runs([runs[0], runs[3]]).summary["verdicts"]["direct"]
    assert (tables["paired"]["difference_low"] > 0.5).all()
    seeds = tables["seeds"].query("figure == 'direct accuracy'")
    assert dict(zip(seeds["runs"], seeds["mean"], strict=True)) == {"checkpoint-10": before.mean(), "checkpoint-20": 1}
    assert tables["compared_limits"]["training_step"].tolist() == [10, 10, 20, 20]
    assert {"compared_depth", "compared_limits", "paired"} <= set(figures(compared))


def test_the_launcher_runs_the_same_sweep(probes, small):
    probes("-m", *small, "seed=0,1", "hydra/launcher=submitit_local", "out=sweep")
    probes(*small, "seed=1", "out=alone")
    assert_same("sweep/seed-1", "alone", atol=1e-4)
    assert Path("sweep/report.html").exists()


def test_the_slurm_config_requeues(probes):
    assert "max_num_timeout: 20" in probes("hydra/launcher=slurm", "--cfg", "hydra")


def test_fetch_estimates_and_runs_nothing(probes):
    printed = probes("--fetch", "-m", "model=smollm2-135m", "experiment=depth", "n=10,20")
    fewer, more = (int(row.replace(",", "")) for row in re.findall(r"135M +\d+ +([\d,]+)", printed))
    assert more == pytest.approx(2 * fewer, rel=0.02)
    assert os.listdir() == []


def test_the_plug_in_that_the_docs_show(probes, small, monkeypatch):
    page = (TESTS.parent / "docs/sweeps.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"```\w+\n# (mine/\S+)\n(.*?)```", page, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend("mine")
    command = re.search(r"PYTHONPATH=mine probes (.*)", page)[1].replace("'", "").split()
    probes(*command, small[0], *small[3:], "out=run")
    traces = load_run("run").traces
    assert {trace.mode for trace in traces} == {"direct", "polite"}
    assert all(trace.problem.question.startswith("Start with") for trace in traces)


def test_a_sweep_is_planned_as_hydra_would_run_it():
    jobs = plan(["-m", "seed=5", "experiment=depth", "n=range(2,4)", "seed=0,1", "model=gpt2"]).jobs
    assert [folder.name for folder in jobs] == ["seed-0_n-2", "seed-0_n-3", "seed-1_n-2", "seed-1_n-3"]
    assert [(config["seed"], config["n"]) for config in jobs.values()] == [(0, 2), (0, 3), (1, 2), (1, 3)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["seed=range(9999)", "n=range(1,9999)"], "over the limit"),
        (["asking.temperature=interval(0,1)"], "needs a list of values"),
        (["seed=0,1", "--cfg", "job"], "--cfg can't be used with -m"),
    ],
)
def test_a_sweep_that_can_t_be_run_is_refused_at_once(probes, arguments, message):
    assert message in probes("-m", *arguments, code=1)
