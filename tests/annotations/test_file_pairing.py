"""Pairing images with annotation files by name."""

import pytest

from napari_runlength_cbir.annotations.file_pairing import pair_annotation_files
from napari_runlength_cbir.errors import CbirError


def create_files(directory, *names):
    directory.mkdir(exist_ok=True)
    for name in names:
        (directory / name).touch()
    return [directory / name for name in names]


@pytest.mark.parametrize(
    "name", ["a.geojson", "a.ome.tif.XML", "a.ome.json.gz", "a_mask.png", "a-labels.ome.tiff"]
)
def test_file_beside_image_is_paired(tmp_path, name):
    image, file, *_ = create_files(tmp_path, "a.ome.tif", name, "a.csv", "._a.xml")
    assert pair_annotation_files([image], tmp_path) == ({image: file}, [])


def test_plain_raster_is_a_mask_only_in_another_directory(tmp_path):
    image, _ = create_files(tmp_path, "a.svs", "a.png")
    mask, other = create_files(tmp_path / "masks", "a.png", "b.xml")
    assert pair_annotation_files([image], tmp_path) == ({}, [])
    assert pair_annotation_files([image], mask.parent) == ({image: mask}, [other])


def test_ambiguous_names_are_refused(tmp_path):
    first, second, *_ = create_files(tmp_path, "a.svs", "a.ndpi", "a.xml", "a_mask.png")
    with pytest.raises(CbirError, match=r"a\.xml matches both"):
        pair_annotation_files([first, second], tmp_path)
    with pytest.raises(CbirError, match=r"a\.xml and a_mask\.png"):
        pair_annotation_files([first], tmp_path)
