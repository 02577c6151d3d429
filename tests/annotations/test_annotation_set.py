import numpy as np
import pytest
import shapely

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations.annotation import Feature
from napari_runlength_cbir.annotations.classes import ClassList
from napari_runlength_cbir.annotations.measurements import measure_class_areas
from napari_runlength_cbir.annotations.model import AnnotationSet

SHAPE = (100, 120)


@pytest.fixture
def annotations():
    annotation_set = AnnotationSet(SHAPE)
    for name in ("tumour", "stroma", "fat"):
        annotation_set.classes.add(name)
    return annotation_set


def render_labels(annotations, **options):
    return annotations.snapshot.rasterize((0, 0, *SHAPE), **options)


def create_box_feature(box, label, **attributes):
    return Feature(cbir.Region.from_box(box), label, **attributes)


def compute_segment_distance(start, end):
    """Return the distance of each pixel centre from a segment, without shapely."""
    offsets, direction = np.moveaxis(np.indices(SHAPE), 0, -1) + 0.5 - start, end - start
    fraction = (offsets @ direction / (direction @ direction)).clip(0, 1)
    return np.linalg.norm(offsets - fraction[..., None] * direction, axis=-1)


def test_brush_and_eraser_match_raster_painting(annotations):
    rng = np.random.default_rng(0)
    expected, is_certain = np.zeros(SHAPE, np.uint8), np.ones(SHAPE, bool)
    for _ in range(40):
        points, radius, value = rng.uniform(-10, 125, (2, 2)), rng.uniform(1, 9), rng.integers(4)
        if value:
            annotations.paint_stroke(points, radius, value)
        else:
            annotations.erase_stroke(points, radius)
        distance = compute_segment_distance(*points)
        expected[distance < radius] = value
        is_certain &= abs(distance - radius) > 0.02
    np.testing.assert_array_equal(render_labels(annotations)[is_certain], expected[is_certain])
    exported = AnnotationSet(SHAPE, annotations.classes)
    exported.add_annotations(annotations.snapshot.to_annotations())
    np.testing.assert_array_equal(render_labels(exported), render_labels(annotations))
    counts = np.bincount(render_labels(annotations).ravel())
    assert measure_class_areas(annotations.snapshot) == {
        value: counts[value] for value in (1, 2, 3)
    }


def test_every_edit_is_undone_and_redone(annotations):
    def edit_classes(method, *arguments, **options):
        with annotations.transaction(method):
            getattr(annotations.classes, method)(*arguments, **options)

    def get_state():
        objects = [(obj.id, obj.geometry.wkb, obj.predicted) for obj in annotations]
        return objects, list(annotations.classes), render_labels(annotations).tobytes()

    edits = [
        lambda: annotations.paint_stroke([(10, 10), (60, 80)], 6, "tumour"),
        lambda: annotations.add_outline([(0, 0), (0, 50), (50, 50)], "stroma"),
        lambda: annotations.add_point((70.5, 70.5), "fat"),
        lambda: annotations.erase_stroke([(0, 30), (99, 30)], 3),
        lambda: annotations.add_annotations(create_box_feature((80, 80, 9, 9), "vessel")),
        lambda: annotations.accept_prediction([create_box_feature((0, 0, *SHAPE), "fat")]),
        lambda: annotations.update_object(next(iter(annotations)).id, cls="vessel"),
        lambda: annotations.remove_objects([list(annotations)[-1].id]),
        lambda: edit_classes("update", "fat", name="adipose", color=(1, 2, 3), key="1"),
        lambda: edit_classes("merge", "stroma", "tumour"),
        lambda: edit_classes("delete", "tumour"),
        lambda: edit_classes("add", "tumour"),
    ]
    states = [get_state()]
    for edit in edits:
        edit()
        states.append(get_state())
        assert states[-1] != states[-2]
    for state in reversed(states[:-1]):
        annotations.undo()
        assert get_state() == state
    assert not annotations.can_undo
    for state in states[1:]:
        annotations.redo()
        assert get_state() == state
    assert not annotations.can_redo


def test_transaction_emits_once_and_reverts_on_error(annotations):
    changes = []
    annotations.changed.connect(changes.append)
    with annotations.transaction("Two strokes"):
        annotations.paint_stroke((20, 30), 5, 1)
        annotations.paint_stroke((40, 30), 5, 2)
    assert [change.box for change in changes] == [(15, 25, 30, 10)]
    assert annotations.undo_description == "Two strokes"
    expected = render_labels(annotations)
    with pytest.raises(cbir.CbirError, match="no class"), annotations.transaction("Invalid"):
        annotations.classes.add("vessel")
        annotations.erase_stroke((20, 30), 9)
        annotations.paint_stroke((20, 30), 5, "unknown")
    np.testing.assert_array_equal(render_labels(annotations), expected)
    assert "vessel" not in annotations.classes
    assert not any(change.added or change.removed for change in changes[1:])


def test_snapshot_ignores_later_edits(annotations):
    annotations.paint_stroke((20, 30), 5, 1)
    snapshot = annotations.snapshot
    annotations.erase_stroke((20, 30), 9)
    annotations.classes.delete(1)
    assert snapshot.rasterize((20, 30, 1, 1)).item() == 1 and snapshot.count_objects() == {1: 1}
    assert snapshot.find_object_at((20, 36), tolerance=2) and not snapshot.find_object_at((20, 36))


def test_accepted_prediction_never_covers_drawn_objects(annotations):
    annotations.paint_stroke([(50, 0), (50, 119)], 4, "tumour")
    drawn = render_labels(annotations)
    annotations.accept_prediction([create_box_feature((0, 0, *SHAPE), "stroma")])
    np.testing.assert_array_equal(render_labels(annotations), np.where(drawn, 1, 2))
    np.testing.assert_array_equal(render_labels(annotations, predicted=False), drawn)
    features = annotations.snapshot.to_annotations()
    assert {(feature.label, feature.predicted) for feature in features} == {
        ("tumour", False),
        ("stroma", True),
    }
    assert sum(feature.region.area for feature in features) == pytest.approx(100 * 120)
    annotations.update_object(next(iter(annotations)).id, cls="fat")
    np.testing.assert_array_equal(
        render_labels(annotations, predicted=False), np.where(drawn, 1, 3)
    )


def test_accepting_replaces_earlier_predictions_in_its_scope(annotations):
    annotations.accept_prediction([create_box_feature((0, 0, *SHAPE), "stroma")])
    halves = [
        create_box_feature((0, 0, 50, 120), "fat"),
        create_box_feature((50, 0, 50, 120), "tumour"),
    ]
    expected = np.full(SHAPE, 2)
    annotations.accept_prediction(halves, region=cbir.Region.from_box((40, 0, 20, 10)))
    expected[40:50, :10], expected[50:60, :10] = 3, 1
    np.testing.assert_array_equal(render_labels(annotations), expected)
    annotations.accept_prediction(halves, classes=["fat"])
    expected[:50] = 3
    np.testing.assert_array_equal(render_labels(annotations), expected)
    assert sum(obj.geometry.area for obj in annotations) == 100 * 120
    annotations.accept_prediction(halves)
    assert len(annotations) == 2


def test_export_follows_the_order_of_separately_added_predictions(annotations):
    for box, label in ((0, 0, 20, 20), "fat"), ((10, 10, 50, 50), "stroma"):
        annotations.add_annotations(create_box_feature(box, label, predicted=True))
    assert [feature.region.area for feature in annotations.snapshot.to_annotations()] == [300, 2500]


def test_import_keeps_nested_objects_visible_and_skips_duplicates(annotations):
    cell, tumour = (
        create_box_feature((9, 9, 4, 4), None),
        create_box_feature((0, 0, 50, 50), "tumour"),
    )
    annotations.add_annotations([cell, tumour])
    assert render_labels(annotations)[10, 10] == annotations.classes["Unclassified"].value
    assert [feature.region.area for feature in annotations.snapshot.to_annotations()] == [2500, 16]
    annotations.paint_stroke([(40, 40), (70, 70)], 3, "fat")
    annotations.paint_stroke([(70, 40), (40, 70)], 3, "fat")
    exported = annotations.snapshot.to_annotations()
    assert [feature.label for feature in exported] == ["tumour", None, "fat"]
    assert annotations.add_annotations([*exported, tumour]) == []
    assert len(annotations.add_annotations(create_box_feature((0, 0, 50, 50), "fat"))) == 1


def test_eraser_ignores_hidden_classes_and_cuts_lines_and_points(annotations):
    line = cbir.Region.from_geometry(shapely.LineString([(0, 20), (100, 20)]))
    annotations.add_annotations(
        [Feature(line, "fat"), create_box_feature((0, 0, 40, 40), "stroma")]
    )
    annotations.add_point((20, 20), "tumour")
    annotations.classes.update("stroma", visible=False)
    annotations.erase_stroke((20, 20), 5)
    assert [obj.geometry.length for obj in annotations] == [160, 90]


def test_class_edits_apply_to_every_set_that_shares_the_list(annotations):
    other = AnnotationSet(SHAPE, annotations.classes)
    other.paint_stroke((5, 5), 3, "stroma")
    boxes = []
    other.changed.connect(lambda change: boxes.append(change.box))
    with annotations.transaction("Merge"):
        annotations.classes.merge("stroma", "fat")
    assert render_labels(other).max() == 3 and boxes == [None]
    annotations.undo()
    assert render_labels(other).max() == 2
    with annotations.transaction("Add"):
        annotations.classes.add("vessel")
    other.paint_stroke((50, 50), 3, "vessel")
    annotations.undo()
    assert len(other) == 2


def test_undo_resolves_conflicts_with_later_class_edits(annotations):
    annotations.paint_stroke((5, 5), 3, "tumour")
    with annotations.transaction("Delete"):
        annotations.classes.delete("tumour")
    assert annotations.classes.add("tumour").value == 1 and len(annotations) == 0
    annotations.undo()
    restored = annotations.get_class(next(iter(annotations)))
    assert (restored.name, restored.value, restored.key) == ("tumour (2)", 4, None)


def test_classes_get_distinct_values_colors_and_keys():
    classes = ClassList()
    records = [classes.add(f"class {number}") for number in range(255)]
    assert (
        len({record.value for record in records})
        == len({record.color for record in records})
        == 255
    )
    assert [obj.key for obj in records[:10]] == [*"123456789", None]
    with pytest.raises(cbir.CbirError, match="Too many classes"):
        classes.add("one more")


def test_objects_are_clipped_to_the_image(annotations):
    assert annotations.paint_stroke((0, 0), 8, 1).box == (0, 0, 8, 8)
    assert annotations.paint_stroke((-50, 0), 8, 1) is None and len(annotations) == 1
    annotations.add_annotations(create_box_feature((-20, -20, 500, 500), "fat"))
    assert np.count_nonzero(annotations.snapshot.rasterize((-9, -9, 200, 200))) == 100 * 120


def test_areas_on_a_gigapixel_slide():
    annotations = AnnotationSet((100_000, 100_000))
    annotations.add_annotations(create_box_feature((5_000, 5_000, 60_000, 70_000), "tumour"))
    assert measure_class_areas(annotations.snapshot)[1] == pytest.approx(42e8, rel=1e-3)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda a: a.paint_stroke([], 3, 1), "points"),
        (lambda a: a.paint_stroke([(1, np.nan)], 3, 1), "points"),
        (lambda a: a.paint_stroke((1, 1), 0, 1), "radius"),
        (lambda a: a.paint_stroke((1, 1), 3, "vessel"), "no class 'vessel'"),
        (lambda a: a.add_outline([(0, 0), (1, 1), (2, 2)], 1), "enclose an area"),
        (lambda a: a.remove_objects([7]), "no annotation"),
        (lambda a: a.add_annotations([(0, 0, 5, 5)]), "not an annotation"),
        (lambda a: a.classes.add(" "), "class name"),
        (lambda a: a.classes.add(" fat "), "already a class"),
        (lambda a: [a.classes.add(name) for name in ("\xd6dem", "O\u0308dem")], "already a class"),
        (lambda a: a.classes.update("fat", color=(0.5, 0.5, 0.5)), "color"),
        (lambda a: a.classes.merge("fat", "fat"), "itself"),
    ],
)
def test_invalid_edit_is_rejected(annotations, edit, message):
    with pytest.raises(cbir.CbirError, match=message):
        edit(annotations)
    assert not annotations.can_undo
