"""Selection of the specimen images in a container, as opposed to labels, macros and previews."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose, prod

from ..level_geometry import compute_downsample

MAX_SMALL_SIZE = 2048
"""The side length, in pixels, up to which an image may be a photograph or a single field."""

_KEYWORD = r"(slide ?)?(label|macro|thumbnail|overview|preview)([ _]?image)?( \d+x\d+.*)?\s*$"
_ASSOCIATED_TITLE = re.compile(f"^{_KEYWORD}", re.I | re.M)
_ASSOCIATED_SUFFIX = re.compile(rf"[\s_.#-]{_KEYWORD}", re.I)
_DEFAULT_NAME = re.compile(r"((image|series|resolution|level)\W?\d*|.*#\d+|\d*|/\d*)", re.I)
_MAX_PEER_MPP_RATIO = 2.5
_MAX_SCAN_MPP = 5.5  # a 2x objective; macro cameras are coarser


@dataclass(frozen=True)
class SceneCandidate:
    """What a container states about one of its images.

    Attributes
    ----------
    name : str
        Its title, which may be empty.
    shape : tuple of int
        (H, W) at level 0.
    mpp : float or None
        Micrometres per pixel.
    is_pyramid, is_tiled : bool
        It has several levels, and it is stored in tiles.
    """

    name: str
    shape: tuple[int, int]
    mpp: float | None
    is_pyramid: bool
    is_tiled: bool


def is_associated_image(title: str) -> bool:
    """Return whether a line of `title` names a label, macro, overview, preview or thumbnail."""
    return bool(_ASSOCIATED_TITLE.search(title))


def select_scenes(candidates: Sequence[SceneCandidate]) -> list[int]:
    """Select the images that show the specimen.

    Parameters
    ----------
    candidates : sequence of SceneCandidate
        The container's images, in file order.

    Returns
    -------
    list of int
        Indices into `candidates`. Peers of the largest image come first, and other scans last:
        stores refer to planes by number, and may hold only the peers.
    """
    indices = [i for i, scene in enumerate(candidates) if not is_associated_image(scene.name)]
    if not indices:
        return []
    main = max((candidates[i] for i in indices), key=lambda scene: prod(scene.shape))
    is_slide = main.is_pyramid or main.is_tiled or max(main.shape) > MAX_SMALL_SIZE
    peers, other_scans = [], []
    for index in indices:
        scene = candidates[index]
        if scene is main:
            peers.append(index)
        elif _ASSOCIATED_SUFFIX.search(scene.name) or (is_slide and _is_reduced_copy(scene, main)):
            continue
        elif not is_slide or _is_peer(scene, main):
            peers.append(index)
        elif _is_other_scan(scene, main):
            other_scans.append(index)
    return peers + other_scans


def _has_custom_name(scene: SceneCandidate) -> bool:
    """Return whether the name is more than a converter's numbering."""
    return not _DEFAULT_NAME.fullmatch(scene.name.strip())


def _is_reduced_copy(scene: SceneCandidate, main: SceneCandidate) -> bool:
    """Return whether `scene` is a level or a preview of `main` that is stored as an image."""
    factor = compute_downsample(main.shape, scene.shape)
    if scene.is_pyramid or _has_custom_name(scene) or factor < 1.9:
        return False
    has_same_aspect = all(abs(main.shape[i] / factor - scene.shape[i]) <= 1 for i in (0, 1))
    if scene.mpp and main.mpp:
        return has_same_aspect and isclose(scene.mpp / main.mpp, factor, rel_tol=0.02)
    return has_same_aspect


def _is_peer(scene: SceneCandidate, main: SceneCandidate) -> bool:
    """Return whether `scene` resembles `main` in pixel size or, without one, in size and layout."""
    if main.mpp:
        return scene.mpp is not None and scene.mpp < _MAX_PEER_MPP_RATIO * main.mpp
    is_small_field = not main.is_pyramid and max(main.shape) <= MAX_SMALL_SIZE
    is_comparable = is_small_field or 4 * prod(scene.shape) >= prod(main.shape)
    return scene.is_tiled == main.is_tiled and is_comparable


def _is_other_scan(scene: SceneCandidate, main: SceneCandidate) -> bool:
    """Return whether `scene` is a scan, as an unnamed image may also be the slide's label."""
    is_large = max(scene.shape) > MAX_SMALL_SIZE
    if scene.mpp:
        return scene.mpp <= _MAX_SCAN_MPP and (
            scene.is_pyramid or is_large or _has_custom_name(scene)
        )
    return scene.is_pyramid and (is_large or _has_custom_name(scene) or not main.mpp)
