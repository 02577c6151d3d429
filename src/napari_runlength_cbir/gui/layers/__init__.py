"""Between napari layers and the library's objects. Nothing here imports Qt."""
