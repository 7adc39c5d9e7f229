import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch

from probes import load_capture, load_run
from probes.records.code import our_code

ROOT = Path(__file__).parents[2]
SMALL = ("depths=[1,3]", "n=6", "asking.max_tokens=16", "asking.examples=1")


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_study_on_a_real_model(probes, unrendered):
    printed = probes("model=smollm2-135m", "depths=[1,2]", "n=5", "asking.examples=2", "out=run")
    run = load_run("run")
    assert list(run.results) == ["depth", "heads", "layers", "entropy"]
    for result in run.results.values():
        text = result.summary["answer"]["text"]
        assert printed.index("Plan:") < printed.index(text)
        assert len(re.findall(r"\.(?: |$)", text)) <= 2
    assert printed.count("Asking think") - printed.count("left") <= 1 == printed.count("Asking think: 10 in")
    assert (run.complete, run.info["format"], run.info["model"]["dtype"]) == (True, 3, "float32")
    assert (len(run.tables["heads"]), run.tables["layers"]["layer"].nunique()) == (270, 30)
    assert run.tables["heads"]["score"].max() > 0.3
    assert re.fullmatch("[0-9a-f]{40}", run.info["model"]["revision"])
    line = json.loads(Path("run/traces.jsonl").read_text().splitlines()[0])
    assert {"id", "mode", "depth", "gold", "answer", "correct", "stop", "text", "prompt_ids", "output_ids"} <= set(line)
    assert {"depth.png", "heads.pdf", "layers.csv", "entropy.png"} <= set(os.listdir("run/figures"))
    assert run.readings["entropy"].tables["settling_answers"]["probability"].between(0, 1).any()


@pytest.mark.parametrize(
    ("arguments", "traces"),
    [
        (("experiment=depth", "modes=[direct,filler,think,guided,free]", "task=word", "task.language=zh", "n=2"), 20),
        (("experiment=depth", "depths=auto", "task=binding", "modes=[direct]"), 12),
        (("experiment=depth", "n=1", "depths=[2]"), 2),
        (("experiment=heads", "n=1"), 4),
        (("experiment=entropy", "task=heads-and-legs", "depths=[3]", "asking.temperature=1", "asking.samples=2"), 24),
        (("experiment=health", "n=2", "modes=[think]"), 4),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, tuple) else "",
)
def test_a_model_that_writes_noise_gets_no_credit_and_no_nan(probes, tiny_folder, unrendered, arguments, traces):
    one_wording = ["depth.wordings=1"] if "experiment=depth" in arguments else []
    keys = {argument.partition("=")[0]: argument for argument in (*SMALL, *one_wording, *arguments)}
    printed = probes(f"model.name={tiny_folder}", *keys.values())
    (folder,) = Path("outputs").iterdir()
    run = load_run(folder)
    assert (run.complete, len(run.traces)) == (True, traces)
    assert sum(bool(trace.correct) for trace in run.traces) <= traces // 10
    assert not re.search(r"\bnan\b", printed)


@pytest.mark.parametrize("experiment", ["heads", "layers"])
def test_the_full_reports_draw(probes, planted_folder, unrendered, experiment):
    probes(
        f"--config-dir={planted_folder}/conf",
        f"model.name={planted_folder}",
        "task=lookup",
        f"experiment={experiment}",
        "modes=[direct]",
        "n=40",
        f"{experiment}.causal_n=5",
        "out=run",
    )
    figures = {"heads": {"ablation", "patching", "concentration"}, "layers": {"windows", "hops", "residual_patching"}}
    assert figures[experiment] <= {path.stem for path in Path("run/figures").glob("*.pdf")}


def test_the_study_on_a_file_with_no_depths_at_an_awkward_path(probes, tiny_folder, unrendered):
    Path("我的 题's (1).csv").write_text("Question;Answer\n=1+1?;2\nWhat is 3 - 1?;2,0\n2 + 3?;5\n", encoding="utf-16")
    printed = probes(
        f"model.name={tiny_folder}", "task=file", "task.path=我的 题's (1).csv", "asking.max_tokens=8", "out=结果 a=b"
    )
    assert "On arithmetic chains, one pass fails even a single step" in printed
    assert {trace.problem.question for trace in load_run("结果 a=b").traces} == {"=1+1?", "What is 3 - 1?", "2 + 3?"}


@pytest.mark.usefixtures("undrawn")
def test_one_run_s_traces_serve_another(probes, tiny_folder):
    probes(f"model.name={tiny_folder}", *SMALL, "experiment=depth", "depth.wordings=1", "out=first")
    assert "Asking" not in probes(
        f"model.name={tiny_folder}", *SMALL[2:], "experiment=entropy", "traces=first", "out=second"
    )
    assert {t.output_ids for t in load_run("second").traces} == {t.output_ids for t in load_run("first").traces}
    assert "asking.examples is 1 there" in probes(
        f"model.name={tiny_folder}", "experiment=entropy", "traces=first", code=1
    )
    again = (f"model.name={tiny_folder}", *SMALL[2:], "experiment=entropy", "traces=first")
    assert "has traces of 12 such problems, not n=13" in probes(*again, "n=13", code=1)
    assert "no traces of depth 2; its depths are 1, 3" in probes(*again, "depths=[1,2]", code=1)


def test_capture_saves_raw_activations_or_refuses(probes, tiny_folder):
    arguments = (f"model.name={tiny_folder}", *SMALL[2:], "depths=[1]", "experiment=capture", "capture.layers=[0,2]")
    stated = float(re.search(r"traces: (\S+) GB", probes(*arguments, "out=run"))[1])
    run = load_run("run")
    residuals, patterns = (load_capture(run.folder / name) for name in run.tables["activations"]["folder"])
    assert (residuals.activations.nbytes + patterns.activations.nbytes) / 1e9 == pytest.approx(stated, rel=0.01)
    trace = run.traces[0]
    weights = tiny.model("llama").hf(torch.tensor([trace.ids]), output_attentions=True).attentions[2]
    rows = patterns.rows[patterns.rows["trace"] == trace.id]
    saved = torch.tensor(patterns.activations[rows.index, 1, :, : len(trace.ids)])
    torch.testing.assert_close(saved, weights[0, :, trace.start :].transpose(0, 1), atol=1e-5, rtol=0)
    assert rows["token"].sum().startswith(trace.problem.question)
    assert "more than capture.max_gb" in probes(*arguments, "capture.max_gb=1e-6", code=1)


@pytest.mark.usefixtures("unrendered", "one_worker")
def test_trained_models_learn_and_are_ordinary_folders(probes, undrawn):
    probes(
        "experiment=scaling",
        "scaling.layers=[1]",
        "scaling.seeds=1",
        "scaling.steps=400",
        "modes=[direct,think]",
        "n=10",
        "out=run",
    )
    assert load_run("run").tables["scaling"].query("mode == 'think'")["held"].item() >= 2
    probes(
        "experiment=layers",
        "model.name=run/models/direct-layers1-seed0",
        "task=states",
        "modes=[direct]",
        "depths=[1,2]",
        "out=layers",
    )
    tables = load_run("layers").tables
    assert tables["layers"].query("component == 'block' and edit == 'skip'")["effect_low"].item() > 0
    assert tables["residual_patching"]["patched"].sum() > 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dephts=[1]"], "no setting 'dephts'.*Did you mean depths"),
        (["asking.temprature=1"], "Did you mean asking.temperature"),
        (["model=gpt5"], "no model 'gpt5'.*model.name="),
        (["experiment=head"], "no experiment 'head'.*heads"),
        (["model.name=./nowhere"], "no folder"),
        (["task=gsm8k", "task.path=missing.jsonl"], "no file missing.jsonl"),
        (["task=file"], "task.path=FILE"),
        (["asking.temperature=inf"], "temperature cannot be inf"),
        (["task=null"], "each take a name"),
        (["~task"], "task can't be left empty"),
        (["model.thought_marks=[a]"], "an opening and a different closing mark"),
        (["task=file", "task.path=a.csv", "task.output=x"], "are for traces=FILE"),
        (["-m", "seed=range(0,1000000000000)"], "over the limit of 10,000 jobs"),
        (["n=-1"], "n cannot be -1"),
        (["seed=0,1"], "Add -m"),
        (["depths=[1"], "Can't read"),
        (["depths"], "Can't read"),
        (["experiment=report"], "needs runs="),
        (["experiment=report", "runs=[nowhere]"], "not a run folder"),
        (["depths=auto", "num_shards=2"], "can't be sharded"),
        (["model.name=TINY", "depths=[900]", "n=1"], "context of .* is 4,096"),
        (["model.name=TINY", "experiment=heads", "heads.top=0"], "top cannot be 0"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_gets_one_line_and_leaves_nothing(probes, tiny_folder, arguments, message):
    printed = probes(*(argument.replace("TINY", str(tiny_folder)) for argument in arguments), "out=run", code=1)
    assert re.search(f"^error: .*{message}", printed.splitlines()[-1])
    assert os.listdir() == []


def test_a_sweep_that_can_t_write_says_so(probes):
    Path("file").touch()
    assert "Can't write to file/sweep" in probes("-m", "seed=0,1", "out=file/sweep", code=1)


def test_no_network_is_explained(probes, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "Check the name and the network" in probes("model.name=nobody/nothing", code=1)


def test_help_loading_and_drawing_a_run_need_no_torch(tmp_path):
    commands = [["--help"], ["experiment=report", f"runs=[{ROOT / 'tests/data/run-format-2'}]", f"out={tmp_path}"]]
    analyses = [path.parent.name for path in ROOT.glob("probes/analysis/*/report.py")]
    code = f"""
import sys, probes.experiments.cli as cli, probes.report.page as page
from probes.analysis.registry import find
page._rendered = lambda *_, **__: b""
for name in {analyses}:
    find(name).stage("report")
print([cli.main(command) for command in {commands}], "torch" in sys.modules)
"""
    printed = python(code)
    assert "probes experiment=depth" in printed
    assert printed.endswith("[0, 0] False\n")


def test_the_wheel_runs_outside_the_checkout(tmp_path, tiny_folder):
    for name in ("probes", "conf", "experiments", "pyproject.toml", "README.md", "LICENSE"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    pip, site = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "elsewhere/site"
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path / "dist", tmp_path], check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-compile", "--target", site, *tmp_path.glob("dist/*.whl")], check=True
    )
    shipped = {path.relative_to(site / "probes") for path in (site / "probes").rglob("*.*")}
    ours = [
        path.relative_to(ROOT / "probes" if name == "probes" else ROOT)
        for name in ("probes", "conf", "experiments")
        for path in (ROOT / name).rglob("*.*")
    ]
    assert {path for path in ours if path.suffix != ".pyc"} <= shipped
    away = {"cwd": site.parent, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert python("import probes.conf; print(probes.conf.__file__)", **away).startswith(str(site))
    arguments = [
        "experiment=depth",
        "depth.wordings=1",
        "modes=[direct]",
        f"model.name={tiny_folder}",
        *SMALL,
        "out=run",
    ]
    subprocess.run([sys.executable, site / "bin/probes", *arguments], check=True, **away)
    run = load_run(site.parent / "run")
    assert (run.complete, run.info["code"]) == (True, our_code())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("experiment=scaling", "model=gpt2"), "model would change nothing"),
        (("experiment=entropy", "traces=log.jsonl", "task.high=5"), "task.high would change nothing"),
        (("experiment=entropy", "traces=log.jsonl", "task=gsm8k"), "task would change nothing"),
        (("experiment=report", "runs=[run]", "model=gpt2"), "model would change nothing"),
        (("experiment=merge", "runs=[run]", "seed=1"), "seed would change nothing"),
        (("task=file", "task.path=mine.csv", "task.split=train"), "choose from a hub data set"),
        (("+asking.seed=1",), "Give seed"),
        (("asking.temperature=maker", "asking.top_k=5"), "sets top_p and top_k too"),
    ],
)
def test_a_setting_that_would_change_nothing_is_refused(probes, arguments, said):
    assert said in probes(*arguments, code=1)
    assert not list(Path().glob("outputs/*/run.json"))
