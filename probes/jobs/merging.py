"""Put shards together. The merged run finds their work in its store, and goes on with the stages that pool problems."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probes.records import ProbesError
from probes.runs.folder import MODEL_IDENTITY, RunFolder
from probes.runs.run import Run, read_info, run_folders
from probes.runs.settings import difference, essential, flatten

from .running import carry_out, default_out
from .schema import MACHINE_KEYS


def merge_runs(shards: Sequence[str | Path], out: str | Path | None = None, **machine: Any) -> Run:
    """Join a job's shards into one run in `out`. That loads the model, whose `device`, `device_map`, `memory_gb`,
    `chunk` and `server` may be given anew."""
    folder, found = merged_folder(shards, out, machine)
    return carry_out(folder, shards=found)


def merged_folder(
    runs: Sequence[str | Path], out: str | Path | None, machine: dict[str, Any]
) -> tuple[RunFolder, list[Path]]:
    """The whole job's folder, not yet opened, and those of its shards. They must all be there, and be of one job."""
    if unknown := set(machine) - set(MACHINE_KEYS):
        raise ProbesError(
            f"A merge takes {min(unknown)} from its shards. It may change only {', '.join(MACHINE_KEYS)}."
        )
    infos = {folder: read_info(folder) for folder in run_folders(runs)}
    shards = {folder: info for folder, info in infos.items() if info["config"].get("num_shards", 1) > 1}
    if not shards:
        raise ProbesError("None of these runs is a shard. Make shards with shard=i num_shards=k.")
    (first, like), *_ = shards.items()
    for folder, info in shards.items():
        # A server need not repeat itself, so its pilots may differ. The first shard's plan then holds for the whole.
        same_plan = info.get("plan") == like.get("plan")
        if changed := difference(_job_facts(info, same_plan), _job_facts(like, same_plan)):
            raise ProbesError(f"{folder} is not a shard of the same job as {first}: {changed}.")
        if not info.get("awaits_merge"):
            raise ProbesError(f"The shard {folder} is not finished. Run its command again first.")
    missing = set(range(like["config"]["num_shards"])) - {info["config"]["shard"] for info in shards.values()}
    if missing:
        raise ProbesError(f"Shard {min(missing)} is missing from runs. Add its folder.")

    whole = like["config"] | {"shard": 0, "num_shards": 1, "out": out and str(out)}
    whole["model"] = whole["model"] | {key: value for key, value in machine.items() if value is not None}
    command = " ".join(word for word in like["command"].split(" ") if not word.startswith(("shard=", "num_shards=")))
    merged = RunFolder(Path(out or default_out(whole)).expanduser(), whole, command)
    merged.info |= {name: like[name] for name in ("model", "problems", "files", "server", "plan") if name in like}
    return merged, list(shards)


def _job_facts(info: dict[str, Any], with_problems: bool) -> dict[str, Any]:
    """What all of a job's shards have in common."""
    loaded = {key: value for key, value in info.get("model", {}).items() if key in MODEL_IDENTITY}
    problems = {key: info["problems"].get(key) for key in ("contents", "traces") if with_problems}
    return essential(info["config"]) | {"shard": None} | flatten({"loaded": loaded, "problems": problems})
