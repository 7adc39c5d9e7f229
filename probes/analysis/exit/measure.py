"""Force an answer at each place where a rule would check, and read the last block's output there."""

from collections.abc import Sequence
from copy import copy

import numpy as np
import pandas as pd
from jaxtyping import Float

from probes.analysis.common import held_out, owners, require_gold
from probes.analysis.replays import force_and_read
from probes.methods.cuts import thought_tokens
from probes.methods.forcing import answer_call, forced_row
from probes.methods.probing import held_out_probe, probe_weights
from probes.modes.asker import Asker
from probes.modes.closing import Forced
from probes.modes.exits import checked_places, probe_scores
from probes.records import ProbesError, Readings, Trace

from . import ExitOptions

_CHECKS_A_THOUGHT = 8
_WIDEST_SPACING = 256


def measure(asker: Asker, modes: Sequence[str] | None, options: ExitOptions) -> Readings:
    """The table `checks` is that of `force_answers`, with a last row for each trace's own answer, and with each
    trace's `family` and whether it is `held_out`. `probe` has the weights behind its column `probe`."""
    require_gold(asker.problems, "An early exit needs")
    mode, *others = asker.modes(modes, ["native" if asker.model.vocabulary.thinking else "think"])
    if others and not modes:  # given traces may be of several
        mode, *others = [name for name in (mode, *others) if asker.mode(name).unaided] or [mode]
    if others or not asker.mode(mode).unaided:
        raise ProbesError("An early exit takes one mode in which the model writes by itself, as in modes=[native].")
    traces = asker.ask(mode)
    if not options.every:
        asker.store.pool()
    every = options.every or _spacing(traces)

    here = copy(asker)
    here.model = asker.model.without_server()  # a server gives no probabilities or residuals
    places = [_places(asker, trace, every) for trace in traces]
    checked = [trace for trace, own in zip(traces, places, strict=True) if own]
    saved = iter(force_and_read(here, checked, list(filter(None, places)), "resid_post", layer=-1))
    asker.store.pool()

    rows = []
    residuals = []
    for trace, own, family, is_held_out in zip(traces, places, owners(traces), held_out(traces), strict=True):
        about = {"family": family, "held_out": is_held_out}
        if own:
            forced, values = next(saved)
            residuals.append(values)
            rows += [forced_row(trace, *check) | about | {"is_own": False} for check in zip(own, forced, strict=True)]
        final = Forced(trace.answer, bool(trace.correct), np.nan, 0, np.nan)
        rows.append(forced_row(trace, thought_tokens(trace), final) | about | {"is_own": True})
    checks = pd.DataFrame(rows).astype({"answer": object, "correct": bool})
    probe = _add_probe(checks, np.concatenate(residuals)) if residuals else pd.DataFrame()
    facts = {"mode": mode, "every": every, "tolerance": options.tolerance}
    return Readings({"checks": checks, "probe": probe}, facts, traces)


def _spacing(traces: Sequence[Trace]) -> int:
    """A power of two. Each check is charged, so that many of them would cost more than they could save."""
    wanted = np.median([thought_tokens(trace) for trace in traces]) / _CHECKS_A_THOUGHT
    return int(min(_WIDEST_SPACING, 2 ** round(np.log2(max(wanted, 1)))))


def _places(asker: Asker, trace: Trace, every: int) -> list[int]:
    latest = asker.model.writing_context - len(trace.prompt_ids) - answer_call(asker, trace).room
    return [kept for kept in checked_places(trace, every) if kept <= latest]


def _add_probe(checks: pd.DataFrame, residuals: Float[np.ndarray, "check width"]) -> pd.DataFrame:
    """Fit a probe for a right forced answer on the choosing half, and give its weights. Its scores go in `checks`.
    On that half they are those of other folds, so that its threshold is not chosen on what it was fitted to."""
    forced = checks[~checks["is_own"]]
    choosing = ~forced["held_out"].to_numpy()
    labels = forced["correct"].to_numpy()[choosing]
    families = forced["family"][choosing].tolist()
    if len(set(labels)) < 2 or len(set(families)) < 2:
        return pd.DataFrame()

    features = residuals.astype(float)
    weights = pd.DataFrame({"weight": probe_weights(features[choosing], labels)})
    scores = probe_scores(weights, features)
    scores[choosing] = held_out_probe(features[choosing], labels, families).score
    checks["probe"] = pd.Series(scores, index=forced.index)
    return weights
