"""Build a very large store in which a directory of real tiles is hidden among fillers.

Computing a million real signatures takes several CPU minutes, and the public data has too few
distinct tiles. A filler is therefore a real signature plus a random mixture of the differences
between similar real tiles. Its pixels are random texture in a placeholder slide, so that reading
and comparing them has a real cost.
"""

import sys
from pathlib import Path

import numpy as np
from large_store import TILES_PER_SLIDE, _write_slide
from PIL import Image
from scipy.spatial import KDTree

import napari_runlength_cbir as cbir
from napari_runlength_cbir.store.database import Database
from napari_runlength_cbir.store.indexing.extraction import extract_file
from napari_runlength_cbir.store.indexing.jobs import IndexingJob

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from synthetic_slides import write_slide

SLIDE_SIZE = 12_800  # pixels: 100 x 100 tiles
MIXED_DIFFERENCES = 6
NEIGHBOUR_COUNT = 5


def write_texture_slide(directory: Path) -> Path:
    """Return a slide of `TILES_PER_SLIDE` tiles of distinct random texture."""
    if not (path := directory / "texture.svs").exists():
        density = np.random.default_rng(0).uniform(0.3, 1, (SLIDE_SIZE // 8, SLIDE_SIZE // 8, 1))
        image = Image.fromarray((density * (220, 130, 200)).astype(np.uint8))
        pixels = np.asarray(image.resize((SLIDE_SIZE,) * 2, Image.Resampling.BILINEAR))
        write_slide(path, pixels, mpp=1, downsamples=(1, 16))
    return path


def build_filled_store(directory: Path, tiles: Path, filler_count: int) -> Path:
    """Return a store of the images in `tiles` and `filler_count` fillers, with 5 labels."""
    slide, path = write_texture_slide(directory), directory / f"filled-{filler_count}.cbir"
    with cbir.Store(path) as store:
        store.add(tiles, mpp=1)
        items = [item for item in store.items() if "+" not in item.name and item.name[0] != "b"]
        signatures, ranker = store.signatures(items), store.get_ranker()[0]
        points = ranker.project_signatures(signatures)
        neighbours = KDTree(points).query(points, NEIGHBOUR_COUNT + 1)[1][:, 1:]
        differences = (signatures[neighbours] - signatures[:, None]).reshape(
            -1, signatures.shape[1]
        )
        differences /= np.sqrt(2 * MIXED_DIFFERENCES)
        strata = np.array_split(np.argsort(points[:, 1]), 5)  # the real tiles behind each label
        extracted, (tile_job,) = extract_file(IndexingJob(slide, store.settings, whole=True))
        boxes = tile_job.boxes.tolist()
        assert len(boxes) == TILES_PER_SLIDE
        for index in range(filler_count // TILES_PER_SLIDE):
            rng = np.random.default_rng(index)
            fillers = signatures[rng.choice(strata[index % 5], TILES_PER_SLIDE)]
            for _ in range(MIXED_DIFFERENCES):
                fillers += differences[rng.integers(len(differences), size=TILES_PER_SLIDE)]
            packed = extracted.settings.pack_signatures(fillers.clip(0, 1))
            if not (link := directory / f"filler-{index:03}.svs").exists():
                link.hardlink_to(slide)
            _write_slide(Database(path), link, extracted, boxes, packed, index)
        store.add([])  # which saves the metric and the search vectors
    return path
