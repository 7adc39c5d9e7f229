"""What a run records of how a result was made."""

from dataclasses import asdict, fields
from typing import Any

from probes.engine.model.model import Model
from probes.modes.asking import Asking
from probes.modes.makers import advice_for


def model_facts(model: Model, asking: Asking) -> dict[str, Any]:
    """What run.json records of the model."""
    facts = {name: getattr(model, name) for name in ("name", "revision", "fingerprint", "n_layers", "n_heads")}
    facts |= {"parameters": model.n_parameters, "dtype": str(model.dtype).removeprefix("torch.")}
    advice = advice_for(model)
    facts |= {"device": str(model.device), "sampling": asdict(advice.sampling(asking, thinking=False))}
    facts |= {"end_ids": sorted(model.end_ids), **model.vocabulary.hashes}
    if model.stated_config is not None:
        facts["config"] = model.stated_config
    if model.vocabulary.thinking:
        facts["thinking_sampling"] = asdict(advice.sampling(asking, thinking=True))
    if model.served:
        facts["server"] = model.served
    if model.alterations:
        facts["edits"] = list(model.alterations)
    return facts


def origin_of(name: str, model: Model | None, count: int, asking: Asking, options: dict[str, Any]) -> dict[str, Any]:
    """In the form of run.json. The problems were the caller's, so there is no task to name."""
    asked = {field.name: getattr(asking, field.name) for field in fields(asking) if field.name != "seed"}
    asked["examples"] = asking.examples if isinstance(asking.examples, int) else len(asking.examples)
    asked["templates"] = asking.templates and str(asking.templates)
    config = {
        "experiment": {"name": name},
        "model": {"name": model and model.name, "adapter": None},
        "task": {},
        "asking": asked,
        "seed": asking.seed,
        name: options,
    }
    origin = {"config": config, "command": f"probes.analyze_{name}(...)", "problems": {"name": "given", "count": count}}
    return origin | ({"model": model_facts(model, asking)} if model else {})
