"""Fixtures for testing the viewer's models without Qt."""

import pytest
from model_driver import EventLoop
from napari.components import ViewerModel

from napari_runlength_cbir.gui.layers.layer_selection import LayerSelection
from napari_runlength_cbir.gui.layers.slide_reader import read_slide
from napari_runlength_cbir.gui.models.store import StoreModel
from napari_runlength_cbir.gui.models.task_runner import TaskRunner


@pytest.fixture
def loop():
    loop = EventLoop()
    yield loop
    loop.close()


@pytest.fixture
def runner(loop):
    return TaskRunner(loop.dispatch)


@pytest.fixture
def store_model(loop):
    """The model of the default store."""
    return StoreModel(loop.dispatch)


@pytest.fixture
def create_plane():
    """`create_plane(image, **layer_properties)` returns the plane of an array or a file."""
    viewer = ViewerModel()
    selection = LayerSelection(viewer)

    def create_plane(image, **properties):
        if not hasattr(image, "shape"):
            ((image, properties, _),) = read_slide(image)
        viewer.add_image(image, **properties)
        return selection.get_plane()

    yield create_plane
    selection.close()
