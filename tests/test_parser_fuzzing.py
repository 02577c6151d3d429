"""Every mutated header, table and annotation file gives a result or a `CbirError`."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
import shapely
import zarr
from fuzzing import fuzz_file, limit_resources
from synthetic_dicom_slides import write_level
from synthetic_slides import make_tissue, write_slide

from napari_runlength_cbir import Annotation, Region, write_annotations

PIXELS = make_tissue((64, 64))


@pytest.fixture(scope="module")
def run_fuzzer():
    with ProcessPoolExecutor(1, get_context("spawn"), limit_resources) as executor:
        yield lambda *arguments: executor.submit(fuzz_file, *arguments).result()


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.svs"])
def test_tiff_header_fuzzing(run_fuzzer, tmp_path, name):
    assert run_fuzzer("image", write_slide(tmp_path / name, PIXELS, tile=(32, 32)), 100) == []


@pytest.mark.parametrize(("codec", "omit"), [("native", None), ("JPEG", {(0, 0)})])
def test_dicom_header_fuzzing(run_fuzzer, tmp_path, codec, omit):
    path = write_level(tmp_path / "a.dcm", [PIXELS], codec=codec, tile_size=32, omit=omit)
    assert run_fuzzer("image", path, 150) == []


def test_zarr_metadata_fuzzing(run_fuzzer, tmp_path):
    group = zarr.open_group(tmp_path, zarr_format=2)
    group.create_array("0", data=PIXELS[..., 0])
    dataset = {"path": "0", "coordinateTransformations": [{"scale": [0.5, 0.5]}]}
    axes = [{"name": name, "unit": "micrometer"} for name in "yx"]
    group.attrs["multiscales"] = [{"axes": axes, "datasets": [dataset]}]
    assert run_fuzzer("image", tmp_path / ".zattrs", 100) == []


def test_label_table_fuzzing(run_fuzzer, tmp_path):
    (path := tmp_path / "a.csv").write_text('"path",label,mpp\n1.png,"a",0.5\n2.png,"b",0.25\n')
    assert run_fuzzer("table", path, 300) == []


@pytest.mark.parametrize("file_format", ["geojson", "asap", "imagescope"])
def test_annotation_fuzzing(run_fuzzer, tmp_path, file_format):
    geometries = [shapely.box(0, 0, 9, 9) - shapely.box(2, 2, 4, 4), shapely.Point(3, 4)]
    annotations = [Annotation(Region.from_geometry(geometry), "a") for geometry in geometries]
    path = tmp_path / ("a.geojson" if file_format == "geojson" else "a.xml")
    write_annotations(path, annotations, file_format=file_format)
    assert run_fuzzer("annotations", path, 300) == []
