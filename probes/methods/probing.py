"""Linear probes: can a label be read from an activation? It needs no torch, so it serves saved activations too.

The probe is a ridge classifier on d standardised features x. With y = ±1 for each class, it minimises

    Σ ‖y − Wx − b‖² + 0.1 d ‖W‖²

and predicts the class of the highest score. Give one group to samples that could give each other away, such as the
traces of one problem. A group's fold, of five, follows from its name alone, and stays as samples are added.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from probes.io.captures import Capture
from probes.records import ProbesError, digest
from probes.stats.inference import auroc
from probes.stats.intervals import proportion

_FOLDS = 5
_PENALTY_A_FEATURE = 0.1


class HeldOut(NamedTuple):
    """What probes that never saw a sample's group make of it."""

    predicted: Shaped[np.ndarray, "sample"]
    score: Float[np.ndarray, "sample"]
    """For two classes, (1 + Wx + b) / 2, which estimates the probability of the larger label. Otherwise NaN."""


def fit_probe(activations: ArrayLike | Capture, labels: ArrayLike, groups: Sequence[Hashable]) -> pd.DataFrame:
    """A probe's held-out scores, with a row for each `layer` of a capture or of an array of sample × layer × feature.

    `accuracy` is the mean over groups, and `shuffled` is the same with the labels shuffled. For two classes there are
    also `auroc`, `shuffled_auroc`, and `auroc_within`, which compares only samples of one group. Each has a 95%
    confidence interval over the groups, as `_low` and `_high`.
    """
    features, classes, names = _checked(activations, labels, groups)
    layers = activations.layers if isinstance(activations, Capture) else range(features.shape[1])
    folds = _folds(names)
    shuffled = np.random.default_rng(0).permutation(classes)
    rows = []
    for index, layer in enumerate(layers):
        of_layer = _of_layer(features, index)
        real = held_out_probe(of_layer, classes, names)
        baseline = held_out_probe(of_layer, shuffled, names)
        estimates = {
            "accuracy": proportion(real.predicted == classes, names),
            "shuffled": proportion(baseline.predicted == shuffled, names),
        }
        if classes.max() == 1:
            # Two folds' probes have different biases, so their scores are never compared with each other.
            estimates["auroc"] = auroc(real.score, classes, list(folds), names)
            estimates["shuffled_auroc"] = auroc(baseline.score, shuffled, list(folds), names)
            estimates["auroc_within"] = auroc(real.score, classes, names, names)
        row: dict[str, float] = {"layer": layer, "n": len(set(names))}
        for name, estimate in estimates.items():
            row |= estimate.columns(name)
        rows.append(row)
    return pd.DataFrame(rows)


def predict_labels(activations: ArrayLike, labels: ArrayLike, groups: Sequence[Hashable]) -> Shaped[np.ndarray, "s l"]:
    """By sample and layer, the label that is predicted by a probe that was fitted without that sample's group."""
    features, _, names = _checked(activations, labels, groups, fewest_classes=1)
    by_layer = []
    for index in range(features.shape[1]):
        by_layer.append(held_out_probe(_of_layer(features, index), np.asarray(labels), names).predicted)
    return np.stack(by_layer, axis=1)


def held_out_probe(
    features: Float[np.ndarray, "sample feature"], labels: Shaped[np.ndarray, "sample"], groups: Sequence[str]
) -> HeldOut:
    """In one layer. A fold whose training samples are all of one class predicts that class."""
    folds = _folds(groups)
    classes = np.unique(labels)
    predicted = np.empty_like(labels)
    score = np.full(len(labels), np.nan)
    for fold in np.unique(folds):
        tested = folds == fold
        seen = np.unique(labels[~tested])
        if len(seen) == 1:
            predicted[tested] = seen[0]
            score[tested] = seen[0] == classes[-1] if len(classes) <= 2 else np.nan
            continue
        probe = _fitted(features[~tested], labels[~tested])
        predicted[tested] = probe.predict(features[tested])
        if len(classes) == 2:
            score[tested] = (1 + probe.decision_function(features[tested])) / 2
    return HeldOut(predicted, score)


def probe_weights(
    features: Float[np.ndarray, "sample feature"], labels: Shaped[np.ndarray, "sample"]
) -> Float[np.ndarray, "feature+1"]:
    """The probe of two classes that is fitted on all the samples, as weights on the raw features and then a bias.
    They give `HeldOut.score`."""
    scaler, ridge = _fitted(features, labels)
    weights = ridge.coef_.ravel() / scaler.scale_
    bias = ridge.intercept_.item() - weights @ scaler.mean_
    return np.append(weights, 1 + bias) / 2


def _fitted(features: Float[np.ndarray, "sample feature"], labels: Shaped[np.ndarray, "sample"]) -> Pipeline:
    probe = make_pipeline(StandardScaler(), RidgeClassifier(_PENALTY_A_FEATURE * features.shape[1]))
    return probe.fit(features, labels)


def _folds(groups: Sequence[str]) -> Int[np.ndarray, "sample"]:
    fold_of = {group: int(digest("fold", group), 16) % _FOLDS for group in dict.fromkeys(groups)}
    if len(set(fold_of.values())) == 1:
        fold_of = {group: index for index, group in enumerate(fold_of)}
    return np.array([fold_of[group] for group in groups])


def _of_layer(features: Float[np.ndarray, "sample layer ..."], index: int) -> Float[np.ndarray, "sample feature"]:
    """Of a memory map, only this layer is read."""
    of_layer = features[:, index].astype(float).reshape(len(features), -1)
    if not np.isfinite(of_layer).all():
        raise ProbesError(f"The activations hold NaN or infinity at index {index} of their layers. Leave those out.")
    return of_layer


def _checked(
    activations: Any, labels: Any, groups: Sequence[Hashable], fewest_classes: int = 2
) -> tuple[Float[np.ndarray, "sample layer ..."], Int[np.ndarray, "sample"], list[str]]:
    """The features with a layer axis, the labels as rising numbers from 0, and the groups' names."""
    features = activations.activations if isinstance(activations, Capture) else np.asarray(activations)
    if features.ndim == 2 and not isinstance(activations, Capture):
        features = features[:, None]
    given = np.asarray(labels)
    if features.ndim < 2 or given.ndim != 1 or not len(features) == len(given) == len(groups):
        raise ProbesError(
            "A probe takes activations by sample, layer and feature, with a label and a group for each sample. "
            f"It got the shape {features.shape}, labels of the shape {given.shape} and {len(groups)} groups."
        )
    classes, distinct = pd.factorize(pd.Series(given), sort=True)
    if (classes < 0).any():
        raise ProbesError(f"{(classes < 0).sum()} labels are missing. Leave those samples out.")
    if len(distinct) < fewest_classes or (given.dtype.kind == "f" and (given % 1).any()):
        raise ProbesError("A probe tells classes apart. Give labels of two or more, such as right and wrong.")
    names = [str(group) for group in (groups.tolist() if hasattr(groups, "tolist") else groups)]
    if len(set(names)) < 2:
        raise ProbesError("A probe is scored on held-out groups, so it needs at least two. Give more problems.")
    return features, classes, names
