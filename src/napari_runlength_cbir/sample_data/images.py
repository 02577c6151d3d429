"""The sample images, as arrays and as files. An existing file is never rewritten."""

from importlib.metadata import version
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from ..file_output import create_directory, write_atomically, write_csv
from ..user_directories import get_data_directory
from .synthetic_tissue import (
    BACKGROUND,
    FAT,
    GLANDS,
    LYMPHOCYTES,
    STROMA,
    TISSUES,
    TUMOUR,
    generate_smooth_noise,
    render_tissue,
)

MPP = 1.0
"""The pixel size of the synthetic images. The real one has none, and is assigned the same."""

SLIDE_GLANDS_BOX = (880, 1000, 240, 240)
"""(y, x, height, width) of some glands in the synthetic slide."""

_IMAGES_PER_TISSUE, _CASE_COUNT, _IMAGE_SIZE = 12, 6, 160
_SLIDE_SHAPE = (1536, 2048)  # in um
# Islands in the stroma: the tissue, and its centre and radius as fractions of the slide's height.
_ISLANDS = (
    (GLANDS, 0.34, 0.40, 0.15),
    (GLANDS, 0.70, 0.88, 0.13),
    (GLANDS, 0.24, 0.86, 0.08),
    (TUMOUR, 0.68, 0.46, 0.13),
    (LYMPHOCYTES, 0.46, 0.70, 0.09),
    (FAT, 0.46, 1.10, 0.14),
)


def get_sample_directory() -> Path:
    """Return the directory of this release's samples, in the user's data directory."""
    return get_data_directory() / f"samples-{version('napari-runlength-cbir')}"


def load_immunohistochemistry() -> NDArray[np.uint8]:
    """Return scikit-image's image of colonic glands in DAB and haematoxylin, 512 x 512 x 3."""
    from skimage import data

    return np.asarray(data.immunohistochemistry())


def create_sample_image(directory: Path | None = None) -> Path:
    """Write the real sample to `directory` with a nominal pixel size, and return its path."""
    if _prepare_missing_file(path := (directory or get_sample_directory()) / "sample.ome.tif"):
        with write_atomically(path, overwrite=True) as temporary_path:
            pixels = load_immunohistochemistry()
            tifffile.imwrite(temporary_path, pixels, ome=True, metadata=_create_ome_metadata(MPP))
    return path


def create_synthetic_collection(directory: Path | None = None) -> tuple[Path, Path]:
    """Write synthetic images of five tissues, and return their directory and label table."""
    directory = directory or get_sample_directory()
    rows = []
    for tissue, label in enumerate(TISSUES):
        for number in range(_IMAGES_PER_TISSUE):
            name = f"images/{label}/{label}-{number + 1:02}.png"
            rows.append([name, label, f"synthetic {number % _CASE_COUNT + 1}", MPP])
            if _prepare_missing_file(directory / name):
                pixels = render_tissue(
                    np.full((_IMAGE_SIZE, _IMAGE_SIZE), tissue, np.uint8), seed=len(rows)
                )
                with write_atomically(directory / name, overwrite=True) as temporary_path:
                    Image.fromarray(pixels).save(temporary_path)
    if _prepare_missing_file(table_path := directory / "labels.csv"):
        write_csv(table_path, ["path", "label", "case", "mpp"], rows)
    return directory / "images", table_path


def create_synthetic_slide(directory: Path | None = None) -> Path:
    """Write a synthetic pyramidal OME-TIFF at 0.5 um/px to `directory`, and return its path."""
    if _prepare_missing_file(path := (directory or get_sample_directory()) / "slide.ome.tif"):
        image = Image.fromarray(render_tissue(_create_slide_layout(), seed=0))
        base_level = image.resize((2 * image.width, 2 * image.height), Image.Resampling.BICUBIC)
        with (
            write_atomically(path, overwrite=True) as temporary_path,
            tifffile.TiffWriter(temporary_path, ome=True) as tiff,
        ):
            for level in (base_level, image, image.reduce(2)):
                tiff.write(
                    np.asarray(level),
                    tile=(256, 256),
                    compression="jpeg",
                    subifds=2 if level is base_level else None,
                    subfiletype=int(level is not base_level),
                    metadata=_create_ome_metadata(MPP / 2) if level is base_level else None,
                )
    return path


def _create_slide_layout() -> NDArray[np.uint8]:
    rng = np.random.default_rng(0)
    y, x = (
        axis.astype(np.float32) / _SLIDE_SHAPE[0]
        + 0.08 * (generate_smooth_noise(_SLIDE_SHAPE, 160, rng) - 0.5)
        for axis in np.indices(_SLIDE_SHAPE, sparse=True)
    )
    layout = np.full(_SLIDE_SHAPE, STROMA, np.uint8)
    for tissue, center_y, center_x, radius in _ISLANDS:
        layout[np.hypot(y - center_y, x - center_x) < radius] = tissue
    layout[np.hypot((y - 0.5) / 0.43, (x - 0.67) / 0.58) > 1] = BACKGROUND
    return layout


def _create_ome_metadata(mpp: float) -> dict[str, float]:
    return {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp}


def _prepare_missing_file(path: Path) -> bool:
    """Create the parent directory of `path`, and return whether the file must be written."""
    create_directory(path.parent)
    return not path.exists()
