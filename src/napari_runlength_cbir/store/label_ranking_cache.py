"""A per-user cache of the ranking by labels, so that each command need not fit it again.

A query never writes to a store, so the cache is in the user's data directory. A file is named by a
hash of everything that its ranking depends on, and holds numbers only: no label, case or file name.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..errors import CbirError
from ..file_output import create_directory, write_atomically
from ..search.ranker import SearchVectors
from ..search.rankers.labels import LabelRanker
from ..user_directories import get_data_directory
from .catalog import Catalog

type LabelRanking = tuple[LabelRanker, SearchVectors]

_FORMAT_VERSION = 1  # Increment when `LabelRanker` or its fit changes.
_MIN_CACHED_ITEMS = 2048
_MAX_FILE_COUNT = 4


def get_label_ranking(
    catalog: Catalog, appearance_vectors: SearchVectors, compute_ranking: Callable[[], LabelRanking]
) -> LabelRanking:
    """Load the ranking from the cache, or compute it and cache it if the store is large.

    Parameters
    ----------
    catalog, appearance_vectors
        The store's items, and their (items, width) vectors, which identify their signatures.
    compute_ranking
        Fits the ranker and embeds the items.

    Returns
    -------
    tuple
        The ranker, and its (items, width) search vectors in the order of `catalog`.
    """
    if len(catalog) < _MIN_CACHED_ITEMS:
        return compute_ranking()
    hasher = hashlib.sha256(catalog.labels.codes.data)
    hasher.update(np.ascontiguousarray(appearance_vectors).data)
    path = get_data_directory() / "cache" / f"labels-{_FORMAT_VERSION}-{hasher.hexdigest()}.npz"
    with (
        suppress(Exception),  # zipfile and the .npy parser raise many types on a damaged file.
        path.open("rb") as file,
        np.load(file, allow_pickle=False) as archive,
    ):
        return LabelRanker.from_arrays(archive), archive["vectors"]
    ranking = compute_ranking()
    with suppress(OSError, CbirError):  # The directory may be read-only or full.
        _save_ranking(path, *ranking)
    return ranking


def _save_ranking(path: Path, ranker: LabelRanker, vectors: SearchVectors) -> None:
    """Write a cache file, and delete the oldest ones above `_MAX_FILE_COUNT`."""
    create_directory(path.parent)
    with write_atomically(path, overwrite=True) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, vectors=vectors, **ranker.to_arrays())
    paths = sorted(path.parent.glob("labels-*.npz"), key=lambda other: other.stat().st_mtime_ns)
    for old_path in paths[:-_MAX_FILE_COUNT]:
        old_path.unlink()
