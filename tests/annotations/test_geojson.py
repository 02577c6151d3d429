import gzip
import json
import zipfile

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations.annotation import Feature
from napari_runlength_cbir.annotations.formats import common, geojson

SQUARE = [[0, 0], [9, 0], [9, 9], [0, 9], [0, 0]]
RING = cbir.Region.from_geometry(shapely.box(100, 200, 160, 280) - shapely.box(110, 210, 120, 230))

coordinates = st.floats(0, 100_000, allow_subnormal=False)
points = st.tuples(coordinates, coordinates)
optional_texts = st.none() | st.text(min_size=1)


@st.composite
def generate_feature(draw):
    """Generate an outline that may cross itself, with discs cut out of it."""
    outline = shapely.Polygon(draw(st.lists(points, min_size=3, max_size=12)))
    geometry = cbir.Region.from_geometry(outline).geometry
    for x, y in draw(st.lists(points, max_size=4)):
        remainder = geometry - shapely.Point(x, y).buffer(3000, quad_segs=2)
        geometry = geometry if remainder.is_empty else remainder
    label, name, predicted = draw(optional_texts), draw(optional_texts), draw(st.booleans())
    return Feature(cbir.Region.from_geometry(geometry), label, name=name, predicted=predicted)


def create_image(**attributes):
    return cbir.ImageSource.from_array(np.zeros((8, 8), np.uint8)).replace(**attributes)


def read_content(tmp_path, content, image=None):
    (path := tmp_path / "in.geojson").write_text(json.dumps(content))
    return cbir.read_geojson(path, image)


def create_polygon_object(rings=(SQUARE,), **properties):
    geometry = {"type": "Polygon", "coordinates": rings}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


@given(st.lists(generate_feature(), max_size=4), st.tuples(*[st.integers(0, 9999)] * 2))
def test_round_trip(tmp_path, written, origin):
    path, source = tmp_path / "é.geojson", create_image(scan_origin=origin)
    cbir.write_geojson(path, written, source, overwrite=True)
    for old, new in zip(written, cbir.read_geojson(path, source), strict=True):
        assert (new.label, new.name, new.predicted) == (old.label, old.name, old.predicted)
        expected, actual = old.region.geometry, new.region.geometry
        assert (expected.buffer(0) ^ actual.buffer(0)).area <= 0.02 * expected.length + 1e-6
    for feature in json.loads(path.read_text())["features"]:
        assert shapely.from_geojson(json.dumps(feature["geometry"])).is_valid


def test_written_file_follows_qupath_conventions(tmp_path):
    annotations = [cbir.Annotation(RING, "tumour"), cbir.Annotation(RING)]
    image = create_image(scan_origin=(200, 90))
    cbir.write_geojson(path := tmp_path / "a.geojson", annotations, image)
    labelled, unlabelled = json.loads(path.read_text())["features"]
    shell, hole = labelled["geometry"]["coordinates"]
    assert shell[0] == shell[-1] and hole[0] == hole[-1]
    assert set(map(tuple, shell)) == {(10, 0), (70, 0), (70, 80), (10, 80)}
    assert set(map(tuple, hole)) == {(20, 10), (30, 10), (30, 30), (20, 30)}
    assert labelled["properties"]["classification"] == {"name": "tumour", "color": [0, 200, 60]}
    assert unlabelled["properties"] == {"objectType": "annotation"}


def test_real_export_survives_a_round_trip(data, tmp_path):
    original = data / "annotations" / "qupath-export.geojson"
    cbir.write_geojson(copy := tmp_path / "copy.geojson", cbir.read_geojson(original))
    before, after = (json.loads(path.read_text())["features"] for path in (original, copy))
    assert [f["properties"] for f in after] == [f["properties"] for f in before]
    for pair in zip(before, after, strict=True):
        assert shapely.equals(*(shapely.geometry.shape(f["geometry"]) for f in pair))


@pytest.mark.parametrize(
    ("classification", "label", "color"),
    [
        ({"name": "Tumor", "colorRGB": -3670016}, "Tumor", (200, 0, 0)),
        ({"names": ["Tumor", "Positive"], "color": [1, 2, 3, 9]}, "Tumor: Positive", (1, 2, 3)),
        (
            {"name": "1+", "parentClass": {"name": "B", "parentClass": {"name": "A"}}},
            "A: B: 1+",
            None,
        ),
        ('{"name": "Tumor", "color": [4, 5, 6]}', "Tumor", (4, 5, 6)),
        ("{not JSON}", "{not JSON}", None),
        ("Stroma", "Stroma", None),
        ({}, None, None),
    ],
)
def test_classes_of_every_qupath_version(tmp_path, classification, label, color):
    (feature,) = read_content(tmp_path, [create_polygon_object(classification=classification)])
    assert (feature.label, feature.color) == (label, color)


def test_store_export_of_release_0_1_keeps_its_labels(tmp_path):
    content = [create_polygon_object(label="tumour", category="nodules", name="a.svs")]
    cbir.write_geojson(path := tmp_path / "out.geojson", read_content(tmp_path, content))
    (feature,) = cbir.read_geojson(path)
    assert (feature.label, feature.category) == ("tumour", "nodules")


def test_class_names_that_qupath_refuses_are_escaped(tmp_path):
    labels = ["a::b", "a:b", "grade 1: ", ":a", "grade:", "two\r\nlines", " "]
    cbir.write_geojson(path := tmp_path / "a.geojson", [Feature(RING, label) for label in labels])
    content = json.loads(path.read_text())["features"]
    names = [entry["properties"]["classification"]["name"] for entry in content]
    assert len(set(names)) == len(labels) and names[1] == "a:b"
    assert all(part.strip() and part.isprintable() for name in names for part in name.split(":"))
    assert [feature.label for feature in cbir.read_geojson(path)] == labels
    content[0]["properties"]["classification"]["name"] = "reclassified in QuPath"
    assert read_content(tmp_path, content)[0].label == "reclassified in QuPath"


def test_one_annotation_and_numeric_labels_are_accepted(tmp_path):
    cbir.write_geojson(path := tmp_path / "a.geojson", cbir.Annotation(RING, np.int64(5)))
    assert [feature.label for feature in cbir.read_geojson(path)] == ["5"]


def test_collections_open_rings_and_hierarchies(tmp_path):
    line = {"type": "LineString", "coordinates": [[0, 0, 1], [3, 4, 1]]}
    geometries = [line, create_polygon_object()["geometry"]]
    collection = {"type": "GeometryCollection", "geometries": geometries}
    assert [f.region.area for f in read_content(tmp_path, collection)] == [0, 81]
    assert read_content(tmp_path, create_polygon_object([SQUARE[:-1]]))[0].region.area == 81
    children = [create_polygon_object(classification="child", measurements={"a": float("nan")})]
    root = {"type": "Feature", "geometry": None, "properties": {"childObjects": children}}
    assert [obj.label for obj in read_content(tmp_path, root)] == ["child"]


def test_degenerate_objects_are_skipped_and_counted(tmp_path):
    rings = [[], [[0, 0], [1, 1]], [[0, 0], [1, 1], [2, 2], [0, 0]], [[3, 3]] * 4]
    rings += [[[0, 0], [value, 0], [5, 5]] for value in (1e300, float("nan"), None)]
    content = [create_polygon_object([ring]) for ring in rings]
    content += [{"type": kind, "coordinates": []} for kind in ("Point", "MultiPolygon", "Polygon")]
    content.append({"type": "MultiPolygon", "coordinates": [[rings[1]], [SQUARE, rings[1]]]})
    features = read_content(tmp_path, content)
    assert ([feature.region.area for feature in features], features.skipped_count) == ([81], 10)


@pytest.mark.parametrize("name", ["a.geojson.gz", "a.zip"])
def test_compressed_files(tmp_path, name):
    cbir.write_geojson(path := tmp_path / name, cbir.Annotation(RING, "tumour"))
    if name.endswith(".zip"):
        with zipfile.ZipFile(path, "a") as archive:
            content = archive.read("a.geojson")
            archive.writestr("__MACOSX/._a.geojson", b"\0")
    else:
        content = gzip.decompress(path.read_bytes())
    assert json.loads(content)["type"] == "FeatureCollection"
    assert cbir.read_geojson(path)[0].region.geometry.equals(RING.geometry)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(cbir.CbirError, match="damaged"):
        cbir.read_geojson(path)


def test_z_and_t_indices(tmp_path):
    stack, content = tmp_path / "stack.ome.tif", []
    tifffile.imwrite(stack, np.zeros((2, 2, 8, 8), np.uint8), metadata={"axes": "TZYX"})
    for plane in range(4):
        image, path = cbir.open_image(stack, plane), tmp_path / f"{plane}.geojson"
        cbir.write_geojson(path, cbir.Annotation(RING, str(plane)), image)
        content += json.loads(path.read_text())["features"]
    planes = [entry["geometry"].get("plane", {"z": 0, "t": 0}) for entry in content]
    assert [(plane["t"], plane["z"]) for plane in planes] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [f.label for f in read_content(tmp_path, content, cbir.open_image(stack, 2))] == ["2"]
    assert [f.label for f in read_content(tmp_path, content[3], create_image())] == ["3"]


@pytest.mark.parametrize(
    "content",
    [
        7,
        {"features": 3},
        {"a": 1},
        [None],
        [{"type": "Blob"}],
        [create_polygon_object([[["a", "b"]] * 4])],
        [create_polygon_object([[[0], [1], [2], [3]]])],
        [create_polygon_object([[[0, 0], [10**400, 0], [5, 5]]])],
        [create_polygon_object(classification=[1])],
    ],
)
def test_malformed_content_names_the_file(tmp_path, content):
    with pytest.raises(cbir.CbirError, match=r"in\.geojson"):
        read_content(tmp_path, content)


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\x00", b'["\xe9"]', b"[" * 100_000], ids=len)
def test_file_that_is_not_json(tmp_path, content):
    (path := tmp_path / "a.geojson").write_bytes(content)
    with pytest.raises(cbir.CbirError, match="not JSON"):
        cbir.read_geojson(path)


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(common, "MAX_VERTICES", 4)
    with pytest.raises(cbir.CbirError, match="Too many vertices in one annotation"):
        read_content(tmp_path, create_polygon_object())
    monkeypatch.setattr(geojson, "MAX_FILE_VERTICES", 7)
    with pytest.raises(cbir.CbirError, match=r"Too many vertices in .*in\.geojson"):
        read_content(tmp_path, [create_polygon_object()] * 2)
    monkeypatch.setattr(common, "MAX_FILE_BYTES", 100)
    (compressed := tmp_path / "a.gz").write_bytes(gzip.compress(b" " * 1000))
    for path in compressed, tmp_path / "in.geojson":
        with pytest.raises(cbir.CbirError, match="Too many bytes"):
            cbir.read_geojson(path)


def test_existing_files_are_preserved_and_missing_files_are_named(tmp_path):
    (path := tmp_path / "a.geojson").write_text("original")
    with pytest.raises(cbir.CbirError, match="exists"):
        cbir.write_geojson(path, [])
    with pytest.raises(cbir.CbirError, match="not an annotation"):
        cbir.write_geojson(path, [RING], overwrite=True)
    assert path.read_text() == "original"
    with pytest.raises(cbir.CbirError, match="Cannot read"):
        cbir.read_geojson(tmp_path / "none.geojson")
