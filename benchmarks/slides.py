"""Index and search synthetic slides made from real tissue, and open small images.

Writes about 400 MB (800 with --rgb) to the temporary directory.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openslide
import psutil
from common import Results, compare_interleaved, create_parser, measure_median_time, time_call
from PIL import Image

import napari_runlength_cbir as cbir
from napari_runlength_cbir.concurrency import THREAD_COUNT, map_ordered
from napari_runlength_cbir.images.tiling import (
    compute_tile_boxes,
    read_valid_tiles,
    split_into_batches,
)

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import synthetic_slides

BLOCK_SIZES = (256, 512, 1024)  # of OpenSlide requests; the fastest is the baseline
THUMBNAIL_COUNT = 20
HUGE_TISSUE_BOX = (5000, 5000, 90_000, 90_000)


def read_with_openslide(path: Path, block_size: int) -> None:
    """Read the tissue at level 0, and nothing else."""
    top, left, height, width = synthetic_slides.GIGAPIXEL_TISSUE_BOX
    with openslide.OpenSlide(path) as slide, ThreadPoolExecutor(THREAD_COUNT) as pool:

        def read_row(y: int) -> None:
            for x in range(left, left + width, block_size):
                slide.read_region((x, y), 0, (block_size, block_size))

        list(pool.map(read_row, range(top, top + height, block_size)))


def read_tissue_tiles(path: Path) -> None:
    """Do the part of indexing that comes before signatures."""
    with cbir.open_image(path) as source:
        batches = split_into_batches(compute_tile_boxes(source, 2, 128))
        list(
            map_ordered(lambda boxes: sum(1 for _ in read_valid_tiles(source, boxes, 128)), batches)
        )


def index_slide(path: Path, store_path: Path) -> int:
    with cbir.Store(store_path) as store:
        report = store.add(path)
        if report.failed:
            raise report.failed[0].error
        return len(store)


def search_slide(path: Path, store_path: Path) -> int:
    """Query with a 20,000 px region, then with the whole slide."""
    with cbir.Store(store_path) as store:
        store.query(path, regions=[cbir.Region.from_box((30_000, 30_000, 20_000, 20_000))])
        store.query(path)
        return len(store)


def measure_added_memory(job: Callable[[], int]) -> tuple[float, float, int]:
    """Return the peak increase of resident memory in MB, the seconds and the item count."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def sample_memory() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    items: list[int] = []
    elapsed = time_call(lambda: items.append(job()))
    done.set()
    return (max(sizes) - sizes[0]) / 1e6, elapsed, items[0]


def benchmark_indexing(results: Results, path: Path, rounds: int, max_ratio: float) -> None:
    stores = (path.with_name(f"{n}.db") for n in count())
    calls = {
        f"OpenSlide {block_size}": partial(read_with_openslide, path, block_size)
        for block_size in BLOCK_SIZES
    }
    calls |= {
        "index": lambda: index_slide(path, next(stores)),
        "read": partial(read_tissue_tiles, path),
    }
    tiles = index_slide(path, next(stores))
    times = compare_interleaved(calls, rounds)
    for block_size in BLOCK_SIZES:
        results.add_row(
            f"OpenSlide reads the tissue by {block_size} px", times[f"OpenSlide {block_size}"], "s"
        )
    results.add_row("index 1 gigapixel", times["index"], "s", notes=f"{tiles:,} tiles")
    results.add_row("of which finding and reading tiles", times["read"], "s")
    baseline = min(times[f"OpenSlide {block_size}"] for block_size in BLOCK_SIZES)
    results.add_row("index / OpenSlide's best", times["index"] / baseline, "x", at_most=max_ratio)


def benchmark_memory(results: Results, path: Path) -> None:
    for job in index_slide, search_slide:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            task = partial(job, path, path.with_suffix(".db"))
            added, elapsed, items = executor.submit(measure_added_memory, task).result()
        notes = f"{items:,} tiles, {elapsed:.1f} s"
        results.add_row(
            f"{job.__name__.split('_')[0]} 100,000 px: memory",
            added,
            "MB",
            at_most=1000,
            notes=notes,
        )


def benchmark_thumbnails(results: Results, paths: list[Path]) -> None:
    """Reopen the slide for each thumbnail, as for hits from different slides."""

    def render_thumbnails(path: Path) -> None:
        for hit in range(THUMBNAIL_COUNT):
            with cbir.open_image(path) as source:
                source.render_thumbnail((20_480 + 256 * hit, 20_480, 256, 256), 128)

    for path in paths:
        elapsed = measure_median_time(partial(render_thumbnails, path))
        results.add_row(f"{THUMBNAIL_COUNT} thumbnails, {path.stem}", 1e3 * elapsed, "ms")


def benchmark_small_images(results: Results, directory: Path, pixels: np.ndarray) -> None:
    for suffix in ".png", ".jpg", ".tif":
        path = directory / f"small{suffix}"
        Image.fromarray(pixels[:256, :256]).save(path)
        calls = {
            "ours": lambda path=path: cbir.open_image(path).read(),
            "Pillow": lambda path=path: np.asarray(Image.open(path)),
        }
        times = compare_interleaved(calls, rounds=20)
        notes = f"Pillow: {1e3 * times['Pillow']:.2f} ms"
        results.add_row(f"open and read 256 px {suffix}", 1e3 * times["ours"], "ms", notes=notes)


def main() -> int:
    arguments = create_parser(__doc__)
    sections = ["gigapixel", "huge", "gallery", "small"]
    arguments.add_argument("--only", nargs="+", choices=sections, default=sections)
    arguments.add_argument("--rounds", type=int, default=3)
    arguments.add_argument("--rgb", action="store_true", help="JPEG as RGB, not 4:2:0 YCbCr")
    options = arguments.parse_args()
    with cbir.open_image(options.data / "slides" / "CMU-1-Small-Region.svs") as skin:
        pixels = skin.levels[0][800:2900, 750:1450]
    results = Results(f"Slides, {THREAD_COUNT} threads")
    with TemporaryDirectory() as name:
        directory = Path(name)
        large = synthetic_slides.write_gigapixel_slide(
            directory / "1 gigapixel.svs", pixels, options.rgb
        )
        largest = synthetic_slides.write_huge_slide(
            directory / "10 gigapixels.svs", pixels, HUGE_TISSUE_BOX
        )
        if "gigapixel" in options.only:
            benchmark_indexing(results, large, options.rounds, 0.5 if options.rgb else 0.4)
        if "huge" in options.only:
            benchmark_memory(results, largest)
        if "gallery" in options.only:
            benchmark_thumbnails(results, [large, largest])
        if "small" in options.only:
            benchmark_small_images(results, directory, pixels)
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
