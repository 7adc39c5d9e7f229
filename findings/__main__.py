"""Make the reference runs that are missing, keep a small copy of each, and write the findings page."""

import argparse
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import parquet

from probes.experiments import cli
from probes.runs.concluding import conclude_run
from probes.runs.run import Run, load_run

from . import published
from .page import write_page
from .plan import MATH500, ON_MATH500, RUNS, arguments, command

REFERENCE = Path("outputs/reference")
WHOLE = Path("outputs/findings")
BULKY = ("tokens.parquet", "steps.csv", "concentration.csv", "heads.csv")
"""A copy is kept without these tables, which `conclude_run` gives back from its readings."""
_LARGE = 2e6
"""Bytes. A table of readings above this size keeps 11 significant bits of each float32, as half precision would."""
CREDIT = (
    "The problems in this run are from MATH-500 (Hendrycks et al. 2021, as chosen by Lightman et al. 2023), via "
    "rasbt/reasoning-from-scratch."
)


def keep(name: str, run: Path, copy: Path) -> None:
    """A run folder still, without its saved work, its figures, or the path that its data was read from."""
    info: dict[str, Any] = load_run(run).info | {"command": command(name)}
    info["config"]["out"] = str(WHOLE / name)
    if info["config"]["task"].get("path"):
        info["config"]["task"]["path"] = MATH500
    files = ["summary.json", "traces.jsonl", "problems.jsonl", "examples.jsonl"]
    for tables in info["results"].values():
        files += tables
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(run / "readings", copy / "readings")
    for file in files:
        shutil.copy(run / file, copy)
    for path in copy.glob("readings/*/*.parquet"):
        _compress(path)
    _write_info(copy, info)


def _rounded(table: pyarrow.Table) -> pyarrow.Table:
    """Only each fraction goes through float16, so that a small value keeps its exponent and does not become zero."""
    for index, field in enumerate(table.schema):
        if field.type == pyarrow.float32():
            fraction, exponent = np.frexp(table[index].to_numpy())
            rounded = np.ldexp(fraction.astype(np.float16).astype(np.float32), exponent)
            table = table.set_column(index, field, [rounded])
    return table


def _compress(path: Path) -> None:
    table = parquet.read_table(path)
    if path.stat().st_size > _LARGE:
        table = _rounded(table)
    floats = [field.name for field in table.schema if pyarrow.types.is_floating(field.type)]
    others = [name for name in table.column_names if name not in floats]
    parquet.write_table(
        table, path, compression="zstd", compression_level=15, use_dictionary=others, use_byte_stream_split=floats
    )


def _write_info(copy: Path, info: dict[str, Any]) -> None:
    (copy / "run.json").write_text(json.dumps(info, indent=1) + "\n", encoding="utf-8")


def thin(copy: Path) -> None:
    """Take the bulky tables out of a copy."""
    info = load_run(copy).info
    for result, tables in info["results"].items():
        info["results"][result] = {file: types for file, types in tables.items() if file not in BULKY}
    _write_info(copy, info)
    for file in BULKY:
        (copy / file).unlink(missing_ok=True)


def credit(name: str, math500: str) -> None:
    """Beside a copy that holds MATH-500's problems. `math500` is the folder that has them, with their licence."""
    licence = Path(math500, "LICENSE").read_text(encoding="utf-8")
    (REFERENCE / name / "CREDIT.txt").write_text(f"{CREDIT}\n\n{licence}", encoding="utf-8")


def kept() -> dict[str, Run]:
    """The copies that today's commands made."""
    runs = {name: load_run(REFERENCE / name) for name in RUNS if (REFERENCE / name / "run.json").exists()}
    return {name: run for name, run in runs.items() if run.info["command"] == command(name)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--math500", help="a folder with MATH-500 as test.json, and LICENSE")
    options = parser.parse_args()
    made = kept()
    missing = [name for name in RUNS if name not in made]
    needing_data = set(missing) & set(ON_MATH500)
    if needing_data and not options.math500:
        parser.error(f"{min(needing_data)} needs --math500 FOLDER.")
    for name in missing:
        if code := cli.main([*arguments(name, f"{options.math500}/test.json"), f"out={WHOLE / name}"]):
            return code
        keep(name, WHOLE / name, REFERENCE / name)
        if name in ON_MATH500:
            credit(name, options.math500)
    published.measure_missing(REFERENCE / "published")
    for run in kept().values():
        conclude_run(run.folder, in_place=True)
    write_page(kept(), published.load(REFERENCE / "published"), Path("docs"))
    for run in kept().values():
        thin(run.folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
