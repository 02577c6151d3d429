"""Autosave of a CT slice's corrected lung mask and fissures, which a store may not hold yet."""

import base64
import os
from hashlib import sha256
from pathlib import Path

from ...annotations.database import AnnotationDatabase
from ...annotations.image_id import ImageId
from ...images.regions import Region
from ...images.sample import Mask
from ...images.source import ImageSource


class AnatomyAutosave:
    """The painted masks of one slice for one store. Creating it hashes the slice: use a task.

    Parameters
    ----------
    database
        Holds the masks as metadata of the image.
    source
        The slice.
    store_path
        Each store has its own masks. The database records only a digest of this path.
    """

    def __init__(self, database: AnnotationDatabase, source: ImageSource, store_path: Path) -> None:
        self._database, self._image_id = database, ImageId.from_image(source)
        self._key_prefix = f"anatomy/{sha256(os.fsencode(store_path)).hexdigest()[:16]}/"

    def read_region(self, role: str) -> Region | None:
        """Return the saved mask of the layer `role`, or None if there is none or it is empty."""
        text = self._database.get_metadata(self._image_id).get(self._key_prefix + role)
        return Region.from_bytes(base64.b64decode(text)) if isinstance(text, str) else None

    def save_mask(self, role: str, mask: Mask) -> None:
        """Save the (H, W) `mask` of the layer `role`."""
        text = base64.b64encode(Region.from_mask(mask).to_bytes()).decode() if mask.any() else None
        self._database.set_metadata(self._image_id, **{self._key_prefix + role: text})
