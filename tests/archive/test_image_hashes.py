import numpy as np
from scipy.signal.windows import cosine
from synthetic_archives import make_tissue

from napari_runlength_cbir.archive import image_hashes
from napari_runlength_cbir.archive.image_hashes import compute_image_hash
from napari_runlength_cbir.search.unit_vectors import normalize_rows


def test_hash_of_one_window_matches_the_fft(monkeypatch):
    for name in ("_TAPERS", "_BASES"):
        monkeypatch.setattr(image_hashes, name, getattr(image_hashes, name)[:1])
    grey = np.random.default_rng(0).integers(256, size=(32, 32), dtype=np.uint8)
    window = np.outer(cosine(32), cosine(32)) / cosine(32).sum() ** 2
    spectrum = np.abs(np.fft.fft2(window * (grey - np.average(grey, weights=window))))
    expected = [
        (y * y + x * x) ** 0.25 * abs(spectrum[y, x] + sign * spectrum[y, -x])
        for sign, start in ((1, 0), (-1, 1))
        for y in range(start, 8)
        for x in range(start, 8)
    ]
    np.testing.assert_allclose(np.sort(compute_image_hash(grey)), np.sort(expected), atol=1e-4)


def test_hash_ignores_quarter_turns_and_mirroring():
    image = make_tissue(1, 0, (32, 32))
    for copy in (np.rot90(image), image[::-1], image[:, ::-1]):
        np.testing.assert_allclose(compute_image_hash(copy), compute_image_hash(image), atol=1e-4)


def test_corner_crop_is_nearest_to_its_original():
    images = [make_tissue(1, seed, (96, 96)) for seed in range(20)]
    originals, crops = (
        normalize_rows(np.array([compute_image_hash(image[start:, start:]) for image in images]))
        for start in (0, 10)
    )
    assert (crops @ originals.T).argmax(axis=1).tolist() == list(range(20))
