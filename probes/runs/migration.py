"""Turn a run of an earlier format into today's records, as it is read. Nothing else knows what those formats were.

Format 1 has no readings, no count of rows, and fewer settings. Neither it nor format 2 says which code measured, what
the model's config and tokenizer were, or where a mode reads its answer.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from probes.modes.templates import load_mode
from probes.records import ProbesError, Readings, Trace
from probes.records.readings import PROMPTS
from probes.text.thinking import own_format, split_thought

from .disk import read_table
from .settings import essential, flatten

FORMAT = 3

_ADDED_SETTINGS: dict[str, Any] = {
    "asking.system": None,
    "capture.dtype": "float32",
    "conditions": None,
    "depth.cell_n": None,
    "depth.controls": True,
    "depth.grid": 8,
    "entropy.forced_n": None,
    "entropy.settle": None,
    "hops.rescue_n": 60,
    "layers.confirm_n": None,
    "layers.leaders": None,
    "layers.reach": None,
    "layers.windows": None,
    "model.server": None,
    "model.thought_marks": None,
    "task.answer_kind": None,
    "task.output": None,
    "task.thought": None,
    "task.thought_marks": None,
    "scaling.looped": False,
    "scaling.match_parameters": False,
    "scaling.supervision": "states",
}
"""The keys that format 1 lacks, each with the value that does what its release did."""
_ADDED_TO_LAYERS: dict[str, Any] = {"smaller": None, "tolerance": 0.05, "bits": 4.5, "text": None}
"""Those of `experiment=layers`, which the study's group `layers` does not have."""
_FIRST_BUDGETS = [0, 16, 32, 64, 128, 192]
_FIRST_CODE = {
    f"probes.analysis.{name}.ANALYSIS": f"probes.experiments.analyses.{name}"
    for name in ("depth", "heads", "layers", "entropy", "faithfulness", "budget", "strategies", "health")
}
"""What format 1 has as `experiment.code`."""
_ASKED_IN_TURNS = ("HuggingFaceTB/SmolLM3-3B", "allenai/OLMo-2-0425-1B-Instruct")


def upgraded_info(info: dict[str, Any]) -> dict[str, Any]:
    """A run.json with all of today's keys. Its `format` stays that of the files, until they are written again."""
    if info["format"] == FORMAT:
        return info
    info = {"readings": {}, "rows": {}, "code": None} | info
    config = info["config"]
    _upgrade_config(config)
    model = info.get("model", {})
    if model and "native" in (config.get("modes") or ()):
        model.setdefault("thinking_sampling", model["sampling"])  # format 1 has one for all modes
    if "server" in model:
        model["server"]["quantised"] = model["server"].get("agreement", {}).get("quantised", False)
        info["server"] = {key: model["server"][key] for key in ("name", "quantised")}
    if config.get("traces"):
        info.get("problems", {}).pop("contents", None)  # it covered the traces' grades
    # Unless told, a model with no advice from its makers thought greedily.
    thinks = "native" in (config.get("modes") or ()) or "budget" in config
    if thinks and model.get("thinking_sampling", {}).get("temperature") == 0:
        config["asking"]["temperature"] = 0.0
    _add_settings(config)
    return info


def _upgrade_config(config: dict[str, Any]) -> None:
    experiment = config.get("experiment", {})
    for today, first in _FIRST_CODE.items():
        if experiment.get("code") == first:
            experiment["code"] = today
    if config.get("budget", {}).get("budgets") == _FIRST_BUDGETS and "system" not in config["asking"]:
        config["budget"]["budgets"] = None


def _add_settings(config: dict[str, Any]) -> None:
    for key, value in _ADDED_SETTINGS.items():
        group, _, name = key.rpartition(".")
        is_of_another_task = group == "task" and "question" not in config["task"]
        if (not group or group in config) and not is_of_another_task:
            config.get(group, config).setdefault(name, value)
    if config["experiment"]["name"] == "layers":
        config["layers"] = _ADDED_TO_LAYERS | config["layers"]
    config["asking"].setdefault("template_args", {})
    config["model"].setdefault("server_quantised", False)


def naming_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that a run's default folder is named for, spelt as format 1 spelt them. So a command of any release
    finds the folder that it wrote."""
    settings = essential(config)
    for key, value in _ADDED_SETTINGS.items():
        if key in settings and settings[key] == value:
            del settings[key]
    for name, value in _ADDED_TO_LAYERS.items():
        if settings.get(f"layers.{name}", 0) == value:
            del settings[f"layers.{name}"]
    if settings.get("layers.controls", 0) is None:
        settings["layers.controls"] = True
    if settings.get("heads.causal_n", 0) is None:
        del settings["heads.causal_n"]
        if "heads.top" in settings:
            settings["heads.causal_n"] = 12
    settings["experiment.code"] = _FIRST_CODE.get(settings["experiment.code"], settings["experiment.code"])
    return settings


def upgraded_readings(analysis: str, readings: Readings) -> Readings:
    """With the columns that today's conclusions need."""
    if example := readings.facts.pop("example", None):  # only one problem's prompts were kept
        firsts = {trace.mode: trace.id for trace in readings.traces[::-1] if trace.problem.id == example["problem"]}
        rows = [(mode, firsts.get(mode), prompt) for mode, prompt in example["prompts"].items()]
        readings.tables[PROMPTS] = pd.DataFrame(rows, columns=["mode", "id", "prompt"])
    if analysis == "scaling" and "looped" not in readings.tables["answers"]:
        readings.tables["answers"]["looped"] = False
    if analysis == "depth" and "chains" not in readings.facts:
        _add_chains(readings)
    if analysis == "heads":
        readings.facts.setdefault("chains", None)  # the heads were tested on the model's own traces
    if analysis == "layers" and "edits" in readings.tables and "token_kl" not in readings.tables["edits"]:
        readings.tables["edits"]["token_kl"] = float("nan")
    if analysis == "layers" and "written" in readings.rows("probes"):
        # Folded by problem, these could learn a sum by heart. They are kept, and nothing is concluded from them.
        readings.tables["probes_by_problem"] = readings.tables.pop("probes")
    return readings


def _add_chains(readings: Readings) -> None:
    """Shallow twins once had worked examples of their own, and no one-line form. They still give the cost of a step,
    but no paired differences, and so no cause."""
    readings.facts["chains"] = {"planned": False, "task": None, "deepest": 64, "sized_by": "n", "size": None}
    twins = readings.tables.pop("shallow", None)
    if twins is None:
        return
    traces = {(trace.mode, trace.id): trace for trace in readings.traces}
    whole = readings.tables["answers"]
    asked = [traces[row.mode, row.id] for row in whole.itertuples()]
    whole = whole.assign(
        form="whole",
        length=[trace.problem.length for trace in asked],
        right=[float(bool(trace.correct)) for trace in asked],
    )
    twins = twins.assign(form="anywhere")[whole.columns]
    readings.tables["chains"] = pd.concat([whole, twins], ignore_index=True)


def upgraded_traces(traces: list[Trace], info: dict[str, Any], folder: Path) -> list[Trace]:
    """Each with what it needs to be graded again. Where that can't be worked out, it keeps its grade."""
    if info["format"] == FORMAT:
        return traces
    settings = flatten(info["config"])
    folders = [settings.get("asking.templates"), Path(str(settings["model.name"]), "modes")]
    modes = {}
    for name in {trace.mode for trace in traces} - {"imported"}:
        try:
            modes[name] = load_mode(name, [Path(place) for place in folders if place])
        except ProbesError:  # a mode of the user's own, whose file is not here
            continue

    marks = settings.get("model.thought_marks")
    upgraded = []
    for trace in _with_token_lengths(traces, folder):
        source = trace.source | ({"thought_marks": marks} if marks and trace.mode != "imported" else {})
        thought, _ = split_thought(trace.text, trace.opened == "prompt", own_format(source.get("thought_marks")))
        mode = modes.get(trace.mode)
        # An imported trace's verdict may be its file's own. One of another run was asked under that run's settings.
        if mode is None or thought != trace.thought_span or (settings.get("traces") and not mode.one_pass):
            upgraded.append(replace(trace, source=source | {"keeps_its_grade": True}))
            continue
        wordings = mode.wordings_in(trace.problem.language)
        by_example = mode.examples and not mode.thinking and bool(trace.problem.examples) and _is_plain_text(settings)
        follows = mode.answer_follows(wordings[trace.wording % len(wordings)], by_example)
        upgraded.append(replace(trace, source=source, answer_follows=follows))
    return upgraded


def _with_token_lengths(traces: list[Trace], folder: Path) -> list[Trace]:
    """Only a table of tokens says where each one ends. Without it, a trace's steps have no positions."""
    if not (folder / "tokens.parquet").exists():
        return traces
    tokens = read_table(folder / "tokens.parquet", {})
    lengths = {name: tuple(map(len, rows["token"])) for name, rows in tokens.groupby(["mode", "id"])}
    return [
        replace(trace, token_lengths=lengths.get((trace.mode, trace.id), ())) if trace.ids else trace
        for trace in traces
    ]


def _is_plain_text(settings: dict[str, Any]) -> bool:
    """Whether a prompt with worked examples was given with no chat template."""
    if not settings["asking.examples"]:
        return False
    if settings["asking.chat"] is not None:
        return settings["asking.chat"] is False
    has_switches = any(key.startswith("asking.template_args.") for key in settings)
    return not (settings["model.name"] in _ASKED_IN_TURNS or settings["asking.system"] is not None or has_switches)
