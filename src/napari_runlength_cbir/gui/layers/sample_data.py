"""The entries of File > Open Sample."""

from ...sample_data import download, images
from .slide_reader import LayerData, read_slide


def read_immunohistochemistry() -> list[LayerData]:
    """Return the layer data of scikit-image's image of colonic glands."""
    return read_slide(images.create_sample_image())


def read_synthetic_slide() -> list[LayerData]:
    """Return the layer data of the demo's synthetic slide, which is generated on first use."""
    return read_slide(images.create_synthetic_slide())


def read_skin_slide() -> list[LayerData]:
    """Return the layer data of OpenSlide's skin slide, which is downloaded on first use."""
    return read_slide(download.download_skin_slide())
