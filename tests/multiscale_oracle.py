"""The multiscale signature as docs/multiscale.md describes it, in two-dimensional NumPy code."""

from itertools import groupby

import numpy as np

LENGTHS = (1, 2, 3, 5, 9, 17)
NEIGHBOUR_OFFSETS = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]


def shift_image(image, dy, dx):
    """Return each pixel's neighbour at (dy, dx), or NaN outside the image."""
    height, width = image.shape
    return np.pad(image, 2, constant_values=np.nan)[2 + dy :, 2 + dx :][:height, :width]


def average_ignoring_nan(a, b):
    return np.where(np.isnan(a), b, np.where(np.isnan(b), a, (a + b) / 2))


def downsample_image(image):
    image = np.pad(image, [(0, size % 2) for size in image.shape], constant_values=np.nan)
    row_means = average_ignoring_nan(image[:, ::2], image[:, 1::2])
    return average_ignoring_nan(row_means[::2], row_means[1::2])


def smooth_image(image, dilation):
    for dy, dx in ((0, dilation), (dilation, 0)):
        taps = np.array([shift_image(image, dy, dx), shift_image(image, -dy, -dx)])
        image = np.where(np.isnan(taps), image, taps).sum(axis=0) / 4 + image / 2
    return image


def digitize_values(values, edges):
    return np.where(np.isnan(values), -1, np.digitize(values, edges))


def count_joint_classes(first, row_count, second, column_count):
    counts = np.zeros((row_count, column_count))
    is_valid = (first >= 0) & (second >= 0)
    np.add.at(counts, (first[is_valid], second[is_valid]), 1)
    return counts.ravel()


def count_segments(mask):
    """Count the straight segments of each length that fit, by scanning every line."""
    lines = [*mask, *mask.T]
    for flipped in (mask, mask[::-1]):
        lines += [flipped.diagonal(i) for i in range(1 - len(mask), mask.shape[1])]
    run_lengths = np.array([len([*run]) for line in lines for value, run in groupby(line) if value])
    return np.array([np.maximum(run_lengths - length + 1, 0).sum() for length in LENGTHS])


def count_run_pixels(codes, k):
    region_counts = count_segments(codes >= 0)
    proportions = np.array(
        [count_segments(codes == code) / np.maximum(region_counts, 1) for code in range(k)]
    )
    cumulative_counts = np.maximum.accumulate(proportions[:, ::-1], axis=1)[:, ::-1] * np.sum(
        codes >= 0
    )
    return -np.diff(cumulative_counts, append=0).ravel()


def fit_codebook(values):
    """Return the centres, the edges, the mean and the standard deviation."""
    values = np.sort(values[~np.isnan(values)])
    step = max(np.ptp(values), 1e-6) / 511
    values = values[0] + np.floor((values - values[0]) / step + 0.5) * step
    centres = np.quantile(values, (np.arange(8) + 0.5) / 8, method="inverted_cdf") + step / 4
    for _ in range(5):
        for code in range(6, -1, -1):
            centres[code] = min(centres[code], centres[code + 1] - 0.02 * values.mean() - 1e-6)
        palette, edges = centres.clip(0, 1), (centres[1:] + centres[:-1]) / 2
        codes = np.digitize(values, edges, right=True)
        for code in np.unique(codes):
            centres[code] = values[codes == code].mean()
    return palette, edges, values.mean(), values.std()


def compute_curvature(image, noise_floor):
    xx = shift_image(image, 0, 1) + shift_image(image, 0, -1) - 2 * image
    yy = shift_image(image, 1, 0) + shift_image(image, -1, 0) - 2 * image
    xy = (
        shift_image(image, 1, 1)
        + shift_image(image, -1, -1)
        - shift_image(image, 1, -1)
        - shift_image(image, -1, 1)
    ) / 4
    anisotropy = (xx - yy) ** 2 + 4 * xy**2 + noise_floor**2
    return (xx + yy) / anisotropy**0.5, (
        compute_gradient_products(image)[2] / (anisotropy + (xx + yy) ** 2)
    ) ** 0.5


def compute_gradient_products(image):
    dx, dy = (
        shift_image(image, 0, 1) - shift_image(image, 0, -1),
        shift_image(image, 1, 0) - shift_image(image, -1, 0),
    )
    squared = (dx + 1j * dy + 0 * image) ** 2
    return squared.real, squared.imag, np.abs(squared)


def classify_patterns(image, margin):
    neighbours = np.array([shift_image(image, *offset) for offset in NEIGHBOUR_OFFSETS])
    brighter = neighbours > image + margin
    arcs = (brighter & ~np.roll(brighter, 1, axis=0)).sum(axis=0)
    pattern_classes = np.where(arcs < 2, brighter.sum(axis=0), np.where(arcs == 2, 9, 10))
    return np.where(np.isnan(neighbours.sum(axis=0) + image), -1, pattern_classes)


def compute_signature(pixels, mask):
    """Return {block: values} for (H, W, channels) pixels in 0..1, and a mask that spans them."""
    channels = [np.where(mask, channel, np.nan) for channel in np.moveaxis(pixels, 2, 0)]
    image = np.mean(channels, axis=0)
    palette, edges, mean, deviation = fit_codebook(downsample_image(image))
    blocks = {"palette": palette, "size": np.log2([mask.sum()]) / 32}
    if len(channels) > 1:
        tones = digitize_values(downsample_image(image), edges[1::2])
        sums = np.array(
            [[downsample_image(c)[tones == tone].sum() for tone in range(4)] for c in channels]
        )
        blocks["colour"] = (sums**2 / (sums**2 + sums.mean(axis=0) ** 2)).ravel()
    contrast = deviation + 0.01 * mean + 1e-5
    noise_floor = 0.005 * contrast + 0.003 * mean

    proportions = {}

    def add_block(name, level, counts):
        proportions[name] = (counts + 64 * proportions.get(name, 1 / len(counts))) / (
            counts.sum() + 64
        )
        blocks[f"{name} {2**level} px"] = proportions[name] ** 0.5

    for level in range(4):
        tones = digitize_values(image, edges[1::2])
        form, slope = compute_curvature(smooth_image(image, 1), noise_floor)
        forms = digitize_values(form, [-2.4, -1, -0.3, 0.3, 1, 2.4])
        add_block("runs", level, count_run_pixels(digitize_values(image, edges), 8))
        add_block(
            "edges", level, count_joint_classes(forms, 7, digitize_values(slope, [0.75, 1.5, 3]), 4)
        )
        if level == 3:
            break
        add_block("forms", level, count_joint_classes(forms, 7, tones, 4))
        add_block(
            "patterns",
            level,
            count_joint_classes(
                classify_patterns(image, 0.05 * contrast + 0.008 * mean), 11, tones, 4
            ),
        )

        fine = [
            smooth_image(downsample_image(product), 1)
            for product in compute_gradient_products(image)
        ]
        image = downsample_image(image)
        blurred = smooth_image(smooth_image(image, 1), 2)
        coarse, min_energy = compute_gradient_products(blurred), (4 * noise_floor) ** 2
        alignment = fine[0] * coarse[0] + fine[1] * coarse[1]
        alignment = digitize_values(
            alignment / (fine[2] + min_energy) / (coarse[2] + min_energy / 100),
            [-0.4, -0.15, 0.15, 0.4],
        )
        outlines = 2 * digitize_values(coarse[2] ** 0.5 / contrast, [0.12, 0.3]) + (
            image >= edges[3]
        )
        add_block("alignment", level, count_joint_classes(alignment, 5, outlines, 6))
    return blocks
