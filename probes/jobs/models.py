"""Load a job's model, join it to its server, and see that both are those of the run folder."""

import copy
import logging
from functools import partial
from typing import Any

from probes.analysis.origin import model_facts
from probes.engine.load import connect, load_model, load_without_weights
from probes.engine.model.model import Model
from probes.engine.remote.agreement import on_server
from probes.engine.remote.server import Server
from probes.engine.remote.writing import ServerWriter
from probes.modes.asking import Asking
from probes.modes.templates import load_mode
from probes.records import ProbesError, digest
from probes.records.result import plain
from probes.runs.folder import MODEL_IDENTITY, RunFolder
from probes.runs.settings import may_think

log = logging.getLogger(__name__)

loaded: dict[str, Model] = {}
"""The last job's model, kept for the next job of a sweep."""


def model_for(config: dict[str, Any], folder: RunFolder, asking: Asking) -> Model:
    """The model that a config names. The folder is refused if it was made with another."""
    settings = config["model"]
    if not settings["name"]:
        name = config["experiment"]["name"]
        raise ProbesError(f"The experiment {name} needs a model. Give model=PRESET or model.name=HUB-ID-OR-FOLDER.")
    joined = partial(_on_server, folder, settings["server_quantised"])
    if not settings["server"]:
        model = _load(settings, with_weights=True)
    elif folder.earlier and folder.earlier["complete"] and not folder.is_growing:
        # A finished run has its traces, so its server is wanted only if something more has to be written.
        bare = _load(settings, _needs_weights(config, asking))
        server = Server(settings["server"], bare.name)
        model = copy.copy(bare)
        model.server = ServerWriter(server, check=partial(joined, bare, server))
        model.served = folder.info["model"]["server"]
    else:
        server = connect(settings["server"], str(settings["name"]), settings["adapter"])
        model = joined(_load(settings, _needs_weights(config, asking)), server)
    planned = folder.info.get("plan", {}).get("modes", ())
    sampling = ("sampling", "thinking_sampling") if may_think(config) or "native" in planned else ("sampling",)
    fixed = MODEL_IDENTITY if config.get("traces") else (*MODEL_IDENTITY, *sampling)
    folder.claim("model", plain(model_facts(model, asking)), fixed)
    return model


def _load(settings: dict[str, Any], with_weights: bool) -> Model:
    options = {key: value for key, value in settings.items() if not key.startswith("server")}
    options["revision"] = options["revision"] and str(options["revision"])
    key = digest(options, with_weights)
    name = str(options.pop("name"))
    if key not in loaded:
        log.info("Loading %s", name)
        loaded.clear()
        if with_weights:
            loaded[key] = load_model(name, **options)
        else:
            of_tokenizer = [options[option] for option in ("revision", "trust_remote_code", "thought_marks")]
            loaded[key] = load_without_weights(name, *of_tokenizer)
    return loaded[key]


def _on_server(folder: RunFolder, quantised: bool, model: Model, server: Server) -> Model:
    served = on_server(model, server, quantised)
    writer = {"name": server.served.name, "quantised": quantised}
    folder.claim("server", writer, fixed=writer)  # so that one run's traces don't come from two models
    return served


def _needs_weights(config: dict[str, Any], asking: Asking) -> bool:
    """A server can do all of `write`, but for modes that choose among samples by their log-probabilities."""
    folders = [asking.templates] if asking.templates else []
    chooses = any(".ensembles." in load_mode(name, folders).code for name in config.get("modes") or ())
    return config["experiment"]["name"] != "write" or chooses
