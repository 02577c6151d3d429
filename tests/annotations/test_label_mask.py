from threading import Event

import numpy as np
import pytest
import tifffile
from PIL import Image

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations.formats import label_mask_reader
from napari_runlength_cbir.annotations.formats.label_mask import write_label_mask
from napari_runlength_cbir.annotations.formats.registry import read_annotations, write_annotations
from napari_runlength_cbir.annotations.model import AnnotationSet
from napari_runlength_cbir.errors import CancelledError

LABELS = np.zeros((40, 60), np.uint8)
LABELS[5:30, 10:50], LABELS[10:20, 20:30], LABELS[35:, 55:] = 7, 3, 7


@pytest.fixture
def annotations():
    annotation_set = AnnotationSet((700, 1300))
    annotation_set.classes.add('<Tumör & "co">', (200, 0, 0), value=9)
    annotation_set.classes.add("stroma", (0, 0, 90))
    annotation_set.paint_stroke([(100, 100), (690, 1290)], 60, 9)
    annotation_set.paint_stroke([(600, 100), (50, 900)], 25, "stroma")
    return annotation_set


@pytest.mark.parametrize("name", ["mask.ome.tif", "mask.png"])
def test_round_trip_preserves_pixels_and_classes(annotations, tmp_path, name):
    write_annotations(path := tmp_path / name, annotations.snapshot)
    expected = annotations.snapshot.rasterize((0, 0, 700, 1300))
    with Image.open(path) as image:
        np.testing.assert_array_equal(image, expected)
    features = read_annotations(path)
    assert {(f.label, f.color) for f in features} == {
        (c.name, c.color) for c in annotations.classes
    }
    imported = AnnotationSet(annotations.shape, annotations.classes)
    imported.add_annotations(features)
    np.testing.assert_array_equal(imported.snapshot.rasterize((0, 0, 700, 1300)), expected)


def test_large_mask_is_a_calibrated_pyramid_read_within_the_limit(
    annotations, tmp_path, monkeypatch
):
    image = cbir.ImageSource.from_array(np.zeros((700, 1300), np.uint8), mpp=0.5)
    write_annotations(path := tmp_path / "mask.tif", annotations, image)
    with cbir.open_image(path) as mask:
        assert mask.mpp == 0.5 and mask.levels[1].shape[:2] == (175, 325)
    expected = sum(feature.region.area for feature in read_annotations(path))
    monkeypatch.setattr(label_mask_reader, "MAX_MASK_PIXELS", 100_000)
    area = sum(feature.region.area for feature in read_annotations(path))
    assert area != expected and area == pytest.approx(expected, rel=0.01)
    monkeypatch.setattr(label_mask_reader, "MAX_MASK_PIXELS", 1000)
    with pytest.raises(cbir.CbirError, match="Too many pixels"):
        read_annotations(path)


@pytest.mark.parametrize(
    "pixels", [LABELS, LABELS.astype(np.uint16), LABELS.astype(np.float32), np.dstack([LABELS] * 3)]
)
def test_mask_without_a_class_table_keeps_its_values(tmp_path, pixels):
    tifffile.imwrite(path := tmp_path / "mask.tif", pixels)
    features = read_annotations(path)
    assert [(f.label, f.region.area) for f in features] == [("3", 100), ("7", 900), ("7", 25)]
    write_annotations(copy := tmp_path / "copy.tif", features, LABELS)
    np.testing.assert_array_equal(tifffile.imread(copy), LABELS)


def test_color_binary_and_instance_masks(tmp_path):
    path = tmp_path / "mask.png"
    Image.fromarray(np.dstack([LABELS * 30, LABELS * 0, LABELS, LABELS * 9])).save(path)
    assert {(f.label, f.color) for f in read_annotations(path)} == {
        ("#5a0003", (90, 0, 3)),
        ("#d20007", (210, 0, 7)),
    }
    Image.fromarray(LABELS == 3).save(path)
    assert [(f.label, f.region.box) for f in read_annotations(path)] == [("1", (10, 20, 10, 10))]
    Image.fromarray(np.arange(400, dtype=np.uint16).reshape(20, 20)).save(path)
    assert [(f.label, f.name) for f in read_annotations(path)] == [
        (None, str(n)) for n in range(1, 400)
    ]


def test_downsampled_mask_is_scaled_to_the_image(tmp_path):
    Image.fromarray(LABELS).save(path := tmp_path / "mask.png")
    assert read_annotations(path, np.zeros((160, 240), np.uint8))[0].region.box == (40, 80, 40, 40)
    assert len(read_annotations(path, np.zeros((163, 238), np.uint8))) == 3
    with pytest.raises(cbir.CbirError, match="does not fit"):
        read_annotations(path, np.zeros((60, 40), np.uint8))


@pytest.mark.parametrize(
    ("pixels", "options", "message"),
    [
        (np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8), {}, "not a label mask"),
        (LABELS / 10, {}, "not a label mask"),
        (LABELS, {"compression": "jpeg"}, "JPEG"),
        (np.stack([LABELS] * 5), {}, "one plane"),
    ],
)
def test_image_that_is_not_a_mask_is_refused(tmp_path, pixels, options, message):
    tifffile.imwrite(path := tmp_path / "image.tif", pixels, **options)
    with pytest.raises(cbir.CbirError, match=message):
        read_annotations(path)


def test_pyramid_is_built_from_one_pass_over_level_0(tmp_path):
    labels = (
        np.random.default_rng(0).integers(0, 3, (61, 113), np.uint8).repeat(37, 0).repeat(37, 1)
    )
    read_counts, path = np.zeros_like(labels), tmp_path / "mask.ome.tif"

    def read_labels(box, shape):
        block = np.s_[box[0] : box[0] + shape[0], box[1] : box[1] + shape[1]]
        read_counts[block] += 1
        return labels[block]

    write_label_mask(path, read_labels, labels.shape, {1: ("a", None), 2: ("b", (1, 2, 3))}, 0.25)
    assert (read_counts == 1).all()
    for level, downsample in enumerate([1, 4, 16]):
        padded = np.pad(labels, [(0, -size % downsample) for size in labels.shape], "edge")
        expected = padded[downsample // 2 :: downsample, downsample // 2 :: downsample]
        np.testing.assert_array_equal(tifffile.imread(path, level=level), expected)
    source, classes = label_mask_reader.open_label_mask(path)
    with source:
        assert (source.mpp, classes) == (0.25, {1: ("a", None), 2: ("b", (1, 2, 3))})
        np.testing.assert_array_equal(
            source.levels[0][2000:, 4000:].squeeze(), labels[2000:, 4000:]
        )
    path.unlink()
    stop = Event()
    with pytest.raises(CancelledError):
        write_label_mask(
            path, read_labels, labels.shape, {}, progress=lambda *_: stop.set(), stop=stop
        )
    assert not list(tmp_path.iterdir())


def test_writing_needs_the_image_shape(tmp_path):
    with pytest.raises(cbir.CbirError, match="Pass image"):
        write_annotations(tmp_path / "mask.tif", [])
