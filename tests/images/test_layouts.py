"""One known image gives the same pixels, positions and pixel size in every file layout."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from synthetic_dicom_slides import pad_to_tiles, write_level
from synthetic_slides import downsample_pixels, make_tissue

from napari_runlength_cbir.images.loader import open_planes

TISSUE = make_tissue((400, 400))
UNITS = {"nm": ("nanometer", 1e-3), "\u00b5m": ("micrometer", 1), "mm": ("millimeter", 1e3)}


class Layout(NamedTuple):
    shape: tuple[int, int]
    tile_size: int
    factors: tuple[int, ...]
    plane_count: int
    is_padded: bool
    is_grey: bool
    mpp: float

    def make_planes(self, factor=1):
        """Return the true (planes, h, w[, 3]) pixels at a downsample factor."""
        pixels = downsample_pixels(TISSUE[: self.shape[0], : self.shape[1]], factor)
        pixels = pixels[..., 1] if self.is_grey else pixels
        return np.stack([pixels // (index + 1) for index in range(self.plane_count)])

    def make_stored_planes(self, factor):
        planes = self.make_planes(factor)
        if factor == 1 or not self.is_padded:
            return planes
        return np.stack([pad_to_tiles(plane, self.tile_size) for plane in planes])


layouts = st.builds(
    Layout,
    st.tuples(st.integers(200, 400), st.integers(200, 400)),
    st.sampled_from([32, 48, 64]),
    st.sampled_from([(1,), (1, 2), (1, 4), (1, 2, 4), (1, 2, 4, 8)]),
    st.integers(1, 2),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0.125, 0.25, 0.4997, 2.0]),
)
tiff_codecs = st.sampled_from([None, "zlib", "lzw", "zstd", "packbits"])
units = st.sampled_from(sorted(UNITS))


def assert_layout_round_trips(layout, write_file):
    with TemporaryDirectory() as directory:
        sources = open_planes(write_file(Path(directory)))
        assert [source.z_index for source in sources] == list(range(layout.plane_count))
        for source in sources:
            with source:
                assert (source.shape, source.warnings) == (layout.shape, [])
                assert source.downsamples == layout.factors
                assert abs(source.mpp / layout.mpp - 1) < 1e-4
                np.testing.assert_array_equal(source.levels[0], layout.make_planes()[source.plane])
                for factor in layout.factors:  # a box near the far corner, from each level
                    y, x = ((size - 64) // 8 * 8 for size in layout.shape)
                    actual = source.read((y, x, 64, 64), (64 // factor,) * 2).pixels
                    expected = layout.make_planes(factor)[
                        source.plane, y // factor :, x // factor :
                    ]
                    np.testing.assert_array_equal(
                        actual.squeeze(), expected[: 64 // factor, : 64 // factor]
                    )


def get_tiff_options(layout, codec):
    photometric = "minisblack" if layout.is_grey else "rgb"
    return {"tile": (layout.tile_size,) * 2, "compression": codec, "photometric": photometric}


@given(layouts, tiff_codecs, units, units, st.booleans())
def test_ome_tiff_layouts(layout, codec, x_unit, y_unit, has_level_resolutions):
    metadata = {"axes": "ZYX" if layout.is_grey else "ZYXS"}
    for axis, unit in ("X", x_unit), ("Y", y_unit):
        metadata |= {f"PhysicalSize{axis}": layout.mpp / UNITS[unit][1]}
        metadata |= {f"PhysicalSize{axis}Unit": unit}

    def write_file(directory):
        with tifffile.TiffWriter(path := directory / "a.ome.tif") as tiff:
            for factor in layout.factors:
                options = get_tiff_options(layout, codec)
                if has_level_resolutions:
                    options |= {"resolution": (1e4 / layout.mpp / factor,) * 2, "resolutionunit": 3}
                if factor == 1:
                    options |= {"subifds": len(layout.factors) - 1, "metadata": metadata}
                tiff.write(
                    layout.make_stored_planes(factor), subfiletype=int(factor > 1), **options
                )
        return path

    assert_layout_round_trips(layout, write_file)


@given(
    layouts,
    tiff_codecs,
    st.sampled_from(
        [("INCH", 25_400), ("CENTIMETER", 1e4), ("MILLIMETER", 1e3), ("MICROMETER", 1)]
    ),
    st.booleans(),
)
def test_pyramidal_tiff_layouts(layout, codec, unit, is_marked):
    layout = layout._replace(plane_count=1)

    def write_file(directory):
        with tifffile.TiffWriter(path := directory / "a.tif") as tiff:
            for factor in layout.factors:
                tiff.write(
                    layout.make_stored_planes(factor)[0],
                    resolution=(unit[1] / layout.mpp / factor,) * 2,
                    resolutionunit=unit[0],
                    subfiletype=int(is_marked and factor > 1),
                    metadata=None,
                    **get_tiff_options(layout, codec),
                )
        return path

    assert_layout_round_trips(layout, write_file)


@given(layouts, st.sampled_from([2, 3]), units, units)
def test_ome_zarr_layouts(layout, version, x_unit, y_unit):
    layout = layout._replace(tile_size=2 * layout.tile_size, factors=layout.factors[:2])

    def write_file(directory):
        group = zarr.open_group(path := directory / "a.zarr", zarr_format=version)
        datasets = []
        for factor in layout.factors:
            planes = layout.make_stored_planes(factor)
            data = planes[None] if layout.is_grey else np.moveaxis(planes, 3, 0)
            group.create_array(str(factor), data=data, chunks=(3, 2, *[layout.tile_size] * 2))
            scale = [1, 1, *(layout.mpp * factor / UNITS[unit][1] for unit in (y_unit, x_unit))]
            transformations = [{"type": "scale", "scale": scale}]
            datasets.append({"path": str(factor), "coordinateTransformations": transformations})
        axes = [{"name": "c", "type": "channel"}, {"name": "z"}]
        axes += [{"name": "y", "unit": UNITS[y_unit][0]}, {"name": "x", "unit": UNITS[x_unit][0]}]
        metadata = {"multiscales": [{"axes": axes, "datasets": datasets}]}
        group.attrs.update({"ome": metadata} if version == 3 else metadata)
        return path

    assert_layout_round_trips(layout, write_file)


@given(layouts, st.sampled_from(["native", "implicit", "JPEG-LS"]), st.booleans())
def test_dicom_layouts(layout, codec, is_sparse):
    def write_file(directory):
        for factor in layout.factors:
            write_level(
                directory / f"{9 - factor}.dcm",
                list(layout.make_stored_planes(factor)),
                layout.mpp * factor,
                codec,
                layout.tile_size,
                omit=set() if is_sparse else None,
            )
        return directory

    assert_layout_round_trips(layout, write_file)
