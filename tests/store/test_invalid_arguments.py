"""Plausible argument errors give the intended result or a `CbirError`."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from synthetic_archives import make_tissue, save_image, summarize_hits

from napari_runlength_cbir import Annotation, CbirError, Region, Store, open_image, quantize

BOX = (8, 4, 40, 48)


@pytest.mark.parametrize(
    "call",
    [
        lambda store: Store(3),
        lambda store: Store(f"{store.path}\0"),
        lambda store: Store(store.path.with_name("x" * 400)),
        lambda store: store.add([], labels={"a.png": "fat"}),
        lambda store: store.add_image(make_tissue(), label="caf\udce9"),
        lambda store: store.add_regions(make_tissue(), [Region.from_box(BOX)]),
        lambda store: store.add_regions(make_tissue(), [Annotation(np.eye(64))]),
        lambda store: store.query([[1, 2], [3]]),
        lambda store: store.query(np.ma.masked_less(make_tissue(), 200)),
        lambda store: store.query(make_tissue(), regions=[BOX[:3]]),
        lambda store: store.query(make_tissue(), relevant=[1]),
        lambda store: store.query("~draft.png"),
        lambda store: store.picture(store.items()[0], 0),
        lambda store: store.relink(store.path.with_name("mistyped")),
        lambda store: store.remove(3),
        lambda store: open_image(make_tissue()),
        lambda store: open_image(store.items()[0].path, "first"),
        lambda store: Region.from_box((1, 2, 3)),
        lambda store: Region.from_box((1, 2, np.nan, 3)),
    ],
)
def test_invalid_argument_raises_cbir_error_and_changes_nothing(store, call):
    with pytest.raises(CbirError):
        call(store)
    assert len(store) == 9


def test_single_value_or_none_is_accepted_for_a_list(store):
    image, region = make_tissue(), Region.from_box(BOX)
    hit = store.query(image, relevant=None, regions=None)[0]
    assert store.query(image, relevant=hit) == store.query(image, relevant=[hit])
    assert store.query(image, regions=region) == store.query(image, regions=[region])
    store.relabel(hit, case="12")
    assert [h.id for h in store.query(image, case=np.int64(12))] == [hit.id]


@pytest.mark.parametrize("mode", ["P", "CMYK"])
def test_pillow_image_is_converted_to_rgb(store, mode):
    image = Image.fromarray(make_tissue()).convert(mode)
    rgb = np.array(image.convert("RGB"))
    assert summarize_hits(store.query(image)) == summarize_hits(store.query(rgb))
    assert np.array_equal(quantize(image).palette, quantize(rgb).palette)


def test_pixel_size_in_millimetres_is_rejected(empty_store):
    empty_store.add_image(make_tissue(), mpp=0.5)
    with pytest.raises(CbirError, match="in micrometres"):
        empty_store.query(make_tissue(), mpp=0.0005)


def test_file_smaller_than_its_stored_region_is_reported(store, image_directory):
    path = image_directory / "stroma/stroma0.png"
    store.add_regions(path, Annotation(Region.from_box((40, 40, 20, 20)), "drawn"))
    save_image(path, make_tissue(shape=(32, 32)))
    assert "stored region" in store.add(path).failed[0].reason
    assert [region.label for region in store.regions()] == ["drawn"]


def test_large_uncalibrated_query_excludes_background(empty_store, tmp_path):
    pixels = np.full((384, 2304, 3), 245, np.uint8)
    pixels[:256, 1024:1536] = make_tissue(4, shape=(256, 512))
    empty_store.add(save_image(tmp_path / "large.png", pixels))
    assert empty_store.query(tmp_path / "large.png")[0].distance == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("channels", [3, 4])
def test_array_matches_store_with_equal_channel_count(empty_store, tmp_path, channels):
    # Dark like fluorescence, since three bright unnamed channels are read as brightfield RGB.
    planes = (255 - np.dstack([make_tissue(1), make_tissue(2)])[..., :channels]) // 2
    path = tmp_path / "stains.ome.tif"
    tifffile.imwrite(
        path, np.moveaxis(planes, 2, 0), photometric="minisblack", metadata={"axes": "CYX"}
    )
    empty_store.add(path)
    assert empty_store.settings.kind == f"{channels}-channel"
    assert summarize_hits(empty_store.query(planes)) == summarize_hits(empty_store.query(path))
    assert empty_store.add_image(planes[::-1]).added
    bright_planes = np.moveaxis(255 - planes, 2, 0)
    tifffile.imwrite(path, bright_planes, photometric="minisblack", metadata={"axes": "CYX"})
    assert empty_store.add(path).added
