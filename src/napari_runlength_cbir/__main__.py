"""`python -m napari_runlength_cbir` is the command line."""

from .cli import main

main()
