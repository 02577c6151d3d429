import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.metrics import average_precision_score
from synthetic_archives import make_tissue

from napari_runlength_cbir.archive import label_errors, label_model
from napari_runlength_cbir.archive.store import Store
from napari_runlength_cbir.errors import ArgumentError


def test_wrong_label_ranks_first_with_evidence_from_other_cases(labelled_store):
    original, *_, last = labelled_store.items()
    labelled_store.relabel(original, label=last.label)
    first, *others = labelled_store.find_label_errors(top=5)
    assert (first.item.id, first.suggested_label) == (original.id, original.label)
    assert first.score > 0.5 > others[0].score >= others[-1].score
    assert len(others) == 4
    assert [item.label for item in first.evidence] == [original.label] * 5
    assert original.case not in {item.case for item in first.evidence}


def test_consistently_wrong_case_cannot_confirm_itself(labelled_store):
    original, *_, last = labelled_store.items()
    pixels = labelled_store.picture(original)
    for shift in range(8):
        labelled_store.add_image(np.roll(pixels, shift + 1, 0), label=last.label, case="wrong")
    suspects = labelled_store.find_label_errors(top=8)
    assert {(s.item.case, s.suggested_label) for s in suspects} == {("wrong", original.label)}


def test_pooling_averages_only_peers_by_similarity():
    points, is_peer = np.eye(3, dtype=np.float32), np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]], bool)
    expected = points + np.exp(-4) * is_peer
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    pooled = label_model.pool_within_cases(points, points, is_peer)
    np.testing.assert_allclose(pooled, expected, atol=1e-6)


def test_unlabelled_items_and_labels_of_one_case_are_omitted(labelled_store):
    unlabelled, unique, *others = labelled_store.items()
    labelled_store.relabel(unlabelled, label="")
    labelled_store.relabel(unique, label="seen once")
    suspects = labelled_store.find_label_errors(top=100)
    assert {suspect.item.id for suspect in suspects} == {item.id for item in others}


def test_per_file_limits_the_tiles_of_a_slide(index_images):
    images = {f"{k}-{n}.png": make_tissue(k, n, (64, 128)) for k in (1, 4) for n in range(3)}
    store = index_images(images, "histogram", tile=64)
    for file in store.files():
        store.relabel(file, label=file.name[0])
    assert len(store.find_label_errors()) == 12
    assert len({suspect.item.name for suspect in store.find_label_errors(6, per_file=1)}) == 6


@pytest.mark.parametrize("edit", [{"label": "same"}, {"label": ""}, {"case": "same"}])
def test_too_few_labels_or_cases_are_refused(labelled_store, edit):
    labelled_store.relabel(labelled_store.files(), **edit)
    with pytest.raises(label_errors.TooFewLabelsError, match="at least 2 labels"):
        labelled_store.find_label_errors()


def test_invalid_top_is_refused(labelled_store):
    with pytest.raises(ArgumentError, match="top"):
        labelled_store.find_label_errors(top=0)


def test_calibration_reaches_a_minimum_of_the_stated_loss():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=60)
    scores = (rng.normal(size=(60, 3, 4)) + np.eye(3)[labels][..., None]).astype(np.float32)
    calibration = label_model.fit_calibration(scores, labels)

    def compute_loss(parameters):
        model = label_model.Calibration(calibration.scales, parameters)
        belief = model.compute_probabilities(scores)[np.arange(60), labels]
        penalty = np.sum((parameters[:4] - 0.5) ** 2) + 2.5 * np.sum(parameters[4:] ** 2)
        return penalty - np.log(0.95 * belief + 0.025 * (1 - belief)).sum()

    assert np.abs(approx_fprime(calibration.parameters, compute_loss, 1e-6)).max() < 0.02


def test_flipped_labels_of_real_tissue_rank_high(data, tmp_path):
    store = Store(tmp_path / "real.cbir")
    store.add(data / "kather-grey" / "images", folder_labels=True)
    items, rng = store.items(), np.random.default_rng(0)
    flipped = [items[index] for index in rng.choice(len(items), 50, replace=False)]
    for item in flipped:
        store.relabel(item, label=rng.choice(sorted({i.label for i in items} - {item.label})))
    suspects = store.find_label_errors(len(items))
    is_flipped = [suspect.item.id in {item.id for item in flipped} for suspect in suspects]
    assert average_precision_score(is_flipped, [suspect.score for suspect in suspects]) > 0.85
