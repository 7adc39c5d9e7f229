"""The config keys that experiments share, checked before anything loads."""

import shlex
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from probes.records import ProbesError, settings
from probes.records.secrets import check_server_url, refuse_secrets
from probes.tasks.task import Count, Depths

MACHINE_KEYS = ("device", "device_map", "memory_gb", "chunk", "server")
"""The model's settings that a merge may change, since it may run elsewhere than its shards did."""
TRACE_KEYS = ("question", "answer", "output", "thought", "thought_marks", "answer_kind", "decimal", "encoding")
"""The keys of task=file that say how to read a file of traces."""


@settings
class Config:
    depths: Depths | Literal["auto"] | None = None
    n: Count | None = None
    modes: Annotated[list[str], Field(min_length=1)] | None = None
    traces: Path | None = None
    plan: bool = False
    seed: NonNegativeInt = 0
    shard: NonNegativeInt = 0
    num_shards: PositiveInt = 1

    def __post_init__(self) -> None:
        if self.shard >= self.num_shards:
            raise ProbesError(f"shard counts from 0, so it must be below num_shards ({self.num_shards}).")
        if self.depths == "auto" and self.num_shards > 1:
            raise ProbesError("depths=auto searches as it goes, so it can't be sharded. Give the depths as a list.")


def shared_keys(config: dict[str, Any]) -> Config:
    """The keys that experiments share, checked. A config that holds a secret is refused."""
    for group in ("experiment", "model", "task", "asking"):
        if not isinstance(config.get(group), dict):
            raise ProbesError(f"{group} can't be left empty. Name one, or leave {group} out for the default.")
    refuse_secrets(config)
    if config["model"].get("server") is not None:
        check_server_url(config["model"]["server"])
    return Config(**{key.name: config[key.name] for key in fields(Config) if key.name in config})


def makes_its_model(config: dict[str, Any]) -> bool:
    """Whether the experiment trains from nothing, and so loads no model."""
    return "scaling" in config or bool(config.get("train", {}).get("scratch"))


def refuse_idle_settings(config: dict[str, Any], command: str) -> None:
    """A setting that changes nothing would leave its user believing that it had."""
    shared_keys(config)
    name = config["experiment"]["name"]
    model = config["model"]
    if model["server"] and not model["name"]:
        raise ProbesError("With no model, model.server would change nothing. Leave it unset, or name its model.")
    if model["server_quantised"] and not (model["server"] or config.get("traces")):
        raise ProbesError("With no server, model.server_quantised would change nothing. Leave it unset.")
    for word in shlex.split(command):
        key = word.partition("=")[0].lstrip("+")
        group, _, leaf = key.partition(".")
        if "runs" in config and group in ("model", "task", "asking", "seed", "shard", "num_shards"):
            reason = "" if name == "merge" and leaf in MACHINE_KEYS else f"{name} takes its settings from its runs"
        elif makes_its_model(config) and group == "model":
            reason = f"{name} trains models of its own here"
        elif config.get("traces") and group == "task" and word != "task=file" and leaf not in TRACE_KEYS:
            reason = "traces bring their own problems"
        else:
            reason = ""
        if reason:
            raise ProbesError(f"{reason}, so {key} would change nothing. Leave it unset.")
