import json
import zipfile
from io import BytesIO
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from synthetic_segments import draw_strokes, make_disc_image

import napari_runlength_cbir as cbir
from napari_runlength_cbir import cross_validate_segmenter, load_segmenter, train_segmenter
from napari_runlength_cbir.errors import PixelKindError, PixelSizeError
from napari_runlength_cbir.search.sampling import sample_uniformly
from napari_runlength_cbir.segmentation import training
from napari_runlength_cbir.segmentation.model_file import FORMAT_VERSION

IMAGE, TRUTH = make_disc_image(seed=9)
STROKES = draw_strokes(TRUTH.shape)
EXAMPLES = [(make_disc_image(seed=seed)[0], STROKES) for seed in range(2)]
FORMAT_1_PATH = Path(__file__).with_name("format1.segmenter")


def annotate_box(label, *box):
    return cbir.Annotation(cbir.Region.from_box(box), label)


@pytest.fixture(scope="module")
def segmenter():
    return train_segmenter(EXAMPLES, mpp=0.5)


def test_saved_segmenter_gives_the_same_result(segmenter, tmp_path):
    segmenter.save(path := tmp_path / "a.segmenter")
    loaded = load_segmenter(path)
    assert (loaded.classes, loaded.kind, loaded.resolution) == (segmenter.classes, "RGB", 1)
    actual, expected = (model.segment(IMAGE, mpp=0.5) for model in (loaded, segmenter))
    np.testing.assert_array_equal(actual.confidence[:], expected.confidence[:])
    assert (actual.labels[:] == TRUTH).mean() > 0.92 and actual.unfamiliar_fraction < 0.05
    assert path.stat().st_size < 500_000
    with pytest.raises(cbir.CbirError, match="exists"):
        segmenter.save(path)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_file_of_each_format_still_segments(version):
    """The files must never be regenerated: they stand for those that users have saved."""
    loaded = load_segmenter(FORMAT_1_PATH.with_stem(f"format{version}"))
    assert [(c.value, c.name, c.color) for c in loaded.classes] == [
        (1, "fine", (0, 200, 60)),
        (2, "coarse", (0, 110, 255)),
    ]
    result = loaded.segment(IMAGE, mpp=0.5)
    assert (result.labels[:] == TRUTH).mean() > 0.92 and result.unfamiliar_fraction < 0.05


def test_other_resolution_and_staining_are_adapted_to(segmenter):
    restained = (255 * (IMAGE / 255) ** [0.8, 0.55, 0.6]).astype(np.uint8)
    result = segmenter.segment(restained.repeat(3, 0).repeat(3, 1), mpp=0.5 / 3)
    assert (result.labels[1::3, 1::3] == TRUTH).mean() > 0.9


@pytest.mark.parametrize("label", [1, 2])
def test_image_of_one_class_gets_no_other_class(label):
    def add_stain(image, truth):
        return image - np.uint8([0, 0, 0, 40, 30, 10]).reshape(2, 3)[truth - 1]

    trained = train_segmenter([(add_stain(image, TRUTH), STROKES) for image, _ in EXAMPLES])
    image = add_stain(*make_disc_image((600, 900)))
    crop = image[:300, :280] if label == 1 else image[190:410, 420:750]
    assert (trained.segment(crop).labels[:] == label).mean() > 0.97


def test_classes_may_come_from_separate_images():
    rng = np.random.default_rng(0)
    colors = np.array([(0, 0, 0), (200, 120, 160), (150, 100, 170)])

    def paint_image(truth):
        return (colors[truth] + rng.normal(0, 9, (*truth.shape, 3))).astype(np.uint8)

    masks = [np.full((96, 96), value) for value in (1, 2)]
    trained = train_segmenter([(paint_image(mask), mask) for mask in masks])
    assert (trained.segment(paint_image(TRUTH)).labels[:] == TRUTH).mean() > 0.93
    assert (trained.segment(paint_image(masks[1])).labels[:] == 2).all()


def test_area_unlike_every_stroke_gets_no_pseudo_label(monkeypatch):
    image = IMAGE.copy()
    image[:40, 200:] = 245
    assert not STROKES[:40, 200:].any()
    spy = Mock(wraps=training.fit_transfer_model)
    monkeypatch.setattr(training, "fit_transfer_model", spy)
    train_segmenter([(image, STROKES)], resolution=2)
    pseudo_labels = spy.call_args.args[0][0].pseudo_labels
    rows, columns = np.divmod(sample_uniformly(25 * 38, len(pseudo_labels)), 38)
    assert (pseudo_labels[(rows < 4) & (columns > 26)] == -1).all()
    assert (pseudo_labels >= 0).mean() > 0.5


def test_unfamiliar_tissue_is_reported(segmenter):
    image = IMAGE.copy()
    image[:, :75] = np.where(np.arange(75)[:, None] % 8 < 4, (30, 160, 40), (20, 60, 20))
    assert 0.2 < segmenter.segment(image, mpp=0.5).unfamiliar_fraction < 0.45
    assert segmenter.segment(IMAGE[..., [1, 0, 1]], mpp=0.5).unfamiliar_fraction > 0.8


def test_classes_match_by_name_and_own_strokes_refine():
    fine, coarse = annotate_box("fine", 20, 20, 160, 40), annotate_box("coarse", 85, 150, 30, 90)
    trained = train_segmenter([(EXAMPLES[0][0], [fine, coarse]), (EXAMPLES[1][0], [coarse, fine])])
    assert (trained.segment(IMAGE).labels[:] == TRUTH).mean() > 0.9
    image = IMAGE.copy()
    image[:40, 200:] = 30
    result = trained.segment(image, [annotate_box("ink", 15, 210, 4, 80)])
    names = {segment_class.value: segment_class.name for segment_class in result.classes}
    points = [(30, 250), (100, 30), (100, 195)]
    assert [names[int(result.labels[point])] for point in points] == ["ink", "fine", "coarse"]


def test_other_pixels_are_refused(segmenter):
    with pytest.raises(PixelKindError, match=r"grey.*RGB"):
        segmenter.segment(IMAGE[..., 0], mpp=0.5)
    with pytest.raises(PixelSizeError, match="no pixel size"):
        segmenter.segment(IMAGE)
    with pytest.raises(PixelSizeError, match="too far"):
        segmenter.segment(IMAGE, mpp=300)
    with pytest.raises(PixelKindError, match="Image 2"):
        train_segmenter([EXAMPLES[0], (IMAGE[..., 0], STROKES)])
    with pytest.raises(cbir.CbirError, match="pairs"):
        train_segmenter(EXAMPLES[0])
    with pytest.raises(cbir.CbirError, match="no strokes"):
        train_segmenter([])


def serialize_array(array):
    np.save(buffer := BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("segmenter.json", {"version": FORMAT_VERSION + 1}, "Upgrade"),
        ("segmenter.json", {"kind": "grey"}, "damaged"),
        ("segmenter.json", {"classes": []}, "damaged"),
        ("colors.npy", serialize_array(np.zeros((3, 3))), "colors"),
        ("metric.npy", serialize_array(np.array([{}])), "damaged"),
        ("labels.npy", serialize_array(np.array(1)), "damaged"),
    ],
    ids=range(6),
)
def test_inconsistent_file_is_refused(tmp_path, name, change, message):
    with zipfile.ZipFile(FORMAT_1_PATH) as old, zipfile.ZipFile(tmp_path / "a", "w") as new:
        if isinstance(change, dict):
            change = json.dumps(json.loads(old.read(name)) | change)
        for member in old.namelist():
            new.writestr(member, change if member == name else old.read(member))
    with pytest.raises(cbir.CbirError, match=message):
        load_segmenter(tmp_path / "a")


def test_damaged_or_missing_file_is_refused(tmp_path):
    content, path = FORMAT_1_PATH.read_bytes(), tmp_path / "a"
    with pytest.raises(cbir.CbirError, match="Cannot read"):
        load_segmenter(path)
    for damaged in (b"", content[:-100], content[:9000] + bytes(9) + content[9009:]):
        path.write_bytes(damaged)
        with pytest.raises(cbir.CbirError, match="damaged"):
            load_segmenter(path)


def test_cross_validation_scores_held_out_cases_only():
    scores = cross_validate_segmenter([(image, TRUTH) for image, _ in EXAMPLES])
    assert scores.keys() == {"1", "2"} and min(scores.values()) > 0.8
    contradictory = [(EXAMPLES[0][0], TRUTH), (EXAMPLES[1][0], 3 - TRUTH)]
    assert max(cross_validate_segmenter(contradictory).values()) < 0.1
    assert cross_validate_segmenter(EXAMPLES, ["a", "a"]) == {}
