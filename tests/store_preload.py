"""Importing this loads the modules and kernels of indexing, so that forked processes start fast."""

import io
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from store_subprocess import index_directory
from synthetic_archives import make_tissue, write_archive
from synthetic_slides import write_slide

with (
    tempfile.TemporaryDirectory() as directory,
    redirect_stdout(io.StringIO()),
    redirect_stderr(io.StringIO()),
):
    images = write_archive(Path(directory, "images"), images_per_class=1)
    write_slide(images / "slide.svs", make_tissue(4, shape=(256, 256)), mpp=1)
    index_directory(Path(directory, "store"), images)
