"""Build a store of very many distinct tiles, for the other benchmarks.

Each tile is another crop of the real images, rotated and tinted, with its true signature. The
store's slides are placeholders of the same size, so that hits have thumbnails to read: writing
a million tiles' own pixels would take 65 gigapixels.
"""

import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common import create_parser

import napari_runlength_cbir as cbir
from napari_runlength_cbir.concurrency import map_ordered
from napari_runlength_cbir.images.sample import RGB, Sample
from napari_runlength_cbir.store.database import Database
from napari_runlength_cbir.store.file_identity import compute_fingerprint
from napari_runlength_cbir.store.indexing.extraction import extract_file
from napari_runlength_cbir.store.indexing.jobs import ExtractedFile, IndexingJob, TileBatch
from napari_runlength_cbir.store.indexing.writer import write_file
from napari_runlength_cbir.store.settings import Settings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from synthetic_slides import write_mosaic

TILES_PER_SLIDE = 10_000
SLIDE_SIZE = 25_600  # pixels, at 0.5 um/px


def read_real_images(data: Path) -> list[np.ndarray]:
    """Read the labelled colour images that are larger than a tile."""
    sources = map(cbir.open_image, sorted(data.glob("*/images/*/*")))
    return [s.read().pixels for s in sources if s.kind == RGB and min(s.shape) >= 150]


def write_placeholder_slide(directory: Path, images: list[np.ndarray]) -> Path:
    """Return a synthetic slide of `TILES_PER_SLIDE` tiles, all tissue."""
    if not (path := directory / "stand-in.svs").exists():
        rows = [np.hstack([im[:128, :128] for im in images[i::8][:8]]) for i in range(8)]
        write_mosaic(
            path, np.vstack(rows), (SLIDE_SIZE, SLIDE_SIZE), (0, 0, SLIDE_SIZE, SLIDE_SIZE)
        )
    return path


def _compute_slide_signatures(
    images: list[np.ndarray], settings: Settings, directory: Path, slide_index: int
) -> bytes:
    cache = directory / f"signatures-{slide_index}.bin"
    if not cache.exists():
        rng = np.random.default_rng(slide_index)
        # A slide holds a few dozen fields in a stain of its own, as a real one has few tissues.
        gamma = rng.uniform(0.8, 1.25, 3)
        fields = [
            np.ascontiguousarray(np.rot90(255 * (images[i] / 255) ** gamma, i), np.uint8)
            for i in rng.choice(len(images), 40, replace=False)
        ]
        positions = np.vstack(
            [
                np.insert(np.argwhere(np.ones(np.subtract(field.shape[:2], 127))), 0, i, axis=1)
                for i, field in enumerate(fields)
            ]
        )
        crops = (
            fields[i][y : y + 128, x : x + 128].copy()
            for i, y, x in rng.choice(positions, TILES_PER_SLIDE, replace=False)
        )
        signatures = [
            settings.extractor.compute_signature(Sample(crop, None, RGB, (0, 255), 1.0))
            for crop in crops
        ]
        cache.write_bytes(settings.pack_signatures(np.stack(signatures)))
    return cache.read_bytes()


def build_large_store(directory: Path, data: Path, tiles: int) -> Path:
    """Return a store of `tiles` tiles (a multiple of 10,000), with 5 labels and a case per slide.

    Files in `directory` from an earlier run are reused; empty it when the method changes.
    """
    if (path := directory / f"tiles-{tiles}.cbir").exists():
        return path
    directory.mkdir(parents=True, exist_ok=True)
    images = read_real_images(data)
    slide, temporary_path = write_placeholder_slide(directory, images), path.with_suffix(".tmp")
    temporary_path.unlink(missing_ok=True)
    with cbir.Store(temporary_path) as store:
        extracted, (tile_job,) = extract_file(IndexingJob(slide, store.settings, whole=True))
        boxes = tile_job.boxes.tolist()
        assert len(boxes) == TILES_PER_SLIDE
        compute_signatures = partial(
            _compute_slide_signatures, images, extracted.settings, directory
        )
        for slide_index, packed in enumerate(
            map_ordered(compute_signatures, range(tiles // TILES_PER_SLIDE))
        ):
            if not (copy := directory / f"slide-{slide_index:03}.svs").exists():
                shutil.copy(slide, copy)
            _write_slide(Database(temporary_path), copy, extracted, boxes, packed, slide_index)
        store.add([])  # which saves the metric and the search vectors
    return temporary_path.rename(path)


def _write_slide(
    database: Database,
    slide: Path,
    extracted: ExtractedFile,
    boxes: list,
    packed: bytes,
    index: int,
) -> None:
    labels = {"name": slide.name, "label": f"label {index % 5}", "case_name": f"case {index}"}
    extracted = replace(
        extracted,
        identity=replace(extracted.identity, fingerprint=compute_fingerprint(slide)),
        columns=extracted.columns | labels,
        tiles=[TileBatch(0, boxes, lambda: packed)],
    )
    with database.write() as db:
        write_file(db, slide.parent, slide, None, extracted)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--directory", type=Path, required=True)
    parser.add_argument("--tiles", type=int, default=100_000)
    options = parser.parse_args()
    print(build_large_store(options.directory.resolve(), options.data, options.tiles))
