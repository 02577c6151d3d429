"""Time every feature on a small and a large input: in Python, as a command, and in the widgets.

Each stands beside its floor, which is decoding the same pixels or copying the same file. A command
is timed as a whole process. The widgets' tables come from viewer.py and workspace.py, and need a
display.
"""

import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import breadth_features as features
import numpy as np
from annotations import CELL_COUNT, write_cell_export
from breadth_features import Feature
from common import Results, create_parser, time_call, use_cpu_clock
from large_store import build_large_store
from PIL import Image
from synthetic_slides import GIGAPIXEL_TISSUE_BOX, write_gigapixel_slide

import napari_runlength_cbir as cbir

PROGRAM = ("-m", "napari_runlength_cbir")
SKIN_SLIDE = Path("slides", "CMU-1-Small-Region.svs")
RANDOM = np.random.default_rng(0)
SIZES = ("small", "large")


def run_python(*command: object) -> None:
    subprocess.run([sys.executable, *map(str, command)], check=True, stdout=subprocess.DEVNULL)


def measure_with_reset(
    call: Callable[[], object], reset: Callable[[], object] = lambda: None
) -> float:
    """Return the median of up to five durations; a task of several seconds gets fewer."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 4:
        reset()
        times.append(time_call(call))
    return median(times)


def write_crop(pixels: np.ndarray, size: int, directory: Path) -> Path:
    """Write a square of the skin slide's `pixels` as a JPEG file, at another offset each time."""
    top, left = RANDOM.integers((1320, 1030), (1480, 1190)) - size // 2
    path = directory / f"{size}.jpg"
    Image.fromarray(pixels[top : top + size, left : left + size]).save(path)
    return path


def list_small_features(data: Path, pixels: np.ndarray, directory: Path) -> Iterator[Feature]:
    """Yield the tasks on a tile, a small slide, 500 cells and the EBHI images."""
    skin, ebhi, tile = data / SKIN_SLIDE, data / "ebhi", write_crop(pixels, 256, directory)
    yield from features.list_image_features("256 px", partial(write_crop, pixels, 256, directory))
    size, floor = "6 megapixels", features.time_openslide_read(skin, (0, 0, *pixels.shape[:2]))
    yield features.create_heat_map_feature(size, skin, (900, 900, 128, 128), floor)
    points = [(1050, 760), (1900, 1050), (2350, 1500)]
    yield from features.list_segmentation_features(size, skin, points, floor, directory)
    write_cell_export(cells := directory / "cells.geojson")
    cells.write_text(json.dumps(json.loads(cells.read_bytes())["features"][1:501]))
    yield from features.list_annotation_features("500 cells", cells, directory)
    size, floor = "511 images", features.time_decoding(*ebhi.glob("images/*/*"))
    yield features.create_indexing_feature(size, ebhi / "images", floor, directory / "new.cbir")
    with cbir.Store(directory / "ebhi.cbir") as store:
        store.add(ebhi / "images", ebhi / "labels.csv", mpp=1)
    yield from features.list_store_features(size, store.path, tile, directory)
    yield from features.list_archive_features(size, store.path, directory)


def list_large_features(
    data: Path, pixels: np.ndarray, directory: Path, cache_directory: Path
) -> Iterator[Feature]:
    """Yield the tasks on 4 megapixels, a gigapixel slide, 50,000 cells and large stores."""
    yield from features.list_image_features(
        "4 megapixels", partial(write_crop, pixels, 2048, directory)
    )
    slide = write_gigapixel_slide(directory / "gigapixel.svs", pixels[800:1824, 700:1468])
    size, floor = "a gigapixel slide", features.time_openslide_read(slide, GIGAPIXEL_TISSUE_BOX)
    yield features.create_indexing_feature(size, slide, floor, directory / "new.cbir")
    yield features.create_heat_map_feature(size, slide, (9000, 9000, 256, 256), floor)
    points = [(10_000 + 1500 * i, 10_000 + 2100 * i) for i in range(3)]
    yield from features.list_segmentation_features(size, slide, points, floor, directory)
    write_cell_export(cells := directory / "cells.geojson")
    yield from features.list_annotation_features(f"{CELL_COUNT:,} cells", cells, directory)
    path, tile = (
        build_large_store(cache_directory, data, 100_000),
        write_crop(pixels, 256, directory),
    )
    yield from features.list_store_features("100,000 tiles", path, tile, directory)
    # These read every tile's pixels. archive.py times the analyses on 100,000 tiles.
    path = build_large_store(cache_directory, data, 10_000)
    yield from features.list_archive_features("10,000 tiles", path, directory)


def measure_feature(results: Results, feature: Feature) -> None:
    """Add the durations of `feature` in Python and as a command to `results`."""
    duration = measure_with_reset(feature.call, feature.reset)
    notes = f"{duration / feature.floor:.2g}x the floor of {1e3 * feature.floor:,.1f} ms"
    if feature.command:
        seconds = measure_with_reset(partial(run_python, *PROGRAM, *feature.command), feature.reset)
        notes += f"; command {seconds:.2f} s"
        if feature.max_seconds:
            results.add_row(f"{feature.name}: command", seconds, "s", at_most=feature.max_seconds)
    results.add_row(feature.name, 1e3 * duration, "ms", notes=notes)
    print(f"{feature.name}: {1e3 * duration:,.1f} ms, {notes}", file=sys.stderr)


def main() -> int:
    """Time the selected features, and print the tables."""
    parser = create_parser(__doc__)
    parser.add_argument("--directory", type=Path, help="keeps large stores between runs")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--only", default="", help="a regular expression for the features' names")
    parser.add_argument("--no-widgets", action="store_true", help="omit the widgets' tables")
    parser.add_argument("--cpu-time", action="store_true", help="which other load affects less")
    options = parser.parse_args()
    if options.cpu_time:
        use_cpu_clock()
    results = Results("Python, with the floor and the command beside it")
    for name, arguments in ("import", ["-c", f"import {PROGRAM[1]}"]), ("--help", [*PROGRAM, "-h"]):
        results.add_row(name, measure_with_reset(partial(run_python, *arguments)), "s", at_most=0.3)
    with TemporaryDirectory() as name:
        data, directory = options.data.resolve(), Path(name)
        cache_directory = (options.directory or directory / "large").resolve()
        pixels = cbir.open_image(data / SKIN_SLIDE).read().pixels
        generators = {
            "small": list_small_features(data, pixels, directory),
            "large": list_large_features(data, pixels, directory, cache_directory),
        }
        for feature in chain.from_iterable(generators[size] for size in options.sizes):
            if re.search(options.only, feature.name):
                measure_feature(results, feature)
        status = results.print_table()
        scripts = {"viewer.py": ["--directory", cache_directory], "workspace.py": []}
        for script, arguments in () if options.no_widgets else scripts.items():
            path = Path(__file__).with_name(script)
            status |= subprocess.call([sys.executable, path, data, *arguments])
        return status


if __name__ == "__main__":
    sys.exit(main())
