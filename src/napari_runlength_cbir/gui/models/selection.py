"""The image and the region that every tab of a viewer works on."""

from dataclasses import dataclass

from napari.layers import Image, Layer
from psygnal import Signal

from ...errors import CbirError

WHOLE_IMAGE, CURRENT_VIEW = "Whole image", "Current view"
NO_IMAGE = "Open an image or a slide, or try File > Open Sample > Run-length CBIR."

type RegionSource = str | Layer
"""`WHOLE_IMAGE`, `CURRENT_VIEW`, or a Shapes or Labels layer."""


class NoImageError(CbirError):
    """An action needs an image, and none is selected."""

    def __init__(self, message: str = NO_IMAGE) -> None:
        super().__init__(message)


@dataclass(frozen=True)
class ImageChoice:
    """One Image layer, or several that are the channels of one image.

    Attributes
    ----------
    layers
        The layers, in channel order.
    channel_axis
        The axis of a single layer that holds channels, although napari shows it as a stack.
    """

    layers: tuple[Image, ...]
    channel_axis: int | None = None

    @property
    def name(self) -> str:
        """The text shown in the Image list."""
        names = " + ".join(layer.name for layer in self.layers)
        return names if self.channel_axis is None else f"{names} (planes as channels)"


class SelectionModel:
    """The selected image and region source.

    Attributes
    ----------
    image
        None when no image is open.
    region_source
        Where the regions of the image are read from.
    """

    choices_changed = Signal()
    """A layer was added, removed or renamed, or the selection was set."""
    plane_changed = Signal()
    """The image, its data, its transform, its pixel size or the displayed plane changed."""
    region_changed = Signal()
    """The region source or its contents changed."""

    def __init__(self) -> None:
        self.image: ImageChoice | None = None
        self.region_source: RegionSource = WHOLE_IMAGE

    def set_selection(self, image: ImageChoice | None, region_source: RegionSource) -> None:
        """Set both parts of the selection, then emit the signals of those that changed.

        Parameters
        ----------
        image
            The image of every tab.
        region_source
            The region source of every tab.
        """
        image_changed, region_changed = image != self.image, region_source != self.region_source
        self.image, self.region_source = image, region_source
        self.choices_changed.emit()
        if image_changed:
            self.plane_changed.emit()
        if region_changed:
            self.region_changed.emit()
