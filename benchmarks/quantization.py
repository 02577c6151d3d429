"""Speed and error of `quantize` and `run_lengths` on real fields, beside their peers."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import faiss
import numpy as np
from common import Results, compare_interleaved, create_parser, measure_median_time
from PIL import Image
from sklearn.cluster import KMeans

import napari_runlength_cbir as cbir

HEIGHT, WIDTH = 1033, 1315  # the size of Zheng's images
K, SAMPLE_COUNT = 16, 16_384

FIRST_USE_SCRIPT = """
import time, numpy, napari_runlength_cbir as cbir
image = numpy.random.default_rng(0).integers(0, 256, (512, 512, 3), "uint8")
start = time.perf_counter()
cbir.quantize(image)
print(time.perf_counter() - start)
"""


def generate_fields(data: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Cut the two most varied fields from each slide, and tile one from each labelled set."""
    for path in sorted(data.glob("slides/*.svs")):
        with cbir.open_image(path) as slide:
            boxes = [
                (y, x, HEIGHT, WIDTH)
                for y in range(0, slide.shape[0] - HEIGHT, HEIGHT)
                for x in np.linspace(
                    0, slide.shape[1] - WIDTH, slide.shape[1] // WIDTH + 1, dtype=int
                )
            ]
            boxes.sort(key=lambda box: -slide.render_thumbnail(box, 64).std())
            for box in boxes[:2]:
                yield f"{path.stem[:12]} {box[0]},{box[1]}", slide.read(box).pixels
    for table in sorted(data.glob("*/labels.csv")):
        paths = sorted(table.parent.glob("images/*/*"))
        order = np.random.default_rng(0).permutation(len(paths))
        mosaic = Image.new("RGB", (WIDTH, HEIGHT))
        tile_size = min(Image.open(paths[0]).size)
        for i, (row, column) in enumerate(
            np.ndindex(HEIGHT // tile_size + 1, WIDTH // tile_size + 1)
        ):
            mosaic.paste(
                Image.open(paths[order[i % len(order)]]), (column * tile_size, row * tile_size)
            )
        yield f"{table.parent.name} mosaic", np.array(mosaic)


def sample_rows(rows: np.ndarray) -> np.ndarray:
    return rows[np.random.default_rng(0).integers(0, len(rows), SAMPLE_COUNT)]


def quantize_with_scikit_learn(image: np.ndarray) -> np.ndarray:
    rows = image.reshape(-1, 3).astype(np.float32)
    return KMeans(K, n_init=1, random_state=0).fit(sample_rows(rows)).predict(rows)


def quantize_with_faiss(image: np.ndarray) -> np.ndarray:
    rows = image.reshape(-1, 3).astype(np.float32)
    model = faiss.Kmeans(3, K, max_points_per_centroid=SAMPLE_COUNT)
    model.train(sample_rows(rows))
    return model.assign(rows)[1]


def count_runs_with_numpy(codes: np.ndarray, max_length: int = 40) -> np.ndarray:
    is_run_start = np.ones(codes.shape, bool)
    np.not_equal(codes[:, 1:], codes[:, :-1], out=is_run_start[:, 1:])
    starts = np.flatnonzero(is_run_start)
    lengths = np.minimum(np.diff(starts, append=codes.size), max_length)
    bins = codes.ravel()[starts].astype(np.intp) * max_length + lengths - 1
    return np.bincount(bins, minlength=K * max_length).reshape(K, max_length)


def compare_with_peers(results: Results, images: list[np.ndarray]) -> None:
    """Add the ratios of median times. The calls alternate, and so do their images."""
    codes = [cbir.quantize(image, K).codes for image in images]
    assert all(np.array_equal(cbir.run_lengths(c), count_runs_with_numpy(c)) for c in codes)
    pillow_images = [Image.fromarray(image) for image in images]
    functions = {
        "scikit-learn": (quantize_with_scikit_learn, images),
        "faiss": (quantize_with_faiss, images),
        "octree": (lambda image: image.quantize(K, Image.Quantize.FASTOCTREE), pillow_images),
        "NumPy": (count_runs_with_numpy, codes),
        "quantize": (partial(cbir.quantize, k=K), images),
        "run_lengths": (cbir.run_lengths, codes),
    }

    def create_call(function: Callable[..., object], inputs: list[object]) -> Callable[[], object]:
        # Each function has its own copies, which no other call has left in the CPU cache.
        copies = cycle([value.copy() for value in inputs])
        return lambda: function(next(copies))

    calls = {name: create_call(*arguments) for name, arguments in functions.items()}
    times = compare_interleaved(calls, rounds=5 * len(images))
    faster_peer = min("scikit-learn", "faiss", key=times.__getitem__)
    for name, peer, target in (
        ("quantize", faster_peer, 10),
        ("quantize", "octree", 2),
        ("run_lengths", "NumPy", 5),
    ):
        notes = f"{1e3 * times[name]:.2f} ms against {1e3 * times[peer]:.1f} ms"
        speedup = times[peer] / times[name]
        results.add_row(f"{name} over {peer}", speedup, "x", at_least=target, notes=notes)


def compare_error(results: Results, name: str, image: np.ndarray) -> None:
    """Add the ratio of the MSE to that of scikit-learn, fitted on all pixels."""
    rows, mse = image.reshape(-1, 3).astype(np.float64), cbir.quantize(image, K).mse
    reference_mse = KMeans(K, n_init=1, random_state=0).fit(rows).inertia_ / len(rows)
    notes = f"{mse:.1f} against {reference_mse:.1f} by scikit-learn on all pixels"
    results.add_row(f"{name}: MSE", mse / reference_mse, "x", at_most=1.02, notes=notes)


def measure_pixel_types(results: Results, image: np.ndarray) -> None:
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    disc_mask = np.hypot(y - HEIGHT / 2, x - WIDTH / 2) < 0.6 * HEIGHT
    inputs = {
        "8-bit RGB": (image, None),
        "16-bit RGB": (image * np.uint16(257), None),
        "32-bit float RGB": (image / np.float32(255), None),
        "64-bit float RGB": (image / 255, None),
        "8-bit grey": (image[..., 1].copy(), None),
        "16-bit grey": (image[..., 1] * np.uint16(257), None),
        "8-bit RGBA": (np.dstack([image, disc_mask * np.uint8(255)]), None),
        "16-bit, 6 channels": (np.dstack([image, image[::-1]]) * np.uint16(16), None),
        "masked RGB": (image, disc_mask),
    }
    times = compare_interleaved(
        {name: partial(cbir.quantize, a, K, m) for name, (a, m) in inputs.items()}
    )
    rgb_time_per_value = times.pop("8-bit RGB") / image.size
    for name, time in times.items():
        ratio = time / inputs[name][0].size / rgb_time_per_value
        notes = f"{1e3 * time:.2f} ms"
        results.add_row(
            f"{name}: time per value over 8-bit RGB", ratio, "x", at_most=3, notes=notes
        )
    large = np.tile(image, (2, 2, 1))[:2048, :2048].copy()
    for k in (4, 16, 64, 128, 255):
        time = measure_median_time(partial(cbir.quantize, large, k))
        results.add_row(f"4 megapixels at k = {k}", 1e3 * time, "ms", at_most=50)


def measure_first_use(results: Results) -> None:
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        time = float(
            subprocess.check_output([sys.executable, "-c", FIRST_USE_SCRIPT], env=environment)
        )
    results.add_row("first quantize, with compilation", time, "s", at_most=10)


def main() -> int:
    images = dict(generate_fields(create_parser(__doc__).parse_args().data))
    results = Results(f"Quantizing {WIDTH} x {HEIGHT} fields at k = {K}")
    compare_with_peers(results, list(images.values()))
    for name, image in images.items():
        compare_error(results, name, image)
    measure_pixel_types(results, next(iter(images.values())))
    measure_first_use(results)
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
