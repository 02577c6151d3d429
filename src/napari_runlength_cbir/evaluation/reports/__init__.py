"""Rendering of evaluation results as text tables, figures and HTML pages."""
