"""Time the annotation model on a synthetic QuPath export of 50,000 cells inside one outline."""

import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import Results, create_parser, measure_median_time, time_call

import napari_runlength_cbir as cbir

CELL_COUNT = 50_000
SHAPE = (8000, 8000)


def create_circle(y: float, x: float, radius: float) -> dict[str, object]:
    """Return a GeoJSON polygon of 16 vertices."""
    angles = np.linspace(0, 2 * np.pi, 17)
    ring = np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])
    return {"type": "Polygon", "coordinates": [ring.round(2).tolist()]}


def write_cell_export(path: Path) -> None:
    """Write cells of two classes, with their nuclei, and a tumour outline."""
    tumour = {
        "geometry": create_circle(3000, 3000, 2900),
        "properties": {"classification": "Tumor"},
    }
    features = [{"type": "Feature", **tumour}]
    for index in range(CELL_COUNT):
        y, x = (20 + 30 * position for position in divmod(index, 250))
        features.append(
            {
                "type": "Feature",
                "geometry": create_circle(y, x, 14),
                "nucleusGeometry": create_circle(y, x, 7),
                "properties": {"classification": ("Positive", "Negative")[index % 2]},
            }
        )
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def main() -> int:
    create_parser(__doc__).parse_args()
    results, image_id = Results(f"Annotations, {CELL_COUNT:,} cells"), cbir.ImageId("benchmark")
    with TemporaryDirectory() as name:
        path, database_path = Path(name, "cells.geojson"), Path(name, "annotations.sqlite")
        write_cell_export(path)
        annotations = cbir.AnnotationDatabase(database_path).open_annotations(image_id, SHAPE)
        features = []
        for measure, call in {
            "read the export": lambda: features.extend(cbir.read_annotations(path)),
            "import and save": lambda: annotations.add_annotations(features),
            "restore": lambda: cbir.AnnotationDatabase(database_path).open_annotations(image_id),
            "export": lambda: cbir.write_annotations(path, annotations, overwrite=True),
        }.items():
            results.add_row(measure, time_call(call), "s")
        rasterize, offsets = annotations.snapshot.rasterize, iter(range(100, 5000, 100))

        def create_path() -> list[tuple[int, int]]:
            return [(offset := next(offsets), 100), (offset + 800, 900)]

        for measure, call in {
            "rasterize all at 1,000 x 1,000": partial(rasterize, (0, 0, *SHAPE), (1000, 1000)),
            "rasterize a 256 px tile": partial(rasterize, (3000, 3000, 256, 256)),
            "paint and save a stroke": lambda: annotations.paint_stroke(create_path(), 20, "Tumor"),
            "erase and save a stroke": lambda: annotations.erase_stroke(create_path(), 20),
            "undo and save": annotations.undo,
        }.items():
            results.add_row(measure, 1000 * measure_median_time(call), "ms", at_most=100)
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
