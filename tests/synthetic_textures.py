"""Synthetic images with a known texture at each pixel."""

import numpy as np


def generate_block_texture(size, shape, seed=0, channels=3):
    """Return random blocks of `size` pixels. All sizes have the same colour distribution."""
    coarse_shape = (-(-shape[0] // size), -(-shape[1] // size), channels)
    blocks = np.random.default_rng(seed).integers(40, 200, coarse_shape, np.uint8)
    return blocks.repeat(size, 0).repeat(size, 1)[: shape[0], : shape[1]]


def generate_texture_mosaic(layout, square_size=128, seed=0, channels=3):
    """Return an image and its per-pixel block sizes. In `layout`, 0 is the background."""
    block_sizes = np.array(layout).repeat(square_size, 0).repeat(square_size, 1)
    image = np.full((*block_sizes.shape, channels), 242, np.uint8)
    for size in np.unique(block_sizes[block_sizes > 0]).tolist():
        texture = generate_block_texture(size, block_sizes.shape, seed + size, channels)
        image[block_sizes == size] = texture[block_sizes == size]
    return image, block_sizes


def compute_iou(first_mask, second_mask):
    """Return the intersection over union of two boolean masks."""
    return (first_mask & second_mask).sum() / (first_mask | second_mask).sum()
