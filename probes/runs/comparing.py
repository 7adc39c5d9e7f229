"""Several runs as one result. Each analysis's `report.py` says what of it is compared."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probes.analysis import depth
from probes.analysis.common import accuracy_gain, grouped
from probes.analysis.registry import from_report
from probes.analysis.tidy import cells, stacked
from probes.analysis.typed import restore
from probes.analysis.words import in_words
from probes.records import Estimate, ProbesError, Result, Trace, digest

from .concluding import conclude_run
from .run import Run, run_folders
from .settings import essential

Named = dict[str, Run]
_MEANT_TO_VARY = ("model.", "seed", "experiment.", "traces", "shard", "num_shards")
_OPTIONAL = ("asking.options.", "asking.template_args.")
"""These are in a config only where they were set. Other keys are missing only from another task or experiment."""
_LONGEST_LABEL = 60


def compare_runs(runs: Sequence[Run | str | Path]) -> Result:
    """Runs side by side, with paired differences between models and the spread over seeds. One that is given by its
    folder is concluded again first."""
    if isinstance(runs, str) or not isinstance(runs, Sequence) or not runs:
        raise ProbesError("compare_runs takes a list of runs, or of their folders.")
    whole: list[Run] = []
    for run in runs:
        whole += [run] if isinstance(run, Run) else map(conclude_run, run_folders([run]))
    return _compare(whole)


def _compare(runs: Sequence[Run]) -> Result:
    configs = _configs(runs)
    varied = _varied(configs)
    named = dict(zip(_labels(runs, configs, varied), runs, strict=True))
    paired = _paired(named)
    tables = {
        "comparison": pd.DataFrame({"run": label} | _headlines(run) for label, run in named.items()),
        **_side_by_side(named),
        "compared_limits": _limits(named),
        "seeds": _seeds(named),
        "paired": paired,
    }
    findings = [*_cautions(named, varied), *_paired_sentences(paired)]
    return Result("comparison", findings, {}, {name: table for name, table in tables.items() if len(table)})


def _configs(runs: Sequence[Run]) -> list[dict[str, Any]]:
    configs = [essential(run.config) for run in runs]
    unset = {key: "unset" for config in configs for key in config if key.startswith(_OPTIONAL)}
    return [unset | config for config in configs]


def _varied(configs: list[dict[str, Any]]) -> list[str]:
    """The settings that tell the runs apart. Where the task differs, its own settings are not named too."""
    first = configs[0]
    shared = [key for key in first if key != "experiment.code" and all(key in config for config in configs)]
    varied = [key for key in shared if any(config[key] != first[key] for config in configs)]
    if "task.code" in varied:
        return [key for key in varied if key == "task.code" or not key.startswith("task.")]
    return varied


def _labels(runs: Sequence[Run], configs: list[dict[str, Any]], varied: list[str]) -> list[str]:
    """A name for each run: from all the settings that differ, or else from the model's, or else from its folder."""
    of_model = [key for key in varied if key.startswith("model.")]
    for keys in (varied, of_model):
        labels = [", ".join(_word(key, config[key]) for key in keys) for config in configs]
        if len(set(labels)) == len(labels) and all(0 < len(label) <= _LONGEST_LABEL for label in labels):
            return labels
    return [f"{number}: {run.folder.name}" for number, run in enumerate(runs, 1)]


def _word(key: str, value: Any) -> str:
    if key == "task.code":
        return value.rpartition(".")[2].lower()
    if key in ("model.name", "experiment.name"):
        return Path(str(value)).name
    return f"{key.rpartition('.')[2]} {value}"


def _cautions(named: Named, varied: list[str]) -> Iterator[str]:
    runs = named.values()
    yield f"{len(runs)} runs, differing in {', '.join(varied)}." if varied else f"{len(runs)} runs."
    confounds = [key for key in varied if not key.startswith(_MEANT_TO_VARY)]
    problem_sets = {run.info.get("problems", {}).get("contents") for run in runs}
    if confounds:
        yield f"They differ in {', '.join(confounds)}, so a gap between them is not one of models or seeds alone."
    elif "seed" not in varied and len(problem_sets) > 1:
        yield "They were asked different problems under the same settings, so they are not comparable."
    if len({run.info["model"]["dtype"] for run in runs if "model" in run.info}) > 1:
        yield "They ran in different dtypes, which alone changes results."
    unfinished = [label for label, run in named.items() if not run.complete]
    if unfinished:
        yield f"Incomplete: {'; '.join(unfinished)}."


def _headlines(run: Run) -> dict[str, Any]:
    row: dict[str, Any] = {"layers": run.info.get("model", {}).get("n_layers")}
    for result in run.results.values():
        for name, figure in from_report(result.name, "headlines", _top_estimates)(result).items():
            row |= _finite(name, figure) if isinstance(figure, Estimate) else {name: figure}
    return row


def _top_estimates(result: Result) -> dict[str, Estimate]:
    """For an analysis that names no headlines: the estimates at the top of its summary."""
    found = {}
    for name, value in result.summary.items():
        if isinstance(value, dict) and tuple(value) == Estimate._fields:
            found[name] = restore(Estimate, value, {})
    return found


def _finite(name: str, estimate: Estimate) -> dict[str, float]:
    return {column: value if np.isfinite(value) else np.nan for column, value in estimate.columns(name).items()}


def _side_by_side(named: Named) -> dict[str, pd.DataFrame]:
    parts = defaultdict(list)
    for label, run in named.items():
        for result in run.results.values():
            compared = from_report(result.name, "compared", None)
            if compared:
                n_layers = run.info["model"]["n_layers"]
                for name, rows in compared(result, n_layers).items():
                    parts[name].append(rows.assign(run=label, layers=n_layers))
    return {name: stacked(tables) for name, tables in parts.items()}


def _limits(named: Named) -> pd.DataFrame:
    rows = []
    for label, run in named.items():
        if "depth" not in run.results:
            continue
        found = depth.ANALYSIS.typed(run.results["depth"])
        model = run.info["model"]
        of_run = {"layers": model["n_layers"], "parameters": model["parameters"], "training_step": _training_step(run)}
        for mode, limit in found.curves.limit.items():
            is_on_chains = found.one_pass and found.one_pass.mode == mode
            depths = (found.one_pass.one_pass_table if is_on_chains else found.curves.depth_table)["depth"]
            row = {"run": label, "mode": mode, "n": limit.depth.n, **_finite("limit", limit.depth)}
            rows.append(row | {"status": limit.status, "first": depths.min(), "last": depths.max()} | of_run)
    return pd.DataFrame(rows)


def _training_step(run: Run) -> float:
    """From a revision or a folder named such as `step1000` or `checkpoint-500`."""
    names = f"{run.config['model']['revision']} {Path(run.info['model']['name']).name}"
    found = re.search(r"(?:step|checkpoint)[-_]?(\d+)", names)
    return int(found[1]) if found else np.nan


def _paired(named: Named) -> pd.DataFrame:
    """Among runs that differ in the model alone, each one's accuracy less that of the first."""
    asked = [label for label, run in named.items() if "model" in run.info and not run.config.get("traces")]
    groups = grouped(asked, lambda label: _all_but(named[label], "model.", same_problems=True))
    rows = []
    for base, *others in groups.values():
        before = _graded(named[base])
        for label in others:
            for mode, traces in _graded(named[label]).items():
                change = accuracy_gain(traces, before.get(mode, []))
                if change.n:
                    rows.append(
                        {"run": label, "against": base, "mode": mode, "n": change.n, **cells(difference=change)}
                    )
    return pd.DataFrame(rows)


def _graded(run: Run) -> dict[str, list[Trace]]:
    traces = [trace for trace in run.traces if trace.correct is not None and not trace.wording]
    return grouped((trace for trace in traces if trace.mode != "imported"), lambda trace: trace.mode)


def _paired_sentences(paired: pd.DataFrame) -> Iterator[str]:
    for row in paired.itertuples():
        change = Estimate(row.difference, row.difference_low, row.difference_high, row.n)
        verdict = in_words(change, "better", "worse", "no clear difference")
        yield f"{row.mode}: {row.run} scores {change:+.2f} against {row.against} on the same problems: {verdict}."


def _seeds(named: Named) -> pd.DataFrame:
    """The spread of each headline figure, among runs that differ in the seed alone."""
    rows = []
    for labels in grouped(named, lambda label: _all_but(named[label], "seed")).values():
        if len(labels) == 1:
            continue
        words = [word for word in labels[0].split(", ") if not word.startswith("seed ")]
        headlines = pd.DataFrame(_headlines(named[label]) for label in labels)
        for figure in [column for column in headlines if f"{column}_low" in headlines]:
            values = pd.to_numeric(headlines[figure], errors="coerce")
            # A limit outside the tested range has no value, and leaving it out would understate the spread.
            if values.notna().all():
                row = {"runs": ", ".join(words) or "all", "figure": figure.replace("_", " "), "seeds": len(values)}
                spread = {"mean": values.mean(), "deviation": values.std(), "least": values.min(), "most": values.max()}
                rows.append(row | spread)
    return pd.DataFrame(rows)


def _all_but(run: Run, left_out: str, same_problems: bool = False) -> str:
    """Equal for runs whose settings differ only in keys that start so."""
    settings = {key: value for key, value in essential(run.config).items() if not key.startswith(left_out)}
    return digest(settings, run.info["problems"].get("contents") if same_problems else None)
