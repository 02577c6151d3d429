import json
from itertools import groupby

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from scipy import ndimage
from synthetic_segments import draw_strokes, make_disc_image

import napari_runlength_cbir as cbir
from napari_runlength_cbir import measure_mask, segment_image
from napari_runlength_cbir.segmentation import measurements, outlines
from napari_runlength_cbir.segmentation.interpolation import compute_taps, interpolate_mask
from napari_runlength_cbir.segmentation.mask_files import read_mask_regions
from napari_runlength_cbir.segmentation.strokes import SegmentClass
from napari_runlength_cbir.segmentation.texture_kernels import encode_column_runs


@pytest.fixture(scope="module")
def result():
    image, truth = make_disc_image()
    strokes = draw_strokes(truth.shape, (3, 9))
    strokes[180:184, 20:24], strokes[170:190, 280:284] = 9, 5
    return segment_image(image, strokes, mpp=0.5)


def assert_areas_match(rows, labels):
    for row in rows:
        is_member = labels == row.value
        assert (row.pixel_count, row.component_count) == (
            is_member.sum(),
            ndimage.label(is_member)[1],
        )
        assert row.tissue_fraction == pytest.approx(is_member.sum() / np.count_nonzero(labels))
    assert sum(row.pixel_count for row in rows) == np.count_nonzero(labels)


@pytest.mark.parametrize("block_shape", [(1, 1), (7, 5), (16, 100), (100, 100)])
def test_components_match_scipy_for_any_block_size(tmp_path, monkeypatch, block_shape):
    monkeypatch.setattr(measurements, "_BLOCK_SHAPE", block_shape)
    values = np.array([0, 4, 4, 4, 4, 1000], np.uint16)
    labels = np.random.default_rng(0).choice(values, (33, 41))
    Image.fromarray(labels).save(tmp_path / "mask.png")
    assert_areas_match(measure_mask(tmp_path / "mask.png"), labels)


def test_areas_match_the_labels_inside_any_region(result):
    labels, rows = result.labels[:], result.measure_areas()
    assert_areas_match(rows, labels)
    assert rows[0].area_mm2 == pytest.approx(rows[0].pixel_count * 0.25e-6)
    region = np.tri(*labels.shape, 60, bool)
    assert_areas_match(result.measure_areas(region), labels * region)
    assert_areas_match(result.measure_areas((150, -20, 500, 200)), labels[150:, :180])
    for estimate, row in zip(result.estimate_areas(), rows, strict=True):
        assert estimate.tissue_fraction == pytest.approx(row.tissue_fraction, abs=0.03)
    with pytest.raises(cbir.CbirError, match="outside"):
        result.measure_areas((900, 0, 5, 5))


@pytest.mark.parametrize("max_pixels", [10**6, 5000])
def test_outlines_tile_the_image(result, monkeypatch, max_pixels):
    monkeypatch.setattr(outlines, "MAX_OUTLINE_PIXELS", max_pixels)
    features = result.to_annotations()
    polygons = [annotation.region.geometry for annotation in features]
    assert shapely.area(polygons).sum() == pytest.approx(200 * 300)
    assert shapely.union_all(polygons).equals(shapely.box(0, 0, 300, 200))
    labels = np.zeros((200, 300), int)
    for annotation in features:
        labels[annotation.region.to_mask((0, 0, 200, 300), (200, 300))] = int(annotation.label)
    assert (labels == result.labels[:]).mean() > 0.975
    assert {annotation.label for annotation in result.to_annotations([9], (0, 0, 100, 200))} == {
        "9"
    }


def test_mask_file_holds_the_labels_and_the_class_table(result, tmp_path):
    result.save_mask(path := tmp_path / "a.ome.tif")
    np.testing.assert_array_equal(tifffile.imread(path), result.labels[:])
    assert measure_mask(path) == result.measure_areas()
    with pytest.raises(cbir.CbirError, match="exists"):
        result.save_mask(path)
    result.save_outlines(tmp_path / "a.geojson")
    colors = {
        annotation.label: annotation.color
        for annotation in cbir.read_geojson(tmp_path / "a.geojson")
    }
    assert colors == {segment_class.name: segment_class.color for segment_class in result.classes}


def test_run_codes_match_groupby():
    tones = np.random.default_rng(0).choice(np.uint8([0, 1, 3]), (300, 9), p=[0.8, 0.1, 0.1])
    for column, actual in zip(tones.T, encode_column_runs(tones).T, strict=True):
        runs = [list(run) for _, run in groupby(column)]
        expected = [4 * tone + np.digitize(len(run), [2, 4, 7]) for run in runs for tone in run]
        np.testing.assert_array_equal(actual, expected)


def test_interpolation_matches_scipy():
    rng = np.random.default_rng(0)
    mask, coordinates = rng.random((9, 9)) > 0.5, np.sort(rng.uniform(4, 68, 50))
    taps = compute_taps(coordinates, 8, 0)
    points = np.meshgrid(coordinates / 8 - 0.5, coordinates / 8 - 0.5, indexing="ij")
    expected = ndimage.map_coordinates(mask.astype(float), points, order=1) > 0.5
    np.testing.assert_array_equal(interpolate_mask(mask, (taps, taps)), expected)


def test_subsampled_outlines_preserve_the_area_of_small_components(monkeypatch):
    monkeypatch.setattr(outlines, "MAX_OUTLINE_PIXELS", 200**2)
    is_seed = np.random.default_rng(0).random((1600, 1600)) < 2e-4
    is_disc = ndimage.distance_transform_edt(~is_seed) < 8
    tracer = outlines.OutlineTracer(box := (0, 0, 1600, 1600))
    tracer.add_block(box, is_disc.view(np.uint8))
    features = tracer.trace_outlines([SegmentClass(1, "disc", (0, 0, 0))])
    assert sum(f.region.area for f in features) == pytest.approx(is_disc.sum(), rel=0.02)


@pytest.mark.parametrize("name", ["mask.ome.tif", "mask.png"])
def test_mask_keeps_the_origin_of_qupath_coordinates(tmp_path, name):
    image, truth = make_disc_image()
    source = cbir.ImageSource.from_array(image).replace(scan_origin=(30, 70))
    cbir.segment_image(source, draw_strokes(truth.shape)).save_mask(tmp_path / name)
    ring = [[0, 0], [20, 0], [20, 10], [0, 10], [0, 0]]
    (path := tmp_path / "a.geojson").write_text(
        json.dumps({"type": "Polygon", "coordinates": [ring]})
    )
    (region,) = read_mask_regions(path, tmp_path / name)
    assert region.geometry.bounds == (70, 30, 90, 40)
