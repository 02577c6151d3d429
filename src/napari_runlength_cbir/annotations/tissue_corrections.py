"""The tissue masks that a user has corrected, as metadata of an annotation database."""

import base64
import json
import zlib

import numpy as np

from ..errors import CbirError
from ..images.sample import Mask
from .database import AnnotationDatabase
from .image_id import ImageId

type EncodedMask = str
"""JSON. Its keys and encoding are part of the formats of the database and of the store."""

_METADATA_KEY = "tissue_mask"


def encode_mask(mask: Mask) -> EncodedMask:
    """Compress an (h, w) `mask`."""
    bits = base64.b64encode(zlib.compress(np.packbits(mask).tobytes(), 1)).decode("ascii")
    return json.dumps({"height": mask.shape[0], "width": mask.shape[1], "bits": bits})


def decode_mask(encoded: EncodedMask) -> Mask:
    """Invert `encode_mask`, or raise `CbirError`."""
    try:
        fields = json.loads(encoded)
        height, width = fields["height"], fields["width"]
        bits = np.frombuffer(zlib.decompress(base64.b64decode(fields["bits"])), np.uint8)
        return np.unpackbits(bits)[: height * width].reshape(height, width).view(bool)
    except (KeyError, TypeError, ValueError, zlib.error) as error:
        raise CbirError("The saved tissue mask of this image is damaged.") from error


def write_tissue_correction(
    database: AnnotationDatabase, image_id: ImageId, mask: Mask | None
) -> None:
    """Save the corrected `mask` of `image_id`. None returns to the detected mask."""
    value = None if mask is None else json.loads(encode_mask(mask))
    database.set_metadata(image_id, **{_METADATA_KEY: value})


def read_tissue_correction(database: AnnotationDatabase, image_id: ImageId) -> Mask | None:
    """Return the corrected mask that `database` holds for `image_id`, or None."""
    value = database.get_metadata(image_id).get(_METADATA_KEY)
    return None if value is None else decode_mask(json.dumps(value))


def list_tissue_corrections(database: AnnotationDatabase) -> dict[ImageId, EncodedMask | None]:
    """Return every corrected mask in `database`, and None for each that was reset."""
    values = database.find_metadata(_METADATA_KEY)
    return {key: None if value is None else json.dumps(value) for key, value in values.items()}
