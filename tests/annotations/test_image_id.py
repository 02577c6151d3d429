import dask.array as da
import numpy as np
import tifffile

import napari_runlength_cbir as cbir
from napari_runlength_cbir.annotations import image_id
from napari_runlength_cbir.annotations.image_id import ImageId

PIXELS = (np.arange(300 * 400).reshape(300, 400) % 251).astype(np.uint8)


def test_identity_follows_content_and_not_the_path(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS)
    expected = ImageId.from_image(path)
    (tmp_path / "moved").mkdir()
    assert ImageId.from_image(path.rename(tmp_path / "moved" / "b.tif")) == expected
    edited = PIXELS.copy()
    edited[150, 200] += 1
    tifffile.imwrite(path, edited)
    assert ImageId.from_image(path) != expected
    assert ImageId.from_image(edited) != ImageId.from_image(PIXELS)
    assert ImageId.from_image(da.from_array(PIXELS, 64)) == ImageId.from_image(PIXELS)


def test_small_specimens_between_the_sampled_patches_differ(monkeypatch):
    monkeypatch.setattr(image_id, "_MAX_HASHED_BYTES", 1000)
    first, second = np.zeros((2, 4000, 4000), np.uint8)
    first[300:400, 300:400], second[300:400, 300:400] = 1, 2
    assert ImageId.from_image(first) != ImageId.from_image(second)
    pyramids = [[pixels, pixels[::8, ::8]] for pixels in (first, second)]
    assert ImageId.from_image(pyramids[0]) != ImageId.from_image(pyramids[1])


def test_planes_of_a_file_differ(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", [PIXELS] * 2, photometric="minisblack")
    first, second = (ImageId.from_image(cbir.open_image(path, plane)) for plane in (0, 1))
    assert (first.digest, first.plane, second.plane) == (second.digest, 0, 1)


def test_digests_are_those_of_database_format_1(tmp_path, monkeypatch):
    (path := tmp_path / "a.pgm").write_bytes(b"P5 400 300 255\n" + PIXELS.tobytes())
    digests = [ImageId.from_image(image).digest[:12] for image in (PIXELS, path)]
    assert image_id._MAX_HASHED_BYTES == 1 << 26
    monkeypatch.setattr(image_id, "_MAX_HASHED_BYTES", 1000)
    digests += [ImageId.from_image(image).digest[:12] for image in (PIXELS, path)]
    assert digests == ["b05897cb26d7", "7d98883e6b15", "7dcd906bc647", "0e347a472a6a"]
