"""The structures that "assert-lung" measures, as one layer for each kind."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels
from numpy.typing import NDArray

from ...images.context import read_context_sample
from ...images.regions import Region
from ...images.tiling import snap_scale
from ...store.sample_extraction import AnatomicalContext
from ...store.settings import Settings
from .codes import create_label_colormap, generate_contrasting_colors
from .lung_anatomy import open_ct
from .planes import Plane
from .roles import find_layer, set_layer_data


@dataclass(frozen=True, eq=False)
class LungStructures:
    """Each kind's (h, w) mask and object count. A mask pixel spans `step` pixels of `plane`."""

    plane: Plane
    step: float
    masks: dict[str, NDArray[np.uint8]]
    counts: dict[str, int]

    def format_summary(self) -> str:
        """Return the status line, which counts each kind that was found."""
        counts = [f"{name} {count}" for name, count in self.counts.items() if count]
        return f"Found: {', '.join(counts) or 'nothing'}."


def find_structures(
    plane: Plane,
    regions: Sequence[Region],
    context: AnatomicalContext,
    settings: Settings,
    ignore_scale: bool,
) -> LungStructures:
    """Detect the structures at a store's working resolution. Call it in a task.

    Parameters
    ----------
    plane
        A CT slice.
    regions
        Where to search. None at all means both lungs.
    context
        The corrected lung mask and fissures.
    settings, ignore_scale
        Determine the working resolution.

    Returns
    -------
    LungStructures
        The union over the regions.
    """
    from ...signatures.assert_features.lung import STRUCTURES, count_objects, lung_structures

    source = open_ct(plane)
    settings = settings.resolve_from_image(source, ignore_scale)
    source, scale = settings.conform_image(source, ignore_scale)
    detections = [
        lung_structures(
            read_context_sample(source, region, scale, context.organ, context.landmarks)
        )
        for region in regions or (None,)
    ]
    masks = {name: [detection[name] for detection in detections] for name in STRUCTURES}
    return LungStructures(
        plane,
        snap_scale(scale),
        {name: np.any(masks[name], axis=0).astype(np.uint8) for name in STRUCTURES},
        {name: sum(map(count_objects, masks[name])) for name in STRUCTURES},
    )


def show_structures(viewer: ViewerModel, structures: LungStructures) -> None:
    """Show each kind in `structures` that was found, and empty `viewer`'s layers of the others."""
    plane, colors = structures.plane, generate_contrasting_colors(len(structures.masks))
    for (name, mask), color in zip(structures.masks.items(), colors, strict=True):
        role = f"structure: {name}"
        if structures.counts[name] or find_layer(viewer, role):
            colormap = create_label_colormap(color[None])
            layer = set_layer_data(
                viewer,
                role,
                Labels,
                plane.embed_array(mask),
                initial_properties={
                    "name": name.capitalize(),
                    "colormap": colormap,
                    "opacity": 0.5,
                },
                **plane.get_placement(step=structures.step),
            )
            layer.editable = False  # swapping the data resets it
