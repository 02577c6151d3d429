import io
from threading import Event

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from synthetic_archives import make_tissue

from napari_runlength_cbir.archive import duplicates
from napari_runlength_cbir.archive.registration import (
    MIN_COPY_CORRELATION,
    compute_copy_correlation,
    compute_detail_image,
)
from napari_runlength_cbir.archive.store import Store
from napari_runlength_cbir.errors import CancelledError, StoreWarning


def recompress_image(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=40)
    return Image.open(buffer)


CHANGES = {
    "identical": lambda image: image,
    "turned": lambda image: image.rotate(90),
    "rotated": lambda image: image.rotate(12, Image.Resampling.BILINEAR, fillcolor="white"),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "recompressed": recompress_image,
    "reduced": lambda image: image.reduce(2),
    "enlarged": lambda image: image.resize((image.width * 3 // 2,) * 2),
    "cropped": lambda image: image.crop((image.width // 8, 3, image.width, image.height - 6)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
}


def list_group_names(store):
    return sorted(sorted(item.name for item in group) for group in store.find_duplicates())


def test_every_kind_of_copy_of_real_tissue_is_found(data, index_images):
    paths = sorted((data / "ebhi" / "images").glob("*/*"))[::16]
    originals = [Image.open(path).convert("RGB") for path in paths]
    images = {f"{index}.png": np.asarray(image) for index, image in enumerate(originals)}
    for index, (name, change) in enumerate(CHANGES.items()):
        images[f"{name}.png"] = np.asarray(change(originals[index]))
    expected = [[f"{index}.png", f"{name}.png"] for index, name in enumerate(CHANGES)]
    assert list_group_names(index_images(images)) == expected


@pytest.mark.parametrize("method", ["multiscale", "zheng", "histogram"])
def test_groups_flag_conflicts_and_nothing_is_removed(index_images, method):
    first, second = make_tissue(1, 1), make_tissue(1, 2)
    images = {"a.png": first, "b.png": first[::-1], "c.png": second, "d.png": second}
    store = index_images(images | {"e.png": np.rot90(second), "f.png": make_tissue(1, 3)}, method)
    items = {item.name: item for item in store.items()}
    store.relabel([items["a.png"], items["c.png"]], label="x", case="1")
    store.relabel(items["d.png"], label="y", case="2")
    conflicting, consistent = store.find_duplicates()
    assert [item.name for item in conflicting] == ["c.png", "d.png", "e.png"]
    assert (conflicting.spans_labels, conflicting.spans_cases) == (True, True)
    assert [item.name for item in conflicting.redundant_items] == ["e.png"]
    assert (len(consistent), consistent.spans_labels, consistent.spans_cases) == (2, False, False)
    assert len(store) == 6


def test_blank_and_neighbouring_images_are_not_duplicates(index_images):
    field = make_tissue(1, 0, (96, 288))
    noise = np.random.default_rng(0).normal(240, 3, (96, 96, 3)).astype(np.uint8)
    shading = np.broadcast_to(np.linspace(200, 250, 96)[:, None, None], noise.shape)
    blanks = [noise, np.full_like(noise, 255), shading.astype(np.uint8)] * 2
    images = {f"blank{index}.png": blank for index, blank in enumerate(blanks)}
    images |= {f"field{x}.png": field[:, x : x + 96] for x in range(0, 193, 48)}
    assert index_images(images).find_duplicates() == []


def test_tiles_match_across_slides_but_not_their_neighbours(index_images):
    tiles = [make_tissue(1, seed) for seed in range(4)]
    images = {"a.png": np.hstack([tiles[0], tiles[0], tiles[1]])}
    images["b.png"] = np.hstack([tiles[2], tiles[3], np.rot90(tiles[1])[::-1] // 8 * 8])
    (group,) = index_images(images, tile=64).find_duplicates()
    assert [(item.name, item.box[1]) for item in group] == [("a.png", 128), ("b.png", 128)]


def test_many_copies_form_one_group(index_images):
    original, rng = make_tissue(2, 0), np.random.default_rng(0)
    copies = (original + rng.normal(0, 2, (20, *original.shape))).clip(0, 255).astype(np.uint8)
    store = index_images({f"{index}.png": copy for index, copy in enumerate(copies)})
    assert [len(group) for group in store.find_duplicates()] == [20]


def test_missing_images_are_compared_by_their_overviews(index_images):
    image = make_tissue(1, 0)
    store = index_images({"a.png": image, "b.png": image[::-1] // 4 * 4})
    for file in store.files():
        file.path.unlink()
    assert list_group_names(store) == [["a.png", "b.png"]]


def test_missing_slide_is_reported(index_images):
    store = index_images({"long.png": make_tissue(1, 0, (64, 2048))}, tile=64)
    store.files()[0].path.unlink()
    with pytest.warns(StoreWarning, match="long.png"):
        assert store.find_duplicates() == []


def test_large_store_verifies_the_closest_pairs_first(labelled_store, monkeypatch):
    labelled_store.add_image(labelled_store.picture(labelled_store.items()[0])[::-1] // 2 * 2)
    monkeypatch.setattr(duplicates, "CACHED_IMAGE_COUNT", 0)
    monkeypatch.setattr(duplicates, "_BATCH_SIZE", 4)
    monkeypatch.setattr(duplicates, "_WINDOW_COST", 1)
    steps = []
    groups = labelled_store.find_duplicates(progress=lambda *step: steps.append(step[2]))
    assert [len(group) for group in groups] == [2]
    assert steps.count("Comparing candidates") == 2  # one batch of each ranking


def test_empty_store_has_no_duplicates(tmp_path):
    assert Store(tmp_path / "empty.cbir").find_duplicates() == []


def test_stop_cancels(labelled_store):
    (stop := Event()).set()
    with pytest.raises(CancelledError):
        labelled_store.find_duplicates(stop=stop)


def test_correlation_separates_a_copy_from_the_same_texture():
    image, other = (make_tissue(4, seed, (128, 128)) for seed in (0, 1))
    detail = compute_detail_image(image)
    assert compute_copy_correlation(detail, compute_detail_image(image[10:, :-12][::-1])) > 0.9
    assert compute_copy_correlation(detail, compute_detail_image(other)) < MIN_COPY_CORRELATION / 2
