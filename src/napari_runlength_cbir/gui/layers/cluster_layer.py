"""A store's clusters on an image: as a layer, or as the first annotations of a class."""

from typing import TYPE_CHECKING

import numpy as np
import shapely
from napari.components import ViewerModel
from napari.layers import Labels

from ...annotations.annotation import Annotation
from ...annotations.model import AnnotationSet
from ...errors import CbirError
from ...images.regions import Region
from .codes import create_label_colormap, generate_contrasting_colors
from .planes import Plane
from .roles import set_layer_data

if TYPE_CHECKING:
    from ...archive.cluster_map import ClusterMap

CLUSTERS = "clusters"

_DISPLAY_SIZE = 4096


def show_cluster_map(
    viewer: ViewerModel, plane: Plane, cluster_map: ClusterMap, count: int
) -> None:
    """Show `cluster_map`, which has `count` clusters, over `plane` in `viewer`."""
    # The last cells extend past the image, so they are resampled to a grid that ends at its edge.
    shape = np.minimum(plane.shape, max(_DISPLAY_SIZE, *cluster_map.labels.shape))
    steps = np.divide(plane.shape, shape)
    rows, columns = (
        ((np.arange(size) + 0.5) * step // cluster_map.cell_size).astype(np.intp)
        for size, step in zip(shape, steps, strict=True)
    )
    labels = cluster_map.labels.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    layer = set_layer_data(
        viewer,
        CLUSTERS,
        Labels,
        plane.embed_array(labels),
        initial_properties={"name": "Clusters", "opacity": 0.45},
        above=plane.get_top_layer(viewer),
        colormap=create_label_colormap(generate_contrasting_colors(count)),
        **plane.get_placement(step=steps),
    )
    layer.editable, layer.visible = False, True


def annotate_cluster(
    annotations: AnnotationSet, cluster_map: ClusterMap, cluster: int, class_name: str
) -> None:
    """Add the outline of one cluster as an annotation, leaving out whatever is already drawn.

    Parameters
    ----------
    annotations
        Of the image of `cluster_map`.
    cluster_map, cluster
        The clusters, and the number of one.
    class_name
        The class of the annotation, which is created if necessary.
    """
    outlines = {outline.label: outline.region for outline in cluster_map.to_annotations()}
    region = outlines.get(f"cluster {cluster}")
    drawn_geometry = shapely.union_all([obj.geometry for obj in annotations if not obj.predicted])
    if region is None or (geometry := region.geometry.difference(drawn_geometry)).is_empty:
        raise CbirError(f"This image has no unannotated tissue in cluster {cluster}.")
    annotations.add_annotations(Annotation(Region.from_geometry(geometry), class_name))
