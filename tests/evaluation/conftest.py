import csv

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import napari_runlength_cbir as cbir

# The blur ranges overlap, so that no method is perfect and incorrect scoring is detectable.
BLUR_SIGMAS = {"a": 0.9, "b": 1.1, "c": 1.5}


@pytest.fixture(scope="session")
def make_store(tmp_path_factory):
    """Index synthetic textures, three per case, with `counts[label]` of each label."""

    def make_store(method="zheng", counts=None, names=None, cases=True, masks=False):
        directory, rng = tmp_path_factory.mktemp("study") / "images", np.random.default_rng(0)
        directory.mkdir()
        rows = [["path", "label", "case", "mask"]]
        for label, count in (counts or {"a": 18, "b": 15, "c": 12}).items():
            for index in range(count):
                sigma = BLUR_SIGMAS[label] * rng.uniform(0.8, 1.25)
                noise = gaussian_filter(rng.normal(size=(48, 48, 3)), (sigma, sigma, 0))
                pixels = np.clip(140 + 30 * noise / noise.std(), 0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(directory / f"{label}{index}.png")
                case = f"{label}-{index // 3}" if cases else ""
                mask = "../mask.png" if masks else ""
                rows.append([f"{label}{index}.png", (names or {}).get(label, label), case, mask])
        mask_pixels = np.pad(np.full((36, 36), 255, np.uint8), 6)
        Image.fromarray(mask_pixels).save(directory.parent / "mask.png")
        with (directory / "labels.csv").open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file).writerows(rows)
        store = cbir.Store(directory / "store.cbir", method)
        assert not store.add(directory, labels=directory / "labels.csv").failed
        return store

    return make_store


@pytest.fixture(scope="session")
def store(make_store):
    """Shared between tests, which must not modify it."""
    return make_store()
