"""Measure the segmenter's accuracy, speed and memory against their targets."""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count, cycle
from pathlib import Path

import numpy as np
import segmentation_accuracy as accuracy
import slides
from common import Results, compare_interleaved, create_parser, measure_median_time, time_call
from skimage import feature, future, transform
from sklearn.ensemble import RandomForestClassifier

import napari_runlength_cbir as cbir

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import synthetic_slides

PARTS = ("accuracy", "speed", "gigapixel", "memory")
SKIN_SLIDE = "slides/CMU-1-Small-Region.svs"
SKIN_TISSUE_BOX = (1000, 800, 1800, 700)


def build_mosaic(images: list[accuracy.LabelledImage], shape: tuple[int, int]) -> list[np.ndarray]:
    """Return the pixels and the mask of a 3 x 3 mosaic of `images`, cropped to `shape`."""
    return [
        np.vstack([np.hstack(parts[i : i + 3]) for i in (0, 3, 6)])[: shape[0], : shape[1]].copy()
        for parts in (
            [candidate.pixels for candidate in images],
            [candidate.mask for candidate in images],
        )
    ]


def segment_with_forest(pixels: np.ndarray, strokes: np.ndarray) -> np.ndarray:
    """Run scikit-image's trainable segmentation at half resolution."""
    half = transform.downscale_local_mean(pixels, (2, 2, 1)).astype(np.uint8)
    features = feature.multiscale_basic_features(half, channel_axis=-1)
    forest = future.fit_segmenter(strokes[::2, ::2], features, RandomForestClassifier(n_jobs=2))
    return future.predict_segmenter(features, forest)


def measure_speed(results: Results, data: Path) -> None:
    protocol, images = accuracy.load_protocol(data), accuracy.load_set(data, "ocdc")
    mosaics = [build_mosaic(images[first:], (1000, 1000)) for first in range(10)]
    inputs = [(pixels, protocol.draw_initial_strokes(mask)) for pixels, mask in mosaics]
    segmenter_inputs, forest_inputs = cycle(inputs), cycle(inputs)
    calls = {
        "segmenter": lambda: cbir.segment_image(*next(segmenter_inputs)).labels[:],
        "forest": lambda: segment_with_forest(*next(forest_inputs)),
    }
    times = compare_interleaved(calls, len(inputs) - 1)
    results.add_row(
        "train and predict 1 megapixel, against the forest",
        times["forest"] / times["segmenter"],
        "x",
        at_least=20,
        notes=f"{1000 * times['segmenter']:.0f} ms against {1000 * times['forest']:.0f} ms",
    )
    pixels, mask = build_mosaic(images, (1080, 1920))
    session, annotations = cbir.SegmentationSession(pixels, mpp=0.5), cbir.AnnotationSet(mask.shape)
    classes = [annotations.classes.add(name) for name in "abcd"]
    random, numbers = np.random.default_rng(0), count()

    def paint_stroke() -> None:
        start = random.uniform(100, np.array(mask.shape) - 100)
        annotations.paint_stroke([start - 60, start + 60], 3, classes[next(numbers) % 4])

    def update_view() -> None:
        paint_stroke()
        session.train(annotations).read_labels((0, 0, *mask.shape))

    for _ in range(12):
        paint_stroke()
    milliseconds = 1000 * measure_median_time(update_view, 9)
    results.add_row("a new stroke to a 2-megapixel view", milliseconds, "ms", at_most=100)


def train_on_skin(data: Path) -> tuple[cbir.Segmenter, np.ndarray]:
    """Return a segmenter of three classes at 1 um per pixel, and the tissue that it knows."""
    with cbir.open_image(data / SKIN_SLIDE) as source:
        pixels = source.read(SKIN_TISSUE_BOX).pixels
    strokes = np.zeros(pixels.shape[:2], np.uint8)
    strokes[100:300, 50:55], strokes[700:900, 350:355], strokes[1300:1500, 600:605] = 1, 2, 3
    return cbir.train_segmenter([(pixels, strokes)], mpp=0.5, resolution=1), pixels


def write_mask(segmenter: cbir.Segmenter, path: Path) -> None:
    with cbir.open_image(path) as source:
        segmenter.segment(source).save_mask(path.with_suffix(".ome.tif"), overwrite=True)


def measure_gigapixel(results: Results, data: Path, directory: Path) -> None:
    segmenter, pixels = train_on_skin(data)
    synthetic_slides.write_gigapixel_slide(path := directory / "gigapixel.svs", pixels)
    segmenter.segment(pixels, mpp=0.5).labels[:]  # compiles
    readers = [partial(slides.read_with_openslide, path, size) for size in (256, 1024)]
    before = min(map(time_call, readers))
    seconds = time_call(partial(write_mask, segmenter, path))
    read_seconds = (before + min(map(time_call, readers))) / 2
    results.add_row(
        "segment a gigapixel slide and write its mask, over OpenSlide's read",
        seconds / read_seconds,
        "x",
        at_most=4,
        notes=f"{seconds:.1f} s against {read_seconds:.1f} s",
    )


def measure_peak_megabytes(segmenter: cbir.Segmenter, path: Path) -> float:
    """Run the `segment` command's work on one slide, and return this process's peak memory."""
    (result,) = cbir.segment_files(segmenter, path, path.with_suffix("")).results
    if result.error:
        raise RuntimeError(result.error)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure_memory(results: Results, data: Path, directory: Path) -> None:
    segmenter, pixels = train_on_skin(data)
    # A band across the slide's width fills the caches as the whole slide would.
    band = (40_000, 2_000, 8_000, 96_000)
    synthetic_slides.write_huge_slide(path := directory / "huge.svs", pixels, band)
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        megabytes = pool.submit(measure_peak_megabytes, segmenter, path).result()
    results.add_row("peak memory, 100,000 px slide, all outputs", megabytes, "MB", at_most=1000)


def main() -> int:
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=(*PARTS, "ablation"), default=PARTS)
    arguments = parser.parse_args()
    results = Results("Segmentation")
    if "accuracy" in arguments.only:
        accuracy.measure_accuracy(results, arguments.data)
    if "ablation" in arguments.only:
        accuracy.measure_ablation(results, arguments.data)
    if "speed" in arguments.only:
        measure_speed(results, arguments.data)
    with tempfile.TemporaryDirectory() as directory:
        if "gigapixel" in arguments.only:
            measure_gigapixel(results, arguments.data, Path(directory))
        if "memory" in arguments.only:
            measure_memory(results, arguments.data, Path(directory))
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
