"""Run an analysis once for each condition, and gather what can be compared."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from probes import Edit
from probes.analysis.common import rightness
from probes.analysis.tidy import about, stacked
from probes.methods import Model
from probes.records import Estimate, ProbesError, Readings, Result
from probes.records.readings import PROMPTS

from . import UNEDITED

_KINDS = ("skip", "scale", "ablate", "knock_out")


def _edits_of(name: str, given: Any) -> list[Edit]:
    """A condition's edits. Each is an `Edit`, or a mapping with `do`, which names one of its makers, and arguments."""
    if not re.fullmatch(r"\w[\w .+-]*", str(name)) or name == UNEDITED:
        raise ProbesError(f"A condition can't be named {name!r}. Use plain words, other than {UNEDITED}.")
    edits = []
    for edit in given if isinstance(given, list | tuple) else [given]:
        if isinstance(edit, Mapping) and edit.get("do") in _KINDS:
            arguments = {key: value for key, value in edit.items() if key != "do"}
            try:
                edit = getattr(Edit, edit["do"])(**arguments)
            except TypeError as error:
                raise ProbesError(f"In the condition {name}: {error}. See docs/python.md for edits.") from None
        if not isinstance(edit, Edit):
            raise ProbesError(f"In the condition {name}, {edit!r:.60} is no edit. Give do: {', '.join(_KINDS)}.")
        edits.append(edit)
    return edits


def measure_each(
    model: Model | None, conditions: Any, analyze: Callable[[Model], Result]
) -> tuple[Readings, dict[str, Result]]:
    """The readings that compare the conditions, and each one's own result, the unedited model's first."""
    if model is None or not isinstance(conditions, Mapping) or not conditions:
        raise ProbesError("conditions needs a model, and gives a list of edits for each name, as in {name: [edit]}.")
    if model.server:  # an edit runs here, and what it is compared with must be written the same way
        model = replace(model, server=None, served=None)
    # All are checked against the model before the first has run.
    models = {UNEDITED: model} | {name: model.edited(_edits_of(name, edits)) for name, edits in conditions.items()}
    results = {name: analyze(of_condition) for name, of_condition in models.items()}

    answers = []
    estimates = []
    for name, result in results.items():
        graded = [trace for trace in result.traces if trace.correct is not None and trace.mode != "imported"]
        graded = [trace for trace in graded if not trace.wording]
        problems = [trace.problem.id for trace in graded]
        cut_off = [trace.cut_off for trace in graded]
        answers.append(about(graded).assign(condition=name, problem=problems, right=rightness(graded), cut_off=cut_off))
        estimates.append(_estimates_table(result.summary).assign(condition=name))
    unedited = results[UNEDITED]
    facts = {
        "analysis": unedited.name,
        "edits": {name: _descriptions(of_condition) for name, of_condition in models.items()},
    }
    tables = {"answers": stacked(answers), "estimates": stacked(estimates)}
    if unedited.readings:
        tables[PROMPTS] = unedited.readings.rows(PROMPTS)
    return Readings(tables, facts, unedited.traces), results


def _descriptions(model: Model) -> list[str]:
    return [edit.description for edit in model.edits]


def _estimates(part: Any, path: tuple[str, ...] = ()) -> Iterator[list[Any]]:
    if isinstance(part, dict) and tuple(part) == Estimate._fields:
        yield [".".join(path), *part.values()]
    elif isinstance(part, dict):
        for key, inner in part.items():
            yield from _estimates(inner, (*path, key))


def _estimates_table(summary: dict[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame(_estimates(summary), columns=["measure", "value", "value_low", "value_high", "n"])
    return table.astype({"value": float, "value_low": float, "value_high": float})
