"""Modal dialogs. File dialogs start in the last directory, which napari's File > Open shares."""

from collections.abc import Callable, Mapping
from pathlib import Path

from napari.utils.history import get_open_history, update_open_history
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QInputDialog, QLabel, QMessageBox, QWidget

from ...errors import CbirError


def ask_open_path(parent: QWidget, title: str, pattern: str = "") -> Path | None:
    """Ask for an existing file that matches Qt's name filter `pattern`. None if cancelled."""
    return _record_path(QFileDialog.getOpenFileName(parent, title, _get_directory(), pattern)[0])


def ask_open_paths(parent: QWidget, title: str, pattern: str = "") -> list[Path]:
    """Ask for existing files that match Qt's name filter `pattern`. Empty if cancelled."""
    names = QFileDialog.getOpenFileNames(parent, title, _get_directory(), pattern)[0]
    if names:
        _record_path(names[0])
    return [Path(name) for name in names]


def ask_directory(parent: QWidget, title: str) -> Path | None:
    """Ask for an existing directory. None if cancelled."""
    return _record_path(QFileDialog.getExistingDirectory(parent, title, _get_directory()))


def ask_save_path(
    parent: QWidget, title: str, name: str, pattern: str, confirm_overwrite: bool = True
) -> Path | None:
    """Ask for the path of a file to write.

    Parameters
    ----------
    parent, title
        Of the dialog.
    name
        The suggested file name. A typed name without a suffix gets this one's.
    pattern
        Qt's name filter, such as "CSV (*.csv)".
    confirm_overwrite
        Ask before returning an existing file. Turn it off only if the caller never overwrites.

    Returns
    -------
    Path or None
        None if cancelled.
    """
    options = QFileDialog.Option(0)
    if not confirm_overwrite:
        options = QFileDialog.Option.DontConfirmOverwrite
    suggestion = str(Path(_get_directory(), name))
    typed_name, _ = QFileDialog.getSaveFileName(parent, title, suggestion, pattern, options=options)
    if (path := _record_path(typed_name)) is None or path.suffix:
        return path
    path = path.with_suffix(Path(name).suffix)  # the dialog has not checked this path
    if confirm_overwrite and path.exists():
        question = f"{path.name} exists. Replace it?"
        return path if ask_confirmation(parent, question, "Replace") else None
    return path


def ask_confirmation(parent: QWidget, question: str, verb: str) -> bool:
    """Return whether the user answers `question` with the button `verb`. Cancel is the default."""
    box = QMessageBox(QMessageBox.Icon.Warning, verb, question, parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    accept_button = box.addButton(verb, QMessageBox.ButtonRole.DestructiveRole)
    box.setDefaultButton(box.addButton(QMessageBox.StandardButton.Cancel))
    box.exec()
    box.deleteLater()
    return box.clickedButton() is accept_button


def ask_choice[T](parent: QWidget, title: str, question: str, choices: Mapping[str, T]) -> T | None:
    """Return the value of the entry of `choices` that the user selects. None if cancelled."""
    dialog = _create_input_dialog(parent, title, question)
    dialog.setComboBoxItems(list(choices))
    is_accepted = dialog.exec()
    dialog.deleteLater()
    return choices[dialog.textValue()] if is_accepted else None


def ask_value[T](
    parent: QWidget, title: str, question: str, parse: Callable[[str], T], default: str = ""
) -> T | None:
    """Ask for text until `parse` accepts it.

    Parameters
    ----------
    parent, title, question
        Of the dialog.
    parse
        Converts the text, or raises a `CbirError`, whose message is then shown.
    default
        The initial text.

    Returns
    -------
    object or None
        The result of `parse`, or None if cancelled.
    """
    dialog = _create_input_dialog(parent, title, question)
    dialog.setTextValue(default)
    try:
        while dialog.exec():
            try:
                return parse(dialog.textValue())
            except CbirError as error:
                dialog.setLabelText(f"{question}\n{error}")
        return None
    finally:
        dialog.deleteLater()


def _create_input_dialog(parent: QWidget, title: str, question: str) -> QInputDialog:
    dialog = QInputDialog(parent)
    dialog.setWindowTitle(title)
    dialog.setLabelText(question)
    for label in dialog.findChildren(QLabel):
        label.setTextFormat(Qt.TextFormat.PlainText)
        label.setWordWrap(True)
    return dialog


def _get_directory() -> str:
    return str(get_open_history()[0])


def _record_path(name: str) -> Path | None:
    """Make the directory that contains `name` the last one. An empty name means Cancel."""
    if not name:
        return None
    update_open_history(name)
    return Path(name)
