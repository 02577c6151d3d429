"""Pixel access: readers, pyramids, calibration, regions, tissue masks and tiling."""
