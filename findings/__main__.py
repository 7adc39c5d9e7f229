"""Make the reference runs that are missing, keep a small copy of each, and write the findings page."""

import argparse
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import parquet

from probes.experiments import cli
from probes.runs.concluding import conclude_run
from probes.runs.run import Run, load_run

from .page import write_page
from .plan import GSM8K, MATH500, RUNS, arguments, command
from .training import BASE, BASE_MODEL

REFERENCE, WHOLE = Path("outputs/reference"), Path("outputs/findings")
LEFT_OUT = ("tokens.parquet", "steps.csv", "health_traces.csv")
"""They hold the text of the traces."""
BULKY = ("granite-math500",)
"""These runs are kept without those tables too, which `conclude_run` gives back."""
CREDITS = {
    GSM8K: "GSM8K's test split (Cobbe et al. 2021, openai/grade-school-math)",
    MATH500: "MATH-500 (Hendrycks et al. 2021, as chosen by Lightman et al. 2023), via rasbt/reasoning-from-scratch",
}


def keep(name: str, run: Path, copy: Path) -> None:
    """A run folder still, without its saved work, its figures, or the paths that the data was read from. A run of
    given traces would hold much of a data set, and so keeps its results alone."""
    info: dict[str, Any] = load_run(run).info | {"command": command(name)}
    config = info["config"]
    is_of_a_reference = str(REFERENCE) in RUNS[name]
    for settings, key in ((config, "traces"), (config["task"], "path"), (config["task"], "examples")):
        if settings.get(key) and not is_of_a_reference:
            settings[key] = f"{'MATH500' if MATH500 in RUNS[name] else 'GSM8K'}/{Path(settings[key]).name}"
    files = ["summary.json"]
    is_tuning = "train" in config and name != BASE
    if config.get("traces") and not is_of_a_reference:
        info |= {"traces": 0, "readings": {}}
        _leave_out(info)
    elif is_tuning:
        info["traces"] = info["readings"]["training"]["rows"]["traces"] = 0
    elif info["traces"]:
        files += ["traces.jsonl", "problems.jsonl", "examples.jsonl"]
    for tables in info["results"].values():
        files += tables
    shutil.rmtree(copy, ignore_errors=True)
    copy.mkdir(parents=True)
    for file in files:
        shutil.copy(run / file, copy)
    if info.get("readings"):
        shutil.copytree(run / "readings", copy / "readings")
        for path in copy.glob("readings/*/*.parquet"):
            parquet.write_table(parquet.read_table(path), path, compression="zstd", compression_level=15)
    if is_tuning:  # its conclusions need no traces, which would be most of its size
        used = copy / "readings/training/traces.parquet"
        pd.read_parquet(used).head(0).to_parquet(used)
    (copy / "run.json").write_text(json.dumps(info, indent=1) + "\n", encoding="utf-8")


def _leave_out(info: dict[str, Any]) -> None:
    for result, tables in info["results"].items():
        info["results"][result] = {file: types for file, types in tables.items() if file not in LEFT_OUT}


def thin(copy: Path) -> None:
    """Take the bulky tables out of a copy."""
    info = load_run(copy).info
    _leave_out(info)
    (copy / "run.json").write_text(json.dumps(info, indent=1) + "\n", encoding="utf-8")
    for file in LEFT_OUT:
        (copy / file).unlink(missing_ok=True)


def credit(name: str, folders: dict[str, str]) -> None:
    """Beside a copy that holds a data set's problems. `folders` has where each set lies, with its licence."""
    for task, source in CREDITS.items():
        if task in RUNS[name] or (task == MATH500 and name == "exit"):
            licence = Path(folders[task], "LICENSE").read_text(encoding="utf-8")
            said = f"The problems in this run are from {source}.\n\n{licence}"
            (REFERENCE / name / "CREDIT.txt").write_text(said, encoding="utf-8")


def kept() -> dict[str, Run]:
    """The copies that today's commands made."""
    runs = {name: load_run(REFERENCE / name) for name in RUNS if (REFERENCE / name / "run.json").exists()}
    return {name: run for name, run in runs.items() if run.info["command"] == command(name)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gsm8k", help="a folder with the GSM8K files that findings/plan.py names, and LICENSE")
    parser.add_argument("--math500", help="a folder with MATH-500 as test.json, and LICENSE")
    parser.add_argument("--only", nargs="*", choices=RUNS, default=RUNS, help="make only these runs")
    options = parser.parse_args()
    made = kept()
    missing = [name for name in options.only if name not in made]
    if any(BASE_MODEL in RUNS[name] for name in missing) and not Path(BASE_MODEL).exists():
        missing = list(dict.fromkeys([BASE, *missing]))  # its weights are not kept
    failed = []
    for data_set in ("gsm8k", "math500"):
        needy = [name for name in missing if f"{{{data_set}}}" in RUNS[name]]
        needy += ["exit"] if data_set == "math500" and "exit" in missing else []  # for its licence
        if needy and not getattr(options, data_set):
            parser.error(f"{needy[0]} needs --{data_set} FOLDER.")
    for name in missing:
        code = cli.main([*arguments(name, options.gsm8k, options.math500), f"out={WHOLE / name}"])
        if code == 130:
            return code
        if code:
            failed.append(name)
        else:
            keep(name, WHOLE / name, REFERENCE / name)
            credit(name, {GSM8K: options.gsm8k, MATH500: options.math500})
    for name, run in kept().items():
        conclude_run(run.folder, in_place=True)
        if name in BULKY:
            thin(run.folder)
    write_page(kept(), Path("docs"))
    if failed:
        print(f"These runs failed, and the page is without them: {', '.join(failed)}.", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
