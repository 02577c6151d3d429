"""Retrieval on tiles cut from segmentation sets, each a directory with an index.csv."""

import csv
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from common import Results, create_parser
from PIL import Image

import napari_runlength_cbir as cbir

TILE_SIZE = 128
TOP = 10


def measure_new_tissue(data, results):
    """Score tiles cut from the segmentation sets, on which the signature was not designed."""
    for index_path in sorted(data.glob("segmentation/*/index.csv")):
        with (
            tempfile.TemporaryDirectory() as directory,
            cbir.Store(Path(directory, "s.cbir")) as store,
        ):
            store.add(directory, labels=cut_labelled_tiles(index_path, Path(directory)))
            scores = cbir.evaluate(store, TOP, methods=["histogram", "multiscale"]).results
            scores += cbir.evaluate(store, TOP, rankings="labels").results
            notes = f"{len(store)} tiles; chance {scores[0].overall['chance']:.3f}"
        for score in scores:
            name = f"{index_path.parent.name}: P@10, {score.name}"
            results.add_row(name, score.overall["precision"], notes=notes)


def cut_labelled_tiles(index_path, directory):
    """Write the tiles that one mask class dominates, and return the path of their label table."""
    rows = ["path,label,case"]
    for row in csv.DictReader(index_path.read_text().splitlines()):
        image, mask = (
            np.asarray(Image.open(index_path.parent / row[k])) for k in ("image", "mask")
        )
        for y, x in product(*(range(0, size - TILE_SIZE + 1, TILE_SIZE) for size in mask.shape)):
            window = np.s_[y : y + TILE_SIZE, x : x + TILE_SIZE]
            counts = np.bincount(mask[window].ravel(), minlength=2)[1:]  # 0 is not annotated.
            if counts.max() >= max(0.7 * counts.sum(), 0.25 * TILE_SIZE**2):
                Image.fromarray(image[window]).save(
                    directory / f"{len(rows)}.png", compress_level=1
                )
                rows.append(f"{len(rows)}.png,{counts.argmax() + 1},{row['case'] or row['image']}")
    (table := directory / "labels.csv").write_text("\n".join(rows))
    return table


def main():
    results = Results("Retrieval on new tissue")
    measure_new_tissue(create_parser(__doc__).parse_args().data.resolve(), results)
    return results.print_table()


if __name__ == "__main__":
    sys.exit(main())
