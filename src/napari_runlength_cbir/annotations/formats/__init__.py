"""Annotation file formats, one module each. `registry` chooses among them."""
