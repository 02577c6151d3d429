import re
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from matplotlib.path import Path as MatplotlibPath

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations.annotation import Feature
from napari_runlength_cbir.annotations.formats.registry import (
    is_annotation_file,
    read_annotations,
    write_annotations,
)
from napari_runlength_cbir.annotations.polygonize import polygonize_labels

XML_FORMATS = ["asap", "imagescope"]


def create_square(start, end):
    return [(start, start), (end, start), (end, end), (start, end)]


def create_region_xml(vertices, region_type=0, negative=0, text=""):
    elements = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in vertices)
    attributes = f'Type="{region_type}" NegativeROA="{negative}" Text="{text}"'
    return f"<Region {attributes}><Vertices>{elements}</Vertices></Region>"


def create_layer_xml(*regions, attributes='Name="tumour" LineColor="255"', table=""):
    content = f"<Attributes>{table}</Attributes><Regions>{''.join(regions)}</Regions>"
    return f"<Annotation {attributes}>{content}</Annotation>"


def read_text(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "in.xml").write_text(text, encoding)
    return read_annotations(path)


def read_layers(tmp_path, *layers):
    return read_text(tmp_path, f"<Annotations>{''.join(layers)}</Annotations>")


def read_asap_shape(tmp_path, shape_type, vertices, orders=None):
    coordinates = "".join(
        f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>'
        for order, (x, y) in zip(orders or range(len(vertices)), vertices, strict=True)
    )
    shape = f'<Annotation Type="{shape_type}" PartOfGroup="None"><Coordinates>{coordinates}'
    text = f"<ASAP_Annotations><Annotations>{shape}</Coordinates></Annotation></Annotations>"
    return read_text(tmp_path, f"{text}</ASAP_Annotations>")


def test_real_imagescope_file_matches_its_own_areas(data):
    path = data / "annotations" / "imagescope.xml"
    features = read_annotations(path)
    areas = [float(region.get("Area")) for region in ElementTree.parse(path).iter("Region")]
    assert len(features) + features.skipped_count == len(areas) == 249
    assert sum(feature.region.area for feature in features) == pytest.approx(sum(areas), rel=0.01)
    assert {feature.color for feature in features} == {(128, 255, 0)}


def test_real_asap_file(data):
    path = data / "annotations" / "asap.xml"
    features = read_annotations(path)
    assert [feature.label for feature in features] == ["malignant"] * 2 + ["benign"] * 3
    assert {feature.color for feature in features} == {(0x64, 0xFE, 0x2E)}
    for feature, element in zip(features, ElementTree.parse(path).iter("Annotation"), strict=True):
        points = shapely.points(
            [[float(c.get(a)) for a in "XY"] for c in element.iter("Coordinate")]
        )
        geometry = feature.region.geometry
        assert (
            shapely.distance(points, geometry.boundary if geometry.area else geometry).max() < 1e-6
        )


def test_asap_spline_is_centripetal_catmull_rom(tmp_path):
    points = np.array([(0, 0), (100, 10), (130, 40), (120, 200), (-20, 90)], float)
    boundary = read_asap_shape(tmp_path, "Spline", points)[0].region.geometry.boundary
    for shift in range(len(points)):  # the Barry-Goldman recursion, at the middle of each span
        values = np.roll(points, shift, axis=0)[:4]
        knots = np.cumsum([0, *np.linalg.norm(np.diff(values, axis=0), axis=1) ** 0.5])
        for starts, ends in (
            (knots[:3], knots[1:]),
            (knots[:2], knots[2:]),
            (knots[1:2], knots[2:3]),
        ):
            weights = ((knots[1:3].mean() - starts) / (ends - starts))[:, None]
            values = (1 - weights) * values[:-1] + weights * values[1:]
        assert boundary.distance(shapely.Point(values[0])) < 1e-9


def test_asap_shape_types_order_and_decimal_commas(tmp_path):
    vertices = [("0", "0"), ("10,5", "10"), ("10,5", "0"), ("0", "10")]
    (rectangle,) = read_asap_shape(tmp_path, "Rectangle", vertices, orders=[0, 2, 1, 3])
    assert (rectangle.region.area, rectangle.label) == (105, None)
    for shape_type, geometry_type in ("PointSet", "MultiPoint"), ("Measurement", "LineString"):
        (feature,) = read_asap_shape(tmp_path, shape_type, vertices[:2])
        assert feature.region.geometry.geom_type == geometry_type
    for shape_type, degenerate in ("Spline", vertices[:2]), ("Dot", []), ("Dot", [("a", "b")]):
        features = read_asap_shape(tmp_path, shape_type, degenerate)
        assert (features, features.skipped_count) == ([], 1)


def test_imagescope_negative_regions_cut_their_own_layer_only(tmp_path):
    outer, island = (
        create_region_xml(create_square(0, 100)),
        create_region_xml(create_square(40, 50)),
    )
    negatives = [
        create_region_xml(create_square(*span), negative=1) for span in [(20, 80), (300, 310)]
    ]
    other_layer = create_layer_xml(outer, attributes='Name="stroma" LineColor="16711680"')
    features = read_layers(tmp_path, create_layer_xml(*negatives, outer, island), other_layer)
    assert [(feature.label, feature.color, feature.region.area) for feature in features] == [
        ("tumour", (255, 0, 0), 6400),
        ("tumour", (255, 0, 0), 100),
        ("stroma", (0, 0, 255), 10_000),
    ]
    assert features.skipped_count == 1


def test_imagescope_region_types(tmp_path):
    regions = [create_region_xml([(50, 30), (10, 10)], region_type) for region_type in range(5)]
    features = read_layers(tmp_path, create_layer_xml(*regions, create_region_xml([(7, 8)], 5)))
    rectangle, ellipse, arrow, ruler, point = (feature.region for feature in features)
    assert (rectangle.area, arrow.area, ruler.area, features.skipped_count) == (800, 0, 0, 1)
    assert ellipse.box == rectangle.box and ellipse.area == pytest.approx(np.pi * 200, rel=1e-3)
    assert point.geometry == shapely.Point(7, 8)


def test_imagescope_class_names_of_unnamed_layers(tmp_path):
    region = create_region_xml(create_square(0, 9))
    tables = [
        '<Attribute Name="Epithelial" Value=""/>',
        '<Attribute Name="Description" Value="Fat"/>',
    ]
    tables.append('<Attribute Name="Description" Value=""/>')
    layers = [
        create_layer_xml(region, attributes='Id="7" Name=""', table=table) for table in tables
    ]
    layers.append(
        create_layer_xml(create_region_xml(create_square(0, 9), text="Benign"), attributes="")
    )
    labels = [feature.label for feature in read_layers(tmp_path, *layers)]
    assert labels == ["Epithelial", "Fat", "Layer 7", "Benign"]


@pytest.mark.parametrize("file_format", XML_FORMATS)
def test_round_trip_of_holes_points_lines_and_names(tmp_path, file_format):
    ring = shapely.box(0, 0, 90, 90) - shapely.box(10, 10, 40, 40) - shapely.box(50, 50, 80, 80)
    geometries = [ring, shapely.box(20, 20, 30, 30), shapely.Point(3.25, 4)]
    geometries.append(shapely.LineString([(0, 0), (5, 9)]))
    labels = ['<Tumör & "co">'] * 2 + ["None", None]
    written = [
        Feature(cbir.Region.from_geometry(geometry), label, name="a\nb", color=(1, 2, 3))
        for geometry, label in zip(geometries, labels, strict=True)
    ]
    write_annotations(path := tmp_path / "out.xml", written, file_format=file_format)
    features = read_annotations(path)
    assert [(feature.label, feature.name) for feature in features] == [
        (label, "a\nb") for label in labels
    ]
    assert shapely.equals([feature.region.geometry for feature in features], geometries).all()
    assert features[0].color == (1, 2, 3) and is_annotation_file(path)
    assert path.read_text("utf-8").count('NegativeROA="1"') == (file_format == "imagescope")


@pytest.mark.parametrize("file_format", XML_FORMATS)
def test_round_trip_of_many_touching_holes(tmp_path, file_format):
    mask = np.random.default_rng(0).random((50, 60)) < 0.7
    polygons = polygonize_labels(mask.astype(np.uint8))[1]
    written = [cbir.Annotation(cbir.Region.from_geometry(polygon), "a") for polygon in polygons]
    write_annotations(path := tmp_path / "out.xml", written, file_format=file_format)
    assert shapely.equals(
        [feature.region.geometry for feature in read_annotations(path)], polygons
    ).all()
    if file_format == "asap":  # Another program fills the rings as they are written.
        centers, filled = np.argwhere(np.ones_like(mask))[:, ::-1] + (0.501, 0.513), 0
        for element in ElementTree.parse(path).iter("Annotation"):
            ring = [[float(c.get(axis)) for axis in "XY"] for c in element.iter("Coordinate")]
            filled += MatplotlibPath(ring).contains_points(centers)
        np.testing.assert_array_equal(filled, mask.ravel())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
def test_declared_encodings(tmp_path, encoding):
    layer = create_layer_xml(create_region_xml(create_square(0, 9)), attributes='Name="Ödem"')
    declaration = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>'
    text = f"{declaration}<Annotations>{layer}</Annotations>"
    assert read_text(tmp_path, text, encoding)[0].label == "Ödem"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("x,y\n1,2", "not an annotation file"),
        ("<html/>", "not an annotation file"),
        ("<Annotations><Annotation>", "not well-formed XML"),
        ('<!DOCTYPE a [<!ENTITY b SYSTEM "other.txt">]><Annotations>&b;</Annotations>', "entities"),
    ],
)
def test_other_content_is_refused(tmp_path, text, message):
    with pytest.raises(cbir.CbirError, match=re.compile(rf"in\.xml .*{message}")):
        read_text(tmp_path, text)


def test_unknown_output_format_is_refused(tmp_path):
    for name, file_format in ("a.txt", None), ("a.xml", "qupath"):
        with pytest.raises(cbir.CbirError, match="file_format"):
            write_annotations(tmp_path / name, [], file_format=file_format)
