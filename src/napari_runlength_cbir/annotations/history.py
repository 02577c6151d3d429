"""The evented object collection under `AnnotationSet`: transactions, undo and redo."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from psygnal import Signal

from ..errors import CbirError
from ..images.sample import Box
from .class_records import ClassChange, ClassRecords
from .classes import ClassList
from .geometry import compute_bounding_box
from .image_id import ImageId
from .objects import AnnotationObject, ObjectIndex
from .snapshot import AnnotationSnapshot

MAX_UNDO_STEPS = 1_000


@dataclass(frozen=True)
class AnnotationChange:
    """The payload of `AnnotationSet.changed`.

    Attributes
    ----------
    added, removed
        Objects. A modified one is in both, with the same id.
    box
        The level-0 box (y, x, height, width) to redraw, or None for everything.
    external
        True if the change was loaded from the database rather than made here.
    """

    added: tuple[AnnotationObject, ...] = ()
    removed: tuple[AnnotationObject, ...] = ()
    box: Box | None = None
    external: bool = False


@dataclass
class _Edit:
    """The net effect of one transaction."""

    description: str
    added: dict[int, AnnotationObject] = field(default_factory=dict)
    removed: dict[int, AnnotationObject] = field(default_factory=dict)
    class_changes: list[ClassChange] = field(default_factory=list)

    def record_class_changes(self, changes: tuple[ClassChange, ...]) -> None:
        self.class_changes += changes


class UndoableObjects:
    """The objects of one image. `AnnotationSet` documents the parameters and the signals."""

    changed = Signal(AnnotationChange)
    history_changed = Signal()

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        classes: ClassList | None = None,
        image_id: ImageId | None = None,
    ) -> None:
        self.shape = None if shape is None else (int(shape[0]), int(shape[1]))
        self.classes = ClassList() if classes is None else classes
        self.image_id = image_id
        self._objects: dict[int, AnnotationObject] = {}
        self._index = ObjectIndex.from_objects([])
        self._snapshot: tuple[ObjectIndex, ClassRecords, AnnotationSnapshot] | None = None
        self._edit: _Edit | None = None
        self._undo_stack: deque[_Edit] = deque(maxlen=MAX_UNDO_STEPS)
        self._redo_stack: deque[_Edit] = deque()
        self.classes.users.add(self)
        self.classes.changed.connect(self._on_classes_changed)

    def __len__(self) -> int:
        return len(self.snapshot)

    def __iter__(self) -> Iterator[AnnotationObject]:
        return iter(self.snapshot.objects)

    def __getitem__(self, object_id: int) -> AnnotationObject:
        if object_id not in self._objects:
            raise CbirError(f"There is no annotation with the id {object_id!r}.")
        return self._objects[object_id]

    @property
    def stored_objects(self) -> Mapping[int, AnnotationObject]:
        """All objects by id, including those of deleted classes."""
        return self._objects

    @property
    def snapshot(self) -> AnnotationSnapshot:
        """An immutable view of the current state. It is the same object until the next change."""
        index, records, cached = self._index, self.classes.records, self._snapshot
        if cached is None or cached[0] is not index or cached[1] is not records:
            cached = self._snapshot = index, records, AnnotationSnapshot(index, records, self.shape)
        return cached[2]

    @property
    def can_undo(self) -> bool:
        """Whether there is an edit to undo."""
        return bool(self._undo_stack)

    @property
    def can_redo(self) -> bool:
        """Whether there is an edit to redo."""
        return bool(self._redo_stack)

    @property
    def undo_description(self) -> str | None:
        """The description of the edit that `undo` reverts."""
        return self._undo_stack[-1].description if self._undo_stack else None

    @property
    def redo_description(self) -> str | None:
        """The description of the edit that `redo` repeats."""
        return self._redo_stack[-1].description if self._redo_stack else None

    @contextmanager
    def transaction(self, description: str) -> Iterator[None]:
        """Group edits of objects and of `classes` into one undo step named `description`.

        `changed` is emitted once, at the end. An exception reverts all the edits. A nested
        transaction is part of the outer one.
        """
        if self._edit is not None:
            yield
            return
        edit = self._edit = _Edit(description)
        self.classes.edited.connect(edit.record_class_changes)
        try:
            yield
        except BaseException:
            self._update_objects(edit.added, list(edit.removed.values()))
            self.classes.replay_changes(edit.class_changes, undo=True)
            raise
        finally:
            self.classes.edited.disconnect(edit.record_class_changes)
            self._edit = None
        if edit.added or edit.removed or edit.class_changes:
            self._undo_stack.append(edit)
            self._redo_stack.clear()
            self._emit_change(edit.removed.values(), edit.added.values())
            self.history_changed.emit()

    def undo(self) -> None:
        """Revert the latest edit, if there is one."""
        self._replay_edit(self._undo_stack, self._redo_stack, undo=True)

    def redo(self) -> None:
        """Repeat the latest undone edit, if there is one."""
        self._replay_edit(self._redo_stack, self._undo_stack, undo=False)

    def uses_class(self, class_id: int) -> bool:
        """Return whether an object has the class id `class_id`."""
        return class_id in self._index.class_ids

    def apply_external_change(
        self, removed_ids: Collection[int], added: Sequence[AnnotationObject]
    ) -> None:
        """Apply a change from the database. Undo steps that would overwrite it are discarded."""
        changed_ids = {*removed_ids, *(obj.id for obj in added)}
        for stack in (self._undo_stack, self._redo_stack):
            while any(changed_ids & (edit.added.keys() | edit.removed.keys()) for edit in stack):
                stack.popleft()
        self._emit_change(self._update_objects(removed_ids, added), added, external=True)
        self.history_changed.emit()

    def _edit_objects(
        self, description: str, removed_ids: Collection[int], added: Sequence[AnnotationObject]
    ) -> None:
        """Remove and add objects as an undoable edit. An added object replaces one with its id."""
        with self.transaction(description):
            assert self._edit is not None
            for obj in self._update_objects(removed_ids, added):
                if self._edit.added.pop(obj.id, None) is None:
                    self._edit.removed[obj.id] = obj
            self._edit.added.update((obj.id, obj) for obj in added)

    def _update_objects(
        self, removed_ids: Collection[int], added: Sequence[AnnotationObject]
    ) -> list[AnnotationObject]:
        """Update the objects and the index, and return the objects that were removed."""
        stale_ids = self._objects.keys() & {*removed_ids, *(obj.id for obj in added)}
        if stale_ids or added:
            self._index = self._index.apply_edit(stale_ids, added)
        removed = [self._objects.pop(object_id) for object_id in stale_ids]
        self._objects.update((obj.id, obj) for obj in added)
        return removed

    def _replay_edit(self, source: deque[_Edit], target: deque[_Edit], undo: bool) -> None:
        if not source or self._edit is not None:
            return
        edit = source[-1]
        old, new = (edit.added, edit.removed) if undo else (edit.removed, edit.added)
        if not undo:
            self.classes.replay_changes(edit.class_changes, undo=False)
        self._emit_change(self._update_objects(old, list(new.values())), new.values())
        if undo:  # After the objects, so that a class which only they used is unused.
            self.classes.replay_changes(edit.class_changes, undo=True)
        target.append(source.pop())
        self.history_changed.emit()

    def _emit_change(
        self,
        removed: Iterable[AnnotationObject],
        added: Iterable[AnnotationObject],
        external: bool = False,
    ) -> None:
        added, removed = tuple(added), tuple(removed)
        if added or removed:
            box = compute_bounding_box([obj.geometry for obj in added + removed])
            self.changed.emit(AnnotationChange(added, removed, box, external))

    def _on_classes_changed(self, changes: tuple[ClassChange, ...]) -> None:
        if any(_changes_labels(change, self._index) for change in changes):
            self.changed.emit(AnnotationChange())


def _changes_labels(change: ClassChange, index: ObjectIndex) -> bool:
    """Return whether a class change can alter the class value of an object in `index`."""
    old, new = change.before, change.after
    if old is None:  # Objects from another window can arrive before their class.
        return new.id in index.class_ids
    return (old.value, old.merged_into, old.deleted) != (new.value, new.merged_into, new.deleted)
