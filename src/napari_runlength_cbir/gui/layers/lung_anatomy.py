"""The lung mask and the fissures, as Labels layers that the user corrects."""

from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels

from ...errors import PixelKindError
from ...images.context import MAX_SAMPLE_SIZE, infer_hounsfield_kind
from ...images.pyramid import check_fits_memory
from ...images.regions import Region
from ...images.sample import HOUNSFIELD, Mask
from ...images.source import ImageSource
from ...limits import check_limit
from ...store.sample_extraction import AnatomicalContext
from ..models.anatomy_autosave import AnatomyAutosave
from .codes import create_label_colormap
from .planes import Plane
from .roles import find_layer, set_layer_data

LUNGS, FISSURES = "lungs", "fissures"

# The name, RGB colour and opacity of each layer.
_LAYER_STYLES = {
    LUNGS: ("Lung mask", (60, 200, 120), 0.25),
    FISSURES: ("Fissures", (255, 220, 0), 0.9),
}


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The (H, W) masks of a slice: its `detected_lungs`, and the saved `masks` by layer role."""

    plane: Plane
    detected_lungs: Mask
    masks: dict[str, Mask]
    autosave: AnatomyAutosave


@dataclass
class _LayerState:
    """A plane of the image under a layer, and each slice that the layer shows."""

    plane: Plane
    slices: dict[tuple[int, ...], Anatomy] = field(default_factory=dict)


# Not in layer metadata, which napari copies and other plugins save.
_layer_states: WeakKeyDictionary[Labels, _LayerState] = WeakKeyDictionary()


def open_ct(plane: Plane) -> ImageSource:
    """Return the pixels of `plane`, which must be a CT slice. Call it in a task."""
    source = infer_hounsfield_kind(plane.open_source())
    if source.kind != HOUNSFIELD:
        raise PixelKindError(f"{plane.name} is not CT in Hounsfield units. Open the DICOM file.")
    check_limit(max(source.shape), MAX_SAMPLE_SIZE, "pixels along a CT slice")
    return source


def read_anatomy(plane: Plane, stored: AnatomicalContext, autosave: AnatomyAutosave) -> Anatomy:
    """Return the masks of `plane` from `autosave`, else from `stored`, else detected, in a task."""
    from ...images.lung_segmentation import lung_mask

    source = open_ct(plane)
    detected_lungs = lung_mask(source.read_patch()[0], source.mpp)
    masks = {LUNGS: detected_lungs, FISSURES: np.zeros_like(detected_lungs)}
    for role, stored_region in ((LUNGS, stored.organ), (FISSURES, stored.landmarks)):
        if region := autosave.read_region(role) or stored_region:
            masks[role] = region.to_mask((0, 0, *plane.shape), plane.shape)
    return Anatomy(plane, detected_lungs, masks, autosave)


def show_anatomy(viewer: ViewerModel, anatomy: Anatomy) -> None:
    """Fill one slice of both layers of `viewer` with `anatomy`. Existing paint is preserved."""
    plane = anatomy.plane
    if not plane.is_in_viewer(viewer):
        return
    save_edits(viewer)  # The layers may be about to show another image.
    for role, mask in anatomy.masks.items():
        layer = _find_attached_layer(viewer, role, plane) or _create_layer(viewer, role, plane)
        if plane.transform.index not in (slices := _layer_states[layer].slices):
            slices[plane.transform.index] = anatomy
            layer.data[_get_slice_index(plane)] |= mask
            layer.refresh()


def save_edits(viewer: ViewerModel) -> None:
    """Autosave each slice of `viewer`'s layers that has changed since it was read or saved."""
    for role in _LAYER_STYLES:
        if (layer := find_layer(viewer, role)) and (state := _layer_states.get(layer)):
            for anatomy in state.slices.values():
                mask = layer.data[_get_slice_index(anatomy.plane)] != 0
                if not np.array_equal(mask, anatomy.masks[role]):
                    anatomy.masks[role] = mask
                    anatomy.autosave.save_mask(role, mask)


def detach_anatomy_layers(viewer: ViewerModel) -> None:
    """Hide and stop using `viewer`'s layers, so that one store's masks never replace another's."""
    save_edits(viewer)
    for role in _LAYER_STYLES:
        if (layer := find_layer(viewer, role)) and _layer_states.pop(layer, None):
            layer.visible = False


def is_slice_missing(viewer: ViewerModel, plane: Plane) -> bool:
    """Return whether `viewer`'s layers cover the stack of `plane`, but have not filled `plane`."""
    return any(
        plane.transform.index not in _layer_states[layer].slices
        for layer in _list_attached_layers(viewer, plane)
    )


def create_context_loader(
    viewer: ViewerModel, plane: Plane
) -> Callable[[], AnatomicalContext | None]:
    """Copy a slice of both layers now, and return a function that converts it in a task.

    Parameters
    ----------
    viewer
        Holds the layers.
    plane
        The slice.

    Returns
    -------
    callable
        Returns None unless both layers show `plane`. The context's organ is None if the lungs are
        as they were detected, or have been erased entirely.
    """
    layers = _list_attached_layers(viewer, plane)
    if len(layers) < len(_LAYER_STYLES) or is_slice_missing(viewer, plane):
        return lambda: None
    lungs, fissures = (layer.data[_get_slice_index(plane)] != 0 for layer in layers)
    detected = _layer_states[layers[0]].slices[plane.transform.index].detected_lungs
    return lambda: AnatomicalContext(
        Region.from_mask(lungs) if lungs.any() and not np.array_equal(lungs, detected) else None,
        Region.from_mask(fissures) if fissures.any() else None,
    )


def _get_slice_index(plane: Plane) -> tuple[int | slice, ...]:
    data = plane.layer.data
    return plane.transform.get_level_index(slice(None), slice(None), data, data)


def _find_attached_layer(viewer: ViewerModel, role: str, plane: Plane) -> Labels | None:
    """Return the layer that has `role`, if it lies on the stack of `plane`."""
    layer = find_layer(viewer, role)
    state = _layer_states.get(layer) if layer else None
    return layer if state and plane.is_same_image(state.plane) else None


def _list_attached_layers(viewer: ViewerModel, plane: Plane) -> list[Labels]:
    return [layer for role in _LAYER_STYLES if (layer := _find_attached_layer(viewer, role, plane))]


def _create_layer(viewer: ViewerModel, role: str, plane: Plane) -> Labels:
    """Cover the whole stack, so that each slice retains its corrections and Undo works."""
    image, (name, color, opacity) = plane.layer, _LAYER_STYLES[role]
    check_fits_memory(image.data.shape, np.uint8)
    colormap = create_label_colormap(np.array([color], np.uint8))
    layer = set_layer_data(
        viewer,
        role,
        Labels,
        np.zeros(image.data.shape, np.uint8),
        initial_properties={"name": name, "opacity": opacity, "colormap": colormap},
        affine=image.affine.affine_matrix,
        **{key: getattr(image, key) for key in ("scale", "translate", "rotate", "shear", "units")},
    )
    _layer_states[layer] = _LayerState(plane)
    layer.editable = False  # clears the undo history, which belongs to the previous image
    layer.editable = layer.visible = True
    return layer
