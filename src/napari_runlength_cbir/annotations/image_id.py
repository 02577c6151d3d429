"""The identity of an image: a digest of its content, and a plane index.

Annotation databases store these digests, so the constants and the byte layout below are part of
the database format.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Self

import numpy as np

from ..images.file_access import translate_read_errors
from ..images.loader import ImageLike, open_image_source
from ..images.pyramid import read_level_block
from ..images.readers.file_sets import list_image_files
from ..images.source import ImageSource

_MAX_HASHED_BYTES = 1 << 26
_MAX_COARSEST_LEVEL_BYTES = 1 << 31
_BAND_HEIGHT = 1024
_FILE_CHUNK_COUNT = 256
_FILE_CHUNK_BYTES = 1 << 16
_PATCH_GRID_SIZE = 8
_PATCH_SIZE = 256


@dataclass(frozen=True, slots=True)
class ImageId:
    """The key of an image's annotations. It does not depend on the file's name or location.

    Attributes
    ----------
    digest
        Hexadecimal SHA-256 of the image's shape and content.
    plane
        The index of the plane in its stack.
    """

    digest: str
    plane: int = 0

    @classmethod
    def from_image(cls, image: ImageLike) -> Self:
        """Compute the identity of an image.

        Files are hashed as stored, because lossy decoders change between versions. Arrays and Zarr
        directories are hashed by their pixels. Content above 64 MiB is sampled at regular offsets,
        and for pixels the coarsest level, up to 2 GiB, is hashed too.

        Parameters
        ----------
        image
            A path, an array, a list of pyramid levels or an `ImageSource`.

        Returns
        -------
        ImageId
        """
        with open_image_source(image) as source:
            digest = hashlib.sha256("{}x{}:".format(*source.shape).encode())
            if source.path is not None and source.path.is_file():
                with translate_read_errors(source.path):
                    paths = [path for path in list_image_files(source.path) if path.is_file()]
                    digest.update(b"".join(sorted(_hash_file(p, len(paths)) for p in paths)))
            else:
                for block in _iterate_pixel_blocks(source):
                    digest.update(block)
            return cls(digest.hexdigest(), source.plane)


def _hash_file(path: Path, file_count: int) -> bytes:
    """Hash one of the `file_count` files of an image, which share the read budget."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= _MAX_HASHED_BYTES // file_count:
            return hashlib.file_digest(file, "sha256").digest()
        digest = hashlib.sha256(size.to_bytes(8))
        chunk_count = max(2, _FILE_CHUNK_COUNT // file_count)
        for offset in _compute_offsets(size, _FILE_CHUNK_BYTES, chunk_count):
            file.seek(offset)
            digest.update(file.read(_FILE_CHUNK_BYTES))
        return digest.digest()


def _iterate_pixel_blocks(source: ImageSource) -> Iterator[bytes]:
    """Yield level 0 or, if it is large, a grid of its patches and the coarsest level."""
    level, dtype = source.levels[0], source.dtype.newbyteorder("<")

    def read_bytes(y: int, x: int, height: int, width: int) -> bytes:
        bottom, right = min(y + height, level.shape[0]), min(x + width, level.shape[1])
        return np.asarray(read_level_block(level, y, bottom, x, right), dtype).tobytes()

    if prod(level.shape) * dtype.itemsize > _MAX_HASHED_BYTES:
        offsets = (_compute_offsets(size, _PATCH_SIZE, _PATCH_GRID_SIZE) for size in source.shape)
        for y, x in product(*offsets):
            yield read_bytes(y, x, _PATCH_SIZE, _PATCH_SIZE)
        level = source.levels[-1]  # The patches can miss a small specimen on a constant fill.
    if prod(level.shape) * dtype.itemsize <= _MAX_COARSEST_LEVEL_BYTES:
        for y in range(0, level.shape[0], _BAND_HEIGHT):
            yield read_bytes(y, 0, _BAND_HEIGHT, level.shape[1])


def _compute_offsets(size: int, chunk_size: int, count: int) -> list[int]:
    """Return `count` evenly spaced chunk offsets, from the first chunk to the last."""
    return [max(0, size - chunk_size) * index // (count - 1) for index in range(count)]
