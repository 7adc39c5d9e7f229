"""Many jobs from one command: each in a folder of its own, and one comparison at the end."""

import argparse
import itertools
import math
import shutil
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from probes.jobs.running import slug
from probes.jobs.schema import shared_keys
from probes.records import ProbesError, digest
from probes.runs.run import load_run, read_info

from .composing import command, compose, resolved, run_hydra
from .console import complain, say
from .quoting import quoted
from .runner import run

MAX_JOBS = 10_000
_LONGEST_NAME = 120


class Plan(NamedTuple):
    root: Path
    jobs: dict[Path, dict[str, Any]]
    """Each job's config, by its folder."""
    arguments: list[str]
    """With the model first, so that jobs on one model come one after another."""


def plan(arguments: list[str]) -> Plan:
    """Compose every job now, so that a slip in the last is found before the first has run."""
    words, config_dir = _read(arguments)
    words.sort(key=lambda word: not word.lstrip("+").startswith("model"))
    choices, swept = _choices(words)
    count = math.prod(map(len, choices))
    if count > MAX_JOBS:
        raise ProbesError(f"This sweep has {count:,} jobs, over the limit of {MAX_JOBS:,}. Split it.")

    # Two lines that give the same config are one job.
    lines = list(itertools.product(*choices))
    configs = {}
    names = {}
    for line, config in zip(lines, compose(lines, config_dir), strict=True):
        shared_keys(config)
        configs[digest(config)] = config
        names[digest(config)] = "_".join(_folder_words(line[i]) for i in swept)

    out = next(iter(configs.values()))["out"]
    root = Path(str(out or f"outputs/sweep-{digest(sorted(words))[:6]}")).expanduser()
    sharers = Counter(names.values())
    jobs = {}
    for key, name in names.items():
        if sharers[name] > 1 or len(name) > _LONGEST_NAME:
            name = f"{name[:_LONGEST_NAME]}-{key[:6]}"
        jobs[root / (name or "job")] = configs[key]
    flags = [f"--config-dir={config_dir}"] if config_dir else []
    return Plan(root, jobs, ["--multirun", *flags, *words])


def _read(arguments: list[str]) -> tuple[list[str], str | None]:
    """The overrides, and the folder of further configs."""
    parser = argparse.ArgumentParser("probes", add_help=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir")
    flags, words = parser.parse_known_args(arguments)
    for word in words:
        if word.startswith("-"):
            raise ProbesError(f"{word} can't be used with -m or --fetch. Give it to one job alone.")
    return words, flags.config_dir


def _choices(words: list[str]) -> tuple[list[list[str]], list[int]]:
    """For each setting, the overrides that its jobs choose among; and the indices of the settings that are swept."""
    # As in Hydra's own sweeper, a key that is given twice keeps its first place and its last value.
    overrides = {override.get_key_element(): override for override in OverridesParser.create().parse_overrides(words)}
    choices = []
    swept = []
    for key, override in overrides.items():
        if not override.is_sweep_override():
            choices.append([f"{key}={override.get_value_element_as_str()}"])
        elif override.is_discrete_sweep():
            swept.append(len(choices))
            # A range may be too long to list at all.
            values = list(itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1))
            if len(values) > MAX_JOBS:
                raise ProbesError(f"{override.input_line} gives over the limit of {MAX_JOBS:,} jobs. Split it.")
            choices.append([f"{key}={value}" for value in values])
        else:
            raise ProbesError(f"A sweep needs a list of values, which {override.input_line} is not. Write {key}=a,b.")
    return choices, swept


def _folder_words(override: str) -> str:
    key, _, value = override.partition("=")
    return f"{slug(key)}-{slug(value)[-40:]}"


def sweep(arguments: list[str]) -> int:
    """`probes -m`. Returns 1 if any job failed."""
    root, jobs, ordered = plan(arguments)
    if (root / "run.json").exists():
        raise ProbesError(f"{root} holds a single run. Give a sweep a folder of its own as out.")
    folders = {digest(config): folder for folder, config in jobs.items()}
    # Two sweeps may run in one root at once, so each has a folder of its own for word of its failures.
    try:
        (root / ".hydra").mkdir(parents=True, exist_ok=True)
        failures = Path(tempfile.mkdtemp(prefix="failed-", dir=root / ".hydra"))
    except OSError as error:
        raise ProbesError(f"Can't write to {root}: {error.strerror}. Give another out.") from None

    def job(config: DictConfig) -> None:
        settings = resolved(config)
        _attempt(settings, folders[digest(settings)], command(), failures)

    where = "hydra.sweep.dir=" + quoted(str(root / ".hydra"))
    try:
        run_hydra(job, [*ordered, where])
    except RuntimeError as error:
        if not type(error).__module__.startswith("submitit"):
            raise
        complain(f"The launcher lost a job: {str(error).strip().splitlines()[0]}")  # killed, cancelled or refused
    infos = {folder: read_info(folder) if (folder / "run.json").exists() else {} for folder in jobs}
    failed = {root / note.name: note.read_text(encoding="utf-8") for note in sorted(failures.iterdir())}
    shutil.rmtree(failures)
    for folder, info in infos.items():
        if not (info.get("complete") or info.get("awaits_merge") or "runs" in jobs[folder] or jobs[folder]["plan"]):
            failed.setdefault(folder, "it has not finished. Once no job is running, the same command resumes it.")
    done = [folder for folder, info in infos.items() if info.get("complete") and folder not in failed]
    if done:
        from .report import show_comparison

        show_comparison(list(map(load_run, done)), root)
    for folder, cause in failed.items():
        complain(f"{folder.name} failed: {cause}")
    return int(bool(failed))


def _attempt(config: dict[str, Any], folder: Path, repeat: str, failures: Path) -> None:
    """The job may be on another machine, so it leaves word of a failure as a file in `failures`."""
    say(f"\n=== {folder.name}")
    try:
        run(config | {"out": str(folder)}, repeat)
    except Exception as error:  # whatever it is, the other jobs go on
        complain(str(error)) if isinstance(error, ProbesError) else traceback.print_exc()
        (failures / folder.name).write_text(str(error) or repr(error), encoding="utf-8")
