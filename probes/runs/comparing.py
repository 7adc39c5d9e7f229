"""Several runs as one result. Each analysis's `report.py` says what of it is compared."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probes.analysis import depth
from probes.analysis.common import grouped
from probes.analysis.registry import from_report
from probes.analysis.tidy import stacked
from probes.analysis.typed import restore
from probes.analysis.words import in_words
from probes.records import Estimate, ProbesError, Result, digest

from .concluding import conclude_run
from .pooling import Arms, paired_with_first, pooled_curve, rank_arms, verdicts_of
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
    arms = _arms(runs)
    rows = []
    for run, config in zip(runs, configs, strict=True):
        settings = {key: str(config[key]) if isinstance(config[key], list) else config[key] for key in varied}
        rows.append({"folder": run.folder.name} | settings | _headlines(run))
    ranking = rank_arms(arms)
    tables = {
        "comparison": pd.DataFrame(rows),
        **_side_by_side(arms),
        "compared_limits": _limits(named),
        "seeds": _seeds(arms),
        "paired": paired_with_first(arms),
        "ranking": ranking,
    }
    findings = [*_cautions(named, varied), *_paired_sentences(tables["paired"])]
    summary = {"verdicts": verdicts_of(ranking, len(arms))}
    return Result("comparison", findings, summary, {name: table for name, table in tables.items() if len(table)})


def _arms(runs: Sequence[Run]) -> Arms:
    """Runs that differ in their seed alone are pooled, under a name from the settings that tell them from others."""
    by_settings = grouped(runs, lambda run: digest(essential(run.config) | {"seed": None}))
    groups = []
    for group in by_settings.values():
        # Two runs of the very same settings, such as before and after a change of code, are there to be compared.
        has_repeats = len({run.config["seed"] for run in group}) < len(group)
        groups += [[run] for run in group] if has_repeats else [group]
    if len(groups) == 1:
        return {"all runs": groups[0]}
    firsts = [group[0] for group in groups]
    configs = _configs(firsts)
    varied = [key for key in _varied(configs) if key != "seed"]
    return dict(zip(_labels(firsts, configs, varied), groups, strict=True))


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
    if value is None:
        return f"default {key.rpartition('.')[2]}"
    return f"{key.rpartition('.')[2]} {Path(value).name if Path(str(value)).is_absolute() else value}"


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


def _side_by_side(arms: Arms) -> dict[str, pd.DataFrame]:
    parts = defaultdict(list)
    for label, runs in arms.items():
        of_seeds = defaultdict(list)
        for run in runs:
            for result in run.results.values():
                if compared := from_report(result.name, "compared", None):
                    n_layers = run.info["model"]["n_layers"]
                    for name, rows in compared(result, n_layers).items():
                        of_seeds[name].append(rows.assign(layers=n_layers))
        for name, tables in of_seeds.items():
            parts[name].append(pooled_curve(name, tables, runs).assign(run=label))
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


def _paired_sentences(paired: pd.DataFrame) -> Iterator[str]:
    for row in paired.itertuples():
        change = Estimate(row.difference, row.difference_low, row.difference_high, row.n)
        verdict = in_words(change, "better", "worse", "no clear difference")
        yield f"{row.mode}: {row.run} scores {change:+.2f} against {row.against} on the same problems: {verdict}."


def _seeds(arms: Arms) -> pd.DataFrame:
    """The spread of each headline figure, among runs that differ in the seed alone."""
    rows = []
    for label, runs in arms.items():
        headlines = pd.DataFrame(map(_headlines, runs))
        for figure in [column for column in headlines if f"{column}_low" in headlines and len(runs) > 1]:
            values = pd.to_numeric(headlines[figure], errors="coerce")
            # A limit outside the tested range has no value, and leaving it out would understate the spread.
            if values.notna().all():
                row = {"runs": label, "figure": figure.replace("_", " "), "seeds": len(values)}
                spread = {"mean": values.mean(), "deviation": values.std(), "least": values.min(), "most": values.max()}
                rows.append(row | spread)
    return pd.DataFrame(rows)
