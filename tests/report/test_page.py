import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import planted
import pytest

import probes
from probes import conclude_run, load_run
from probes.analysis.depth.report_curves import depth
from probes.analysis.heads.report import TABLES as HEADS_TABLES
from probes.analysis.layers.report import TABLES as LAYERS_TABLES
from probes.figures.style import curves, legend, panels
from probes.records import Result
from probes.report.latex import tabular
from probes.report.methods import methods
from probes.report.page import figures, write_report
from probes.report.paths import local_paths, without_paths
from probes.report.tables import headline_tables

FIXTURE = Path(__file__).parents[1] / "data/run-format-1"


def test_a_figure_that_a_finding_quotes_is_the_one_in_its_table():
    run = conclude_run(FIXTURE.with_name("run-format-2"))
    (top,) = headline_tables(run.results["heads"], HEADS_TABLES)
    cells = {f"L{row[0]}H{row[1]}": row[top["headings"].index("score")] for row in top["rows"]}
    (said,) = [finding for finding in run.results["heads"].findings if finding.startswith("Best at tracking")]
    quoted = dict(re.findall(r"(L\d+H\d+) (\S+(?: \[.*?\])?)", said))
    assert quoted.items() & cells.items() == {(head, quoted[head]) for head in quoted.keys() & cells.keys()} != set()

    (blocks,) = headline_tables(run.results["layers"], LAYERS_TABLES)
    costliest = run.summary["layers"]["window"]["think"]["costliest"]
    row = blocks["source"].query("layer == @costliest['first']").iloc[0]
    assert (row["effect"], row["n"]) == pytest.approx((costliest["effect"]["value"], costliest["effect"]["n"]))


def test_a_caption_tells_of_a_mark_only_where_it_is_drawn():
    result = load_run(FIXTURE).results["depth"]

    def caption(cut_off):
        result.tables["depth"]["cut_off"] = cut_off
        return depth.caption_of(figures(result)["depth"])

    assert ("hollow mark" in caption(0.25), "hollow mark" in caption(0.0)) == (True, False)


@pytest.mark.parametrize("parameters", [(1.35e8, 1.7e9), (2e8, 3.6e8)])
def test_a_log_axis_has_plain_ticks(parameters):
    table = pd.DataFrame(
        {"parameters": parameters, "mode": "direct", "limit": 2.0, "limit_low": 1.0, "limit_high": 3.0}
    )
    table = table.assign(layers=4, training_step=0, n=8, status="located", first=1, last=4)
    figure = figures(Result("comparison", tables={"compared_limits": table}))["compared_limits"]
    figure.draw_without_rendering()
    ticks = [tick.get_text() for tick in figure.axes[0].get_xticklabels(which="both") if tick.get_text()]
    assert len(ticks) > 1
    assert all(re.fullmatch(r"\d+[MG]", tick) for tick in ticks)


@pytest.mark.usefixtures("unrendered")
def test_the_page_has_no_path_of_the_machine_and_its_command_can_be_pasted(probes, planted_folder, tmp_path):
    out = tmp_path.parent / f"{tmp_path.name} it's elsewhere"
    lookup = [f"--config-dir={planted_folder}/conf", f"model.name={planted_folder}", "task=lookup", "modes=[direct]"]
    probes(*lookup, "experiment=depth", "n=4", "depth.wordings=1", f"out={out}")
    page = (out / "report.html").read_text(encoding="utf-8")
    assert str(tmp_path.parent) not in page
    assert "answering in one pass (direct)" in page.partition('id="summary"')[2][:300]

    shutil.copytree(planted_folder, planted_folder.name)
    shutil.copytree(planted_folder / "conf", "conf")
    command = re.findall(r'<pre class="command">(.*?)</pre>', page)[-1].replace("&#39;", "'").replace("&#34;", '"')
    probes(*shlex.split(command)[1:], "out=again")
    assert load_run("again").summary == load_run(out).summary


def test_only_whole_paths_are_shortened():
    paths = local_paths(["/data/sets/a.csv", "/data/m", "relative/b.csv", "/no_think", 3, None])
    assert list(paths) == ["/data/sets/a.csv", "/data/m"]
    said = "/data/m and /data/models, then /data/sets/a.csv."
    assert without_paths({"said": [said]}, paths) == {"said": ["m and /data/models, then a.csv."]}


def test_a_skip_s_case_is_a_value_that_the_planted_layer_gives(with_decoys):
    problems = planted.Lookup().problems(None, 30, 0)
    result = probes.analyze_layers(with_decoys, problems, modes=["direct"], controls=False, smaller=False)
    case = result.summary["case"]
    (problem,) = [problem for problem in problems if problem.id == case["id"]]
    assert (case["layers"], case["before"]) == ([planted.LAYER], problem.answer)
    assert case["after"] != problem.answer
    assert f"Without layer {planted.LAYER}" in result._repr_html_()


def test_latex_keeps_text_as_text():
    cells = [["a_b & 50%"], ["[1] -0.50 [-1.00, 0.10]"], [r"\input{x} ^~$#"]]
    assert tabular(["run"], cells).splitlines()[4:7] == [
        r"a\_b \& 50\% \\",
        r"{[}1] $-$0.50 {[}$-$1.00, 0.10] \\",
        r"\textbackslash{}input\{x\} \textasciicircum{}\textasciitilde{}\$\# \\",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_the_tables_compile(tmp_path):
    write_report(load_run(FIXTURE), tmp_path)
    (tmp_path / "tables/signs.tex").write_text(tabular(["a"], [[chr(code) + "x"] for code in range(127)]))
    inputs = [rf"\input{{tables/{path.name}}}\par" for path in tmp_path.glob("tables/*.tex")]
    document = [r"\documentclass{article}\usepackage{booktabs}\begin{document}", *inputs, r"\end{document}"]
    (tmp_path / "paper.tex").write_text("\n".join(document))
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True)
    assert (len(inputs), done.returncode) == (5, 0), done.stdout


def test_the_methods_paragraph_follows_the_run():
    run = load_run(FIXTURE)
    assert "greedy" in methods(run)
    assert ("tracking score" in methods(run), "ablated" in methods(run)) == (True, False)
    run.info["model"] |= {"sampling": {"temperature": 0.6, "top_p": 0.9, "top_k": None}, "dtype": "bfloat16"}
    assert "sampled (temperature 0.6, top_p 0.9; 1 a problem)" in methods(run)
    assert "in bfloat16" in methods(run)


def test_a_result_draws_itself_in_a_notebook():
    result = load_run(FIXTURE).results["depth"]
    result.findings.append("<script>")
    html = result._repr_html_()
    assert ("data:image/png" in html, "<table " in html, "&lt;script&gt;" in html) == (True, True, True)


def test_a_name_that_starts_with_an_underscore_keeps_its_legend_entry():
    figure, (ax,) = panels([""])
    curves(ax, pd.DataFrame({"x": [1, 1], "y": [0, 1], "run": ["_base", "tuned"]}), "x", "y", "run")
    ax.axhline(0.5)
    assert {text.get_text() for text in legend(figure).legends[0].get_texts()} == {"_base", "tuned"}


def test_a_series_looks_the_same_in_a_panel_that_lacks_another():
    figure, (left, right) = panels(["", ""])
    curves(left, pd.DataFrame({"x": 1, "y": 0, "line": ["start", "example"]}), "x", "y", "line")
    curves(right, pd.DataFrame({"x": 1, "y": 0, "line": ["start", "step", "example"]}), "x", "y", "line")
    drawn = {(line.get_label(), line.get_color(), line.get_marker()) for ax in figure.axes for line in ax.get_lines()}
    assert len(drawn) == len({colour for _, colour, _ in drawn}) == 3


def test_the_command_with_no_settings_is_shown_as_one(tmp_path, undrawn):
    run = load_run(FIXTURE)
    run.info["command"] = "probes"
    assert '<pre class="command">probes</pre>' in write_report(run, tmp_path).read_text(encoding="utf-8")
