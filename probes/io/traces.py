"""Traces that were made elsewhere: prompts and completions, chat messages, API responses and harness logs."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..records import ProbesError, Problem, Trace, digest
from ..text.spelling import check_decimal
from ..text.thinking import TAGS, Format, opens_thought, own_format, split_thought
from ..text.verdicts import graded
from .cells import FileRow, as_row, columns_of
from .columns import (
    CONTEXT,
    STEMS,
    SURE_GOLDS,
    find_column,
    language_of,
    question_of,
    refuse_summary,
    stated_depth,
    with_kinds,
)
from .entries import OUTPUT, Entry, LogColumns, read_entries
from .golds import LISTING, clean, decimal_mark, gold_cells, golds, mark_of_outputs
from .logs.messages import Reply
from .notes import from_notes
from .options import (
    AnswerKind,
    Offered,
    Options,
    is_options_column,
    lists_options,
    option_columns,
    read_options,
    right_options,
    with_options,
)
from .outcomes import is_cut_off, is_right
from .rows import read_rows
from .tables import column_key

log = logging.getLogger(__name__)

_PROMPT = ("prompt", *STEMS, "question", "input", "problem", "instruction", "query")
_GOLD = ("gold", "target", "ground_truth", *SURE_GOLDS, "answer", "final_answer", "label", *LISTING, "reference")
_VERDICT = ("correct", "is_correct", "final_answer_correct")
_LIKE_A_THOUGHT = re.compile(
    r"(?i)\s*([<\[][\w|: -]{0,20}(?:think|thought|reason|scratch|analy|work|plan)[\w| -]{0,20}[>\]])"
)


def read_traces(
    path: str | Path | Iterable[Mapping[str, Any]],
    *,
    question: str | Sequence[str] | None = None,
    answer: str | None = None,
    output: str | None = None,
    thought: str | None = None,
    thought_marks: Sequence[str] | None = None,
    answer_kind: AnswerKind | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> list[Trace]:
    """Traces from a file, or from a list of rows such as `{"question": ..., "output": ..., "answer": ...}`.

    `question`, `answer` (the gold), `output` and `thought` name columns where the usual names don't. `thought_marks`
    names the two marks of a thinking format that we don't know. The other arguments are as in `read_problems`. A row's
    own `correct` or `is_correct` overrides the grader, and is kept as `trace.source["correct"]`.
    """
    check_decimal(decimal)
    marks = own_format(thought_marks)
    named = [column_key(name) for name in ([question] if isinstance(question, str) else question or ())]
    rows = _rows(path, named or _PROMPT, [column_key(output)] if output else (*OUTPUT, "steps", "content"), encoding)
    # Beside a verdict on the final answer, as in ProcessBench, `label` is the first wrong step.
    usual_golds = [name for name in _GOLD if name != "label" or "final_answer_correct" not in columns_of(rows)]
    gold_names = [find_column(rows, "answer", [answer])] if answer else usual_golds
    columns = LogColumns(
        question=[find_column(rows, "question", [name]) for name in named if not is_options_column(name)],
        output=find_column(rows, "output", [output]) if output else None,
        thought=find_column(rows, "thought", [thought]) if thought else None,
        verdict=[name for name in _VERDICT if name not in gold_names],
    )
    entries = list(read_entries(rows, columns))
    if not entries:
        raise rows[0].error("there are only requests. Append the batch's output to them.")
    others = [name for name in (*named, *columns_of(rows)) if name not in columns.question]
    options = option_columns(rows, others, gold_names)
    problems = _problems(entries, columns.question, gold_names, options, answer_kind, decimal)

    traces = []
    samples = Counter[str]()
    for entry, problem in zip(entries, problems, strict=True):
        for index, reply in enumerate(entry.replies):
            name = f"row-{entry.number}" + (f"/{reply.author or index}" if len(entry.replies) > 1 else "")
            traces.append(replace(_trace(entry, problem, reply, marks), id=name, sample=samples[problem.id]))
            samples[problem.id] += 1
    _warn_of_columns(rows[0], traces, columns)
    _warn_of_thoughts(entries, traces)
    return traces


def _rows(given: Any, prompts: Sequence[str], outputs: Sequence[str], encoding: str | None) -> list[FileRow]:
    if isinstance(given, str | Path):
        asked = {*prompts, *(name.partition(".")[0] for name in prompts)}
        written = {*outputs, *(name.partition(".")[0] for name in outputs)}
        rows = read_rows(given, lambda names: bool(names & asked) and bool(names & written), encoding)
    elif isinstance(given, Iterable) and not isinstance(given, Mapping):
        rows = [as_row(f"Row {number}", record) for number, record in enumerate(given, 1)]
    else:
        rows = []
    if not rows:
        raise ProbesError("Give a file, or a list of rows such as {'question': ..., 'output': ..., 'answer': ...}.")
    if "prompt_ids" in rows[0].cells:
        raise rows[0].error("this is a run's own file. Give the run's folder instead, or use load_run(folder).traces.")
    return rows


def _question(entry: Entry, named: list[str]) -> str:
    row = entry.row
    if named:
        return question_of(row, named)
    documented = row.get("doc.question.stem", "doc.question", "doc.problem")
    stated = documented or row.get(*STEMS, "question")
    if entry.source:
        asked = [turn["content"] for turn in entry.source.get("messages", ()) if turn["role"] == "user"]
        return clean(stated or entry.source.get("prompt") or "".join(asked[-1:]))
    if documented:
        return clean(documented)
    found = [name for name in _PROMPT if row.get(name) is not None][:1]
    if found == ["input"] and row.get("instruction"):
        return clean(f"{row.get('instruction')}\n\n{row.get('input')}")
    context = [name for name in CONTEXT if isinstance(row.get(name), str)]
    return question_of(row, context + found)


def _options(entry: Entry, question: str, columns: list[str]) -> Options | None:
    """A logged prompt has its options already, perhaps shuffled. They count only if it shows them in this order."""
    if not entry.source:
        return read_options(entry.row, columns)
    try:
        options = read_options(entry.row, columns)
    except ProbesError:
        return None
    return options if options and lists_options(question, options) else None


def _problems(
    entries: list[Entry],
    question_columns: list[str],
    gold_columns: list[str],
    options_columns: list[str],
    kind: AnswerKind | None,
    stated_decimal: str | None,
) -> list[Problem]:
    rows = [entry.row for entry in entries]
    questions = [_question(entry, question_columns) for entry in entries]
    cells = gold_cells(rows, gold_columns, options_columns)
    decimal = stated_decimal or decimal_mark(rows, cells)

    offered = {}
    for index, entry in enumerate(entries):
        options = _options(entry, questions[index], options_columns)
        if options:
            offered[index] = Offered(entry.row, options, cells[index])
    with_gold = [index for index in offered if cells[index] is not None]
    right = dict(zip(with_gold, right_options([offered[index] for index in with_gold], kind), strict=True))

    problems = []
    for index, entry in enumerate(entries):
        question = questions[index]
        refuse_summary(entry.row, question)
        if not question and cells[index] is None and entry.replies == [Reply("")]:
            raise entry.row.error("there is no question, output or answer here. Remove the row.")
        if index in offered:
            problem = with_options(Problem(question, ""), offered[index].options, right.get(index))
        else:
            problem = _with_gold(entry.row, question, cells[index], decimal)
        depth = stated_depth(entry.row, ["depth"])
        # Several traces of one question are one problem, and are resampled together.
        name = f"q-{digest(problem.question, problem.answer)[:10]}" if question else f"row-{entry.number}"
        problem = replace(
            problem, id=name, language=language_of(question), decimal=mark_of_outputs(stated_decimal, decimal)
        )
        problems.append(problem if depth is None else replace(problem, depth=depth))
    return with_kinds(problems)


def _with_gold(row: FileRow, question: str, cell: Any, decimal: str | None) -> Problem:
    if cell is None:
        return Problem(question, "")
    # GSM8K's file of model solutions ends a worked solution with "A: 18".
    worked = re.sub(r"\nA: (?=[^\n]*$)", "\n#### ", cell) if isinstance(cell, str) else ""
    if re.search(r"####\s*[^#\s]", worked):
        return replace(from_notes(question, worked), answer=golds(row, worked, decimal)[0])
    gold, *accepted = golds(row, cell, decimal)
    return Problem(question, gold, accepted=tuple(accepted))


def _trace(entry: Entry, problem: Problem, reply: Reply, marks: Format | None) -> Trace:
    source = dict(entry.source) or {"messages": [{"role": "user", "content": problem.question}]}
    opened = opens_thought(source.get("prompt", ""), marks)
    text = reply.text
    # Some servers keep a thought's tags in its own field, and some leave the thought in the text as well.
    thought = reply.thought.strip().removeprefix(TAGS.open).removesuffix(TAGS.close).strip()
    in_text = split_thought(text, marks=marks).thought
    if thought and not (in_text and thought in text[slice(*in_text)]):
        is_closed = bool(text.strip()) or not is_cut_off(entry.row, reply.reason, is_thinking=True)
        text = TAGS.begin + thought + (TAGS.finish + text.lstrip() if is_closed else "")
    parts = split_thought(text, opened, marks)
    cut_off = is_cut_off(entry.row, reply.reason, is_thinking=parts.reply is None)
    logged = {"correct": is_right(entry.row, reply.verdict), "logprobs": reply.logprobs or None}
    source |= {"author": reply.author} if reply.author else {}
    source |= {key: value for key, value in logged.items() if value is not None}
    if marks:
        source["thought_marks"] = [marks.open, marks.close]
    stop = "length" if cut_off else "end"
    return graded(Trace(problem, text=text, stop=stop, opened="prompt" if opened else None, source=source))


def _warn_of_columns(first: FileRow, traces: list[Trace], columns: LogColumns) -> None:
    has_solution_text = isinstance(first.get("solution"), str)
    if not columns.output and has_solution_text and set(first.cells) & {*OUTPUT, "steps"} == {"solution"}:
        log.warning("Taking the column `solution` as the model's output. If that is another, set task.output.")
    without_prompt = sum(not trace.problem.question for trace in traces)
    if without_prompt:
        log.warning(
            "%d traces have no prompt, and will be scored without one. For a batch, append its requests to the file.",
            without_prompt,
        )
    ungraded = sum(trace.correct is None for trace in traces)
    if ungraded:
        log.warning("%d traces have no gold answer, so they are not graded. task.answer names its column.", ungraded)
    on_trust = sum("correct" in trace.source and not trace.gold for trace in traces)
    if on_trust:
        log.warning("%d traces have the file's verdict, but no gold answer. task.answer names its column.", on_trust)


def _warn_of_thoughts(entries: list[Entry], traces: list[Trace]) -> None:
    hidden = 0
    for entry in entries:
        hidden += sum(reply.has_hidden_thought for reply in entry.replies)
    if hidden:
        log.warning("%d traces have a thought that is encrypted or left out. Only their replies are read.", hidden)
    openings = [_LIKE_A_THOUGHT.match(trace.text) for trace in traces if trace.thought_span is None]
    tags = [opening[1] for opening in openings if opening]
    if tags:
        log.warning(
            "%d outputs open with a mark such as %s, and are read as all reply. If it opens a thought, name the two "
            "marks in task.thought_marks.",
            len(tags),
            tags[0],
        )
