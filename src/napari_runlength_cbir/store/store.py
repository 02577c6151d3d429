"""`Store`: a facade over the parts that read, search, index and maintain one SQLite file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Concatenate, Self

from ..errors import StoreNotFoundError, StoreSettingsError
from ..file_output import StrPath
from ..search.ranker import FeatureLayout
from ..validation import coerce_path
from .database import (
    FORMAT_VERSION,
    Database,
    StoreState,
    get_default_store_path,
    read_state,
    update_state,
)
from .indexing.indexer import StoreIndexer
from .item_images import ItemImageReader
from .maintenance.edits import StoreEditor
from .maintenance.export import export_store
from .maintenance.integrity import StoreChecker
from .maintenance.label_edits import LabelEditor
from .maintenance.merge import StoreMerger
from .maintenance.rebuild import StoreRebuilder
from .migrations import migrate_if_writable
from .query_builder import QueryBuilder
from .reader import StoreReader
from .searcher import StoreSearcher
from .session import StoreSession
from .settings import Settings, validate_pixel_size


def _delegate_to[Part, **P, R](
    part_type: Callable[[StoreSession], Part], method: Callable[Concatenate[Part, P], R]
) -> Callable[Concatenate[Store, P], R]:
    """Expose a part's method on `Store`, with the same signature and docstring."""

    @wraps(method)
    def call_method(store: Store, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return method(part_type(store.session), *args, **kwargs)

    return call_method


class Store:
    """A searchable collection of images, tiles and regions. Any thread may use it.

    Opening a writable store of an earlier format migrates it.

    Parameters
    ----------
    path
        The store's file. By default, `library.cbir` in the user's data directory.
    method, parameters
        The signature method and its parameters. None means the store's own, else the default.
    resolution
        Micrometres per working pixel. None means the store's own; else the first image decides.
    create
        Create the file if it does not exist.

    Raises
    ------
    StoreSettingsError
        If the store has items and other settings. An empty store adopts the requested ones.
    """

    def __init__(
        self,
        path: StrPath | None = None,
        method: str | None = None,
        resolution: float | None = None,
        *,
        parameters: Mapping[str, object] | None = None,
        create: bool = True,
    ) -> None:
        self.path = coerce_path("path", get_default_store_path() if path is None else path)
        database = Database(self.path)
        self.session = StoreSession(database, validate_pixel_size(resolution, "resolution"))
        version = database.validate_file()
        if version is None and not create:
            raise StoreNotFoundError(
                f"There is no store at {self.path}. Index some images to create it."
            )
        if version is None:
            database.create_store(Settings.from_arguments(method, parameters, resolution).to_json())
        needs_migration = version is not None and version < FORMAT_VERSION
        if needs_migration and not len(self):  # First, because it resets an empty store's settings.
            migrate_if_writable(database)
            needs_migration = False
        stored = self.settings
        requested = Settings.from_arguments(method, parameters, resolution, stored)
        differences = stored.describe_differences(replace(requested, kind=stored.kind))
        if differences and len(self):
            raise self._make_settings_error(differences)
        if needs_migration:
            migrate_if_writable(database)
        if differences:
            with database.write() as db:
                if read_state(db).items:
                    raise self._make_settings_error(differences)
                update_state(db, settings=requested.to_json())

    add = _delegate_to(StoreIndexer, StoreIndexer.add)
    add_image = _delegate_to(StoreIndexer, StoreIndexer.add_image)
    add_regions = _delegate_to(StoreIndexer, StoreIndexer.add_regions)

    query = _delegate_to(StoreSearcher, StoreSearcher.query)
    explain = _delegate_to(StoreSearcher, StoreSearcher.explain)
    prepare = _delegate_to(QueryBuilder, QueryBuilder.prepare)
    get_file_id = _delegate_to(QueryBuilder, QueryBuilder.get_file_id)
    get_case = _delegate_to(QueryBuilder, QueryBuilder.get_case)
    get_context = _delegate_to(QueryBuilder, QueryBuilder.get_context)

    info = _delegate_to(StoreReader, StoreReader.info)
    files = _delegate_to(StoreReader, StoreReader.files)
    items = _delegate_to(StoreReader, StoreReader.items)
    regions = _delegate_to(StoreReader, StoreReader.regions)
    signatures = _delegate_to(StoreReader, StoreReader.signatures)
    get_snapshot = _delegate_to(StoreReader, StoreReader.get_snapshot)
    get_catalog = _delegate_to(StoreReader, StoreReader.get_catalog)
    get_ranker = _delegate_to(StoreReader, StoreReader.get_ranker)
    sample_training_data = _delegate_to(StoreReader, StoreReader.sample_training_data)

    open = _delegate_to(ItemImageReader, ItemImageReader.open)
    picture = _delegate_to(ItemImageReader, ItemImageReader.picture)
    read_thumbnails = _delegate_to(ItemImageReader, ItemImageReader.read_thumbnails)
    read_overview = _delegate_to(ItemImageReader, ItemImageReader.read_overview)
    read_region = _delegate_to(ItemImageReader, ItemImageReader.read_region)
    read_samples = _delegate_to(ItemImageReader, ItemImageReader.read_samples)
    read_sample = _delegate_to(ItemImageReader, ItemImageReader.read_sample)

    relabel = _delegate_to(LabelEditor, LabelEditor.relabel)
    relabel_items = _delegate_to(LabelEditor, LabelEditor.relabel_items)
    revert_labels = _delegate_to(LabelEditor, LabelEditor.revert_labels)
    remove = _delegate_to(StoreEditor, StoreEditor.remove)
    relink = _delegate_to(StoreEditor, StoreEditor.relink)
    recalibrate = _delegate_to(StoreRebuilder, StoreRebuilder.recalibrate)
    rebuild = _delegate_to(StoreRebuilder, StoreRebuilder.rebuild)
    merge = _delegate_to(StoreMerger, StoreMerger.merge)
    check = _delegate_to(StoreChecker, StoreChecker.check)

    def export(self, folder: StrPath, overwrite: bool = False) -> list[Path]:
        """Write the items, labels, regions and signatures as CSV, GeoJSON, NumPy and JSON.

        Parameters
        ----------
        folder
            The output directory. It receives all the files or none.
        overwrite
            Replace the files of an earlier export.

        Returns
        -------
        list of Path
            The files that were written.
        """
        return export_store(self.session.database, coerce_path("folder", folder), overwrite)

    @property
    def revision(self) -> int:
        """A number that increases whenever any program changes the store."""
        return self._read_state().revision

    @property
    def settings(self) -> Settings:
        """The method, the kind of pixel and the working resolution."""
        return self.session.read_settings()

    @property
    def layout(self) -> FeatureLayout:
        """The names of a signature's features."""
        return self.settings.layout

    def close(self) -> None:
        """Free the memory. Every change has already been committed."""
        if self.session.scrubber.has_deferred_scrub:
            self.session.scrubber.scrub_now()
        self.session.database.is_closed = True
        self.session.snapshots.clear_cache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._read_state().items

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    def _read_state(self) -> StoreState:
        with self.session.database.read() as db:
            return read_state(db)

    def _make_settings_error(self, differences: str) -> StoreSettingsError:
        return StoreSettingsError(
            f"{self.path} has other settings: {differences}. Use a new store, or rebuild this one."
        )
