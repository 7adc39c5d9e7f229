import numpy as np
import pytest

from probes import ProbesError
from probes.methods.probing import fit_probe, held_out_probe, predict_labels, probe_weights


def test_the_probe_equals_its_formula_fitted_on_the_other_group():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=90)
    features = rng.normal(size=(90, 40)) + np.eye(40)[labels] * 2
    test = np.arange(90) < 30
    scaled = (features - features[~test].mean(0)) / features[~test].std(0)
    wanted = 2 * np.eye(3)[labels[~test]] - 1
    weights = np.linalg.solve(scaled[~test].T @ scaled[~test] + 0.1 * 40 * np.eye(40), scaled[~test].T @ wanted)
    expected = (scaled[test] @ weights + wanted.mean(0)).argmax(1)
    assert predict_labels(features[:, None], labels, test.astype(str))[test, 0].tolist() == expected.tolist()


def test_a_label_is_read_where_it_lies_and_not_from_a_copy_in_its_own_group():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=60)
    activations = rng.normal(size=(60, 2, 80))
    activations[:, 1] += 2 * rng.normal(size=(4, 80))[labels]
    twice = np.arange(120) % 60
    right = predict_labels(activations[twice], labels[twice], twice.astype(str)) == labels[twice, None]
    assert right[:, 0].mean() < 0.45
    assert right[:, 1].mean() > 0.95


@pytest.mark.parametrize(("shape", "groups", "message"), [((4,), "abcd", "shape"), ((4, 1, 3), "aaaa", "two")])
def test_bad_input_is_explained(shape, groups, message):
    with pytest.raises(ProbesError, match=message):
        predict_labels(np.zeros(shape), np.arange(4), list(groups))


def test_scores_find_a_planted_layer_and_not_what_only_tells_the_groups_apart():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(80), 4)
    labels = rng.random(80)[groups] < 0.5
    activations = rng.normal(size=(80, 2, 100))[groups] + 0.3 * rng.normal(size=(320, 2, 100))
    activations[:, 1, :20] += 2 * labels[:, None]
    null, planted = fit_probe(activations, labels, groups).itertuples()
    assert null.auroc_low < 0.5 < null.auroc_high
    assert null.accuracy_low < 0.5 < null.accuracy_high
    assert planted.accuracy_low > 0.8 > planted.shuffled_high
    assert planted.shuffled_auroc_low < 0.5 < planted.shuffled_auroc_high
    assert planted.n == 80


def test_a_probe_s_weights_give_its_held_out_scores():
    rng = np.random.default_rng(0)
    features = 5 + 3 * rng.normal(size=(60, 8))
    labels = features[:, 0] > 5
    tested = np.arange(60) < 20
    *weights, bias = probe_weights(features[~tested], labels[~tested])
    scores = held_out_probe(features, labels, list(tested.astype(str))).score
    np.testing.assert_allclose(features[tested] @ weights + bias, scores[tested])


@pytest.mark.parametrize(
    ("labels", "said"), [([1, 1, 1], "two or more"), ([0.1, 0.7, 2], "classes"), ([1, None, 0], "missing")]
)
def test_labels_that_are_no_classes_are_refused(labels, said):
    with pytest.raises(ProbesError, match=said):
        fit_probe(np.eye(3), labels, "abc")
