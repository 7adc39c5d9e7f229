"""Many edits under one metric. The unedited pass runs once, and every edit resumes from its first layer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int

from probes.engine.hooks.edits import Edit
from probes.engine.hooks.metrics import logprob, predicting
from probes.engine.hooks.readers import Reader
from probes.engine.model.model import Model
from probes.engine.runtime.replay import sweep as sweep_variants
from probes.records import ProbesError, Trace
from probes.stats.intervals import means, pool

from .patching import logit_difference

Metric = Reader | str


def sweep(
    model: Model,
    traces: Sequence[Trace],
    edits: Mapping[Any, Edit | Sequence[Edit]],
    metric: Metric = "answer",
    *,
    against: Sequence[Trace] | None = None,
    names: str | Sequence[str] = "edit",
    each: bool = False,
) -> pd.DataFrame:
    """What each entry of `edits` does to a metric, as a table with a row for each. Its keys fill the columns `names`.

    The metric is the log-probability of the named positions' tokens. With `against`, it is the logit difference toward
    those traces' tokens, where the two first differ there. It may also be a `Reader` of the logits, which is summed.

    `value` is the metric's mean over problems, and `effect` its mean change from the unedited model, each with a 95%
    confidence interval. With `each`, there is a row for each trace too, and no interval.
    """
    if not isinstance(edits, Mapping) or not edits:
        raise ProbesError("sweep takes its edits by name, as in {layer: Edit.skip(layer) for layer in range(8)}.")
    labels = _labels(list(edits), [names] if isinstance(names, str) else list(names))
    variants = [list(of_key) if isinstance(of_key, Sequence) else [of_key] for of_key in edits.values()]
    if not all(isinstance(edit, Edit) for edit in chain(*variants)):
        raise ProbesError("Each value in `edits` must be an Edit, or a list of them.")
    traces, reader = with_metric(model, traces, metric, against)

    by_trace = sweep_positions(model, traces, variants, reader)
    if any(values.ndim > 2 for values in by_trace):
        raise ProbesError("A metric must reduce each position to one number. Change its reader's function.")
    totals = np.stack([values.sum(1) for values in by_trace], dtype=float)
    values = totals[:, 1:]
    effects = values - totals[:, :1]
    if each:
        rows = labels.merge(pd.DataFrame({"trace": [trace.id for trace in traces]}), how="cross")
        return rows.assign(value=values.T.ravel(), effect=effects.T.ravel())
    problems = [trace.problem.owner or trace.id for trace in traces]
    table = labels.assign(n=len(set(problems)))
    for name, measured in (("value", values), ("effect", effects)):
        table = table.join(pd.DataFrame(estimate.columns(name) for estimate in means(pool(measured, problems))))
    return table


def sweep_positions(
    model: Model, traces: Sequence[Trace], variants: Sequence[Sequence[Edit]], reader: Reader
) -> list[Float[np.ndarray, "variant position ..."]]:
    """`sweep` before any sum is taken: for each trace, what a reader of the logits keeps of the unedited model, and
    then under each variant, which is a list of edits."""
    by_variant = sweep_variants(model, model.adopt(traces), reader, [[], *variants])
    return [torch.cat(of_trace).numpy() for of_trace in zip(*by_variant, strict=True)]


def likeliest_tokens(
    model: Model, traces: Sequence[Trace], at: Callable[[Trace], Sequence[int]], variants: Sequence[Sequence[Edit]] = ()
) -> list[Int[np.ndarray, "variant position"]]:
    """For each trace, the ids that the model would write at some positions, given the trace's own tokens before each:
    with no edit, and then under each variant."""
    reader = Reader(
        "logits", lambda logits, _: logits.argmax(-1).float(), positions=lambda trace: predicting(at(trace))
    )
    return [ids.astype(int) for ids in sweep_positions(model, traces, variants, reader)]


def with_metric(
    model: Model, traces: Sequence[Trace], metric: Metric, against: Sequence[Trace] | None
) -> tuple[list[Trace], Reader]:
    """Traces that are ready to replay, and the reader of their logits that `sweep`'s arguments stand for."""
    if not traces:
        raise ProbesError("There are no traces. Make some with probes.ask, or read_traces.")
    # Each is an object of its own, since one trace may be given twice, against two others.
    adopted = [replace(trace) for trace in model.adopt(traces)]
    if isinstance(metric, str):
        Reader("logits", positions=metric).check_reaches(model, adopted)
    if isinstance(metric, str) and against is None:
        return adopted, logprob(model, metric)
    if isinstance(metric, str) and against is not None:
        if len(against) != len(traces):
            raise ProbesError(
                f"There are {len(traces)} traces and {len(against)} to set against them. Give one for each."
            )
        pairs = zip(adopted, model.adopt(against), strict=True)
        return adopted, logit_difference(adopted, [_parting(model, trace, other, metric) for trace, other in pairs])
    if not isinstance(metric, Reader) or metric.site != "logits" or not metric.reduce or against is not None:
        raise ProbesError(
            "A metric is a name of positions, such as 'answer'; or a Reader of 'logits' that reduces each position "
            "to one number, with `against` unset."
        )
    return adopted, metric


def _parting(model: Model, trace: Trace, other: Trace, name: str) -> dict[int, int]:
    """The first of the named positions at which the traces differ, and the token that the other has instead."""
    ours = list(model.positions(trace, name))
    theirs = list(model.positions(other, name))
    # One more token tells 1 from 12.
    for own, their in zip([*ours, ours[-1] + 1], [*theirs, theirs[-1] + 1], strict=False):
        if own < len(trace.ids) and their < len(other.ids) and trace.ids[own] != other.ids[their]:
            return {own: other.ids[their]}
    raise ProbesError(f"The traces {trace.id} and {other.id} don't differ at {name!r}. Leave that pair out.")


def _labels(keys: list[Any], names: list[str]) -> pd.DataFrame:
    if len(names) == 1:
        return pd.DataFrame({names[0]: keys})
    if not all(isinstance(key, tuple) and len(key) == len(names) for key in keys):
        raise ProbesError(f"With {len(names)} names, each key of `edits` must be a tuple of {len(names)}.")
    return pd.DataFrame(keys, columns=names)
