"""The transforms of a query. Each maps (pixels, query index) to (pixels, mask or None)."""

import io
from functools import partial

import numpy as np
from PIL import Image
from retrieval_costs import encode_jpeg
from skimage.color import hed_from_rgb, rgb_from_hed

STAIN_GAINS = np.array([[1.1, 0.9, 1], [0.9, 1.1, 1], [1.1, 1.1, 1], [0.9, 0.9, 1]])


def rotate_image(pixels, _):
    """Rotate by 30 degrees, and mask the corners that this leaves empty."""
    images = Image.fromarray(pixels), Image.new("L", pixels.shape[1::-1], 255)
    pixels, valid_mask = (np.asarray(i.rotate(30, Image.Resampling.BILINEAR)) for i in images)
    return pixels, valid_mask == 255


def shift_stain(pixels, index):
    """Change the densities of haematoxylin and eosin, or of grey, by 10% up or down."""
    gains, density = STAIN_GAINS[index % 4], -np.log((pixels + 1.0) / 256)
    shifted = (
        density @ hed_from_rgb * gains @ rgb_from_hed if pixels.ndim == 3 else density * gains[0]
    )
    return np.rint(256 * np.exp(-shifted) - 1).clip(0, 255).astype(np.uint8), None


def crop_image(pixels, index, crop_size, random_offset=False):
    max_offset = np.maximum(np.array(pixels.shape[:2]) - crop_size, 0)
    y, x = (
        np.random.default_rng(index).integers(max_offset + 1) if random_offset else max_offset // 2
    )
    return pixels[y : y + crop_size, x : x + crop_size], None


def mask_random_outline(pixels, index):
    """Mask a random lobed outline, of about a third of the image."""
    (height, width), phases = pixels.shape[:2], np.random.default_rng(index).uniform(0, 7, 3)
    coordinates = np.linspace(-1, 1, width) + 1j * np.linspace(-1, 1, height)[:, None]
    lobes = np.sin(np.angle(coordinates)[..., None] * [2, 3, 5] + phases).sum(axis=2)
    return pixels, np.abs(coordinates) < 0.64 + 0.12 * lobes


COPY_TRANSFORMS = {
    "rotated 90 degrees": lambda pixels, _: (np.rot90(pixels), None),
    "mirrored": lambda pixels, _: (pixels[:, ::-1], None),
    "JPEG 75": lambda pixels, _: (np.asarray(Image.open(io.BytesIO(encode_jpeg(pixels)))), None),
}
PERTURBATIONS = {"rotated 30 degrees": rotate_image, "stain shift 10%": shift_stain}
REGION_TRANSFORMS = {
    "centre 112 px": partial(crop_image, crop_size=112),
    "centre 64 px": partial(crop_image, crop_size=64),
    "random 64 px": partial(crop_image, crop_size=64, random_offset=True),
    "centre 32 px": partial(crop_image, crop_size=32),
    "random outline": mask_random_outline,
}
