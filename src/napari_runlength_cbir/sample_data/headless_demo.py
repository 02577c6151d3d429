"""The demo without a window: it segments the sample, searches the store, and writes images."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ..concurrency import ignore_progress
from ..images.loader import open_image
from ..segmentation.export import export_segmentation
from ..segmentation.measurements import ClassArea
from ..segmentation.session import segment_image
from ..store.items import Hit
from ..store.store import Store
from .contact_sheet import write_contact_sheet
from .demo import Demo

_SEGMENTATION_SUFFIXES = (".mask.ome.tif", ".geojson", ".png")


@dataclass(frozen=True)
class DemoResult:
    """The output of the demo.

    Attributes
    ----------
    areas, overlay_path
        The areas of the sample's classes, and an image of them. The label mask and the outlines
        are beside that image.
    hits, contact_sheet_path
        The hits of the search, and an image of them.
    """

    areas: list[ClassArea]
    overlay_path: Path
    hits: list[Hit]
    contact_sheet_path: Path


def run_headless_demo(demo: Demo) -> DemoResult:
    """Segment and search with the strokes and the region of `demo`. No file is overwritten."""
    for number in count(1):
        names = (f"segmentation-{number}{suffix}" for suffix in _SEGMENTATION_SUFFIXES)
        paths = [demo.store_path.with_name(name) for name in names]
        if not any(path.exists() for path in paths):
            break
    with open_image(demo.image_path) as source:
        segmentation = segment_image(source, demo.strokes)
        areas = export_segmentation(segmentation, paths, ignore_progress, None)
    with Store(demo.store_path) as store:
        hits = store.query(demo.image_path, regions=[demo.region], per_file=3)
        return DemoResult(areas, paths[-1], hits, write_contact_sheet(demo, store, hits))
