"""Evented viewer state, without Qt."""
