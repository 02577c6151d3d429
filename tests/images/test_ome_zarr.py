import numpy as np
import pytest
import zarr
from synthetic_slides import downsample_pixels, make_label_image, make_tissue

from napari_runlength_cbir import CbirError, open_image
from napari_runlength_cbir.images.discovery import find_images
from napari_runlength_cbir.images.readers.file_sets import list_image_files

PIXELS = make_tissue((600, 520))


def write_ome_zarr(path, levels, axes, version=2, unit="micrometer", size=0.5, name="", **metadata):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    datasets = []
    for number, level in enumerate(levels):
        chunks = [128 if axis in "yx" else 1 for axis in axes]
        group.create_array(str(number), data=level, chunks=chunks)
        scale = [size * 2**number if axis in "yx" else 1 for axis in axes]
        transformations = [{"type": "scale", "scale": scale}]
        datasets.append({"path": str(number), "coordinateTransformations": transformations})
    axes = [{"name": axis} | ({"unit": unit} if unit and axis in "yx" else {}) for axis in axes]
    metadata["multiscales"] = [{"axes": axes, "datasets": datasets, "name": name}]
    group.attrs.update({"ome": metadata} if version == 3 else metadata)
    return path


def make_pyramid(pixels):
    return [level.transpose(2, 0, 1) for level in (pixels, downsample_pixels(pixels, 2))]


@pytest.mark.parametrize("version", [2, 3])
def test_pyramid_is_lazy_and_calibrated(tmp_path, version):
    levels = [level[None, :, None] for level in make_pyramid(PIXELS)]
    path = write_ome_zarr(tmp_path / "é.zarr", levels, "tczyx", version, "nanometer", 250)
    assert find_images([tmp_path]) == [path]
    source = open_image(path)
    assert (source.kind, source.mpp, source.downsamples) == ("RGB", 0.25, (1, 2))
    assert not source.levels[0].cached_tiles
    np.testing.assert_array_equal(source.levels[0], PIXELS)
    np.testing.assert_array_equal(source.levels[1], downsample_pixels(PIXELS, 2))
    assert open_image(path / (".zattrs" if version == 2 else "zarr.json")).path == path


def test_z_planes_and_named_channels_are_not_rgb(tmp_path):
    with pytest.raises(CbirError, match="stack of 3 planes"):
        open_image(write_ome_zarr(tmp_path / "z.zarr", make_pyramid(PIXELS), "zyx"))
    stains = {"channels": [{"label": name} for name in ("DAPI", "CD3", "CD8")]}
    source = open_image(
        write_ome_zarr(tmp_path / "c.zarr", make_pyramid(PIXELS), "cyx", unit=None, omero=stains)
    )
    assert (source.kind, source.mpp) == ("3-channel", None)


def test_associated_images_are_excluded(tmp_path):
    zarr.open_group(path := tmp_path / "a.zarr", zarr_format=2).attrs["bioformats2raw.layout"] = 3
    write_ome_zarr(path / "0", make_pyramid(PIXELS), "cyx")
    write_ome_zarr(path / "1", make_pyramid(make_label_image((64, 64))), "cyx", name="label image")
    write_ome_zarr(path / "2", make_pyramid(make_label_image((64, 64))), "cyx", unit=None)
    assert open_image(path).shape == (600, 520)


def test_zarr_file_set_includes_chunks(tmp_path):
    path = write_ome_zarr(tmp_path / "a.zarr", make_pyramid(PIXELS), "cyx", 3)
    assert path / "0" / "c" / "1" / "3" / "2" in list_image_files(path)


def test_invalid_zarr_error_names_cause(tmp_path):
    zarr.create_array(tmp_path / "bare.zarr", data=PIXELS)
    with pytest.raises(CbirError, match="not an OME-Zarr"):
        open_image(tmp_path / "bare.zarr")
    path = write_ome_zarr(tmp_path / "a.zarr", make_pyramid(PIXELS), "cyx")
    (path / "0" / "0.0.0").write_bytes(b"broken")
    with pytest.raises(CbirError, match=r"a\.zarr is damaged"):
        open_image(path).read()


def test_real_image_matches_zarr(data):
    path = data / "formats" / "image-02.zarr"
    np.testing.assert_array_equal(open_image(path).levels[0], zarr.open_array(path / "0", mode="r"))


def test_levels_listed_coarsest_first_are_sorted(tmp_path):
    path = write_ome_zarr(tmp_path / "a.zarr", make_pyramid(PIXELS), "cyx")
    attributes = zarr.open_group(path).attrs
    (image,) = attributes["multiscales"]
    attributes["multiscales"] = [image | {"datasets": image["datasets"][::-1]}]
    source = open_image(path)
    assert (source.shape, source.mpp, source.downsamples) == ((600, 520), 0.5, (1, 2))
