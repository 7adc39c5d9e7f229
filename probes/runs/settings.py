"""Which of a run's settings bear on its results, and how two runs' settings differ."""

from pathlib import Path
from typing import Any

_NO_BEARING = (
    "out",
    "plan",
    "layers.export",
    "model.memory_gb",
    "model.chunk",
    "model.device",
    "model.device_map",
    "model.server_quantised",
)
"""Config keys that may change when a run resumes. What the last one says of a server is checked when that is used."""
_MOST_NAMED = 3


def flatten(value: Any, name: str = "") -> dict[str, Any]:
    """A nest of dicts as one, with keys such as `model.name`."""
    if not isinstance(value, dict):
        return {name: value}
    flat: dict[str, Any] = {}
    for key, item in value.items():
        flat |= flatten(item, f"{name}.{key}" if name else str(key))
    return flat


def essential(config: dict[str, Any]) -> dict[str, Any]:
    """The keys that bear on the results."""
    kept = {key: value for key, value in flatten(config).items() if _has_bearing(key)}
    if flatten(config).get("layers.export"):
        kept["layers.smaller"] = True if kept["layers.controls"] is False else kept["layers.smaller"]
    if kept.get("model.server"):
        kept["model.server"] = True  # it may come back at another address
    if kept.get("asking.temperature", 0) is None and not may_think(config):
        kept["asking.temperature"] = 0.0
    return kept


def _has_bearing(key: str) -> bool:
    return not any(key == name or key.startswith(f"{name}.") for name in _NO_BEARING)


def may_think(config: dict[str, Any]) -> bool:
    """Whether any mode of a run may have the model's own thinking block on."""
    has_own_modes = config["asking"].get("templates") or (Path(str(config["model"]["name"])) / "modes").is_dir()
    return bool(has_own_modes or "native" in (config.get("modes") or ()) or "budget" in config)


def changes(held: dict[str, Any], config: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each key in which `config` differs from the one that a folder has `held`."""
    old = essential(held)
    new = essential(config)
    # The dtype and the sampling that the model really gets are checked when it loads, so a default may be spelt out.
    keys = [key for key in old | new if key != "model.dtype"]
    if not old.get("asking.temperature") and not new.get("asking.temperature"):
        keys = [key for key in keys if key != "asking.temperature"]
    return {key: (old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)}


def describe(changed: dict[str, tuple[Any, Any]]) -> str:
    """The first few of these old and new values, in words."""
    named = [f"{key} is {old!r:.80} there, not {new!r:.80}" for key, (old, new) in changed.items()]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = ["and more"]
    return "; ".join(named)


def difference(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> str:
    """In words. It is empty if there is none."""
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    return describe({prefix + key: (old.get(key), new.get(key)) for key in keys})
