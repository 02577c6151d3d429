"""Synthetic tissue in haematoxylin and DAB, generated from a seed. It is not real data."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

TISSUES = ("glands", "stroma", "lymphocytes", "fat", "tumour")
GLANDS, STROMA, LYMPHOCYTES, FAT, TUMOUR, BACKGROUND = range(6)

type Layout = NDArray[np.uint8]
"""(H, W): an index into `TISSUES`, or `BACKGROUND`. A pixel is 1 um."""

# Optical densities in RGB (Ruifrok and Johnston, 2001).
_STAIN_DENSITIES = np.array([[0.65, 0.70, 0.29], [0.27, 0.57, 0.78]], np.float32)
# Haematoxylin and DAB between the cells, out of 255.
_INTERSTITIAL_STAINS = np.array(
    [[22, 14], [24, 12], [38, 8], [34, 50], [36, 130], [0, 0]], np.uint8
)
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(14) / 14)


def render_tissue(layout: Layout, seed: int) -> NDArray[np.uint8]:
    """Return (H, W, 3) RGB pixels for a `layout` of tissues, randomised by `seed`."""
    rng = np.random.default_rng(seed)
    canvas = _Canvas(layout, rng)
    orientations = 2 * np.pi * generate_smooth_noise(layout.shape, 300, rng)
    for tissue in (STROMA, GLANDS):
        for center in canvas.sample_positions(tissue, 9):
            angle = orientations[int(center.imag), int(center.real)] + rng.normal(0, 0.2)
            canvas.draw_ellipse(center, 14, 0.8, angle, rng.uniform(8, 50), rng.uniform(0, 40))
            if rng.random() < 0.18:
                canvas.draw_ellipse(center, 6, 2.2, angle, rng.uniform(90, 150), 8)
    for center in canvas.sample_positions(LYMPHOCYTES, 8):
        canvas.draw_ellipse(center, 3.2, 2.8, rng.uniform(0, 3), rng.uniform(120, 210), 4)
    for center in canvas.sample_positions(TUMOUR, 15):
        canvas.draw_ellipse(
            center, rng.uniform(4, 8), 4, rng.uniform(0, 3), rng.uniform(70, 150), 40
        )
    for center in canvas.sample_positions(FAT, 38, jitter=0.12):
        canvas.draw_ellipse(
            center, rng.uniform(18, 22), rng.uniform(16, 19), rng.uniform(0, 3), 2, 0
        )
    for center in canvas.sample_positions(GLANDS, 84, jitter=0.1):
        canvas.draw_gland(center)
    blurred = np.asarray(canvas.image.filter(ImageFilter.GaussianBlur(0.8)), np.float32)
    gain = 0.75 + 0.5 * generate_smooth_noise(layout.shape, 3, rng)
    density = (blurred * gain[..., None]) @ (
        _STAIN_DENSITIES * rng.uniform(0.85, 1.15, (2, 1)) / 130
    )
    return np.asarray(244 * np.exp(-density)).astype(np.uint8)


def generate_smooth_noise(
    shape: tuple[int, ...], wavelength: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Return a smooth (H, W) field, from about 0 to 1, that varies over `wavelength` pixels."""
    coarse = rng.random([size // wavelength + 2 for size in shape], np.float32)
    return np.asarray(
        Image.fromarray(coarse).resize((shape[1], shape[0]), Image.Resampling.BICUBIC)
    )


class _Canvas:
    """The concentrations of both stains. Points are complex numbers, x + yj."""

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        self.layout, self.rng = layout, rng
        self.image = Image.fromarray(_INTERSTITIAL_STAINS[layout])
        self.draw = ImageDraw.Draw(self.image)

    def sample_positions(self, tissue: int, spacing: int, jitter: float = 0.3) -> Iterator[complex]:
        """Yield the points of a jittered grid that lie on `tissue`."""
        height, width = self.layout.shape
        rows, columns = np.mgrid[: height // spacing + 2, : width // spacing + 2]
        offsets = self.rng.normal(0, jitter, (2, *rows.shape)) - self.rng.random((2, 1, 1))
        y = ((rows + offsets[0]) * spacing).clip(0, height - 1)
        x = ((columns + rows % 2 / 2 + offsets[1]) * spacing).clip(0, width - 1)
        yield from (x + 1j * y)[self.layout[y.astype(int), x.astype(int)] == tissue]

    def draw_ellipse(
        self,
        center: complex,
        major_radius: float,
        minor_radius: float,
        angle: float,
        hematoxylin: float,
        dab: float,
    ) -> None:
        outline = center + (
            major_radius * _UNIT_CIRCLE.real + 1j * minor_radius * _UNIT_CIRCLE.imag
        ) * np.exp(1j * angle)
        self.draw.polygon(outline.view(np.float64).tolist(), (int(hematoxylin), int(dab)))

    def draw_gland(self, center: complex) -> None:
        rng = self.rng
        major_radius, minor_radius, angle = (
            rng.uniform(34, 44),
            rng.uniform(28, 34),
            rng.uniform(0, 3),
        )
        self.draw_ellipse(center, major_radius, minor_radius, angle, 34, rng.uniform(130, 190))
        self.draw_ellipse(center, major_radius * 0.35, minor_radius * 0.25, angle, 6, 16)
        for phase in np.linspace(0, 2 * np.pi, 22, endpoint=False) + rng.normal(0, 0.06, 22):
            offset = (
                0.76
                * (major_radius * np.cos(phase) + 1j * minor_radius * np.sin(phase))
                * np.exp(1j * angle)
            )
            self.draw_ellipse(
                center + offset, 5.5, 2.6, float(np.angle(offset)), rng.uniform(70, 130), 70
            )
