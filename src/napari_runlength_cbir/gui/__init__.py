"""Layers and widgets. The only package that imports napari."""
