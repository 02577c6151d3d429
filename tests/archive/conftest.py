import shutil

import numpy as np
import pytest
from synthetic_archives import make_tissue, save_image, write_archive

from napari_runlength_cbir.archive.store import Store


@pytest.fixture(scope="session")
def labelled_store_path(tmp_path_factory):
    """A store of 3 synthetic tissues in 10 cases, each of which has one image of every tissue."""
    directory = write_archive(tmp_path_factory.mktemp("labelled"), images_per_class=10)
    with Store(directory.with_suffix(".cbir")) as store:
        store.add(directory, labels=directory / "labels.csv")
    return store.path


@pytest.fixture
def labelled_store(labelled_store_path, tmp_path):
    """A private copy of that store."""
    with Store(shutil.copy(labelled_store_path, tmp_path / "labelled.cbir")) as store:
        yield store


@pytest.fixture
def index_images(tmp_path):
    """Return a function that saves images by file name and indexes them into a new store."""

    def index_images(images, method=None, **options):
        paths = [save_image(tmp_path / "images" / name, images[name]) for name in images]
        store = Store(tmp_path / "new.cbir", method)
        assert not store.add(paths, **options).failed
        return store

    return index_images


@pytest.fixture(scope="session")
def two_tissue_image():
    """256 x 256 pixels, with one tissue in the left half and another in the right."""
    return np.hstack([make_tissue(kind, 7, (256, 128)) for kind in (1, 4)])
