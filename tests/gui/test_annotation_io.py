import json

import numpy as np
import pytest
import shapely
import tifffile
from gui_driver import wait_until, wait_until_idle
from napari.layers import Shapes
from synthetic_textures import generate_texture_mosaic

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations.annotation import Feature
from napari_runlength_cbir.annotations.formats.registry import read_annotations, write_annotations
from napari_runlength_cbir.gui.layers.annotation_io import get_reader, write_imagescope_layer

pytestmark = pytest.mark.usefixtures("plugins")

PLUGIN = "napari-runlength-cbir"
IMAGE = np.zeros((200, 300), np.uint8)
RING = shapely.box(100, 20, 160, 80) - shapely.box(120, 40, 140, 60)
FEATURES = [
    Feature(cbir.Region.from_geometry(RING), "tumour", color=(200, 0, 0)),
    Feature(cbir.Region.from_box((100, 10, 30, 40)), "stroma", color=(0, 0, 200)),
]


def summarize_file(path):
    return {(f.label, f.region.box, round(f.region.area)) for f in read_annotations(path)}


@pytest.mark.parametrize("name", ["a.geojson", "a.geojson.gz", "a.xml", "a.mask.ome.tif"])
def test_file_opens_aligned_with_the_image_and_saves_equal(viewer, tmp_path, name):
    image = viewer.add_image(IMAGE, scale=(0.5, 0.5), translate=(7, 9), units=("um", "um"))
    write_annotations(path := tmp_path / name, FEATURES, IMAGE)
    (layer,) = viewer.open(path, plugin=PLUGIN)
    np.testing.assert_allclose(layer.data_to_world((30, 110)), image.data_to_world((30, 110)))
    assert layer.data[0][30, 110] and not layer.data[0][50, 130]
    assert {"tumour", "stroma"} < set(layer.features["class"])
    assert layer.save(str(copy := tmp_path / f"copy-{name}"))
    assert summarize_file(copy) == summarize_file(path) and len(summarize_file(copy)) == 2


def test_dropped_file_opens_without_an_image(viewer, tmp_path):
    write_annotations(path := tmp_path / "a.geojson", FEATURES)
    (layer,) = viewer.open(path, plugin=None)  # as a drop does
    assert layer.data[0][129, 49] and layer.name == "a.geojson"


def test_other_json_and_xml_files_are_not_claimed(tmp_path):
    for name, text in {"a.json": json.dumps({"zarr_format": 3}), "a.xml": "<OME/>"}.items():
        (tmp_path / name).write_text(text)
        assert get_reader(str(tmp_path / name)) is None


def test_shapes_are_saved_in_image_pixels_with_their_classes(viewer, tmp_path):
    viewer.add_image(IMAGE, scale=(2, 2), translate=(1, 1))
    layer = viewer.add_shapes(
        [[[20, 40], [60, 100]], [[0, 0], [0, 80], [40, 80], [40, 0]], [[2, 2], [2, 22]]],
        shape_type=["rectangle", "ellipse", "line"],
        features={"label": ["tumour", "stroma", None]},
    )
    layer.selected_data = {0}
    layer.save(str(path := tmp_path / "shapes.geojson"))
    assert summarize_file(path) == {
        ("tumour", (10, 20, 20, 30), 600),
        ("stroma", (0, 0, 20, 40), round(np.pi * 200)),
        (None, (1, 1, 1, 10), 0),
    }


def test_points_and_labels_of_the_displayed_plane_are_saved(viewer, tmp_path):
    viewer.add_image(np.zeros((3, 40, 60), np.uint8))
    labels = np.zeros((3, 40, 60), np.uint8)
    labels[0], labels[1, 5:15, 20:50] = 9, 4
    points = viewer.add_points([[0, 1, 1], [1, 7, 8]], features={"class": ["a", "b"]})
    layer = viewer.add_labels(labels)
    viewer.dims.set_point(0, 1)
    points.save(str(path := tmp_path / "points.xml"))
    assert [(f.label, f.region.geometry.wkt) for f in read_annotations(path)] == [
        ("b", "POINT (8.5 7.5)")
    ]
    layer.save(str(path := tmp_path / "labels.mask.ome.tif"))
    np.testing.assert_array_equal(tifffile.imread(path), labels[1])


def test_layer_outside_a_viewer_is_saved_in_its_own_coordinates(tmp_path):
    layer = Shapes([[[-0.5, -0.5], [9.5, 19.5]]], features={"label": ["tumour"]})
    write_imagescope_layer(str(path := tmp_path / "a.xml"), *layer.as_layer_data_tuple()[:2])
    assert summarize_file(path) == {("tumour", (0, 0, 10, 20), 200)}
    assert "NegativeROA" in path.read_text()


def test_opened_file_is_imported_and_the_workspace_layers_are_saved(viewer, dock, tmp_path):
    tab = dock["Annotate"]
    viewer.add_image(generate_texture_mosaic([[8, 2, 2], [8, 8, 2]], 100)[0])
    wait_until_idle(dock)
    write_annotations(path := tmp_path / "a.geojson", FEATURES)
    viewer.open(path, plugin=None)
    wait_until(lambda: "Prediction" in viewer.layers)
    wait_until_idle(dock)
    assert len(tab.workspace.annotation.annotations) == 2 and "a.geojson" not in viewer.layers
    viewer.layers["Annotations"].save(str(copy := tmp_path / "copy.geojson"))
    assert summarize_file(copy) == summarize_file(path)
    for name in "prediction.geojson", "prediction.mask.ome.tif":
        viewer.layers["Prediction"].save(str(tmp_path / name))
        features = read_annotations(tmp_path / name)
        assert {feature.label for feature in features} == {"tumour", "stroma"}
        assert sum(feature.region.area for feature in features) == pytest.approx(200 * 300)
    for name, expected in {
        "Annotations": tab.workspace.annotation.annotations.snapshot.rasterize((0, 0, 200, 300)),
        "Prediction": tab.workspace.segmentation.segmentation.labels[:],
    }.items():
        with pytest.warns(UserWarning, match="multiscale"):  # from napari's own TIFF writer
            viewer.layers[name].save(str(tmp_path / "plain.tif"), plugin="napari")
        np.testing.assert_array_equal(tifffile.imread(tmp_path / "plain.tif"), expected)
