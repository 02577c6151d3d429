"""Time heat maps on synthetic slides made from real tissue, and score them on labelled mosaics.

Writes about 400 MB to the temporary directory. The part "memory" takes a few minutes.
"""

import csv
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle
from math import isqrt
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from time import perf_counter

import numpy as np
from common import Results, create_parser, measure_median_time, time_call
from PIL import Image
from scipy.ndimage import distance_transform_edt
from slides import measure_added_memory

import napari_runlength_cbir as cbir
from napari_runlength_cbir.errors import CancelledError
from napari_runlength_cbir.mapping.window_grid import WINDOW_SIZES

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import synthetic_slides

PARTS = ("first", "whole", "second", "memory", "accuracy")
HUGE_TISSUE = (5000, 5000, 68_000, 68_000)  # 4,500,000 cells with 32 px windows
CLICKS = (0, 3, 6)


def create_query_box(window: int, corner: int = 10_000) -> tuple[int, int, int, int]:
    """Return a query box that selects this window size at 0.5 um/px."""
    return corner, corner, 4 * window, 4 * window


def time_first_map(path: Path, window: int, view: tuple[int, int, int, int] | None) -> float:
    """Time from opening the slide to the first map, which covers the view."""
    start, stop, times = perf_counter(), Event(), []

    def record_time(heat: cbir.HeatMap) -> None:
        assert heat.window == window
        times.append(perf_counter() - start)
        stop.set()

    with suppress(CancelledError):
        cbir.heat_map(path, create_query_box(window), view=view, show=record_time, stop=stop)
    return times[0]


def benchmark_first_map(results: Results, slides: dict[str, Path]) -> None:
    time_first_map(slides["1 gigapixel"], 64, None)  # compiles
    for name, path in slides.items():
        for view_name, view in (("all", None), ("4,000 px", (9000, 9000, 3000, 4000))):
            times = {window: time_first_map(path, window, view) for window in WINDOW_SIZES}
            notes = ", ".join(f"{window} px: {time:.2f}" for window, time in times.items())
            measure = f"first map, {name}, {view_name} on view"
            results.add_row(measure, max(times.values()), "s", at_most=2, notes=notes)


def benchmark_whole_map(results: Results, path: Path) -> None:
    """Time complete maps, each from opening the slide."""
    for window in 128, 64:
        duration = measure_median_time(partial(cbir.heat_map, path, create_query_box(window)), 3)
        results.add_row(f"whole map, 1 gigapixel, {window} px windows", duration, "s", at_most=4)


def benchmark_cached_map(results: Results, path: Path) -> None:
    finder, counts = cbir.Finder(path), []
    duration = time_call(
        lambda: finder.find(create_query_box(64), progress=lambda n, *_: counts.append(n))
    )
    notes = f"{counts[-1]:,} windows"
    assert counts[-1] >= 50_000
    results.add_row("signatures of 64 px windows", counts[-1] / duration, "/s", notes=notes)
    corners = cycle(range(1000, 14_000, 700))
    marks = np.random.default_rng(0).uniform(1000, 14_000, (2, 5, 2))
    for measure, relevant, irrelevant in (("second map", (), ()), ("with 10 marks", *marks)):
        find_regions = partial(finder.find, relevant=relevant, irrelevant=irrelevant)
        elapsed = measure_median_time(
            lambda find_regions=find_regions: find_regions(create_query_box(64, next(corners)))
        )
        results.add_row(measure, elapsed, "s", at_most=0.1, notes=notes)


def map_whole_slide(path: Path) -> int:
    """Map a whole slide with the smallest windows, holding the latest map as a viewer does."""
    state = {}
    finder = cbir.Finder(path)
    heat = finder.find(
        create_query_box(32),
        show=lambda heat: state.update(shown=heat),
        progress=lambda count, *_: state.update(count=count),
    )
    heat.mask(step=32)
    return state["count"]


def benchmark_memory(results: Results, path: Path) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        added, elapsed, windows = executor.submit(
            measure_added_memory, partial(map_whole_slide, path)
        ).result()
    notes = f"{windows:,} windows, {elapsed:.0f} s"
    results.add_row("whole map of 100,000 px: memory", added, "MB", at_most=1000, notes=notes)


def build_label_mosaic(directory: Path) -> tuple[np.ndarray, np.ndarray, int]:
    """Arrange each label's first tiles in a square. Return the image, labels and square size."""
    paths = defaultdict(list)
    for row in csv.DictReader((directory / "labels.csv").read_text("utf-8-sig").splitlines()):
        paths[row["label"]].append(directory / row["path"])
    tiles_per_row = min(4, isqrt(min(map(len, paths.values()))))
    squares = []
    for files in paths.values():
        tiles = [
            np.asarray(Image.open(f).convert("RGB")) for f in sorted(files)[: tiles_per_row**2]
        ]
        squares.append(
            np.vstack([np.hstack(tiles[i::tiles_per_row]) for i in range(tiles_per_row)])
        )
    square_size = len(squares[0])
    return (
        np.hstack(squares),
        np.tile(np.arange(len(squares)).repeat(square_size), (square_size, 1)),
        square_size,
    )


def benchmark_accuracy(results: Results, directory: Path) -> None:
    """Query 112 px at the centre of each label, then mark the centre of the largest error."""
    image, labels, square_size = build_label_mosaic(directory)
    finder, overlaps, step = cbir.Finder(image), defaultdict(list), 4
    for label in range(labels.max() + 1):
        box, expected = (
            (square_size // 2 - 56, label * square_size + square_size // 2 - 56, 112, 112),
            labels == label,
        )
        expected, relevant, irrelevant = expected[::step, ::step], [], []
        for clicks in range(max(CLICKS) + 1):
            mask = finder.find(box, relevant=relevant, irrelevant=irrelevant).mask(step=step)
            overlaps[clicks].append((mask & expected).sum() / (mask | expected).sum())
            depth = distance_transform_edt(np.pad(mask != expected, 1))[1:-1, 1:-1]
            deepest_error = np.unravel_index(depth.argmax(), depth.shape)
            (relevant if expected[deepest_error] else irrelevant).append(
                np.multiply(deepest_error, step)
            )
    for clicks in CLICKS:
        notes = f"{labels.max() + 1} labels; marking everything gives {1 / (labels.max() + 1):.3f}"
        measure = f"{directory.name}: overlap after {clicks} clicks"
        results.add_row(measure, float(np.mean(overlaps[clicks])), notes=notes)


def main() -> int:
    parser = create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    results = Results("Heat maps")
    with cbir.open_image(options.data / "slides" / "CMU-1-Small-Region.svs") as skin:
        pixels = np.asarray(skin.levels[0][1856:2880, 768:1792])
    with TemporaryDirectory() as name:
        directory = Path(name)
        huge = synthetic_slides.write_huge_slide(directory / "huge.svs", pixels, HUGE_TISSUE)
        if {"first", "whole"} & set(options.parts):
            gigapixel = synthetic_slides.write_gigapixel_slide(directory / "gigapixel.svs", pixels)
        if "whole" in options.parts:
            benchmark_whole_map(results, gigapixel)
        if "first" in options.parts:
            benchmark_first_map(results, {"1 gigapixel": gigapixel, "100,000 px": huge})
        if "second" in options.parts:
            shape, tissue = (26_624, 26_624), (512, 512, 25_344, 25_344)
            benchmark_cached_map(
                results, synthetic_slides.write_mosaic(directory / "a.svs", pixels, shape, tissue)
            )
        if "memory" in options.parts:
            benchmark_memory(results, huge)
    if "accuracy" in options.parts:
        for data_set in ("kather", "kather-grey"):
            benchmark_accuracy(results, options.data / data_set)
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
