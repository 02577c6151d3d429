from threading import Event

import numpy as np
import pytest
import shapely
from scipy import ndimage
from synthetic_segments import draw_strokes, make_disc_image
from synthetic_slides import paste_on_background, write_slide

import napari_runlength_cbir as cbir
from napari_runlength_cbir import SegmentationSession, concurrency, segment_image
from napari_runlength_cbir.annotations.model import AnnotationSet
from napari_runlength_cbir.errors import CancelledError
from napari_runlength_cbir.segmentation import cell_grid, feature_map
from napari_runlength_cbir.segmentation.pooling import pool_cells

IMAGE, TRUTH = make_disc_image()
STROKES = draw_strokes(TRUTH.shape)


def annotate_box(label, *box):
    return cbir.Annotation(cbir.Region.from_box(box), label)


@pytest.fixture(scope="module")
def large_result():
    image, truth = make_disc_image((701, 1103))
    return segment_image(image, draw_strokes(truth.shape), resolution=2), image, truth


def test_texture_alone_separates_classes_and_strokes_keep_their_values():
    strokes = draw_strokes(TRUTH.shape, (7, 300), np.int32)
    strokes[10, 10] = 300
    expected = strokes.copy()
    result = segment_image(IMAGE, strokes)
    strokes[:] = 0
    labels = np.asarray(result.labels)
    assert (labels == np.array([0, 7, 300])[TRUTH]).mean() > 0.93
    np.testing.assert_array_equal(labels[expected > 0], expected[expected > 0])
    confidence = result.confidence[:]
    assert confidence.min() >= 0 and confidence.max() == 1
    is_correct = (labels == 7) == (TRUTH == 1)
    assert confidence[is_correct].mean() > 1.5 * confidence[~is_correct].mean()


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image[..., 0],
        lambda image: image[..., 0].astype(np.uint16) * 16,
        lambda image: image.astype(np.float32) * 1e-9,
        lambda image: np.dstack([image, 0 * image[..., :2]]).astype(np.uint16),
        lambda image: cbir.ImageSource.from_array(
            image[..., 0] * np.int16(8) - 1500, kind="Hounsfield"
        ),
    ],
    ids=["grey", "16-bit", "float", "fluorescence", "ct"],
)
def test_every_kind_of_pixel_is_segmented(convert):
    assert (segment_image(convert(IMAGE), STROKES).labels[:] == TRUTH).mean() > 0.9


def test_nan_pixels_are_background():
    image = IMAGE.astype(np.float32)
    image[:20, 60:120] = np.nan
    labels = segment_image(image, STROKES).labels[:]
    np.testing.assert_array_equal(labels == 0, np.isnan(image[..., 0]))


@pytest.mark.parametrize("shape", [(1, 2), (5, 3), (9, 700)])
def test_tiny_and_constant_images_are_labelled_whole(shape):
    strokes = np.zeros(shape, np.uint8)
    strokes[0, 0], strokes[-1, -1] = 1, 2
    labels = segment_image(np.full((*shape, 3), 99, np.uint8), strokes).labels[:]
    assert labels.shape == shape and labels.all() and (labels[0, 0], labels[-1, -1]) == (1, 2)


def test_borders_follow_a_colour_edge_to_the_pixel():
    image = np.array([(0, 0, 0), (200, 120, 160), (90, 60, 150)], np.uint8)[TRUTH]
    errors = segment_image(image, STROKES).labels[:] != TRUTH
    is_border = ndimage.morphological_gradient(TRUTH, 3) > 0
    assert not errors[~is_border].any()


def test_255_classes_are_told_apart():
    truth = np.arange(1, 256, dtype=np.uint8).reshape(15, 17).repeat(32, 0).repeat(32, 1)
    colors = 20 + 35 * np.argwhere(np.ones((7, 7, 7)))[np.random.default_rng(0).permutation(343)]
    strokes = np.zeros_like(truth)
    strokes[16::32] = truth[16::32]
    result = segment_image(colors[truth].astype(np.uint8), strokes)
    assert len(result.classes) == 255
    assert (result.labels[:] == truth).mean() > 0.8


def test_thin_stroke_counts_as_much_as_a_large_polygon():
    annotations = [
        annotate_box("outside", 0, 0, 200, 95),
        cbir.Annotation(
            cbir.Region.from_geometry(shapely.LineString([(140, 100), (250, 100)])), "disc"
        ),
    ]
    result = segment_image(IMAGE, annotations)
    assert [segment_class.name for segment_class in result.classes] == ["outside", "disc"]
    assert (result.labels[:] == TRUTH).mean() > 0.9


def test_views_are_samples_of_one_result(large_result):
    result, _, truth = large_result
    labels = result.labels[:]
    assert (labels == truth).mean() > 0.97
    np.testing.assert_array_equal(result.labels[301:650, 499:530], labels[301:650, 499:530])
    np.testing.assert_array_equal(result.label_pyramid[1][:], labels[1::2, 1::2])
    np.testing.assert_array_equal(
        result.read_labels((0, 0, 700, 1099), (100, 157)), labels[3::7, 3::7][:, :157]
    )
    np.testing.assert_array_equal(result.read_labels((-5, -5, 711, 1113)), np.pad(labels, 5))
    assert sum(box[2] * box[3] for box in result.list_blocks()) == labels.size
    assert result.list_blocks((600, 1050, 10, 10)) == [(512, 1024, 189, 79)]


def test_thread_count_does_not_change_the_result(large_result, monkeypatch):
    result, image, truth = large_result
    monkeypatch.setattr(concurrency, "_THREAD_NAME_PREFIX", "")  # Every job then runs inline.
    serial = segment_image(image, draw_strokes(truth.shape), resolution=2)
    np.testing.assert_array_equal(serial.confidence[:], result.confidence[:])


def test_tiles_have_no_seams(large_result, monkeypatch):
    source = large_result[0].source

    def compute_context(encoder=None, statistics=None):
        grid = cell_grid.CellGrid(source, 8, cell_grid.TissueMap())
        sample = feature_map.ImageSample(grid)
        statistics = statistics or sample.statistics
        encoder = encoder or feature_map.fit_encoder(sample.normalize_patches(statistics))[0]
        features = feature_map.FeatureMap(sample, 1, statistics, encoder)
        return features.get_context_tile((0, 0)).values, encoder, statistics

    tiled, *model = compute_context()
    monkeypatch.setattr(cell_grid, "TILE_CELLS", 256)
    whole = compute_context(*model)[0]
    np.testing.assert_allclose(tiled, whole[:70, :70], atol=2e-3)
    classifier = large_result[0]._classifier.classifier
    tile_scores = classifier.compute_tile_scores(whole[20:90, 30:100], (17, 27))
    whole_scores = classifier.compute_tile_scores(whole, (-3, -3))
    np.testing.assert_allclose(tile_scores, whole_scores[20:86, 30:96], atol=2e-3)


@pytest.mark.parametrize(("sigma", "radius"), [(0.0, 0), (1.1, 2), (4.0, 12)])
def test_pooling_matches_a_normalized_gaussian_filter(sigma, radius):
    values = np.random.default_rng(0).random((30, 41, 2), np.float32)
    weighted, weights = (
        ndimage.gaussian_filter(array, sigma, mode="constant", radius=radius, axes=(0, 1))
        for array in (values, np.ones_like(values))
    )
    expected = np.pad(weighted / weights, ((3, 0), (0, 2), (0, 0)), mode="edge")[:23, 5:]
    pool_cells(
        values, range(-3, 20), range(5, 43), sigma, radius, actual := np.empty_like(expected)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_cached_examples_follow_every_edit():
    image = np.tile(IMAGE, (3, 2, 1))
    session, annotations = SegmentationSession(image), AnnotationSet(image.shape[:2])
    first, second, third = (annotations.classes.add(name) for name in "abc")
    annotations.paint_stroke([(40, 40), (560, 40)], 2, second)
    annotations.paint_stroke([(100, 140), (100, 550)], 2, third)
    for edit in (
        lambda: None,
        lambda: annotations.paint_stroke([(20, 100), (20, 200)], 2, first),
        lambda: annotations.erase_stroke([(100, 400), (100, 560)], 8),
        annotations.undo,
        lambda: annotations.classes.merge(first, third),
    ):
        edit()
        actual = session.train(annotations, resolution=1).confidence[::7, ::7]
        expected = segment_image(image, annotations, resolution=1).confidence[::7, ::7]
        np.testing.assert_array_equal(actual, expected)


def test_slide_background_is_unlabelled_unless_annotated(tmp_path):
    path = write_slide(tmp_path / "a.svs", paste_on_background(IMAGE, (2048, 2048), (400, 400)))
    annotations = [annotate_box("a", 420, 420, 160, 50), annotate_box("b", 480, 550, 40, 90)]
    session = SegmentationSession(path)
    result = session.train(annotations)
    assert result.labels[420:580, 420:680].all() and not result.labels[700:].any()
    assert len(result.list_blocks()) == 4
    assert result.measure_areas()[1].area_mm2 == pytest.approx((TRUTH == 2).sum() / 4e6, rel=0.25)
    result = session.train([*annotations, annotate_box("glass", 900, 100, 20, 100)])
    assert (result.labels[700:] == 3).mean() > 0.99
    assert result.measure_areas()[2].tissue_fraction < 0.15


def test_session_retrains_without_reading_pixels_and_ignores_predictions(monkeypatch):
    session, annotations = SegmentationSession(IMAGE), AnnotationSet(TRUTH.shape)
    for name, points in {"a": [(40, 40), (160, 40)], "b": [(100, 140), (100, 250)]}.items():
        annotations.paint_stroke(points, 2, annotations.classes.add(name))
    first = session.train(annotations)
    annotations.accept_prediction(first.to_annotations())
    monkeypatch.setattr(cbir.ImageSource, "read_patch", None)
    np.testing.assert_array_equal(session.train(annotations).labels[:], first.labels[:])
    annotations.paint_stroke([(10, 200), (10, 290)], 2, annotations.classes.add("c"))
    assert (session.train(annotations).labels[4:8, 210:280] == 3).all()


def test_whole_slide_pass_does_not_evict_the_strokes_or_the_view(monkeypatch):
    monkeypatch.setattr(feature_map, "_CONTEXT_CACHE_BYTES", 1)
    session, view = SegmentationSession(np.tile(IMAGE, (4, 3, 1))), (600, 600, 100, 100)
    annotations = [annotate_box("a", 20, 20, 160, 50), annotate_box("b", 80, 150, 40, 90)]
    result = session.train(annotations, resolution=1)
    result.retain_features(view)
    expected = result.labels[:][600:700, 600:700]
    monkeypatch.setattr(feature_map._ContextPooler, "_pool_features", None)
    result = session.train(annotations, resolution=1)
    np.testing.assert_array_equal(result.read_labels(view), expected)
    with pytest.raises(TypeError):  # Any other tile is computed again.
        result.read_labels((300, 300, 100, 100))


def test_class_that_is_painted_over_is_dropped():
    annotations = AnnotationSet(TRUTH.shape)
    for name, radius, x in [("mistake", 2, 40), ("a", 9, 40), ("b", 2, 200)]:
        annotations.paint_stroke([(60, x), (140, x)], radius, annotations.classes.add(name))
    for result in (
        segment_image(IMAGE, annotations),
        cbir.train_segmenter([(IMAGE, annotations)]).segment(IMAGE),
    ):
        assert [segment_class.name for segment_class in result.classes] == ["a", "b"]
        assert (result.labels[:] == TRUTH + 1).mean() > 0.9


def test_next_stroke_is_suggested_on_unannotated_texture():
    image = IMAGE.copy()
    image[:70, 220:] = np.random.default_rng(0).integers(90, 150, (70, 80, 3))
    points = segment_image(image, STROKES).suggest_strokes(3)
    assert points[0][0] < 75 and points[0][1] > 215
    assert len(set(points)) == 3 and not any(STROKES[point] for point in points)


def test_resolution_follows_pixel_size_and_strokes_unless_given():
    assert segment_image(IMAGE, STROKES, mpp=0.5).downsample == 2
    assert segment_image(IMAGE, STROKES, mpp=2).downsample == 1
    assert segment_image(IMAGE, STROKES, mpp=0.5, resolution=2).downsample == 4
    dots = np.zeros_like(STROKES)
    dots[100:104, 40:44], dots[100:104, 200:204] = 1, 2
    assert segment_image(IMAGE, dots, mpp=0.5).downsample == 1


@pytest.mark.parametrize(
    ("strokes", "options", "message"),
    [
        (0 * STROKES, {}, "no strokes"),
        ([], {}, "no strokes"),
        (STROKES > 0, {}, "Only one class"),
        ([annotate_box("a", 900, 0, 9, 9), annotate_box("b", 0, 900, 9, 9)], {}, "outside"),
        (STROKES.T, {}, r"shape \(200, 300\)"),
        (STROKES / 2, {}, "integer"),
        (-STROKES.astype(int), {}, ">= 0"),
        (np.arange(60_000).reshape(200, 300), {}, "classes"),
        ("strokes.png", {}, "must be Annotation"),
        (STROKES, {"resolution": 0}, "resolution"),
        (STROKES, {"texture_scale": 9}, "texture_scale"),
        (STROKES, {"stop": 3}, "stop"),
    ],
)
def test_invalid_input_names_the_cause(strokes, options, message):
    with pytest.raises(cbir.CbirError, match=message):
        segment_image(IMAGE, strokes, **options)


def test_stop_cancels_reading(large_result):
    (stop := Event()).set()
    with pytest.raises(CancelledError):
        large_result[0].measure_areas(stop=stop)
