"""The file, label and case of every item as arrays, for filtering and for training."""

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from ..search.ranker import LabelCodes
from .item_rows import make_stale_item_error
from .rows import compute_checksum, make_damage_error

type Ids = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """A text value per item: `names[codes[i]]`, or none where the code is -1. Names are sorted."""

    names: tuple[str, ...]
    codes: LabelCodes

    def match_names(self, names: str | Iterable[str]) -> NDArray[np.bool_]:
        """Return the (items,) mask of the items that have one of `names`."""
        requested = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
        codes = [self._codes_by_name[n] for n in map(str, requested) if n in self._codes_by_name]
        if len(codes) <= 1:
            return np.asarray(self._compact_codes == (codes[0] if codes else -2))
        return np.isin(self._compact_codes, codes, kind="table")

    def count_items(self) -> dict[str, int]:
        """Return the number of items of each name that has any."""
        counts = np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:].tolist()
        return {name: count for name, count in zip(self.names, counts, strict=True) if count}

    @cached_property
    def _codes_by_name(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.names)}

    @cached_property
    def _compact_codes(self) -> LabelCodes:
        """The codes in the smallest dtype, because every filtered query reads them all."""
        return self.codes.astype(np.min_scalar_type(-2 - len(self.names)))


class Catalog:
    """Arrays over a store's items, in the order of its search vectors.

    Attributes
    ----------
    ids, file_ids
        (items,).
    """

    def __init__(self, db: sqlite3.Connection, ids: Ids, file_ids: Ids) -> None:
        self.ids, self.file_ids = ids, file_ids
        self._files = db.execute(
            "SELECT label, case_name, label_checksum, id, side, tile FROM files"
        ).fetchall()
        self._regions = db.execute(
            "SELECT label, category, label_checksum, item_id FROM regions"
        ).fetchall()
        for *values, checksum in {row[:3] for row in self._files + self._regions}:
            if compute_checksum(*values) != checksum:
                raise make_damage_error("a label or a case fails its checksum")
        self._max_item_sizes = {
            bool(row["tile"]): row["side"] for row in sorted(self._files, key=itemgetter("side"))
        }

    def __len__(self) -> int:
        return len(self.ids)

    def get_indices(self, ids: Sequence[int] | Ids) -> NDArray[np.intp]:
        """Return the row index of each of these item ids."""
        requested = np.array(ids, np.int64)
        ranks = np.searchsorted(self.ids, requested, sorter=self._id_order).clip(max=len(self) - 1)
        indices = ranks if self._id_order is None else self._id_order[ranks]
        if (self.ids[indices] != requested).any():
            raise make_stale_item_error()
        return indices

    def get_window_size(self, is_tiled: bool) -> int:
        """Return the working size of the largest tile or whole image; else of the other kind."""
        return int(self._max_item_sizes.get(is_tiled) or self._max_item_sizes[not is_tiled])

    @cached_property
    def labels(self) -> CategoricalColumn:
        """A region's own label, and otherwise its file's."""
        return self._build_column("label", "label")

    @cached_property
    def cases(self) -> CategoricalColumn:
        """The case of each item's file."""
        return self._build_column("case_name", None)

    @cached_property
    def categories(self) -> CategoricalColumn:
        """The perceptual category of each region."""
        return self._build_column(None, "category")

    @cached_property
    def groups(self) -> LabelCodes:
        """The unit that evaluation holds out: the case, or the file if it has no case."""
        cases = self.cases
        return np.where(cases.codes >= 0, cases.codes, len(cases.names) + self.file_ids)

    @cached_property
    def is_region(self) -> NDArray[np.bool_]:
        """The (items,) mask of the drawn regions."""
        mask = np.zeros(len(self), bool)
        mask[self.get_indices([row["item_id"] for row in self._regions])] = True
        return mask

    @cached_property
    def _id_order(self) -> NDArray[np.intp] | None:
        return None if (self.ids[1:] > self.ids[:-1]).all() else np.argsort(self.ids)

    def _build_column(
        self, file_column: str | None, region_column: str | None
    ) -> CategoricalColumn:
        by_file = {row["id"]: row[file_column] for row in self._files} if file_column else {}
        by_region = {r["item_id"]: r[region_column] for r in self._regions} if region_column else {}
        names = tuple(sorted({*by_file.values(), *by_region.values()} - {None}))
        codes_by_name = {name: code for code, name in enumerate(names)}
        file_codes = np.full(max([int(self.file_ids.max(initial=0)), *by_file]) + 1, -1, np.intp)
        file_codes[list(by_file)] = [codes_by_name.get(name, -1) for name in by_file.values()]
        codes = file_codes[self.file_ids]
        region_codes = {i: codes_by_name[name] for i, name in by_region.items() if name is not None}
        codes[self.get_indices(list(region_codes))] = list(region_codes.values())
        return CategoricalColumn(names, codes)
