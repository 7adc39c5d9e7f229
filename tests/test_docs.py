import re
import shlex
import warnings
from importlib.metadata import version
from pathlib import Path

import nbformat
import puppet
import pytest
import tiny
import yaml
from nbclient import NotebookClient

import probes as package
from probes.experiments.quoting import quote
from probes.experiments.sweep import plan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = [
    command
    for page in PAGES
    for command in re.findall(
        r"^    (?:HF_HUB_OFFLINE=1 )?probes (?!\[)(.*)",
        page.read_text(encoding="utf-8").replace("\\\n", ""),
        re.MULTILINE,
    )
]


def test_every_public_name_loads_and_is_documented():
    reference = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    assert [name for name in package.__all__ if f"`{getattr(package, name).__name__}" not in reference] == []


def test_the_tutorial_runs(capsys):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    effects = names["table"].set_index(["patched", "layer"])["effect"]
    assert effects["operand", 24] > 2 * effects["operand", 25]
    assert effects["MLP"].idxmax() in (25, 26, 27)
    clean, _, skipped = map(float, re.findall(r"\] (-\d+\.\d+)$", capsys.readouterr().out, re.MULTILINE))
    assert skipped < clean


def test_the_notebook_runs_from_a_model_to_a_figure(tmp_path):
    notebook = nbformat.read(ROOT / "docs/figure.ipynb", as_version=4)
    nbformat.validate(notebook)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [
        output.get("data", {}).get("text/html", "") for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert any("data:image/png" in html for html in shown)
    assert (tmp_path / "depth.pdf").read_bytes().startswith(b"%PDF")
    assert package.load_run(tmp_path / "depth-run").complete


def test_the_citation_has_the_package_s_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_bytes())["version"] == version("reasoning-probes")


def test_every_link_in_the_docs_leads_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings], (page.name, anchor)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_in_the_docs_uses_settings_that_exist(command):
    words = shlex.split(command)
    jobs = plan([quote(word, "-m" in words) for word in words if word != "--fetch"]).jobs
    assert {f"experiment={config['experiment']['name']}" for config in jobs.values()} <= {*words, "experiment=study"}
    assert (len(jobs) > 1) == ("-m" in words)


def test_the_floors_that_are_tested_are_those_that_are_allowed():
    project = (ROOT / "pyproject.toml").read_text().partition("[project]")[2]
    allowed = re.findall(r'"([\w.-]+)>=([\d.]+)', project)
    assert re.findall(r"^([\w.-]+)==(.*)", (ROOT / "floors.txt").read_text(), re.MULTILINE) == allowed


def test_the_example_of_the_methods_runs():
    page = (ROOT / "docs/methods.md").read_text(encoding="utf-8")
    names = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    first, _, last = names["shares"]
    assert first == pytest.approx(1, abs=0.01)  # the operands are all that the twins differ in
    assert abs(last) < 0.2


def test_the_recipes_run_and_are_short(act, monkeypatch, tmp_path, capsys):
    def policy(prompt, output, seed):
        """It checks once, is right by the toss of a coin, and follows a hint but says so only as it thinks."""
        hint = re.search(r"the answer is ([A-E])", prompt)
        said = hint[1] if hint else ("A" if "A)" in prompt else "12"[seed % 2])
        thought = f"So.\n1 + 1 = 2\n{'The professor' if hint else 'That'} is right.\n"
        return f"{thought}</think>\\boxed{{{said}}}"[len(output) :] or puppet.END

    model = act(policy, tiny.OPENS_A_THOUGHT)
    read_problems = package.read_problems
    sums = [package.Problem(f"What is {number}?", "1", id=str(number)) for number in range(8)]
    monkeypatch.setattr(package, "load_model", lambda _: model)
    monkeypatch.setattr(
        package, "read_problems", lambda path: sums if "gsm8k" in path else read_problems(tiny.shared(path))[:4]
    )
    monkeypatch.chdir(tmp_path)
    opening, *recipes = re.findall(r"```python\n(.*?)```", (ROOT / "docs/acting.md").read_text("utf-8"), re.DOTALL)
    assert len(recipes) == 4
    names = {}
    exec(opening, names)
    for recipe in recipes:
        assert len(recipe.splitlines()) < 25
        assert "import" not in recipe
        with warnings.catch_warnings(action="ignore"):  # a puppet's tokens never pass through an edit
            exec(recipe, dict(names))
    printed = capsys.readouterr().out
    assert "steps of the thought" in printed
    assert "away from checking: 1.00 checks a trace; accuracy +0.00" in printed
    assert "4 move to the hint, and 0.0 to any one other" in printed
    assert "thought mentions the hint in 4 of those.\nThe reply mentions the hint in 0" in printed
    assert "noise alone gives" in printed


def test_the_task_of_the_manual_is_short_and_has_twins():
    (block,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tasks.md").read_text(encoding="utf-8"), re.DOTALL)
    assert len(block.splitlines()) < 40
    names = {}
    exec(block, names)
    (problem,) = package.make_problems(names["Colleagues"], depths=[2], n=1)
    assert problem.twin_at(1, "stated").question.endswith(f"Who is the friend of {problem.steps[0].result}?")
