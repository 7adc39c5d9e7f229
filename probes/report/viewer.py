"""What the page's trace viewer is given: every trace's text, and what was measured along it.

It is compressed, and the page unpacks a trace when it is opened. Text always goes in. Token entropies, and then each
token's alternatives, go in as far as `ROOM` allows.
"""

import base64
import gzip
import json
import math
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from probes.analysis.common import length_unit, lengths, working_part
from probes.records import Trace
from probes.records.readings import PROMPTS
from probes.records.result import plain
from probes.runs.run import Run, load_run

ROOM = 7_000_000
"""Bytes of the page for the viewer. The figures take up to 2.5 MB more."""
_BYTES_A_TOKEN = 1.9
_BYTES_FOR_ALTERNATIVES = 34
"""About what a token's entropy and length take once they are packed, and what its five alternatives take."""

Name = tuple[str, str]
"""A trace's mode and id."""
ByTrace = dict[Name, pd.DataFrame]


@dataclass(frozen=True)
class ShownTrace:
    """A trace, and its rows of each table that has any."""

    trace: Trace
    condition: str
    prompt: str | None
    rows: dict[str, pd.DataFrame]


def packed(value: Any) -> str:
    """As JSON, compressed, in letters that are safe inside a script element."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(errors="replace"), mtime=0)).decode()


def trace_key(trace: Trace, condition: str = "") -> str:
    """What an address calls a trace."""
    return "/".join(filter(None, [trace.mode, trace.id, condition]))


def prompts_of(run: Run) -> dict[Name, str]:
    """The exact text of each prompt that some analysis of the run has kept."""
    prompts: dict[Name, str] = {}
    for readings in run.readings.values():
        prompts |= {(row.mode, row.id): row.prompt for row in readings.rows(PROMPTS).itertuples()}
    return prompts


def viewer_data(run: Run) -> dict[str, Any] | None:
    """A run under conditions has the traces of each, so that edited and unedited ones can stand side by side."""
    conditions = [load_run(path.parent) for path in sorted(run.folder.glob("conditions/*/run.json"))]
    shown = _shown(run, "") if not conditions else []
    for of_condition in conditions:
        shown += _shown(of_condition, of_condition.folder.name)
    if not shown:
        return None

    texts = packed([[one.prompt, one.trace.problem.question, one.trace.text] for one in shown])
    measured = [one for one in shown if "tokens" in one.rows]
    room = max(ROOM - len(texts), ROOM // 10)
    tokens = sum(len(one.rows["tokens"]) for one in measured)
    kept = measured[:: max(1, math.ceil(tokens * _BYTES_A_TOKEN / room))]
    least = _least_entropy_with_alternatives(kept, room)
    with_tokens = {id(one) for one in kept}

    unit = length_unit(one.trace for one in shown)
    index = {"traces": [_listed(one, unit) for one in shown], "unit": unit, "alternativesFrom": least}
    return {
        "index": plain(index),
        "is_lower_bound": "entropy_at_least" in run.tables.get("tokens", ()),
        "texts": texts,
        "details": [packed(_detail(one, id(one) in with_tokens, least)) for one in shown],
    }


def _shown(run: Run, condition: str) -> list[ShownTrace]:
    tables = {name: run.tables.get(name) for name in ("tokens", "steps", "thoughts")}
    if "heads" in run.readings:
        tables |= {name: run.readings["heads"].tables.get(name) for name in ("attention", "pieces")}
    if "entropy" in run.readings:
        tables["forced"] = run.readings["entropy"].tables.get("settling_answers")
    if "exit" in run.readings:
        of_exit = run.readings["exit"]
        tables["forced"] = of_exit.rows("checks", is_own=False).assign(mode=of_exit.facts["mode"])
    by_trace = {name: _by_trace(table) for name, table in tables.items()}

    prompts = prompts_of(run)
    shown = []
    for trace in run.traces:
        name = (trace.mode, trace.id)
        rows = {table: of_trace[name] for table, of_trace in by_trace.items() if name in of_trace}
        shown.append(ShownTrace(trace, condition, prompts.get(name), rows))
    return shown


def _by_trace(table: pd.DataFrame | None) -> ByTrace:
    if table is None or not {"mode", "id"} <= set(table):
        return {}
    return dict(list(table.rename(columns={"entropy_at_least": "entropy"}).groupby(["mode", "id"], sort=False)))


def _least_entropy_with_alternatives(kept: list[ShownTrace], room: int) -> float:
    """Where not all tokens can have theirs, those at which the model was least sure do. 0 means all."""
    if not kept:
        return 0.0
    entropy = np.nan_to_num(np.concatenate([one.rows["tokens"]["entropy"].to_numpy(float) for one in kept]))
    fitting = int((room - len(entropy) * _BYTES_A_TOKEN) / _BYTES_FOR_ALTERNATIVES)
    if fitting >= len(entropy):
        return 0.0
    return math.floor(100 * np.sort(entropy)[-max(1, fitting)] + 1) / 100


def _listed(one: ShownTrace, unit: str) -> dict[str, Any]:
    """Its row of the list. Its entropy is the analysis's: of the thought if there is one, without layout tokens."""
    trace = one.trace
    row = {field: getattr(trace, field) for field in ("id", "mode", "answer", "verdict", "looped", "depth", "gold")}
    row |= {"problem": trace.problem.id, "condition": one.condition, "hasAttention": "attention" in one.rows}
    row["key"] = trace_key(trace, one.condition)
    row["length"] = lengths([trace], unit)[0]
    if "tokens" in one.rows:
        tokens = one.rows["tokens"]
        part = working_part([trace])
        is_counted = (tokens["class"] != "layout") & (tokens.get("part", part) == part)
        row["entropy"] = tokens["entropy"][is_counted].astype(float).mean()
    return row


def _detail(one: ShownTrace, with_tokens: bool, least: float) -> dict[str, Any]:
    """Positions count the output's tokens. Where those aren't known, each step stands as one."""
    trace = one.trace
    rows = one.rows
    if "tokens" in rows:
        pieces = rows["tokens"]["token"].tolist()
        steps = _measured_steps(rows["tokens"], rows["steps"])
    else:
        pieces, steps = _lines(trace, rows.get("pieces"))
    detail: dict[str, Any] = {"steps": steps, "lengths": [len(piece) for piece in pieces]}
    if "".join(pieces) != trace.text:
        detail["text"] = "".join(pieces)

    if "tokens" in rows and with_tokens:
        detail |= _entropies(rows["tokens"], least)
    elif "tokens" in rows:
        detail["lacksRoom"] = True
    if "forced" in rows and len(pieces) >= rows["forced"]["tokens"].max():
        forced = rows["forced"].filter(["tokens", "answer", "probability", "agrees"])
        detail["forced"] = _records(forced.assign(agrees=forced.get("agrees", forced["answer"] == trace.answer)))
    if "thoughts" in rows:
        detail["settled"] = plain(rows["thoughts"]["settled_tokens"].iloc[0])
    if "attention" in rows:
        detail |= _attention(trace, rows["attention"], rows["pieces"])
    return detail


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rounded, and with no key for what is missing."""
    rows = []
    for row in table.round(2).to_dict("records"):
        rows.append({key: value for key, value in row.items() if pd.notna(value)})
    return rows


def _measured_steps(tokens: pd.DataFrame, steps: pd.DataFrame) -> list[dict[str, Any]]:
    sizes = tokens["step"].value_counts()
    steps = steps[steps["step"].isin(sizes.index)].rename(columns={"mean_entropy": "entropy", "p_gold": "gold"})
    shown = steps.filter(["part", "role", "entropy", "gold"])
    return _records(shown.assign(size=steps["step"].map(sizes), wrong=steps["wrong"].eq(True)))


def _lines(trace: Trace, spelled: pd.DataFrame | None) -> tuple[list[str], list[dict[str, Any]]]:
    """With no entropy analysis, a step is a line."""
    if spelled is not None:
        pieces = spelled["token"].tolist()[-len(trace.output_ids) :]
    elif trace.token_lengths:
        pieces = [trace.text[start:end] for start, end in pairwise([0, *accumulate(trace.token_lengths)])]
    else:
        pieces = trace.text.splitlines(keepends=True)
        return pieces, [{"size": 1} for _ in pieces]
    lines = replace(trace, text="".join(pieces), token_lengths=tuple(map(len, pieces))).steps("line")
    return pieces, [{"size": len(step.tokens), "part": step.part, "role": step.role} for step in lines]


def _entropies(tokens: pd.DataFrame, least: float) -> dict[str, Any]:
    """In hundredths of a nat, with −1 for a token that the mode wrote. Probabilities are in thousandths."""
    entropy = tokens["entropy"].to_numpy(float)
    alternatives = {}
    unsure = tokens.assign(place=range(len(tokens)))[entropy >= least]
    for place, texts, probabilities in unsure[["place", "alternatives", "probabilities"]].itertuples(index=False):
        alternatives[place] = [list(texts), [round(1000 * probability) for probability in probabilities]]
    return {"hundredths": np.nan_to_num(100 * entropy, nan=-1).round().astype(int).tolist(), "others": alternatives}


def _attention(trace: Trace, attention: pd.DataFrame, pieces: pd.DataFrame) -> dict[str, Any]:
    """For each head and output token, its keys and their weights. The prompt's positions are negative."""
    first = len(trace.prompt_ids)
    heads: dict[str, list[list[Any]]] = {}
    for row in attention.itertuples():
        name = f"L{row.layer}H{row.head}"
        if name not in heads:
            heads[name] = [[] for _ in trace.output_ids]
        heads[name][row.query - first].append([row.key - first, round(row.weight, 2)])
    return {"heads": list(heads.items()), "asked": pieces.loc[pieces["position"] < first, "token"].tolist()}
