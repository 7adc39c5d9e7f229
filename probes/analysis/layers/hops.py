"""Which intermediate values a linear probe can read from the residual, hop by hop and layer by layer."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float, Int

from ...engine.instruments import Reader
from ...engine.model import Model
from ...engine.replay import replay
from ...engine.training import untrained
from ...modes.asker import Asker
from ...records import Problem, Result, Trace, digest
from ...stats.intervals import proportion
from ...text.numbers import find_numbers
from ..common import identity, in_turn, is_held_out
from ..layout import Layout
from ..marks import mark

_FOLDS, _FEWEST, _MOST_PROBLEMS, _MOST_HOPS, _RIDGE = 5, 20, 400, 8, 0.1
PLACES = {
    "statement": "at the end of the hop's statement",
    "answer": "as it answers",
    "step": "before the step's result",
}


class Point(NamedTuple):
    """One place in one trace at which to look for one hop's value. The value is not yet written there."""

    row: int
    place: str
    hop: int
    position: int


def probe(
    features: Float[np.ndarray, "problem feature"],
    labels: Int[np.ndarray, "problem"],
    folds: Int[np.ndarray, "problem"],
) -> Bool[np.ndarray, "problem"]:
    """Whether a ridge classifier, fitted on the other folds, gets each label right. Solved in the dual, since
    there are fewer problems than features."""
    scaled = (features - features.mean(0)) / (features.std(0) + 1e-6)
    kernel, onehot = scaled @ scaled.T / features.shape[1], np.eye(labels.max() + 1)[labels]
    guessed = np.zeros_like(labels)
    for test in (folds == fold for fold in np.unique(folds)):
        if (~test).any():
            prior = onehot[~test].mean(0)
            weights = np.linalg.solve(
                kernel[~test][:, ~test] + 1 + _RIDGE * np.eye((~test).sum()), onehot[~test] - prior
            )
            guessed[test] = ((kernel[test][:, ~test] + 1) @ weights + prior).argmax(1)
    return guessed == labels


def _points(model: Model, traces: Sequence[Trace], one_pass: bool) -> list[Point]:
    points = []
    for row, trace in enumerate(traces):
        marks, problem = mark(layout := Layout(model, trace), one_pass), trace.problem
        for hop, index in enumerate(problem.chain()[:_MOST_HOPS], 1):
            ends = [operand.stated[1] for operand in problem.steps[index].operands if operand.stated]
            if one_pass:
                points.append(Point(row, "answer", hop, layout.answering))
            if one_pass and ends:
                at = layout.question[0] + max(ends)
                end = next((i for i in range(at, layout.output_at) if layout.text[i] in "\n.。"), None)
                points += [Point(row, "statement", hop, layout.tokens((end, end + 1))[-1])] if end else []
            if not one_pass and index in marks.steps:
                points.append(Point(row, "step", hop, marks.tokens[marks.steps[index]].start - 1))
    return points


def _features(model: Model, traces: Sequence[Trace], points: list[Point]) -> Float[np.ndarray, "point layer width"]:
    """The embedding, then the residual after each block."""
    wanted: dict[int, list[int]] = {id(trace): [] for trace in traces}
    for point in points:
        wanted[id(traces[point.row])].append(point.position)
    where: dict[str, Any] = {"positions": lambda trace: wanted[id(trace)]}
    first, rest = replay(model, traces, [Reader("resid_pre", layers=0, **where), Reader("resid_post", **where)])
    at = [(point.row, rest[point.row].positions.index(point.position)) for point in points]
    return torch.stack([torch.cat([first[row].values[:, i], rest[row].values[:, i]]) for row, i in at]).numpy()


def operand_features(problems: list[Problem], hop: int) -> Float[np.ndarray, "problem feature"]:
    """What the question states of the chain up to this hop, as signed sizes and as categories. A step's rule stands
    for its later operands, since the entry that a lookup uses is already its result."""

    def stated(problem: Problem) -> Iterator[tuple[str, float]]:
        for h, step in enumerate(problem.steps[index] for index in problem.chain()[:hop]):
            given = [o.value for o in step.operands[: 1 if step.rule else None] if o.step is None]
            yield f"{h} {step.rule}", 1.0
            for i, number in enumerate(find_numbers("; ".join([*given, step.rule]))):
                yield from ((f"{h}.{i}", float(number.value)), (f"{h}.{i}={number.value}", 1.0))

    return pd.DataFrame(dict(stated(problem)) for problem in problems).fillna(0).assign(constant=1.0).to_numpy(float)


def _probe_all(
    model: Model, null: Model | None, mode: str, traces: list[Trace], one_pass: bool
) -> list[dict[str, Any]]:
    if not (points := _points(model, traces, one_pass)):
        return []
    real, random, rows = (
        _features(model, traces, points),
        _features(null, traces, points) if null else None,
        list[Any](),
    )
    for place, hop in sorted({(point.place, point.hop) for point in points}):
        own = [i for i, point in enumerate(points) if (point.place, point.hop) == (place, hop)]
        problems = [traces[points[i].row].problem for i in own]
        test = np.array([is_held_out(problem) for problem in problems])
        if len(own) < _FEWEST or test.all() or not test.any():
            continue
        # The last digit stands for a value, which keeps the classes few on any task.
        labels = np.array([int(p.steps[p.chain()[hop - 1]].result[-1]) for p in problems])
        folds = np.array([int(digest("fold", problem.family or problem.question), 16) % _FOLDS for problem in problems])
        shuffled, floor = np.random.default_rng(0).permutation(labels), np.bincount(labels).max() / len(labels)
        for layer in range(model.n_layers):
            right = probe(real[own, layer + 1], labels, folds)
            controls = {
                "shuffled": probe(real[own, layer + 1], shuffled, folds),
                "random_weights": np.array(np.nan) if random is None else probe(random[own, layer + 1], labels, folds),
                "embedding": probe(real[own, 0], labels, folds),
                "operands": probe(operand_features(problems, hop), labels, folds) if not layer else None,
            }
            rows.append(
                {"mode": mode, "place": place, "hop": hop, "layer": layer, "n": len(own), "chance": floor}
                | proportion(right).columns("accuracy")
                | {"choosing": right[~test].mean(), **proportion(right[test]).columns("held_out")}
                | {name: rows[-1][name] if found is None else found.mean() for name, found in controls.items()}
            )
    return rows


def add_hops(result: Result, asker: Asker, modes: list[str], limits: dict[str, float]) -> None:
    """On the reference solutions, so that every value is known and right, in one mode of each kind."""
    problems = in_turn([problem for problem in asker.problems if problem.steps])[:_MOST_PROBLEMS]
    kinds = {asker.mode(mode).one_pass: mode for mode in reversed(modes) if mode != "imported"}
    jobs = [(mode, [asker.reference(mode, p) for p in problems], one_pass) for one_pass, mode in kinds.items()]

    def work(unit: list[tuple[str, list[Trace], bool]]) -> list[list[dict[str, Any]]]:
        return [_probe_all(asker.model, untrained(asker.model), *job) for job in unit]

    saved = asker.each("Probing hops", jobs, lambda job: (job[0], [identity(trace) for trace in job[1]]), work, size=1)
    table, summary = pd.DataFrame([row for rows in saved for row in rows]), {}
    if table.empty:
        return result.add(f"Probing intermediate values needs at least {_FEWEST} problems with known steps. Raise n.")
    if table["random_weights"].isna().all():
        result.add("The device has no room for a second model, so the probes lack their random-weight control.")
    for (mode, place), own in table.groupby(["mode", "place"]):
        best = own.loc[own.groupby("hop")["choosing"].idxmax()]
        bar = best[["chance", "shuffled", "random_weights", "embedding"]].max(axis=1)
        read = best[best["held_out_low"] > bar]
        summary[f"{mode}, {place}"] = {"readable": read["hop"].tolist(), "tested": best["hop"].tolist()}
        said = "; ".join(
            f"hop {r.hop} at layer {r.layer}, {r.held_out:.2f} (operands alone: {r.operands:.2f})"
            for r in read.itertuples()
        )
        finding = f"{mode}, {PLACES[place]}, on reference solutions: of {len(best)} hops, a probe reads "
        finding += f"{said or 'none'} above its controls."
        if np.isfinite(limits.get(mode, np.nan)):
            finding += f" The limit, interpolated between the tested depths, is {limits[mode]:.1f}."
        if best["n"].min() < 100 and len(read) < len(best):
            finding += f" With as few as {best['n'].min()} problems, it may miss what is there."
        result.add(finding)
    return result.add(tables={"hops": table.drop(columns="choosing")}, hops=summary, limit=limits)
