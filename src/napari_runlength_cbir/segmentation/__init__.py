"""Pixel-level classification of an image from annotations."""
