"""The ASSERT tab, in a window."""

import threading

import numpy as np
from gui_driver import make_texture, press_button, run_menu_action, wait_until, wait_until_idle
from phantoms import LESION_BOX, make_diseased_slice, write_slice

import napari_runlength_cbir as cbir
from napari_runlength_cbir.gui.layers.lung_anatomy import FISSURES, LUNGS, create_context_loader
from napari_runlength_cbir.gui.layers.roles import find_layer
from napari_runlength_cbir.gui.layers.transforms import compute_box_corners
from napari_runlength_cbir.gui.models.anatomy_autosave import AnatomyAutosave
from napari_runlength_cbir.gui.models.store_handle import StoreHandle
from napari_runlength_cbir.gui.widgets.dock import TABS
from napari_runlength_cbir.gui.widgets.selectors import open_slide, start_drawing
from napari_runlength_cbir.store import snapshot

BOX_AND_SHAPE = ((0, 0, 512, 512), (512, 512))


def create_store(dock, path, method):
    """Switch to a new store, and return it with the ASSERT tab."""
    panel, store = dock.panels["ASSERT"], cbir.Store(path, method)
    panel.session.store.use_store(StoreHandle(path))
    wait_until(lambda: panel.session.store.summary)
    wait_until_idle(dock)
    return store, dock["ASSERT"] if panel.is_applicable else panel


def open_and_draw(panel, path, *shapes):
    open_slide(panel, path)
    wait_until_idle(panel)
    start_drawing(panel)
    wait_until_idle(panel)
    layer = panel.session.selection.region_source
    for shape in shapes:
        draw_polygon(layer, shape)
    return layer


def draw_polygon(layer, points):
    layer.add_polygons(np.array(points))
    layer.selected_data = set()


def has_assert_page(dock):
    pages = dock.tabs.widget(list(TABS).index("Store"))
    return pages.isTabVisible(pages.indexOf(dock.panels["ASSERT"]))


def test_tab_appears_only_for_assert_and_lungs_only_for_ct(viewer, dock, tmp_path):
    assert not has_assert_page(dock)
    store, panel = create_store(dock, tmp_path / "a.cbir", "assert")
    assert has_assert_page(dock)
    assert "Open an image" in press_button(panel, panel.store_button)
    viewer.add_image(make_texture())
    assert "is not CT" in run_menu_action(panel, panel.lungs_button, "Correct")
    assert "no region" in press_button(panel, panel.store_button)
    viewer.add_shapes([compute_box_corners((10, 10, 50, 60))], shape_type="polygon")
    panel.label.setEditText("<b>tumour</b>")
    panel.case.setText("case 1")
    assert press_button(panel, panel.store_button) == "Stored 1 region as <b>tumour</b>."
    assert [(i.label, i.case, i.box) for i in store.items()] == [
        ("<b>tumour</b>", "case 1", (10, 10, 50, 60))
    ]
    wait_until(lambda: not panel.lungs_button.isVisible())
    viewer.add_image(make_texture(1))
    assert panel.case.text() == ""
    create_store(dock, tmp_path / "b.cbir", "histogram")
    assert not has_assert_page(dock)


def test_real_slice_is_corrected_stored_and_restored(viewer, dock, data, tmp_path):
    path = data / "ct" / "chest.dcm"
    store, panel = create_store(dock, tmp_path / "ct.cbir", "assert-lung")
    shapes = open_and_draw(panel, path, compute_box_corners((300, 100, 80, 100)))
    run_menu_action(panel, panel.lungs_button, "Correct")
    lungs, image = find_layer(viewer, LUNGS), viewer.layers[0]
    with cbir.open_image(path) as source:
        detected = cbir.lung_mask(source.levels[0][:, :], source.mpp)
    assert np.array_equal(lungs.data, detected)
    assert (viewer.layers.selection.active, lungs.mode) == (lungs, "paint")
    np.testing.assert_allclose(lungs.data_to_world((9, 4)), image.data_to_world((9, 4)))
    lungs.paint((340, 150), 0)
    corrected = lungs.data != 0
    run_menu_action(panel, panel.lungs_button, "Paint")
    fissures = viewer.layers.selection.active
    for column in range(90, 200):
        fissures.paint((310, column), fissures.selected_label)
    assert np.array_equal(lungs.data, corrected)

    panel.label.setEditText("atelectasis")
    panel.category.setCurrentIndex(panel.category.findText("ground glass"))
    assert "1 region as atelectasis, and the lung mask" in press_button(panel, panel.store_button)
    draw_polygon(shapes, compute_box_corners((230, 390, 60, 50)))
    panel.label.setEditText("normal")
    panel.category.setEditText("")
    press_button(panel, panel.store_button)
    labels_by_row = {item.box[0]: (item.label, item.category) for item in store.items()}
    assert labels_by_row == {300: ("atelectasis", "ground glass"), 230: ("normal", None)}
    assert {item.case for item in store.items()} == {source.patient}
    assert not np.array_equal(corrected, detected)
    assert np.array_equal(store.get_context(path).organ.to_mask(*BOX_AND_SHAPE), corrected)

    shapes.selected_data = {0}
    panel.label.setEditText("oedema")
    press_button(panel, panel.store_button)
    (item,) = (item for item in store.items() if item.label == "oedema")
    measured = dict(zip(store.layout.names, store.signatures([item.id])[0], strict=True))
    message = run_menu_action(panel, panel.lungs_button, "Show")
    assert f"small nodules {measured['small nodules/count']:.0f}" in message
    ground_glass = viewer.layers["Ground glass"]
    centres = [
        image.world_to_data(ground_glass.data_to_world(p))
        for p in np.argwhere(ground_glass.data)[::20]
    ]
    assert (np.abs(np.subtract(centres, (339.5, 149.5))) <= (40, 50)).all()

    painted = fissures.data.copy()
    lungs.data[:] = fissures.data[:] = 0
    for layer in (lungs, fissures):
        viewer.layers.remove(layer)
        viewer.screenshot(flash=False)
    run_menu_action(panel, panel.lungs_button, "Correct")
    assert np.array_equal(find_layer(viewer, LUNGS).data, corrected)
    assert np.array_equal(find_layer(viewer, FISSURES).data, painted)
    find_layer(viewer, FISSURES).data[:] = 0
    press_button(panel, panel.store_button)
    assert store.get_context(path).landmarks is None

    create_store(dock, tmp_path / "other.cbir", "assert")
    assert create_context_loader(viewer, panel.session.selection.get_plane())() is None
    run_menu_action(panel, panel.lungs_button, "Correct")
    assert np.array_equal(find_layer(viewer, LUNGS).data, detected)

    # This store has no item of the slice, so only the annotation database has the stroke.
    (lungs := find_layer(viewer, LUNGS)).paint((260, 400), 0)
    wait_until_idle(panel)
    autosave = AnatomyAutosave(cbir.AnnotationDatabase(), source, tmp_path / "other.cbir")
    unstored = autosave.read_region(LUNGS).to_mask(*BOX_AND_SHAPE)
    assert np.array_equal(unstored, lungs.data) and not np.array_equal(unstored, detected)
    viewer.layers.remove(lungs)
    run_menu_action(panel, panel.lungs_button, "Correct")
    assert np.array_equal(find_layer(viewer, LUNGS).data, unstored)


def test_series_is_labelled_slice_by_slice_and_searched(
    viewer, dock, choose_paths, tmp_path, monkeypatch
):
    kinds = ["cystic", "big nodules"] * 3
    paths = [
        write_slice(tmp_path / "series" / f"IM{9 - z}", make_diseased_slice(kind, z), number=z)
        for z, kind in enumerate(kinds)
    ]
    store, panel = create_store(dock, tmp_path / "ct.cbir", "assert-lung")
    shapes = open_and_draw(panel, tmp_path / "series")
    viewer.dims.set_current_step(0, 1)
    run_menu_action(panel, panel.lungs_button, "Correct")
    lungs = find_layer(viewer, LUNGS)
    lungs.paint((1, 250, 366), 0)
    for z, kind in enumerate(kinds):
        viewer.dims.set_current_step(0, z)
        wait_until_idle(panel)
        assert lungs.data[z, 250, 366] == (z != 1)
        draw_polygon(shapes, np.column_stack([np.full(4, z), compute_box_corners(LESION_BOX)]))
        panel.label.setEditText(f"disease {z % 2}")
        panel.category.setEditText(kind)
        press_button(panel, panel.store_button)
    assert {item.path: item.category for item in store.items()} == dict(
        zip(paths, kinds, strict=True)
    )
    assert [store.get_context(path).organ is not None for path in paths] == [
        z == 1 for z in range(6)
    ]
    run_menu_action(panel, panel.lungs_button, "Show")
    assert viewer.layers["Big nodules"].data_to_world((0, 0, 0))[0] == 5

    features = panel.features
    press_button(panel, panel.features_button)
    wait_until(lambda: features.model.table)
    assert features.tree.topLevelItem(1).text(0) == "disease 1"
    features.group_by.setCurrentIndex(1)
    wait_until_idle(panel)
    assert features.tree.topLevelItem(1).child(0).text(0).startswith("cystic/")
    csv_path = choose_paths(tmp_path / "features.csv")
    press_button(features, features.export_button)
    assert csv_path.read_text("utf-8-sig").startswith("category,items,f,p,feature,weight")

    threads, fit_ranker = [], snapshot.fit_ranker
    monkeypatch.setattr(
        snapshot,
        "fit_ranker",
        lambda *a: threads.append(threading.current_thread()) or fit_ranker(*a),
    )
    search = dock["Search"]
    search.options.ranking.setCurrentIndex(search.options.ranking.values.index("customized"))
    for _ in range(2):
        press_button(search, search.search_button)
    assert [hit.category for hit in search.model.result.hits[:2]] == ["big nodules"] * 2
    assert len(threads) == 1
    assert threads[0] is not threading.main_thread()
