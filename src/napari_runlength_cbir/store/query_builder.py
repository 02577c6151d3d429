"""Computing the signatures of a query, using what the store knows about its image."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ArgumentError, StoreSettingsError
from ..images.loader import ImageLike, open_image_source
from ..images.pseudonyms import find_key, load_key
from ..images.region_input import RegionLike, to_bool_mask, to_regions
from ..images.regions import Region
from ..images.source import ImageSource
from ..validation import check_type
from .database import Database, read_state
from .file_identity import compute_identity
from .file_locations import find_unsaved_image, identify_file
from .item_rows import check_items_current, read_contexts, read_plane_pixel_sizes, read_signatures
from .items import Item
from .label_rules import HEADER
from .query import Query
from .rows import Row
from .sample_extraction import AnatomicalContext, compute_signatures, extract_samples, needs_tiles
from .session import StoreSession
from .settings import Settings, validate_pixel_size
from .snapshot import Snapshot


@dataclass(frozen=True)
class StoredImage:
    """What a store holds about one plane of an image.

    Attributes
    ----------
    row
        The file's row, if there is one.
    is_replaced
        Whether the row describes an earlier file at the same path.
    mpp
        The pixel size with which the plane was indexed.
    """

    row: Row | None = None
    is_replaced: bool = False
    context: AnatomicalContext = field(default_factory=AnatomicalContext)
    mpp: float | None = None


def get_plane_index(source: ImageSource) -> int:
    """Return the plane under which an image is stored. An unsaved image has only plane 0."""
    return source.plane if source.path else 0


def find_stored_image(database: Database, source: ImageSource) -> StoredImage:
    """Look up an image by its path or, if it has none, by its pixels."""
    row, is_replaced = None, False
    if source.path is not None:
        row, is_replaced = identify_file(database, source.path)
    else:
        with database.read() as db:
            has_unsaved = db.execute("SELECT 1 FROM files WHERE path IS NULL LIMIT 1").fetchone()
        if has_unsaved:
            identity = compute_identity(source)
            with database.read() as db:
                row = find_unsaved_image(db, identity)
    if row is None:
        return StoredImage()
    plane = get_plane_index(source)
    with database.read() as db:
        context = read_contexts(db, row["id"]).get(plane, AnatomicalContext())
        mpp = read_plane_pixel_sizes(db, row["id"]).get(plane, row["mpp"])
    return StoredImage(row, is_replaced, context, mpp)


@dataclass(frozen=True)
class QueryBuilder:
    """The part of `Store` that turns images into queries.

    Attributes
    ----------
    snapshot
        The revision that will be searched. By default, the current one.
    """

    session: StoreSession
    snapshot: Snapshot | None = None

    def prepare(
        self,
        image: ImageLike | Item | Query,
        mask: ArrayLike | None = None,
        mpp: float | None = None,
        *,
        regions: RegionLike | None = (),
        ignore_scale: bool = False,
        context: AnatomicalContext | None = None,
    ) -> Query:
        """Compute a query's signatures once, for any number of calls to `query` and `explain`.

        Parameters
        ----------
        image
            An image, a stored item, or a prepared query, which is returned as it is.
        mask, regions
            The part of the image to search for: an (H, W) array, or regions in level-0 pixels.
        mpp
            The image's micrometres per pixel. By default, the value with which it was indexed, or
            else the one in its header.
        ignore_scale
            Accept a calibrated image in an uncalibrated store.
        context
            For the ASSERT methods: replaces the organ and landmarks that the store holds.

        Returns
        -------
        Query
            The signatures, valid until the store is rebuilt with other settings.
        """
        if isinstance(image, Query | Item):
            if mask is not None or not (regions is None or _is_empty_sequence(regions)):
                raise ArgumentError("A mask or a region needs an image, not a hit or a query.")
            return self._reuse_signatures(image)
        if context is not None:
            check_type("context", context, AnatomicalContext)
        snapshot = self.snapshot or self.session.snapshots.get_current()
        settings, extractor = snapshot.settings, snapshot.settings.extractor
        mpp = validate_pixel_size(mpp)
        with open_image_source(settings.interpret_channels(image), mpp) as source:
            stored = find_stored_image(self.session.database, source)
            if mpp is None:
                source = _apply_stored_calibration(source, stored, image)
            source, scale = settings.conform_image(source, ignore_scale)
            query_regions: list[Region | None] = [*to_regions(regions, source.shape)]
            if mask is not None:
                query_regions.append(Region.from_mask(to_bool_mask(mask, source.shape)))
            is_large = needs_tiles(source, scale)
            is_tiled = is_large if stored.row is None else bool(stored.row["tile"])
            window_size = snapshot.catalog.get_window_size(is_tiled)
            whole_slide = is_large and not query_regions
            if whole_slide and not source.is_slide:  # Exclude its background, as indexing does.
                source = source.replace(is_slide=True)
            context = context or stored.context
            windows = [
                compute_signatures(
                    extractor,
                    extract_samples(extractor, source, region, scale, window_size, context),
                )
                for region in query_regions or [None]
            ]
        signatures = windows[0] if whole_slide else np.stack([w.mean(axis=0) for w in windows])
        # Rounded like stored signatures, so that an item is at distance 0 from itself.
        rounded = settings.unpack_signatures(settings.pack_signatures(signatures), len(signatures))
        file_id = None if stored.row is None else stored.row["id"]
        return Query(rounded, whole_slide, file_id, scale, settings)

    def get_file_id(self, image: ImageLike) -> int | None:
        """Return the id of the stored file that an image is, or None if the store lacks it."""
        with open_image_source(image) as source:
            row = find_stored_image(self.session.database, source).row
        return None if row is None else int(row["id"])

    def get_context(self, image: ImageLike) -> AnatomicalContext:
        """Return the organ and landmark outlines that are stored for an image, if any."""
        with open_image_source(image) as source:
            return find_stored_image(self.session.database, source).context

    def get_case(self, image: ImageLike) -> str | None:
        """Return the case under which an image is stored, or else its patient's pseudonym."""
        with open_image_source(image) as source:
            stored = find_stored_image(self.session.database, source)
        row = stored.row
        if row is not None and not (stored.is_replaced and row["case_name_source"] == HEADER):
            case: str | None = row["case_name"]
            return case
        if source.patient_digest is None:
            return None
        with self.session.database.read() as db:
            key_id = read_state(db).key_id
        key = (find_key(key_id) if key_id else None) or load_key()
        return key.compute_pseudonym(source.patient_digest)

    def _reuse_signatures(self, image: Item | Query) -> Query:
        with self.session.database.read() as db:
            settings = Settings.from_json(read_state(db).settings)
            if isinstance(image, Item):
                check_items_current(db, [image])
                signatures = read_signatures(db, settings, [image.id])
                return Query(signatures, file_id=image.file_id, settings=settings)
        if differences := settings.describe_differences(image.settings or settings):
            raise StoreSettingsError(
                f"The query was prepared for other settings than this store's: {differences}. "
                "Prepare it again."
            )
        return image


def _is_empty_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not value


def _apply_stored_calibration(
    source: ImageSource, stored: StoredImage, image: ImageLike
) -> ImageSource:
    """Use the pixel size with which a file was indexed, unless the caller has set another."""
    if stored.row is None:
        return source
    header_mpp = stored.row["own_mpp"]
    if stored.is_replaced:
        is_default = source.mpp == header_mpp
    else:
        is_default = isinstance(image, str | os.PathLike) or source.mpp in (None, header_mpp)
    return source.replace(mpp=stored.mpp) if is_default else source
