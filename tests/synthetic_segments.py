"""Synthetic two-texture images with strokes, for the segmentation tests."""

import numpy as np
from scipy import ndimage


def make_disc_image(shape=(200, 300), seed=0, channels=3):
    """Return an image of two textures of equal mean and variance, and its classes 1 and 2."""
    rng = np.random.default_rng(seed)
    ys, xs = np.indices(shape)
    truth = 1 + (np.hypot(ys / shape[0] - 0.5, xs / shape[1] - 0.65) < 0.3).astype(np.uint8)
    fine, coarse = (ndimage.gaussian_filter(rng.normal(size=shape), s) for s in (0.8, 3))
    texture = np.where(truth == 1, fine / fine.std(), coarse / coarse.std())
    means = np.resize([170, 110, 160], channels)
    pixels = means + 22 * texture[..., None] + rng.normal(0, 2, (*shape, channels))
    return pixels.clip(0, 255).astype(np.uint8), truth


def draw_strokes(shape, values=(1, 2), dtype=np.uint8):
    """Return one thin stroke in each class of `make_disc_image`."""
    strokes, (height, width) = np.zeros(shape, dtype), shape
    strokes[height // 5 : 4 * height // 5, width // 8 : width // 8 + 3] = values[0]
    strokes[height // 2 : height // 2 + 3, 9 * width // 20 : 17 * width // 20] = values[1]
    return strokes
