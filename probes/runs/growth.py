"""Which changes of settings only add to a run. Any other would invalidate what its folder holds."""

from collections.abc import Collection
from typing import Any

from probes.records import ProbesError

from .run import Run
from .settings import describe

_HOW_TO_GROW = (
    "An analysis grows only by a larger n, more depths, a longer list of modes, a higher asking.max_tokens "
    "or the size of an answer."
)
_PROBLEM_KEYS = ("n", "depths")
"""Whether these only add problems is seen once the problems are made."""
_SIZE_KEYS = ("depth.cell_n", "heads.causal_n", "layers.confirm_n", "entropy.forced_n")
"""These change how much is measured, and no trace."""


def keep_turned_on(held: dict[str, Any], config: dict[str, Any]) -> None:
    """What a run has turned on stays so where `config` leaves it to the default, or its results would be dropped."""
    for name in ("controls", "smaller"):
        if held.get("layers", {}).get(name) and config.get("layers", {}).get(name, False) is None:
            config["layers"][name] = True


def check_growth(run: Run, changed: dict[str, tuple[Any, Any]]) -> None:
    """`changed` has the old and new value of each setting that differs."""
    refused = {key: values for key, values in changed.items() if not _adds(run, key, *values)}
    if refused:
        raise ProbesError(
            f"{run.folder} holds another run: {describe(refused)}. Give another out, or the same settings. "
            + _HOW_TO_GROW
        )


def can_grow_by(run: Run, keys: Collection[str]) -> bool:
    """Whether the run, given more of each of these settings, would do only what it lacks."""
    is_fixed = {"train", "scaling", "capture"} & set(run.config)
    return not is_fixed and set(keys) <= {"modes", "asking.max_tokens", *_PROBLEM_KEYS, *_SIZE_KEYS}


def _adds(run: Run, key: str, old: Any, new: Any) -> bool:
    if "capture" in run.config:
        return False  # its files are numbered in the order of its traces
    if "train" in run.config:
        return False  # its earlier steps' weights are gone
    # An unset value stands for a default that only the traces tell.
    if key == "modes":
        asked = old or [trace.mode for trace in run.traces]
        return isinstance(new, list) and bool(asked) and set(asked) <= set(new)
    if "scaling" in run.config:
        return False  # its models were trained around the problems that it had
    if key in ("layers.controls", "layers.smaller"):
        return new is not False  # unset, they go by the model
    if key in ("layers.tolerance", "layers.bits"):
        return True
    if key == "asking.max_tokens":
        longest = old or max((len(trace.output_ids) for trace in run.traces), default=0)
        return isinstance(new, int) and new >= longest
    return key in _PROBLEM_KEYS + _SIZE_KEYS
