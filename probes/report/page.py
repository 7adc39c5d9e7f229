"""Draw results: figures as PNG and PDF with their data, tables as LaTeX, and one self-contained page."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.common import by_depth
from probes.analysis.registry import from_report
from probes.analysis.reporting import Headline, Plot, Takeaway
from probes.analysis.words import listed, mode_in_words
from probes.figures.style import heading, spell_log_ticks, style
from probes.records import Result, Trace
from probes.records.trace import THOUGHT
from probes.runs.disk import as_csv, write
from probes.runs.run import Run
from probes.runs.settings import essential

from . import comparison
from .evidence import links_to, viewer_address
from .glossary import linked, terms_in
from .latex import tabular
from .methods import methods
from .paths import local_paths, paths_in_command, paths_of, without_paths
from .summary import answers_of, summary_of
from .tables import headline_tables
from .viewer import prompts_of, trace_key, viewer_data

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("probes.report"), autoescape=True, undefined=jinja2.StrictUndefined
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_templates.filters["linked"] = linked


def figures_of(name: str) -> Sequence[Plot]:
    """Those that a result of this name may have."""
    return comparison.FIGURES if name == "comparison" else from_report(name, "FIGURES")


def _tables_of(name: str) -> Sequence[Headline]:
    return comparison.TABLES if name == "comparison" else from_report(name, "TABLES")


def _name_the_part(figure: Figure, result: Result) -> None:
    """Where traces have a thought, a figure says whether it is about that or the reply."""
    by_mode = result.summary.get("parts", {})
    if "part" in result.summary:
        heading(figure, f"In the {result.summary['part']}")
    elif THOUGHT in by_mode.values():
        heading(figure, ", ".join(f"{mode} in the {part}" for mode, part in by_mode.items()))


def _rendered(figure: Figure, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, **options)
    return buffer.getvalue()


def figures(result: Result) -> dict[str, Figure]:
    """A result's figures by name, leaving out those that it has no data for."""
    drawn = {}
    with matplotlib.rc_context(style()):
        for plot in figures_of(result.name):
            figure = plot.draw(result.tables[plot.table], result) if plot.table in result.tables else None
            if figure is None:
                continue
            if plot.on_traces and not figure.get_suptitle():
                _name_the_part(figure, result)
            spell_log_ticks(figure)
            drawn[plot.name] = figure
    return drawn


def _figures(result: Result, folder: Path | None) -> Iterator[dict[str, Any]]:
    drawn = figures(result)
    for plot in figures_of(result.name):
        name = plot.name
        if name not in drawn:
            if folder:
                _remove_figure(folder, name)
            continue
        figure = drawn[name]
        png = _rendered(figure, "png")
        if folder:
            figure.set_layout_engine("none")  # it has been laid out once, which is most of the time that it takes
            write(folder / f"figures/{name}.png", png)
            write(folder / f"figures/{name}.pdf", _rendered(figure, "pdf", metadata={"CreationDate": None}))
            write(folder / f"figures/{name}.csv", as_csv(result.tables[plot.table]))
        caption = plot.caption_of(figure)
        yield {"name": name, "caption": caption, "png": base64.b64encode(png).decode(), "inches": figure.get_figwidth()}


def _remove_figure(folder: Path, name: str) -> None:
    """One that was drawn before the run grew, or was concluded again, would pass for a current one."""
    for kind in ("png", "pdf", "csv"):
        (folder / f"figures/{name}.{kind}").unlink(missing_ok=True)


def _section(result: Result, traces: Sequence[Trace] = (), folder: Path | None = None) -> dict[str, Any]:
    """Given a folder, it also saves the figures and tables there."""
    tables = headline_tables(result, _tables_of(result.name))
    with matplotlib.rc_context(style()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Chinese, where no font for it is installed
        shown = list(_figures(result, folder))
    if folder:
        for headline in _tables_of(result.name):
            (folder / f"tables/{headline.name or headline.table}.tex").unlink(missing_ok=True)
        for table in tables:
            write(folder / f"tables/{table['name']}.tex", tabular(table["headings"], table["rows"]))

    find_case = from_report(result.name, "case", None)
    case = find_case(result, traces) if find_case else None
    opened = dict(zip("ab", map(trace_key, case.traces), strict=False)) if case else {}
    section = {
        "name": result.name,
        "findings": result.findings,
        "tables": tables,
        "figures": shown,
        "case": case,
        "case_address": viewer_address(opened | {"aToken": case.token}) if case and opened else "",
        "attention": _attention_examples(result.tables.get("head_examples", pd.DataFrame())),
    }
    answers = comparison.verdicts(result) if result.name == "comparison" else answers_of(result)
    return section | {"answers": [_with_links(answer, section, traces) for answer in answers]}


def _with_links(answer: Takeaway, section: dict[str, Any], traces: Sequence[Trace]) -> dict[str, Any]:
    return answer._asdict() | {"links": links_to(answer.evidence, section, traces)}


def _attention_examples(table: pd.DataFrame) -> list[dict[str, Any]]:
    """For each head that the report shows, its tokens and their weights."""
    examples = []
    for (layer, head), own in table.groupby(["layer", "head"], sort=False) if len(table) else ():
        on_needed = own.loc[own["role"] == "needed", "attention"].sum()
        tokens = own.fillna({"token": ""}).to_dict("records")
        examples.append({"name": f"L{layer}H{head}", "on_needed": on_needed, "tokens": tokens})
    return examples


def _example(run: Run) -> dict[str, Any] | None:
    """The first problem of the middle depth, whatever the model made of it, in each mode."""
    prompts = prompts_of(run)
    traces = [trace for trace in run.traces if (trace.mode, trace.id) in prompts] or run.traces
    if not traces:
        return None
    groups = list(by_depth(traces).values())
    problem = groups[(len(groups) - 1) // 2][0].problem
    by_mode: dict[str, Any] = {}
    for trace in run.traces:
        if trace.problem.id == problem.id:
            asked = {"trace": trace, "words": mode_in_words(trace.mode), "prompt": prompts.get((trace.mode, trace.id))}
            by_mode.setdefault(trace.mode, asked)
    return {"problem": problem, "asked": list(by_mode.values())}


def fragment(result: Result) -> str:
    """For a notebook."""
    return _templates.get_template("result.html").render(section=_section(result, result.traces), links=False)


def _write_page(folder: Path, paths: dict[str, str], viewer: dict[str, Any] | None, **content: Any) -> Path:
    """The glossary has the terms that the rest of the page links to."""
    content = without_paths(content, paths)
    body = _templates.get_template("body.html").render(content, viewer=viewer, links=True)
    page = _templates.get_template("report.html").render(content, body=body, terms=terms_in(body))
    write(folder / "report.html", page)
    return folder / "report.html"


def write_comparison(result: Result, folder: Path) -> Path:
    """The page and table of `compare_runs`. Returns the page's path."""
    table = result.tables["comparison"]
    write(folder / "comparison.csv", as_csv(table))
    paths = local_paths(table.to_numpy().ravel())
    return _write_page(folder, paths, None, title="Which is best?", sections=[_section(result, (), folder)], run=None)


def write_report(run: Run, folder: Path | None = None, finishing: bool = False) -> Path:
    """The page, figures, LaTeX tables and methods, in the run's folder or another. Returns the page's path."""
    folder = folder or run.folder
    model = run.info.get("model", {})
    paragraph = methods(run)
    names = [run.config["experiment"]["name"], model.get("name"), run.info.get("problems", {}).get("name")]
    write(folder / "methods.txt", f"{paragraph}\n\n{run.info['command']}\n")
    loaded = {f"loaded {key}": value for key, value in model.items() if key != "config"}

    sections = [_section(result, run.traces, folder) for result in run.results.values()]
    links = {(one["question"], one["sentence"]): one["links"] for section in sections for one in section["answers"]}
    summary = summary_of(run, finishing)
    answers = [answer._asdict() | {"links": links[answer.question, answer.sentence]} for answer in summary.answers]
    paths = paths_of(run)
    needed = list(paths_in_command(run).values())
    commands = [answer.command for answer in summary.answers] + [warning.remedy for warning in summary.warnings]
    if any("out=" in command for command in commands):  # elsewhere it would start a new run, and not grow this one
        needed += local_paths([run.folder]).values()
    return _write_page(
        folder,
        paths,
        viewer_data(run),
        title=" · ".join(filter(None, names)),
        sections=sections,
        run={
            "summary": summary._asdict() | {"answers": answers},
            "example": _example(run),
            "methods": paragraph,
            "command": run.info["command"],
            "files": listed(needed) if needed else "",
            "settings": essential(run.config) | loaded | run.info["versions"],
        },
    )
