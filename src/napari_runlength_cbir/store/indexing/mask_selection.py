"""Choosing the corrected tissue mask, if any, that selects the tiles of a plane."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...annotations.database import AnnotationDatabase, get_default_database_path
from ...annotations.image_id import ImageId
from ...annotations.last_database import read_last_database_path
from ...annotations.tissue_corrections import EncodedMask, list_tissue_corrections
from ...errors import CbirError
from ...images.source import ImageSource
from ...validation import check_type


@dataclass(frozen=True)
class TissueMasks:
    """The sources of a file's corrected masks, in order of precedence.

    Attributes
    ----------
    explicit
        By plane, from the `tissue_mask` of the image that is being added.
    corrections
        By image, from an annotation database. None selects the detected mask.
    stored
        By plane, from the last indexing of the same contents.
    """

    explicit: Mapping[int, EncodedMask] = field(default_factory=dict)
    corrections: Mapping[ImageId, EncodedMask | None] = field(default_factory=dict)
    stored: Mapping[int, EncodedMask] = field(default_factory=dict)

    def select_mask(self, source: ImageSource, plane: int) -> EncodedMask | None:
        """Return the mask of `source`, which is `plane` of the file, or None to detect one."""
        if plane in self.explicit:
            return self.explicit[plane]
        stored = self.stored.get(plane)
        # An identity takes up to 64 MiB of reading, so other planes are ruled out first.
        if any(image_id.plane == source.plane for image_id in self.corrections):
            return self.corrections.get(ImageId.from_image(source), stored)
        return stored


def load_tissue_masks(database: AnnotationDatabase | None, warnings: list[str]) -> TissueMasks:
    """Load the corrections in `database` or, with None, in the one that the viewer used last.

    If the viewer's database cannot be read, the cause is appended to `warnings`.
    """
    if database is not None:
        check_type("annotations", database, AnnotationDatabase)
        return TissueMasks(corrections=list_tissue_corrections(database))
    try:
        path = read_last_database_path() or get_default_database_path()
        if os.path.exists(path):  # noqa: PTH110
            return load_tissue_masks(AnnotationDatabase(path), warnings)
    except CbirError as error:
        warnings.append(f"Tissue masks that were corrected in the viewer were not read. {error}")
    return TissueMasks()
