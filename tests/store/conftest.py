import pytest
from synthetic_archives import write_archive

import napari_runlength_cbir as cbir


@pytest.fixture
def image_directory(tmp_path):
    return write_archive(tmp_path / "images")


@pytest.fixture
def empty_store(tmp_path):
    with cbir.Store(tmp_path / "store.cbir") as store:
        yield store


@pytest.fixture
def store(empty_store, image_directory):
    """Nine images of three labels and three cases."""
    assert len(empty_store.add(image_directory, image_directory / "labels.csv").added) == 9
    return empty_store
