"""The pixels of stored items: from their files, or from the overview if a file is unavailable."""

import io
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import CbirError, ChangedFileError, MissingFileError
from ..images.loader import open_image
from ..images.regions import Region
from ..images.sample import Box, Sample
from ..images.source import ImageSource, fit_shape
from ..images.tiling import read_valid_tiles
from ..limits import MAX_IMAGE_DIMENSION, check_count
from ..signatures.methods import FeatureExtractor
from ..validation import check_type, coerce_to_list
from .file_identity import has_changed
from .file_locations import path_exists
from .item_rows import make_stale_item_error, read_contexts
from .items import Item
from .rows import Row, read_row, translate_decode_errors, verify_row
from .sample_extraction import AnatomicalContext, extract_samples
from .session import StoreSession

type RgbImage = NDArray[np.uint8]


@dataclass(frozen=True)
class ItemImageReader:
    """The part of `Store` that reads the pixels and outlines of items."""

    session: StoreSession

    def open(self, item: Item) -> ImageSource:
        """Open the image that an item lies in.

        Parameters
        ----------
        item
            A hit or another stored item.

        Returns
        -------
        ImageSource
            The item's plane, with the pixel size with which it was indexed.

        Raises
        ------
        MissingFileError, ChangedFileError
            If the file is unavailable, or no longer has the contents that were indexed.
        """
        return _open_plane(item, self._read_file_row(item))

    def picture(self, item: Item, side: int = 256) -> RgbImage:
        """Render an item, from the store's own overview if its file is unavailable.

        Parameters
        ----------
        item
            A hit or another stored item.
        side
            The maximum length of the longer side, in pixels.

        Returns
        -------
        ndarray of uint8
            (height, width, 3).
        """
        check_type("item", item, Item)
        return self.read_thumbnails([item], side)[0]

    def read_thumbnails(self, items: Iterable[Item], side: int = 256) -> list[RgbImage]:
        """Return `picture(item, side)` for each item, opening each plane once."""
        items = coerce_to_list("items", items, Item)
        check_count("side", side, MAX_IMAGE_DIMENSION)
        indices_by_plane: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, item in enumerate(items):
            indices_by_plane[item.file_id, item.plane].append(index)
        thumbnails: dict[int, RgbImage] = {}
        with self.session.database.share_connection():
            for indices in indices_by_plane.values():
                boxes = [items[index].box for index in indices]
                rendered = self._render_boxes(items[indices[0]], boxes, side)
                thumbnails.update(zip(indices, rendered, strict=True))
        return [thumbnails[index] for index in range(len(items))]

    def read_overview(self, item: Item) -> tuple[RgbImage, tuple[int, int]]:
        """Return the stored (h, w, 3) overview of an item's plane, and the plane's (H, W)."""
        self._read_file_row(item)
        with self.session.database.read() as db:
            statement = "SELECT * FROM planes WHERE file_id = ? AND plane = ?"
            row = db.execute(statement, [item.file_id, item.plane]).fetchone()
        if row is None:
            raise make_stale_item_error()
        return decode_overview(verify_row("planes", row)), (row["height"], row["width"])

    def read_region(self, item: Item) -> Region:
        """Return an item's outline as it was drawn, or else its box."""
        return self._read_outline(item) or Region.from_box(item.box)

    def read_samples(self, item: Item, extractor: FeatureExtractor | None = None) -> list[Sample]:
        """Return an item's samples for a method (default: the store's): one, or its windows."""
        row, outline = self._read_file_row(item), self._read_outline(item)
        settings = self.session.read_settings()
        with self.session.database.read() as db:
            context = read_contexts(db, item.file_id).get(item.plane, AnatomicalContext())
        with _open_plane(item, row) as plane:
            source, scale = settings.conform_image(plane, ignore_scale=True)
            if item.kind == "tile":
                tiles = list(read_valid_tiles(source, np.array([item.box]), row["side"]))
                if not tiles:
                    raise CbirError(f"The tile at {item.box} of {item.name} cannot be decoded.")
                return [sample for _, sample in tiles]
            extractor = extractor or settings.extractor
            return extract_samples(extractor, source, outline, scale, row["side"], context)

    def read_sample(self, item: Item) -> Sample:
        """Return an item's pixels at the working resolution; of a large one, the middle window."""
        windows = self.read_samples(item, FeatureExtractor.from_name("histogram"))
        return windows[len(windows) // 2]

    def _read_file_row(self, item: Item) -> Row:
        check_type("item", item, Item)
        with self.session.database.read() as db:
            row = read_row(db, "files", item.file_id)
        if row is None:
            raise make_stale_item_error()
        return row

    def _read_outline(self, item: Item) -> Region | None:
        check_type("item", item, Item)
        with self.session.database.read() as db:
            row = read_row(db, "regions", item.id)
        if row is None and item.kind == "region":
            raise make_stale_item_error()
        return None if row is None else Region.from_bytes(row["outline"])

    def _render_boxes(self, item: Item, boxes: list[Box], max_size: int) -> list[RgbImage]:
        row = self._read_file_row(item)
        with suppress(CbirError), _open_plane(item, row, sample_only=True) as source:
            return [source.render_thumbnail(box, max_size) for box in boxes]
        overview, shape = self.read_overview(item)
        return [_crop_overview(Image.fromarray(overview), shape, box, max_size) for box in boxes]


def decode_overview(row: Row) -> RgbImage:
    """Decode the (h, w, 3) overview of a `planes` row."""
    with translate_decode_errors():
        return np.array(Image.open(io.BytesIO(row["overview"])))


def _open_plane(item: Item, row: Row, sample_only: bool = False) -> ImageSource:
    if item.path is None:
        raise MissingFileError(
            f"{item.name} was never saved, so the store has only a thumbnail of it."
        )
    if not path_exists(item.path):
        raise MissingFileError(f"{item.path} is missing. Connect its drive, or relink the store.")
    if has_changed(item.path, row, sample_only):
        raise ChangedFileError(f"{item.path} has changed since it was indexed. Add it again.")
    source = open_image(item.path, item.plane)
    return source.replace(mpp=item.mpp or source.mpp)


def _crop_overview(
    overview: Image.Image, shape: tuple[int, int], box: Box, max_size: int
) -> RgbImage:
    """Resample a box of the overview to the size that the file would have given."""
    y, x, height, width = box
    y_scale, x_scale = overview.height / shape[0], overview.width / shape[1]
    right = min(overview.width, (x + width) * x_scale)
    bottom = min(overview.height, (y + height) * y_scale)
    size = fit_shape((height, width), max_size)[::-1]
    return np.array(overview.resize(size, box=(x * x_scale, y * y_scale, right, bottom)))
