"""Users' own problems, from a file or any hub data set."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..records import ProbesError, Problem, settings
from ..text.grading import canonical, grade
from ..text.numbers import as_number, narrow
from .notes import from_notes
from .rows import Row, column_key, read_hub, read_rows
from .task import EXAMPLE_SETS, MAX_DEPTH, choose

QUESTION = ("question", "problem", "input", "prompt", "问题", "题目")
ANSWER = ("answer", "target", "gold", "label", "final_answer", "ground_truth", "答案", "solution")
_DEPTH = ("depth", "steps", "深度", "步数")
_MOST_CHOICES = 26
_UNIT = re.compile(r"(?<=\d) ?[^\W\d]{2,15}$")
_TOTAL = re.compile(r"(?i)(?:(?:grand |sub-?)?totals?|sum|合计|总计|小计)[:：]?")


def read_problems(
    path: str | Path,
    *,
    question: str | Sequence[str] | None = None,
    answer: str | None = None,
    depth: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> list[Problem]:
    """Problems from JSON Lines, JSON, CSV, TSV or Parquet.

    `question`, `answer` and `depth` name columns where the usual names don't; several `question` columns are joined.
    `decimal` ("." or ",") and `encoding` settle what a file leaves open.
    """
    return File(
        path=Path(path), question=question, answer=answer, depth=depth, decimal=decimal, encoding=encoding
    ).read()


@settings
class File:
    path: Path | None = None
    hub: str | None = None
    subset: str | None = None
    split: str = "test"
    question: str | Sequence[str] | None = None
    answer: str | None = None
    depth: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    examples: Path | None = None
    """A file of worked examples, with the same columns and a `solution`."""

    def problems(self, depths: Sequence[int] | None, n: int, seed: int) -> list[Problem]:
        pool = replace(self, path=self.examples, hub=None, subset=None, split="test").read() if self.examples else []
        examples = tuple(
            tuple((pool * 2)[4 * s % len(pool) :][: min(8, len(pool))]) for s in range(EXAMPLE_SETS) if pool
        )
        return [problem.with_examples(examples) for problem in choose(self.read(), depths, n, seed)]

    def read(self) -> list[Problem]:
        if (self.path is None) == (self.hub is None):
            raise ProbesError("task=file needs one of task.path=FILE and task.hub=NAME.")
        if self.path and (self.subset or self.split != "test"):
            raise ProbesError(
                "task.subset and task.split choose from a hub data set. With task.path, leave them unset."
            )
        if self.decimal not in (None, ".", ","):
            raise ProbesError(f"decimal is '.' or ',', not {self.decimal!r}.")
        named = [self.question] if isinstance(self.question, str) else list(self.question or ())
        asked, answered = map(column_key, named or QUESTION), (self.answer,) if self.answer else ANSWER
        known = {*asked, *map(column_key, answered)}
        if self.path:
            rows = read_rows(self.path, lambda names: bool(names & known), self.encoding)
        else:
            rows = read_hub(str(self.hub), self.subset, self.split)
        columns = list(dict.fromkeys(name for row in rows for name in row.cells))
        parts = [_column(rows, columns, "question", [name]) for name in named]
        parts = parts or ["body"] * ("body" in columns) + [_column(rows, columns, "question", QUESTION)]
        answer = _column(rows, columns, "answer", answered)
        depth = [_column(rows, columns, "depth", [self.depth])] if self.depth else [c for c in _DEPTH if c in columns]
        decimal = self.decimal or decimal_mark(rows, answer)
        problems = [_problem(row, index, parts, answer, depth[:1], decimal) for index, row in enumerate(rows)]
        return with_labels(problems)


def with_labels(problems: list[Problem]) -> list[Problem]:
    """Where the answers are a few labels, they are every problem's choices."""
    labels = sorted({problem.answer for problem in problems} - {""})
    closed = len(labels) <= _MOST_CHOICES and any(as_number(label) is None for label in labels)
    return [replace(problem, choices=tuple(labels)) for problem in problems] if closed else problems


def _column(rows: list[Row], columns: list[str], role: str, names: Sequence[str]) -> str:
    if found := [column_key(name) for name in names if column_key(name) in columns]:
        return found[0]
    raise rows[0].error(f"no column {names[0]!r} among {', '.join(columns)}. Name it with task.{role}=COLUMN.")


def clean(text: object) -> str:
    return unicodedata.normalize("NFC", str(text)).replace("\r\n", "\n").replace("\xa0", " ").strip()


def language_of(text: str) -> str:
    return "zh" if len(re.findall(r"[\u4e00-\u9fff]", text)) > len(re.findall(r"[A-Za-z]+", text)) else "en"


def _problem(row: Row, index: int, parts: list[str], answer: str, depth: list[str], decimal: str | None) -> Problem:
    cells = [cell for part in parts if (cell := row.get(part)) is not None]
    if not cells or any(isinstance(cell, list | dict) for cell in cells) or row.get(answer) is None:
        raise row.error(
            f"the {answer if row.get(answer) is None else parts[-1]} is empty or not text. "
            "Fill it in, or remove the row."
        )
    question, name = " ".join(map(clean, cells)), f"row-{index + 1}"
    if _TOTAL.fullmatch(question):
        raise row.error(f"{question!r} is a spreadsheet's summary, not a problem. Remove the row.")
    worked = next((clean(cell) for cell in (row.get(answer), row.get("solution")) if "####" in str(cell)), None)
    problem = from_notes(question, worked, name) if worked else Problem(question, "", id=name)
    if not worked and answer != "solution":
        problem = replace(problem, solution=clean(row.get("solution") or ""))
    problem = problem if (stated := stated_depth(row, depth)) is None else replace(problem, depth=stated)
    return replace(problem, answer=gold(row, row.get(answer), decimal), language=language_of(question))


def stated_depth(row: Row, columns: list[str]) -> int | None:
    """A column named `steps` may hold the steps themselves, which are no depth."""
    cell = row.get(*columns)
    if cell is None or isinstance(cell, list) or re.fullmatch(r"(?i)#?n/?a|nan|null|none|-+|\?", str(cell).strip()):
        return None
    value = as_number(re.sub(r",0+$|^'", "", str(cell).strip()))
    if value is None and columns == ["steps"]:
        return None
    if value is None or value.denominator > 1 or not 0 <= value <= MAX_DEPTH:
        raise row.error(f"the depth {cell!r:.40} is not a whole number up to {MAX_DEPTH}. Mend it or leave it empty.")
    return int(value)


def decimal_mark(rows: list[Row], column: str) -> str | None:
    """What the column's own unambiguous numbers use, or None where that leaves it open."""
    cells = [_UNIT.sub("", cell.strip()) for row in rows if isinstance(cell := row.get(column), str)]
    marks = {
        mark
        for mark, other in (".,", ",.")
        for cell in cells
        if re.fullmatch(
            rf"\W{{0,3}}(?:[\d ]*[{mark}](?:\d\d?|\d{{4,}})|(?:0|[\d{other}]*[{other}]\d{{3}}"
            rf"|\d{{4,}})[{mark}]\d+|\d+(?:[{other}]\d{{3}}){{2,}})\W{{0,3}}",
            cell,
        )
    }
    if rows[0].decimal_comma:
        return marks.pop() if len(marks) == 1 else None
    return None if "," in marks else "."  # elsewhere `1,2` may be a pair, and must not turn `58,500` into 58.5


def gold(row: Row, cell: Any, decimal: str | None) -> str:
    """A gold answer in one spelling: `1,250`, `$1250` and `1250.0` are all `1250`."""
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, list | dict):
        raise row.error("the answer is a list or an object. Give one number or label.")
    if not isinstance(cell, str):
        return canonical(str(cell))
    text = clean(cell).rpartition("####")[2].strip()
    bare = re.sub(r"(?<=\d)[ '’\u202f](?=\d{3}\b)|^'|^=\"|\"$", "", narrow(text))
    bare = re.sub(r"^\((\W?[\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", bare)  # negatives as accounts write them
    bare, unit = (bare[: found.start()], found[0]) if (found := _UNIT.search(bare)) else (bare, "")
    if re.fullmatch(r"[-+$€£¥ ]{0,3}[\d.,]*\d[$€£¥% ]{0,2}", bare):
        if decimal is None and re.fullmatch(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*", bare):
            raise row.error(
                f"{text!r} could have a decimal or a thousands mark. Say which: task=file task.decimal='.' or ','."
            )
        if decimal == "," or (decimal is None and bare.rfind(",") > bare.rfind(".")):
            bare = bare.translate(str.maketrans(".,", ",."))
        if as_number(bare) is None:
            raise row.error(f"can't read the answer {text!r} as a number. Check task.decimal.")
    if as_number(bare) is not None:
        return grade(bare + unit, "0").answer or text if unit else canonical(bare)
    if re.search(r"\\boxed|(?i:answer(?: is|:))|答案|^A:|\nA:", text):
        return grade(text, "0").answer or text
    return text
