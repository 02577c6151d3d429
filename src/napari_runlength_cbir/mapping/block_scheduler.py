"""The order in which the windows of an image are scored: the view first, and then outwards."""

from collections.abc import Callable
from threading import Event
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from ..concurrency import ProgressCallback, raise_if_cancelled
from ..images.sample import Box
from .window_embeddings import BlockOrigin, Vectors, WindowEmbeddings
from .window_grid import GridSlices

type Scores = NDArray[np.float32]
"""(rows, columns), NaN for a cell without a score."""

_SECOND_PREVIEW_FACTOR = 8  # times as many windows as in the first preview
_SCATTERED_COST_FACTOR = 5  # scattered windows cost about this much more than adjacent ones
_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.3, 3.0  # between incomplete maps


class BlockScheduler[MapType]:
    """One pass over the selected windows of an image.

    Parameters
    ----------
    embeddings
        The windows.
    score
        Maps (n, d) vectors to (n,) scores.
    create_map
        Builds a map from the scores and the completed fraction. It must not retain the array.
    show
        Receives incomplete maps. The first covers the view, at low resolution if that is large.
    progress, stop
        As for `Finder.find`.
    """

    def __init__(
        self,
        embeddings: WindowEmbeddings,
        score: Callable[[Vectors], NDArray[np.number]],
        create_map: Callable[[Scores, float], MapType],
        show: Callable[[MapType], object] | None,
        progress: ProgressCallback,
        stop: Event | None,
    ) -> None:
        self._embeddings, self._score, self._create_map = embeddings, score, create_map
        self._show, self._progress, self._stop = show, progress, stop
        self._scores = np.full(embeddings.selection_mask.shape, np.nan, np.float32)
        self._is_pending = embeddings.selection_mask.copy()
        self._scored_count, self._total_count = 0, int(embeddings.block_cell_counts.sum())
        self._interval_seconds, self._next_publish_time = _MIN_INTERVAL_SECONDS, np.inf

    def score_windows(self, view: Box | None) -> MapType:
        """Score all selected windows, from the centre of the level-0 box `view` or of the image."""
        embeddings = self._embeddings
        view_slices = embeddings.grid.get_slices(view)
        visible_blocks, other_blocks = self._sort_blocks(view_slices)
        visible_blocks = self._score_cached_blocks(visible_blocks)
        self._publish_preview(view_slices, embeddings.sample_count)
        if other_blocks and not visible_blocks:
            self._publish_map()
        other_blocks = self._score_cached_blocks(other_blocks)
        self._publish_preview(view_slices, _SECOND_PREVIEW_FACTOR * embeddings.sample_count)
        for block, vectors in embeddings.compute_blocks(visible_blocks, is_visible=True):
            self._score_block(block, vectors)
        if other_blocks and visible_blocks:
            self._publish_map()
        for block, vectors in embeddings.compute_blocks(other_blocks, is_visible=False):
            self._score_block(block, vectors)
        return self._create_map(self._scores, 1.0)

    def _sort_blocks(self, view_slices: GridSlices) -> tuple[list[BlockOrigin], list[BlockOrigin]]:
        """Return the blocks in the view and the others, each by distance from the view's centre."""
        size = self._embeddings.block_size
        blocks = np.argwhere(self._embeddings.block_cell_counts) * size
        starts, stops = np.array([(span.start, span.stop) for span in view_slices]).T
        blocks = blocks[np.argsort(np.square(2 * blocks + size - starts - stops).sum(axis=1))]
        is_visible = ((blocks + size > starts) & (blocks < stops)).all(axis=1)
        visible_blocks, other_blocks = (
            [(row, column) for row, column in blocks[mask].tolist()]
            for mask in (is_visible, ~is_visible)
        )
        return visible_blocks, other_blocks

    def _score_cached_blocks(self, blocks: list[BlockOrigin]) -> list[BlockOrigin]:
        """Score the blocks that are cached, and return the others."""
        uncached_blocks = []
        for block in blocks:
            if (vectors := self._embeddings.get_cached_block(block)) is None:
                uncached_blocks.append(block)
            else:
                self._score_block(block, vectors)
        return uncached_blocks

    def _score_block(self, block: BlockOrigin, vectors: Vectors) -> None:
        raise_if_cancelled(self._stop)
        block_slices = self._embeddings.get_block_slices(block)
        is_selected = self._embeddings.selection_mask[block_slices]
        self._scores[block_slices][is_selected] = self._score(vectors)
        self._is_pending[block_slices] = False
        self._scored_count += len(vectors)
        message = f"{self._scored_count:,} of {self._total_count:,} windows"
        self._progress(self._scored_count, self._total_count, message)
        if monotonic() > self._next_publish_time:
            self._publish_map()

    def _publish_preview(self, view_slices: GridSlices, sample_count: int) -> None:
        """If many cells of the view are pending, fill them in from about `sample_count` windows."""
        scores, is_pending = self._scores[view_slices], self._is_pending[view_slices]
        if not self._show or np.count_nonzero(is_pending) <= _SCATTERED_COST_FACTOR * sample_count:
            return
        cells, stride = self._embeddings.sample_cells(view_slices, sample_count)
        corners = (cells - (view_slices[0].start, view_slices[1].start)) // stride * stride
        values = self._score(self._embeddings.get_vectors(cells, self._stop))
        for (row, column), value in zip(corners.tolist(), values, strict=True):
            square = np.s_[row : row + stride, column : column + stride]
            scores[square][is_pending[square]] = value
        self._publish_map()

    def _publish_map(self) -> None:
        if self._show:
            start_time = monotonic()
            self._show(self._create_map(self._scores, self._scored_count / self._total_count))
            # A large map is slow to build and to draw, so it is published less often.
            delay_seconds = max(self._interval_seconds, 20 * (monotonic() - start_time))
            self._next_publish_time = monotonic() + delay_seconds
            # With software rendering, each repaint takes CPU time from the signatures.
            self._interval_seconds = min(2 * self._interval_seconds, _MAX_INTERVAL_SECONDS)
