"""The Store tab, in a window. Its rules are tested in models/test_store_models.py."""

import threading

import pytest
from gui_driver import (
    click_widget,
    make_texture,
    press_button,
    run_menu_action,
    wait_until,
    wait_until_idle,
)
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QFileDialog, QLineEdit

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.models.store_handle import StoreHandle
from napari_runlength_cbir.gui.widgets import dialogs
from napari_runlength_cbir.gui.widgets.label_source import DIRECTORY_LABELS, TABLE
from napari_runlength_cbir.gui.widgets.rebuild_dialog import RebuildDialog
from napari_runlength_cbir.gui.widgets.store import StoreWidget
from napari_runlength_cbir.store.indexing import pipeline
from napari_runlength_cbir.text_input import COMMON_ENCODINGS


@pytest.fixture
def panel(viewer):
    panel = StoreWidget(viewer)
    viewer.window.add_dock_widget(panel, name="Store")
    return panel


def wait_for_rows(panel, row_count):
    table = panel.contents.table
    wait_until(lambda: table.rowCount() == row_count)
    wait_until_idle(panel)
    return [[table.item(row, column).text() for column in range(4)] for row in range(row_count)]


def test_new_store_is_filled_edited_and_remembered(
    panel, labelled_directory, choose_paths, choose_button
):
    choose_paths(labelled_directory / "mine")
    submenu = next(action for action in panel.store_button.menu().actions() if action.menu())
    run_menu_action(panel, submenu, "zheng")
    (labelled_directory / "images" / "broken.png").write_text("<b>not an image")
    panel.labelling.source.setCurrentText(DIRECTORY_LABELS)
    panel.labelling.case.setText("007")
    choose_paths(labelled_directory / "images")
    assert "12 added" in press_button(panel, panel.directory_button)
    assert panel.details.isVisible() and "broken.png" in panel.details.item(0).text()
    assert ["03.png", "coarse", "007", "1"] in wait_for_rows(panel, 12)
    assert "12 items: zheng" in panel.contents.totals.message.text()
    store = cbir.Store(labelled_directory / "mine.cbir", "zheng")
    assert StoreHandle.from_last_used().path == store.path

    QTest.keyClicks(panel.contents.filter, "COARSE")
    table, name = panel.contents.table, wait_for_rows(panel, 6)[2][0]
    table.editItem(table.item(2, 1))
    editor = table.findChild(QLineEdit)
    editor.setText("<i>coarse</i>'")
    QTest.keyClick(editor, Qt.Key.Key_Return)
    wait_until(lambda: "Relabelled" in panel.task_status.message.text())
    assert [file.name for file in store.files() if file.label == "<i>coarse</i>'"] == [name]
    assert not panel.details.isVisible()

    wait_until_idle(panel)
    table.selectAll()
    panel.labelling.case.setText("NA")
    questions = choose_button("Cancel")
    run_menu_action(panel, panel.edit_button, "Relabel")
    assert questions == ["Replace the label or case of 6 rows?"]
    assert {file.case for file in store.files()} == {"007"}
    choose_button("Replace")
    run_menu_action(panel, panel.edit_button, "Relabel")
    assert sorted(file.case for file in store.files()) == ["007"] * 6 + ["NA"] * 6
    questions = choose_button("Cancel")
    run_menu_action(panel, panel.edit_button, "Remove")
    assert len(store) == 12 and "these 6" in questions[0]
    choose_button("Remove")
    assert run_menu_action(panel, panel.edit_button, "Remove") == "Removed 6 items."
    assert {file.label for file in store.files()} == {"fine"}
    assert len(list(labelled_directory.glob("images/*/*.png"))) == 12


def test_open_image_and_its_regions_are_added(viewer, panel):
    viewer.add_image(make_texture(), name="unsaved", scale=(2, 2))
    assert "Draw" in run_menu_action(panel, panel.add_button, "Drawn regions")
    panel.labelling.label.setText("whole")
    assert run_menu_action(panel, panel.add_button, "Open image") == "Added unsaved."
    viewer.add_shapes([[[19, 39], [99, 159]]])
    panel.labelling.label.setText("part")
    status = run_menu_action(panel, panel.add_button, "Drawn regions")
    assert status == "Stored 1 region of unsaved: part (1)."
    assert [row[1] for row in wait_for_rows(panel, 2)] == ["whole", "part"]
    assert [item.box for item in cbir.Store().regions()] == [(10, 20, 40, 60)]


def test_dialogs_set_encoding_rebuild_and_recalibrate(
    panel, labelled_directory, choose_paths, type_replies, monkeypatch
):
    table = choose_paths(labelled_directory / "labels.csv")
    table.write_bytes("path,label\n00.png,łagodny\n".encode("cp1250"))
    panel.labelling.source.setCurrentText(TABLE)
    panel.labelling.source.activated.emit(panel.labelling.source.currentIndex())
    choose_paths(labelled_directory / "images" / "fine" / "00.png")
    questions = type_replies(COMMON_ENCODINGS["cp1250"], "abc", "0,25")
    assert "1 added" in run_menu_action(panel, panel.add_button, "Files")
    assert wait_for_rows(panel, 1)[0][1] == "łagodny" and "labels.csv" in questions[0]

    def fill_dialog(dialog):
        dialog.method.setCurrentText("histogram")
        dialog.mpp.setValue(0.5)
        return True

    monkeypatch.setattr(RebuildDialog, "exec", fill_dialog)
    assert run_menu_action(panel, panel.store_button, "Rebuild") == "Rebuilt 1 file."
    wait_until(lambda: "histogram, RGB, 1 µm/px" in panel.contents.totals.message.text())
    panel.contents.table.selectAll()
    assert run_menu_action(panel, panel.edit_button, "Recalibrate") == "Recalibrated 1 file."
    assert "got 'abc'" in questions[2]
    assert [(file.label, file.mpp) for file in cbir.Store().files()] == [("łagodny", 0.25)]


def test_cancel_preserves_completed_files(panel, labelled_directory, choose_paths, monkeypatch):
    resume, extract_file = threading.Event(), pipeline.extract_file

    def extract_when_resumed(job, stop=None):
        if job.path.name == "05.png":
            resume.wait(60)
        return extract_file(job, stop)

    monkeypatch.setattr(pipeline, "extract_file", extract_when_resumed)
    choose_paths(labelled_directory / "images")
    click_widget(panel.directory_button)
    wait_until(lambda: panel.task_status.bar.isVisible() and panel.task_status.bar.value() > 150)
    assert not panel.add_button.isEnabled()
    click_widget(panel.task_status.cancel_button)
    wait_until_idle(panel)  # the cancellation does not wait for the blocked file
    resume.set()
    assert "Cancelled" in panel.task_status.message.text()
    assert len(wait_for_rows(panel, 2)) == len(cbir.Store())
    assert "10 added, 2 unchanged" in press_button(panel, panel.directory_button)


def test_table_follows_another_writer(panel, labelled_directory):
    wait_until(lambda: "Add a directory" in panel.contents.totals.message.text())
    cbir.Store().add(labelled_directory / "images" / "fine")
    assert len(wait_for_rows(panel, 6)) == 6


def test_file_dialogs_start_in_the_last_directory(
    panel, labelled_directory, choose_paths, monkeypatch
):
    directory, arguments = labelled_directory / "images" / "fine", []
    choose_paths(directory / "00.png")
    dialogs.ask_open_path(panel, "Open")
    for name in ("getOpenFileName", "getSaveFileName"):
        monkeypatch.setattr(QFileDialog, name, lambda *a, **_: arguments.append(a[2]) or ("", ""))
    assert dialogs.ask_open_path(panel, "Open") is None
    assert dialogs.ask_save_path(panel, "Save", "hits.csv", "") is None
    assert arguments == [str(directory), str(directory / "hits.csv")]
