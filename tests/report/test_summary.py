import html
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from matplotlib import colormaps

from probes import load_run
from probes.analysis.depth import ANALYSIS as DEPTH
from probes.analysis.depth.report_curves import where_it_gives_out
from probes.figures import style
from probes.report.glossary import linked
from probes.report.page import _tables_of, figures
from probes.report.summary import summary_of
from probes.report.tables import headline_tables

ROOT = Path(__file__).parents[2]
SAVED = ROOT / "tests/data/results"
ONE_OF_EACH = [*sorted(SAVED.iterdir()), *(path.parent for path in sorted(ROOT.glob("outputs/reference/*/readings")))]
LABELS = {
    "layer",
    "head",
    "component",
    "layers",
    "width",
    "seed",
    "measure",
    "traces",
    "missing",
    "steps",
    "seconds",
    "value",
}


@pytest.mark.parametrize("folder", ONE_OF_EACH, ids=lambda folder: folder.name)
def test_each_analysis_answers_in_two_sentences_at_most_and_defines_its_measures(folder):
    run = load_run(folder)
    answers = summary_of(run).answers
    assert len(run.results) <= len(answers) <= 5
    for answer in answers:
        assert answer.question.endswith("?")
        assert re.fullmatch(r"([^.]*(\.\d[^.]*)*\.){1,2}", answer.sentence), answer.sentence
    for result in run.results.values():
        for table in headline_tables(result, _tables_of(result.name)):
            assert {
                heading for heading, term in zip(table["headings"], table["terms"], strict=True) if not term
            } <= LABELS


@pytest.mark.parametrize(("folder", "name"), [("run-format-2", "heads"), ("results/layers", "layers")])
def test_an_axis_that_is_not_linear_says_so_and_no_claim_is_starred(folder, name):
    result = load_run(SAVED.parent / folder).results[name]
    axes = [ax for figure in figures(result).values() for ax in figure.axes]
    bent = [axis for ax in axes for axis in (ax.xaxis, ax.yaxis) if axis.get_scale() not in ("linear", "function")]
    assert bent
    assert all("log scale" in axis.get_label_text() for axis in bent)
    assert not any("claim" in line.get_label() for ax in axes for line in ax.lines)


def test_heat_maps_keep_their_order_in_grey():
    for colours in (style._SIGNED, colormaps["viridis"]):
        grey = pd.Series(colours([i / 10 for i in range(11)])[:, :3] @ [0.299, 0.587, 0.114])
        assert grey.is_monotonic_increasing or grey.is_monotonic_decreasing


@pytest.mark.usefixtures("unrendered")
def test_the_terminal_ends_with_the_page_s_summary_and_each_remedy_runs(probes, tiny_folder):
    settings = ["depths=[2]", "n=4", "asking.examples=1", "asking.max_tokens=5", "depth.wordings=1"]
    printed = probes("experiment=depth", f"model.name={tiny_folder}", *settings, "out=my run")
    summary = summary_of(load_run("my run"))
    ending = printed.partition("Summary: ")[2]
    page = html.unescape(re.sub("<[^>]*>", "", Path("my run/report.html").read_text()))
    for said in [
        summary.setting,
        *(answer.sentence for answer in summary.answers),
        *(w.text for w in summary.warnings),
    ]:
        assert said in ending
        assert said.replace(str(tiny_folder), tiny_folder.name) in page
    assert "Report: my run/report.html" in ending

    (capped,) = [warning for warning in summary.warnings if "in think were cut off" in warning.text]
    probes(*shlex.split(capped.remedy)[1:])
    assert max(len(trace.output_ids) for trace in load_run("my run").traces if trace.mode == "think") > 5
    (open_answer,) = summary_of(load_run("my run")).answers
    assert "my run grows" in probes(*shlex.split(open_answer.command)[1:])


def test_linking_terms_leaves_a_sentence_as_it_was():
    said = "At relative depth 0.5, the <b>excess</b> over copying; the excess again."
    pieces = linked(said)
    assert "".join(text for text, _ in pieces) == said
    assert [term.name for _, term in pieces if term] == ["relative depth", "excess", "copying control"]


@pytest.mark.parametrize(
    ("status", "interval", "said"),
    [
        ("located", (2.5, 1.5, None), "gives out at depth 2.5 [1.5, over 3]"),
        ("located", (1.2, None, 1.9), "gives out at depth 1.2 [under 1, 1.9]"),
        ("beyond the tested range", (None, None, None), "holds through depth 3, the deepest tested"),
        ("fails at the first depth", (None, None, None), "fails at depth 1, the first tested"),
    ],
)
def test_an_open_end_of_a_saved_limit_is_put_in_words(status, interval, said):
    run = load_run(ROOT / "tests/data/run-format-2")
    depth = run.results["depth"]
    depth.summary["limit"]["direct"] |= dict(zip(("value", "low", "high"), interval, strict=True))
    depth.summary["limit"]["direct"] |= {"status": status, "held": int(interval[0] or 1)}
    assert where_it_gives_out(DEPTH.typed(depth).curves.limit["direct"], [1, 2, 3]) == said


def test_no_remedy_is_offered_that_could_not_work():
    def remedies(**config):
        run = load_run(ROOT / "tests/data/run-format-2")
        run.config.update(config)
        run.info["complete"] = False
        return {warning.text.split(",")[0]: warning.remedy for warning in summary_of(run).warnings}

    assert "n=16 out=" in remedies()["There are only 16 problems"]
    assert " out=" in remedies()["This run is incomplete."].replace("'", "")
    assert remedies(traces="log.jsonl")["There are only 16 problems"] == ""
    assert remedies(n=24)["There are only 16 problems"] == ""  # the task has no more


def test_a_count_of_layers_has_one_colour_in_every_panel():
    figure = figures(load_run(SAVED / "scaling-looped").results["scaling"])["scaling_curves"]
    drawn = {(line.get_label(), line.get_color()) for ax in figure.axes for line in ax.lines}
    assert len(drawn) == len({colour for _, colour in drawn}) == 3
