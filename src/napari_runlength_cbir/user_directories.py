"""The per-user directory that holds the default store, the samples and the pseudonym keys."""

import os
from pathlib import Path

import platformdirs


def get_data_directory() -> Path:
    """Return `RUNLENGTH_CBIR_HOME` if it is set, else the platform's user data directory."""
    override = os.environ.get("RUNLENGTH_CBIR_HOME")
    return Path(override or platformdirs.user_data_path("napari-runlength-cbir", appauthor=False))
