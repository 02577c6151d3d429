"""The pixel size follows one precedence, and conflicts and implausible values are reported."""

import numpy as np
import pytest
import tifffile
from synthetic_slides import make_tissue, write_slide

from napari_runlength_cbir import CbirError, open_image
from napari_runlength_cbir.images.calibration import SizeOrigin, StatedPixelSize, resolve_pixel_size
from napari_runlength_cbir.images.discovery import find_images
from napari_runlength_cbir.images.loader import ImageMetadataWarning

PIXELS = make_tissue((64, 64))
GREY = PIXELS[..., 1]
HALF_MICROMETER_TAGS = {"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}


def format_ome(body, uuid="u0"):
    return (
        f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{uuid}">{body}</OME>'
    )


def format_image(mpp, content, channel_count=1, z_count=1):
    return (
        f'<Image><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="64" SizeY="64" SizeT="1" '
        f'SizeC="{channel_count}" SizeZ="{z_count}" PhysicalSizeX="{mpp}" PhysicalSizeY="{mpp}">'
        f"{content}</Pixels></Image>"
    )


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ((0, 0), "implausible"),
        ((-1, -1), "implausible"),
        (("nan", "nan"), "implausible"),
        ((5e-5, 5e-5), "implausible"),
        ((352.78, 352.78), "implausible"),
        ((0.5, 1), "not square"),
        (("x", "x"), "not a number"),
        ((1, 1, "furlong", "furlong"), "unknown"),
    ],
)
def test_invalid_size_is_reported_and_next_source_is_used(stated, message):
    tags = StatedPixelSize(SizeOrigin.RESOLUTION_TAGS, 0.25, 0.25)
    mpp, (warning,) = resolve_pixel_size([tags, StatedPixelSize(SizeOrigin.OME, *stated)])
    assert mpp == 0.25
    assert message in warning


def test_conflict_uses_ome_size_and_warns(tmp_path):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, PIXELS, metadata={"PhysicalSizeX": 0.25}, **HALF_MICROMETER_TAGS)
    with pytest.warns(ImageMetadataWarning, match=r"a\.ome\.tif.*conflict: 0\.25 um.*not 0\.5 um"):
        assert open_image(path).mpp == 0.25


@pytest.mark.parametrize("mpp", [1000, 0.0005])
def test_implausible_size_of_rgb_slide_is_not_used(tmp_path, mpp):
    path = write_slide(tmp_path / "a.svs", make_tissue((256, 256)), mpp)
    with pytest.warns(ImageMetadataWarning, match="implausible"):
        assert open_image(path).mpp is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, **HALF_MICROMETER_TAGS},
        {"ome": True, "resolution": (72, 72), "metadata": {"PhysicalSizeX": 0.5}},
        {"ome": True, "metadata": {"PhysicalSizeX": 5000, "PhysicalSizeXUnit": "\u00c5"}},
        {"description": "ImageJ=1.53\nunit=um\n", "metadata": None, **HALF_MICROMETER_TAGS},
        {"imagej": True, "resolution": (2, 0.002), "metadata": {"unit": "um", "yunit": "nm"}},
    ],
    ids=["tags only", "print tags", "angstrom", "Micro-Manager", "ImageJ y unit"],
)
def test_consistent_metadata_gives_size_without_warning(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", GREY, **options)
    assert open_image(tmp_path / "a.tif").mpp == pytest.approx(0.5)


def test_size_comes_from_image_element_that_has_pixels(tmp_path):
    xml = format_ome(format_image(2, "<MetadataOnly/>") + format_image(0.25, "<TiffData/>"))
    tifffile.imwrite(tmp_path / "a.ome.tif", GREY, description=xml, metadata=None)
    assert open_image(tmp_path / "a.ome.tif").mpp == 0.25


def test_companion_file_joins_channels_and_gives_size(tmp_path):
    links = "".join(
        f'<TiffData FirstC="{c}" IFD="0"><UUID FileName="{c}.ome.tif">u{c}</UUID></TiffData>'
        for c in range(2)
    )
    (companion := tmp_path / "set.companion.ome").write_text(
        format_ome(format_image(0.5, links, 2), "u9")
    )
    for c in range(2):
        xml = format_ome('<BinaryOnly MetadataFile="set.companion.ome" UUID="u9"/>', f"u{c}")
        tifffile.imwrite(tmp_path / f"{c}.ome.tif", GREY // (c + 1), description=xml, metadata=None)
    assert find_images([tmp_path]) == [tmp_path / "0.ome.tif"]
    for path in companion, tmp_path / "1.ome.tif":
        with open_image(path) as source:
            assert source.mpp == 0.5
            np.testing.assert_array_equal(source.levels[0], np.dstack([GREY, GREY // 2]))
    companion.unlink()
    with pytest.raises(CbirError, match=r"set\.companion\.ome"):
        open_image(tmp_path / "0.ome.tif")


@pytest.mark.parametrize("mpp", [0.25, 650])
def test_page_guard_counts_pages_and_not_pixel_sizes(tmp_path, mpp):
    path = tmp_path / "a.ome.tif"
    for z_count, data in (1, ""), (10**8, ""), (1, 'PlaneCount="1000000000"'):
        xml = format_ome(format_image(mpp, f"<TiffData {data}/>", z_count=z_count))
        tifffile.imwrite(path, GREY, description=xml, metadata=None)
        if z_count == 1 and not data:
            assert open_image(path).mpp == mpp
        else:
            with pytest.raises(CbirError, match="Too many pages"):
                open_image(path)


def test_invalid_ome_xml_falls_back_on_pages(tmp_path):
    xml = format_ome("<Image Name='a & b'/>")
    tifffile.imwrite(tmp_path / "a.tif", GREY, description=xml, metadata=None)
    with pytest.warns(ImageMetadataWarning, match="OME-XML is invalid"):
        np.testing.assert_array_equal(open_image(tmp_path / "a.tif").levels[0], GREY)
